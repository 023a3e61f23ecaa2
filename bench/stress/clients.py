"""Well-behaved clients, and a compact record of what they were told.

They try again only where the request was surely not accepted: after a refusal for a full queue, a connection
that never opened, or one that the server closed while it lay idle. Any other failure is a lost request.
"""

from __future__ import annotations

import collections
import contextlib
import http.client
import itertools
import json
import time
from array import array
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from tools.grpc_client import grpc, pb, pb_grpc

from measured_server import LONG_WAIT_S
from stress.questions import Question, as_openai
from stress.target import SMALL_WINDOW, Target, bearer

STALL_S = 0.5
RETRY_S = 0.05

Piece = tuple[int, dict[str, Iterable[Any]]]  # a choice's index, and more entries for each of its fields


class NotAcceptedError(Exception):
    pass


class LostError(Exception):
    pass


@dataclass
class Answer:
    """For each choice and field, a hash of each entry. It does not depend on where replies were cut."""

    parts: dict[tuple[int, str], array[int]] = field(default_factory=dict)
    complete: bool = False
    retries: collections.Counter[str] = field(default_factory=collections.Counter)
    error: str = ""

    def read(self, pieces: Iterable[Piece]) -> None:
        for index, entries in pieces:
            for name, values in entries.items():
                if values:
                    self.parts.setdefault((index, name), array("q")).extend(map(hash, values))

    def agrees_with(self, whole: Answer) -> bool:
        if self.complete:
            return self.parts == whole.parts
        return all(whole.parts.get(key, array("q"))[: len(got)] == got for key, got in self.parts.items())


def _piece_of_reply(reply: Any) -> Piece:
    return reply.index, {
        "tokens": reply.token_ids,
        "text": reply.text,
        "logprobs": [entry.SerializeToString() for entry in reply.logprobs],
        "prompt_logprobs": [entry.SerializeToString() for entry in reply.prompt_logprobs],
        "finish": [reply.finish_reason] if reply.finish_reason else [],
    }


def _pieces_of_json(data: bytes) -> Iterator[Piece]:
    answer = json.loads(data)
    if "error" in answer:
        raise LostError(answer["error"]["message"])
    for choice in answer["choices"]:
        message, scores = choice.get("delta") or choice.get("message") or {}, choice.get("logprobs") or {}
        yield (
            choice["index"],
            {
                "tokens": choice.get("token_ids") or (),
                "text": choice.get("text") or message.get("content") or "",
                "logprobs": [*map(repr, scores.get("content") or scores.get("token_logprobs") or ())],
                "alternatives": [*map(repr, scores.get("top_logprobs") or ())],
                "prompt_logprobs": [*map(repr, choice.get("prompt_logprobs") or ())],
                "finish": [choice["finish_reason"]] if choice.get("finish_reason") else [],
            },
        )


class Client:
    """Belongs to one thread. It keeps its HTTP connection, and shares `channel` with others."""

    def __init__(self, target: Target, channel: Any, key: str) -> None:
        self._target = target
        self._stub = pb_grpc.InferenceStub(channel)
        self._headers = bearer(key)
        self._https = target.https()
        self.gives_up = False  # another thread may set it

    def close(self) -> None:
        self._https.close()

    def _over_grpc(self, question: Question) -> Iterator[Piece]:
        with contextlib.ExitStack() as cleanup:
            stub, got_reply = self._stub, False
            if question.kind == "slow":
                stub = pb_grpc.InferenceStub(cleanup.enter_context(self._target.channel(*SMALL_WINDOW)))
            call = stub.Generate(pb.GenerateRequest(**question.fields), LONG_WAIT_S, [*self._headers.items()])
            cleanup.callback(call.cancel)
            try:
                for reply in call:
                    got_reply = True
                    yield _piece_of_reply(reply)
            except grpc.RpcError as error:
                if not got_reply and error.code() == grpc.StatusCode.RESOURCE_EXHAUSTED:
                    raise NotAcceptedError("a full queue") from None
                if not got_reply and error.details().startswith("failed to connect"):
                    raise NotAcceptedError("a connection that did not open") from None
                raise LostError(f"gRPC {error.code().name}: {error.details()}") from None

    def _post(self, question: Question) -> http.client.HTTPResponse:
        path, body = as_openai(question)
        reused = self._https.sock is not None
        try:
            if not reused:
                self._https.connect()
        except OSError:
            raise NotAcceptedError("a connection that did not open") from None
        try:
            self._https.request("POST", path, json.dumps(body).encode(), self._headers)
            return self._https.getresponse()
        except OSError as error:
            if reused and not isinstance(error, TimeoutError):
                raise NotAcceptedError("an idle connection that was closed") from None
            raise

    def _over_http(self, question: Question) -> Iterator[Piece]:
        response = None
        try:
            response = self._post(question)
            if response.status == http.HTTPStatus.TOO_MANY_REQUESTS:
                response.read()
                raise NotAcceptedError("a full queue")
            if question.route == "http" or response.status != http.HTTPStatus.OK:
                yield from _pieces_of_json(response.read())
                return
            for line in response:
                if line.startswith(b"data: {"):
                    yield from _pieces_of_json(line[len("data: ") :])
        except (OSError, http.client.HTTPException) as error:
            response = None
            raise LostError(f"HTTP: {error!r}") from None
        finally:
            if not response or not response.isclosed():
                self._https.close()

    def _exchange(self, question: Question, alone: bool, answer: Answer) -> None:
        pieces: Any = (self._over_grpc if question.route == "grpc" else self._over_http)(question)
        with contextlib.closing(pieces):
            if question.kind == "cancelled" and not alone:
                answer.read(itertools.islice(pieces, 1 + question.number % 8))
                return
            if question.kind == "slow" and not alone:
                answer.read(itertools.islice(pieces, 1))
                time.sleep(STALL_S)
            answer.read(pieces)
        choices = len(question.fields.get("prompts", [None])) * question.fields.get("n", 1)
        answer.complete = (
            sum(len(got) for (_, name), got in answer.parts.items() if name == "finish") == choices
        )
        if not answer.complete:
            raise LostError(f"{question.route}: the answer ended early")

    def ask(self, question: Question, alone: bool = False) -> Answer:
        """Unless it is `alone`, it cancels or reads slowly as the question's kind says."""
        answer = Answer()
        deadline = time.monotonic() + LONG_WAIT_S
        while time.monotonic() < deadline and not self.gives_up:
            try:
                self._exchange(question, alone, answer)
                return answer
            except LostError as error:
                answer.error = str(error)
                return answer
            except NotAcceptedError as refusal:
                answer.retries[str(refusal)] += 1
                time.sleep(RETRY_S)
        answer.error = "it was never accepted"
        return answer
