"""Agent frameworks, at their defaults, against the real server.

Each framework's cases are in a file beside this one, which a pytest of its own runs. It learns of the server
only through the variables that users set. pydantic-ai is among the tests' packages. The others are large, and
have an environment to themselves, which `./dev test --all` makes from the requirements.txt here.
"""

from __future__ import annotations

import json
import re
import socket
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from agent_model import TEMPLATE, make_agent_model
from harness import Server, slow

from tools.paths import ROOT

HERE = Path(__file__).resolve().parent
KEY = "the-harbours-key"
FLAGS = ("--served-model-name", "agent", "--api-key", KEY)
REAL_CASES = "real_model"
HEAVY = ["openai_agents", "langchain", "litellm"]

# Without these, the frameworks would send traces or fetch tables.
OFFLINE = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "OTEL_SDK_DISABLED": "true",
    "HF_HUB_OFFLINE": "1",
}


def environment(address: str, home: Path) -> dict[str, str]:
    """It has nothing of the developer's, such as a proxy or a real key."""
    url = f"http://{address}"
    urls = dict.fromkeys(("OPENAI_BASE_URL", "VLLM_BASE_URL", "HOSTED_VLLM_API_BASE"), f"{url}/v1")
    keys = dict.fromkeys(("OPENAI_API_KEY", "VLLM_API_KEY", "HOSTED_VLLM_API_KEY", "ANTHROPIC_API_KEY"), KEY)
    ours = {"SERVER_ADDRESS": address, "PYTHONPATH": str(HERE), "HOME": str(home)}
    # litellm reads a .env file in any other mode.
    return {**urls, "ANTHROPIC_BASE_URL": url, **keys, **ours, **OFFLINE, "LITELLM_MODE": "PRODUCTION"}


def python_for(framework: str) -> Path:
    python = ROOT / ".tools/frameworks/bin/python" if framework in HEAVY else Path(sys.executable)
    if not python.exists():
        pytest.skip(f"{framework} is not installed; ./dev test --all installs it")
    return python


def run_cases(python: Path, file: Path, address: str, home: Path, *options: str) -> Any:
    alone = ["--config-file=/dev/null", f"--rootdir={file.parent}", "--noconftest", "-p", "no:cacheprovider"]
    plugins = ["--disable-plugin-autoload", "-p", "only_the_server", "-p", "harbour"]
    command = [
        python,
        "-m",
        "pytest",
        "--quiet",
        "--tb=native",
        "--disable-warnings",
        "--maxfail=3",
        *alone,
        *plugins,
        *options,
        file,
    ]
    env = environment(address, home)
    return subprocess.run(
        command, cwd=home, env=env, check=False, capture_output=True, text=True, timeout=900
    )


def assert_works(framework: str, server: Server, home: Path, cases: str) -> None:
    result = run_cases(
        python_for(framework), HERE / f"with_{framework}.py", server.http_address, home, "-k", cases
    )
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.fixture(scope="module")
def scripted(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    with Server(
        make_agent_model(tmp_path_factory.mktemp("agent")), *FLAGS, "--max-model-len", 4096
    ) as server:
        yield server


@pytest.fixture(scope="module")
def real(real_model: Any, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    """SmolLM2's own template has no tools. The model is made greedy here, since the clients set nothing."""
    folder = tmp_path_factory.mktemp("smollm2")
    for file in real_model("HuggingFaceTB/SmolLM2-135M-Instruct").iterdir():
        if file.name not in ("generation_config.json", "chat_template.jinja"):
            (folder / file.name).symlink_to(file)
    (folder / "generation_config.json").write_text(json.dumps({"temperature": 0, "max_new_tokens": 200}))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    with Server(
        folder, *FLAGS, "--reasoning-parser", "none", "--max-model-len", 1024, "--kv-tokens", 4096
    ) as server:
        yield server


@pytest.mark.parametrize("framework", ["pydantic_ai", *map(slow, HEAVY)])
def test_a_framework_works_with_a_scripted_model(framework: str, scripted: Server, tmp_path: Path) -> None:
    assert_works(framework, scripted, tmp_path, f"not {REAL_CASES}")


@pytest.mark.slow
@pytest.mark.parametrize("framework", ["pydantic_ai", *HEAVY])
def test_a_framework_works_with_a_real_model(framework: str, real: Server, tmp_path: Path) -> None:
    assert_works(framework, real, tmp_path, REAL_CASES)


def test_the_manuals_agent_answers(scripted: Server, tmp_path: Path) -> None:
    (example,) = re.findall(
        r"```python\n(from pydantic .*?)```", (ROOT / "docs/clients.md").read_text(), re.S
    )
    (tmp_path / "example.py").write_text(
        f"{example}\n\ndef test_that_it_ran():\n    assert result.output.metres == 4.2\n"
    )
    result = run_cases(Path(sys.executable), tmp_path / "example.py", scripted.http_address, tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr


def test_reaching_anything_else_fails_a_run(scripted: Server, tmp_path: Path) -> None:
    with socket.create_server(("127.0.0.1", 0)) as other:
        (tmp_path / "stray.py").write_text(
            "import contextlib, socket\n"
            "def test_that_hides_its_error():\n"
            "    with contextlib.suppress(OSError):\n"
            f"        socket.create_connection({other.getsockname()})\n"
        )
        result = run_cases(Path(sys.executable), tmp_path / "stray.py", scripted.http_address, tmp_path)
        assert result.returncode == 1 and "attempts to reach something else" in result.stdout
        other.setblocking(False)
        with pytest.raises(BlockingIOError):
            other.accept()
