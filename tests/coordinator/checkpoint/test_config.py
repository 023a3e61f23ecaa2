"""config.json: its spellings, its defaults, and what is refused."""

import json
import random

import pytest
from inspector import BAD_INPUT, inspect

LLAMA = {
    "architectures": ["LlamaForCausalLM"],
    "num_hidden_layers": 2,
    "hidden_size": 16,
    "num_attention_heads": 4,
    "intermediate_size": 48,
    "vocab_size": 100,
}
GPT2 = {"model_type": "gpt2", "n_layer": 12, "n_embd": 768, "n_head": 12, "vocab_size": 50257}
LLAMA3 = {"factor": 8, "low_freq_factor": 1, "high_freq_factor": 4, "original_max_position_embeddings": 8192}


@pytest.fixture
def read(tmp_path):
    def read(config: dict | bytes):
        text = config if isinstance(config, bytes) else json.dumps(config).encode()
        (tmp_path / "config.json").write_bytes(text)
        return inspect(tmp_path, "config")

    return read


def test_llama_defaults_are_those_of_transformers(read):
    model = read(LLAMA | {"num_key_value_heads": None, "rope_scaling": None}).found["model"]
    assert (model["kv_heads"], model["head_size"], model["max_positions"]) == (4, 4, 2048)
    assert (model["activation"], model["tied_head"]) == ("silu", False)
    assert model["norm_epsilon"] == pytest.approx(1e-6)
    assert model["frequencies"] == pytest.approx([1, 0.01])


def test_gpt2_has_its_published_size(read):
    model = read(GPT2).found["model"]
    assert (model["parameters"], model["activation"], model["frequencies"]) == (124_439_808, "gelu_tanh", [])


def test_llama_3_8b_has_its_published_size(read):
    shape = {"num_hidden_layers": 32, "hidden_size": 4096, "intermediate_size": 14336, "vocab_size": 128256}
    heads = {"num_attention_heads": 32, "num_key_value_heads": 8}
    assert read(LLAMA | shape | heads).found["model"]["parameters"] == 8_030_261_248


@pytest.mark.parametrize(
    ("keys", "frequency"),
    [
        ({"rope_theta": 500000}, 0.00141421),
        ({"rope_parameters": {"rope_theta": 500000.0}}, 0.00141421),
        ({"rope_theta": 10000, "rope_parameters": {"rope_theta": 5e5, "rope_type": "default"}}, 0.00141421),
        ({"rope_theta": 500000, "rope_scaling": {"type": "llama3", **LLAMA3}}, 0.000524846),
        ({"rope_theta": 500000, "rope_scaling": {"rope_type": "llama3", **LLAMA3}}, 0.000524846),
        ({"rope_parameters": {"rope_theta": 500000, "type": "llama3", **LLAMA3}}, 0.000524846),
        ({"rope_parameters": {"rope_theta": 500000, "rope_type": "llama3", **LLAMA3}}, 0.000524846),
        ({"rope_scaling": {"type": "linear", "factor": 4}}, 0.0025),
    ],
)
def test_rope_spellings(read, keys, frequency):
    assert read(LLAMA | keys).found["model"]["frequencies"][1] == pytest.approx(frequency, rel=1e-5)


@pytest.mark.parametrize(
    ("keys", "dtype"),
    [
        ({}, "auto"),
        ({"torch_dtype": "float16"}, "float16"),
        ({"dtype": "bfloat16", "torch_dtype": "float32"}, "bfloat16"),
    ],
)
def test_dtype_spellings(read, keys, dtype):
    assert read(LLAMA | keys).found["dtype"] == dtype


@pytest.mark.parametrize(
    ("base", "architecture", "family"), [(LLAMA, "LLaMAForCausalLM", "llama"), (GPT2, "GPT2Model", "gpt2")]
)
def test_older_architecture_names(read, base, architecture, family):
    assert read(base | {"architectures": [architecture]}).found["family"] == family


@pytest.mark.parametrize(
    ("in_config", "in_generation_config", "expected"),
    [([2, 7, 9], None, [2, 7, 9]), (None, [2, 7, 9], [2, 7, 9]), (7, [2, 9], [2, 9]), (-1, 100, [])],
)
def test_end_tokens_come_from_the_newer_file_that_names_any(
    read, tmp_path, in_config, in_generation_config, expected
):
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": in_generation_config}))
    assert read(LLAMA | {"eos_token_id": in_config}).found["end_tokens"] == expected


def test_a_damaged_generation_config_is_not_passed_over(read, tmp_path):
    (tmp_path / "generation_config.json").write_text('{"eos_token_id": [2,')
    read(LLAMA).assert_refused("generation_config.json", "not valid JSON")


def test_a_config_under_another_name_stands_alone(tmp_path):
    (tmp_path / "generation_config.json").write_text('{"eos_token_id": 5}')
    (tmp_path / "70b.json").write_text(json.dumps(LLAMA))
    assert inspect(tmp_path / "70b.json", "config").found["end_tokens"] == []
    inspect(tmp_path / "70b.json").assert_refused("is a file", "folder")


def test_files_saved_on_windows(read):
    text = json.dumps(LLAMA | {"_name_or_path": "modèle 🦙"}, ensure_ascii=False, indent=1)
    assert read(text.replace("\n", "\r\n").encode("utf-8-sig")).found == read(LLAMA).found


@pytest.mark.parametrize(
    ("encoding", "line"), [("utf-16", 1), ("utf-16-le", 1), ("utf-16-be", 1), ("cp1252", 2)]
)
def test_a_file_that_is_not_utf8_is_refused(read, encoding, line):
    text = json.dumps({"_name_or_path": "modèle"} | LLAMA, ensure_ascii=False, indent=1)
    read(text.encode(encoding)).assert_refused(
        f"config.json is not UTF-8 text at line {line}", "save it as UTF-8"
    )


def test_what_python_writes_is_read(read):
    odd = {"limits": [float("inf"), float("nan")], "note": 'a "NaN"', "hidden_size": 16.0}
    assert read(LLAMA | odd).found == read(LLAMA).found
    read(LLAMA | {"rope_theta": float("nan")}).assert_refused('"rope_theta" must be a number')


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (LLAMA | {"architectures": ["MambaForCausalLM"]}, ["MambaForCausalLM", "LlamaForCausalLM"]),
        (GPT2 | {"architectures": ["GPT2ForTokenClassification"]}, ["GPT2ForTokenClassification"]),
        (GPT2 | {"model_type": "bert"}, ['"bert" is not supported']),
        ({"vocab_size": 5}, ["architectures", "model_type"]),
        (LLAMA | {"rope_scaling": {"type": "mrope", "factor": 2}}, ['"mrope"', "llama3"]),
        (LLAMA | {"rope_parameters": {"rope_type": "axial"}}, ['"axial"']),
        (LLAMA | {"rope_scaling": {"factor": 2}}, ['"rope_type" is missing']),
        (LLAMA | {"rope_scaling": {"type": "llama3", "factor": 8}}, ['"low_freq_factor" is missing']),
        (LLAMA | {"rope_scaling": "linear"}, ["rope_scaling", "an object"]),
        (LLAMA | {"rope_theta": 0}, ["rope_theta"]),
        (LLAMA | {"model_type": "phi", "partial_rotary_factor": 1.5}, ["partial_rotary_factor"]),
        (LLAMA | {"rope_interleaved": True}, ["rope_interleaved"]),
        (LLAMA | {"is_causal": False}, ["is_causal"]),
        (LLAMA | {"hidden_act": "xielu"}, ['"xielu"', "silu"]),
        (LLAMA | {"quantization_config": {"quant_method": "hqq"}}, ["quantization_config", "hqq"]),
        (LLAMA | {"dtype": "float8_e4m3fn"}, ["float8_e4m3fn"]),
        (GPT2 | {"scale_attn_weights": False}, ["scale_attn_weights"]),
        (GPT2 | {"scale_attn_by_inverse_layer_idx": True}, ["scale_attn_by_inverse_layer_idx"]),
        (GPT2 | {"add_cross_attention": True}, ["add_cross_attention"]),
        (LLAMA | {"intermediate_size": None}, ['"intermediate_size" is missing']),
        (LLAMA | {"hidden_size": "16"}, ["hidden_size", "whole number"]),
        (LLAMA | {"num_attention_heads": 0}, ["num_attention_heads", "whole number"]),
        (LLAMA | {"vocab_size": 2**32 + 100}, ["vocab_size", "whole number"]),
        (LLAMA | {"num_attention_heads": 3}, ["hidden_size", "not a multiple", "num_attention_heads"]),
        (LLAMA | {"num_key_value_heads": 3}, ["not a multiple", "KV heads"]),
        (LLAMA | {"tie_word_embeddings": "no"}, ["tie_word_embeddings", "true or false"]),
        (LLAMA | {"eos_token_id": "</s>"}, ["eos_token_id"]),
        (LLAMA | {"eos_token_id": list(range(65))}, ["eos_token_id", "more than 64"]),
        (b"", ["is empty"]),
        (b"[]", ["JSON object"]),
        (b'{\n"n_layer": 1,\n}', ["line 3", "not valid JSON"]),
        (b"version https://git-lfs.github.com/spec/v1\n", ["git lfs pull"]),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_refusals_name_the_file_and_the_cause(read, config, words):
    read(config).assert_refused("config.json", *words)


def test_no_value_under_any_key_crashes(read):
    rng = random.Random(1)
    values = [None, True, -1, 0, 1, 16, 0.5, 2**31, 2**32 - 1, 2**63, 1e300, "", "\0", [], [[]], {}]
    optional = ["head_dim", "num_key_value_heads", "rms_norm_eps", "rope_theta", "eos_token_id", "n_inner"]
    statuses = set()
    for _ in range(150):
        base = rng.choice([LLAMA, GPT2])
        changes = {key: rng.choice(values) for key in rng.sample([*base, *optional], 2)}
        outcome = read(base | changes)
        assert outcome.status in (0, BAD_INPUT), (changes, outcome.log)
        statuses.add(outcome.status)
    assert statuses == {0, BAD_INPUT}
