"""End tokens and sampling defaults, as `serve` reads them from a folder."""

import json
import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
PROBE = Path(os.environ.get("PLIMSOLL_BUILD_DIR", ROOT / "build")) / "tests/coordinator/node/model_probe"
SETTINGS = json.loads((ROOT / "tests/reference/values/generation-settings.json").read_text())
SHAPE = {
    "num_hidden_layers": 1,
    "hidden_size": 64,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "intermediate_size": 64,
    "vocab_size": 100,
}
TOKENIZER_FILES = {
    "vocab.json": {"a": 0, "<|endoftext|>": 1},
    "merges.txt": None,
    "tokenizer_config.json": {"tokenizer_class": "GPT2Tokenizer"},
}


@pytest.fixture
def read(tmp_path):
    def run(generation=None, **config):
        files = TOKENIZER_FILES | {"config.json": {"model_type": "llama"} | SHAPE | config}
        if generation is not None:
            files["generation_config.json"] = generation
        for name, contents in files.items():
            (tmp_path / name).write_text("" if contents is None else json.dumps(contents))
        request = b'{"texts": [], "check_defaults": true}'
        done = subprocess.run([PROBE, tmp_path], input=request, capture_output=True, check=True)
        return json.loads(done.stdout)

    return run


def refusal(answer):
    return answer.get("refused") or answer["text"].get("refused")


def test_what_would_change_transformers_answer_is_refused_by_name(read):
    for row in (row for row in SETTINGS if not (row["plain_if_greedy"] and row["plain_if_sampling"])):
        for samples, plain in [(False, row["plain_if_greedy"]), (True, row["plain_if_sampling"])]:
            message = refusal(read({row["key"]: row["value"], "do_sample": samples}))
            assert (message is None) == plain, row
            assert plain or all(
                words in message
                for words in (f'"{row["key"]}"', "/generation_config.json", "--generation-config none")
            )


@pytest.mark.parametrize("samples", [False, True])
def test_every_other_setting_is_accepted(read, samples):
    plain = {
        row["key"]: row["value"] for row in SETTINGS if row["plain_if_greedy"] and row["plain_if_sampling"]
    }
    assert (
        refusal(read(dict.fromkeys(row["key"] for row in SETTINGS) | plain | {"do_sample": samples})) is None
    )


@pytest.mark.parametrize(
    ("generation", "config", "expected"),
    [
        ({"do_sample": False, "temperature": 0.7, "top_k": 5}, {}, {"temperature": 0, "top_k": 5}),
        ({"do_sample": True, "temperature": 0.7}, {}, {"temperature": 0.7}),
        ({"temperature": 0.7}, {}, {"temperature": 0.7}),
        (
            None,
            {"do_sample": False, "repetition_penalty": 1.5},
            {"temperature": 0, "repetition_penalty": 1.5},
        ),
        ({}, {"do_sample": False, "top_k": 5, "num_beams": 4}, {}),
    ],
)
def test_sampling_defaults(read, generation, config, expected):
    answer = read(generation, **config)
    assert (answer["generation_defaults"], refusal(answer)) == (expected | {"stop_strings": []}, None)


@pytest.mark.parametrize(
    ("generation", "config", "expected"),
    [
        ({"eos_token_id": [7, 9]}, {"eos_token_id": 2}, [7, 9, 1]),
        ({"eos_token_id": None}, {"eos_token_id": [2, 1]}, [2, 1]),
        (None, {"model_type": "gemma3", "text_config": SHAPE | {"eos_token_id": 5}}, [5, 1]),
        (
            None,
            {"model_type": "gemma3", "text_config": SHAPE | {"eos_token_id": 5}, "eos_token_id": 6},
            [6, 1],
        ),
    ],
)
def test_end_tokens_are_the_newest_files_and_the_tokenizers(read, generation, config, expected):
    assert read(generation, **config)["end_tokens"] == expected


@pytest.mark.parametrize(
    ("generation", "config", "words"),
    [
        (None, {"num_beams": 4}, ['"num_beams"', "/config.json"]),
        ({"do_sample": "no"}, {}, ['"do_sample" must be true or false', "/generation_config.json"]),
        ({"stop_strings": [""]}, {}, ['"stop_strings" must be']),
        ({"stop_strings": ["a"] * 17}, {}, ["up to 16 strings"]),
        ({"stop_strings": "a" * 128}, {}, ["1 to 127 bytes"]),
        ({"eos_token_id": list(range(2, 66))}, {}, ["more than 64 end tokens"]),
    ],
)
def test_a_refusal_names_the_key(read, generation, config, words):
    message = refusal(read(generation, **config))
    assert all(word in message for word in words), message
