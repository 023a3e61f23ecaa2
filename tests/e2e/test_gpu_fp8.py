"""Fp8 weights on the emulated GPU: they are read where they lie, multiplied in fp8 above 16 rows, and the
inputs are rounded by the kernels that make them."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np
import packing
import pytest
from gpu_log import decode_steps, distance, events_in, prompt_of
from harness import emulated_gpu, run, run_json, slow
from twins import assert_close_on_gpu, save

from tools.models.make_gguf import read_weights
from tools.models.recipes import PRESETS

LLAMA = replace(PRESETS["tiny-llama"], hidden=256, heads=2, kv_heads=1, head_size=128, mlp_width=384)
LAYER_WEIGHTS = 256 * (2 * (2 + 1) * 128 + 3 * 384)
SCHEMES = {
    "rows": packing.SCHEMES["ct-fp8"],
    "blocks": packing.Scheme("fp8", bits=8, group=128, rows=128),
    "tensors": packing.SCHEMES["fp8-per-tensor"],  # Q, K and V have three scales, and the inputs one each
}
LIBRARY = {"PLIMSOLL_GPU_KERNELS": "cublaslt-fp8"}
OURS = {"PLIMSOLL_GPU_KERNELS": "baseline"}
ADA = {"EMULATED_GPU_CAPABILITY": "8.9"}
OLD_LIBRARY = {"EMULATED_GPU_FAULTS": "old-cublaslt"}


@pytest.fixture
def fp8(model, tmp_path):
    """fp8("blocks"): a checkpoint in a published layout. With twin=True, its weights in float32."""

    def make(scales, recipe=LLAMA, twin=False, **changes):
        scheme, source = SCHEMES[scales], model(recipe, **changes)
        arrays = {}
        for key, values in read_weights(source).items():
            if not re.search(r"(_proj|fc\d|dense)\.weight$", key):
                arrays[key] = values
                continue
            q = packing.quantise(scheme, values)
            parts = {"weight": q.values} if twin else packing.pack(scheme, q)
            arrays |= {key.removesuffix("weight") + suffix: a for suffix, a in parts.items()}
        config = {} if twin else {"quantization_config": packing.quantization_config(scheme)}
        return save(source, tmp_path / f"fp8-{len(list(tmp_path.glob('fp8-*')))}", arrays, **config)

    return make


def kind_of(name):
    return re.search(r"\w+_kernel|cublasLtMatmul|$", name).group() or name


def one_layer(served, folders, measure, *flags, **options):
    """What a second layer adds to `measure`, which counts something in the events."""
    first, second = (measure(served(folder, *flags, **options)[1]) for folder in folders)
    return second - first


def decode_launches(events):
    return Counter(kind_of(name) for *_, name in decode_steps(events)[-2])


DECODE = {"prompt_token_ids": prompt_of(3), "temperature": 1, "max_tokens": 4}


@pytest.mark.parametrize(
    ("scales", "streams", "env", "launches", "roundings"),
    [
        ("rows", 16, {}, 7, 0),
        ("rows", 24, OURS, 8, 1),  # our gate product cannot see a whole row
        ("rows", 24, LIBRARY, 9, 0),  # QKV and the gate product are finished apart
        ("blocks", 24, LIBRARY, 9, 0),
        slow("blocks", 24, OURS, 8, 1),
        ("rows", 24, LIBRARY | ADA, 11, 0),  # all four are, to apply the scales
    ],
)
def test_launches_in_a_layer(fp8, served, scales, streams, env, launches, roundings):
    folders = [fp8(scales, layers=layers) for layers in (1, 2)]
    added = one_layer(served, folders, decode_launches, env=env, n=streams, **DECODE)
    assert (added.total(), added["narrow_kernel"]) == (launches, roundings), added
    assert added["cublasLtMatmul"] == (4 if LIBRARY.items() <= env.items() else 0)


def bytes_and_copies(events):
    read = sum(size for event, size, _ in events if event == "kernel")
    copies = sum(event == "call" and name.startswith("cudaMemcpy") for event, _, name in events)
    return np.array([read, copies, sum(event == "product" for event, *_ in events)])


@pytest.mark.parametrize("scales", ["rows", "blocks"])
@pytest.mark.parametrize(("tokens", "env"), [(20, OURS), (20, LIBRARY), slow(300, LIBRARY)])
def test_no_step_copies_or_repacks_the_weights(fp8, served, scales, tokens, env):
    """Our kernels read the weights once if they multiply them, and not at all if cuBLASLt does."""
    folders = [fp8(scales, layers=layers, hidden=1024) for layers in (1, 2)]
    request = {"prompt_token_ids": prompt_of(tokens), "max_tokens": 1}
    read, copies, products = one_layer(
        served, folders, bytes_and_copies, env=env | {"EMULATED_GPU_TRAFFIC": 1}, **request
    )
    # For each row, two norms read a gain, the residual and the delta, and cuBLASLt's sums get their biases.
    activations = tokens * (2 * 10 * 1024 + (0 if env is OURS else (2 + 4) * (512 + 768)))
    share = (read - activations) / (4 * LAYER_WEIGHTS)
    print(f"beside the activations, kernels read {share:.3f} of the weights' bytes")
    assert (copies, products) == (0, 0 if env is OURS else 4)
    assert 0.9 <= share <= 1.1 if env is OURS else share < 0.5


def test_the_plan_has_room_for_rounded_inputs_and_no_more(fp8):
    def total(*flags):
        limits = ("--max-num-batched-tokens", 32, "--max-num-seqs", 4, "--max-model-len", 64)
        return run_json("plan", folder, *emulated_gpu(), "--tp", 1, *limits, *flags)["ranks"][0][
            "total_bytes"
        ]

    folder = fp8("blocks")
    assert 32 * 384 <= total() - total("--no-fp8-activations") <= 2 * 32 * 384


def scores(served, folder, *flags, env=None):
    request = {"prompt_token_ids": prompt_of(100), "max_tokens": 1, "prompt_logprobs": 0}
    (choice,), events = served(folder, *flags, env=env, **request)
    return choice.prompt_logprobs[1:], events


@pytest.mark.parametrize(
    ("scales", "recipe"),
    [
        ("rows", LLAMA),
        ("blocks", LLAMA),
        slow("tensors", LLAMA),
        slow("rows", PRESETS["tiny-qwen3"]),
        ("rows", PRESETS["tiny-phi2"]),  # attention and the MLP read one norm
    ],
    ids=lambda each: getattr(each, "family", each),
)
def test_rounded_inputs_cost_no_more_than_rounded_weights(model, fp8, served, scales, recipe):
    folder = fp8(scales, recipe)
    dense, _ = scores(served, model(recipe))
    wide, events = scores(served, folder, "--no-fp8-activations")
    assert not [name for *_, name in events if kind_of(name) in ("narrow_kernel", "activate_kernel")]
    for env in (OURS, LIBRARY):
        narrow, _ = scores(served, folder, env=env)
        print(f"inputs {distance(narrow, wide):.4f}, weights {distance(wide, dense):.4f} nats")
        # Inputs lose what weights have lost, and so may add as much error again.
        assert 0.2 < distance(narrow, wide) / distance(wide, dense) <= 1.5


def test_cards_without_fp8_keep_their_inputs_wide(fp8, served):
    folder = fp8("rows")
    ampere = OURS | {"EMULATED_GPU_CAPABILITY": "8.6"}
    assert (
        scores(served, folder, env=ampere)[0] == scores(served, folder, "--no-fp8-activations", env=ampere)[0]
    )


@pytest.mark.parametrize("env", [ADA, OLD_LIBRARY], ids=["ada", "old-library"])
def test_without_scale_modes_the_library_still_takes_row_scales(fp8, tmp_path, env):
    def start(scales):
        log = tmp_path / f"{scales}.log"
        prompt = ",".join(map(str, prompt_of(40)))
        flags = (
            "--prompt-token-ids",
            prompt,
            "--max-tokens",
            1,
            *emulated_gpu(),
            "--tp",
            1,
            "--max-model-len",
            64,
        )
        said = run("run", fp8(scales, layers=1), *flags, env=env | {"EMULATED_GPU_LOG": log}).stderr
        work = [kind_of(name) for event, _, name in events_in(log) if event in ("kernel", "product")]
        step = work[len(work) - work[::-1].index("embed_kernel") :]
        return step.count("cublasLtMatmul"), "block scales only from version 12.9" in said

    assert start("rows") == (4, False)
    assert start("blocks") == (0, True)


def test_a_start_plans_only_the_products_that_the_model_has(model, fp8, tmp_path):
    def planned(folder):
        log = tmp_path / "gpu.log"
        log.unlink(missing_ok=True)
        limits = ("--max-num-batched-tokens", 64, "--max-num-seqs", 1, "--max-model-len", 64)
        flags = ("--prompt", "a", "--max-tokens", 1, *emulated_gpu(), "--tp", 1, *limits)
        run("run", folder, *flags, env={"EMULATED_GPU_LOG": log})
        return sum(name == "cublasLtMatmulAlgoGetHeuristic" for *_, name in events_in(log))

    # Each of four matrices has one more bucket, of 32 rows.
    assert planned(fp8("rows")) == planned(fp8("blocks")) == planned(model(LLAMA)) + 4


def test_every_rank_gets_whole_blocks(fp8, served):
    """An even cut of 1,408 columns would start the second rank in the middle of a block."""
    folder = fp8("blocks", layers=1, kv_heads=2, mlp_width=1408)
    (one, _), (two, events) = (scores(served, folder, "--tp", ranks, env=LIBRARY) for ranks in (1, 2))
    wide, _ = scores(served, folder, "--no-fp8-activations")
    assert distance(two, one) < distance(one, wide)
    # Rank 0's gate product, in a bucket of 112 rows
    assert 112 * 2 * 768 * 2 in [size for event, size, _ in events if event == "product"]


@pytest.mark.parametrize("ranks", [1, 2])
def test_quantising_on_a_gpu_gives_each_row_one_scale(model, fp8, ranks):
    flags = ("--quantize", "fp8", "--tp", ranks, "--staging", "128KiB")
    recipe = replace(LLAMA, dtype="float32")  # 16-bit weights often lie halfway between two codes
    assert_close_on_gpu(model(recipe), fp8("rows", recipe, twin=True), *flags)
