"""Small tokenizers, trained by `tokenizers` and `sentencepiece`, of the kinds that checkpoints have."""

import functools
import io
import json
import random
import string
from collections.abc import Callable, Iterable
from typing import Any

from sentencepiece import SentencePieceTrainer
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

WORDS = """
the quick brown fox Jumps OVER lazy dogs tokenizer camelCase snake_case x86 a I
's 'S 'll 'LL 't ſ K . , ... !? - _ / ( ) $ + <| |> <s \\ ¿ … 1 22 333 4444 ٣ ½ Ⅷ ▁ ▁▁
naïve Straße привет ελληνικά 中文 かな カナ 한국어 עברית नमस्ते ไทย 😊 👩‍👩‍👧 🇳🇴 \ufffd <0x41>
"""
FRAGMENTS = [
    *WORDS.split(),
    *["e\u0301", "\u0323\u0307", "\u0307\u0323", "\u1112\u1161\u11ab", "\u212b", "\U0001d160", "\0", "\x7f"],
    *[" "] * 25,
    *["  ", "    ", "\n", "\n\n", "\r\n", "\t", "\x0b", "\x1c", "\x85", "\xa0", "\u180e", "\u2028", "\u3000"],
]

CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
LEAD = r"[^\r\n\p{L}\p{N}]?"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
LLAMA3_WORDS = CONTRACTIONS + "|" + LEAD + r"\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|" + SPACES
MARKED_WORDS = CONTRACTIONS + "|" + LEAD + r"[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|" + SPACES
O200K_WORDS = (
    f"{LEAD}{UPPER}*{LOWER}+{CONTRACTIONS}?|{LEAD}{UPPER}+{LOWER}*{CONTRACTIONS}?"
    + r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|"
    + SPACES
)
CASED_WORDS = (
    f"{LEAD}{UPPER}*{LOWER}+|{LEAD}{UPPER}+{LOWER}*" + r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|" + SPACES
)

ADDED = [
    AddedToken("<s>", special=True),
    AddedToken("</s>", special=True, rstrip=True),
    AddedToken("<mask>", special=True, lstrip=True),
    AddedToken("<|end|>", special=True, normalized=True),
    AddedToken("<|end|>!", lstrip=True, rstrip=True, normalized=False),
    AddedToken("fox", single_word=True, normalized=False),
    AddedToken("cafe\u0301", normalized=True),
    AddedToken("\n\n\n", normalized=False),
]


def random_text(rng: random.Random, extra: Iterable[str] = (), longest: int = 24) -> str:
    return "".join(rng.choices([*FRAGMENTS, *extra], k=rng.randrange(longest)))


def _train(tokenizer: Any, **options: Any) -> None:
    rng = random.Random(0)
    trainer = trainers.BpeTrainer(vocab_size=900, show_progress=False, **options)
    tokenizer.train_from_iterator([random_text(rng) for _ in range(400)], trainer)


def _with_bos(tokenizer: Any, single: str = "<s> $A") -> Any:
    ids = [(token, tokenizer.token_to_id(token)) for token in ("<s>", "</s>")]
    return processors.TemplateProcessing(single=single, special_tokens=ids)


def _byte_level(
    *steps: Any,
    normalizer: Any = None,
    post: Callable[[Any], Any] = _with_bos,
    own_split: bool = False,
    prefix: bool = False,
    ignore_merges: bool = False,
) -> Any:
    tokenizer = Tokenizer(models.BPE(ignore_merges=ignore_merges))
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre.Sequence(
        [*steps, pre.ByteLevel(add_prefix_space=prefix, use_regex=own_split)]
    )
    tokenizer.decoder = decoders.ByteLevel()
    _train(tokenizer, initial_alphabet=pre.ByteLevel.alphabet())
    tokenizer.add_tokens(ADDED)
    tokenizer.post_processor = post(tokenizer)
    return json.loads(tokenizer.to_str())


def _llama3() -> Any:
    def post(tokenizer: Any) -> Any:
        return processors.Sequence([processors.ByteLevel(), _with_bos(tokenizer)])

    spec = _byte_level(pre.Split(Regex(LLAMA3_WORDS), "isolated"), post=post, ignore_merges=True)
    del spec["model"]["merges"][::7]  # so that some tokens can be reached only as whole words
    return spec


def _sentencepiece(
    normalizer: Any = None,
    splitter: Any = None,
    decoder: Any = None,
    fallback: bool = True,
    fuse: bool = True,
) -> Any:
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", byte_fallback=fallback, fuse_unk=fuse))
    tokenizer.pre_tokenizer = pre.Metaspace()
    byte_names = [f"<0x{byte:02X}>" for byte in range(256)]
    alphabet = list(string.ascii_letters + "▁.,'中ï")
    specials = ["<unk>", *(byte_names if fallback else [])]
    _train(tokenizer, initial_alphabet=alphabet, limit_alphabet=len(alphabet), special_tokens=specials)
    spec = json.loads(tokenizer.to_str())
    del spec["added_tokens"][1:]  # the bytes are in the vocabulary alone
    tokenizer = Tokenizer.from_str(json.dumps(spec))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, splitter
    tokenizer.decoder = decoder or decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    )
    tokenizer.add_tokens(ADDED)
    tokenizer.post_processor = _with_bos(tokenizer, "<s> $A" if fallback else "<s> $A </s> </s>")
    return json.loads(tokenizer.to_str())


def _llama2() -> Any:
    spec = _sentencepiece(normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]))
    spec["model"]["merges"] = [" ".join(pair) for pair in spec["model"]["merges"]]  # the older spelling
    return spec


def _roberta(tokenizer: Any) -> Any:
    end, begin = ((token, tokenizer.token_to_id(token)) for token in ("</s>", "<s>"))
    return processors.RobertaProcessing(end, begin)


KINDS: dict[str, Callable[[], Any]] = {
    "llama3": _llama3,
    "qwen2": lambda: _byte_level(
        pre.Split(Regex(LLAMA3_WORDS.replace("{1,3}", "")), "isolated"),
        normalizer=normalizers.NFC(),
        post=lambda _: None,
    ),
    "qwen3.5": lambda: _byte_level(
        pre.Split(Regex(MARKED_WORDS), "isolated"),
        normalizer=normalizers.NFC(),
        post=lambda _: processors.ByteLevel(trim_offsets=False),
    ),
    "o200k": lambda: _byte_level(pre.Split(Regex(O200K_WORDS), "isolated"), ignore_merges=True),
    "cased-words": lambda: _byte_level(pre.Split(Regex(CASED_WORDS), "removed", invert=True)),
    "falcon": lambda: _byte_level(
        pre.Punctuation("contiguous"),
        pre.Digits(),
        pre.Split(Regex("[0-9][0-9][0-9]"), "isolated"),
        own_split=True,
    ),
    "roberta": lambda: _byte_level(own_split=True, prefix=True, post=_roberta),
    "joined-splits": lambda: _byte_level(
        pre.Split(" ", "merged_with_next"),
        pre.Split(Regex(r"[.,\n]"), "merged_with_previous"),
        pre.Split(Regex(r"\d"), "contiguous"),
        pre.Split("_", "removed"),
    ),
    "llama2": _llama2,
    "mistral": lambda: _sentencepiece(splitter=pre.Metaspace(prepend_scheme="first", split=False)),
    "gemma": lambda: _sentencepiece(
        normalizers.Replace(" ", "▁"),
        pre.Split(" ", "merged_with_previous"),
        decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]),
    ),
    "xverse": lambda: _sentencepiece(
        splitter=pre.Sequence(
            [
                pre.Metaspace(prepend_scheme="never"),
                pre.Digits(individual_digits=True),
                pre.Punctuation("isolated"),
            ]
        )
    ),
    "metaspace": lambda: _sentencepiece(None, pre.Metaspace(), decoders.Metaspace(), fallback=False),
    "unfused": lambda: _sentencepiece(
        None,
        pre.Metaspace(prepend_scheme="never"),
        decoders.Metaspace(prepend_scheme="never"),
        fallback=False,
        fuse=False,
    ),
}


@functools.cache
def trained(kind: str) -> str:
    """The text of a tokenizer.json."""
    return json.dumps(KINDS[kind]())


PIECE_KINDS: dict[str, dict[str, Any]] = {
    "llama": {},  # Mistral's, Phi-3's and ChatGLM's too
    "gemma": {"add_dummy_prefix": False, "user_defined_symbols": ["<sep>", "\n", "\n\n", "▁▁", "▁▁▁"]},
    "no-bytes": {
        "byte_fallback": False,
        "character_coverage": 0.98,
        "user_defined_symbols": ["<sep>"],
        "split_by_whitespace": False,
    },
}


@functools.cache
def trained_pieces(kind: str) -> bytes:
    """The bytes of a tokenizer.model."""
    rng, model = random.Random(0), io.BytesIO()
    options: dict[str, Any] = {
        "model_type": "bpe",
        "vocab_size": 1000,
        "byte_fallback": True,
        "normalization_rule_name": "identity",
        "remove_extra_whitespaces": False,
        "split_digits": True,
        "allow_whitespace_only_pieces": True,
        "minloglevel": 2,
    }
    SentencePieceTrainer.train(
        sentence_iterator=(random_text(rng) for _ in range(600)),
        model_writer=model,
        **options | PIECE_KINDS[kind],
    )
    return model.getvalue()
