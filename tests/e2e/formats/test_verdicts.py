"""`plan` and `verify` refuse what `serve` refuses, in the same words, and no flawed weight is ever served."""

import json
import shutil
from pathlib import Path

import gguf
import numpy as np
import pytest
from harness import Server, emulated_gpu, error_of, run, run_json
from twins import distance, logprobs, save
from web import fetch

from tools.models.make_gguf import Type, make_gguf, read_weights

SHARD, INDEX = "model-00002-of-00003.safetensors", "model.safetensors.index.json"
UP, DOWN = "model.layers.1.mlp.up_proj.weight", "model.layers.1.mlp.down_proj.weight"
NORM = "model.norm.weight"


def verdict(commands: str, *args: object, **options) -> str:
    """The one message with which all of the commands refuse."""
    extra = {"run": ("--prompt", "a"), "bench": ("--prompt-tokens", 8)}
    results = [run(name, *args, *extra.get(name, ()), status=2, **options) for name in commands.split()]
    (message,) = {error_of(result) for result in results}
    assert not any("ready:" in result.stderr for result in results)
    return message


def write(name: str, text: str):
    return lambda folder: (folder / name).write_text(text)


def remove(name: str):
    return lambda folder: (folder / name).unlink()


def truncate(name: str):
    return lambda folder: (folder / name).write_bytes((folder / name).read_bytes()[:-9])


def update(name: str, **keys):
    return lambda folder: (folder / name).write_text(
        json.dumps(json.loads((folder / name).read_text()) | keys)
    )


def keep_only_an_adapter(folder: Path) -> None:
    for file in folder.glob("model*"):
        file.rename(folder / "adapter_model.safetensors")


# How a folder is broken, and words of the message.
FAULTS = {
    "truncated config": (truncate("config.json"), "config.json"),
    "unknown architecture": (update("config.json", architectures=["Other"]), "Other"),
    "fewer layers": (update("config.json", num_hidden_layers=1), "has 2 layers"),
    "more layers": (update("config.json", num_hidden_layers=3), "lacks tensor"),
    "other shapes": (update("config.json", intermediate_size=64), "has the shape"),
    "missing shard": (remove(SHARD), f"{SHARD} is missing"),
    "truncated shard": (truncate(SHARD), f"{SHARD} is truncated"),
    "LFS pointer": (write(SHARD, "version https://git-lfs.github.com/spec/v1\n"), "git lfs pull"),
    "missing index": (remove(INDEX), "their index"),
    "truncated index": (truncate(INDEX), INDEX),
    "adapter beside": (write("adapter_model.safetensors", ""), "beside its weights"),
    "adapter alone": (keep_only_an_adapter, "that is an adapter"),
    "truncated tokenizer": (truncate("tokenizer.json"), "tokenizer.json"),
    "unknown tokenizer": (update("tokenizer.json", model={"type": "Other"}), "tokenizer.json"),
    "truncated tokenizer settings": (truncate("tokenizer_config.json"), "tokenizer_config.json"),
    "bad default": (write("generation_config.json", '{"temperature": "warm"}'), "generation_config.json"),
}


@pytest.fixture
def folder(model, tmp_path) -> Path:
    return shutil.copytree(model("tiny-llama-tied"), tmp_path / "model")


@pytest.mark.parametrize("fault", FAULTS)
def test_a_broken_folder(folder, fault):
    spoil, words = FAULTS[fault]
    spoil(folder)
    assert words in verdict("serve plan verify", folder)


@pytest.mark.parametrize("fault", ["fewer layers", "truncated shard", "truncated tokenizer"])
def test_a_broken_model_in_the_cache(folder, tmp_path, fault):
    spoil, words = FAULTS[fault]
    spoil(folder)
    cached, commit = tmp_path / "cache/models--owner--name", "a" * 40
    shutil.copytree(folder, cached / "snapshots" / commit)
    flags = ("--download-dir", cached.parent, "--revision", commit)
    assert words in verdict("serve plan verify", "owner/name", *flags, env={"HF_HUB_OFFLINE": 1})


def test_a_gguf_with_a_broken_tokenizer(model, tmp_path):
    file = make_gguf(model(), tmp_path / "model.gguf", lambda _, values: (values, Type.F32), pre="other")
    assert '"other"' in verdict("serve plan verify", file)


@pytest.mark.parametrize(
    ("flag", "text", "commands"),
    [
        ("--chat-template", None, "serve plan verify"),
        ("--tokenizer", None, "serve plan verify"),
        ("--api-key-file", "\n", "serve plan"),
        ("--ssl-certfile", "no certificate", "serve plan"),
    ],
)
def test_a_file_that_a_flag_names(model, tmp_path, flag, text, commands):
    file = tmp_path / "named.txt"
    if text:
        file.write_text(text)
    assert str(file) in verdict(commands, model(), flag, file)


def test_a_missing_key_file_is_named_by_its_flag_since_its_path_may_be_the_key(model):
    message = verdict("serve plan", model(), "--api-key-file", "the-key-itself")
    assert "--api-key-file is missing" in message
    assert "the-key-itself" not in message


def test_a_template_that_was_asked_for_must_compile(model, tmp_path):
    (tmp_path / "chat.jinja").write_text("{% for %}")
    message = verdict("serve plan verify", model(), "--chat-template", tmp_path / "chat.jinja")
    assert "line 1" in message
    assert str(tmp_path / "chat.jinja") in message


def test_a_plan_for_another_machine_reads_only_the_secrets_that_are_here(model, tmp_path):
    command = ("plan", model(), "--gpus", "T4", "--device", "auto", "--api-key-file", tmp_path / "keys")
    run(*command)
    (tmp_path / "keys").touch()
    assert "there is no key" in error_of(run(*command, status=2))


def block_bytes(plan: dict) -> list[int]:
    return [rank["total_bytes"] for rank in plan["ranks"]]


def test_a_configuration_alone_is_enough_to_plan(folder):
    expected = block_bytes(run_json("plan", folder))
    truncate(SHARD)(folder)
    truncate("tokenizer.json")(folder)
    assert block_bytes(run_json("plan", folder / "config.json")) == expected
    for file in [*folder.glob("model*"), *folder.glob("tokenizer*")]:
        file.unlink()
    result = run("plan", folder, "--json")
    assert block_bytes(json.loads(result.stdout)) == expected
    assert "has no weights yet" in result.stderr


def test_the_plan_counts_a_stored_head_that_differs(model, tmp_path):
    folder = save(model(), tmp_path / "model", read_weights(model()), tie_word_embeddings=True)
    tied, stored, untied = (
        run_json("plan", name, "--dtype", "float16")["ranks"][0]["weights_bytes"]
        for name in (folder / "config.json", folder, model())
    )
    assert tied < stored == untied


def with_value(model, folder: Path, name: str, value: float, dtype=np.float32) -> Path:
    weights = {key: values.astype(dtype) for key, values in read_weights(model()).items()}
    weights[name].flat[[5, -1]] = value
    return save(model(), folder, weights)


@pytest.mark.parametrize(
    ("name", "value", "dtype", "words"),
    [(UP, np.nan, np.float16, "2 NaN"), (NORM, -np.inf, np.float32, "2 infinite")],
)
def test_a_weight_that_is_not_finite(model, tmp_path, name, value, dtype, words):
    folder = with_value(model, tmp_path / "model", name, value, dtype)
    message = verdict("serve run bench verify", folder, "--tp", 2, "--staging", "64KiB")
    assert f"{folder}/model.safetensors: tensor {name} has {words}" in message


@pytest.mark.parametrize(("part", "value"), [("weight", 0xFF), ("weight_scale", np.nan)])
def test_an_fp8_code_or_scale_that_is_nan(model, tmp_path, part, value):
    weights = read_weights(model())
    weights[DOWN] = np.full(weights[DOWN].shape, 0xFE, np.uint8)  # the largest magnitude, just under NaN
    weights[f"{DOWN}_scale"] = np.full((len(weights[DOWN]), 1), 1e-4, np.float32)
    name = DOWN.replace("weight", part)
    weights[name].flat[100] = value
    folder = save(model(), tmp_path / "model", weights, quantization_config={"quant_method": "fp8"})
    assert f"tensor {name} has 1 NaN" in verdict("serve verify", folder)


@pytest.mark.parametrize(("kind", "offset"), [(Type.Q8_0, 0), (Type.Q4_1, 2)])
def test_a_factor_of_a_gguf_block_that_is_infinite(model, tmp_path, kind, offset):
    def encode(name, values):
        blocks = gguf.quantize(values, kind)
        if name == "blk.1.ffn_up.weight":
            blocks[-1, offset : offset + 2] = np.float16([np.inf]).view(np.uint8)
        return blocks, kind

    file = make_gguf(model("tiny-llama-tied"), tmp_path / "model.gguf", encode)
    assert "tensor blk.1.ffn_up.weight has 1 infinite" in verdict("serve verify", file)


def test_weights_too_large_for_float16_get_bfloat16_by_default(model, tmp_path):
    folder = with_value(model, tmp_path / "model", UP, 1e6)
    assert distance(logprobs(folder, "--tp", 2), logprobs(folder, "--tp", 2, "--dtype", "bfloat16")) == 0
    assert run_json("verify", folder)["dtype"] == "bfloat16"
    with Server(folder) as server:
        assert fetch(server, "/v1/completions", {"prompt": "a", "max_tokens": 2}).status == 200
        served = fetch(server, "/v1/memory").json()
    assert (served["dtype"], block_bytes(served)) == ("bfloat16", block_bytes(run_json("plan", folder)))


def test_the_largest_float16_stays_float16(model, tmp_path):
    assert run_json("verify", with_value(model, tmp_path / "model", UP, 65519))["dtype"] == "float16"


@pytest.mark.parametrize(
    ("value", "flags", "words"),
    [
        (65520, ("--dtype", "float16"), "too large for float16 among its values; use --dtype bfloat16"),
        (1e6, ("--quantize", "int4"), "too large for quantising among its values; leave out --quantize"),
        (3.4e38, (), "too large for bfloat16 among its values; use --dtype float32"),
    ],
)
def test_weights_too_large_for_what_was_asked(model, tmp_path, value, flags, words):
    folder = with_value(model, tmp_path / "model", UP, value)
    assert f"{UP} has 2 {words}" in verdict("serve verify", folder, *flags)


def test_the_emulated_gpu_refuses_the_same_weights(model, tmp_path):
    folder = with_value(model, tmp_path / "model", UP, np.nan)
    assert verdict("serve run", folder, *emulated_gpu(), "--tp", 1) == verdict("verify", folder)


def test_a_gpu_takes_bfloat16_for_large_weights_if_it_has_it(model, tmp_path):
    folder, gpu = with_value(model, tmp_path / "model", UP, 1e6), (*emulated_gpu(), "--tp", 1)
    by_default, asked = (logprobs(folder, *gpu, *flags, tokens=4) for flags in [(), ("--dtype", "bfloat16")])
    assert distance(by_default, asked) == 0
    assert "capability 8.0" in verdict("serve", folder, *gpu, env={"EMULATED_GPU_CAPABILITY": "7.5"})
