"""A rank's death or stall ends the open calls, and the group comes back with the same plan."""

import contextlib
import fcntl
import json
import os
import shutil
import signal
import socket
import urllib.request

import pytest
from harness import BUILD, PATIENCE_S, Server, emulated_gpu, error_of, wait_for
from nodes import (
    SMALL,
    answer_of,
    cause_of_end,
    is_serving,
    kill_rank,
    metric,
    open_call,
    wait_until_ready_again,
)


@pytest.fixture
def gate(tmp_path):
    """Workers from its folder start only while it exists."""
    worker = tmp_path / "plimsoll-worker-cpu"
    worker.write_text(
        f'#!/bin/bash\nuntil [ -e "{tmp_path}/gate" ]; do sleep 0.02; done\n'
        f'exec "{BUILD}/bin/{worker.name}"\n'
    )
    worker.chmod(0o755)
    (tmp_path / "gate").touch()
    return tmp_path / "gate"


def test_ranks_come_back_three_times_and_the_fourth_failure_is_final(model):
    with Server(model(), *SMALL, "--tp", 2, "--step-timeout", 1) as server:
        right, plan = answer_of(server), server.memory().ranks
        for restart, number in enumerate([signal.SIGKILL, signal.SIGSTOP, signal.SIGUSR1], 1):
            call = open_call(server)
            kill_rank(server, restart % 2, number)
            assert f"rank {restart % 2}" in cause_of_end(call)
            wait_until_ready_again(server, restart + 1)
            assert f"restart {restart} of 3: rank {restart % 2}" in server.stderr
            assert (answer_of(server), server.memory().ranks, len(server.pids())) == (right, plan, 3)
            assert metric(server, "plimsoll_restarts_total") == restart
            server.wait_until_idle()
        kill_rank(server, 1, signal.SIGKILL)
        assert server.wait() == 1
        assert error_of(server).startswith("rank 1: the worker")
        assert "--max-restarts is 3" in server.stderr


def test_a_restarting_server_is_alive_but_not_ready_and_a_signal_ends_it(model, gate):
    with Server(model(), "--worker-dir", gate.parent) as server:
        gate.unlink()
        kill_rank(server, 0, signal.SIGKILL)
        server.wait_for_log("restart 1 of 3")
        assert (is_serving(server.channel), is_serving(server.channel, "liveness")) == (False, True)
        assert "died of signal 9" in cause_of_end(server.stream(prompt="hi"))
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        assert json.load(opener.open(f"http://{server.http_address}/v1/status"))["state"] == "restarting"
        server.send_signal(signal.SIGTERM)
        wait_for(lambda: server.returncode is not None, "the coordinator to end")
        gate.touch()
        assert server.wait() == -signal.SIGTERM


@pytest.mark.parametrize(
    ("number", "cause"), [(signal.SIGKILL, "signal 9"), (signal.SIGSTOP, "been stopped")]
)
def test_a_rank_that_is_lost_in_the_first_start_is_started_again(model, gate, number, cause):
    gate.unlink()
    with Server(
        model(), "--tp", 1, "--worker-dir", gate.parent, "--startup-timeout", 1, ready=False
    ) as server:
        kill_rank(server, 0, number)
        gate.touch()
        server.wait_until_ready()
        assert cause in server.wait_for_log("restart 1 of 3: rank 0.*")[0]
        assert server.generate(prompt="hi", max_tokens=2)


@contextlib.contextmanager
def unreadable(path):
    """Whoever opens a file under a lease waits, as on a file system that has hung."""
    with path.open() as file:
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # the usual signal would end this process
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        yield


@pytest.mark.parametrize(("stopped", "cause"), [(True, "been stopped"), (False, "check its file system")])
def test_a_rank_whose_program_never_begins_is_started_again(model, gate, stopped, cause):
    flags = (model(), "--tp", 1, "--worker-dir", gate.parent, "--startup-timeout", 1)
    with contextlib.ExitStack() as lease:
        lease.enter_context(unreadable(gate.parent / "plimsoll-worker-cpu"))
        with Server(*flags, ready=False) as server:
            child = wait_for(lambda: server.pids()[1:], "the worker's process")[0]
            if stopped:
                os.kill(child, signal.SIGSTOP)
            assert cause in server.wait_for_log("restart 1 of 3: rank 0 did not finish starting.*\n")[0]
            lease.close()
            server.wait_until_ready()
            assert not os.path.exists(f"/proc/{child}")
            assert server.generate(prompt="hi", max_tokens=2)


def test_a_finished_answer_can_still_be_read_after_a_restart(model):
    body = json.dumps(
        {"prompt": "hi", "max_tokens": 400, "n": 32, "logprobs": 20, "ignore_eos": True}
    ).encode()
    with Server(model()) as server, socket.socket() as slow:
        slow.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        slow.settimeout(PATIENCE_S)
        slow.connect(("127.0.0.1", int(server.http_address.rpartition(":")[2])))
        slow.sendall(b"POST /v1/completions HTTP/1.0\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
        reply = slow.makefile("rb")
        assert b" 200 " in reply.readline()
        kill_rank(server, 0, signal.SIGKILL)
        wait_until_ready_again(server, 2)
        assert server.memory().statistics.open_requests == 1
        assert json.loads(reply.read().partition(b"\r\n\r\n")[2])["usage"]["completion_tokens"] == 32 * 400
        server.wait_until_idle()


def test_a_checkpoint_that_has_changed_is_not_loaded_in_its_place(model, tmp_path):
    folder = shutil.copytree(model(), tmp_path / "model")
    with Server(folder) as server:
        os.utime(next(folder.glob("*.safetensors")), (0, 0))
        kill_rank(server, 0, signal.SIGKILL)
        assert server.wait() == 2
        assert "have changed since the plan was made" in error_of(server)


def test_a_gpu_that_faults_in_service_gets_a_new_context(model, tmp_path):
    flags, log = (*emulated_gpu(), *SMALL, "--enforce-eager"), tmp_path / "gpu.log"
    with Server(model(), *flags, env={"EMULATED_GPU_LOG": log}) as server:
        right = answer_of(server)
    launches = log.read_text().count("\t1\tcall\t0\tcudaLaunchKernel\n")
    with Server(
        model(), *flags, env={"EMULATED_GPU_FAULTS": f"break:cudaLaunchKernel:{launches + 9}@gpu1"}
    ) as server:
        assert answer_of(server) == right
        assert "rank 1: the GPU failed" in cause_of_end(server.stream(prompt="hi"))
        wait_until_ready_again(server, 2)
        assert answer_of(server) == right
