"""Checks that no files of the product call each other in a circle: python3 circles.py BUILD_FOLDER

It reads the symbols of the built objects, so it sees every call, and every function named in a table. A file
that must reach back to its caller takes a function as an argument instead.
"""

from __future__ import annotations

import json
import shlex
import subprocess
import sys
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PRODUCT = ("common/", "coordinator/", "kernels/", "worker/")

# For each file, the files that it uses, and one symbol from each.
Uses = dict[str, dict[str, str]]


def _objects(build: Path) -> dict[Path, str]:
    """The product's objects, each with the name of its source. It leaves out those that tests build again."""
    objects = {}
    for entry in json.loads((build / "compile_commands.json").read_text(encoding="utf-8")):
        words = shlex.split(entry["command"])
        output = words[words.index("-o") + 1]
        if output.startswith(PRODUCT) and Path(entry["file"]).is_relative_to(ROOT):
            objects[build / output] = str(Path(entry["file"]).relative_to(ROOT))
    return objects


def read_uses(build: Path) -> Uses:
    objects = _objects(build)
    command = ["nm", "--portability", "--print-file-name", "--extern-only", *map(str, objects)]
    definers: dict[str, set[str]] = {}
    wanted = []
    for line in subprocess.run(command, check=True, capture_output=True, text=True).stdout.splitlines():
        path, _, rest = line.rpartition(": ")
        symbol, kind = rest.split()[:2]
        if kind == "U":
            wanted.append((objects[Path(path)], symbol))
        else:
            definers.setdefault(symbol, set()).add(objects[Path(path)])
    uses: Uses = {source: {} for source in objects.values()}
    for source, symbol in wanted:
        for definer in definers.get(symbol, set()) - {source}:
            uses[source][definer] = symbol
    return uses


def circles(uses: Uses) -> list[str]:
    """Describes each circle, and takes its last call out of `uses` to find the next."""
    found: list[str] = []
    while True:
        try:
            TopologicalSorter(uses).prepare()
        except CycleError as error:
            files = error.args[1][::-1]
        else:
            return found
        calls = [f"{caller} uses {uses[caller][callee]}" for caller, callee in pairwise(files)]
        found.append("a circle: " + ", and ".join(calls))
        del uses[files[-2]][files[-1]]


if __name__ == "__main__":
    sys.exit("\n".join(circles(read_uses(Path(sys.argv[1]).resolve()))) or 0)
