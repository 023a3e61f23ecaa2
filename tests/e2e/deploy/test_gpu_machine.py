"""Building for the card at hand: `./dev run`, and a bundle whose worker is rebuilt with nothing but CUDA."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import error_of, output_of, run, tool

from tools.paths import BUILD, ROOT

MIB = 1 << 20
COPY_LIMIT_MIB = 60  # of the sources and a bundle together

MOCK_NVCC = """
case $1 in
--list-gpu-code) printf 'sm_%s\\n' 75 80 86 89 90; exit ;;
--version) echo 'Cuda compilation tools, release 13.0, V13.0.88'; exit ;;
esac
echo "$*" >>"$CALLS"
while [ $# -gt 1 ]; do shift; done
echo program >"$1"
"""


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


@pytest.fixture
def mock_dev(tmp_path):
    """mock_dev(cards, *words): how ./dev ends, and its calls of nvcc and cmake, which only pretend. NCCL is
    only among Python's packages."""
    tools, nccl = tmp_path / "cuda" / "bin", tmp_path / "site" / "nvidia" / "nccl"
    script(tools / "nvcc", MOCK_NVCC)
    script(tools / "cmake", 'echo "$*" >>"$CALLS"; [ "$1" != --build ]')
    script(tools / "ninja", "true")
    script(tools / "apt-get", "true")
    script(tmp_path / "bundle" / "bin" / "plimsoll", "true")
    for name in ("cuda/include/cublasLt.h", "cuda/lib64/libcublasLt.so.13"):
        script(tmp_path / name, "")
    for name in ("include/nccl.h", "lib/libnccl.so.2"):
        script(nccl / name, "")

    def dev(cards, *words, **settings):
        script(tools / "nvidia-smi", f"printf '%s\\n' {cards}")
        calls = tmp_path / "calls"
        calls.write_text("")
        env = {"PATH": f"{tools}:/usr/bin:/bin", "CALLS": str(calls), "PYTHONPATH": str(nccl.parents[1])}
        env |= settings
        result = subprocess.run([ROOT / "dev", *words], env=env, check=False, capture_output=True, text=True)
        return result, calls.read_text().splitlines()

    return dev


@pytest.mark.parametrize(
    ("cards", "architectures"),
    [("9.0 9.0", "90-real"), ("8.9 7.5", "75-real;89-real"), ("12.0", "90-virtual")],
)
def test_run_compiles_the_cuda_worker_for_the_cards_at_hand_alone(mock_dev, cards, architectures):
    _, (configure, build) = mock_dev(cards, "run")
    assert re.findall(r"CUDA_ARCHITECTURES=(\S+)", configure)[-1] == architectures
    assert "plimsoll-worker-cuda" in build


def sources_that_cmake_links(program):
    """With each one's compiler options."""
    if not (BUILD / "bin/plimsoll-worker-cuda").exists():
        pytest.skip(f"{BUILD} has no CUDA worker")
    commands = output_of("ninja", "-C", BUILD, "-t", "commands", program).splitlines()
    found = (re.search(rf" -c {re.escape(str(ROOT))}/(\S+)", command) for command in commands)
    return {match[1]: match.string for match in found if match}


def is_for_hopper(source):
    return bool(re.search(r"/hopper/.*\.cu$", source))


def compiled_by(calls):
    return {match[1]: call for call in calls if (match := re.search(r" -c (\S+)", call))}


def test_the_rebuild_compiles_what_cmake_does(mock_dev, tmp_path):
    cards = "8.9 9.0" if any(map(is_for_hopper, sources_that_cmake_links("test_kernels_cuda"))) else "8.9"
    result, calls = mock_dev(cards, "worker", tmp_path / "bundle")
    assert result.returncode == 0, result.stderr
    ours = compiled_by(calls)
    theirs = sources_that_cmake_links("plimsoll-worker-cuda") | sources_that_cmake_links("test_kernels_cuda")
    assert sorted(ours) == sorted(theirs)
    for source, command in theirs.items():
        for option in re.findall(r"-D\w+|--fmad\S+|-ffp-\S+|-O\d|-std=\S+|--expt\S+", command):
            assert option in ours[source], source
        assert ("code=sm_89" in ours[source]) == (source.endswith(".cu") and not is_for_hopper(source))
        assert ("arch=compute_90a,code=sm_90a" in ours[source]) == is_for_hopper(source)
    assert "8.9" in (tmp_path / "bundle/libexec/worker-origin").read_text()
    if not any(Path(root, "include/nccl.h").exists() for root in ("/usr", "/usr/local")):
        assert f"-rpath={tmp_path}/site/nvidia/nccl/lib" in calls[-1]


def test_a_rebuild_for_hopper_takes_the_bundles_cutlass_or_says_what_it_lacks(mock_dev, tmp_path):
    bundle = tmp_path / "bundle"
    result, calls = mock_dev("9.0", "worker", bundle, CUTLASS_ROOT=str(tmp_path / "nowhere"))
    assert result.returncode == 0
    assert "lack the kernels for Hopper's own instructions, since CUTLASS was not found" in result.stderr
    assert "kernels/cuda/hopper/absent.c" in compiled_by(calls)
    assert not any(map(is_for_hopper, compiled_by(calls)))

    script(tmp_path / "headers/cutlass/version.h", "")
    output_of("tar", "-czf", bundle / "libexec/cutlass.tar.gz", "-C", tmp_path / "headers", "cutlass")
    result, calls = mock_dev("9.0", "worker", bundle)
    assert "lack" not in result.stderr
    assert "kernels/cuda/hopper/absent.c" not in compiled_by(calls)
    assert re.search(
        r"-isystem \S+/plimsoll-worker\.\w+ ", compiled_by(calls)["kernels/cuda/hopper/prefill.cu"]
    )


@pytest.mark.parametrize(
    ("cards", "words", "remedy"),
    [
        ("", [], "--cards 9.0"),
        ("7.0", [], "CUDA 12 for 7.0"),
        ("9.0", ["--cards", "H100"], "such as 9.0"),
        ("9.0", ["--portable"], "./dev help"),
    ],
)
def test_a_rebuild_that_cannot_work_says_why(mock_dev, tmp_path, cards, words, remedy):
    result, calls = mock_dev(cards, "worker", tmp_path / "bundle", *words)
    assert (result.returncode, calls) == (2, [])
    assert remedy in result.stderr


def test_the_unit_makes_the_gpus_device_files_as_root_and_starts_without_them():
    lines = (ROOT / "deploy/systemd/plimsoll.service").read_text().splitlines()
    before = [line.split()[0] for line in lines if line.startswith("ExecStartPre=")]
    assert before == ["ExecStartPre=-+nvidia-smi", "ExecStartPre=-+nvidia-modprobe"]


def test_the_image_can_use_infiniband_and_has_an_nccl_for_containers():
    dockerfile = (ROOT / "deploy/Dockerfile").read_text()
    assert re.search(
        r"^RUN .* install .*libibverbs1 ibverbs-providers", dockerfile.split("\nFROM ")[-1], re.M
    )
    cuda = tuple(map(int, re.findall(r"nvidia/cuda:(\d+)\.(\d+)", dockerfile)[0]))
    assert cuda >= (12, 9)  # the first whose images have NCCL 2.26.3 or later


def bytes_under(folder):
    return sum(path.lstat().st_size for path in folder.rglob("*") if not path.is_dir())


@pytest.fixture(scope="module")
def copied(tmp_path_factory):
    """The tracked files without their history, and beside them a bundle for one card and a bundle for all."""
    tool("nvcc")
    folder = tmp_path_factory.mktemp("copied")
    output_of("git", "clone", f"file://{ROOT}", folder / "sources")
    output_of("./dev", "bundle", "--cards", "9.0", folder / "one", cwd=folder / "sources")
    output_of("./dev", "bundle", folder / "all", cwd=folder / "sources")
    output_of("git", "clean", "-dfx", cwd=folder / "sources")
    shutil.rmtree(folder / "sources" / ".git")
    yield folder
    shutil.rmtree(folder)


@pytest.mark.slow
@pytest.mark.parametrize("bundle", ["one", "all"])
def test_all_that_a_gpu_machine_needs_is_small_enough_to_copy(copied, bundle):
    mib = (bytes_under(copied / "sources") + bytes_under(copied / bundle)) / MIB
    print(f"{mib:.1f} MiB")
    assert mib < COPY_LIMIT_MIB


def check_that_both_cuda_programs_answer(bundle, folder):
    """Only a worker that has understood the coordinator's question can give this answer."""
    hidden = {"CUDA_VISIBLE_DEVICES": "-1"}
    result = run("plan", folder, "--device", "cuda", program=bundle / "bin/plimsoll", env=hidden, status=1)
    assert error_of(result).startswith("no GPU is visible")
    run(program=bundle / "libexec/test_kernels_cuda", env=hidden, status=77)


@pytest.mark.slow
def test_a_bundles_programs_find_the_back_end_that_they_share(copied, model):
    check_that_both_cuda_programs_answer(copied / "all", model())


@pytest.mark.slow
def test_the_bundles_coordinator_accepts_a_rebuilt_worker(copied, model, tmp_path):
    bundle = shutil.copytree(copied / "one", tmp_path / "a bundle")
    for program in ("bin/plimsoll-worker-cuda", "libexec/test_kernels_cuda"):
        (bundle / program).unlink()
    for name in ("cmake", "ninja", "make", "pkg-config"):
        script(tmp_path / "absent" / name, "exit 127")
    env = os.environ | {"PATH": f"{tmp_path}/absent:{os.environ['PATH']}"}
    output_of(copied / "sources" / "dev", "worker", "--cards", "8.9", bundle, env=env)
    check_that_both_cuda_programs_answer(bundle, model())
