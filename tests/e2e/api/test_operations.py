"""Probes, metrics, logs and ports."""

from __future__ import annotations

import json
import re
import shutil
import subprocess
import sys
from datetime import datetime
from pathlib import Path
from typing import Any

import openai
import pytest
from harness import Server, error_of, run, run_json
from scripted_server import ENDLESS, FLAGS, NOT_FINITE, SMALL_STEPS
from triton_calls import grpc_client
from web import begin, complete, fetch, metrics, openai_client

from tools.paths import BUILD
from tools.process import wait_for
from tools.server import ANY_PORTS

GATEWAY_GAUGES = ("vllm:num_requests_waiting", "vllm:num_requests_running", "vllm:kv_cache_usage_perc")


def test_a_loading_server_is_live_and_not_ready(folder: Path, tmp_path: Path, serve: Any) -> None:
    worker = tmp_path / "plimsoll-worker-cpu"
    worker.write_text('#!/bin/sh\nuntil [ -e "$GATE" ]; do sleep 0.02; done\nexec "$WORKER" "$@"\n')
    worker.chmod(0o755)
    env = {"GATE": tmp_path / "gate", "WORKER": BUILD / "bin" / worker.name}
    server = serve(folder, *FLAGS, "--worker-dir", tmp_path, env=env, ready=False)
    server.wait_until("listening")
    for port in (server.http_address, server.metrics_address):
        assert [fetch(port, path).status for path in ("/livez", "/v2/health/live")] == [200, 200]
        for path in ("/health", "/ping", "/v2/health/ready", "/v2/models/scripted/ready"):
            fetch(port, path).assert_error(503, "loading")
        now = metrics(port)
        assert (now["plimsoll_ready"], now['plimsoll_load_progress_ratio{stage="weights"}']) == (0, 0)
    fetch(server, "/v1/completions", {"prompt": "a"}).assert_error(503, "loading")
    fetch(server, "/v1/models").assert_error(503, "loading")
    assert fetch(server, "/v1/status").json()["state"] == "starting"
    with grpc_client(server) as client:
        assert (client.is_server_live(), client.is_server_ready()) == (True, False)
        assert client.get_model_repository_index().models[0].state == "LOADING"

    env["GATE"].touch()
    server.wait_until_ready()
    assert fetch(server.metrics_address, "/health").status == 200
    assert metrics(server)['plimsoll_load_progress_ratio{stage="weights"}'] == 1
    fetch(server.metrics_address, "/v1/completions", {"prompt": "a"}).assert_error(404, "--http-port")


def test_memory_is_the_plan(serve: Any, model: Any) -> None:
    flags = (model(), "--tp", 2, "--memory", "64MiB")
    server = serve(*flags)
    live, planned = fetch(server.metrics_address, "/v1/memory").json(), run_json("plan", *flags)
    assert live.pop("statistics").keys() == {f.name for f in server.memory().statistics.DESCRIPTOR.fields}
    now = metrics(server)
    for number, (rank, other) in enumerate(zip(live["ranks"], planned["ranks"], strict=True)):
        other["device_name"] = rank["device_name"]  # a live rank knows its own
        for part in ("weights", "kv", "workspace", "reserve"):
            assert (
                now[f'plimsoll_rank_planned_bytes{{rank="{number}",part="{part}"}}'] == rank[f"{part}_bytes"]
            )
        assert now[f'plimsoll_rank_used_bytes{{rank="{number}"}}'] == rank["total_bytes"] - rank["kv_bytes"]
    assert live == planned


def test_metrics_count_what_happened(serve: Any, folder: Path) -> None:
    server = serve(folder, "--max-model-len", 256, "--kv-tokens", 256, "--max-num-seqs", 2)
    for _ in range(2):
        complete(server, prompt="x" * 63, max_tokens=10)
    assert fetch(server, "/v1/completions", {"prompt": "a", "n": 0}).status == 400
    assert fetch(server, "/v1/completions", {"prompt": NOT_FINITE}).status == 500
    now = metrics(server.metrics_address)
    assert (now["plimsoll_prompt_tokens_total"], now["plimsoll_generated_tokens_total"]) == (128, 20)
    assert now["plimsoll_prefix_cache_hit_tokens_total"] == 48
    for name, count in (("time_to_first_token", 2), ("time_per_output_token", 18), ("request_duration", 2)):
        assert (
            now[f"plimsoll_{name}_seconds_count"]
            == now[f'plimsoll_{name}_seconds_bucket{{le="600"}}']
            == count
        )
    spent = (
        now["plimsoll_time_to_first_token_seconds_sum"] + now["plimsoll_time_per_output_token_seconds_sum"]
    )
    assert 0 < spent <= now["plimsoll_request_duration_seconds_sum"]

    with server.paused_workers():
        held = begin(server.http_address, "/v1/completions", {"prompt": ["y" * 40, "z" * 40, "w"]})
        wait_for(lambda: [metrics(server)[name] for name in GATEWAY_GAUGES[:2]] == [1, 2], "a queue")
        busy = metrics(server)
        assert 0 < busy["vllm:kv_cache_usage_perc"] == busy["plimsoll_kv_cache_usage_ratio"] < 1
        assert busy['plimsoll_rank_used_bytes{rank="0"}'] > now['plimsoll_rank_used_bytes{rank="0"}']
        held.close()
        wait_for(lambda: metrics(server)["plimsoll_open_requests"] == 0, "the request to be dropped")
    complete(server, prompt=["ax", "bx"], max_tokens=200)
    now = metrics(server)
    assert now["plimsoll_preemptions_total"] > 0
    outcomes = ("completed", "abandoned", "refused", "failed")
    assert [now[f'plimsoll_requests_total{{outcome="{name}"}}'] for name in outcomes] == [3, 1, 1, 1]


def test_openais_client_does_not_repeat_a_request_that_the_model_failed_on(server: Server) -> None:
    before = metrics(server)['plimsoll_requests_total{outcome="failed"}']
    with pytest.raises(openai.InternalServerError):
        openai_client(server).with_options(max_retries=2).completions.create(model="", prompt=NOT_FINITE)
    server.wait_until_idle()
    assert metrics(server)['plimsoll_requests_total{outcome="failed"}'] == before + 1


def test_promtool_objects_only_to_the_colons_that_gateways_need(serve: Any, folder: Path) -> None:
    promtool = shutil.which("promtool")
    if not promtool:
        pytest.skip("promtool is not on PATH; ./dev test installs it")
    server = serve(folder, "--tp", 2, "--served-model-name", 'a "quoted\\ name\né')
    complete(server, prompt="!")
    text = fetch(server, "/metrics").body.decode()
    run("check", "metrics", program=Path(promtool), stdin=re.sub(r".*vllm:.*\n", "", text))
    remarks = run("check", "metrics", program=Path(promtool), stdin=text, status=None).stderr.splitlines()
    assert sorted(remarks) == [
        f"{name} metric names should not contain ':'" for name in sorted(GATEWAY_GAUGES)
    ]


def test_json_logs_are_json_and_hold_no_prompt_or_key(serve: Any, folder: Path, tmp_path: Path) -> None:
    odd = shutil.copytree(folder, tmp_path / 'a "b"\\\n\udcffé')
    flags = ("--log-format", "json", "--log-level", "debug", "--enable-log-requests", "--api-key", "sesame")
    server = serve(odd, *FLAGS, *SMALL_STEPS, *flags)
    for key, fields in (("sesame", {}), ("sesame", {"stop": 1, "n": "secret"}), ("sesamy", {})):
        request = {"prompt": "secret>", "max_tokens": 3, **fields}
        fetch(server, "/v1/completions?secret", request, headers={"Authorization": f"Bearer {key}"})
    server.stop()
    lines = [json.loads(line) for line in server.stderr.splitlines()]
    assert all(datetime.strptime(line["time"], "%Y-%m-%dT%H:%M:%S.%f%z") for line in lines)
    assert all(line.keys() == {"time", "level", "source", "message"} for line in lines)
    assert any(re.match(r"request 1 completed: \d+ tokens in, 3 out", line["message"]) for line in lines)
    assert not re.search("secret|sesam", server.stderr)

    (line,) = run(
        "serve",
        odd / "missing",
        "--log-format",
        "json",
        "--served-model-name",
        "m",
        "--log-level",
        "error",
        status=2,
    ).stderr.splitlines()
    assert 'a "b"\\\\x0a\\xffé' in json.loads(line)["message"]


def test_ports_can_be_turned_off_and_must_differ(serve: Any, folder: Path) -> None:
    server = serve(folder, "--grpc-port", "off", "--metrics-port", "off")
    assert re.search(r"ready: HTTP on \S+\n", server.stderr)
    assert complete(server, **{**ENDLESS, "max_tokens": 2})["choices"][0]["text"] == "xx"
    port = server.http_address.rpartition(":")[2]
    for flag in ("--http-port", "--metrics-port"):
        assert re.search(f"in use.*{flag}", error_of(run("serve", folder, flag, port, status=1)))
    assert "twice" in error_of(run("serve", folder, "--port", port, "--grpc-port", port, status=2))
    assert "both off" in error_of(run("serve", folder, "--port", "off", "--grpc-port", "off", status=2))


@pytest.fixture(scope="module")
def own_network() -> list[str]:
    """A wrapper that gives a command its own network, where every port is free and nothing else can call."""
    raise_loopback = (
        "import fcntl, os, socket, struct, sys;"
        "fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH14x', b'lo', 1));"
        "os.execvp(sys.argv[1], sys.argv[1:])"
    )
    wrapper = ["unshare", "--net", "--map-root-user", sys.executable, "-c", raise_loopback]
    if subprocess.run([*wrapper, "true"], capture_output=True).returncode != 0:
        pytest.skip("this user may not make a network namespace")
    return wrapper


def test_a_vllm_command_line_works_as_typed(model: Any, own_network: list[str], tmp_path: Path) -> None:
    line = "--dtype auto --api-key KEY --trust-remote-code -tp 8 --port 8001"
    line += " --enable-chunked-prefill --disable-log-requests"
    flags = (f"{model()}/", *line.split(), "--download-dir", tmp_path, "--demo")
    with Server("--model", *flags, wrapper=own_network, env=dict.fromkeys(ANY_PORTS)) as server:
        assert (
            "ready: gRPC on 127.0.0.1:8003, HTTP on 127.0.0.1:8001, metrics on 127.0.0.1:8002"
            in server.stderr
        )
        wait_for(lambda: "Ctrl-C" in server.stdout, "the demonstration")
        assert not re.search("failed|anyone", server.stderr)
        assert "http://127.0.0.1:8001/v1/chat/completions" in server.stdout


@pytest.mark.parametrize(("host", "table"), [("0.0.0.0", "tcp"), ("::", "tcp6")])
def test_every_port_listens_on_the_family_that_was_named(
    folder: Path, own_network: list[str], host: str, table: str
) -> None:
    if not Path("/proc/net/tcp6").exists():
        pytest.skip("this kernel has no IPv6")
    with Server(folder, "--host", host, "--api-key", "k", wrapper=own_network) as server:
        listening = [
            (name, int(row[1].rpartition(":")[2], 16))
            for name in ("tcp", "tcp6")
            for row in map(str.split, Path(f"/proc/{server.pid}/net/{name}").read_text().splitlines())
            if row[3] == "0A"
        ]
        addresses = (server.http_address, server.metrics_address, server.address)
        assert sorted(listening) == sorted((table, int(each.rpartition(":")[2])) for each in addresses)


def test_listening_beyond_loopback_without_a_key_is_warned_of(folder: Path, own_network: list[str]) -> None:
    for flags, warned in (
        (["0.0.0.0"], True),
        (["0.0.0.0", "--api-key", "k"], False),
        (["localhost"], False),
    ):
        with Server(folder, "--host", *flags, wrapper=own_network) as server:
            assert ("warning: anyone who can reach" in server.stderr) == warned
