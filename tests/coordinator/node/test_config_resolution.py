"""Settings that transformers resolves in ways that config.json does not show.

Each expected value is what tools/published/check_files.py found transformers 5.27.1 to make of that file.
"""

import json
from pathlib import Path

import pytest

from tools.paths import BUILD
from tools.published import ours
from tools.published.verdicts import Refusal

SHAPE = {
    "num_hidden_layers": 2,
    "hidden_size": 64,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "intermediate_size": 96,
    "vocab_size": 320,
}
LLAMA = {"model_type": "llama", **SHAPE}
GEMMA3 = {"model_type": "gemma3", "text_config": SHAPE}
PHI3 = {"model_type": "phi3", "max_position_embeddings": 131072, **SHAPE}
LONGROPE = {"type": "longrope", "short_factor": [1.1] * 8, "long_factor": [2.0] * 8}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 1024}


@pytest.fixture
def settings(tmp_path: Path):
    def settings(config):
        (tmp_path / "config.json").write_text(json.dumps(config))
        return ours.part(ours.probe(BUILD / "tests/coordinator/node/model_probe", tmp_path, {}), "settings")

    return settings


SAME_MODELS = {
    "a trainer's wrapper": (LLAMA | {"architectures": ["FSDPLlamaForCausalLM"]}, LLAMA),
    "the type over the architecture": (LLAMA | {"architectures": ["MistralForCausalLM"]}, LLAMA),
    "Gemma 3 saved as text": (GEMMA3 | {"architectures": ["Gemma3ForCausalLM"]}, GEMMA3),
    "Gemma 3's text saved as all": (
        SHAPE | {"model_type": "gemma3_text", "architectures": ["Gemma3ForConditionalGeneration"]},
        GEMMA3,
    ),
    "Gemma 3's default shape": (
        GEMMA3 | {"text_config": {}},
        GEMMA3 | {"text_config": {"num_hidden_layers": 26, "hidden_size": 2304, "intermediate_size": 9216}},
    ),
    "dynamic scaling": (LLAMA | {"rope_scaling": {"type": "dynamic", "factor": 2.0}}, LLAMA),
    "a share that Llama does not read": (LLAMA | {"partial_rotary_factor": 0.25}, LLAMA),
    "YaRN's unset betas": (
        LLAMA | {"rope_scaling": YARN | {"beta_fast": 0, "beta_slow": None}},
        LLAMA | {"rope_scaling": YARN},
    ),
    "Mixtral's alias": (
        LLAMA | {"model_type": "mixtral", "num_experts": 4},
        LLAMA | {"model_type": "mixtral", "num_local_experts": 4},
    ),
    "GPT-2's aliases": (
        SHAPE | {"model_type": "gpt2", "n_positions": 256, "max_position_embeddings": 128},
        {
            "model_type": "gpt2",
            "n_layer": 2,
            "n_embd": 64,
            "n_head": 4,
            "n_positions": 128,
            "vocab_size": 320,
        },
    ),
    "other names": (
        LLAMA | {"hidden_act": "gelu_python", "torch_dtype": "half"},
        LLAMA | {"hidden_act": "gelu", "torch_dtype": "float16"},
    ),
    "the usual files": (LLAMA | {"transformers_weights": "model.safetensors", "per_layer_config": {}}, LLAMA),
}


@pytest.mark.parametrize("name", SAME_MODELS)
def test_two_files_mean_the_same(settings, name):
    odd, usual = map(settings, SAME_MODELS[name])
    assert not isinstance(usual, Refusal)
    assert odd == usual


@pytest.mark.parametrize(
    ("config", "key", "value"),
    [
        (PHI3 | {"rope_scaling": LONGROPE}, "rotary_magnitude", 1.1902381),
        (
            PHI3 | {"rope_scaling": LONGROPE | {"original_max_position_embeddings": 8192}},
            "rotary_magnitude",
            1.1902381,
        ),
        (PHI3 | {"partial_rotary_factor": 0.25}, "frequencies", [1, 0.01]),
        (
            GEMMA3 | {"text_config": SHAPE | {"quantization_config": {"quant_method": "fp8"}}},
            "quantization",
            "fp8",
        ),
    ],
)
def test_a_setting_has_transformers_value(settings, config, key, value):
    assert settings(config)[key] == pytest.approx(value)


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"architectures": ["LlamaForSequenceClassification"]}, "LlamaForSequenceClassification"),
        ({"architectures": ["OwnLlamaForCausalLM"], "auto_map": {"AutoModel": "own.Own"}}, "OwnLlama"),
        ({"per_layer_config": {"1": {"intermediate_size": 32}}}, "per_layer_config"),
        ({"transformers_weights": "tuned.safetensors"}, "transformers_weights"),
        ({"configuration_files": ["config.5.0.0.json"]}, "configuration_files"),
        ({"quantization_config": {"load_in_4bit": True}}, 'without "quant_method"'),
        ({"model_type": "gemma3"}, "text_config"),
    ],
)
def test_what_would_change_the_model_is_refused_by_name(settings, keys, named):
    message = settings(LLAMA | keys).message
    assert named in message
    assert "config.json" in message
