"""A node of several hosts, on emulated GPUs and loopback."""

import re
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import safetensors.numpy
from harness import (
    Process,
    Server,
    emulated_gpu,
    error_of,
    free_port,
    run,
    run_json,
    slow,
)
from nodes import (
    SECRET,
    SMALL,
    answer_of,
    answer_of_one_host,
    cause_of_restart,
    first_host,
    further_host,
    host_environment,
    is_serving,
    kill_rank,
    open_call,
    wait_until_ready_again,
)


@pytest.fixture
def port():
    return free_port()


@pytest.mark.parametrize("name", [slow("tiny-llama"), "tiny-gemma3"])
def test_three_hosts_in_any_order_give_the_bits_of_one(model, port, name):
    fields = {
        "temperature": 0.8,
        "seed": 3,
        "logit_bias": {9: 2},
        "prompt_logprobs": 1,
        "repetition_penalty": 1.2,
    }
    with further_host(port, "--node-rank", 2, gpus="3") as early:
        early.wait_for_log("waiting for the first host")
        with first_host(model(name), port, hosts=3) as server, further_host(port, gpus="1,2") as late:
            server.wait_until_ready()
            assert answer_of(server, **fields) == answer_of_one_host(model(name), 4, **fields)
            assert "ranks 1 to 2 of 4" in late.stderr
            assert re.search(r"host 2 \(.*\), rank 3: at most .* is available", server.stderr)
            assert "over NCCL" not in server.stderr
            server.stop()
            assert (early.wait(), late.wait()) == (0, 0)


def test_a_host_that_cannot_see_the_checkpoint_gets_its_shards_over_nccl(model, port):
    script = 'mount -t tmpfs tmpfs "$1" && shift && exec "$@"'
    blind = ["unshare", "--mount", "sh", "-c", script, "sh", str(model())]
    if subprocess.run([*blind, "true"], check=False, capture_output=True).returncode != 0:
        pytest.skip("this user cannot make a mount namespace")
    with first_host(model(), port) as server, further_host(port, wrapper=blind):
        server.wait_until_ready()
        assert "cannot see the checkpoint" in server.stderr
        assert answer_of(server) == answer_of_one_host(model(), 2)
        server.stop()


def flip_last_bit(folder):
    file = next(folder.glob("*.safetensors"))
    data = bytearray(file.read_bytes())
    data[-2] ^= 1
    file.write_bytes(data)


def change_config(folder):
    (folder / "config.json").write_text((folder / "config.json").read_text().replace("{", '{"note": 1,', 1))


@pytest.mark.parametrize(
    ("spoil", "cause"), [(flip_last_bit, "other weights"), (change_config, "differs from")]
)
def test_another_checkpoint_is_refused(model, port, tmp_path, spoil, cause):
    copy = shutil.copytree(model(), tmp_path / "copy")
    spoil(copy)
    with first_host(model(), port) as server, further_host(port, "--model", copy) as other:
        assert (server.wait(), other.wait()) == (2, 2)
        assert re.match(rf"host 1 \(.*\): .*{cause}", error_of(server))
        assert cause in error_of(other)


def with_first_value(source, folder, value: float):
    """A copy of a float32 model, with another first value in its embedding."""
    file = shutil.copytree(source, folder) / "model.safetensors"
    tensors = safetensors.numpy.load_file(file)
    tensors["model.embed_tokens.weight"][0, 0] = value
    safetensors.numpy.save_file(tensors, file)
    return folder


@pytest.mark.slow
def test_every_host_loads_again_if_a_weight_needs_bfloat16(model, port, tmp_path):
    folder = with_first_value(model("tiny-llama-12-heads"), tmp_path / "model", 1e6)
    with first_host(folder, port) as server, further_host(port):
        server.wait_until_ready()
        assert "starts again in bfloat16" in server.stderr
        assert answer_of(server) == answer_of_one_host(folder, 2)
        server.stop()


def test_a_nan_ends_every_host(model, port, tmp_path):
    folder = with_first_value(model("tiny-llama-12-heads"), tmp_path / "model", float("nan"))
    with first_host(folder, port) as server, further_host(port) as other:
        assert (server.wait(), other.wait()) == (2, 2)
        assert all("embed_tokens.weight has 1 NaN" in error_of(host) for host in (server, other))


def test_the_deadline_names_who_is_missing_and_who_was_refused(model, port):
    wrong = {"PLIMSOLL_JOIN_SECRET": "another secret, just as long"}
    with (
        further_host(port, "--node-rank", 2) as punctual,
        further_host(port, gpus="2", env=wrong) as stranger,
        further_host(port, "--node-rank", 4, gpus="3") as surplus,
        first_host(model(), port, "--join-timeout", 3, hosts=4) as server,
    ):
        assert (server.wait(), punctual.wait(), stranger.wait(), surplus.wait()) == (1, 1, 2, 2)
        assert re.match(
            r"host 1, host 3 did not join on port \d+ within 3 s; .* another secret", error_of(server)
        )
        assert error_of(server) in error_of(punctual)
        assert "another secret" in error_of(stranger)
        assert "check --nnodes" in error_of(surplus)


def test_a_host_gives_up_on_a_first_that_never_comes_or_is_none(model, port):
    with further_host(port, "--join-timeout", 1) as lonely:
        assert lonely.wait() == 1
        assert f"could not join host 0 at 127.0.0.1:{port} within 1 s" in error_of(lonely)
    with Server(model()) as server, further_host(server.port) as mistaken:
        assert mistaken.wait() == 2
        assert "--master-port" in error_of(mistaken)


def test_a_certificate_and_a_secret_from_a_file(model, port, tmp_path):
    for name in ("own", "other"):
        files = ["-keyout", tmp_path / f"{name}.key", "-out", tmp_path / f"{name}.pem"]
        subject = ["-subj", "/CN=first", "-addext", "subjectAltName=IP:127.0.0.1"]
        kind = ["-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
        subprocess.run(["openssl", "req", *kind, *subject, *files], check=True, capture_output=True)
    (tmp_path / "secret").write_text(f"\ufeff{SECRET}\r\n", encoding="utf-8")
    certificate = ("--join-certfile", tmp_path / "own.pem")
    with first_host(model(), port, *certificate, "--join-keyfile", tmp_path / "other.key") as server:
        assert server.wait() == 2
        assert "a matching pair" in error_of(server)
    with first_host(model(), port, *certificate, "--join-keyfile", tmp_path / "own.key") as server:
        server.wait_for_log("waiting on port")
        with further_host(port, "--join-timeout", 1, "--join-ca-certs", tmp_path / "other.pem") as refused:
            assert refused.wait() == 1
            assert "is not signed by --join-ca-certs" in error_of(refused)
        flags = (*certificate, "--join-secret-file", tmp_path / "secret")
        with further_host(port, *flags, env={"PLIMSOLL_JOIN_SECRET": None}):
            server.wait_until_ready()
            assert answer_of(server)
            server.stop()


def test_failures_on_another_host_are_named_and_mended(model, port):
    flags = ("--step-timeout", 2, "--host-timeout", 2)
    with first_host(model(), port, *flags) as server, further_host(port) as other:
        server.wait_until_ready()
        right = answer_of(server)
        faults = [
            (lambda: kill_rank(other, 0, signal.SIGKILL), r"host 1 \(.*\): rank 1: .* signal 9"),
            (lambda: kill_rank(other, 0, signal.SIGSTOP), r"rank 1 did not finish a step .* stopped"),
            (lambda: other.send_signal(signal.SIGSTOP), r"host 1 \(.*\) is lost: .* silent for 2 s"),
        ]
        for times, (strike, cause) in enumerate(faults, 2):
            strike()
            with ThreadPoolExecutor() as pool:
                answer = pool.submit(answer_of, server)
                assert re.search(cause, cause_of_restart(server, times - 1))
                other.send_signal(signal.SIGCONT)
                assert answer.result() == right
            wait_until_ready_again(server, times)
        kill_rank(server, 0, signal.SIGKILL)
        assert (server.wait(), other.wait()) == (1, 1)
        assert "has failed: rank 0" in error_of(other)


def test_a_replacement_must_have_the_same_gpus(model, port):
    with first_host(model(), port) as server:
        with further_host(port):
            server.wait_until_ready()
        with further_host(port, gpus="1,2") as larger:
            assert larger.wait() == 2
            assert "other GPUs" in error_of(larger)
        with further_host(port, gpus="2"):
            wait_until_ready_again(server, 2)
            server.stop()


@pytest.mark.slow
def test_a_signal_to_any_host_drains_the_node(model, port):
    with first_host(model(), port, "--drain-timeout", 100) as server, further_host(port) as other:
        server.wait_until_ready()
        call = open_call(server)
        other.send_signal(signal.SIGTERM)
        server.wait_for_log("stopping once open requests end")
        server.send_signal(signal.SIGTERM)  # as a scheduler would; it is still this host's first
        assert not is_serving(server.channel)
        assert list(call)[-1].finish_reason == "length"
        assert (server.wait(), other.wait()) == (0, 0)


def test_plan_measures_every_host_with_vllms_command_line(model, port):
    node = ("--nnodes", 2, "--master-addr", "127.0.0.1", "--master-port", port, "--tp", 3)
    command = ("plan", model(), *emulated_gpu(), *SMALL, *node)
    smaller = host_environment("2,3", EMULATED_GPUS="4x64MiB")
    with Process(*command, "--node-rank", 1, "--headless", env=smaller) as other:
        plan = run_json(*command, env=host_environment("0,1"))
        assert other.wait() == 0
    assert [rank["budget_bytes"] >> 20 for rank in plan["ranks"]] == [256, 256, 64]
    assert [(host["first_rank"], host["device_ids"]) for host in plan["hosts"]] == [(0, [0, 1]), (2, [0])]


def test_plan_covers_hosts_that_are_not_here(model):
    flags = ("--device", "auto", "--gpus", "4xA100-80GB")
    whole, split = (run_json("plan", model(), *flags, "--nnodes", n) for n in (1, 2))
    first, second = split["hosts"]
    assert whole["host_bytes"] > split["host_bytes"] == first["host_bytes"] > second["host_bytes"]
    assert (second["first_rank"], second["rank_count"], second["shm_bytes"]) == (2, 2, 128 << 20)


def test_two_processes_that_offer_one_gpu(model, port):
    with first_host(model(), port) as server, further_host(port, gpus="0") as other:
        assert (server.wait(), other.wait()) == (2, 2)
        assert "--ntasks-per-node 1" in error_of(server)


@pytest.mark.parametrize(
    ("nodes", "missing"),
    [
        ("localhost,gpu[08-09,11]", "host 1 (gpu08), host 2 (gpu09), host 3 (gpu11)"),
        ("rack[1-2]n[7,9]-ib", "host 1 (rack1n9-ib), host 2 (rack2n7-ib), host 3 (rack2n9-ib)"),
    ],
)
def test_slurms_variables_name_the_hosts(model, port, nodes, missing):
    step = {
        "SLURM_STEP_NUM_TASKS": 4,
        "SLURM_STEP_NUM_NODES": 4,
        "SLURM_STEP_NODELIST": nodes,
        "SLURM_PROCID": 0,
    }
    flags = (*emulated_gpu(), "--master-addr", "127.0.0.1", "--master-port", port, "--join-timeout", 1)
    assert error_of(run("serve", model(), *flags, env=host_environment("0", **step), status=1)).startswith(
        missing
    )
    run("plan", model(), "--nnodes", 1, env=step)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("--nnodes", 2), "the CPU back end stays on one host"),
        (("--nnodes", 2, "--node-rank", 2), "they count from 0"),
        (("--nnodes", 2, "--node-rank", 1), "give --master-addr"),
        (("--nnodes", 2, "--master-addr", "http://first:80"), "is not an address"),
        (("--nnodes", 2, "--device-ids", "0,1"), "CUDA_VISIBLE_DEVICES"),
        (("--headless",), "add --node-rank"),
        (("--nnodes", 2, "--device", "auto", "--gpus", "3xT4"), "cannot share evenly"),
        (("--nnodes", 4, "--device", "auto", "--gpus", "4xT4", "--tp", 2), "leaves some without"),
    ],
)
def test_flags_that_make_no_node(model, flags, cause):
    assert cause in error_of(run("plan", model(), *flags, status=2))


@pytest.mark.parametrize("secret", [None, "short"])
def test_a_node_needs_a_secret(model, port, secret):
    with first_host(model(), port, env={"PLIMSOLL_JOIN_SECRET": secret}) as server:
        assert server.wait() == 2
        assert "openssl rand" in error_of(server)
