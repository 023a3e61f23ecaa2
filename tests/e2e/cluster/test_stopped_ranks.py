"""A rank that is stopped is noticed within seconds, and no other is taken for one."""

import contextlib
import os
import signal
import time
from pathlib import Path

import pytest
from harness import Server, emulated_gpu, error_of, free_port, run, slow
from nodes import SMALL, answer_of, first_host, further_host, kill_rank, wait_until_ready_again

from tools.process import wait_for

DEFAULT_TIMEOUT = {"PLIMSOLL_STOPPED_TIMEOUT": None}
NOTICED = r"restart 1 of 3: .*rank 1: its worker \(process \d+\) has been stopped .* for 3 s"


@pytest.mark.parametrize("busy", [True, slow(False)])
def test_a_stopped_rank_is_replaced(model, busy):
    with Server(model(), *SMALL, "--tp", 2, env=DEFAULT_TIMEOUT) as server:
        right = answer_of(server)
        kill_rank(server, 1, signal.SIGSTOP)
        assert not busy or answer_of(server) == right
        server.wait_for_log(NOTICED)
        assert answer_of(server) == right


@pytest.mark.parametrize("busy", [slow(True), False])
def test_a_stopped_rank_of_another_host_is_replaced(model, busy):
    port = free_port()
    with first_host(model(), port, env=DEFAULT_TIMEOUT) as server, further_host(port) as other:
        server.wait_until_ready()
        right = answer_of(server)
        kill_rank(other, 0, signal.SIGSTOP)
        assert not busy or answer_of(server) == right
        assert "host 1" in server.wait_for_log(NOTICED)[0]
        assert answer_of(server) == right
        server.stop()


@contextlib.contextmanager
def frozen(pid, version):
    """Freezes the process in a cgroup of its own, under this process's."""
    cgroups = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    controller, switch, on, off = {
        1: ("freezer", "freezer.state", "FROZEN", "THAWED"),
        2: ("", "cgroup.freeze", "1", "0"),
    }[version]
    mounts = [Path("/sys/fs/cgroup", name) for name in ([controller] if controller else ["unified", ""])]
    mount = next((path for path in mounts if (path / "cgroup.procs").exists()), None)
    if not mount or controller not in cgroups:
        pytest.skip(f"this system has no freezer of cgroups version {version}")
    cgroup = mount / cgroups[controller].lstrip("/") / f"plimsoll-test-{pid}"
    try:
        cgroup.mkdir()
    except OSError as error:
        pytest.skip(f"a cgroup cannot be made: {error}")
    try:
        (cgroup / "cgroup.procs").write_text(str(pid))
        (cgroup / switch).write_text(on)
        yield
    finally:
        (cgroup / switch).write_text(off)
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
        wait_for(lambda: not (cgroup / "cgroup.procs").read_text(), "the cgroup to empty")
        cgroup.rmdir()


@pytest.mark.slow
@pytest.mark.parametrize("version", [1, 2])
def test_a_frozen_rank_is_replaced(model, version):
    with Server(model(), *SMALL, "--tp", 2, env=DEFAULT_TIMEOUT) as server:
        right = answer_of(server)
        with frozen(server.pids()[2], version):
            assert answer_of(server) == right
            server.wait_for_log(NOTICED)
            wait_until_ready_again(server, 2)


def test_a_job_that_is_suspended_and_resumed_as_a_whole_goes_on(model):
    with Server(model(), *SMALL, "--tp", 2, "--stopped-timeout", 2, "--max-restarts", 0) as server:
        right, processes = answer_of(server), server.pids()
        os.killpg(server.pid, signal.SIGSTOP)
        time.sleep(3.1)  # a longer time would do as well
        os.killpg(server.pid, signal.SIGCONT)
        assert (answer_of(server), server.pids()) == (right, processes)


@pytest.mark.slow
def test_a_rank_that_is_blocked_in_its_driver_has_the_whole_of_its_deadline(model):
    flags = (*emulated_gpu(), *SMALL, "--tp", 2, "--stopped-timeout", 2, "--startup-timeout", 5)
    stall = {"EMULATED_GPU_FAULTS": "stall:ncclAllReduce:1@rank1"}
    message = error_of(run("run", model(), "--prompt", "hi", *flags, env=stall, status=1))
    assert "5 s" in message
    assert "stopped" not in message
