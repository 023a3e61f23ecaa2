"""The pages whose tables write-manual makes from the tables of flags and of sampling options."""

import re
import shutil
import subprocess

import pytest
from harness import output_of, run, run_json

from tools.paths import BUILD, ROOT

WRITE_MANUAL = BUILD / "tools" / "manual" / "write-manual"


@pytest.mark.parametrize("name", ["options.md", "sampling.md"])
def test_a_page_is_up_to_date(tmp_path, name):
    committed = ROOT / "docs" / name
    fresh = shutil.copy(committed, tmp_path / name)
    output_of(WRITE_MANUAL, "markdown", fresh)
    assert "<!-- generated table: " in committed.read_text()
    assert committed.read_text() == fresh.read_text(), (
        f"docs/{name} is stale; rewrite it with `cmake --build build --target update-docs`"
    )


def test_the_manual_lists_every_option():
    manual = (ROOT / "docs" / "options.md").read_text()
    for command in re.findall(r"^  (\w+) ", run("--help").stdout, re.MULTILINE):
        flags = re.findall(r"^  (?:-\S+, )?(--[\w-]+)", run(command, "--help").stdout, re.MULTILINE)
        assert "--config" in flags
        assert [flag for flag in flags if not re.search(f"`{flag}[` ]", manual)] == []


def test_the_defaults_in_the_manual_are_those_of_a_plan(model):
    manual = (ROOT / "docs" / "options.md").read_text()
    folder = model(max_positions=8192)
    large, small = (run_json("plan", folder, "--device", "auto", "--gpus", card) for card in ("H100", "L4"))
    on_cpu = run_json("plan", folder)
    for field in ("max_num_seqs", "max_num_batched_tokens"):
        defaults = f"{large[field]} on large GPUs, {small[field]} on others, {on_cpu[field]} on the CPU"
        assert f"| `--{field.replace('_', '-')} N` | {defaults} |" in manual


@pytest.mark.parametrize(
    ("page", "cause"),
    [
        ("<!-- generated table: commands -->\nProse.\n", "has no end"),
        (
            "<!-- generated table: commands -->\nProse.\n" * 2 + "<!-- end of generated table -->\n",
            "has no end",
        ),
        ("<!-- generated table: flags: Tides -->\n<!-- end of generated table -->\n", "'flags: Tides'"),
    ],
)
def test_a_page_with_a_bad_marker_is_left_as_it_is(tmp_path, page, cause):
    (tmp_path / "page.md").write_text(page)
    result = subprocess.run(
        [WRITE_MANUAL, "markdown", tmp_path / "page.md"], capture_output=True, text=True, check=False
    )
    assert (result.returncode, (tmp_path / "page.md").read_text()) == (2, page)
    assert cause in result.stderr
