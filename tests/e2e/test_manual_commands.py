"""The manual's links, and its command lines on a small model. api/test_manual.py runs the clients' examples,
test_plan.py the plans, and deploy/ the files of docs/deployment.md."""

import contextlib
import re
import shlex
import shutil

import pytest
from harness import Process, Server, emulated_gpu, free_port, output_of, run, slow

from tools.grpc_client import pb
from tools.models.make_gguf import Type, make_gguf, to_type
from tools.paths import BUILD, ROOT
from tools.process import PATIENCE_S

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMAND = re.compile(r"^((?:\w+=\S+ )*)(?:build/bin/)?plimsoll (.*?)(?: +#.*| > \S+)?$", re.MULTILINE)


def blocks(page, language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL))


LINES = [line for page in PAGES if page.name != "cluster.md" for line in COMMAND.findall(blocks(page, "sh"))]


# These take seconds whatever the model, and tests of their own run them.
CASES = [slow(*line) if line[1].startswith(("bench", "doctor")) else line for line in LINES]


@pytest.mark.parametrize(("variables", "line"), CASES)
def test_a_command_works(model, tmp_path, monkeypatch, variables, line):
    folder = model("tiny-llama-head-64", max_positions=8192)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "build").symlink_to(BUILD)
    (tmp_path / "node.yaml").write_text(
        blocks(ROOT / "docs" / "options.md", "yaml").replace("HuggingFaceTB/", "")
    )
    (tmp_path / "SmolLM2-135M-Instruct").symlink_to(folder)
    stand_ins = {
        r"\S+(\.gguf|:Q4_K_M)": make_gguf(folder, tmp_path / "model.gguf", to_type(Type.F16)),
        r"\S+\.json": shutil.copy(folder / "config.json", tmp_path / "other.json"),
        r"MODEL|(/data|/tmp|HuggingFaceTB)/\S+": folder,
    }
    words = [
        next((to for old, to in stand_ins.items() if re.fullmatch(old, w)), w) for w in shlex.split(line)
    ]
    env = {
        "PLIMSOLL_DEVICE": None if "--gpus" in words else "cpu",
        **dict(v.split("=") for v in variables.split()),
    }
    if "build/emulator" in words:
        emulated_gpu()
        env["PLIMSOLL_MAX_TOKENS"] = 2
    if words[0] == "serve":
        with Server(*words[1:], env=env) as server:
            keys = (tmp_path / "api-key").read_text().split() if "--make-api-key" in words else []
            metadata = [("authorization", f"Bearer {key}") for key in keys]
            request = pb.GenerateRequest(prompt="Hello", max_tokens=1)
            assert list(server.stub.Generate(request, metadata=metadata, timeout=PATIENCE_S))
    else:
        assert run(*words, *["--rounds", 1] * (words[0] == "bench"), env=env).stdout


def test_the_commands_for_several_hosts_make_a_node(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    script, address = blocks(ROOT / "docs" / "cluster.md", "sh"), f"127.0.0.1:{free_port()}"
    output_of("sh", "-c", script.splitlines()[0])
    script = script.replace("MODEL", str(model())).replace("gpu-a:29501", address)
    first, further = (line.split() for _, line in COMMAND.findall(script))
    env = {
        "PLIMSOLL_DEVICE": "cuda",
        "PLIMSOLL_WORKER_DIR": emulated_gpu()[-1],
        "PLIMSOLL_MASTER_ADDR": address,
    }
    env |= {"PLIMSOLL_MAX_NUM_SEQS": 2, "PLIMSOLL_MAX_NUM_BATCHED_TOKENS": 16}
    with contextlib.ExitStack() as hosts:
        other = hosts.enter_context(Process(*further, env={**env, "CUDA_VISIBLE_DEVICES": 1}))
        with Server(*first[1:], env={**env, "CUDA_VISIBLE_DEVICES": 0}) as server:
            assert len(server.memory().ranks) == 2
        assert other.wait() == 0


def test_every_link_leads_somewhere():
    def anchors(page):
        headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists() and (not anchor or anchor in anchors(target)), (
                f"{page.name}: {file}#{anchor}"
            )


def test_the_architecture_lists_every_folder():
    listed = set(
        re.findall(r"^\| `([\w/]+)` \|", (ROOT / "docs" / "architecture.md").read_text(), re.MULTILINE)
    )
    folders = {str(path.relative_to(ROOT)) for path in ROOT.glob("co[mo]*/*") if path.is_dir()}
    assert folders and folders <= listed


def test_every_path_that_the_manual_names_exists():
    folders = "bench|cmake|common|coordinator|deploy|kernels|proto|scripts|tests|tools|worker"
    for page in set(PAGES) - {ROOT / "CHANGELOG.md"}:
        paths = re.findall(rf"(?<![\w/.-])(?:{folders})/[\w./-]*\w", page.read_text())
        assert [path for path in paths if not (ROOT / path).exists()] == [], page.name


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\]\(docs/([\w-]+\.md)\)", (ROOT / "README.md").read_text()))
    assert linked == {page.name for page in (ROOT / "docs").glob("*.md")}


def test_the_rows_that_contributing_quotes_are_in_the_sources():
    def squeezed(text):
        return "".join(text.split())

    recipes = (ROOT / "docs" / "contributing.md").read_text()
    recipes, _ = recipes.split("## Adding a route")  # whose example is made up
    named = set(re.findall(r"`([\w/]+\.c)`", recipes))
    sources = "".join(squeezed((ROOT / path).read_text()) for path in named)
    quoted = re.findall(r"```c\n(.*?)```", recipes, re.DOTALL)
    assert quoted and [row for row in quoted if squeezed(row) not in sources] == []
