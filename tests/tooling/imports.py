"""Checks that Python's imports go only the way that the architecture allows: python3 imports.py FILE...

Files are named from the repository's root. tests/ and bench/ may import tools/, which imports neither, and
they may not import each other. Only a file called tools_path.py may change where Python looks for modules.
"""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MAY_IMPORT = {"tools": ["tools"], "bench": ["bench", "tools"], "tests": ["tests", "tools"]}
CHANGES_SEARCH_PATH = re.compile(r"\bsys\.path(\.(insert|append|extend)\(| \+?= )")


def importable_names() -> dict[str, set[str]]:
    """For each folder, the first words of the imports that reach it. A script finds the modules beside it by
    their bare names, and pytest finds those of the tests likewise."""
    bench = ROOT / "bench"
    return {
        "tools": {"tools"},
        "bench": {"bench", *(path.stem for path in bench.iterdir())},
        "tests": {"tests", *(path.stem for path in ROOT.glob("tests/**/*.py"))},
    }


def _imports(text: str) -> Iterator[tuple[int, str]]:
    """The line and the module of each absolute import, inside functions too."""
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            yield from ((node.lineno, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.lineno, node.module


def problems(path: str, text: str, names: dict[str, set[str]]) -> Iterator[str]:
    folder = Path(path).parts[0]
    if folder not in MAY_IMPORT:
        yield f"{path}: Python belongs in {', '.join(f'{name}/' for name in MAY_IMPORT)}"
        return
    for number, module in _imports(text):
        owners = [owner for owner in names if module.partition(".")[0] in names[owner]]
        if owners and not set(owners) & set(MAY_IMPORT[folder]):
            yield f"{path}:{number}: {folder}/ may not import {module} from {owners[0]}/; share it in tools/"
    for number, line in enumerate(text.splitlines(), 1):
        if CHANGES_SEARCH_PATH.search(line) and Path(path).name != "tools_path.py":
            yield f"{path}:{number}: changes Python's search path; import tools_path instead"


if __name__ == "__main__":
    known = importable_names()
    found = [line for path in sys.argv[1:] for line in problems(path, Path(path).read_text("utf-8"), known)]
    sys.exit("\n".join(found) or 0)
