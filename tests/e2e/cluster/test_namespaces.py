"""Two hosts in network namespaces of their own, joined by a cable that can be cut."""

import contextlib
import ctypes
import os
import select
import shutil
import signal
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from nodes import (
    answer_of,
    answer_of_one_host,
    cause_of_end,
    cause_of_restart,
    first_host,
    further_host,
    open_call,
    wait_until_ready_again,
)

from tools.grpc_client import pb_grpc
from tools.process import wait_for

FIRST, FURTHER = (f"plimsoll-{os.getpid()}-{name}" for name in "ab")
ADDRESS, PORT, GRPC_PORT = "10.0.0.1", 29501, 8001
SILENCE_S = 2
HOST_TIMEOUT = ("--host-timeout", SILENCE_S)


def ip(*words):
    subprocess.run(["ip", *words], check=True, capture_output=True)


@pytest.fixture
def cable():
    """Gives a function that sets the state of the link between the namespaces, to "up" or "down"."""
    if os.geteuid() != 0 or not shutil.which("ip"):
        pytest.skip("making network namespaces needs root and iproute2")
    with contextlib.ExitStack() as cleanup:
        for name in (FIRST, FURTHER):
            if subprocess.run(["ip", "netns", "add", name], check=False, capture_output=True).returncode != 0:
                pytest.skip("this machine does not allow network namespaces")
            cleanup.callback(ip, "netns", "delete", name)
        ip("-n", FIRST, "link", "add", "cable", "type", "veth", "peer", "cable", "netns", FURTHER)
        for number, name in enumerate((FIRST, FURTHER), 1):
            ip("-n", name, "address", "add", f"10.0.0.{number}/24", "dev", "cable")
            for device in ("lo", "cable"):
                ip("-n", name, "link", "set", device, "up")
        yield lambda state: ip("-n", FURTHER, "link", "set", "cable", state)


@pytest.fixture
def forwarded_address(cable):
    """An address on our loopback that is forwarded to the gRPC port in the first host's namespace."""

    def carry(outer):
        with outer, contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", GRPC_PORT)) as inner:
            while data := (ready := select.select([outer, inner], [], [])[0][0]).recv(65536):
                (inner if ready is outer else outer).sendall(data)

    def admit(listener):
        with open(f"/run/netns/{FIRST}") as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0  # for this thread, and those it starts
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=carry, args=(listener.accept()[0],), daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=admit, args=(listener,), daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}"
        listener.shutdown(socket.SHUT_RDWR)


def test_service_resumes_after_a_cut_link_and_after_the_death_of_either_host(model, cable, forwarded_address):
    right = answer_of_one_host(model(), 2)

    def start_first():
        flags = (*HOST_TIMEOUT, "--grpc-port", GRPC_PORT)
        return first_host(model(), PORT, *flags, address=ADDRESS, wrapper=["ip", "netns", "exec", FIRST])

    def start_further():
        return further_host(PORT, *HOST_TIMEOUT, address=ADDRESS, wrapper=["ip", "netns", "exec", FURTHER])

    def check_service(server, times):
        wait_until_ready_again(server, times)
        server.address = forwarded_address
        server.stub = pb_grpc.InferenceStub(server.connect())
        assert answer_of(server) == right

    with contextlib.ExitStack() as hosts:
        server, other = hosts.enter_context(start_first()), hosts.enter_context(start_further())
        check_service(server, 1)
        for host in (server, other):
            assert b"NCCL_SOCKET_IFNAME==cable\0" in Path(f"/proc/{host.pids()[1]}/environ").read_bytes()

        cable("down")
        answer = hosts.enter_context(ThreadPoolExecutor()).submit(answer_of, server)
        assert f"silent for {SILENCE_S} s" in cause_of_restart(server, 1)
        wait_for(lambda: len(server.pids() + other.pids()) == 2, "both hosts to let go of their GPUs")
        time.sleep(1)
        cable("up")
        assert answer.result() == right
        check_service(server, 2)

        other.send_signal(signal.SIGKILL)
        assert "is lost" in cause_of_restart(server, 2)
        assert other.wait() == -signal.SIGKILL
        other = hosts.enter_context(start_further())
        check_service(server, 3)

        call = open_call(server)
        server.send_signal(signal.SIGKILL)
        cause_of_end(call)
        assert server.wait() == -signal.SIGKILL
        wait_for(lambda: len(other.pids()) == 1, "the other host to let go of its GPU")
        server = hosts.enter_context(start_first())
        check_service(server, 1)
        server.stop()
        assert other.wait() == 0
