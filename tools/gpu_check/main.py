"""The command line of bench/gpu-check, and how a run shares its budget among the stages."""

from __future__ import annotations

import argparse
import contextlib
import os
import signal
import sys
import time
from dataclasses import replace
from pathlib import Path

from tools.gpu_check.machine import describe_cards, library_path
from tools.gpu_check.programs import Programs
from tools.gpu_check.report import Report
from tools.gpu_check.stages import STAGE_SETS, STAGES, in_order
from tools.gpu_check.supervisor import Outcome, run_stage
from tools.paths import ROOT

DEFAULT_BUDGET_S = 570  # fits a job of ten minutes, with half a minute for what comes before and after
CLOSING_S = 1.5  # of the budget, for ending the last stage and writing the report
SHORTEST_STAGE_S = 5  # less than this would not even start CUDA

EXIT_FAILED, EXIT_USAGE, EXIT_NOTHING_SHOWN, EXIT_INTERRUPTED = 1, 2, 3, 130


class OutOfTime(BaseException):
    """The budget ended outside any stage, as when nvidia-smi hangs."""


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="gpu-check",
        description="Check Plimsoll on this machine's GPU, with no network.",
        epilog="stages:\n" + "\n".join(f"  {name:18} {stage.purpose}" for name, stage in STAGES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("stages", nargs="*", metavar="STAGE", help=f"run only these, or a set: {', '.join(STAGE_SETS)}")
    add("--budget", type=float, metavar="SECONDS", help=f"for the whole run (default: {DEFAULT_BUDGET_S})")
    add("--report", type=Path, default=Path("gpu-check.md"), metavar="FILE", help="default: %(default)s")
    add("--patience", type=float, default=1.0, metavar="FACTOR", help="allow a slow card this much more time")
    add("--smollm2", type=Path, metavar="FOLDER", help="SmolLM2-135M-Instruct (default: the hub's cache)")
    add("--programs", type=Path, metavar="FOLDER", help="a bundle or build folder (default: this script's)")
    add("--emulated", action="store_true", help="try the script itself, on a build folder's emulated GPU")
    add("--library-path", action="store_true", help="just print an LD_LIBRARY_PATH with NCCL and cuBLASLt")
    return parser


def _arguments() -> argparse.Namespace:
    parser = _parser()
    args = parser.parse_intermixed_args()
    args.stages = [stage for name in args.stages or STAGE_SETS for stage in STAGE_SETS.get(name, [name])]
    if unknown := [name for name in args.stages if name not in STAGES]:
        parser.error(f"there is no stage {unknown[0]!r}; choose from {', '.join([*STAGES, *STAGE_SETS])}")
    if not 0 < args.patience <= 1000:
        parser.error("--patience must be above 0, and at most 1000")
    if args.budget is None:
        args.budget = DEFAULT_BUDGET_S * max(args.patience, 1)
    if not 1 <= args.budget <= 1e6:
        parser.error("--budget must be from 1 to 1000000 seconds")
    if args.smollm2 and not (args.smollm2 / "config.json").is_file():
        parser.error(f"--smollm2: {args.smollm2} has no config.json; name the model's folder")
    return args


def _own_programs() -> Path:
    """A bundle tests its own programs. The sources test their build, or else the bundle in dist/."""
    if not (ROOT / "CMakeLists.txt").exists():
        return ROOT
    return ROOT / ("build" if (ROOT / "build/bin/plimsoll").exists() else "dist/plimsoll")


def _prepare_environment(programs: Programs) -> None:
    for name in [name for name in os.environ if name.startswith("PLIMSOLL_")]:
        del os.environ[name]  # it would change what is measured
    if path := library_path(programs.worker):
        os.environ["LD_LIBRARY_PATH"] = path


def share_of(left_s: float, share: float, later_stages: int) -> float:
    """A stage gets a share of the time that is left, so that it cannot starve the rest. The last gets all."""
    return min(left_s, max(left_s * share, SHORTEST_STAGE_S)) if later_stages else left_s


def _run_stages(report: Report, programs: Programs, deadline: float, patience: float) -> None:
    names = list(report.outcomes)
    for done, name in enumerate(names, 1):
        left_s = deadline - time.monotonic()
        if left_s <= 0:
            return
        stage = STAGES[name]
        print(f"{name}: ", end="", flush=True)
        allowed_s = share_of(left_s, stage.share, len(names) - done)
        updates = run_stage(stage, programs, allowed_s, stage.silence_s * patience)
        with contextlib.closing(updates):
            for outcome in updates:
                report.outcomes[name] = outcome
                report.save()
        print(f"{outcome.verdict} in {outcome.seconds:.0f} s")
        for line in filter(None, [*outcome.findings, outcome.reason]):
            print(f"    {line}")


def _out_of_time(*_: object) -> None:
    raise OutOfTime


def _check(args: argparse.Namespace, programs: Programs, report: Report) -> int:
    deadline = time.monotonic() + args.budget - min(CLOSING_S, args.budget / 2)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)  # so that the stage is ended too
    signal.signal(signal.SIGALRM, _out_of_time)
    with contextlib.suppress(OutOfTime):
        signal.setitimer(signal.ITIMER_REAL, args.budget - min(CLOSING_S, args.budget / 2) / 2)
        try:
            cards = [] if programs.emulated else describe_cards()
            absent = "none; the CPU emulates one" if programs.emulated else "none that nvidia-smi lists"
            report.facts["GPUs"] = "; ".join(cards) or absent
            report.facts |= programs.origins()
            report.outcomes = {name: report.outcomes[name] for name in in_order(args.stages, len(cards))}
            if missing := programs.missing():
                remedy = "./dev build all" if args.emulated else "./dev bundle"
                report.ending = f"{missing[0]} is missing; run `{remedy}` on a machine with the CUDA toolkit."
                print(f"gpu-check: {report.ending}", file=sys.stderr)
                return EXIT_USAGE
            _prepare_environment(programs)
            _run_stages(report, programs, deadline, args.patience)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)

    verdicts = {name: outcome.verdict for name, outcome in report.outcomes.items()}
    cut_short = bool({"unfinished", "not run"} & set(verdicts.values()))
    report.ending = (
        "The budget was too short for all that was asked." if cut_short else "The run is complete."
    )
    if "failed" in verdicts.values():
        return EXIT_FAILED
    shown = any(verdict == "passed" for name, verdict in verdicts.items() if name != "machine")
    return EXIT_NOTHING_SHOWN if cut_short and not shown else 0


def main() -> int:
    args = _arguments()
    programs = Programs.find((args.programs or _own_programs()).resolve(), args.emulated)
    programs = replace(programs, smollm2=args.smollm2)
    if args.library_path:
        if not programs.worker.is_file():
            _parser().error(f"{programs.worker} is missing; name a bundle with --programs")
        print(library_path(programs.worker))
        return 0

    report = Report(
        args.report, args.emulated, {name: Outcome("not run") for name in in_order(args.stages, 0)}
    )
    report.facts["Budget"] = f"{args.budget:g} s"
    try:
        try:
            report.save()
            status = _check(args, programs, report)
        except KeyboardInterrupt:
            report.ending, status = "The run was interrupted.", EXIT_INTERRUPTED
        finally:
            report.save()
    except OSError as error:
        print(f"gpu-check: {error}; --report and TMPDIR say where it writes", file=sys.stderr)
        return EXIT_USAGE
    print(f"{report.totals()}{' on the emulated GPU' if args.emulated else ''}; see {args.report}")
    return status
