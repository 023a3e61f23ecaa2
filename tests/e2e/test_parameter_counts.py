"""The planned weights of published models, against the number of parameters that their makers give."""

import json

import pytest
from harness import run_json
from real_shapes import COUNTED_BY_TRANSFORMERS, SHAPES, llama

from tools.models.recipes import PRESETS


def shape(architecture, *dimensions, **keys):
    return llama(*dimensions, positions=4096, dtype="bfloat16") | {"architectures": [architecture], **keys}


TIED = {"tie_word_embeddings": True}
GPT2 = {"n_layer": 12, "n_embd": 768, "n_head": 12, "n_positions": 1024, "vocab_size": 50257}
QWEN3_EXPERTS = {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768}
XVERSE_EXPERTS = {"num_experts": 64, "moe_top_k": 6, "num_shared_experts": 2}
MIXTRAL_EXPERTS = {"num_local_experts": 8, "num_experts_per_tok": 2}
MODELS = {
    "chatglm2-6b": (6_243_584_000, SHAPES["THUDM/chatglm2-6b"]),
    "gemma-3-1b": (999_885_952, SHAPES["google/gemma-3-1b-it"]),
    "gpt2": (124_439_808, {"architectures": ["GPT2LMHeadModel"], **GPT2}),
    "llama-2-7b": (6_738_415_616, SHAPES["meta-llama/Llama-2-7b-hf"]),
    "llama-3.1-8b": (8_030_261_248, SHAPES["meta-llama/Llama-3.1-8B"]),
    "llama-3.1-70b": (70_553_706_496, shape("LlamaForCausalLM", 80, 8192, 64, 8, 28672, 128256)),
    "llama-3.1-405b": (405_853_388_800, shape("LlamaForCausalLM", 126, 16384, 128, 8, 53248, 128256)),
    "mixtral-8x7b": (
        46_702_792_704,
        shape("MixtralForCausalLM", 32, 4096, 32, 8, 14336, 32000, **MIXTRAL_EXPERTS),
    ),
    "phi-2": (2_779_683_840, SHAPES["microsoft/phi-2"]),
    "phi-3-mini-128k": (3_821_079_552, SHAPES["microsoft/Phi-3-mini-128k-instruct"]),
    "qwen2.5-0.5b": (494_032_768, shape("Qwen2ForCausalLM", 24, 896, 14, 2, 4864, 151936, **TIED)),
    "qwen3-0.6b": (
        596_049_920,
        shape("Qwen3ForCausalLM", 28, 1024, 16, 8, 3072, 151936, head_dim=128, **TIED),
    ),
    "qwen3-30b-a3b": (
        30_532_122_624,
        shape("Qwen3MoeForCausalLM", 48, 2048, 32, 4, 6144, 151936, head_dim=128, **QWEN3_EXPERTS),
    ),
    "smollm2-135m": (134_515_008, shape("LlamaForCausalLM", 30, 576, 9, 3, 1536, 49152, **TIED)),
    "xverse-moe-a4.2b": (
        25_778_352_640,
        shape("XverseForCausalLM", 28, 2560, 32, 32, 1728, 100534, **XVERSE_EXPERTS),
    ),
    "xverse-moe-a36b": (255_430_465_536, SHAPES["xverse/XVERSE-MoE-A36B"]),
    **COUNTED_BY_TRANSFORMERS,
}


@pytest.mark.parametrize("name", MODELS)
def test_a_published_model_has_its_parameters(tmp_path, name):
    parameters, config = MODELS[name]
    (tmp_path / "config.json").write_text(json.dumps(config))
    plan = run_json("plan", tmp_path, "--gpus", "1000GiB", env={"PLIMSOLL_DEVICE": None})
    stored_bytes = 2 * parameters
    # Norms, biases and routers are held in fp32.
    assert stored_bytes <= plan["ranks"][0]["weights_bytes"] <= 1.001 * stored_bytes + 2**19


def test_gpt_oss_keeps_its_experts_in_mxfp4(tmp_path):
    parameters, config = MODELS["gpt-oss-120b"]
    config = config | {"quantization_config": PRESETS["gpt-oss-120b"].keys["quantization_config"]}
    (tmp_path / "config.json").write_text(json.dumps(config))
    plan = run_json("plan", tmp_path, "--gpus", "H100-80GB", env={"PLIMSOLL_DEVICE": None})
    in_experts = 36 * 128 * 3 * 2880 * 2880
    stored_bytes = in_experts * 17 // 32 + 2 * (parameters - in_experts)
    widened_bytes = 2 * 36 * 128 * 4 * 2880  # the routers and the experts' biases are held in fp32
    assert 1 <= (plan["ranks"][0]["weights_bytes"] - widened_bytes) / stored_bytes <= 1.002
