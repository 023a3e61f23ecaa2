"""The messages and stubs of proto/plimsoll.proto, and a server that comes with a client for them.

with GrpcServer(folder) as server:
    (choice,) = server.generate(prompt="Hello", max_tokens=8)
"""

from __future__ import annotations

import importlib.util
import os
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

# gRPC reads this as it loads. Its fork handlers only get in the way of starting programs.
os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")

import grpc
from grpc_tools import protoc

from tools.paths import ROOT
from tools.process import PATIENCE_S, RunError, wait_for
from tools.server import Server

__all__ = ["GrpcServer", "connect", "grpc", "join_replies", "pb", "pb_grpc"]


def _import_file(path: Path) -> Any:
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec and spec.loader
    module = sys.modules[path.stem] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _compile_schema() -> list[Any]:
    with tempfile.TemporaryDirectory() as folder:
        outputs = [f"--python_out={folder}", f"--grpc_python_out={folder}"]
        if protoc.main(["protoc", f"-I{ROOT / 'proto'}", *outputs, "plimsoll.proto"]) != 0:
            raise RunError("protoc cannot compile proto/plimsoll.proto")
        return [_import_file(Path(folder, name)) for name in ("plimsoll_pb2.py", "plimsoll_pb2_grpc.py")]


pb, pb_grpc = _compile_schema()


def connect(address: str, *options: tuple[str, object], credentials: Any = None) -> Any:
    """A new channel, which shares no connection with the others and goes through no proxy."""
    settings = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1), *options]
    if credentials:
        return grpc.secure_channel(address, credentials, settings)
    return grpc.insecure_channel(address, settings)


def _join_calls(pieces: Iterable[Any]) -> list[Any]:
    calls: list[Any] = []
    for piece in pieces:
        if piece.name:
            calls.append(pb.ToolCallPiece(index=len(calls), id=piece.id, name=piece.name))
        assert piece.index == len(calls) - 1, f"a piece of call {piece.index} came out of turn"
        calls[-1].arguments += piece.arguments
    return calls


def join_replies(replies: Iterable[Any]) -> list[Any]:
    """One GenerateReply for each choice, in order, holding the whole of its stream."""
    choices: dict[int, Any] = {}
    for reply in replies:
        choice = choices.setdefault(reply.index, pb.GenerateReply())
        assert not choice.finish_reason, f"choice {reply.index} went on after its end"
        text, reasoning = choice.text + reply.text, choice.reasoning + reply.reasoning
        calls = _join_calls([*choice.tool_calls, *reply.tool_calls])
        choice.MergeFrom(reply)
        choice.text, choice.reasoning = text, reasoning
        del choice.tool_calls[:]
        choice.tool_calls.extend(calls)
    assert sorted(choices) == list(range(len(choices))), f"only the choices {sorted(choices)} came"
    assert all(choice.finish_reason for choice in choices.values()), "a choice has no finish reason"
    return [choices[index] for index in range(len(choices))]


class GrpcServer(Server):
    """A Server that has a `channel` and a `stub` from when it listens on a gRPC `port`."""

    def __init__(self, model: object, *flags: object, **options: Any) -> None:
        self._channels: list[Any] = []
        super().__init__(model, *flags, **options)

    def wait_until(self, state: str, timeout_s: float = PATIENCE_S) -> None:
        super().wait_until(state, timeout_s)
        if self.address:
            self.port = int(self.address.rpartition(":")[2])
            self.channel = self.connect()
            self.stub = pb_grpc.InferenceStub(self.channel)

    def connect(self, *options: tuple[str, object]) -> Any:
        """A new channel, which is closed when the server is stopped."""
        self._channels.append(connect(self.address, *options))
        return self._channels[-1]

    def stream(self, timeout_s: float = PATIENCE_S, **fields: Any) -> Any:
        """A Generate call: iterate over its replies, or cancel() it."""
        return self.stub.Generate(pb.GenerateRequest(**fields), timeout=timeout_s)

    def generate(self, **fields: Any) -> list[Any]:
        return join_replies(self.stream(**fields))

    def memory(self) -> Any:
        return self.stub.GetMemory(pb.GetMemoryRequest(), timeout=PATIENCE_S)

    def wait_until_idle(self) -> None:
        def idle() -> bool:
            now = self.memory().statistics
            return not (now.open_requests or now.waiting_sequences or now.running_sequences or now.pages_held)

        wait_for(idle, "every request to end and every page to be free")

    def _close_channels(self) -> None:
        for channel in self._channels:
            channel.close()

    def stop(self) -> None:
        self._close_channels()
        super().stop()

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        try:
            super().__exit__(error_type)
        finally:
            self._close_channels()
