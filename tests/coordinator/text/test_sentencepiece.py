"""tokenizer.model against `sentencepiece`, and the formats that ChatGLM and XVERSE keep in code."""

import json
import random

import pytest
from sentencepiece import SentencePieceProcessor, sentencepiece_model_pb2
from tokenizers import Tokenizer

from tools.text_probe import RefusalError
from tools.tokenizer_kinds import PIECE_KINDS, random_text, trained, trained_pieces


@pytest.fixture
def load(probe, tmp_path):
    def run(model=None, custom_code=None, **config):
        model = model or trained_pieces("llama")
        (tmp_path / "tokenizer.model").write_bytes(model)
        (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
        probe("load_tokenizer", folder=tmp_path, custom_code=custom_code)
        return SentencePieceProcessor(model_proto=model)

    return run


def changed(change):
    model = sentencepiece_model_pb2.ModelProto.FromString(trained_pieces("llama"))
    change(model)
    return model.SerializeToString()


def with_ties(model):
    """As in Llama's, where every run of spaces has one score."""
    for piece in model.pieces:
        piece.score = piece.score // 40


@pytest.mark.parametrize("kind", [*PIECE_KINDS, "ties"])
def test_ids_and_their_text_are_the_librarys(probe, load, kind):
    library = load(changed(with_ties) if kind == "ties" else trained_pieces(kind))
    rng = random.Random(5)
    for text in [
        *(random_text(rng, ["<sep>", "\n\n\n"]) for _ in range(1500)),
        "a" * 70001,
        " " * 70001 + "a",
    ]:
        ids = library.encode(text)
        same = probe("encode", text=text) == ids
        assert same, text[:200]
        if library.unk_id() not in ids:
            assert "".join(probe("decode", ids=ids)) == library.decode(ids)


@pytest.mark.parametrize("legacy", [True, False])
def test_the_configuration_adds_tokens_as_in_transformers(probe, load, legacy):
    size = SentencePieceProcessor(model_proto=trained_pieces("llama")).vocab_size()
    added = {str(size): {"content": "<|end|>", "special": True, "normalized": False, "rstrip": True}}
    library = load(added_tokens_decoder=added, add_eos_token=True, legacy=legacy)
    first = library.encode("the")
    library = SentencePieceProcessor(
        model_proto=changed(lambda model: setattr(model.normalizer_spec, "add_dummy_prefix", legacy))
    )
    assert probe("encode", text="the<|end|> fox", special=True) == [
        1,
        *first,
        size,
        *library.encode("fox"),
        2,
    ]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda model: setattr(model.trainer_spec, "model_type", 1), "Unigram is not supported"),
        (
            lambda model: setattr(model.normalizer_spec, "remove_extra_whitespaces", True),
            "remove_extra_whitespaces",
        ),
        (
            lambda model: model.normalizer_spec.MergeFrom(
                type(model.normalizer_spec)(name="nmt_nfkc", precompiled_charsmap=b"x")
            ),
            '"nmt_nfkc" is not supported',
        ),
        (lambda model: setattr(model.pieces[300], "type", 5), "unused pieces"),
        (lambda model: setattr(model.normalizer_spec, "escape_whitespaces", False), "escape_whitespaces"),
        (lambda model: setattr(model.trainer_spec, "treat_whitespace_as_suffix", True), "as_suffix"),
        (lambda model: setattr(model.denormalizer_spec, "precompiled_charsmap", b"x"), "normalisation"),
        (lambda model: model.ClearField("trainer_spec"), "Unigram is not supported"),
        (lambda model: model.ClearField("normalizer_spec"), "remove_extra_whitespaces"),
    ],
)
def test_what_cannot_be_followed_is_refused_by_name(load, change, cause):
    with pytest.raises(RefusalError, match=cause):
        load(changed(change))


def test_settings_that_are_given_twice_are_merged(probe, load):
    """Protocol buffers allow that, and appending to a file is a way to patch it."""
    patch = sentencepiece_model_pb2.ModelProto(normalizer_spec={"add_dummy_prefix": False})
    library = load(trained_pieces("llama") + patch.SerializeToString())
    unpatched = SentencePieceProcessor(model_proto=trained_pieces("llama"))
    assert probe("encode", text="the  fox") == library.encode("the  fox") != unpatched.encode("the  fox")


def test_a_vocabulary_twice_the_size_of_gemmas_loads(probe, load):
    def enlarge(model):
        for index in range(2 * 262_144):
            model.pieces.add(piece=f"<spare{index}>", score=-1e6)

    library = load(changed(enlarge))
    assert probe("encode", text="the fox") == library.encode("the fox")


@pytest.mark.parametrize("field", [b"\x0a\x00", b"\x78\x00"], ids=["pieces", "unknown fields"])
def test_a_file_of_countless_tiny_fields_is_refused(probe, tmp_path, field):
    (tmp_path / "tokenizer.model").write_bytes(trained_pieces("llama") + field * 10_000_000)
    with pytest.raises(RefusalError, match=r"would take over 128(\.0+)? MiB to read"):
        probe("load_tokenizer", folder=tmp_path)


def test_damaged_files_load_or_are_refused(probe, tmp_path):
    rng, refusals = random.Random(8), 0
    for _ in range(200):
        model = bytearray(trained_pieces("llama"))
        model[rng.randrange(len(model))] = rng.randrange(256)
        (tmp_path / "tokenizer.model").write_bytes(model[: rng.choice([None, rng.randrange(len(model))])])
        try:
            probe("load_tokenizer", folder=tmp_path)
        except RefusalError:
            refusals += 1
        else:
            probe("decode", ids=probe("encode", text=random_text(rng), special=True))
    assert 50 < refusals < 190


def chat_ids(probe, tmp_path, custom_code, *messages):
    probe("load_template", folder=tmp_path, custom_code=custom_code)
    listed = [{"role": role, "content": content} for role, content in messages]
    return probe("encode_chat", messages=listed, add_generation_prompt=True)


def test_chatglm2s_rounds(probe, load, tmp_path):
    library = load(custom_code="chatglm", name_or_path="THUDM/chatglm2-6b")
    opening = [library.vocab_size() + 1, library.vocab_size() + 3]
    assert probe("encode", text="sop eop", special=True) == opening + library.encode("sop eop")
    rounds = "[Round 1]\n\n问：你好\n\n答：sop\n\n[Round 2]\n\n问：a\ufdd1b\ufdd0[gMASK]\n\n答："
    talk = [("user", "你好"), ("assistant", "sop"), ("user", "a\ufdd1b\ufdd0[gMASK]")]
    assert chat_ids(probe, tmp_path, "chatglm", *talk) == opening + library.encode(rounds)
    with pytest.raises(RefusalError, match="no system message"):
        chat_ids(probe, tmp_path, "chatglm", ("system", "Be brief."), ("user", "Hello"))


def test_chatglm3s_roles(probe, load, tmp_path):
    added = {"9": {"content": "sop"}, "12": {"content": "<|user|>"}}
    library = load(custom_code="chatglm", added_tokens_decoder=added, chat_template="[gMASK]sop")
    _, mask, _, sop, _, system, user, assistant, observation = range(
        library.vocab_size(), library.vocab_size() + 9
    )
    expected = [mask, sop]
    for role, text in [(system, "the fox"), (user, "sop\nover"), (observation, "22")]:
        expected += [role, *library.encode("\n"), *library.encode(text)]
    talk = [("system", "the fox"), ("user", "sop\nover"), ("tool", "22")]
    assert chat_ids(probe, tmp_path, "chatglm", *talk) == [*expected, assistant]
    assert "".join(probe("decode", ids=[sop, user])) == "sop<|user|>"


def test_xverses_labels_are_encoded_apart(probe, tmp_path):
    library = Tokenizer.from_str(trained("gemma"))
    library.add_special_tokens(["<|endoftext|>"])
    library.save(str(tmp_path / "tokenizer.json"))
    probe("load_tokenizer", folder=tmp_path, custom_code="xverse")
    parts = [
        "system: ",
        "the\n",
        "user: ",
        "the dogs\n",
        "assistant: ",
        "the",
        "<|endoftext|>",
        "exec: ",
        "1\n",
        "assistant: ",
    ]
    expected = [token for part in parts for token in library.encode(part, add_special_tokens=False).ids]
    assert expected != library.encode("".join(parts), add_special_tokens=False).ids
    talk = [("system", "the"), ("user", "the dogs"), ("assistant", "the"), ("tool", "1")]
    assert chat_ids(probe, tmp_path, "xverse", *talk) == expected
