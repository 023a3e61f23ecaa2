"""`plimsoll plan`: its defaults, its suggestions, and the worked examples of docs/memory.md.

After a change that is meant to alter plans, UPDATE_PLANS=1 rewrites the examples and pinned_plans.json.
"""

import json
import os
import re
import shlex
from pathlib import Path

import pytest
from harness import error_of, run, run_json
from real_shapes import SHAPES

from tools.paths import ROOT

MANUAL = ROOT / "docs" / "memory.md"
PINNED = Path(__file__).with_name("pinned_plans.json")
EXAMPLE = re.compile(r"^\$ plimsoll (plan [^\n]*--gpus[^\n]*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
GIB = 1 << 30


@pytest.fixture(autouse=True)
def _real_shapes(tmp_path, monkeypatch):
    """Folders that have the models' published names, so that nothing is downloaded."""
    for name, config in SHAPES.items():
        (tmp_path / name).mkdir(parents=True)
        (tmp_path / name / "config.json").write_text(json.dumps(config))
    monkeypatch.chdir(tmp_path)


def plan(arguments, status=0):
    return run_json("plan", *shlex.split(arguments), env={"PLIMSOLL_DEVICE": None}, status=status)


def figures_of(whole):
    kept = ("fits", "max_model_len", "kv_tokens", "max_num_seqs", "max_num_batched_tokens", "host_bytes")
    fullest = max(whole["ranks"], key=lambda rank: rank["total_bytes"])
    return {key: whole[key] for key in kept} | {k: v for k, v in fullest.items() if k.endswith("_bytes")}


def test_the_worked_examples_are_pinned():
    figures = {}

    def rerun(example):
        command = example[1]
        figures[command] = figures_of(plan(command.removeprefix("plan "), status=None))
        shown = run(*shlex.split(command), env={"PLIMSOLL_DEVICE": None}, status=None).stdout
        return f"$ plimsoll {command}\n{shown}```"

    manual = EXAMPLE.sub(rerun, MANUAL.read_text())
    readme = EXAMPLE.sub(rerun, (ROOT / "README.md").read_text())
    for command in re.findall(r"`plimsoll (plan [^`\n]*--gpus[^`\n]*)`", manual):
        figures[command] = figures_of(plan(command.removeprefix("plan "), status=None))
    if os.environ.get("UPDATE_PLANS"):
        MANUAL.write_text(manual)
        (ROOT / "README.md").write_text(readme)
        PINNED.write_text(json.dumps(figures, indent=1) + "\n")
    assert figures == json.loads(PINNED.read_text())
    assert manual == MANUAL.read_text()
    assert readme == (ROOT / "README.md").read_text()


@pytest.mark.parametrize("name", ["meta-llama/Llama-2-7b-hf", "meta-llama/Llama-3.1-8B"])
def test_prompt_logprobs_need_under_a_gibibyte_of_workspace(name):
    whole = plan(f"{name} --gpus A100-80GB")
    assert whole["max_model_len"] == SHAPES[name]["max_position_embeddings"]
    assert whole["ranks"][0]["workspace_bytes"] < GIB


@pytest.mark.parametrize("batch", [24, 32])
def test_the_batch_that_two_v100s_can_run(batch):
    whole = plan(f"meta-llama/Llama-2-13b-hf --gpus 2xV100-32GB --max-num-seqs {batch}")
    longest = whole["longest_context"][-1]
    assert longest["requests"] == batch
    kv_bytes_a_token = 2 * 40 * 40 * 128 * 2
    room = (
        sum(r["budget_bytes"] - r["reserve_bytes"] - r["workspace_bytes"] for r in whole["ranks"])
        - 2 * 13_015_864_320
    )
    assert longest["tokens"] == pytest.approx(room / kv_bytes_a_token / batch, abs=17)


def test_phi_2_on_a_t4_is_neither_widened_nor_copied():
    assert plan("microsoft/phi-2 --gpus T4")["ranks"][0]["weights_bytes"] == pytest.approx(
        2 * 2_779_683_840, rel=1e-3
    )


def test_phi_3_on_4_gib_is_offered_its_whole_context():
    command = "microsoft/Phi-3-mini-128k-instruct --gpus 4GiB --max-model-len 20480"
    same_gpu = [
        each["flags"] for each in plan(command, status=3)["suggestions"] if "--gpus" not in each["flags"]
    ]
    assert plan(f"{command} {same_gpu[0]}")["max_model_len"] == 20480


@pytest.mark.parametrize(("gpus", "batch"), [(1, 8), (2, 24)])
def test_chatglm2s_batches_fit_on_v100s(gpus, batch):
    whole = plan(f"THUDM/chatglm2-6b --gpus {gpus}xV100-32GB --max-num-seqs {batch} --max-model-len 4096")
    assert whole["requests_at_once"][-1] == {"tokens": 4096, "requests": batch}


def test_the_parts_of_a_plan_add_up():
    whole = plan("meta-llama/Llama-3.1-8B --gpus 2xL4,A100-40GB")
    for rank in whole["ranks"]:
        assert rank["weights_bytes"] + rank["kv_bytes"] + rank["workspace_bytes"] == rank["total_bytes"]
        assert sum(part["bytes"] for part in rank["workspaces"]) == rank["workspace_bytes"]
        assert rank["total_bytes"] + rank["reserve_bytes"] <= rank["budget_bytes"]
    assert sum(rank["weights_bytes"] for rank in whole["ranks"]) == pytest.approx(2 * 8_030_261_248, rel=1e-3)
    assert [rank["heads"] for rank in whole["ranks"]] == [8, 8, 16]


def host_parts(whole):
    return {part["name"]: part["bytes"] for part in whole["hosts"][0]["parts"]}


@pytest.mark.parametrize("machine", ["--gpus L4", "--gpus 4GiB --offload auto", "--gpus 4xL4 --nnodes 2"])
def test_the_parts_of_a_hosts_memory_add_up_and_are_shown(machine):
    command = f"meta-llama/Llama-3.1-8B {machine}"
    whole = plan(command)
    assert all(sum(part["bytes"] for part in host["parts"]) == host["host_bytes"] for host in whole["hosts"])
    assert host_parts(whole).keys() >= {"queue", "messages", "connections", "socket buffers", "log"}
    assert host_parts(whole).get("offloaded layers", 0) == whole["ranks"][0]["offloaded_bytes"]
    shown = run("plan", *command.split(), env={"PLIMSOLL_DEVICE": None}).stdout
    for name in host_parts(whole):
        assert re.search(rf"^ +{name} +[\d.]+ [KMG]iB", shown, re.MULTILINE)
    assert f"up to {whole['limits']['wanted_descriptors']} descriptors" in shown


def test_connections_are_planned_for_the_ports_that_are_on_and_for_tls():
    command = "meta-llama/Llama-3.1-8B --gpus L4"
    usual, fewer, secure = (
        plan(f"{command} {more}") for more in ("", "--grpc-port off", "--ssl-certfile elsewhere.pem")
    )
    assert fewer["limits"]["max_connections"] == usual["limits"]["max_connections"] | {"grpc": 0}
    assert host_parts(fewer)["socket buffers"] < 0.6 * host_parts(usual)["socket buffers"]
    assert host_parts(secure)["connections"] > host_parts(usual)["connections"]


@pytest.mark.parametrize("limit", [256, 1024, 4096])
def test_connections_follow_this_machines_limit_on_descriptors(model, limit):
    wrapper = ["prlimit", f"--nofile=64:{limit}"]
    limits = run_json("plan", model(), wrapper=wrapper)["limits"]
    http, grpc, metrics = (limits["max_connections"][port] for port in ("http", "grpc", "metrics"))
    assert limit / 2 - 3 <= http + 3 * grpc + metrics <= limit - 128
    assert min(http, grpc, metrics) >= 16
    assert f"the limit of {limit} descriptors" in run("plan", model(), wrapper=wrapper).stdout
    elsewhere = run_json("plan", model(), "--gpus", "L4", "--device", "cuda", wrapper=wrapper)["limits"]
    assert elsewhere["max_connections"]["http"] > elsewhere["max_queued_requests"] == 1024


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (
            "--gpus L4 --max-model-len 80000",
            ["--kv-cache-dtype", "--quantize", "--gpus", "--offload", "--max-model-len"],
        ),
        ("--gpus 2xT4 --tp 1", ["--quantize", "--tp", "--offload"]),
        ("--gpus 4GiB,6GiB --max-model-len 8192", ["--quantize", "--gpus", "--offload", "--offload"]),
        (
            "--gpus L4 --kv-tokens 900000 --max-model-len 8192",
            ["--gpus", "--offload", "--offload", "--kv-tokens"],
        ),
        (
            "--gpus A100-80GB --memory 8GiB --offload off",
            ["--quantize", "--gpus", "--memory", "--offload", "--offload"],
        ),
    ],
)
def test_every_suggestion_fits_and_those_that_keep_the_context_come_first(arguments, expected):
    command = f"meta-llama/Llama-3.1-8B {arguments}"
    refused = plan(command, status=3)
    assert not refused["fits"]
    assert refused["shortfall_bytes"] > 0
    flags = [suggestion["flags"] for suggestion in refused["suggestions"]]
    assert {each.split()[0] for each in flags} == set(expected)
    shortened = [plan(f"{command} {each}")["max_model_len"] < refused["max_model_len"] for each in flags]
    assert shortened == sorted(shortened)
    assert not shortened[0]


def test_the_shorter_context_on_offer_is_the_longest_that_fits():
    command = "meta-llama/Llama-3.1-8B --gpus L4 --max-model-len"
    offered = int(plan(f"{command} 131072", status=3)["suggestions"][-1]["flags"].split()[1])
    assert plan(f"{command} {offered}")["fits"]
    assert not plan(f"{command} {offered + 16}", status=3)["fits"]


def test_a_context_that_was_not_asked_for_shrinks_and_says_so():
    shown = run("plan", "meta-llama/Llama-3.1-8B", "--gpus", "L4", env={"PLIMSOLL_DEVICE": None}).stdout
    assert "shortened from the model's 131072" in shown


@pytest.mark.parametrize(
    ("name", "gpu", "dtype"),
    [
        ("meta-llama/Llama-2-7b-hf", "A100-80GB", "float16"),
        ("meta-llama/Llama-3.1-8B", "A100-80GB", "bfloat16"),
        ("meta-llama/Llama-3.1-8B", "V100-32GB", "float16"),
    ],
)
def test_the_automatic_type_never_widens(name, gpu, dtype):
    assert plan(f"{name}/config.json --gpus {gpu}")["dtype"] == dtype


def test_host_memory_does_not_grow_with_the_model():
    small, large = (plan(f"meta-llama/Llama-2-{size}-hf --gpus 8xA800-80GB") for size in ("7b", "13b"))
    assert large["host_bytes"] == pytest.approx(small["host_bytes"], rel=0.01)
    assert plan("xverse/XVERSE-MoE-A36B --gpus 8xA800-80GB")["host_bytes"] == pytest.approx(
        small["host_bytes"], rel=0.02
    )


def test_a_refusal_names_the_small_device_and_its_shortfall():
    result = run(
        "plan", "meta-llama/Llama-2-13b-hf", "--gpus", "L40S,200MiB", env={"PLIMSOLL_DEVICE": None}, status=3
    )
    assert re.search(r"device 1, .* short by \d", error_of(result))


@pytest.mark.parametrize(
    ("name", "where", "dtype"),
    [
        ("google/gemma-3-1b-it", "--gpus L4", "bfloat16"),
        ("google/gemma-3-1b-it", "--gpus T4", "float16"),
        ("google/gemma-3-1b-it", "--device cpu --max-model-len 64", "float16"),
        ("meta-llama/Llama-3.1-8B", "--gpus L4", "float16"),
    ],
)
def test_float32_narrows_to_a_type_that_holds_the_activations(name, where, dtype):
    Path(name, "config.json").write_text(json.dumps(SHAPES[name] | {"torch_dtype": "float32"}))
    assert plan(f"{name} {where}", status=None)["dtype"] == dtype


def step_of(whole):
    return whole["max_num_seqs"], whole["max_num_batched_tokens"]


@pytest.mark.parametrize(
    ("arguments", "step"),
    [
        ("--gpus H100", (512, 8192)),
        ("--gpus 2xB200", (512, 8192)),
        ("--gpus A100-80GB", (256, 2048)),
        ("--gpus RTX-5090", (256, 2048)),
        ("--gpus H100,L40S", (256, 2048)),
        ("--gpus H100 --max-num-seqs 64", (64, 8192)),
        ("--gpus H100 --max-num-batched-tokens 300", (300, 300)),
    ],
)
def test_large_cards_take_larger_steps(arguments, step):
    assert step_of(plan(f"meta-llama/Llama-3.1-8B {arguments}")) == step


@pytest.mark.parametrize("context", ["auto", 4096])
def test_a_large_cards_step_shrinks_before_it_costs_much(context):
    steps = set()
    for gib in (17, 18, 20, 24, 28, 32, 33, 34, 48):
        common = f"meta-llama/Llama-3.1-8B --gpus H100 --memory {gib}GiB --max-model-len {context}"
        chosen = plan(common)
        usual = plan(f"{common} --max-num-seqs 256 --max-num-batched-tokens 2048", status=None)
        steps.add(step_of(chosen))
        if usual["fits"]:
            assert chosen["max_model_len"] >= usual["max_model_len"]
            assert chosen["kv_tokens"] >= usual["kv_tokens"] * 15 // 16 - 16
    assert steps >= {(256, 2048), (512, 8192)}
