"""Where the host's memory is short, the bounds that were left open give way to the model."""

import contextlib

import pytest
from harness import Server, run_json
from scripted_server import MIB, wait_for_requests
from web import begin, fetch, metrics, openai_client

from tools.cgroup import CgroupError, MemoryCgroup

pytestmark = pytest.mark.unsanitized  # a sanitizer's own memory is in no plan


@contextlib.contextmanager
def container(limit_bytes):
    with contextlib.ExitStack() as stack:
        try:
            cgroup = stack.enter_context(MemoryCgroup(limit_bytes))
        except CgroupError as error:
            pytest.skip(f"this user may not make a memory cgroup: {error}")
        yield cgroup


def need_of(plan):
    return plan["host_bytes"] + sum(rank["total_bytes"] for rank in plan["ranks"])


def test_a_tiny_model_serves_in_512_mib(model):
    roomy = run_json("plan", model())
    with container(512 * MIB) as cgroup, Server(model(), wrapper=cgroup.wrapper) as server:
        server.wait_for_log("to fit in memory, the queue holds")
        plan = fetch(server, "/v1/memory").json()
        assert 384 * MIB < need_of(plan) <= 512 * MIB
        assert plan["max_model_len"] == roomy["max_model_len"]
        assert openai_client(server).completions.create(model="", prompt="a", max_tokens=2).choices

        limits = plan["limits"]
        assert metrics(server)['plimsoll_connections_limit{port="http"}'] == limits["max_connections"]["http"]
        request = b'{"prompt": "a", "max_tokens": 1}'.ljust(limits["max_request_bytes"])
        assert [fetch(server, "/v1/completions", body).status for body in (request, request + b" ")] == [
            200,
            413,
        ]
        with server.paused_workers(), contextlib.ExitStack() as calls:
            for _ in range(limits["max_queued_requests"]):
                calls.callback(begin(server.http_address, "/v1/completions", {"prompt": "a"}).close)
            wait_for_requests(server, limits["max_queued_requests"])
            fetch(server, "/v1/completions", {"prompt": "a"}).assert_error(429, "--max-queued-requests")
        assert cgroup.kills() == 0


def test_bounds_that_were_asked_for_never_shrink(model):
    asked = {"max_queued_requests": 300, "max_queued_bytes": 64 * MIB, "max_request_bytes": 3 * MIB}
    with container(768 * MIB) as cgroup:
        for name, value in asked.items():
            flag = "--" + name.replace("_", "-")
            limits = run_json("plan", model(), flag, value, wrapper=cgroup.wrapper)["limits"]
            assert limits[name] == value
            assert limits["max_open_calls"] - limits["max_queued_requests"] < 256  # the others gave way
        refused = run_json("plan", model(), "--max-queued-requests", 4096, wrapper=cgroup.wrapper, status=3)
        assert refused["limits"]["max_queued_requests"] == 4096
        assert "--max-queued-requests" in refused["suggestions"][0]["flags"]


def test_open_bounds_give_way_to_the_context_and_only_as_far_as_they_must(model):
    folder = model(max_positions=1 << 18)
    roomy = run_json("plan", folder)
    with container(need_of(roomy) + 8 * MIB) as cgroup:
        assert run_json("plan", folder, wrapper=cgroup.wrapper)["limits"] == roomy["limits"]
    with container(need_of(roomy) - roomy["ranks"][0]["kv_bytes"] // 2) as cgroup:
        tight = run_json("plan", folder, wrapper=cgroup.wrapper)
    assert tight["max_model_len"] == roomy["max_model_len"] == 1 << 18
    assert 512 < tight["limits"]["max_queued_requests"] < 1024
