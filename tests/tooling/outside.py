"""Checks that no test reads the folder around the repository: python3 outside.py FILE...

What lies there differs from one machine to the next, so a test that read it would pass or fail by chance.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from pathlib import Path

WAYS_OUT = re.compile(r"""\.\./shared\b|/ ["']shared\b|\bROOT\.parent|\bROOT / ["']\.\.|SOURCE_DIR}/\.\.""")


def problems(path: str, text: str) -> Iterator[str]:
    for number, line in enumerate(text.splitlines(), 1):
        climbs = [int(levels) for levels in re.findall(r"__file__.*\.parents\[(\d+)\]", line)]
        if WAYS_OUT.search(line) or any(levels >= len(Path(path).parts) for levels in climbs):
            yield f"{path}:{number}: reaches outside the repository; give the test a small input of its own"


if __name__ == "__main__":
    found = [line for path in sys.argv[1:] for line in problems(path, Path(path).read_text(encoding="utf-8"))]
    sys.exit("\n".join(found) or 0)
