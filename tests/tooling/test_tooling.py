"""The tools that judge a run: the tally, the check on paths, the planted faults and the changed files."""

import subprocess
from pathlib import Path

import outside
import pytest
from planted_faults import FAULTS
from tally import tally

ROOT = Path(__file__).resolve().parents[2]
NO_VNNI = 'PLIMSOLL_CPU_ISA is "avx512-vnni", which is not an instruction set of this processor: unset it'


def by_pytest(reason):
    return f'<testcase name="t[1]"><skipped message="{reason}"/></testcase>'


def by_ctest(reason):
    output = f"<system-out>skipped: {reason}\n</system-out>"
    return f'<testcase name="t" status="notrun"><skipped message="SKIP_RETURN_CODE=77"/>{output}</testcase>'


def by_cmocka(reason):
    output = f"[ RUN      ] inner\nskipped: {reason}\n[  SKIPPED ] inner\n"
    return f'<testcase name="t" status="run"><system-out>{output}</system-out></testcase>'


def verdict(folder, case, in_ci, status=0):
    (folder / "steps").write_text(f"build 0 9.0 5.0 1.0\nsuite {status} 2.0 1.0 0.5\n")
    (folder / "suite.xml").write_text(f"<testsuite>{case}</testsuite>")
    (folder / "suite.log").write_text("micromamba is missing\n")
    summary, passed = tally(folder, in_ci)
    return summary.splitlines()[-1].partition(", ")[2], passed


@pytest.mark.parametrize("skip", [by_pytest, by_ctest, by_cmocka])
def test_ci_allows_a_skip_for_missing_hardware_but_not_for_a_missing_tool(tmp_path, skip):
    allowed, refused = ("0 failed, 1 skipped", True), ("1 failed, 0 skipped", False)
    assert verdict(tmp_path, skip("no GPU is visible"), in_ci=True) == allowed
    assert verdict(tmp_path, skip("this processor lacks avx512"), in_ci=True) == allowed
    assert verdict(tmp_path, skip("helm is not on PATH"), in_ci=True) == refused
    assert verdict(tmp_path, skip("helm is not on PATH"), in_ci=False) == allowed


@pytest.mark.parametrize(
    ("reason", "passes"),
    [
        ("the hub does not offer HuggingFaceTB/SmolLM2-135M-Instruct (HTTP 404)", True),
        ("HuggingFaceTB/SmolLM2-135M-Instruct cannot be downloaded: timed out", False),
        ("the hub does not offer openai-community/gpt2 (HTTP 404)", False),
    ],
)
def test_ci_needs_the_hub_and_gpt2(tmp_path, reason, passes):
    assert verdict(tmp_path, by_pytest(reason), in_ci=True)[1] == passes


def test_the_kernels_may_lack_an_instruction_set(tmp_path):
    assert verdict(tmp_path, by_ctest(NO_VNNI), in_ci=True) == ("0 failed, 1 skipped", True)


def test_a_step_that_dies_or_is_skipped_is_counted(tmp_path):
    passing = '<testcase name="t"/>'
    assert verdict(tmp_path, passing, in_ci=False, status=139) == ("1 failed, 0 skipped", False)
    assert verdict(tmp_path, "", in_ci=False, status=77) == ("0 failed, 1 skipped", True)
    assert verdict(tmp_path, "", in_ci=True, status=77) == ("1 failed, 0 skipped", False)


@pytest.mark.parametrize(
    ("words", "count"),
    [
        (["ROOT", ".parent / 'models'"], 1),
        (["open('../", "shared/a')"], 1),
        (["Path(__file", "__).parents[3]"], 1),
        (["Path(__file", "__).parents[2] / 'docs'"], 0),
    ],
)
def test_a_path_out_of_the_repository_is_found(words, count):
    """The lines come in pieces, or this file would not pass the check."""
    assert len(list(outside.problems("tests/coordinator/text/test_a.py", "".join(words)))) == count


@pytest.mark.parametrize("fault", FAULTS, ids=lambda fault: fault.name)
def test_a_fault_can_still_be_planted(fault):
    source = (ROOT / fault.path).read_text()
    assert fault.applied_to(source) != source


def shell(folder, script):
    git = (
        'git() { command git -c user.name=test -c user.email=test@example.org -c commit.gpgsign=false "$@"; }'
    )
    start = f"set -euo pipefail; unset TEST_ALL DEV_BASE; {git}; source {ROOT}/scripts/changes.sh"
    return subprocess.check_output(["bash", "-c", f"{start}; {script}"], cwd=folder, text=True).split()


def test_changed_means_own_work_or_else_the_latest_few_files(tmp_path):
    history = "touch old{1..20}.c; git add .; git commit -qm a; touch new.c; git add .; git commit -qm b"
    shell(tmp_path, f"git init -q origin; cd origin; {history}; cd ..; git clone -q origin clone")
    clone, ask = tmp_path / "clone", "changed_c_files; if touches '^new'; then echo touched; fi"
    recent = shell(clone, ask)
    assert (recent[0], len(recent), "touched" in recent) == ("new.c", 4, False)
    assert shell(clone, f"DEV_BASE=HEAD~; {ask}") == ["new.c", "touched"]
    work = "echo >old1.c; git commit -qam c; echo >old2.c; touch newer.h"
    assert shell(clone, f"{work}; {ask}") == ["old1.c", "old2.c", "newer.c", "touched"]
