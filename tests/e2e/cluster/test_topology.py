"""Placement, on made-up machines that hwloc reads from XML."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest
from harness import Process, Server, emulated_gpu, error_of, run, run_json
from nodes import SMALL

UUID = "00000001-0000-0000-0000-000000000000"


def bits(numbers):
    return f"0x{sum(1 << n for n in numbers):08x}"


def element(kind, index, cpus, nodes, inside=""):
    sets = f'cpuset="{bits(cpus)}" complete_cpuset="{bits(cpus)}" nodeset="{bits(nodes)}"'
    sets += f' complete_nodeset="{bits(nodes)}"'
    return f'<object type="{kind}" os_index="{index}" {sets}>\n{inside}</object>\n'


def pci(kind, bus, inside="", more=""):
    code = "0302" if kind == "PCIDev" else "0604"
    where = f'pci_busid="e000:{bus:02x}:00.0" pci_type="{code} [10de:0000] [0000:0000] 00"'
    return f'<object type="{kind}" {more} {where}>\n{inside}</object>\n'


def machine_file(folder, sockets):
    """`sockets` has the processors of each, and the emulated GPUs under each of its PCIe switches."""
    packages = ""
    for node, (cpus, switches) in enumerate(sockets):
        cores = "".join(element("Core", c, [c], [node], element("PU", c, [c], [node])) for c in cpus)
        bridge = 'bridge_type="{}-1" depth="{}" bridge_pci="e000:[01-ff]"'
        trees = "".join(
            pci("Bridge", 0x80 + gpus[0], "".join(pci("PCIDev", g + 1) for g in gpus), bridge.format(1, 1))
            for gpus in switches
        )
        root = f'<object type="Bridge" {bridge.format(0, 0)}>\n{trees}</object>\n' if switches else ""
        packages += element(
            "Package", node, cpus, [node], element("NUMANode", node, cpus, [node]) + cores + root
        )
    everything = element(
        "Machine", 0, [c for cpus, _ in sockets for c in cpus], range(len(sockets)), packages
    )
    file = folder / "machine.xml"
    file.write_text(
        f'<?xml version="1.0" encoding="UTF-8"?>\n<topology version="2.0">\n{everything}</topology>\n'
    )
    return file


@pytest.fixture
def eight_gpus(tmp_path):
    """Two sockets, with GPUs that the driver numbers in another order than they are wired in."""
    file = machine_file(tmp_path, [(range(8), [[0, 5], [2, 7]]), (range(8, 16), [[1, 4], [3, 6]])])
    return {"HWLOC_XMLFILE": file, "EMULATED_GPUS": "8x256MiB"}


@pytest.fixture
def two_processors():
    cpus = sorted(os.sched_getaffinity(0))[:2]
    if len(cpus) < 2 or cpus[1] > 31:
        pytest.skip("it needs two processors among the first 32")
    return cpus


def processors_of(pid):
    return sorted(
        {cpu for task in Path(f"/proc/{pid}/task").iterdir() for cpu in os.sched_getaffinity(int(task.name))}
    )


def doctor_report(*flags, **options):
    """What doctor prints before its checks, which are slow on the emulated GPU."""
    with Process("doctor", *emulated_gpu(), *flags, **options) as doctor:
        while not re.search(r"(remedy: .*|concerns: none)\n\n", doctor.stdout):
            assert doctor.returncode is None, doctor.stderr
        return doctor.stdout


@pytest.mark.parametrize(
    ("ranks", "nvlinks", "chosen"),
    [(2, None, [0, 5]), (4, None, [0, 2, 5, 7]), (3, "0-1,3-4,4-7,3-7", [3, 4, 7])],
)
def test_tp_takes_the_best_connected_gpus(model, eight_gpus, ranks, nvlinks, chosen):
    env = {**eight_gpus, "EMULATED_GPU_NVLINKS": nvlinks}
    plan = run_json("plan", model(), *emulated_gpu(), *SMALL, "--tp", ranks, env=env)
    assert plan["hosts"][0]["device_ids"] == chosen


def test_doctor_draws_the_map_and_names_what_will_hurt(eight_gpus):
    text = doctor_report(env={**eight_gpus, "EMULATED_GPU_NVLINKS": "0-7"})
    assert "NUMA node 1: 8 cores allowed (processors 8-15)" in text
    assert "GPU 3: Emulated GPU at e000:04:00.0, on NUMA node 1" in text
    row = re.search(r"^GPU 0  +(.*)$", text, re.MULTILINE)[1]
    assert row.split() == ["self", "across", "node", "across", "across", "switch", "across", "nvlink"]
    assert re.search(r"concern: GPUs 0 and 1 are on different NUMA nodes.*\n  remedy: .*--tp", text)
    assert "different NUMA" not in doctor_report("--tp", 4, env=eight_gpus)


def test_doctor_names_a_tight_mask_a_low_lock_limit_and_missing_peer_access(tmp_path, two_processors):
    near, far = two_processors
    file = machine_file(tmp_path, [([near], [[0]]), ([far], [[1]])])
    env = {"HWLOC_XMLFILE": file, "HWLOC_THISSYSTEM": 1, "EMULATED_GPU_FAULTS": "no-peer-access"}
    text = doctor_report(env=env, wrapper=["taskset", "-c", near, "prlimit", "--memlock=65536"])
    for words in (
        "GPU 1 is on NUMA node 1, where",
        "no peer access, so",
        "quota allow 1",
        "limited to 64.0 KiB",
    ):
        assert words in text


def test_doctor_gives_the_same_to_programs():
    report = run_json("doctor", "--tp", 1, env={"HWLOC_SYNTHETIC": "package:2 [numa] core:1 pu:1"})
    assert [node["processors"] for node in report["numa_nodes"]] == ["0", "1"]
    assert any("reads weights across nodes" in concern["problem"] for concern in report["concerns"])


def test_each_rank_runs_on_its_gpus_node(model, tmp_path, two_processors):
    low, high = two_processors
    env = {"HWLOC_XMLFILE": machine_file(tmp_path, [([low], [[1]]), ([high], [[0]])]), "HWLOC_THISSYSTEM": 1}
    with Server(model(), *emulated_gpu(), *SMALL, env=env) as server:
        coordinator, *ranks = map(processors_of, server.pids())
        assert ranks == [[high], [low]]
        assert coordinator == sorted(os.sched_getaffinity(0))


def test_the_cpu_gets_a_rank_on_each_node(model, tmp_path, two_processors):
    file = machine_file(tmp_path, [([cpu], []) for cpu in two_processors])
    with Server(model(), env={"HWLOC_XMLFILE": file, "HWLOC_THISSYSTEM": 1}) as server:
        assert [processors_of(pid) for pid in server.pids()[1:]] == [[cpu] for cpu in two_processors]


def test_a_mask_of_one_processor_gives_one_thread_inside_it(model, two_processors):
    masked = ["taskset", "-c", two_processors[1]]
    assert [rank["threads"] for rank in run_json("plan", model(), wrapper=masked)["ranks"]] == [1]
    with Server(model(), wrapper=masked) as server:
        assert processors_of(server.pids()[1]) == [two_processors[1]]


@pytest.mark.parametrize(
    ("visible", "budgets_mib"), [(f"GPU-{UUID}", [512]), (f"MIG-{UUID}", [64]), ("1,0", [512, 256])]
)
def test_the_driver_resolves_visible_devices(model, visible, budgets_mib):
    env = {"EMULATED_GPUS": "256MiB,512MiB", "CUDA_VISIBLE_DEVICES": visible}
    plan = run_json("plan", model(), *emulated_gpu(), *SMALL, env=env)
    assert [rank["budget_bytes"] >> 20 for rank in plan["ranks"]] == budgets_mib


def test_an_empty_list_of_visible_devices(model):
    result = run("plan", model(), *emulated_gpu(), env={"CUDA_VISIBLE_DEVICES": ""}, status=1)
    assert error_of(result).startswith("no GPU is visible")


def test_a_small_dev_shm_is_not_needed_on_the_cpu_and_is_named_on_gpus(model):
    script = 'mount -t tmpfs -o size=1m tmpfs /dev/shm && exec "$@"'
    small = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    if subprocess.run([*small, "true"], check=False, capture_output=True).returncode != 0:
        pytest.skip("this user cannot make a mount namespace")
    command = ("run", model(), "--prompt", "hi", "--max-tokens", 2, "--tp", 2, "--json")
    assert json.loads(run(*command, wrapper=small).stdout)
    message = error_of(run(*command, *emulated_gpu(), *SMALL, wrapper=small, status=1))
    assert re.search(r"/dev/shm has 1.0 MiB free where NCCL may need 128.0 MiB.*--shm-size", message)
