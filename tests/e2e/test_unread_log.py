"""A server whose standard error nobody reads: it serves, restarts, stops and still says why it failed."""

import contextlib
import os
import pty
import re
import signal
import termios

import pytest
from harness import Process, free_port, slow
from web import fetch, metrics

from tools.process import wait_for

QUESTION = {"prompt": "hi", "max_tokens": 1}
DROPPED = "plimsoll_log_lines_dropped_total"


@contextlib.contextmanager
def full_pipe(folder):
    """Its path, and a function that reads it to the end."""
    os.mkfifo(path := folder / "log")
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        with open(os.open(path, os.O_WRONLY | os.O_NONBLOCK), "wb", buffering=0) as filler:
            while filler.write(b"\n" * 4096):
                pass
        yield path, lambda: reader.read().decode().strip()


@contextlib.contextmanager
def stopped_terminal(_):
    """As after Ctrl-S."""
    ours, theirs = pty.openpty()
    with open(ours, "rb"), open(theirs, "wb"):
        termios.tcflow(theirs, termios.TCOOFF)
        yield os.ttyname(theirs), None


@contextlib.contextmanager
def unread_server(model, log, *flags):
    """At the level of debugging, workers log too."""
    address = f"127.0.0.1:{(port := free_port())}"

    def is_ready():
        with contextlib.suppress(ConnectionError):
            return fetch(address, "/health").status == 200

    flags = ("--port", port, "--enable-log-requests", "--log-level", "debug", *flags)
    with Process("serve", model(), *flags, wrapper=["sh", "-c", 'exec "$@" 2>"$0"', log]) as server:
        wait_for(is_ready, "readiness")
        yield server, address


def overflow(address):
    def drops():
        assert all(fetch(address, "/v1/completions", QUESTION).status == 200 for _ in range(100))
        return metrics(address)[DROPPED]

    wait_for(drops, "the log to drop lines")


@pytest.mark.parametrize("sink", [full_pipe, slow(stopped_terminal)])
def test_requests_restarts_and_sigterm_go_on(model, tmp_path, sink):
    with sink(tmp_path) as (log, read), unread_server(model, log) as (server, address):
        overflow(address)
        os.kill(server.pids()[1], signal.SIGKILL)
        assert fetch(address, "/v1/completions", QUESTION).status == 200
        dropped = metrics(address)[DROPPED]
        server.send_signal(signal.SIGTERM)
        assert server.wait() == 0
        if read:
            text = read()
            assert "plimsoll rank 0: debug: allocated" in text
            assert re.search("warning: restart 1 .* signal 9", text)
            assert sum(map(int, re.findall(r"(\d+) lines of this log were dropped", text))) >= dropped


def test_the_cause_of_a_failure_waits_for_a_reader_who_comes_after_the_end(model, tmp_path):
    with (
        full_pipe(tmp_path) as (log, read),
        unread_server(model, log, "--max-restarts", 0) as (server, _),
    ):
        os.kill(server.pids()[1], signal.SIGKILL)
        assert server.wait() == 1
        assert re.match("plimsoll: error: .*rank 0.* signal 9", read().splitlines()[-1])
