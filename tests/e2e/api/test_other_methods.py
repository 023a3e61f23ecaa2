"""Tokenize, Detokenize, GetMemory, reflection and health."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import pytest
from google.protobuf import descriptor_pb2, descriptor_pool
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase
from harness import Server, run, run_json
from scripted_server import (
    CONTEXT,
    FLAGS,
    SMALL_STEPS,
    Code,
    Health,
    assert_fails,
    check_health,
    watch_health,
)
from tokenizers import Tokenizer

from tools.grpc_client import join_replies, pb
from tools.models.recipes import BEGIN_ID
from tools.process import wait_for


@pytest.mark.parametrize("text", ["", "the tide\0 rises 😊<|end|>", "sea " * 50000], ids=len)
def test_tokenize_agrees_with_tokenizers_and_detokenize_undoes_it(
    server: Server, folder: Path, text: str
) -> None:
    expected = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids
    reply = server.stub.Tokenize(pb.TokenizeRequest(prompt=text))
    assert (reply.token_ids, reply.max_model_len) == (expected, CONTEXT)
    bare = server.stub.Tokenize(pb.TokenizeRequest(prompt=text, add_special_tokens=False)).token_ids
    assert bare == expected[1:]
    assert server.stub.Detokenize(pb.DetokenizeRequest(token_ids=bare)).text == text
    plain = server.stub.Detokenize(pb.DetokenizeRequest(token_ids=expected, skip_special_tokens=True))
    assert plain.text == text.replace("<|end|>", "")


def test_tokenize_renders_a_conversation(server: Server) -> None:
    ids = server.stub.Tokenize(pb.TokenizeRequest(messages=[{"role": "user", "content": "a\0b"}])).token_ids
    text = server.stub.Detokenize(pb.DetokenizeRequest(token_ids=ids)).text
    assert text == "<|begin|><|turn|>user\na\0b<|end|><|turn|>assistant\n"


def test_tokenize_and_detokenize_check_their_input(server: Server) -> None:
    def detokenize(ids: list[int]) -> str:
        return server.stub.Detokenize(pb.DetokenizeRequest(token_ids=ids)).text

    assert detokenize([0xF0, 0x9F, ord("a")]) == "\ufffda"
    assert_fails(Code.INVALID_ARGUMENT, "token id -1", lambda: detokenize([-1]))
    assert_fails(Code.RESOURCE_EXHAUSTED, "in parts", lambda: detokenize([BEGIN_ID] * 500_000))
    assert_fails(Code.INVALID_ARGUMENT, "no prompt", lambda: server.stub.Tokenize(pb.TokenizeRequest()))
    elsewhere = pb.TokenizeRequest(prompt="a", model="other")
    assert_fails(Code.NOT_FOUND, "not served", lambda: server.stub.Tokenize(elsewhere))


def test_get_memory_gives_the_plan(server: Server, folder: Path) -> None:
    plan = run_json("plan", folder, *FLAGS, *SMALL_STEPS, "--kv-tokens", 2 * CONTEXT)
    memory = server.memory()
    for name in ("fits", "max_model_len", "kv_tokens", "host_bytes"):
        assert getattr(memory, name) == plan[name], name
    assert (memory.device, memory.dtype, memory.kv_cache_dtype) == ("cpu", "bfloat16", "bfloat16")
    assert (memory.max_num_batched_tokens, memory.max_num_seqs) == (64, 8)
    (rank,) = memory.ranks
    for part in ("reserve", "weights", "kv", "workspace", "total", "offloaded"):
        assert getattr(rank, f"{part}_bytes") == plan["ranks"][0][f"{part}_bytes"], part
    assert sum(workspace.bytes for workspace in rank.workspaces) == rank.workspace_bytes
    assert rank.budget_bytes >= rank.total_bytes and rank.device_name


def test_get_memory_counts_the_work(server: Server) -> None:
    before = server.memory().statistics
    assert before.pages * before.page_tokens == 2 * CONTEXT
    request = {"prompt_token_ids": list(b"count me" * 5 + b">"), "max_tokens": 3}
    with server.paused_workers():
        call = server.stream(**request)
        wait_for(lambda: server.memory().statistics.pages_held == 3, "the prompt's pages to be held")
    assert join_replies(call)[0].usage.cached_tokens == 0
    assert server.generate(**request)[0].usage.cached_tokens == 32
    after = server.memory().statistics
    names = ("prompt_tokens", "cached_tokens", "generated_tokens", "steps")
    assert [getattr(after, name) - getattr(before, name) for name in names] == [82, 32, 6, 6]


def test_reflection_gives_the_published_schema(server: Server) -> None:
    database = ProtoReflectionDescriptorDatabase(server.channel)
    pool = descriptor_pool.DescriptorPool(database)
    services = list(database.get_services())
    assert {"plimsoll.v1.Inference", "grpc.health.v1.Health"} < set(services)
    assert all(pool.FindServiceByName(name).methods for name in services)

    def outline(file: Any) -> list[Any]:
        fields = [(m.name, f) for m in file.message_type for f in m.field]
        return [(name, f.name, f.number, f.type, f.label, f.proto3_optional) for name, f in fields]

    published = descriptor_pb2.FileDescriptorProto.FromString(pb.DESCRIPTOR.serialized_pb)
    assert outline(database.FindFileByName("plimsoll.proto")) == outline(published)
    with pytest.raises(KeyError):
        database.FindFileContainingSymbol("plimsoll.v1.Inferenc")


def test_grpcurl_describes_and_probes(server: Server, grpcurl: Path) -> None:
    def output(*args: str) -> str:
        return run("-plaintext", server.address, *args, program=grpcurl).stdout

    assert "plimsoll.v1.Inference.Generate\n" in output("list", "plimsoll.v1.Inference")
    assert "// Text to continue." in output("describe", "plimsoll.v1.GenerateRequest")
    assert json.loads(output("grpc.health.v1.Health/Check")) == {"status": "SERVING"}


def test_health_knows_the_services(server: Server) -> None:
    assert check_health(server.channel, "plimsoll.v1.Inference") == Health.SERVING
    assert_fails(Code.NOT_FOUND, "no service", lambda: check_health(server.channel, "plimsoll"))
    watch = watch_health(server.channel, "plimsoll")
    assert next(watch).status == Health.SERVICE_UNKNOWN
    watch.cancel()
