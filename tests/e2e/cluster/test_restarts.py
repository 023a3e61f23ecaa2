"""When a rank dies or stalls, all of the ranks come back with the same plan, and open calls carry on."""

import contextlib
import fcntl
import json
import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from gate import Gate
from harness import Server, emulated_gpu, error_of, free_port, slow
from nodes import (
    SMALL,
    answer_of,
    cause_of_end,
    first_host,
    further_host,
    is_serving,
    kill_rank,
    metric,
    open_call,
    wait_until_ready_again,
)
from web import fetch, openai_client

from tools.grpc_client import join_replies, pb, pb_grpc
from tools.process import PATIENCE_S, wait_for

LONG = {"max_tokens": 400, "n": 3, "seed": 7, "temperature": 1.0}


@pytest.fixture
def gate(tmp_path):
    return Gate(tmp_path)


def grpc_stream(server):
    """Begins a long answer, on a connection with a small window. Gives a function that reads the rest."""
    channel = server.connect(("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024))
    request = pb.GenerateRequest(prompt="The tide", logprobs=20, ignore_eos=True, **LONG)
    call = pb_grpc.InferenceStub(channel).Generate(request, timeout=PATIENCE_S)
    first = next(call)
    return lambda: [
        (choice.text, list(choice.token_ids), [entry.logprob for entry in choice.logprobs])
        for choice in join_replies([first, *call])
    ]


def chat_stream(server):
    """The same with OpenAI's client. The scores make the answer far larger than the sockets' buffers."""
    chunks = openai_client(server).chat.completions.create(
        model="m",
        messages=[{"role": "user", "content": "Why do ships float?"}],
        logprobs=True,
        top_logprobs=10,
        stream=True,
        extra_body={"ignore_eos": True},
        **LONG,
    )
    first = next(chunks)

    def finish():
        choices = [{"text": "", "scores": [], "ends": []} for _ in range(LONG["n"])]
        for chunk in [first, *chunks]:
            for part in chunk.choices:
                choice = choices[part.index]
                choice["text"] += part.delta.content or ""
                choice["scores"] += (
                    [(e.token, e.logprob) for e in part.logprobs.content] if part.logprobs else []
                )
                choice["ends"] += [part.finish_reason] if part.finish_reason else []
        assert [(len(c["scores"]), c["ends"]) for c in choices] == [(400, ["length"])] * LONG["n"]
        return choices

    return finish


def completion(server):
    answer = openai_client(server).completions.create(
        model="m", prompt="hi", max_tokens=8, seed=1, logprobs=1
    )
    return answer.choices


def begin_restart(server, gate, number=1):
    """Kills a rank, and keeps the new ones from starting."""
    gate.close()
    kill_rank(server, 0, signal.SIGKILL)
    server.wait_for_log(f"restart {number} of")


def wait_for_requests(server, count):
    wait_for(lambda: server.memory().statistics.open_requests == count, f"{count} open requests")


@pytest.mark.parametrize("real", [False, slow(True)])
def test_real_clients_get_the_same_answers_over_a_restart(model, real_model, gate, real):
    folder = real_model("HuggingFaceTB/SmolLM2-135M-Instruct") if real else model()
    flags = (*SMALL, "--tp", 2, "--served-model-name", "m", *gate.flags)
    with Server(folder, *flags) as server, ThreadPoolExecutor() as pool:
        undisturbed = [grpc_stream(server)(), chat_stream(server)(), completion(server)]
        server.wait_until_idle()
        before = server.memory().statistics.generated_tokens
        streams = [grpc_stream(server), chat_stream(server)]
        begin_restart(server, gate)
        assert server.memory().statistics.generated_tokens - before < 2 * LONG["n"] * LONG["max_tokens"]
        latecomer = pool.submit(completion, server)
        wait_for_requests(server, 3)
        assert (is_serving(server.channel), is_serving(server.channel, "liveness")) == (False, True)
        assert fetch(server, "/v1/status").json()["state"] == "restarting"
        gate.open()
        assert [*(finish() for finish in streams), latecomer.result()] == undisturbed


def test_ranks_come_back_three_times_and_the_fourth_failure_ends_every_call(model):
    flags = (*SMALL, "--tp", 2, "--stopped-timeout", 2, "--forget-restart-after", 1000)
    with Server(model(), *flags, "--served-model-name", "m") as server:
        right, plan = answer_of(server), server.memory().ranks
        for restart, number in enumerate([signal.SIGKILL, signal.SIGSTOP, signal.SIGUSR1], 1):
            kill_rank(server, restart % 2, number)
            assert answer_of(server) == right
            server.wait_for_log(f"restart {restart} of 3: rank {restart % 2}")
            wait_until_ready_again(server, restart + 1)
            assert (answer_of(server), server.memory().ranks, len(server.pids())) == (right, plan, 3)
            assert metric(server, "plimsoll_restarts_total") == restart
            server.wait_until_idle()
        call = open_call(server)
        kill_rank(server, 1, signal.SIGKILL)
        assert "rank 1: the worker" in cause_of_end(call)
        assert server.wait() == 1
        assert error_of(server).startswith("rank 1: the worker")
        assert "--max-restarts is 3" in server.stderr


@pytest.mark.parametrize(("flags", "seconds"), [(("--forget-restart-after", 1), 1), slow((), 60)])
def test_only_recent_restarts_count(model, flags, seconds):
    with Server(model(), "--max-restarts", 1, *flags) as server:
        kill_rank(server, 0, signal.SIGKILL)
        wait_until_ready_again(server, 2)
        time.sleep(seconds + 0.1)  # a longer time would do as well
        kill_rank(server, 0, signal.SIGKILL)
        wait_until_ready_again(server, 3)
        assert server.stderr.count("restart 1 of 1") == 2


def test_time_without_ranks_makes_up_for_no_restart(model, gate):
    with Server(model(), "--max-restarts", 1, "--forget-restart-after", 1, *gate.flags) as server:
        begin_restart(server, gate)
        time.sleep(1.1)
        kill_rank(server, 0, signal.SIGKILL)
        assert server.wait() == 1


def test_waiting_calls_all_fail_with_the_cause_if_the_ranks_cannot_come_back(model, gate):
    flags = (*SMALL, "--served-model-name", "m", "--max-restarts", 1, *gate.flags)
    with Server(model(), *flags) as server, ThreadPoolExecutor() as pool:
        begin_restart(server, gate)
        call, whole = server.stream(prompt="hi"), pool.submit(completion, server)
        wait_for_requests(server, 2)
        kill_rank(server, 0, signal.SIGUSR1)
        assert "died of signal 10" in cause_of_end(call)
        with pytest.raises(openai.APIStatusError, match="died of signal 10") as refused:
            whole.result()
        assert (refused.value.status_code, server.wait()) == (503, 1)


@pytest.mark.parametrize("signal_first", [False, True])
def test_a_drain_and_a_restart_at_once_still_finish_open_calls(model, gate, signal_first):
    with Server(model(), *SMALL, "--drain-timeout", 1000, *gate.flags) as server:
        right = grpc_stream(server)()
        finish = grpc_stream(server)
        if not signal_first:
            begin_restart(server, gate)
        server.send_signal(signal.SIGTERM)
        server.wait_for_log("stopping once open requests end")
        if signal_first:
            begin_restart(server, gate)
        wait_for(lambda: fetch(server, "/v1/status").json()["state"] == "stopping", "the drain")
        assert "is stopping" in cause_of_end(server.stream(prompt="hi"))
        gate.open()
        assert finish() == right
        assert server.wait() == 0


@pytest.mark.parametrize("has_call", [False, True])
def test_a_restart_does_not_hold_up_the_end_of_a_drain(model, gate, has_call):
    with Server(model(), "--drain-timeout", 1 if has_call else 1000, *gate.flags) as server:
        begin_restart(server, gate)
        call = server.stream(prompt="hi") if has_call else None
        wait_for_requests(server, int(has_call))
        server.send_signal(signal.SIGTERM)
        assert not call or "is stopping" in cause_of_end(call)
        assert server.wait() == 0


def test_a_host_that_is_lost_does_not_hold_up_the_end_of_a_drain(model):
    port = free_port()
    with first_host(model(), port) as server:
        with further_host(port):
            server.wait_until_ready()
        server.wait_for_log("(?s)restart 1 of 3.*waiting on port")
        server.stop()


def test_calls_do_not_wait_for_a_host_that_has_been_told_to_stop(model):
    port = free_port()
    with first_host(model(), port, "--drain-timeout", 1000) as server, further_host(port) as other:
        server.wait_until_ready()
        other.wait_for_log("ready: ")
        call = open_call(server)
        other.send_signal(signal.SIGTERM)
        server.wait_for_log("stopping once open requests end")
        kill_rank(server, 0, signal.SIGKILL)
        assert "died of signal 9" in cause_of_end(call)
        assert (server.wait(), other.wait()) == (1, 1)


@pytest.mark.parametrize(
    ("number", "cause"), [(signal.SIGKILL, "signal 9"), (signal.SIGSTOP, "been stopped")]
)
def test_a_rank_that_is_lost_in_the_first_start_is_started_again(model, gate, number, cause):
    gate.close()
    with Server(model(), "--tp", 1, *gate.flags, "--startup-timeout", 1, ready=False) as server:
        kill_rank(server, 0, number)
        gate.open()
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
    flags = (model(), "--tp", 1, *gate.flags, "--startup-timeout", 1)
    with contextlib.ExitStack() as lease:
        lease.enter_context(unreadable(gate.worker))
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


def test_a_gpu_that_faults_in_service_gets_a_new_context(model, tmp_path):
    flags, log = (*emulated_gpu(), *SMALL, "--enforce-eager"), tmp_path / "gpu.log"
    with Server(model(), *flags, env={"EMULATED_GPU_LOG": log}) as server:
        right = answer_of(server)
    launches = log.read_text().count("\t1\tcall\t0\tcudaLaunchKernel\n")
    with Server(
        model(), *flags, env={"EMULATED_GPU_FAULTS": f"break:cudaLaunchKernel:{launches + 9}@gpu1"}
    ) as server:
        assert answer_of(server) == right
        assert answer_of(server) == right
        server.wait_for_log("restart 1 of 3: rank 1: the GPU failed")
