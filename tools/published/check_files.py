"""Compares what Plimsoll and transformers make of published configs, tokenizer files and chat templates.

pip install -r tests/reference/requirements.txt
python3 -m tools.published.check_files FOLDER...

Each FOLDER is searched for models' folders, which need no weights. The status is 1 if anything differs.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from collections import Counter
from pathlib import Path

from tools.paths import BUILD
from tools.published import folders
from tools.published.compare import ASPECTS, Comparison
from tools.published.verdicts import Verdict

PROBE = BUILD / "tests/coordinator/node/model_probe"


def print_counts(counts: Counter[tuple[str, Verdict]]) -> None:
    print(f"{'':20}" + "".join(f"{verdict.value:>19}" for verdict in Verdict))
    for aspect in ASPECTS:
        print(f"{aspect:20}" + "".join(f"{counts[aspect, verdict]:19}" for verdict in Verdict))


def compare_all(root: Path, program: Path, listed: set[Verdict]) -> int:
    """Prints the findings that are `listed`, and then the counts. Returns how many folders differ."""
    counts: Counter[tuple[str, Verdict]] = Counter()
    found = list(folders.find(root))
    differing = 0
    for folder in found:
        with tempfile.TemporaryDirectory() as scratch:
            findings = list(Comparison(program, folder, Path(scratch)).findings())
        counts.update((each.aspect, each.verdict) for each in findings)
        differing += any(each.verdict is Verdict.DIFFER for each in findings)
        for each in findings:
            if each.verdict in listed:
                print(f"{each.verdict.value}: {folder.name}: {each.aspect}: {each.detail:.300}", flush=True)
    files = sum(len(folder.files) for folder in found)
    print(f"\n{root}: {files} files in {len(found)} folders, of which {differing} differ")
    print_counts(counts)
    return differing


def main() -> int:
    parser = argparse.ArgumentParser(description="Compare our reading of published files with transformers'.")
    parser.add_argument("folders", type=Path, nargs="+", metavar="FOLDER", help="each has counts of its own")
    parser.add_argument(
        "--probe", type=Path, default=PROBE, help="the build's tests/coordinator/node/model_probe"
    )
    parser.add_argument("--refusals", action="store_true", help="also list what either side refuses")
    args = parser.parse_args()
    if not args.probe.is_file():
        parser.error(f"{args.probe} does not exist; run ./dev build all, or give --probe")
    for root in args.folders:
        if next(folders.find(root), None) is None:
            parser.error(f"{root} has no config, tokenizer file or template; give a folder that has some")
    listed = set(Verdict) - {Verdict.AGREE} if args.refusals else {Verdict.DIFFER}
    differing = [compare_all(root.resolve(), args.probe, listed) for root in args.folders]
    return 1 if any(differing) else 0


if __name__ == "__main__":
    sys.exit(main())
