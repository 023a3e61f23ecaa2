"""The tokenizer and the decoder against the `tokenizers` library."""

import json
import random

import pytest
from downloads import GPT2, SMOLLM2, published_tokenizer
from tokenizers import Tokenizer

from tools.paths import ROOT
from tools.text_probe import RefusalError
from tools.tokenizer_kinds import KINDS, random_text, trained

EVERY_KIND = [GPT2, SMOLLM2, *KINDS]


@pytest.fixture
def load(probe, tmp_path):
    """Loads a tokenizer, after any change to its file, into the probe and into the library."""

    def run(kind, change=None):
        text = trained(kind) if kind in KINDS else (published_tokenizer(kind) / "tokenizer.json").read_text()
        if change:
            spec = json.loads(text)
            change(spec)
            text = json.dumps(spec)
        (tmp_path / "tokenizer.json").write_text(text)
        loaded = probe("load_tokenizer", folder=tmp_path)
        library = Tokenizer.from_str(text)
        assert loaded["id_count"] == library.get_vocab_size()
        return library

    return run


def random_texts(library, count):
    rng = random.Random(5)
    added = [token.content for token in library.get_added_tokens_decoder().values()][:10]
    for index in range(count):
        anything = [
            chr(rng.choice([rng.randrange(0xD800), rng.randrange(0xE000, 0x20000)])) for _ in range(9)
        ]
        yield random_text(rng, [added, added * 5 + ["café"], anything][index % 3])


def assert_same_ids(probe, library, text, special=True):
    ours, theirs = (
        probe("encode", text=text, special=special),
        library.encode(text, add_special_tokens=special).ids,
    )
    if ours != theirs:  # pytest would take minutes to compare long lists
        at = next(
            i
            for i, pair in enumerate(zip([*ours, None], [*theirs, None], strict=False))
            if pair[0] != pair[1]
        )
        pytest.fail(f"token {at} of {text[:200]!r}: {ours[at : at + 5]} is not {theirs[at : at + 5]}")
    return ours


@pytest.mark.parametrize("kind", EVERY_KIND)
def test_ids_and_their_text_are_the_librarys(probe, load, kind):
    library = load(kind)
    specials = {token for token, added in library.get_added_tokens_decoder().items() if added.special}
    prose_and_code = [(ROOT / name).read_text() for name in ("docs/text.md", "coordinator/text/stops.c")]
    for index, text in enumerate([*prose_and_code, *random_texts(library, 600)]):
        ids = assert_same_ids(probe, library, text, special=index % 2 == 0)
        skip = index % 4 < 2
        deltas = probe("decode", ids=ids, skip_special=skip)
        # The library's own skipping misses a special token that its normalizer respells.
        shown = [token for token in ids if not (skip and token in specials)]
        assert "".join(deltas) == library.decode(shown, skip_special_tokens=False), text


@pytest.mark.parametrize("kind", [GPT2, "llama2"])
def test_long_words_and_runs(probe, load, kind):
    library = load(kind)
    rng = random.Random(6)
    word = "".join(rng.choices(["the", "quick", "a", "tokenizer", "ï", "o"], k=30000))
    for text in [word, "a" * 70001, " " * 70001 + "a", "\n " * 35000, "😊" * 20000]:
        assert_same_ids(probe, library, text)


def test_characters_split_and_normalize_as_in_the_library(probe, load):
    """Tries the commonest characters and marks, and a seventh of the rest. A space shows each cut."""

    def show_cuts(spec):
        spec["pre_tokenizer"]["pretokenizers"][-1]["add_prefix_space"] = True

    codes = [*range(0x100), *range(0x300, 0x370), *range(0x100, 0xD800, 7), *range(0xE000, 0x32400, 7)]
    text = "".join(f"a{chr(code)}\u0323{chr(code)}A1{chr(code)}." for code in codes)
    for kind in ("qwen2", "qwen3.5", "cased-words"):
        assert_same_ids(probe, load(kind, show_cuts), text)


@pytest.mark.parametrize("kind", ["llama3", "qwen2", "cased-words", "o200k", "llama2"])
def test_huge_runs_end(probe, load, kind):
    """Quadratic time would be minutes or hours on each of these."""
    load(kind)
    for unit in ["a", "A", " ", " \n", "\u0307\u0323", "</s> ", "<|end"]:
        text = unit * (500_000 // len(unit.encode())) + "."
        assert probe("encode", text=text)


def assert_within_plan(measured):
    if measured is None:
        pytest.skip("resident memory cannot be measured in this build or on this system")
    taken, planned = measured

    assert 0 < taken <= planned


@pytest.mark.parametrize("kind", ["qwen2", "llama2", "mistral"])
def test_encoding_takes_no_more_memory_than_planned(probe, load, kind):
    load(kind)
    for unit in [" ", "\x01", "\u0344\u0323", "\U0001d160"]:
        assert_within_plan(probe("measure", text=unit * (500_000 // len(unit.encode()))))


@pytest.mark.parametrize("kept", [False, True])
def test_loading_takes_no_more_memory_than_planned(probe, tmp_path, kept):
    """Like Llama 3's file at its costliest: indented, with merges as pairs, and every way to make a token."""
    spec = json.loads((published_tokenizer(GPT2) / "tokenizer.json").read_text())
    vocab = spec["model"]["vocab"]
    cuts = [[token[:at], token[at:]] for token in vocab for at in range(1, len(token))]
    spec["model"]["merges"] = [pair for pair in cuts if pair[0] in vocab and pair[1] in vocab]
    assert len(spec["model"]["merges"]) > 2 * len(vocab)
    (tmp_path / "tokenizer.json").write_text(json.dumps(spec, indent=2, ensure_ascii=False))
    assert_within_plan(probe("measure", folder=tmp_path, kept=kept))


def test_any_ids_decode_as_in_the_library(probe, load):
    library = load(GPT2)
    rng = random.Random(7)
    for _ in range(2000):
        ids = [rng.choice([rng.randrange(94, 256), rng.randrange(50300)]) for _ in range(rng.randrange(8))]
        assert "".join(probe("decode", ids=ids)) == library.decode(ids, skip_special_tokens=False), ids


@pytest.mark.parametrize("kind", ["llama2", "metaspace"])
def test_a_completion_keeps_its_first_space(probe, load, kind):
    ids = load(kind).encode("the quick", add_special_tokens=False).ids
    assert "".join(probe("decode", ids=ids)) == "the quick"
    assert "".join(probe("decode", ids=ids, continues=True)) == " the quick"


def test_a_chat_has_one_bos(probe, load, tmp_path):
    bos = load("llama3").token_to_id("<s>")
    config = {"bos_token": "<s>", "chat_template": "{{ bos_token + messages[0].content }}"}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    probe("load_template", folder=tmp_path)
    prompt = probe("chat", messages=[{"role": "user", "content": "dogs"}])
    ids = probe("encode", text=prompt, special=False)
    assert ids == probe("encode", text="dogs", special=True)
    assert (ids[0], ids.count(bos)) == (bos, 1)


def test_the_end_token_comes_from_the_configuration(probe):
    assert probe("load_tokenizer", folder=published_tokenizer(SMOLLM2))["end_token"] == 2


def test_the_limit_on_tokens_is_exact(probe, load):
    text = "the quick brown fox</s>"
    count = len(load("llama3").encode(text).ids)
    assert len(probe("encode", text=text, special=True, limit=count)) == count
    with pytest.raises(RefusalError, match=f"over {count - 1} tokens") as refusal:
        probe("encode", text=text, special=True, limit=count - 1)
    assert refusal.value.exhausted


def split(pattern):
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


SCRIPTS = """
Arabic Armenian Bengali Bopomofo Cyrillic Devanagari Ethiopic Georgian Greek Gujarati Gurmukhi Han Hangul
Hebrew Hiragana Kannada Katakana Khmer Lao Latin Malayalam Mongolian Myanmar Oriya Sinhala Tamil Telugu Thai
Tibetan
"""


@pytest.mark.parametrize(
    "pattern",
    [
        "|".join(rf"\p{{{script}}}+" for script in SCRIPTS.split()),
        r"[\p{Han}\p{Arabic}0-9]+|[^\p{Cyrillic}\P{L}\p{Han}]+|[^\P{Katakana}]+",
        r"\P{Han}+",
        r"\P{Myanmar}+",
    ],
    ids=["each", "in classes", "negated", "negated with a borrowed stand-in"],
)
def test_scripts_are_the_librarys(probe, load, pattern):
    """Tries the first two planes, and the ends of Han's later blocks. A space shows each cut."""

    def change(spec):
        steps = spec["pre_tokenizer"]["pretokenizers"]
        steps[0], steps[1]["add_prefix_space"] = split(pattern), True

    han = [
        *range(0x2B730, 0x2B750),
        *range(0x2EBD0, 0x2EE70),
        *range(0x31340, 0x31360),
        *range(0x323A0, 0x323C0),
    ]
    text = "".join(map(chr, [*range(0xD800), *range(0xE000, 0x20010), *han]))
    assert_same_ids(probe, load("llama3", change), text)


@pytest.mark.parametrize(
    ("section", "value", "cause"),
    [
        ("model.type", "Unigram", '"Unigram" is not supported'),
        ("model.dropout", 0.1, "dropout is not supported"),
        ("model.end_of_word_suffix", "</w>", "end_of_word_suffix is not supported"),
        ("normalizer", {"type": "NFKC"}, '"NFKC" is not supported'),
        (
            "normalizer",
            {"type": "Replace", "pattern": {"Regex": " +"}, "content": " "},
            "Replace.*not supported",
        ),
        ("pre_tokenizer", {"type": "Whitespace"}, '"Whitespace" is not supported'),
        ("pre_tokenizer", split(r"\p{Miao}+"), "Miao.*not supported"),
        ("pre_tokenizer", split(r"[\P{Cyrillic}a]+"), "Cyrillic.*not supported"),
        ("pre_tokenizer", split(r"[\p{L}&&[^\p{Han}]]+"), "&&.*not supported"),
        ("pre_tokenizer", split("a*"), "empty string is not supported"),
        ("pre_tokenizer", split("(a"), "parenthesis"),
        ("post_processor", {"type": "Novel"}, '"Novel" is not supported'),
        ("decoder", {"type": "WordPiece"}, '"WordPiece" is not supported'),
        ("model", None, 'no "model"; download'),
        ("model.vocab", {"a": -1}, 'id of "a"'),
        ("model.merges", [["a", "no such token"]], "not in the vocabulary"),
        ("model.merges", [7], "merge 0 is not a pair"),
    ],
)
def test_a_file_that_cannot_be_followed_is_refused_by_name(load, section, value, cause):
    def change(spec):
        *outer, key = section.split(".")
        (spec[outer[0]] if outer else spec)[key] = value

    with pytest.raises(RefusalError, match=cause):
        load("llama3", change)


def test_a_pattern_that_backtracks_without_end_is_stopped(probe, load):
    load("llama3", lambda spec: spec["pre_tokenizer"]["pretokenizers"][0].update(split("( +)+x")))
    with pytest.raises(RefusalError, match="cannot split the text"):
        probe("encode", text=" " * 10000 + "1x")


def test_another_format_is_named(probe, tmp_path):
    (tmp_path / "tekken.json").write_bytes(b"")
    with pytest.raises(RefusalError, match=r"has tekken\.json but neither tokenizer\.json.*save_pretrained"):
        probe("load_tokenizer", folder=tmp_path)


def test_damaged_files_load_or_are_refused(probe, tmp_path):
    rng = random.Random(8)
    refusals = 0
    for _ in range(300):
        spec = holder = json.loads(trained(rng.choice(list(KINDS))))
        while True:
            key = rng.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
            if not isinstance(holder[key], dict | list) or not holder[key] or rng.random() < 0.2:
                break
            holder = holder[key]
        holder[key] = rng.choice([None, True, -1, 2**40, "", "é\0", [], {}, [[]]])
        (tmp_path / "tokenizer.json").write_text(json.dumps(spec))
        try:
            probe("load_tokenizer", folder=tmp_path)
        except RefusalError:
            refusals += 1
        else:
            probe("decode", ids=probe("encode", text=random_text(rng), special=True))
    assert 30 < refusals < 270
