"""The stages that run tests/kernels: alone, under compute-sanitizer, and on two ranks."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from tools.gpu_check.machine import find_tool
from tools.gpu_check.programs import Failed, Programs, Skipped, run_logged
from tools.process import describe_exit


def _suite(programs: Programs, effort: str, *flags: object) -> list[object]:
    if programs.emulated:
        return [programs.kernel_tests, "--effort", "quick", "--only", "tiny/*/reduce_norm*", *flags]
    return [programs.kernel_tests, "--effort", effort, *flags]


def _summarise(status: int, output: str) -> str:
    """Sums up cmocka's output. The suite skips itself when it finds no GPU, which is a failure here."""
    failed = dict.fromkeys(re.findall(r"^\[  FAILED  \] (\S+/\S+)$", output, re.MULTILINE))
    if failed:
        raise Failed(f"{len(failed)} failed, starting with {', '.join(list(failed)[:3])}")
    passed = re.search(r"^\[  PASSED  \] (\d+)", output, re.MULTILINE)
    if status != 0 or not passed:
        last_line = output.strip().rpartition("\n")[2].removeprefix("skipped: ")
        raise Failed(f"the tests {describe_exit(status)}: {last_line}")
    skipped = dict.fromkeys(re.findall(r"^\[  SKIPPED \] (\S+/\S+)$", output, re.MULTILINE))
    card = "".join(re.findall(r"^testing (.*) on \d+ rank", output, re.MULTILINE)[:1]) or "GPU"
    return f"{passed[1]} tests passed on the {card}" + (f"; skipped {', '.join(skipped)}" if skipped else "")


def run_suite(programs: Programs, effort: str, *flags: object) -> str:
    return _summarise(*run_logged(*_suite(programs, effort, *flags)))


def quick_kernels(programs: Programs, folder: Path) -> Iterator[str]:
    yield run_suite(programs, "quick")


def kernels(programs: Programs, folder: Path) -> Iterator[str]:
    yield run_suite(programs, "large")


def collectives(programs: Programs, folder: Path) -> Iterator[str]:
    yield run_suite(programs, "quick", "--ranks", 2)


def _sanitize(programs: Programs, *flags: str) -> str:
    tool = None if programs.emulated else find_tool("compute-sanitizer")
    if not tool:
        raise Skipped(
            "compute-sanitizer needs a real GPU"
            if programs.emulated
            else "compute-sanitizer is not installed"
        )
    status, output = run_logged(
        tool, *flags, "--error-exitcode", 99, "--print-limit", 10, *_suite(programs, "quick")
    )
    if "Device not supported" in output:
        raise Skipped("compute-sanitizer does not support this device")
    return _summarise(status, output)


def memcheck(programs: Programs, folder: Path) -> Iterator[str]:
    # The back end checks every call itself, and expects some to fail.
    yield _sanitize(programs, "--tool", "memcheck", "--report-api-errors", "no")


def racecheck(programs: Programs, folder: Path) -> Iterator[str]:
    # This checks only our own kernels, which are all in anonymous namespaces.
    yield _sanitize(programs, "--tool", "racecheck", "--kernel-name", "kns=_GLOBAL__N_")
