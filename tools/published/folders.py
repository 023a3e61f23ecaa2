"""Finds the folders of published files, and gives each a stand-in for what it lacks."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import transformers

TOKENIZER_SETTINGS = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
TEMPLATES = (
    "chat_template.jinja",
    "chat_template.json",
    "processor_config.json",
    "additional_chat_templates",
)
VOCABULARIES = ("tokenizer.json", "tokenizer.model", "vocab.json", "merges.txt")
NAMES = ("config.json", "generation_config.json", *TOKENIZER_SETTINGS, *TEMPLATES, *VOCABULARIES)

# Its vocabulary is larger than any tokenizer's, so that no end token falls outside it.
STAND_IN_CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "num_hidden_layers": 1,
    "hidden_size": 64,
    "num_attention_heads": 2,
    "intermediate_size": 64,
    "vocab_size": 1 << 19,
    "eos_token_id": None,
}
STAND_IN_SETTINGS = {"tokenizer_class": "GPT2Tokenizer", "bos_token": "<s>", "eos_token": "</s>"}


@dataclass(frozen=True)
class Folder:
    name: str
    files: dict[str, Path]

    def has(self, *names: str) -> bool:
        return any(name in self.files for name in names)

    def has_vocabulary(self) -> bool:
        return self.has("tokenizer.json", "tokenizer.model") or (
            self.has("vocab.json") and self.has("merges.txt")
        )

    def has_text(self) -> bool:
        return self.has_vocabulary() or self.has(*TOKENIZER_SETTINGS, *TEMPLATES)

    def read(self, name: str) -> dict[str, Any]:
        found: dict[str, Any] = json.loads(self.files[name].read_bytes()) if self.has(name) else {}
        return found


def find(root: Path) -> Iterator[Folder]:
    """A template under any other name counts as a folder that has it as chat_template.jinja."""
    for path in sorted([root, *root.rglob("*")]):
        name = str(path.relative_to(root.parent))
        if files := {each: path / each for each in NAMES if (path / each).exists()}:
            yield Folder(name, files)
        elif path.suffix == ".jinja" and path.name not in NAMES and path.parent.name not in NAMES:
            yield Folder(name, {"chat_template.jinja": path})


def stage(folder: Folder, place: Path) -> Path:
    """Makes the folder that both sides read: links to the files, and a stand-in for a missing vocabulary."""
    place.mkdir()
    needs_stand_in = folder.has_text() and not folder.has_vocabulary()
    for name, path in folder.files.items():
        if not (needs_stand_in and name in VOCABULARIES):
            (place / name).symlink_to(path.absolute())
    if needs_stand_in:
        settings = folder.read("tokenizer_config.json") or STAND_IN_SETTINGS
        if not folder.has("tokenizer_config.json"):
            (place / "tokenizer_config.json").write_text(json.dumps(settings))
        settings = {**folder.read("special_tokens_map.json"), **settings}
        (place / "tokenizer.json").write_text(_stand_in_tokenizer(settings, folder.read("added_tokens.json")))
    return place


def stage_stand_in_model(folder: Folder, place: Path) -> Path:
    """Makes a model for a folder whose config.json is missing or refused, and which is then --tokenizer."""
    place.mkdir()
    (place / "config.json").write_text(json.dumps(STAND_IN_CONFIG))
    if folder.has("generation_config.json"):
        (place / "generation_config.json").symlink_to(folder.files["generation_config.json"].absolute())
    return place


def _stand_in_tokenizer(settings: dict[str, Any], added_ids: dict[str, int]) -> str:
    """What the settings' class would save for a vocabulary of letters, with the added tokens at their ids."""
    kind = settings.get("tokenizer_class", "").removesuffix("Fast")
    has_pieces = kind in ("LlamaTokenizer", "GemmaTokenizer")
    if not has_pieces and kind != "Qwen2Tokenizer":
        kind = "GPT2Tokenizer"
    added = {number: {"content": text} for text, number in added_ids.items()}
    added |= {int(number): token for number, token in settings.get("added_tokens_decoder", {}).items()}
    named = {
        key: token["content"] if isinstance(token, dict) else token
        for key, token in settings.items()
        if key in transformers.PreTrainedTokenizerBase.SPECIAL_TOKENS_ATTRIBUTES and token
    }

    space = "▁" if has_pieces else "Ġ"
    merges = [(space, "H"), ("H", "i"), (space + "H", "i"), ("h", "e"), (space, "b"), (space, space)]
    if has_pieces:
        alphabet = [*(f"<0x{byte:02X}>" for byte in range(256)), space, *map(chr, range(0x21, 0x7F))]
    else:
        alphabet = [chr(code) for code in range(0x21, 0x144) if not 0x7F <= code <= 0xA0 and code != 0xAD]
    vocab = {token["content"]: number for number, token in added.items()}
    rest = [
        text
        for text in dict.fromkeys([*named.values(), *alphabet, *map("".join, merges)])
        if text not in vocab
    ]
    size = max(max(added, default=0) + 1, len(added) + len(rest))
    free = (number for number in range(size) if number not in added)
    vocab |= {rest[i] if i < len(rest) else f"filler{number}": number for i, number in enumerate(free)}

    flags = {key: settings[key] for key in ("add_bos_token", "add_eos_token", "legacy") if key in settings}
    backend = getattr(transformers, kind)(vocab=vocab, merges=merges, **named, **flags).backend_tokenizer
    backend.add_tokens([transformers.AddedToken(**token) for token in added.values()])
    return str(backend.to_str())
