"""The scripted model's server, shared by the tests of a file."""

from __future__ import annotations

import contextlib
import resource
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest
from harness import Server, tool
from scripted_model import make_scripted_model

pytest.register_assert_rewrite("adapted", "scripted_server", "grpc_callers")

from scripted_server import CONTEXT, FLAGS, NOT_FINITE, SCRIPT, SMALL_STEPS  # noqa: E402


@pytest.fixture(scope="module")
def folder(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return make_scripted_model(tmp_path_factory.mktemp("scripted"), SCRIPT, NOT_FINITE.encode())


@pytest.fixture(scope="module")
def shared_server(folder: Path) -> Iterator[Server]:
    with Server(folder, *FLAGS, *SMALL_STEPS, "--kv-tokens", 2 * CONTEXT) as server:
        yield server


@pytest.fixture
def server(shared_server: Server) -> Iterator[Server]:
    """Each test must leave it with no request open and no page held."""
    yield shared_server
    shared_server.wait_until_idle()


@pytest.fixture(scope="module")
def grpcurl() -> Path:
    return tool("grpcurl")


@pytest.fixture
def keep() -> Iterator[Callable[[Any], Any]]:
    """keep(client) gives it back, and closes it when the test ends. There may be thousands."""
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
    with contextlib.ExitStack() as stack:
        yield lambda client: stack.enter_context(contextlib.closing(client))
    resource.setrlimit(resource.RLIMIT_NOFILE, limits)
