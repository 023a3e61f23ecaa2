#!/usr/bin/env python3
"""Measures the servers themselves, over a tiny model: what they add to the first token, and 1,000 streams.

    .tools/venv/bin/python bench/serving.py

What is added is the client's time to its first token, less the engine's own for that request, from /metrics.
It includes this Python client.
"""

from __future__ import annotations

import argparse
import http.client
import json
import re
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import tools_path

from tools.checks import Check, report
from tools.grpc_client import pb, pb_grpc
from tools.models.make_model import make_model
from tools.paths import PLIMSOLL
from tools.process import RunError

from bare_grpc import Connection
from measured_server import LONG_WAIT_S, MeasuredServer, mib, planned_bytes

STREAMS = 1000
STREAM_TOKENS = 200
TRIALS = 300
ALLOWED_MS = 1.0
PROMPT = "the tide is high"

# Sends a request for so many tokens, and gives the pieces of its text.
StartStream = Callable[[int], Iterator[str]]


def over_http(server: MeasuredServer, path: str, reuse: bool) -> StartStream:
    shared = http.client.HTTPConnection(server.http_address, timeout=LONG_WAIT_S)
    is_triton = path.startswith("/v2")

    def pieces(connection: http.client.HTTPConnection) -> Iterator[str]:
        response = connection.getresponse()
        if response.status != 200:
            raise RunError(f"{path} gave {response.status}: {response.read().decode()}")
        while line := response.readline():
            if line.startswith(b"data: {"):
                event = json.loads(line[6:])
                yield event["text_output"] if is_triton else event["choices"][0]["text"]
        response.close()  # which frees the connection for the next request

    def start_stream(tokens: int) -> Iterator[str]:
        connection = shared if reuse else http.client.HTTPConnection(server.http_address, timeout=LONG_WAIT_S)
        options = {"max_tokens": tokens, "temperature": 0, "ignore_eos": True, "stream": True}
        connection.request(
            "POST", path, json.dumps({"text_input" if is_triton else "prompt": PROMPT, **options}).encode()
        )
        return pieces(connection)

    return start_stream


def over_grpc(server: MeasuredServer) -> StartStream:
    # Without this option grpcio starts a thread for each call, and those would be the limit.
    stub = pb_grpc.InferenceStub(server.connect(("SingleThreadedUnaryStream", 1)))

    def start_stream(tokens: int) -> Iterator[str]:
        request = pb.GenerateRequest(prompt=PROMPT, max_tokens=tokens, temperature=0, ignore_eos=True)
        return (reply.text for reply in stub.Generate(request, timeout=LONG_WAIT_S))

    return start_stream


def over_bare_grpc(server: MeasuredServer) -> StartStream:
    """Serves only to time the first token. Its pieces are the replies' bytes, and not text."""
    connection = Connection(server.port)
    request = pb.GenerateRequest(prompt=PROMPT, max_tokens=1, temperature=0).SerializeToString()
    return lambda _: (piece.hex() for piece in connection.call(request))


def metric(server: MeasuredServer, name: str) -> float:
    connection = http.client.HTTPConnection(server.http_address, timeout=LONG_WAIT_S)
    connection.request("GET", "/metrics")
    match = re.search(
        rf"^plimsoll_{name}\{{.*\}} (\S+)$", connection.getresponse().read().decode(), re.MULTILINE
    )
    connection.close()
    if not match:
        raise RunError(f"/metrics has no {name}")
    return float(match[1])


def first_token(server: MeasuredServer, name: str, start_stream: StartStream) -> Check:
    added, own = [], []
    for _ in range(TRIALS):
        before = metric(server, "time_to_first_token_seconds_sum")
        time.sleep(0.005)  # so that every thread has gone to sleep
        start = time.perf_counter()
        pieces = start_stream(1)
        next(pieces)
        seen = time.perf_counter() - start
        list(pieces)
        own.append(1000 * (metric(server, "time_to_first_token_seconds_sum") - before))
        added.append(1000 * seen - own[-1])
    median, high = statistics.median(added), statistics.quantiles(added, n=10)[-1]
    text = f"{name} adds {median:.2f} ms at the median and {high:.2f} at the 90th percentile"
    return median < ALLOWED_MS, f"{text}, to the engine's {statistics.median(own):.2f}"


def many_streams(server: MeasuredServer, name: str, start_stream: StartStream) -> Check:
    expected = "".join(start_stream(STREAM_TOKENS))
    with server.watch_memory(0.1) as readings:
        with server.paused_workers():  # or the first would end before the last began
            streams = [start_stream(STREAM_TOKENS) for _ in range(STREAMS)]
            deadline = time.monotonic() + 30
            while (at_once := metric(server, "open_requests")) < STREAMS and time.monotonic() < deadline:
                time.sleep(0.01)
        start = time.monotonic()
        right = sum("".join(stream) == expected for stream in streams)
    rate = STREAMS * STREAM_TOKENS / (time.monotonic() - start)
    plan = planned_bytes(server.memory())
    text = f"{name}: {at_once:.0f} streams at once, {right} right, {rate:.0f} tokens/s"
    held = right == at_once == STREAMS and max(readings) <= plan
    return held, f"{text}; {mib(max(readings))} of a planned {mib(plan)}"


def measure(server: MeasuredServer) -> int:
    paths = {"OpenAI": "/v1/completions", "generate_stream": "/v2/models/tiny/generate_stream"}
    results = [first_token(server, name, over_http(server, path, reuse=True)) for name, path in paths.items()]
    results.append(first_token(server, "gRPC", over_bare_grpc(server)))
    results += [
        many_streams(server, name, over_http(server, path, reuse=False)) for name, path in paths.items()
    ]
    results.append(many_streams(server, "gRPC", over_grpc(server)))
    return report(results)


def main() -> int:
    parser = argparse.ArgumentParser(description="Measure the servers' delay and their room for streams.")
    parser.add_argument("--program", type=Path, default=PLIMSOLL, help="the plimsoll program")
    args = parser.parse_args()
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    flags = ["--device", "cpu", "--threads", "1", "--served-model-name", "tiny"]
    try:
        with (
            tempfile.TemporaryDirectory() as folder,
            MeasuredServer(make_model("tiny-llama", Path(folder)), *flags, program=args.program) as server,
        ):
            return measure(server)
    except (RunError, OSError) as error:
        sys.exit(f"{parser.prog}: {error}")


if __name__ == "__main__":
    sys.exit(main())
