"""Fixtures for the end-to-end tests: models, and servers that stop with the test. See also harness.py."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest
from downloads import download
from gpu_log import serve_once
from harness import Server

from tools.certificates import make_certificates
from tools.models.make_model import make_model
from tools.models.recipes import PRESETS, Recipe


@pytest.fixture(scope="session")
def model(tmp_path_factory: pytest.TempPathFactory) -> Callable[..., Path]:
    """model("tiny-gpt2", tokenizer=False): a generated folder, from a preset or a Recipe and changes to it.
    Tests share it, so copy it before changing a file."""
    made: dict[str, Path] = {}

    def get(preset: Recipe | str = "tiny-llama", **changes: Any) -> Path:
        recipe = replace(PRESETS[preset] if isinstance(preset, str) else preset, **changes)
        if repr(recipe) not in made:
            name = preset if isinstance(preset, str) else recipe.family
            made[repr(recipe)] = make_model(recipe, tmp_path_factory.mktemp("model") / name)
        return made[repr(recipe)]

    return get


@pytest.fixture(scope="session")
def real_model() -> Callable[[str], Path]:
    """real_model("openai-community/gpt2"): its folder in the Hugging Face cache, or the test is skipped."""
    files = ["config.json", "generation_config.json", "tokenizer*.json", "*.jinja", "model*.safetensors*"]

    def get(name: str) -> Path:
        folder = download(name, files)
        if not any(folder.glob("*.safetensors")):
            pytest.skip(f"{name} cannot be downloaded, and the cache lacks its weights")
        return folder

    return get


@pytest.fixture
def serve() -> Iterator[Callable[..., Server]]:
    """serve(folder, "--tp", 2): a Server, which must stop cleanly when the test ends."""
    with contextlib.ExitStack() as servers:

        def start(*args: Any, **options: Any) -> Server:
            server = servers.enter_context(Server(*args, **options))
            servers.callback(lambda: print(server.stderr))  # pytest shows it if the test failed
            return server

        yield start


@pytest.fixture
def served(tmp_path: Path) -> Callable[..., Any]:
    """served(folder, *flags, **request): what gpu_log.serve_once gives."""
    return functools.partial(serve_once, tmp_path / "gpu.log")


@pytest.fixture(scope="session")
def certificates(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return make_certificates(tmp_path_factory.mktemp("certificates"))
