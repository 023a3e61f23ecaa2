"""Gives one folder to both sides, and judges each thing that they make of it."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

from tools.published import folders, ours, reference, samples
from tools.published.verdicts import Finding, Refusal, judge

ASPECTS = ("config", "generation defaults", "end tokens", "token ids", "decoding", "special tokens", "chats")
TOKENS_TRIED = 12  # from each end of the added tokens


class Comparison:
    def __init__(self, program: Path, folder: folders.Folder, scratch: Path) -> None:
        self._program, self._folder, self._scratch = program, folder, scratch
        self._staged = self._model = folders.stage(folder, scratch / "model")

    def findings(self) -> Iterator[Finding]:
        answer = self._ask({})
        if self._folder.has("config.json"):
            theirs = reference.load_config(self._staged)
            if not isinstance(answer, Refusal) and not isinstance(theirs, Refusal):
                theirs = reference.settings(theirs)
            yield judge("config", ours.part(answer, "settings"), theirs)
        if isinstance(answer, Refusal):
            self._model = folders.stage_stand_in_model(self._folder, self._scratch / "stand-in")
            answer = self._ask({})

        generation = reference.load_generation_config(self._model)
        if self._folder.has("config.json", "generation_config.json"):
            theirs = reference.generation_defaults(generation)
            yield judge("generation defaults", ours.part(answer, "generation_defaults"), theirs)
        tokenizer = reference.load_tokenizer(self._staged) if self._folder.has_text() else None
        if tokenizer is not None:
            answer = yield from self._compare_text(tokenizer)
        if self._folder.has("config.json", "generation_config.json", *folders.TOKENIZER_SETTINGS):
            yield self._compare_end_tokens(answer, generation, tokenizer)

    def _ask(self, request: dict[str, Any]) -> Any:
        if request and self._model != self._staged:
            request = {**request, "tokenizer": str(self._staged)}
        return ours.probe(self._program, self._model, request)

    def _compare_end_tokens(self, answer: Any, generation: Any, tokenizer: Any) -> Finding:
        text = ours.part(answer, "text") if tokenizer is not None else answer
        if isinstance(text, Refusal):
            return judge("end tokens", text, reference.end_tokens(generation, tokenizer, 0))
        theirs = reference.end_tokens(generation, tokenizer, answer["settings"]["vocab"])
        return judge("end tokens", sorted(set(answer["end_tokens"])), theirs)

    def _compare_text(self, tokenizer: Any) -> Generator[Finding, None, Any]:
        """Returns our answer, whose end tokens now include the tokenizer's."""
        chats = [ours.chat_request(chat) for chat in samples.CHATS.values()]
        if isinstance(tokenizer, Refusal):
            answer = self._ask({"chats": chats})
            yield judge("token ids", ours.part(answer, "text"), tokenizer)
            return answer

        added = [token.content for _, token in sorted(tokenizer.added_tokens_decoder.items())]
        around = samples.texts_around([*dict.fromkeys(added[:TOKENS_TRIED] + added[-TOKENS_TRIED:])])
        texts = [
            {"text": text, "add_special_tokens": adds}
            for text in (*samples.TEXTS, *around)
            for adds in (False, True)
        ]
        ids = [tokenizer.encode(**each) for each in texts]
        sequences = [{"ids": each, "skip_special_tokens": skips} for each in ids for skips in (False, True)]
        answer = self._ask({"texts": texts, "sequences": sequences, "chats": chats})

        if self._folder.has_vocabulary() or self._folder.has(*folders.TOKENIZER_SETTINGS):
            decoded = [tokenizer.decode(each["ids"], each["skip_special_tokens"]) for each in sequences]
            yield _judge_each("token ids", texts, ours.part(answer, "text", "texts"), ids)
            yield _judge_each("decoding", sequences, ours.part(answer, "text", "sequences"), decoded)
            yield self._compare_special_tokens(tokenizer)
        if tokenizer.chat_template is not None:
            for i, (name, chat) in enumerate(samples.CHATS.items()):
                prompt, theirs = ours.part(answer, "text", "chats", i), reference.render(tokenizer, chat)
                if all(isinstance(each, str) for each in (prompt, theirs)) and (
                    chat.is_intact_in(prompt) and not chat.is_intact_in(theirs)
                ):
                    theirs = Refusal("the template garbles the chat unless it is fitted")
                found = judge("chats", prompt, theirs, chat.phrases())
                yield Finding(found.aspect, found.verdict, f"{name}: {found.detail}")
        return answer

    def _compare_special_tokens(self, tokenizer: Any) -> Finding:
        chat, template = samples.CHATS["plain"], self._scratch / "naming.jinja"
        template.write_text(samples.NAMING_TEMPLATE)
        text = ours.part(
            self._ask({"chats": [ours.chat_request(chat)], "chat_template": str(template)}), "text"
        )
        theirs = {
            "skipped ids": reference.special_ids(tokenizer),
            "names": reference.render(tokenizer, chat, samples.NAMING_TEMPLATE),
        }
        if isinstance(text, Refusal):
            return judge("special tokens", text, theirs)
        return judge(
            "special tokens", {"skipped ids": text["special_ids"], "names": text["chats"][0]}, theirs
        )


def _judge_each(aspect: str, inputs: list[dict[str, Any]], found: Any, expected: list[Any]) -> Finding:
    """One finding for all of the inputs, which names the first that differs."""
    if isinstance(found, Refusal):
        return judge(aspect, found, expected)
    labels = [f"{i} {each!r:.120}" for i, each in enumerate(inputs)]
    return judge(aspect, dict(zip(labels, found, strict=True)), dict(zip(labels, expected, strict=True)))
