"""A folder's tokenizer and special tokens against transformers' stored values, and where they part ways."""

import json

import pytest
from sentencepiece import SentencePieceProcessor
from tokenizer_folders import (
    CHATML,
    FAST,
    FOLDERS,
    GPT2,
    LLAMA,
    LLAMA3_WORDS,
    NEXT_BYTE_ID,
    PIECES,
    QWEN2,
    TEXTS,
    VALUES,
    byte_level,
    decoder,
    folder,
    make,
    marked_spaces,
    sentencepiece,
    tekken,
    vocab_and_merges,
    write,
)
from tokenizers import AddedToken, Tokenizer

from tools.text_probe import RefusalError

EXPECTED = json.loads(VALUES.read_text())
NAMES = sorted({name for values in EXPECTED.values() for name in values["special_tokens"]})


def special_tokens(probe, path):
    """As a chat template sees them."""
    shown = ", ".join(f"'{name}': {name} | default(none)" for name in NAMES)
    (path / "chat_template.jinja").write_text("{{ {" + shown + "} | tojson }}")
    probe("load_template", folder=path)
    seen = json.loads(probe("chat", messages=[{"role": "user", "content": ""}]))
    return {name: text for name, text in seen.items() if text is not None}


def describe(probe, path):
    loaded = probe("load_tokenizer", folder=path)
    ids = [probe("encode", text=text, special=True) for text in TEXTS]
    texts = ["".join(probe("decode", ids=row, skip_special=True)) for row in ids]
    return loaded | {"special_tokens": special_tokens(probe, path), "ids": ids, "texts": texts}


@pytest.mark.parametrize("name", FOLDERS)
def test_a_folder_means_what_it_does_to_transformers(probe, tmp_path, name):
    assert describe(probe, make(name, tmp_path)) == EXPECTED[name]


def test_the_correction_of_mistrals_pattern_shows_in_the_texts():
    assert EXPECTED["Mistral's pattern corrected"]["ids"] != EXPECTED["Mistral's pattern as published"]["ids"]


def test_mistral_3_is_corrected_unasked(probe, tmp_path):
    found = describe(probe, write(tekken("mistral3", LLAMA3_WORDS)(), tmp_path))
    assert found == EXPECTED["Mistral 3's pattern corrected"] != EXPECTED["Mistral 3's pattern kept"]


def test_the_restoring_of_qwens_pattern_shows_in_the_texts():
    restored, kept = "Qwen 3.5's type restores its pattern", "Qwen 3.5's text model keeps its class"
    assert EXPECTED[restored]["ids"] != EXPECTED[kept]["ids"]


def with_digits_apart(files):
    spec = files["tokenizer.json"]
    steps = [{"type": "Digits", "individual_digits": True}, spec["pre_tokenizer"]]
    spec["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": [step for step in steps if step]}
    return files


@pytest.mark.parametrize(
    "files",
    [
        pytest.param(folder(with_digits_apart(byte_level()), "llama", GPT2), id="SmolLM2's digits"),
        pytest.param(folder(with_digits_apart(marked_spaces()), "llama", LLAMA), id="a Llama's own split"),
        pytest.param(folder(marked_spaces(prefix=False), "llama", LLAMA), id="no prefix"),
        pytest.param(
            folder(byte_level(AddedToken("<tool>")), "gpt2", GPT2, added_tokens_decoder={}),
            id="an unlisted token",
        ),
    ],
)
def test_no_class_discards_what_tokenizer_json_says(probe, tmp_path, files):
    library = Tokenizer.from_str(json.dumps(files["tokenizer.json"]))
    assert describe(probe, write(files, tmp_path))["ids"] == [library.encode(text).ids for text in TEXTS]


def test_qwen2s_end_token_keeps_its_rstrip(probe, tmp_path):
    listed = decoder(NEXT_BYTE_ID, *CHATML)
    files = folder(byte_level(qwen=True), "qwen2", QWEN2, eos_token="<|im_end|>", added_tokens_decoder=listed)
    assert probe("load_tokenizer", folder=write(files, tmp_path))["end_token"] == NEXT_BYTE_ID + 1
    assert probe("encode", text="<|im_end|> \n") == [NEXT_BYTE_ID + 1]


@pytest.mark.parametrize("config", [{}, {"bos_token": "", "eos_token": "", "unk_token": ""}])
def test_tokenizer_model_has_bos_unless_it_is_turned_off(probe, tmp_path, config):
    files = folder(sentencepiece(), "llama", LLAMA, **config)
    assert probe("load_tokenizer", folder=write(files, tmp_path))["id_count"] == len(PIECES)
    library = SentencePieceProcessor(model_proto=files["tokenizer.model"])
    assert probe("encode", text="the  fox", special=True) == library.encode("the  fox", add_bos=True)


def test_vocab_json_takes_the_declared_class_where_the_type_has_none(probe, tmp_path):
    ours = describe(probe, write(folder(vocab_and_merges(), "phi3", GPT2), tmp_path))
    assert ours == EXPECTED["GPT-2's vocab.json"]


def test_bytes_may_be_decoded_before_spaces(probe, tmp_path):
    """As in ChatGLM's tokenizer.json."""
    files = marked_spaces()
    steps = [{"type": "ByteFallback"}, {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always"}]
    files["tokenizer.json"]["decoder"]["decoders"] = steps
    library = Tokenizer.from_str(json.dumps(files["tokenizer.json"]))
    ours = describe(probe, write(files, tmp_path))
    assert ours["texts"] == [library.decode(row) for row in ours["ids"]]


CLEAN_UP = "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (folder(byte_level(), eos_token=2), r'"eos_token" must be a string.*tokenizer_config\.json'),
        (folder(byte_level(), added_tokens_decoder={"x": CHATML[0]}), '"added_tokens_decoder" must be'),
        (folder(byte_level(), additional_special_tokens=[1]), '"additional_special_tokens" must be a list'),
        (
            folder(byte_level(), files={"special_tokens_map.json": {"bos_token": []}}),
            r'"bos_token" must be.*special_tokens_map\.json',
        ),
        (
            folder(byte_level(), files={"added_tokens.json": {"<tool>": "7"}}),
            r'"<tool>" must be a token id.*added_tokens\.json',
        ),
        (folder(byte_level(), sanitize_control_tokens=True), '"sanitize_control_tokens" is not supported'),
        (folder(byte_level(), clean_up_tokenization_spaces=True, **{CLEAN_UP: True}), f'"{CLEAN_UP}" is not'),
        (folder(byte_level(), fast_tokenizer_files=["tokenizer.4.0.json"]), r"tokenizer\.4\.0\.json"),
        (folder(vocab_and_merges(), "llama", FAST), 'set "tokenizer_class"'),
        (
            folder(vocab_and_merges() | {"merges.txt": b"a zz\n"}, "gpt2"),
            r"not in the vocabulary.*merges\.txt",
        ),
        (folder(vocab_and_merges() | {"merges.txt": b"a \xff\n"}, "gpt2"), r"merges\.txt is not UTF-8"),
    ],
)
def test_settings_that_cannot_be_followed_are_refused_by_name(probe, tmp_path, files, message):
    with pytest.raises(RefusalError, match=message):
        probe("load_tokenizer", folder=write(files, tmp_path))
