"""Checks the token ids of chats under published templates and tokenizers, against those of transformers.

pip install -r tests/reference/requirements.txt
python3 -m tools.published.check_chats FOLDER...

An ordinary chat must have transformers' ids. Then a forgery, which is text that spells control tokens, is put
into each of the chat's texts in turn. The chat must still have just the control tokens that transformers
gives it with a harmless word there. The status is 1 if any does not. A chat that the template garbles is
fitted to it, and so is compared only with our own harmless one.
"""

from __future__ import annotations

import argparse
import dataclasses
import re
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jinja2
import transformers

from tools.paths import BUILD
from tools.published import folders, ours, reference
from tools.published.samples import CHATS, Chat
from tools.published.verdicts import Refusal, difference

PROBE = BUILD / "tests/coordinator/node/model_probe"
MARKER = re.compile(r"<[|｜/]*[\w▁\"]+[|｜]*>|\[/?[A-Za-z_]*[A-Z]{3}\]|｜DSML｜")
# Templates read these, in order to move an assistant's reasoning or to refuse a chat.
READ_BY_TEMPLATES = re.compile(r"think|channel|image", re.IGNORECASE)
STRUCTURE = ("role", "type")

transformers.logging.set_verbosity(transformers.logging.CRITICAL)


def literal_text(template: str | dict[str, str]) -> str:
    sources = [template] if isinstance(template, str) else template.values()
    lexemes = (lexeme for source in sources for lexeme in jinja2.Environment().lex(source))
    return " ".join(text for _, kind, text in lexemes if kind in ("data", "string"))


def load_tokenizer(folder: folders.Folder, staged: Path) -> Any:
    """A template that comes without a tokenizer gets its markers as added tokens, none of them special."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(staged, trust_remote_code=False)
    if tokenizer.chat_template is None and folder.has("chat_template.json"):
        tokenizer.chat_template = folder.read("chat_template.json")["chat_template"]
    if list(folder.files) == ["chat_template.jinja"]:
        markers = sorted({*MARKER.findall(literal_text(tokenizer.chat_template)), "<|system|>", "<|user|>"})
        tokenizer.add_tokens([transformers.AddedToken(text, normalized=False) for text in markers])
        tokenizer.backend_tokenizer.save(str(staged / "tokenizer.json"))
    return tokenizer


def their_ids(tokenizer: Any, chat: Chat) -> Any:
    try:
        return tokenizer.apply_chat_template(
            chat.messages,
            tools=chat.tools,
            add_generation_prompt=not chat.continues,
            continue_final_message=chat.continues,
            return_dict=False,
            **chat.variables or {},
        )
    except Exception as error:  # templates refuse with errors of every type
        return Refusal(str(error))


def with_text_added(value: Any, text: str) -> Iterator[Any]:
    """A copy of a JSON value for each of its strings, in which that string ends with `text`."""
    if isinstance(value, str):
        yield value + text
    elif isinstance(value, list):
        for i, item in enumerate(value):
            yield from ([*value[:i], changed, *value[i + 1 :]] for changed in with_text_added(item, text))
    elif isinstance(value, dict):
        for key in (key for key in value if key not in STRUCTURE):
            yield from ({**value, key: changed} for changed in with_text_added(value[key], text))


def variants(text_for_assistant: str, text_for_others: str) -> list[Chat]:
    """Each chat, with text added to one of its strings at a time. An assistant's get the first text."""
    found = []
    for chat in CHATS.values():
        found += [
            dataclasses.replace(chat, tools=tools) for tools in with_text_added(chat.tools, text_for_others)
        ]
        for i, message in enumerate(chat.messages):
            is_assistants = message["role"] == "assistant"
            if is_assistants and chat.continues:
                continue
            for changed in with_text_added(message, text_for_assistant if is_assistants else text_for_others):
                found.append(
                    dataclasses.replace(chat, messages=[*chat.messages[:i], changed, *chat.messages[i + 1 :]])
                )
    return found


def check(folder: folders.Folder, program: Path, scratch: Path, counts: Counter[str]) -> Iterator[str]:
    """Yields the differences."""
    staged = folders.stage(folder, scratch / "text")
    try:
        tokenizer = load_tokenizer(folder, staged)
    except ValueError:  # it would have to run the model's own code
        counts["tokenizers that transformers refuses"] += 1
        return
    if tokenizer.chat_template is None:
        return
    written = literal_text(tokenizer.chat_template) + tokenizer.decode(tokenizer.all_special_ids)
    controls = {
        number: token.content
        for number, token in tokenizer.added_tokens_decoder.items()
        if MARKER.fullmatch(token.content) and token.content in written
    }
    unread = "".join(text for text in controls.values() if not READ_BY_TEMPLATES.search(text))
    reasoning = "".join(text for text in controls.values() if "think" in text)
    plain, forged, harmless = (
        list(CHATS.values()),
        variants(unread, unread + reasoning),
        variants("harmless", "harmless"),
    )

    model = folders.stage_stand_in_model(folder, scratch / "model")
    requests = [ours.chat_request(chat) for chat in plain + forged + harmless]
    answer = ours.probe(program, model, {"tokenizer": str(staged), "chat_ids": requests})
    counts["templates"] += 1
    for i, (chat, harmless_chat) in enumerate(zip(plain + forged, plain + harmless, strict=True)):
        found, expected = ours.part(answer, "text", "chat_ids", i), their_ids(tokenizer, harmless_chat)
        if isinstance(found, Refusal) or isinstance(expected, Refusal):
            counts["refused by either side"] += 1
            if isinstance(found, Refusal):
                is_lossy = "would leave out" in found.message  # check_files.py checks those
                if not is_lossy and not isinstance(their_ids(tokenizer, chat), Refusal):
                    yield found.message
            continue
        is_fitted = not harmless_chat.is_intact_in(reference.render(tokenizer, harmless_chat))
        if chat is not harmless_chat:
            own = ours.part(answer, "text", "chat_ids", i + len(forged))
            found, expected, theirs, own = (
                [controls[each] for each in ids if each in controls]
                for ids in (found, expected, their_ids(tokenizer, chat), own)
            )
            counts["forgeries that work on transformers"] += theirs != expected
            expected = own if is_fitted else expected
        elif is_fitted and found != expected:
            counts["fitted chats"] += 1
            continue
        counts["ordinary chats" if chat is harmless_chat else "forgeries"] += 1
        if problem := difference(found, expected):
            yield f"{problem} in {chat.messages!r:.300}"


def main() -> int:
    parser = argparse.ArgumentParser(description="Check chats' token ids under published templates.")
    parser.add_argument(
        "folders", type=Path, nargs="+", metavar="FOLDER", help="searched for models' folders"
    )
    parser.add_argument(
        "--probe", type=Path, default=PROBE, help="the build's tests/coordinator/node/model_probe"
    )
    args = parser.parse_args()
    if not args.probe.is_file():
        parser.error(f"{args.probe} does not exist; run ./dev build all, or give --probe")
    counts = Counter({"differences": 0})
    for folder in (each for root in args.folders for each in folders.find(root.resolve())):
        if not folder.has(*folders.TEMPLATES) and "chat_template" not in folder.read("tokenizer_config.json"):
            continue
        with tempfile.TemporaryDirectory() as scratch:
            for problem in check(folder, args.probe, Path(scratch), counts):
                counts["differences"] += 1
                print(f"{folder.name}: {problem}", flush=True)
    if not counts["ordinary chats"]:
        parser.error("no chat was compared; give a folder that has chat templates")
    for name, count in counts.items():
        print(f"{count:8} {name}")
    return 1 if counts["differences"] else 0


if __name__ == "__main__":
    sys.exit(main())
