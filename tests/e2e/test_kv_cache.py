"""The fp8 KV cache: its flags, a checkpoint's scales in each published naming, and its rounding.

The oracle is a Llama in numpy, whose cache is rounded by ml_dtypes as vLLM documents it: an element is stored
as x / scale in E4M3, and read as that times the scale.
"""

import json
import os
import random
import signal
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from harness import emulated_gpu, error_of, run, run_json
from twins import EXACT, distance, logprobs, save

from tools.models.make_gguf import read_weights
from tools.models.recipes import Recipe
from tools.process import wait_for

LLAMA = Recipe("llama", layers=2, hidden=64, heads=6, kv_heads=3, head_size=16, mlp_width=128)
FP8_KV = ("--kv-cache-dtype", "fp8")
SCHEME = {"num_bits": 8, "type": "float", "strategy": "tensor", "dynamic": False, "symmetric": True}
# On the CPU in float32, only an element that falls on the other side of a rounding boundary can differ.
SAME_NATS = 1e-3
OTHER_NATS = 0.02  # the least that rounding to other codes changes


def declaring(**changes):
    """What llm-compressor writes when it has calibrated the cache and left the weights alone."""
    config = {"quant_method": "compressed-tensors", "format": "dense", "config_groups": {}}
    return {"quantization_config": config | {"kv_cache_scheme": SCHEME | changes}}


def in_fp8(heads, scales):
    """`heads` is [heads, tokens, size]. Without scales, each token's head has its own."""
    own = np.abs(heads).max(-1, keepdims=True) / 448
    scales = own if scales is None else np.reshape(scales, (-1, 1, 1))
    assert (scales >= own).all(), "the test's scales would clip"
    return (heads / scales).astype(ml_dtypes.float8_e4m3fn).astype(np.float64) * scales


def oracle(folder, scales_of=lambda layer, kind: None, tokens=40):
    """What twins.logprobs gives."""
    weights = {name: values.astype(np.float64) for name, values in read_weights(folder).items()}
    config = json.loads((folder / "config.json").read_text())
    prompt = random.Random(5).choices(range(320), k=tokens + 1)
    size, half = LLAMA.head_size, LLAMA.head_size // 2
    angles = np.outer(range(len(prompt)), LLAMA.rope_theta ** (-np.arange(half) / half))

    def norm(x, name):
        return (
            x / np.sqrt((x * x).mean(-1, keepdims=True) + config["rms_norm_eps"]) * weights[name + ".weight"]
        )

    def rotate(x):
        turned = (x[..., :half] + 1j * x[..., half:]) * np.exp(1j * angles)
        return np.concatenate([turned.real, turned.imag], -1)

    def log_softmax(x):
        return x - np.logaddexp.reduce(x, -1, keepdims=True)

    x = weights["model.embed_tokens.weight"][prompt]
    for layer in range(LLAMA.layers):
        at = f"model.layers.{layer}."
        normed = norm(x, at + "input_layernorm")
        q, k, v = (
            (normed @ weights[f"{at}self_attn.{kind}_proj.weight"].T).reshape(len(x), -1, size).swapaxes(0, 1)
            for kind in "qkv"
        )
        k, v = (
            in_fp8(heads, scales_of(layer, kind)).repeat(LLAMA.heads // LLAMA.kv_heads, 0)
            for kind, heads in (("k", rotate(k)), ("v", v))
        )
        scores = np.where(np.tri(len(x)), rotate(q) @ k.swapaxes(1, 2) / np.sqrt(size), -np.inf)
        mixed = (np.exp(log_softmax(scores)) @ v).swapaxes(0, 1).reshape(len(x), -1)
        x = x + mixed @ weights[at + "self_attn.o_proj.weight"].T
        normed = norm(x, at + "post_attention_layernorm")
        gate, up = (normed @ weights[f"{at}mlp.{name}_proj.weight"].T for name in ("gate", "up"))
        x = x + (gate / (1 + np.exp(-gate)) * up) @ weights[at + "mlp.down_proj.weight"].T
    rows = log_softmax(norm(x, "model.norm") @ weights["lm_head.weight"].T)
    return np.array(
        [[row[token], *np.sort(row)[:-4:-1]] for row, token in zip(rows, prompt[1:], strict=False)]
    )


def one_scale(layer, kind):
    return 0.031 + 0.004 * layer + 0.011 * (kind == "v")


def shared_scale(layer, _):
    return one_scale(layer, "k")


def head_scales(layer, kind):
    return one_scale(layer, kind) * np.array([1, 1.21, 1.53])


@pytest.fixture
def calibrated(model, tmp_path):
    """calibrated("self_attn.{}_scale", scales_of, shape, **config): a checkpoint with those scales."""

    def make(name="self_attn.{}_scale", scales_of=one_scale, shape=(), source=None, **config):
        source = source or model(LLAMA)
        scales = {
            f"model.layers.{layer}." + name.replace("{}", kind): np.float32(scales_of(layer, kind)).reshape(
                shape
            )
            for layer in range(LLAMA.layers)
            for kind in "kv"
        }
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        return save(source, folder, read_weights(source) | scales, **config)

    return make


@pytest.mark.parametrize("isa", ["portable", None])
def test_without_scales_each_token_has_its_own(model, isa):
    ours = logprobs(model(LLAMA), *EXACT, *FP8_KV, env={"PLIMSOLL_CPU_ISA": isa})
    assert distance(ours, oracle(model(LLAMA))) <= SAME_NATS
    assert distance(ours, logprobs(model(LLAMA), *EXACT)) >= OTHER_NATS


@pytest.mark.parametrize(
    ("name", "scales_of", "shape", "config", "ranks"),
    [
        pytest.param("self_attn.{}_scale", one_scale, (), {}, 1, id="AutoFP8"),
        pytest.param("self_attn.kv_scale", shared_scale, (), {}, 2, id="early AutoFP8"),
        pytest.param("self_attn.{}_scale", one_scale, (1,), declaring(), 2, id="llm-compressor"),
        pytest.param("self_attn.{}_proj.output_scale", one_scale, (1,), declaring(), 1, id="its first form"),
        pytest.param("self_attn.{}_proj.{}_scale", one_scale, (), {}, 3, id="ModelOpt"),
        pytest.param("self_attn.qkv_proj.{}_scale", one_scale, (), {}, 1, id="ModelOpt, fused"),
        pytest.param("self_attn.attn.{}_scale", head_scales, (3,), {}, 2, id="vLLM"),
        *(
            pytest.param("self_attn.{}_scale", head_scales, (3, 1, 1), declaring(strategy="attn_head"), ranks)
            for ranks in (1, 2, 7)  # with 7, ranks share a KV head, and one has none
        ),
    ],
)
def test_a_checkpoints_scales_are_used(model, calibrated, name, scales_of, shape, config, ranks):
    ours = logprobs(calibrated(name, scales_of, shape, **config), *EXACT, *FP8_KV, "--tp", ranks)
    assert distance(ours, oracle(model(LLAMA), scales_of)) <= SAME_NATS
    assert distance(ours, oracle(model(LLAMA))) >= OTHER_NATS


@pytest.mark.parametrize("load_via", ["ring", "nccl"])
def test_each_reaches_its_own_head_on_a_gpu(model, calibrated, tmp_path, load_via):
    """In 16 bits some elements take the next code, so the oracle cannot judge a GPU, and kernels/check does.
    Here only the last KV head is heard, which is on the second rank."""
    arrays = read_weights(model(LLAMA))
    for name in [name for name in arrays if "o_proj" in name]:
        arrays[name][:, : -2 * LLAMA.head_size] = 0
    source = save(model(LLAMA), tmp_path / "last head", arrays)

    def on_gpu(**scales):
        folder = calibrated(
            scales_of=lambda _, kind: scales[kind], shape=np.shape(scales["k"]), source=source, **declaring()
        )
        return logprobs(folder, *emulated_gpu(), "--tp", 2, "--load-via", load_via, tokens=20)

    same = on_gpu(k=0.03, v=0.05)
    assert distance(same, on_gpu(k=[0.04, 0.05, 0.03], v=[0.03, 0.04, 0.05])) == 0
    assert distance(same, on_gpu(k=[0.03, 0.03, 0.04], v=[0.05] * 3)) >= OTHER_NATS
    assert distance(same, on_gpu(k=[0.03] * 3, v=[0.05, 0.05, 0.04])) >= OTHER_NATS


@pytest.mark.parametrize("scale", [1e-6, 1e9])
def test_a_scale_that_would_clip_or_flush_gives_way(model, calibrated, scale):
    folder = calibrated(scales_of=lambda *_: scale)
    assert distance(logprobs(folder, *EXACT, *FP8_KV), logprobs(model(LLAMA), *EXACT, *FP8_KV)) == 0


@pytest.mark.parametrize("gain", [2.0**-20, 2.0**20])
def test_keys_and_values_far_outside_fp8s_range_lose_nothing(model, tmp_path, gain):
    gains = {"k_proj": gain, "q_proj": 1 / gain, "v_proj": gain, "o_proj": 1 / gain}
    arrays = {name: w * gains.get(name.split(".")[-2], 1) for name, w in read_weights(model(LLAMA)).items()}
    folder = save(model(LLAMA), tmp_path / "gained", arrays)
    assert distance(logprobs(folder, *EXACT, *FP8_KV), logprobs(model(LLAMA), *EXACT, *FP8_KV)) == 0


@pytest.mark.parametrize("cache", ["float32", "int8"])
def test_no_other_cache_reads_them(model, calibrated, cache):
    folder, flags = calibrated(scales_of=lambda *_: 0, **declaring()), (*EXACT, "--kv-cache-dtype", cache)
    assert distance(logprobs(folder, *flags), logprobs(model(LLAMA), *flags)) == 0


def test_scales_for_another_kind_of_cache_are_not_fp8s(model, calibrated):
    folder = calibrated(**declaring(type="int"))
    assert distance(logprobs(folder, *EXACT, *FP8_KV), logprobs(model(LLAMA), *EXACT, *FP8_KV)) == 0


def test_an_output_scale_is_the_caches_only_if_it_is_declared(model, calibrated):
    folder = calibrated("self_attn.{}_proj.output_scale", quantization_config={"quant_method": "fp8"})
    assert distance(logprobs(folder, *EXACT, *FP8_KV), logprobs(model(LLAMA), *EXACT, *FP8_KV)) == 0


@pytest.mark.parametrize(
    ("config", "flag", "cache"),
    [
        ({}, "auto", "bfloat16"),
        ({}, "fp8_e4m3", "fp8"),
        (declaring(), "auto", "fp8"),
        (declaring(dynamic=True), "auto", "fp8"),
        (declaring(), "bfloat16", "bfloat16"),
        (declaring(), "int8", "int8"),
        (declaring(type="int"), "int8", "int8"),
    ],
)
def test_auto_follows_what_the_checkpoint_declares(calibrated, config, flag, cache):
    config_alone = calibrated(**config) / "config.json"
    plan = run_json("plan", config_alone, "--kv-cache-dtype", flag)
    assert (plan["kv_cache_dtype"], plan["quantization"]) == (cache, "")


def test_the_plan_needs_only_the_config(calibrated):
    folder = calibrated(scales_of=head_scales, shape=(3, 1, 1), **declaring(strategy="attn_head"))
    flags = ("--device", "cuda", "--gpus", "2xH100", "--dtype", "bfloat16")
    assert (
        run_json("plan", folder, *flags)["ranks"] == run_json("plan", folder / "config.json", *flags)["ranks"]
    )


@pytest.mark.parametrize(
    ("config", "flag", "message"),
    [
        ({}, "fp8_e5m2", "--kv-cache-dtype fp8_e5m2 is not supported; use fp8"),
        ({}, "float16", "is float16, but the weights are in bfloat16"),
        (declaring(type="int"), "auto", "choose a cache with --kv-cache-dtype bfloat16, int8 or fp8"),
        (declaring(num_bits=4), "auto", '"kv_cache_scheme" is not symmetric fp8'),
        (declaring(strategy="group"), "auto", '"kv_cache_scheme" is not symmetric fp8'),
    ],
)
def test_other_caches_are_refused(calibrated, config, flag, message):
    config_alone = calibrated(**config) / "config.json"
    assert message in error_of(run("plan", config_alone, "--kv-cache-dtype", flag, status=2))


@pytest.mark.parametrize("command", [("run", "--prompt", "Hello"), ("verify",)])
@pytest.mark.parametrize(
    ("scales", "shape", "message"),
    [
        (0, (), "has 1 zero or negative among its values; calibrate the checkpoint again"),
        ([1, -1, -1], (3,), "has 2 zero or negative"),
        (np.nan, (1,), "has 1 NaN among its values; calibrate"),
        ([np.inf, 0, 1], (3, 1, 1), "has 1 infinite and 1 zero or negative"),
        ([1, 1], (2,), "is neither one scale for the KV cache nor one for each of the 3 KV heads"),
        ([1] * 6, (3, 2), "is neither one scale"),
        ([], (0,), "is neither one scale"),
    ],
)
def test_bad_scales_are_named(calibrated, command, scales, shape, message):
    folder = calibrated(scales_of=lambda *_: scales, shape=shape, **declaring())
    error = error_of(run(command[0], folder, *command[1:], status=2))
    assert "tensor model.layers.0.self_attn.k_scale " + message in error


def test_a_scale_in_a_place_that_is_not_known_is_refused(calibrated):
    folder = calibrated("self_attn.o_proj.{}_scale", **declaring())
    assert "o_proj.k_scale, which config.json does not describe" in error_of(run("verify", folder, status=2))


def test_gpt2_has_them_under_its_own_name_and_a_layer_may_lack_them(model, tmp_path):
    source = model(
        replace(LLAMA, family="gpt2", kv_heads=4, heads=4, max_positions=128, activation="gelu_new")
    )
    scales = {f"transformer.h.1.attn.{kind}_scale": np.float32([0.05]) for kind in "kv"}
    folder = save(source, tmp_path / "gpt2", read_weights(source) | scales)
    assert 0 < distance(logprobs(folder, *EXACT, *FP8_KV), logprobs(source, *EXACT, *FP8_KV)) < 1


@pytest.mark.parametrize("cache", ["int8", "fp8"])
def test_decode_reads_each_8_bit_page_once(model, serve, tmp_path, cache):
    layers, kv_heads, size, context, log = 2, 2, 128, 300, tmp_path / "gpu.log"
    folder = model(replace(LLAMA, layers=layers, heads=8, kv_heads=kv_heads, head_size=size))
    flags = ("--tp", 1, "--kv-cache-dtype", cache, "--max-model-len", 512, "--max-num-seqs", 1)
    server = serve(folder, *emulated_gpu(), *flags, env={"EMULATED_GPU_LOG": log, "EMULATED_GPU_TRAFFIC": 1})
    server.generate(prompt_token_ids=[7] * (context - 5), max_tokens=6, ignore_eos=True)
    lines = [line.split("\t") for line in log.read_text().splitlines()]
    read = [int(n) for _, _, event, n, name in lines if event == "kernel" and "decode_attention" in name]
    least = context * 2 * kv_heads * (size + 4)
    assert all(0.98 * least <= one <= 1.03 * least for one in read[-layers:]), (read[-layers:], least)


def test_a_restarted_rank_has_the_scales_again(calibrated, serve):
    folder = calibrated(scales_of=head_scales, shape=(3, 1, 1), **declaring())
    server = serve(folder, "--tp", 2)

    def scored():
        (choice,) = server.generate(prompt_token_ids=[*range(40)], max_tokens=8, temperature=0, logprobs=0)
        return [token.logprob for token in choice.logprobs]

    assert server.memory().kv_cache_dtype == "fp8"
    before = scored()
    os.kill(server.pids()[-1], signal.SIGKILL)
    wait_for(lambda: "restart 1 of" in server.stderr, "the restart")
    server.wait_until_ready()
    assert scored() == before and len(before) == 8
