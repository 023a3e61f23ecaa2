"""What the tests of restarts and of several hosts share."""

from __future__ import annotations

import os
import re
import urllib.request

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from harness import Process, Server, emulated_gpu

from tools.process import PATIENCE_S, wait_for

SECRET = "a secret of the tests' own"
SMALL = ("--max-model-len", 512, "--max-num-seqs", 4, "--max-num-batched-tokens", 16)
QUESTION = {"prompt_token_ids": list(range(5, 45)), "max_tokens": 6, "temperature": 0, "logprobs": 1}


def answer_of(server: Server, **fields) -> tuple[list[int], list[float]]:
    (choice,) = server.generate(**{**QUESTION, "ignore_eos": True, **fields})
    return list(choice.token_ids), [entry.logprob for entry in choice.logprobs]


def open_call(server: Server):
    """A call that cannot end until it is read, since its connection has a small window."""
    channel = server.connect(("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024))
    stub, server.stub = server.stub, type(server.stub)(channel)
    call = server.stream(prompt="hi", max_tokens=400, logprobs=20, ignore_eos=True)
    server.stub = stub
    next(call)
    return call


def cause_of_end(call) -> str:
    with pytest.raises(grpc.RpcError) as ended:
        list(call)
    assert ended.value.code() == grpc.StatusCode.UNAVAILABLE
    return ended.value.details()


def cause_of_restart(server: Server, number: int) -> str:
    return server.wait_for_log(rf"\A(?:(?s:.*?)restart \d+ of \d+: (.*)\n){{{number}}}")[1]


def is_serving(channel: grpc.Channel, service: str = "") -> bool:
    request = health_pb2.HealthCheckRequest(service=service)
    status = health_pb2_grpc.HealthStub(channel).Check(request, timeout=PATIENCE_S).status
    return status == health_pb2.HealthCheckResponse.SERVING


def wait_until_ready_again(process: Process, times: int) -> None:
    process.wait_for_log(rf"(?s)(ready: .*?){{{times}}}")


def metric(server: Server, name: str) -> float:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    text = opener.open(f"http://{server.metrics_address}/metrics", timeout=PATIENCE_S).read().decode()
    return float(re.search(rf"^{name}\S* (\S+)$", text, re.MULTILINE)[1])


def kill_rank(process: Process, local_rank: int, number: int) -> None:
    os.kill(wait_for(lambda: process.pids()[1 + local_rank :], "the worker")[0], number)


def host_environment(gpus: str, **more) -> dict[str, object]:
    """Hosts on one machine must not offer the same emulated GPU."""
    own = {"EMULATED_GPUS": "4x256MiB", "CUDA_VISIBLE_DEVICES": gpus, "PLIMSOLL_JOIN_SECRET": SECRET}
    return {**own, "PLIMSOLL_DEVICE": None, **more}


def first_host(
    folder, port: int, *flags, hosts=2, gpus="0", address="127.0.0.1", env=None, **options
) -> Server:
    node = ("--nnodes", hosts, "--master-addr", address, "--master-port", port)
    variables = host_environment(gpus, **(env or {}))
    return Server(folder, *emulated_gpu(), *SMALL, *node, *flags, ready=False, env=variables, **options)


def further_host(port: int, *flags, gpus="1", address="127.0.0.1", env=None, **options) -> Process:
    variables = host_environment(gpus, **(env or {}))
    return Process("join", f"{address}:{port}", *emulated_gpu()[2:], *flags, env=variables, **options)


def answer_of_one_host(folder, ranks: int, **fields):
    gpus = ",".join(map(str, range(ranks)))
    with Server(folder, *emulated_gpu(), *SMALL, env=host_environment(gpus)) as server:
        return answer_of(server, **fields)
