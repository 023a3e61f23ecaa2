"""Every failure gives one message and the right exit status. The harness checks that no process is left."""

import json
import os
import shutil
import signal
import socket
from pathlib import Path

import grpc
import pytest
from harness import Server, emulated_gpu, error_of, run

from tools.grpc_client import join_replies
from tools.process import wait_for

PROMPT = ("--prompt", "hi", "--max-tokens", 2)


@pytest.fixture
def folder(model, tmp_path):
    return shutil.copytree(model("tiny-llama-tied"), tmp_path / "modèle one")


def test_a_missing_file(folder):
    shard = sorted(folder.glob("*.safetensors"))[1]
    shard.unlink()
    assert shard.name in error_of(run("serve", folder, status=2))


def test_a_truncated_shard(folder):
    shard = sorted(folder.glob("*.safetensors"))[2]
    os.truncate(shard, shard.stat().st_size - 10)
    assert shard.name in error_of(run("serve", folder, status=2))


def test_an_unknown_architecture(folder):
    config = json.loads((folder / "config.json").read_text())
    config |= {"architectures": ["MambaForCausalLM"], "model_type": "mamba"}
    (folder / "config.json").write_text(json.dumps(config))
    message = error_of(run("serve", folder, status=2))
    assert "MambaForCausalLM" in message
    assert "LlamaForCausalLM" in message


def test_a_port_in_use(model):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = run("serve", model(), "--grpc-port", port, status=1)
    assert len(result.stderr.splitlines()) == 1
    assert str(port) in error_of(result)
    assert "--grpc-port" in error_of(result)


def test_a_model_that_does_not_fit_is_refused_before_its_weights_are_looked_at(folder):
    for shard in folder.glob("*.safetensors*"):
        shard.unlink()
    served = run("serve", folder, "--memory", "100KiB", status=3)
    planned = run("plan", folder, "--memory", "100KiB", status=3)
    assert "it fits with --memory" in error_of(served)
    assert error_of(served) == error_of(planned)
    assert planned.stdout.split("Host RAM")[0] in served.stderr


def test_a_missing_worker(model, tmp_path):
    assert "--worker-dir" in error_of(run("run", model(), *PROMPT, "--worker-dir", tmp_path, status=1))
    flags = ("--worker-dir", tmp_path, "--device", "cuda")
    assert "--device cpu" in error_of(run("run", model(), *PROMPT, *flags, status=1))


@pytest.mark.parametrize(
    ("number", "cause"), [(signal.SIGKILL, "died of signal 9"), (signal.SIGSTOP, "has been stopped")]
)
def test_a_rank_that_dies_or_stalls_ends_calls_and_the_server(model, number, cause):
    with Server(model(), "--tp", 2, "--step-timeout", 2, "--max-restarts", 0) as server:
        # Unread, the stream soon pauses, so the call is open for as long as the test needs.
        call = server.stream(prompt="hi", max_tokens=2000, n=8, logprobs=20, ignore_eos=True)
        next(call)
        os.kill(server.pids()[2], number)
        with pytest.raises(grpc.RpcError) as ended:
            list(call)
        assert ended.value.code() == grpc.StatusCode.UNAVAILABLE
        assert server.wait() == 1
        assert error_of(server).startswith("rank 1")
        assert cause in error_of(server)


def test_workers_die_with_the_coordinator_and_the_port_comes_free(model):
    before = set(Path("/dev/shm").glob("*plimsoll*"))
    with Server(model(), "--tp", 2, "--memory", "32MiB") as server:
        plan = server.memory()
        assert len(server.pids()) == 3
        server.send_signal(signal.SIGKILL)
        wait_for(lambda: not server.pids(), "the workers to end", 2)
        assert server.wait() == -signal.SIGKILL
    assert set(Path("/dev/shm").glob("*plimsoll*")) == before
    with Server(model(), "--tp", 2, "--memory", "32MiB", "--grpc-port", server.port) as again:
        assert again.memory() == plan


def test_ctrl_c_reaches_every_process_and_still_stops_cleanly(model):
    with Server(model(), "--tp", 2) as server:
        os.killpg(server.pid, signal.SIGINT)
        assert server.wait() == 0


def test_a_hangup_drains_however_often_it_comes(model):
    heeding_it = ["env", "--default-signal=HUP"]  # The tests themselves may run under nohup.
    with Server(model(), "--tp", 2, "--drain-timeout", 1000, wrapper=heeding_it) as server:
        call = server.stream(prompt="hi", max_tokens=1000, n=8, logprobs=20, ignore_eos=True)
        first = next(call)
        os.killpg(server.pid, signal.SIGHUP)  # as a terminal that closes does, and then its shell
        server.wait_for_log("stopping once open requests end")
        os.killpg(server.pid, signal.SIGHUP)
        assert [len(choice.token_ids) for choice in join_replies([first, *call])] == [1000] * 8
        assert server.wait() == 0
        assert "restart" not in server.stderr


def test_a_hangup_is_ignored_under_nohup(model):
    with Server(model(), wrapper=["nohup"]) as server:
        os.killpg(server.pid, signal.SIGHUP)
        assert server.generate(prompt="hi", max_tokens=200, ignore_eos=True)
        assert "stopping" not in server.stderr


def test_the_demonstration_streams_and_says_how_to_call(model):
    with Server(model(), "--demo") as server:
        wait_for(lambda: "plimsoll.v1.Inference/Generate" in server.stdout, "the demonstration")
        assert "why do large ships float?" in server.stdout
        assert server.address in server.stdout
        assert server.memory().statistics.generated_tokens > 0
        assert "Memory plan for" in server.stderr


@pytest.mark.parametrize(
    ("fault", "status", "causes"),
    [
        ("old-driver", 1, ["driver", "--device cpu"]),
        ("no-device", 1, ["no GPU is visible", "--device cpu"]),
        ("stall:ncclAllReduce:1@rank1", 1, ["rank", "NCCL_P2P_DISABLE=1"]),
        ("fail:cudaMalloc:4@gpu1", 3, ["rank 1"]),
    ],
)
def test_a_gpu_that_fails_at_start(model, fault, status, causes):
    timeout = ("--startup-timeout", 5) if "stall" in fault else ()
    flags = (*emulated_gpu(), "--tp", 2, "--max-num-batched-tokens", 16, *timeout)
    message = error_of(
        run("run", model(), *PROMPT, *flags, env={"EMULATED_GPU_FAULTS": fault}, status=status)
    )
    assert [cause for cause in causes if cause not in message] == []


def test_a_gpu_that_the_build_has_no_code_for_is_told_how_to_build(model):
    v100 = {"EMULATED_GPU_CAPABILITY": "7.0", "EMULATED_GPU_CODE": 60}
    result = run("run", model(), *PROMPT, *emulated_gpu(), env=v100, status=1)
    assert "CUDA 12 and -DCMAKE_CUDA_ARCHITECTURES=70" in error_of(result)


def test_an_unusable_gpu_never_falls_back_to_the_cpu(model):
    flags = (*emulated_gpu(), "--device", "auto")
    result = run("run", model(), *PROMPT, *flags, env={"EMULATED_GPU_FAULTS": "old-driver"}, status=1)
    assert "--device cpu" in error_of(result)
