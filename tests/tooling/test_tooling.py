"""The tools that judge a run: the tally, the checks of the sources, planted faults and changed files."""

import json
import subprocess
import sys

import imports
import outside
import pytest
from planted_faults import FAULTS
from tally import tally

from tools.paths import ROOT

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
        (["Path(__file", "__).parents[4]"], 1),
        (["Path(__file", "__).parents[3] / 'docs'"], 0),
    ],
)
def test_a_path_out_of_the_repository_is_found(words, count):
    """The lines come in pieces, or this file would not pass the check."""
    assert len(list(outside.problems("tests/coordinator/text/test_a.py", "".join(words)))) == count


@pytest.mark.parametrize(
    ("path", "text", "problem"),
    [
        ("tests/e2e/test_a.py", "import harness, json; from tools.server import Server", None),
        ("bench/a.py", "import tools_path; from stress import target; from tools import paths", None),
        ("tests/e2e/test_a.py", "from stress.target import Target", "stress.target from bench/"),
        ("tests/e2e/test_a.py", "import bench.soak", "bench.soak from bench/"),
        ("tools/a.py", "def f():\n    import harness", "a.py:2: tools/ may not import harness from tests/"),
        ("tools/a.py", "import measured_server", "from bench/"),
        ("bench/a.py", "from tests.e2e import web", "from tests/"),
        ("bench/a.py", "sys.path" + ".insert(0, 'a')", "import tools_path instead"),
        ("scripts/a.py", "", "Python belongs in"),
    ],
)
def test_an_import_in_the_wrong_direction_is_found(path, text, problem):
    found = list(imports.problems(path, text, imports.importable_names()))
    assert [problem in line for line in found] == ([True] if problem else [])


def check_circles(build, **sources):
    """Compiles each source as a file of the worker's, and runs the check on that build folder."""
    (build / "worker").mkdir()
    entries = []
    for name, text in sources.items():
        command = f"cc -x c -c - -o worker/{name}.o"
        subprocess.run(command.split(), input=text, text=True, cwd=build, check=True)
        entries.append({"file": str(ROOT / f"worker/{name}.c"), "command": command})
    (build / "compile_commands.json").write_text(json.dumps(entries))
    command = [sys.executable, ROOT / "tests/tooling/circles.py", build]
    return subprocess.run(command, check=False, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("last", "status"),
    [
        ("void c(void) {}", 0),
        ("void a(void); void c(void) { a(); }", 1),
        ("void a(void); void (*table[])(void) = {a}; void c(void) {}", 1),
    ],
    ids=["a chain", "a call back", "a table that names the first"],
)
def test_files_that_call_each_other_in_a_circle_are_found(tmp_path, last, status):
    first, second = "void b(void); void a(void) { b(); }", "void c(void); void b(void) { c(); }"
    result = check_circles(tmp_path, first=first, second=second, last=last)
    assert result.returncode == status, result.stderr
    for call in ("worker/first.c uses b", "worker/second.c uses c", "worker/last.c uses a"):
        assert (call in result.stderr) == bool(status)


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
