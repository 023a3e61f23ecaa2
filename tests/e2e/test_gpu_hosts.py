"""What real GPU machines do to a server: containers, broken links, a fresh boot and sandboxed kernels."""

import re
import subprocess

import pytest
from harness import emulated_gpu, error_of, output_of, run, run_json, tool

from tools.paths import BUILD

MIB = 1 << 20


@pytest.fixture
def two_ranks(model):
    def start(*flags, status=0, **env):
        limits = ("--max-model-len", 32, "--max-num-batched-tokens", 4, "--max-num-seqs", 1)
        command = ("run", model(layers=1), "--prompt", "a", "--max-tokens", 2, *limits, "--tp", 2)
        return run(*command, *emulated_gpu(), *flags, env=env, status=status)

    return start


def test_ranks_connect_in_a_container_that_forbids_numa_calls(two_ranks):
    two_ranks(EMULATED_GPU_FAULTS="no-numa")
    refused = two_ranks(EMULATED_GPU_FAULTS="no-numa", NCCL_CUMEM_HOST_ENABLE=1, status=1)
    assert "failed while connecting" in error_of(refused)


def test_no_collective_costs_a_thread(two_ranks, tmp_path):
    two_ranks("--enforce-eager", EMULATED_GPU_LOG=tmp_path / "log")
    events = [line.split("\t")[2] for line in (tmp_path / "log").read_text().splitlines()]
    assert "collective" in events
    assert "thread" not in events
    assert "NCCL_COMM_BLOCKING is 0" in error_of(two_ranks(NCCL_COMM_BLOCKING=0, status=2))


def settings_advised(result):
    return re.findall(r"(NCCL_\w+)=([01])", error_of(result))


def test_the_first_advice_on_a_broken_nvswitch_works_and_keeps_nvlink(two_ranks):
    advice = settings_advised(two_ranks(EMULATED_GPU_FAULTS="no-nvls", status=1))
    assert advice == [("NCCL_NVLS_ENABLE", "0"), ("NCCL_P2P_DISABLE", "1")]
    two_ranks(EMULATED_GPU_FAULTS="no-nvls", **dict(advice[:1]))


def test_cards_before_hopper_get_no_advice_about_nvls(two_ranks):
    ampere = {"EMULATED_GPU_CAPABILITY": "8.0", "EMULATED_GPU_CODE": 90}
    result = two_ranks(EMULATED_GPU_FAULTS="fail:ncclCommInitRank:1@rank1", status=1, **ampere)
    assert settings_advised(result) == [("NCCL_P2P_DISABLE", "1")]


def test_ranks_that_never_connect_meet_the_coordinators_deadline(two_ranks):
    result = two_ranks("--startup-timeout", 2, EMULATED_GPU_FAULTS="stall:ncclCommInitRank:1@rank1", status=1)
    assert "rank 1 did not finish connecting" in error_of(result)
    assert settings_advised(result)[0] == ("NCCL_NVLS_ENABLE", "0")


@pytest.mark.parametrize(
    ("gpu", "nccl_mib"),
    [("H100", 1024), ("B200", 1024), ("A100-80GB", 700), ("V100-16GB", 700), ("L40S", 400), ("80GiB", 1024)],
)
def test_a_plan_allows_for_what_nccl_takes_over_nvlink(model, gpu, nccl_mib):
    alone, linked = (
        run_json("plan", model(), "--device", "cuda", "--gpus", gpus)["ranks"][0]
        for gpus in (gpu, f"2x{gpu}")
    )
    assert linked["reserve_bytes"] - linked["exchange_bytes"] - alone["reserve_bytes"] == nccl_mib * MIB


@pytest.fixture
def freshly_booted(tmp_path):
    """A wrapper under which NVIDIA's driver is loaded, and has no device files yet."""
    (tmp_path / "driver" / "nvidia").mkdir(parents=True)
    script = 'test ! -e /dev/nvidiactl && mount --bind "$0" /proc/driver && exec "$@"'
    wrapper = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, tmp_path / "driver"]
    if subprocess.run([*wrapper, "true"], check=False, capture_output=True).returncode != 0:
        pytest.skip("this user cannot make a mount namespace, or the machine has a real GPU")
    return wrapper


def test_a_driver_without_its_device_files_never_leaves_a_server_on_the_cpu(model, freshly_booted, tmp_path):
    workers = tmp_path / "workers"
    workers.mkdir()
    (workers / "plimsoll-worker-cpu").symlink_to(BUILD / "bin" / "plimsoll-worker-cpu")
    command = ("plan", model(), "--device", "auto", "--worker-dir", workers, "--tp", 1)
    command += ("--max-num-batched-tokens", 4, "--max-num-seqs", 1)
    assert run_json(*command, wrapper=freshly_booted)["device"] == "cpu"  # as it was installed to be

    (workers / "plimsoll-worker-cuda").symlink_to(f"{emulated_gpu()[-1]}/plimsoll-worker-cuda")
    assert run_json(*command, wrapper=freshly_booted)["device"] == "cuda"
    refused = run(*command, wrapper=freshly_booted, env={"EMULATED_GPU_FAULTS": "no-device"}, status=1)
    assert re.search("no /dev/nvidiactl.*nvidia-modprobe.*--device cpu", error_of(refused))


OLD_GVISOR = """
#define _GNU_SOURCE
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

int getsockopt(int fd, int level, int name, void *value, socklen_t *size) {
    int result = syscall(SYS_getsockopt, fd, level, name, value, size);
    if (result == 0 && level == SOL_SOCKET && name == SO_PEERCRED) ((struct ucred *)value)->pid = PEER;
    return result;
}
"""


@pytest.mark.parametrize(("peer", "status"), [("getpid()", 0), ("-1", 1)])
def test_a_worker_starts_where_the_kernel_calls_it_its_own_peer(model, tmp_path, peer, status):
    library = tmp_path / "kernel.so"
    output_of(tool("cc"), "-shared", "-fPIC", f"-DPEER={peer}", "-xc", "-", "-o", library, input=OLD_GVISOR)
    result = run(
        "run", model(), "--prompt", "a", "--max-tokens", 1, env={"LD_PRELOAD": library}, status=status
    )
    assert ("not by hand" in result.stderr) == bool(status)
