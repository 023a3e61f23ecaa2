"""Compiles JSON Schemas through tests/coordinator/grammar/schema/probe.c, with a line of JSON each way."""

import json
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import jsonschema
import referencing

from tools.paths import BUILD


@dataclass
class Compiled:
    microseconds: float  # of CPU time, from the schema's text to the finished grammar
    exhausted: bool  # A larger max_terms might help.
    refusal: str = ""
    accepted: list[bool] = field(default_factory=list)  # for each text
    walks: list[str] = field(default_factory=list)  # random texts of the grammar; some walks do not end


class SchemaProbe:
    def __init__(self) -> None:
        program = BUILD / "tests/coordinator/grammar/schema/schema_probe"
        self.process = subprocess.Popen([program], stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def ask(self, **request: object) -> Any:
        assert self.process.stdin and self.process.stdout
        self.process.stdin.write(json.dumps(request).encode() + b"\n")
        self.process.stdin.flush()
        line = self.process.stdout.readline()
        assert line, f"the probe died with status {self.process.wait()} on {str(request)[:2000]}"
        return json.loads(line)

    def compile(self, schema: object, texts: Sequence[str] = (), **options: object) -> Compiled:
        """The options are walks, seed, max_terms and the fields of pl_schema_options."""
        return Compiled(**self.ask(schema=spell(schema), texts=list(texts), **options))

    def close(self) -> None:
        self.process.communicate(timeout=60)
        assert self.process.returncode == 0, f"the probe ended with status {self.process.returncode}"


def spell(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def validator_of(schema: Any, *, formats: bool = False) -> Any:
    """As jsonschema.validate would choose it, but with an empty registry, so that it fetches nothing."""
    kind = jsonschema.validators.validator_for(schema)
    checker = kind.FORMAT_CHECKER if formats else None
    return kind(schema, registry=referencing.Registry(), format_checker=checker)
