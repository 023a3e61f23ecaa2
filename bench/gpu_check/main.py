"""The command line of bench/gpu-check."""

from __future__ import annotations

import argparse
import os
import signal
import sys
from pathlib import Path

from gpu_check import report
from gpu_check.machine import library_path
from gpu_check.programs import Programs
from gpu_check.stages import GROUPS, STAGES
from gpu_check.supervisor import Outcome, run_stage

ROOT = Path(__file__).resolve().parents[2]


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="gpu-check",
        description="Check Plimsoll on this machine's GPU, with no network.",
        epilog="stages:\n" + "\n".join(f"  {name:18} {stage.purpose}" for name, stage in STAGES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("stages", nargs="*", metavar="STAGE", help=f"run only these, or a group: {', '.join(GROUPS)}")
    add("--report", type=Path, default=Path("gpu-check.md"), metavar="FILE", help="default: %(default)s")
    add("--patience", type=float, default=1.0, metavar="FACTOR", help="multiply every stage's deadline")
    add("--programs", type=Path, metavar="FOLDER", help="a bundle or build folder (default: this script's)")
    add("--emulated", action="store_true", help="try the script itself, on a build folder's emulated GPU")
    add("--library-path", action="store_true", help="just print an LD_LIBRARY_PATH with NCCL and cuBLASLt")
    return parser


def _prepare_environment(programs: Programs) -> None:
    for name in [name for name in os.environ if name.startswith("PLIMSOLL_")]:
        del os.environ[name]  # it would change what is measured
    if path := library_path(programs.worker):
        os.environ["LD_LIBRARY_PATH"] = path


def _check(args: argparse.Namespace, programs: Programs) -> bool:
    """The report is written after every stage, so that a run which is cut short leaves one."""
    outcomes: dict[str, Outcome] = {}
    args.report.write_text(report.render(outcomes, programs.emulated))
    for name, stage in STAGES.items():
        if name not in args.stages:
            continue
        print(f"{name}: ", end="", flush=True)
        outcome = outcomes[name] = run_stage(stage, programs, stage.deadline_s * args.patience)
        print(f"{outcome.verdict} in {outcome.seconds:.0f} s")
        for line in filter(None, [*outcome.findings, outcome.reason]):
            print(f"    {line}")
        args.report.write_text(report.render(outcomes, programs.emulated))
    print(
        f"{report.totals(outcomes)}{' on the emulated GPU' if programs.emulated else ''}; see {args.report}"
    )
    return all(outcome.verdict != "failed" for outcome in outcomes.values())


def main() -> int:
    parser = _parser()
    args = parser.parse_intermixed_args()
    args.stages = [stage for name in args.stages or GROUPS for stage in GROUPS.get(name, [name])]
    if unknown := [name for name in args.stages if name not in STAGES]:
        parser.error(f"there is no stage {unknown[0]!r}; choose from {', '.join([*STAGES, *GROUPS])}")
    if not 0 < args.patience <= 1000:
        parser.error("--patience must be above 0, and at most 1000")
    root = args.programs or (ROOT / "build" if (ROOT / "CMakeLists.txt").exists() else ROOT)
    programs = Programs.find(root.resolve(), args.emulated)
    if missing := programs.missing():
        remedy = "./dev build all" if args.emulated else "./dev bundle"
        parser.error(f"{missing[0]} is missing; run `{remedy}` on a machine with the CUDA toolkit")
    if args.library_path:
        print(library_path(programs.worker))
        return 0

    _prepare_environment(programs)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)  # so that the stage is ended too
    try:
        return 0 if _check(args, programs) else 1
    except OSError as error:
        print(f"gpu-check: {error}; --report and TMPDIR say where it writes", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print(f"interrupted; see {args.report}")
        return 130
