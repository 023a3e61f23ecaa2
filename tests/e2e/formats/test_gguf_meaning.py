"""A GGUF file means what it means to llama.cpp, whose results are stored in tests/reference."""

import json
import re
from dataclasses import replace

import gguf
import gguf_cases as cases
import grpc
import numpy as np
import pytest
from gguf_cases import Case, Kind, token_keys
from harness import Server, error_of, run, run_json

from tools.grpc_client import pb
from tools.paths import ROOT

THEIRS = json.loads(cases.LLAMA_CPP_VALUES.read_text())
# llama.cpp looks GELU up in a table of float16, which moves these logprobs by up to 0.006 in 62 layers.
NATS = {"silu": 1e-4, "relu": 1e-4, "gelu": 1e-2}
SMALL = ("--dtype", "float32", "--max-model-len", 256, "--max-num-seqs", 1, "--max-num-batched-tokens", 256)


@pytest.fixture
def write(model, tmp_path):
    return lambda case: case.write(model(case.recipe), tmp_path / "model.gguf")


def tokenize(server, **request):
    return list(server.stub.Tokenize(pb.TokenizeRequest(**request)).token_ids)


@pytest.mark.parametrize("name", cases.MODELS)
def test_logprobs(write, name):
    case = cases.MODELS[name]
    asked = ("--prompt-token-ids", ",".join(map(str, cases.PROMPT)), "--prompt-logprobs", cases.TOP)
    scored = run_json("run", write(case), *asked, "--max-tokens", 1, *SMALL)["prompt_logprobs"]
    ours = [[entry["logprob"] for entry in scored[length]["top"]] for length in cases.LENGTHS]
    np.testing.assert_allclose(ours, THEIRS[f"model: {name}"], rtol=0, atol=NATS[case.recipe.activation[:4]])


def each_kind_once(names):
    """Of the names on which llama.cpp gives the same tokens, all but the first are slow."""
    first = {json.dumps(THEIRS[f"pre-tokenizer: {name}"]): name for name in reversed(names)}
    return [pytest.param(name, marks=() if name in first.values() else pytest.mark.slow) for name in names]


@pytest.mark.parametrize("name", each_kind_once(cases.PRE_TOKENIZERS))
def test_pre_tokenizers(write, name):
    with Server(write(cases.case_for_vocabulary(cases.pre_tokenizer_keys(name))), *SMALL) as server:
        ours = [tokenize(server, prompt=text) for text in cases.PRE_TOKENIZER_TEXTS]
    assert ours == THEIRS[f"pre-tokenizer: {name}"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["glm4", "minicpm5"])
def test_pre_tokenizers_that_later_builds_changed_or_added(write, name):
    """Both cut these words as Llama 3 does, and take a word whole if it is a token."""
    keys = cases.pre_tokenizer_keys(name) | token_keys(add_bos_token=True)
    with Server(write(cases.case_for_vocabulary(keys)), *SMALL) as server:
        ours = [tokenize(server, prompt=text) for text in cases.PRE_TOKENIZER_TEXTS]
    assert ours == THEIRS["pre-tokenizer: llama-bpe"]


@pytest.mark.parametrize("name", cases.VOCABULARIES)
def test_vocabularies(write, name):
    keys, theirs = cases.VOCABULARIES[name], THEIRS[f"vocabulary: {name}"]
    with Server(write(cases.case_for_vocabulary(keys)), *SMALL) as server:
        assert [tokenize(server, prompt=text) for text in cases.TEXTS] == theirs["texts"]
        # llama.cpp also puts EOS after a chat's prompt, where it ends the answer before it begins.
        chat = theirs["chat"][:-1] if keys.get("tokenizer.ggml.add_eos_token") else theirs["chat"]
        assert tokenize(server, messages=cases.CHAT) == chat
        answers = {
            token: server.generate(
                prompt_token_ids=[68], max_tokens=1, temperature=0, logit_bias={token: 100}
            )[0]
            for token in cases.tokens_to_try(keys)
        }
    ends = [token for token, answer in answers.items() if answer.finish_reason == "stop"]
    assert ends == theirs["ends"]
    assert [token for token, answer in answers.items() if not answer.text and token not in ends] == theirs[
        "hidden"
    ]


def test_phi3s_roles_take_the_white_space_after_them():
    """So the stored values do show that, and not only that the two programs agree."""
    tokens = cases.PIECES["tokenizer.ggml.tokens"]
    chat = [tokens[token] for token in THEIRS["vocabulary: pieces of Phi-3"]["chat"]]
    assert chat == ["<|user|>", "▁Hi", "<|end|>", "<|assistant|>"]


def test_tekken_cuts_words_by_case_in_every_script(write):
    """As Mistral's own pattern does. llama.cpp's knows the case only of ASCII."""
    keys = cases.byte_level("яЯ नमस्ते", {"<s>": Kind.CONTROL}) | token_keys(pre="tekken", add_bos_token=False)
    with Server(write(cases.case_for_vocabulary(keys)), *SMALL) as server:
        assert [len(tokenize(server, prompt=text)) for text in ("яЯ", " नमस्ते")] == [2, 1]


def test_text_is_normalised_only_if_the_file_says(write):
    for nfc, counts in ((None, [1, 3]), (True, [1, 1])):
        keys = cases.byte_level("é", {}) | {"tokenizer.ggml.normalizer.nfc": nfc}
        with Server(write(cases.case_for_vocabulary(keys)), *SMALL) as server:
            assert [len(tokenize(server, prompt=text)) for text in ("\u00e9", "e\u0301")] == counts


def test_the_space_may_come_only_before_a_texts_start(write):
    keys = cases.pieces({}) | {"tokenizer.ggml.metaspace.prepend_scheme": "first"}
    with Server(write(cases.case_for_vocabulary(keys)), *SMALL) as server:
        spelled = [
            "".join(keys["tokenizer.ggml.tokens"][token] for token in tokenize(server, prompt=text))
            for text in ("Hi</s>Hi", " Hi", "</s>Hi")
        ]
    assert spelled == ["<s>▁Hi</s>Hi", "<s>▁Hi", "<s></s>Hi"]


def test_ollamas_gemma_chats_and_stops(write):
    """Its files have no template, a list of end tokens, and a token for pictures that has no embedding."""
    keys = cases.pieces(dict.fromkeys(("<start_of_turn>", "<end_of_turn>", "<image>"), Kind.CONTROL))
    tokens = keys["tokenizer.ggml.tokens"]
    recipe = replace(cases.GEMMA3, tokenizer=False, vocab=len(tokens) - 1)
    case = Case(recipe, keys | cases.OLLAMA_GEMMA3 | token_keys(eos_token_ids=[2, 70]))
    messages = [
        {"role": "system", "content": "there"},
        *cases.CHAT,
        {"role": "assistant", "content": " Hi"},
        *cases.CHAT,
    ]
    turns = ["user\nthere\n\nHi", "model\nHi", "user\nHi"]
    prompt = "".join(f"<start_of_turn>{turn}<end_of_turn>\n" for turn in turns) + "<start_of_turn>model\n"
    with Server(write(case), *SMALL) as server:
        assert [tokens[token] for token in tokenize(server, prompt="Hi")] == ["<s>", "Hi"]
        assert tokenize(server, messages=messages) == tokenize(server, prompt=prompt)
        assert (
            server.generate(messages=cases.CHAT, max_tokens=2, logit_bias={70: 100})[0].finish_reason
            == "stop"
        )


def test_turns_still_end_beside_another_tokenizer(write, model):
    """Even where the file's own is not supported, which is when another is needed."""
    keys = cases.pieces({"<end_of_turn>": Kind.CONTROL}) | token_keys(model="t5")
    end = keys["tokenizer.ggml.tokens"].index("<end_of_turn>")
    with Server(write(cases.case_for_vocabulary(keys)), "--tokenizer", model(cases.LLAMA), *SMALL) as server:
        reasons = [
            server.generate(prompt_token_ids=[68], max_tokens=1, logit_bias={token: 100})[0].finish_reason
            for token in (end, 68)
        ]
    assert reasons == ["stop", "length"]


def test_no_template_is_guessed_for_a_vocabulary_without_its_tokens(write):
    with Server(write(cases.case_for_vocabulary(cases.pieces({}))), *SMALL) as server:
        with pytest.raises(grpc.RpcError, match="no chat template"):
            tokenize(server, messages=cases.CHAT)
        assert len(tokenize(server, prompt="Hi")) == 2


@pytest.mark.parametrize(
    ("keys", "meaning"),
    [
        (
            {"temp": 0.5, "top_k": 7, "top_p": 0.75, "min_p": 0.125, "penalty_repeat": 1.5, "mirostat": 0},
            {"temperature": 0.5, "top_k": 7, "top_p": 0.75, "min_p": 0.125, "repetition_penalty": 1.5},
        ),
        ({"temp": -1.0, "top_k": -5, "penalty_repeat": 3.0, "penalty_last_n": 0}, {"temperature": 0}),
    ],
)
def test_sampling_defaults(write, keys, meaning):
    file = write(Case(cases.LLAMA, {f"general.sampling.{name}": value for name, value in keys.items()}))
    plain = {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0, "repetition_penalty": 1}
    request = {"prompt": "The tide", "max_tokens": 40, "ignore_eos": True, "seed": 3}
    with Server(file, *SMALL) as server:
        unsaid, said, other = (
            server.generate(**request, **fields)[0].token_ids for fields in ({}, plain | meaning, plain)
        )
    assert unsaid == said != other


@pytest.mark.parametrize(
    "keys",
    [
        {"mirostat": 2},
        {"xtc_probability": 0.5},
        {"sequence": "top_k"},
        {"penalty_last_n": 64, "penalty_repeat": 1.1},
    ],
    ids=lambda keys: next(iter(keys)),
)
def test_sampling_that_cannot_be_followed_is_refused_unless_it_is_turned_off(write, keys):
    file = write(Case(cases.LLAMA, {f"general.sampling.{name}": value for name, value in keys.items()}))
    message = error_of(run("serve", file, "--http-port", 0, "--grpc-port", 0, "--metrics-port", 0, status=2))
    assert f'"general.sampling.{next(iter(keys))}" in {file}' in message
    run("plan", file, "--generation-config", "none")


REFUSALS = [
    (cases.LLAMA, {".attention.gate": 1}, "llama.attention.gate is 1, but that key is not known"),
    (cases.LLAMA, {".attention.causal": False}, "llama.attention.causal is false"),
    (cases.LLAMA, {".attention.scale": 0.5}, "llama.attention.scale is 0.5"),
    (cases.LLAMA, {".final_logit_softcapping": 30.0}, "llama.final_logit_softcapping is 30"),
    (
        cases.LLAMA,
        {".attention.head_count_kv": [2, 1]},
        "head_count_kv is [2, 1], which is not supported since",
    ),
    (cases.LLAMA, {".attention.value_length": 8}, "llama.attention.value_length is 8"),
    (cases.LLAMA, {".attention.layer_norm_rms_epsilon": None}, "layer_norm_rms_epsilon is missing"),
    (cases.LLAMA, {".context_length": None}, "llama.context_length is missing"),
    (cases.LLAMA, {".block_count": "two"}, 'llama.block_count is "two", but must be a whole number'),
    (cases.LLAMA, {".rope.freq_base": float("nan")}, "must be a finite number"),
    (cases.LLAMA, {".rope.scale_linear": -2.0}, "llama.rope.scale_linear is -2"),
    (cases.LLAMA, {".rope.scaling.type": "dynamic"}, 'llama.rope.scaling.type is "dynamic"'),
    (cases.QWEN3, cases.YARN | {".rope.scaling.yarn_attn_factor": 0.878}, "yarn_attn_factor is 0.878"),
    (cases.QWEN3, cases.YARN | {".rope.scaling.yarn_ext_factor": 0.5}, "yarn_ext_factor is 0.5"),
    (cases.QWEN3, {".classifier.output_labels": ["yes", "no"]}, "qwen3.classifier.output_labels"),
    (cases.QWEN3, {".expert_count": 4}, "qwen3.expert_count is 4"),
    (cases.QWEN3_MOE, {".expert_group_count": 2}, "qwen3moe.expert_group_count is 2"),
    (cases.QWEN3_MOE, {".norm_top_k_prob": False}, "qwen3moe.norm_top_k_prob is false"),
    (cases.GLM4, {".rope.dimension_sections": [1, 1, 1, 1]}, "glm4.rope.dimension_sections is [1, 1, 1, 1]"),
    (cases.GEMMA3, {".rope.scaling.attn_factor": 1.5}, "gemma3.rope.scaling.attn_factor is 1.5"),
    (cases.GEMMA3, {".attention.sliding_window_pattern": [True]}, "sliding_window_pattern is [true]"),
    (cases.LLAMA, {".attention.head_count_kv": [2]}, "is [2], which is not supported unless it has an item"),
    (cases.LLAMA, {".block_count": 999}, "llama.block_count is 999"),
    (cases.LLAMA, {".ssm.state_size": 16}, "llama.ssm.state_size is 16, but that key is not known"),
    (cases.GEMMA4, {".attention.shared_kv_layers": 1}, "gemma4.attention.shared_kv_layers is 1"),
    (cases.GEMMA4, {".embedding_length_per_layer_input": 16}, "embedding_length_per_layer_input is 16"),
    (cases.GEMMA4, {".rope.dimension_count_swa": 8}, "gemma4.rope.dimension_count_swa is 8"),
    (
        cases.GEMMA4,
        {".attention.sliding_window_pattern": 3},
        "sliding_window_pattern is 3, but must be a list",
    ),
    (cases.QWEN2_MOE, {".expert_weights_norm": True}, "qwen2moe.expert_weights_norm is true"),
    (cases.QWEN35, {".ssm.conv_kernel": 3}, "qwen35.ssm.conv_kernel is 3"),
    (cases.QWEN35, {".ssm.time_step_rank": 5}, "qwen35.ssm.time_step_rank is 5"),
    (cases.QWEN35, {".full_attention_interval": 0}, "qwen35.full_attention_interval is 0"),
    (cases.QWEN35, {".rope.dimension_sections": [1, 2, 1, 0]}, "since some pairs would not turn"),
    (cases.GPT_OSS, {".swiglu_clamp_exp": 5.0}, "gpt-oss.swiglu_clamp_exp is 5"),
    (cases.GLM4_MOE, {".expert_gating_func": 1}, "glm4moe.expert_gating_func is 1"),
    (cases.MINIMAX, {".expert_weights_scale": 2.0}, "minimax-m2.expert_weights_scale is 2"),
    (cases.NEMOTRON, {".expert_used_count": [0, 3, 0, 2], ".feed_forward_length": [0, 32, 0, 32]}, "differ"),
    (cases.MIMO, {".attention.value_scale": -1.0}, "mimo2.attention.value_scale is -1"),
    (cases.MINISTRAL, {".expert_count": 4}, "mistral3.expert_count is 4"),
    (cases.LLAMA, {"general.type": "adapter", "adapter.type": "lora"}, "llama-export-lora"),
    (cases.LLAMA, {"general.type": "mmproj"}, "it is no language model"),
    (cases.LLAMA, {"general.sampling.dry_base": 2.0}, "general.sampling.dry_base is 2"),
    (cases.LLAMA, token_keys(dropout=0.5), "tokenizer.ggml.dropout is 0.5, but that key is not known"),
    (cases.LLAMA, token_keys(suppress_tokens=[3]), "tokenizer.ggml.suppress_tokens is [3]"),
    (
        cases.LLAMA,
        {"tokenizer.ggml.normalizer.lowercase": True},
        "tokenizer.ggml.normalizer.lowercase is true",
    ),
    (cases.LLAMA, token_keys(model="t5"), 'tokenizer.ggml.model is "t5"'),
    (cases.LLAMA, token_keys(pre="kimi-k2"), 'tokenizer.ggml.pre is "kimi-k2"'),
    (cases.LLAMA, token_keys(merges=None), "tokenizer.ggml.merges is absent"),
    (cases.LLAMA, token_keys(token_type=[1, 1]), "token_type does not have a number for each"),
    (cases.LLAMA, token_keys(pre="glm4", add_bos_token=True, bos_token_id=None), "bos_token_id is absent"),
]


@pytest.mark.parametrize(("recipe", "keys", "words"), REFUSALS, ids=[[*keys][-1] for _, keys, _ in REFUSALS])
def test_a_key_is_refused_by_name(write, recipe, keys, words):
    file = write(Case(recipe, keys))
    message = error_of(run("run", file, "--prompt", "a", status=2))
    assert words in message
    assert str(file) in message


def test_what_publishers_add_is_harmless(write):
    notes = {
        "general.quantized_by": "someone",
        "quantize.imatrix.entries_count": 7,
        "publisher.date": "today",
    }
    inert = token_keys(
        add_sep_token=False, seperator_token_id=3, token_type_count=1, add_mask_token=False, clean_spaces=True
    )
    named = {"tokenizer.chat_templates": ["rag"], "tokenizer.chat_template.rag": "{{ documents }}"}
    asked = ("--prompt", "The tide", "--max-tokens", 4, "--logprobs", 1, "--temperature", 0)
    plain = run_json("run", write(Case(cases.LLAMA)), *asked)
    noted = run_json("run", write(Case(cases.LLAMA, notes | inert | named | {".vocab_size": 323})), *asked)
    assert noted == plain


def test_the_manual_has_every_key_and_pre_tokenizer():
    manual = (ROOT / "docs" / "gguf.md").read_text()
    table = (ROOT / "coordinator" / "checkpoint" / "gguf" / "keys.c").read_text()
    keys = re.findall(r'(?:KEY\(|alias = )"(?:ggml\.|sampling\.)?([^"]+)"', table)
    assert gguf.Keys.Rope.SCALING_YARN_ATTN_FACTOR.removeprefix("{arch}.") in keys
    assert [name for name in (*keys, *filter(None, cases.PRE_TOKENIZERS)) if f"`{name}`" not in manual] == []
