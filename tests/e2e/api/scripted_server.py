"""What the scripted model says, how its server is started, and ways to call it."""

from __future__ import annotations

import re
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from harness import Server
from scripted_model import RECIPE

from tools.grpc_client import join_replies, pb, pb_grpc
from tools.models.recipes import BEGIN_ID, END_ID
from tools.process import PATIENCE_S, wait_for

Code = grpc.StatusCode
Health = health_pb2.HealthCheckResponse
MIB = 1 << 20
CONTEXT = RECIPE.max_positions
REQUEST_LIMIT = 4 * MIB
GENERATE = "/plimsoll.v1.Inference/Generate"

# What the scripted model says after a prompt that ends in each chain's first token.
CHAINS = [
    b">go ENDxx",
    [*"!😊".encode(), END_ID],
    [*b"0\0z", END_ID],
    [*b"<", BEGIN_ID, *b"b", END_ID],
    [1, 5, 9, 5],
]
SCRIPT = dict(pair for chain in CHAINS for pair in pairwise(chain))
NOT_FINITE = "#"
NAMES = ("scripted", "ensemble", "org/long name")
ENDLESS = {"prompt": "x", "max_tokens": CONTEXT - 2}
FLAGS = ("--tp", 1, "--threads", 1, "--max-model-len", CONTEXT, "--served-model-name", *NAMES)
SMALL_STEPS = ("--max-num-batched-tokens", 64, "--max-num-seqs", 8)


def assert_fails(code: grpc.StatusCode, pattern: str, call: Callable[[], object]) -> None:
    with pytest.raises(grpc.RpcError) as caught:
        call()
    assert caught.value.code() == code, caught.value.details()
    assert re.search(pattern, caught.value.details())


def assert_serves(server: Server) -> None:
    assert server.generate(prompt=">", max_tokens=6)[0].text == "go END"


def generate_raw(channel: grpc.Channel, request: bytes) -> list[Any]:
    call = channel.unary_stream(GENERATE, response_deserializer=pb.GenerateReply.FromString)
    return join_replies(call(request, timeout=PATIENCE_S))


def check_health(channel: grpc.Channel, service: str = "") -> int:
    request = health_pb2.HealthCheckRequest(service=service)
    return health_pb2_grpc.HealthStub(channel).Check(request, timeout=PATIENCE_S).status


def watch_health(channel: grpc.Channel, service: str = "") -> Any:
    request = health_pb2.HealthCheckRequest(service=service)
    return health_pb2_grpc.HealthStub(channel).Watch(request, timeout=PATIENCE_S)


def wait_for_requests(server: Server, count: int) -> None:
    wait_for(lambda: server.memory().statistics.open_requests == count, f"{count} open requests")


class UnreadCall:
    """A long answer on a connection with a small window, of which only the start is read until `finish`."""

    TOKENS = 3000

    def __init__(self, server: Server) -> None:
        channel = server.connect(("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 4096))
        request = pb.GenerateRequest(prompt="x", max_tokens=self.TOKENS, logprobs=20)
        self.call = pb_grpc.InferenceStub(channel).Generate(request, timeout=PATIENCE_S)
        self.first = next(self.call)

    def finish(self) -> None:
        (choice,) = join_replies([self.first, *self.call])
        assert choice.text == "x" * self.TOKENS
        assert len(choice.logprobs) == self.TOKENS
