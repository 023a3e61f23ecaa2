"""GGUF files, written by the `gguf` package, give what that package's own unpacking of them gives."""

import io
import shutil
from dataclasses import replace
from pathlib import Path

import gguf
import numpy as np
import pytest
import tokenizers
from harness import Server, error_of, run, run_json
from packing import noise
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer, sentencepiece_model_pb2
from twins import EXACT, assert_close_on_gpu, assert_same_on_cpu, distance, logprobs

from tools.grpc_client import pb
from tools.models.make_gguf import Type, make_gguf, to_type
from tools.models.recipes import PRESETS
from tools.paths import ROOT

RECIPE = replace(
    PRESETS["tiny-llama"], layers=1, hidden=256, heads=8, kv_heads=4, head_size=32, mlp_width=512
)
TYPES = ["F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q4_K", "Q5_K", "Q6_K"]
TYPES += ["Q2_K", "Q3_K", "IQ4_NL", "IQ4_XS", "MXFP4"]
# As in a Q4_K_M file, V, the MLP's output and the head have more bits.
MIXED = {
    "attn_v": "Q6_K",
    "ffn_down": "Q6_K",
    "output": "Q6_K",
    "attn_output": "Q5_K",
    "attn_k": "Q8_0",
    "": "Q4_K",
}
NARROW_AND_TABLES = {
    "attn_v": "Q2_K",
    "attn_output": "IQ4_NL",
    "ffn_down": "MXFP4",
    "token_embd": "Q3_K",
    "output": "Q3_K",
    "": "IQ4_XS",
}


# The types that the package cannot make: where a block has its float16 factors, and those for a spread of 1.
FACTORS = {
    Type.Q2_K: (80, [1 / 15, 1 / 10]),
    Type.Q3_K: (108, [1 / 43]),
    Type.Q4_K: (0, [1 / 250, 1 / 33]),
    Type.Q5_K: (0, [1 / 500, 1 / 32]),
    Type.Q6_K: (208, [1 / 1400]),
    Type.IQ4_NL: (0, [1 / 67]),
    Type.IQ4_XS: (0, [1 / 1240]),
}


def random_blocks(name, values, kind):
    """Any bytes are valid, once the factors are sensible."""
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    blocks = noise(name, values.size // weights * size).astype(np.uint8).reshape(-1, size)
    spread = values.std() * (1 + noise("spread", len(blocks)) / 2**17)
    place, ratios = FACTORS[kind]
    blocks[:, place : place + 2 * len(ratios)] = np.outer(spread, ratios).astype(np.float16).view(np.uint8)
    return blocks.reshape(*values.shape[:-1], -1)


def encoder(types):
    def encode(name, values):
        kind = Type[types if isinstance(types, str) else types.get(name.split(".")[-2], types[""])]
        return random_blocks(name, values, kind) if kind in FACTORS else gguf.quantize(values, kind), kind

    return encode


@pytest.fixture
def files(model, tmp_path):
    """The file, and one in F32 of what the package says that it holds."""

    def make(types, recipe=RECIPE, **options):
        encode = encoder(types)
        twin = make_gguf(
            model(recipe), tmp_path / "twin", lambda *given: (gguf.dequantize(*encode(*given)), Type.F32)
        )
        return make_gguf(model(recipe), tmp_path / "model.gguf", encode, **options), twin

    return make


@pytest.mark.parametrize("name", ["tiny-llama", "tiny-llama-head-24", "tiny-gpt2"])
def test_a_converted_model_is_the_same_model(model, tmp_path, name):
    converted = make_gguf(model(name), tmp_path / "model.gguf", to_type(Type.F32))
    assert_same_on_cpu(converted, model(name), "--tp", 2, nats=1e-5)  # its rope factors are rounded


# GGUF has no place for some of the presets' settings, so these have the published models'.
FAMILIES = {
    "tiny-mixtral": {},
    "tiny-qwen2": {"keys": {}},
    "tiny-qwen3": {"new_spellings": False},
    "tiny-qwen3-moe": {"keys": {"norm_topk_prob": True}},
    "tiny-phi2": {},
    "tiny-phi3-short": {"keys": {"original_max_position_embeddings": 89}},
    "tiny-phi3-long": {"keys": {"original_max_position_embeddings": 32}},
    "tiny-glm4": {},
    "tiny-gemma2": {"keys": {"sliding_window": 9, "attn_logit_softcapping": 5.0}},
    "tiny-gemma3": {"layers": 6, "keys": {"sliding_window": 9}},
}


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family(model, tmp_path, name):
    folder = model(name, **FAMILIES[name])
    assert_same_on_cpu(make_gguf(folder, tmp_path / "model.gguf", to_type(Type.F32)), folder, "--tp", 2)


def test_quantised_experts(files):
    made = files(
        MIXED | {"ffn_down_exps": "Q6_K"},
        replace(RECIPE, family="mixtral", biases=False, mlp_width=256, experts=3, experts_used=3),
    )
    assert_same_on_cpu(*made, "--tp", 3)
    assert_close_on_gpu(*made)


def test_sentencepiece_inside(model, tmp_path):
    written = io.BytesIO()
    SentencePieceTrainer.train(
        input=ROOT / "docs" / "memory.md",
        model_writer=written,
        model_type="bpe",
        vocab_size=600,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
    )
    pieces = sentencepiece_model_pb2.ModelProto.FromString(written.getvalue()).pieces

    def add_pieces(writer):
        writer.add_tokenizer_model("llama")
        writer.add_token_list([piece.piece for piece in pieces])
        writer.add_token_scores([piece.score for piece in pieces])
        writer.add_token_types([piece.type for piece in pieces])
        writer.add_bos_token_id(1)

    folder, library = (
        model("tiny-llama", vocab=600, tokenizer=False),
        SentencePieceProcessor(model_proto=written.getvalue()),
    )
    with Server(make_gguf(folder, tmp_path / "model.gguf", to_type(Type.F16), amend=add_pieces)) as server:
        for text in TEXTS:
            assert list(server.stub.Tokenize(pb.TokenizeRequest(prompt=text)).token_ids) == [
                1,
                *library.encode(text),
            ]


@pytest.mark.parametrize("types", [*TYPES, MIXED], ids=[*TYPES, "mixed"])
def test_each_type(files, types):
    assert_same_on_cpu(*files(types), "--tp", 3, "--staging", "64KiB")


@pytest.mark.parametrize("isa", ["portable", "avx2"])
def test_each_instruction_set(files, isa):
    if isa == "avx2" and isa not in Path("/proc/cpuinfo").read_text():
        pytest.skip("this processor lacks avx2")
    for types in (MIXED, NARROW_AND_TABLES, {"attn_q": "Q5_1", "": "Q4_0"}):
        ours, expected = (logprobs(file, *EXACT, env={"PLIMSOLL_CPU_ISA": isa}) for file in files(types))
        assert distance(ours, expected) == 0


@pytest.mark.parametrize(
    ("types", "tp"),
    [(MIXED, 2), ({"attn_q": "Q5_1", "": "Q4_0"}, 1), (NARROW_AND_TABLES, 2)],
    ids=["k", "plain", "narrow-and-tables"],
)
def test_on_the_emulated_gpu(files, types, tp):
    assert_close_on_gpu(*files(types), "--tp", tp)


def test_weights_take_in_memory_what_they_take_in_the_file(files):
    file, _ = files(MIXED)
    stored = sum(int(tensor.n_bytes) for tensor in gguf.GGUFReader(file).tensors)
    plan = run_json("plan", file)
    assert plan["quantization"] == "4- to 8-bit"
    assert stored <= plan["ranks"][0]["weights_bytes"] <= 1.05 * stored


def test_a_split_is_found_from_any_part_or_its_folder(files, tmp_path):
    first, twin = files("Q8_0", tensors_per_file=8)
    expected = logprobs(twin, *EXACT)
    last = first.with_name(first.name.replace("00001-of", "00003-of"))
    for name in (first, last, tmp_path):
        assert distance(logprobs(name, *EXACT), expected) == 0
    last.unlink()
    assert f"{last} is missing" in error_of(run("verify", first, status=2))


def test_a_blob_of_ollamas_is_known_by_its_content(files, tmp_path):
    file, twin = files("Q4_0")
    assert_same_on_cpu(file.rename(tmp_path / "sha256-74701a8c35f6"), twin)


TEXTS = ["Hello, it's 12345 o'clock!\n\n  the   end ", "naïve 北京 🙂<|im_end|><|end|>", "\tif (x[0]) {\r\n"]


@pytest.mark.parametrize(
    ("name", "pre"), [("HuggingFaceTB/SmolLM2-135M-Instruct", "smollm"), ("openai-community/gpt2", "gpt-2")]
)
def test_a_published_tokenizer_inside(model, real_model, tmp_path, name, pre):
    expected = tokenizers.Tokenizer.from_file(str(real_model(name) / "tokenizer.json"))
    folder = shutil.copytree(model("tiny-llama-head-24", vocab=50304, tokenizer=False), tmp_path / "model")
    shutil.copy(real_model(name) / "tokenizer.json", folder)
    with Server(make_gguf(folder, tmp_path / "model.gguf", to_type(Type.F16), pre=pre)) as server:
        for text in TEXTS:
            assert (
                list(server.stub.Tokenize(pb.TokenizeRequest(prompt=text)).token_ids)
                == expected.encode(text).ids
            )


def test_the_template_and_the_end_token_inside(model, tmp_path):
    folder = model("tiny-llama")
    request = {"messages": [{"role": "user", "content": "Hello there"}], "max_tokens": 6, "temperature": 0}
    with (
        Server(make_gguf(folder, tmp_path / "model.gguf", to_type(Type.BF16))) as ours,
        Server(folder) as original,
    ):
        assert ours.generate(**request) == original.generate(**request)
        assert ours.generate(**request, logit_bias={258: 100})[0].finish_reason == "stop"


def test_a_tokenizer_may_come_from_elsewhere(model, tmp_path):
    bare = make_gguf(model("tiny-llama", tokenizer=False), tmp_path / "bare.gguf", to_type(Type.BF16))
    ask = ("--prompt", "The tide", "--max-tokens", 4)
    assert "--tokenizer" in run("run", bare, *ask, status=2).stderr
    assert (
        run("run", bare, *ask, "--tokenizer", model("tiny-llama")).stdout
        == run("run", model("tiny-llama"), *ask).stdout
    )
    assert "has no tokenizer.json" in error_of(run("run", bare, *ask, "--tokenizer", tmp_path, status=2))


def test_a_file_of_16_bits_can_be_quantised(model, tmp_path):
    folder = model(RECIPE)
    file = make_gguf(folder, tmp_path / "model.gguf", to_type(Type.BF16))
    assert_same_on_cpu(file, folder, "--quantize", "int8", nats=1e-5)


def set_text(key, value):
    return lambda writer: writer.add_string(key, value)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"amend": set_text("general.architecture", "mamba")}, '"mamba" is not supported'),
        (
            {"amend": lambda writer: writer.add_tensor("blk.0.attn_sinks.weight", np.ones(8, np.float32))},
            "attn_sinks",
        ),
        (
            {"amend": lambda writer: writer.tensors[0].pop("blk.0.ffn_up.weight")},
            "lacks tensor blk.0.ffn_up.weight",
        ),
    ],
)
def test_refusals(files, options, words):
    file, _ = files("Q8_0", **options)
    message = error_of(run("run", file, "--prompt", "a", status=2))
    assert words in message
    assert str(file) in message


def test_a_type_that_is_not_supported_is_named(files):
    file, _ = files({"ffn_down": "TQ2_0", "": "Q8_0"})
    assert "blk.0.ffn_down.weight is stored as TQ2_0" in error_of(run("plan", file, status=2))


def without_final_padding(file):
    last = gguf.GGUFReader(file).tensors[-1]
    return file.read_bytes()[: last.data_offset + last.n_bytes]


@pytest.mark.parametrize("kept", [3, 20, 2000, 100_000, -1])
def test_a_truncated_file(files, kept):
    file, _ = files("Q8_0")
    file.write_bytes(without_final_padding(file)[:kept])
    assert f"{file} is truncated" in error_of(run("verify", file, status=2))


def test_a_converted_file_is_the_same_each_time(files):
    assert len({files("Q8_0")[0].read_bytes() for _ in range(3)}) == 1


@pytest.mark.parametrize(
    ("offset", "words"), [(32, "overlaps"), (2**63, "overflows"), (2**64 - 32, "overflows")]
)
def test_an_offset_that_is_wrong(files, offset, words):
    file, _ = files("Q8_0")
    reader = gguf.GGUFReader(file, "r+")
    reader.tensors[-1].field.parts[-1][0] = offset
    reader.data.flush()
    assert words in error_of(run("verify", file, status=2))


def test_a_token_that_is_not_utf8(model, tmp_path):
    file = make_gguf(model(), tmp_path / "model.gguf", to_type(Type.F16))
    file.write_bytes(file.read_bytes().replace(b"<|turn|>", b"<|t\xffrn|>", 1))
    assert "tokens holds text that is not UTF-8" in error_of(run("run", file, "--prompt", "a", status=2))
    run("run", file, "--prompt", "a", "--max-tokens", 1, "--tokenizer", model())


def test_a_pointer_in_its_place(tmp_path):
    (tmp_path / "model.gguf").write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n")
    assert "git lfs pull" in error_of(run("plan", tmp_path, status=2))
