"""Plants one fault at a time in the product, and checks that a test of the default run catches it.

    ./dev plant [NAME...]

Each test must pass before its fault is planted and fail afterwards, and the faulty code must compile. Faults
go into the working tree, so that the builds are incremental, and are taken out again however the run ends.
"""

from __future__ import annotations

import contextlib
import signal
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from planted_faults import FAULTS, CTest, Fault

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
CTEST_FAILED, PYTEST_FAILED = 8, 1  # any other status but 0 means that the test did not run


def run(*command: object) -> subprocess.CompletedProcess[str]:
    words = [str(word) for word in command]
    return subprocess.run(words, cwd=ROOT, check=False, capture_output=True, text=True, errors="replace")


def build(fault: Fault) -> None:
    result = run("cmake", "--build", BUILD, "--target", *fault.test.targets)
    if result.returncode != 0:
        sys.exit(f"{fault.name}: the build failed:\n{result.stdout}{result.stderr}")


def passes(fault: Fault) -> bool:
    """Builds the tree as it stands, and runs the fault's test. Slow tests are left out."""
    build(fault)
    if isinstance(fault.test, CTest):
        choice = ("--tests-regex", f"^{fault.test.name}$", "--label-exclude", "slow", "--no-tests=error")
        result, failed = run("ctest", "--test-dir", BUILD, *choice), CTEST_FAILED
    else:
        result = run("env", "--unset=TEST_ALL", "pytest", "--exitfirst", fault.test.name)
        failed = PYTEST_FAILED
    if result.returncode not in (0, failed):
        sys.exit(f"{fault.name}: {fault.test.name} did not run:\n{result.stdout}{result.stderr}")
    return result.returncode == 0


@contextlib.contextmanager
def planted(fault: Fault) -> Iterator[None]:
    path = ROOT / fault.path
    original = path.read_text(encoding="utf-8")
    try:
        path.write_text(fault.applied_to(original), encoding="utf-8")
        yield
    finally:
        path.write_text(original, encoding="utf-8")


def choose(names: list[str]) -> list[Fault]:
    known = {fault.name: fault for fault in FAULTS}
    if unknown := [name for name in names if name not in known]:
        sys.exit(f"there is no fault '{unknown[0]}'; choose from: {' '.join(known)}")
    return [known[name] for name in names or known]


def main(names: list[str]) -> int:
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    faults = choose(names)
    for fault in {fault.test: fault for fault in faults}.values():
        if not passes(fault):
            sys.exit(f"{fault.test.name} fails without any fault, or is not in the default run")
    missed = 0
    try:
        for fault in faults:
            with planted(fault):
                caught = not passes(fault)
            missed += not caught
            print(f"{fault.name}: {'caught' if caught else 'MISSED'} by {fault.test.name}", flush=True)
    finally:
        run("cmake", "--build", BUILD)  # so that no faulty program is left behind
    print(f"{len(faults) - missed} caught, {missed} missed")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
