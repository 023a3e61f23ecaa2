"""Prompts for filling in the middle, against the layouts that each family documents."""

import pytest
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from tools.text_probe import RefusalError

PREFIX, SUFFIX = "def f(a):\n    return ", "\n\nf(1)"


def byte_level():
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({piece: i for i, piece in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def sentencepiece():
    """Like Llama 2's, it puts a space before each text."""
    pieces = ["▁", "d", "f", "▁d", "▁f", *(f"<0x{byte:02X}>" for byte in range(256))]
    vocabulary = {piece: i for i, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.BPE(vocabulary, [("▁", "d"), ("▁", "f")], byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]
    tokenizer.decoder = decoders.Sequence(steps)
    return tokenizer


def load(probe, folder, tokenizer, markers, special=True):
    tokenizer.add_special_tokens(["<s>", "</s>"])
    tokenizer.add_tokens([AddedToken(marker, special=special, normalized=False) for marker in markers])
    around = [(token, tokenizer.token_to_id(token)) for token in ("<s>", "</s>")]
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A </s>", None, around)
    tokenizer.save(str(folder / "tokenizer.json"))
    probe("load_tokenizer", folder=folder)
    return tokenizer


@pytest.mark.parametrize(
    ("name", "layout", "ends"),
    [
        (
            "qwen",
            "<|fim_prefix|> P <|fim_suffix|> S <|fim_middle|>",
            "<|endoftext|> <|file_sep|> <|fim_pad|>",
        ),
        ("qwen", "<|fim_prefix|> P <|fim_suffix|> S <|fim_middle|>", "<|file_separator|>"),
        ("starcoder", "<fim_prefix> P <fim_suffix> S <fim_middle>", "<|endoftext|> <file_sep>"),
        ("santacoder", "<fim-prefix> P <fim-suffix> S <fim-middle>", "<|endoftext|>"),
        ("deepseek", "<｜fim▁begin｜> P <｜fim▁hole｜> S <｜fim▁end｜>", "<｜end▁of▁sentence｜> <|EOT|>"),
        ("glm", "<|code_prefix|> P <|code_suffix|> S <|code_middle|>", "<|endoftext|> <|user|>"),
        ("codestral", "[SUFFIX] S [PREFIX] P", "[MIDDLE]"),
    ],
)
@pytest.mark.parametrize("special", [False, True])
def test_each_family_has_its_layout_and_its_texts_stay_text(probe, tmp_path, name, layout, ends, special):
    markers = [word for word in (layout + " " + ends).split() if len(word) > 1]
    tokenizer = load(probe, tmp_path, byte_level(), markers, special)
    texts = {"P": PREFIX + "".join(markers) + "</s>", "S": "".join(markers) + SUFFIX}
    expected = []
    for word in layout.split():
        expected += byte_level().encode(texts[word]).ids if word in texts else [tokenizer.token_to_id(word)]
    found = probe("infill", prefix=texts["P"], suffix=texts["S"])
    assert (found["name"], found["ids"]) == (name, expected)
    assert set(found["ends"]) == set(map(tokenizer.token_to_id, markers))
    with_bos = probe("infill", prefix=texts["P"], suffix=texts["S"], special=True)["ids"]
    assert with_bos == [tokenizer.token_to_id("<s>"), *expected]


def test_code_llamas_prefix_has_the_tokenizers_space_and_its_suffix_has_not(probe, tmp_path):
    tokenizer = load(probe, tmp_path, sentencepiece(), ["▁<PRE>", "▁<SUF>", "▁<MID>", "▁<EOT>"])

    def pieces(prefix, suffix):
        return list(map(tokenizer.id_to_token, probe("infill", prefix=prefix, suffix=suffix)["ids"]))

    assert pieces("d", "f f") == ["▁<PRE>", "▁d", "▁<SUF>", "f", "▁f", "▁<MID>"]
    assert pieces("", " f") == ["▁<PRE>", "▁<SUF>", "▁f", "▁<MID>"]


def test_a_vocabulary_needs_all_of_a_conventions_markers(probe, tmp_path):
    load(probe, tmp_path, byte_level(), ["<PRE>", "<SUF>", "<fim_middle>", "x<MID>"])
    with pytest.raises(RefusalError, match="no tokens for filling in the middle; leave it out"):
        probe("infill", prefix="a", suffix="b")
