"""Seeded kills and stalls at random moments, from load to drain: no hang, no orphan and no wrong token.
No answer is cut short, unless the server itself ends."""

import contextlib
import os
import random
import signal
import threading
import time

import grpc
import pytest
from harness import Server, free_port
from nodes import QUESTION, SMALL, answer_of, first_host, further_host

from tools.grpc_client import connect, pb, pb_grpc
from tools.process import wait_for

STRICT = ("--step-timeout", 1, "--startup-timeout", 2, "--drain-timeout", 1, "--host-timeout", 2)
REQUEST = {**QUESTION, "max_tokens": 24, "ignore_eos": True}
SEEDS = [pytest.param(seed, marks=[pytest.mark.slow] * (seed >= 8)) for seed in range(100)]


class Client(threading.Thread):
    """Asks one question over and over, and keeps every answer, whole or cut short."""

    def __init__(self, port):
        super().__init__(daemon=True)
        self.channel = connect(
            f"127.0.0.1:{port}",
            ("grpc.max_reconnect_backoff_ms", 100),
            ("grpc.initial_reconnect_backoff_ms", 100),
        )
        self.answers, self.codes, self.done = [], set(), False
        self.start()

    def run(self):
        stub = pb_grpc.InferenceStub(self.channel)
        while not self.done:
            tokens = []
            try:
                for reply in stub.Generate(pb.GenerateRequest(**REQUEST), timeout=60):
                    tokens += reply.token_ids
            except grpc.RpcError as error:
                self.codes.add(error.code())
                time.sleep(0.01)
            self.answers.append(tokens)

    def await_whole_answer(self):
        seen = len(self.answers) + 1
        wait_for(lambda: REQUEST["max_tokens"] in map(len, self.answers[seen:]), "an answer")

    def finish(self):
        self.done = True
        self.join()
        self.channel.close()


@contextlib.contextmanager
def node(folder, on_two_hosts, *flags):
    port = free_port()
    with contextlib.ExitStack() as stack:
        if on_two_hosts:
            hosts = [first_host(folder, port, *flags), further_host(port, "--join-timeout", 5, *STRICT[-2:])]
        else:
            hosts = [Server(folder, *SMALL, "--tp", 2, *flags, ready=False)]
        yield [stack.enter_context(host) for host in hosts]


@pytest.fixture(scope="module")
def reference(model):
    """The right tokens, and how long a start takes."""
    known = {}

    def get(on_two_hosts):
        if on_two_hosts not in known:
            start = time.monotonic()
            with node(model(), on_two_hosts) as (server, *_):
                server.wait_until_ready()
                known[on_two_hosts] = time.monotonic() - start, answer_of(server, **REQUEST)[0]
                server.stop()
        return known[on_two_hosts]

    return get


@pytest.mark.parametrize("seed", SEEDS)
def test_one_kill_or_stop(model, reference, seed):
    dice = random.Random(seed)
    on_two_hosts, stage = seed % 4 == 3, ("load", "service", "drain")[seed % 3]
    start_s, right = reference(on_two_hosts)
    port = free_port()
    with node(model(), on_two_hosts, *STRICT, "--grpc-port", port) as hosts:
        server, client = hosts[0], Client(port)
        try:
            wait_for(lambda: len(server.pids()) > 1, "a worker")
            if stage != "load":
                client.await_whole_answer()
            time.sleep(dice.uniform(0, start_s if stage == "load" else 0.05))
            victims = [pid for host in hosts for pid in host.pids()[1:]] or [server.pid]
            victim = server.pid if dice.random() < 0.15 else dice.choice(victims)
            number = signal.SIGKILL if victim == server.pid or dice.random() < 0.6 else signal.SIGSTOP
            if stage == "drain":
                server.send_signal(signal.SIGTERM)
            with contextlib.suppress(ProcessLookupError):
                os.kill(victim, number)

            if victim == server.pid:
                wait_for(lambda: not server.pids(), "the workers to die with the coordinator", 2)
                assert server.wait() == -signal.SIGKILL
            elif stage == "drain":
                assert server.wait() in (0, 1)
            else:
                wait_for(lambda: all(victim not in host.pids() for host in hosts), "the victim's end")
                client.await_whole_answer()
                assert set(map(len, client.answers)) <= {0, len(right)}
                server.stop()
            for host in hosts[1:]:
                assert host.wait() in (0, 1)
        finally:
            client.finish()
    assert all(tokens == right[: len(tokens)] for tokens in client.answers)
    assert client.codes <= {grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED}
