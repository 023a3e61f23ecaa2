"""What the tests of the gRPC port's limits share: their requests, and a well-behaved client."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import grpc
from harness import Server
from raw_grpc import (
    Frame,
)
from scripted_server import (
    ENDLESS,
    Code,
    Health,
    check_health,
)

from tools.grpc_client import join_replies, pb, pb_grpc
from tools.process import PATIENCE_S, wait_for

CHECK, WATCH = "/grpc.health.v1.Health/Check", "/grpc.health.v1.Health/Watch"
STREAM_INFER = "/inference.GRPCInferenceService/ModelStreamInfer"
KEY = ("--api-key", "sesame")
WITH_KEY = {"authorization": "Bearer sesame"}
SHORT = pb.GenerateRequest(prompt=">", max_tokens=6)
WORDY = pb.GenerateRequest(**ENDLESS, logprobs=20)
IMPATIENT = ("--http-idle-timeout", 2)
FILLER = Frame(0x20, 0, 0, bytes(16000))  # of a kind that has no meaning
# With the default queue.
CALL_LIMIT, CONNECTION_LIMIT = 1280, 1408

Keep = Callable[[Any], Any]


def answer(channel: grpc.Channel) -> str:
    call = pb_grpc.InferenceStub(channel).Generate(SHORT, PATIENCE_S, [*WITH_KEY.items()])
    return join_replies(call)[0].text


def assert_takes_newcomers(connect: Callable[[], grpc.Channel]) -> None:
    with connect() as channel:
        assert check_health(channel, "liveness") == Health.SERVING
    with connect() as channel:
        assert answer(channel) == "go END"


def wait_until_served(server: Server) -> None:
    def is_served() -> bool:
        try:
            return answer(server.channel) == "go END"
        except grpc.RpcError as error:
            assert error.code() == Code.RESOURCE_EXHAUSTED
            return False

    wait_for(is_served, "a call to be given room")
