"""The loader: quantising on the way, going through the group, verifying, and failing in the middle."""

import gguf
import numpy as np
import pytest
from harness import emulated_gpu, error_of, run, run_json
from twins import EXACT, GPU_NATS, assert_same_on_cpu, distance, logprobs, save

from tools.models.make_gguf import Type, read_weights
from tools.paths import BUILD

UP = "model.layers.1.mlp.up_proj.weight"
SMALL_RING = ("--staging", "128KiB")
# RMS error in nats. These models' attention is sharp, so they show rounding far more than trained ones.
MODES = {"int8": 0.05, "fp8": 0.25, "int4": 0.8}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", ["tiny-llama", "tiny-llama-head-24", "tiny-gpt2-indexed"])
def test_quantised_weights_stay_close(model, name, mode):
    assert (
        0
        < distance(logprobs(model(name), *EXACT, "--quantize", mode), logprobs(model(name), *EXACT))
        < MODES[mode]
    )


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", ["tiny-llama-head-24", "tiny-gpt2-indexed", "tiny-xverse-moe", "tiny-glm4"])
def test_quantised_weights_do_not_depend_on_the_ranks_or_the_ring(model, name, mode):
    flags = (model(name), *EXACT, "--quantize", mode)
    assert distance(logprobs(*flags, "--tp", 3, *SMALL_RING), logprobs(*flags)) < 2e-5


def test_int8_loses_as_little_as_ggufs_q8_0(model, tmp_path):
    source = model("tiny-llama-head-64")
    weights = {
        name: gguf.dequantize(gguf.quantize(values, Type.Q8_0), Type.Q8_0) if values.ndim > 1 else values
        for name, values in read_weights(source).items()
    }
    ours, expected = (
        logprobs(source, *EXACT, "--quantize", "int8"),
        logprobs(save(source, tmp_path / "twin", weights), *EXACT),
    )
    rounding = distance(expected, logprobs(source, *EXACT))
    assert distance(ours, logprobs(source, *EXACT)) == pytest.approx(rounding, rel=0.3)


@pytest.mark.parametrize(
    ("name", "mode", "tp"),
    [("tiny-llama-head-24", "int4", 2), ("tiny-gpt2-indexed", "int8", 2), ("tiny-llama-tied", "fp8", 1)],
)
def test_the_emulated_gpu_quantises_as_the_cpu_does(model, name, mode, tp):
    flags = (model(name), "--quantize", mode)
    wide = ("--dtype", "float16", "--no-fp8-activations")
    ours = logprobs(*flags, *emulated_gpu(), *wide, "--tp", tp, *SMALL_RING, tokens=20)
    assert distance(ours, logprobs(*flags, *EXACT, tokens=20)) < GPU_NATS


@pytest.mark.parametrize(("mode", "bits"), [("int8", 8.5), ("int4", 4.5), ("fp8", 8.25)])
def test_the_plan_counts_codes_and_scales(model, mode, bits):
    def layer_bytes(*flags):
        sizes = [
            run_json("plan", model("tiny-llama-head-64", hidden=256, layers=n), *flags)["ranks"][0][
                "weights_bytes"
            ]
            for n in (1, 2)
        ]
        return sizes[1] - sizes[0]

    assert layer_bytes("--quantize", mode) / layer_bytes() == pytest.approx(bits / 16, rel=0.02)


@pytest.mark.parametrize("name", ["tiny-llama", "tiny-gpt2"])
@pytest.mark.parametrize("device", ["cpu", "emulated"])
def test_going_through_the_group_changes_nothing(model, name, device):
    flags = (model(name), "--tp", 2, *SMALL_RING, *(emulated_gpu() if device == "emulated" else ()))
    assert distance(logprobs(*flags, "--load-via", "nccl", tokens=8), logprobs(*flags, tokens=8)) == 0
    parts = run_json("plan", *flags, "--load-via", "nccl")["ranks"][1]["workspaces"]
    assert "loading" in [part["name"] for part in parts]


@pytest.mark.parametrize(
    "flags", [(), ("--tp", 8), ("--tp", 3, "--quantize", "int4", "--load-via", "nccl", *SMALL_RING)]
)
@pytest.mark.parametrize("name", ["tiny-llama-tied", "tiny-gpt2", "tiny-phi2", "tiny-qwen3-moe"])
def test_verify_reads_every_weight(model, name, flags):
    report = run_json("verify", model(name), *flags)
    weights = read_weights(model(name))
    assert (report["ok"], report["flaws"], report["tensors"]) == (True, [], len(weights))
    assert report["bytes"] == sum(a.size for a in weights.values()) * (4 if name == "tiny-gpt2" else 2)
    assert report["peak_host_bytes"] > report["staging_bytes"] / 2
    assert "all finite" in run("verify", model(name), *flags).stdout


def spoiled(model, folder, dtype, *values):
    weights = {name: a.astype(dtype) for name, a in read_weights(model("tiny-llama")).items()}
    weights[UP].flat[-len(values) :] = values
    return save(model("tiny-llama"), folder, weights)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_verify_counts_what_is_not_finite(model, tmp_path, dtype):
    folder = spoiled(model, tmp_path / "model", dtype, np.nan, -np.inf, np.inf, 65504)
    file = str(folder / "model.safetensors")
    assert run_json("verify", folder, *SMALL_RING, status=2)["flaws"] == [
        {"file": file, "tensor": UP, "nans": 1, "infinities": 2, "too_large": 0}
    ]
    assert f"{file}: tensor {UP} has 1 NaN and 2 infinite" in error_of(run("verify", folder, status=2))


def test_a_hugging_face_cache_of_links(model, tmp_path):
    (tmp_path / "snapshot").mkdir()
    for number, file in enumerate(model("tiny-llama-tied").iterdir()):
        (tmp_path / f"blob{number}").write_bytes(file.read_bytes())
        (tmp_path / "snapshot" / file.name).symlink_to(f"../blob{number}")
    assert_same_on_cpu(tmp_path / "snapshot", model("tiny-llama-tied"))


@pytest.fixture
def watched(tmp_path):
    library = BUILD / "tests/coordinator/ranks/libwatch_reads.so"
    if not library.exists():
        pytest.skip("a sanitizer's build cannot preload a library")
    return {"LD_PRELOAD": library, "READS_LOG": tmp_path / "reads"}


def reads_of(env):
    """Rows of the bytes that a read of weights gave, and how many reads were under way."""
    return np.loadtxt(env["READS_LOG"], ndmin=2)


@pytest.mark.parametrize("tp", [1, 8])
def test_each_byte_is_read_once_and_a_vision_tower_not_at_all(model, tmp_path, watched, tp):
    source = model("tiny-llama", hidden=512, mlp_width=2048, layers=1)
    weights = read_weights(source)
    tower = {f"vision_tower.{name}": values for name, values in weights.items()}
    folder = save(source, tmp_path / "model", weights | tower)
    used = run_json("verify", folder, "--tp", tp, "--staging", "8MiB", env=watched)["bytes"]
    assert used < 0.6 * (folder / "model.safetensors").stat().st_size
    assert used <= reads_of(watched)[:, 0].sum() <= 1.02 * used


@pytest.mark.parametrize("workers", [1, 3])
def test_reads_at_once_are_as_many_as_asked(model, watched, workers):
    run(
        "verify",
        model("tiny-llama"),
        "--max-parallel-loading-workers",
        workers,
        env=watched | {"READS_AWAITED": workers},
    )
    assert reads_of(watched)[:, 1].max() == workers


@pytest.mark.parametrize(
    "flags", [("verify",), ("run", "--prompt", "a", "--tp", 2), ("serve", "--tp", 2, "--load-via", "nccl")]
)
def test_a_read_error_in_the_middle(model, watched, flags):
    folder = model("tiny-llama")
    message = error_of(
        run(flags[0], folder, *flags[1:], env=watched | {"READS_FAIL_FROM": 200_000}, status=1)
    )
    assert f"cannot read {folder}/model.safetensors at byte" in message
    assert "Input/output error" in message


@pytest.mark.parametrize("mode", ["int8", "int4"])
def test_integer_products_give_a_token_the_same_bits_in_any_step(model, mode):
    ask = ("run", model("tiny-llama-head-64", hidden=544), "--quantize", mode, "--tp", 2, "--ignore-eos")
    ask += ("--temperature", 0, "--logprobs", 1, "--prompt-logprobs", 1)
    decoded = run_json(*ask, "--prompt-token-ids", "7", "--max-tokens", 80)
    tokens = ",".join(map(str, [7, *decoded["token_ids"]]))
    scored = run_json(*ask, "--prompt-token-ids", tokens, "--max-tokens", 0)
    assert scored["prompt_logprobs"][1:] == decoded["logprobs"]
