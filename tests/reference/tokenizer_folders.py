"""Small tokenizer folders, one for each way in which published ones spread their settings over files.

tests/reference/make_tokenizer_values.py stores what transformers makes of each. The vocabularies are spelled
out, not trained, so that they are the same everywhere.
"""

import json
from pathlib import Path

from sentencepiece import sentencepiece_model_pb2
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, processors
from tokenizers import pre_tokenizers as pre

VALUES = Path(__file__).with_name("values") / "tokenizer-folders.json"
END = "<|endoftext|>"
TEXTS = [
    "the fox\0",
    " the  fox 123 e\u0301 IT'S , tHe",
    f"<s>the</s> fox{END} <unk>the <eos>",
    "the <|im_end|>\n the<|im_start|>fox <tool> xfoxy <pad> x\u0301",
]
MERGES = [
    ("t", "h"),
    ("th", "e"),
    ("_", "the"),
    ("f", "o"),
    ("fo", "x"),
    ("_", "fox"),
    ("_", "_"),
    ("1", "2"),
    ("t", "H"),
]
QWEN2_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
LLAMA3_WORDS = QWEN2_WORDS.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
CONTROLS = ["<unk>", "<s>", "</s>"]
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]


def merges_with(space):
    return [(left.replace("_", space), right.replace("_", space)) for left, right in MERGES]


def numbered(tokens):
    return {text: index for index, text in enumerate(tokens)}


BYTE_VOCAB = numbered([*sorted(pre.ByteLevel.alphabet()), *map("".join, merges_with("Ġ")), END])
PIECES = [*CONTROLS, *BYTES, *map("".join, merges_with("▁")), *"▁thefox12H\0", "<spare>"]
NEXT_BYTE_ID, NEXT_PIECE_ID = len(BYTE_VOCAB), len(PIECES)


def with_bos(tokenizer, bos):
    pairs = [(bos, tokenizer.token_to_id(bos))]
    tokenizer.post_processor = processors.TemplateProcessing(single=f"{bos} $A", special_tokens=pairs)


def byte_level(*added, qwen=False, bos=False, trainers_leavings=False, vocab=BYTE_VOCAB, words=QWEN2_WORDS):
    tokenizer = Tokenizer(models.BPE(vocab, merges_with("Ġ")))
    tokenizer.pre_tokenizer = pre.ByteLevel(add_prefix_space=False, use_regex=not qwen)
    tokenizer.decoder = decoders.ByteLevel()
    if qwen:
        tokenizer.normalizer = normalizers.NFC()
        tokenizer.pre_tokenizer = pre.Sequence([pre.Split(Regex(words), "isolated"), tokenizer.pre_tokenizer])
    tokenizer.add_tokens([AddedToken(END, special=True), *added])
    if bos:
        with_bos(tokenizer, END)
    if trainers_leavings:
        tokenizer.enable_truncation(3)
        tokenizer.enable_padding(length=64, pad_id=BYTE_VOCAB[END], pad_token=END)
    return {"tokenizer.json": json.loads(tokenizer.to_str())}


def marked_spaces(prefix=True, bos=True, controls=CONTROLS):
    """A tokenizer.json that was converted from SentencePiece, as Llama 2's and Gemma's were."""
    vocab = numbered([*controls, *PIECES[len(controls) :]])
    tokenizer = Tokenizer(
        models.BPE(vocab, merges_with("▁"), unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    )
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁")] * prefix + [normalizers.Replace(" ", "▁")]
    )
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
        + [decoders.Strip(" ", 1)] * prefix
    )
    tokenizer.add_special_tokens(controls)
    if bos:
        with_bos(tokenizer, controls[1])
    return {"tokenizer.json": json.loads(tokenizer.to_str())}


def sentencepiece(prefix=True):
    model = sentencepiece_model_pb2.ModelProto()
    model.trainer_spec.model_type, model.trainer_spec.byte_fallback = model.trainer_spec.BPE, True
    model.normalizer_spec.add_dummy_prefix, model.normalizer_spec.remove_extra_whitespaces = prefix, False
    kinds = model.SentencePiece
    types = dict.fromkeys(BYTES, kinds.BYTE) | dict.fromkeys(["<s>", "</s>", "<spare>"], kinds.CONTROL)
    for index, text in enumerate(PIECES):
        kind = kinds.UNKNOWN if text == "<unk>" else types.get(text, kinds.NORMAL)
        model.pieces.add(piece=text, score=-index, type=kind)
    return {"tokenizer.model": model.SerializeToString()}


def vocab_and_merges(line_end="\n"):
    lines = ["#version: 0.2", *map(" ".join, merges_with("Ġ")), ""]
    return {"vocab.json": BYTE_VOCAB, "merges.txt": line_end.join(lines).encode()}


def token(content, **flags):
    return {
        "content": content,
        "lstrip": False,
        "rstrip": False,
        "single_word": False,
        "normalized": False,
    } | flags


def typed(content, **flags):
    return {"__type": "AddedToken"} | token(content, **flags)


def decoder(first_id, *tokens):
    """In falling order, which must not matter."""
    return {str(first_id + index): entry for index, entry in reversed(list(enumerate(tokens)))}


def folder(vocabulary, model_type="llama", tokenizer_class=None, files=None, **config):
    named = {"tokenizer_class": tokenizer_class} if tokenizer_class else {}
    settings = {"tokenizer_config.json": named | config} if named | config else {}
    return vocabulary | {"config.json": {"model_type": model_type}} | settings | (files or {})


def write(files, path):
    path.mkdir(exist_ok=True)
    for name, contents in files.items():
        (path / name).write_bytes(contents if isinstance(contents, bytes) else json.dumps(contents).encode())
    return path


FAST, LLAMA, GPT2, QWEN2 = "PreTrainedTokenizerFast", "LlamaTokenizer", "GPT2Tokenizer", "Qwen2Tokenizer"
CHATML = [token("<|im_start|>", special=True), token("<|im_end|>", special=True, rstrip=True)]
OLD_FILES = {
    "special_tokens_map.json": {"eos_token": token("<|im_end|>", lstrip=True), "pad_token": "<pad>"},
    "added_tokens.json": {"<tool>": NEXT_BYTE_ID + 1, "<|im_start|>": NEXT_BYTE_ID},
}


def with_a_mark(files):
    """Only a pattern that keeps a combining mark with its letter lets the two merge."""
    model = files["tokenizer.json"]["model"]
    model["vocab"] |= {"xÌ": model["vocab"].pop("12")}
    model["merges"] = [pair for pair in model["merges"] if pair != ["1", "2"]] + [["x", "Ì"]]
    return files


def tekken(model_type="mistral", words=QWEN2_WORDS, **config):
    """The correction is only for a vocabulary of Tekken's size, which is made when it is asked for."""

    def files():
        vocab = BYTE_VOCAB | {f"spare{index}": index for index in range(NEXT_BYTE_ID, 100_100)}
        return folder(byte_level(qwen=True, words=words, vocab=vocab), model_type, FAST, **config)

    return files


FOLDERS = {
    "an end token only in added_tokens_decoder": folder(
        byte_level(),
        "llama",
        FAST,
        eos_token="<|im_end|>",
        added_tokens_decoder=decoder(NEXT_BYTE_ID, *CHATML),
    ),
    "added_tokens_decoder's flags override tokenizer.json's": folder(
        byte_level(AddedToken("<tool>"), AddedToken("fox", special=True)),
        "llama",
        FAST,
        added_tokens_decoder=decoder(NEXT_BYTE_ID, token("<tool>", lstrip=True, special=True))
        | decoder(BYTE_VOCAB["fox"], token("fox", single_word=True, special=False)),
    ),
    "a new token takes the next id": folder(
        byte_level(), "llama", FAST, added_tokens_decoder=decoder(NEXT_BYTE_ID + 50, *CHATML)
    ),
    "added_tokens_decoder hides the old files": folder(
        byte_level(), "llama", FAST, OLD_FILES, eos_token=END, added_tokens_decoder={}
    ),
    "the old files override tokenizer_config.json": folder(
        byte_level(), "llama", FAST, OLD_FILES, eos_token=END
    ),
    "the old files alone": folder(byte_level(), "gpt2", None, OLD_FILES),
    "tokenizer.json overrides added_tokens.json": folder(
        byte_level(AddedToken("<|im_end|>", rstrip=True)), "llama", FAST, OLD_FILES
    ),
    "the map's null removes a token": folder(
        byte_level(), "llama", FAST, {"special_tokens_map.json": {"bos_token": None}}, bos_token=END
    ),
    "the map's list where the config has none": folder(
        byte_level(), "llama", FAST, {"special_tokens_map.json": {"additional_special_tokens": ["<tool>"]}}
    ),
    "the config's list hides the map's": folder(
        byte_level(),
        "llama",
        FAST,
        {"special_tokens_map.json": {"additional_special_tokens": ["<tool>"]}},
        additional_special_tokens=["<pad>"],
    ),
    "a listed token of added_tokens.json is special": folder(
        byte_level(), "llama", FAST, OLD_FILES, additional_special_tokens=["<tool>"]
    ),
    "special tokens as objects": folder(
        byte_level(),
        "llama",
        FAST,
        eos_token=typed("<|im_end|>", lstrip=True, rstrip=True),
        bos_token=typed("fox", single_word=True, normalized=True),
        additional_special_tokens=[typed("<tool>")],
    ),
    "of two special tokens with one text the last has the flags": folder(
        byte_level(), "llama", FAST, eos_token=typed("<|im_end|>", rstrip=True), pad_token="<|im_end|>"
    ),
    "missing tokens get ids in a fixed order": folder(
        byte_level(),
        "llama",
        FAST,
        additional_special_tokens=["<|im_start|>"],
        tool_token="<tool>",
        pad_token="<pad>",
        eos_token="<|im_end|>",
    ),
    "extra_special_tokens hides the older list": folder(
        byte_level(), "llama", FAST, extra_special_tokens=["<tool>"], additional_special_tokens=["<pad>"]
    ),
    "extra_special_tokens with names": folder(
        byte_level(),
        "llama",
        FAST,
        extra_special_tokens={"tool_token": "<tool>", "opening": "<|im_start|>"},
        additional_special_tokens=["<pad>"],
    ),
    "a plain token is special once it is named": folder(
        byte_level(AddedToken("<|im_end|>")), "llama", FAST, eos_token="<|im_end|>"
    ),
    "a named token stays plain if added_tokens_decoder omits it": folder(
        byte_level(AddedToken("<|im_end|>")), "llama", FAST, eos_token="<|im_end|>", added_tokens_decoder={}
    ),
    "Qwen2's class makes listed tokens special": folder(
        byte_level(AddedToken("<tool>"), qwen=True),
        "qwen3",
        QWEN2,
        additional_special_tokens=["<tool>"],
        unk_token=None,
    ),
    "split_special_tokens": folder(
        byte_level(AddedToken("<tool>")), "llama", FAST, split_special_tokens=True
    ),
    "add_bos_token yields to the post-processor": folder(
        byte_level(), "llama", FAST, bos_token=END, eos_token=END, add_bos_token=True, add_eos_token=True
    ),
    "the post-processor's BOS stays": folder(byte_level(bos=True), "llama", FAST, add_bos_token=False),
    "truncation and padding are not applied": folder(
        byte_level(trainers_leavings=True), "llama", FAST, pad_token=END
    ),
    "spaces are not cleaned up": folder(byte_level(), "llama", FAST, clean_up_tokenization_spaces=True),
    "a versioned file": folder(
        byte_level() | {"tokenizer.4.0.0.json": byte_level(AddedToken("<tool>"))["tokenizer.json"]},
        "llama",
        FAST,
        fast_tokenizer_files=["tokenizer.9.0.0.json", "tokenizer.4.0.0.json", "tokenizer.3.1.json"],
    ),
    "GPT-2 with add_prefix_space": folder(byte_level(), "gpt2", GPT2, add_prefix_space=True),
    "the class in config.json": folder(
        vocab_and_merges(),
        files={"config.json": {"model_type": "llama", "tokenizer_class": "GPTNeoXTokenizerFast"}},
    ),
    "Phi-3's type overrides its class": folder(marked_spaces(bos=False), "phi3", LLAMA, legacy=False),
    "Mistral's type overrides its class": folder(marked_spaces(), "mistral", LLAMA, legacy=False),
    "Qwen2's type overrides its class": folder(byte_level(qwen=True), "qwen2", "LlamaTokenizerFast"),
    "Llama's class on bytes": folder(byte_level(bos=True), "llama", "LlamaTokenizerFast", legacy=True),
    "Llama 2": folder(
        marked_spaces(), "llama", LLAMA, bos_token=typed("<s>", normalized=True), pad_token=None
    ),
    "Llama with legacy": folder(marked_spaces(), "llama", LLAMA, legacy=True),
    "Llama without a prefix": folder(marked_spaces(), "llama", LLAMA, add_prefix_space=False),
    "Code Llama": folder(marked_spaces(), "llama", "CodeLlamaTokenizer", legacy=True),
    "Gemma's defaults": folder(marked_spaces(False, controls=["<unk>", "<bos>", "<eos>"]), "gemma2"),
    "tokenizer.json hides the other vocabularies": folder(
        byte_level(qwen=True) | sentencepiece() | vocab_and_merges(), "llama", FAST
    ),
    "tokenizer.model hides vocab.json": folder(
        sentencepiece() | vocab_and_merges(), "llama", LLAMA, add_bos_token=True
    ),
    "tokenizer.model with Llama's class": folder(
        sentencepiece(),
        "llama",
        LLAMA,
        add_bos_token=True,
        add_eos_token=True,
        legacy=True,
        eos_token="<|im_end|>",
        added_tokens_decoder=decoder(NEXT_PIECE_ID, *CHATML),
    ),
    "tokenizer.model with no class": folder(sentencepiece(), "mistral", LLAMA, add_bos_token=False),
    "tokenizer.model without legacy": folder(
        sentencepiece(), "phi3", LLAMA, add_bos_token=True, legacy=False
    ),
    "tokenizer.model with added_tokens.json": folder(
        sentencepiece(),
        "mistral",
        LLAMA,
        {"added_tokens.json": {"<tool>": NEXT_PIECE_ID}},
        add_bos_token=True,
        bos_token="<tool>",
    ),
    "a spare piece is renamed": folder(
        sentencepiece(False),
        "mistral",
        LLAMA,
        add_bos_token=True,
        additional_special_tokens=["<|im_end|>"],
        added_tokens_decoder=decoder(NEXT_PIECE_ID - 1, *CHATML),
    ),
    "GPT-2's vocab.json": folder(vocab_and_merges(), "gpt2"),
    "Phi's vocab.json": folder(
        vocab_and_merges("\r\n"),
        "phi",
        "CodeGenTokenizer",
        OLD_FILES,
        add_bos_token=True,
        add_prefix_space=True,
    ),
    "Qwen2's vocab.json": folder(
        vocab_and_merges(),
        "qwen2",
        QWEN2,
        bos_token=None,
        add_bos_token=True,
        eos_token="<|im_end|>",
        added_tokens_decoder=decoder(NEXT_BYTE_ID, token("<|im_end|>", special=True)),
    ),
    "Qwen 3.5's type restores its pattern": folder(with_a_mark(byte_level(qwen=True)), "qwen3_5", QWEN2),
    "Qwen 3.5's text model keeps its class": folder(
        with_a_mark(byte_level(qwen=True)), "qwen3_5_text", QWEN2
    ),
    "Qwen 3.5's class leaves listed tokens plain": folder(
        byte_level(AddedToken("<tool>"), qwen=True),
        "qwen3_5_moe",
        QWEN2,
        additional_special_tokens=["<tool>"],
    ),
    "Qwen3-Next's vocab.json": folder(vocab_and_merges(), "qwen3_next"),
    "MiniMax's type overrides its class": folder(byte_level(qwen=True), "minimax_m2", GPT2),
    "MiMo's type overrides its class": folder(byte_level(qwen=True), "mimo_v2_flash", QWEN2),
    "GLM-4.5's type overrides its class": folder(byte_level(qwen=True), "glm4_moe", "PreTrainedTokenizer"),
    "Gemma 4": folder(marked_spaces(False, controls=["<unk>", "<bos>", "<eos>"]), "gemma4", "GemmaTokenizer"),
    "Mistral 3's pattern corrected": tekken("mistral3", LLAMA3_WORDS, fix_mistral_regex=True),
    "Mistral 3's pattern kept": tekken("mistral3", LLAMA3_WORDS, fix_mistral_regex=False),
    "Mistral's pattern as published": tekken(),
    "Mistral's pattern corrected": tekken(fix_mistral_regex=True),
}


def make(name, path):
    files = FOLDERS[name]
    return write(files() if callable(files) else files, path)
