"""Sound inputs for the fuzzers to start from. Each kind is a function of a scratch folder."""

import json
import math
import shutil
import struct
import zipfile
from dataclasses import replace

import gguf_cases
import jinja_oracle
import packing
import reference
import torch_files
from gguf import GGMLQuantizationType as Type
from small_templates import FAMILIES
from test_jinja import EXPRESSIONS, FAULTS, STATEMENTS
from test_schema_keywords import EXACT, REFUSED
from twins import save

from tools.models.make_gguf import make_gguf, read_weights, to_type
from tools.models.make_model import make_model
from tools.models.recipes import PRESETS
from tools.tokenizer_kinds import KINDS, PIECE_KINDS, trained, trained_pieces

BARE = replace(reference.SMALLEST, vocab=16, tokenizer=False)
# Presets whose tensors are interleaved, chunked or stacked, with keys that make them small.
OWN_LAYOUTS = {
    "tiny-qwen3-next": {"linear_key_head_dim": 16, "linear_value_head_dim": 16},
    "tiny-nemotron3": {"ssm_state_size": 16, "mamba_head_dim": 16, "moe_latent_size": 16},
    "tiny-mimo-v2": {},
    "tiny-gpt-oss": {},
    "tiny-gemma4-moe": {},
}


class Unsound(bytes):
    """A seed that is meant to be refused, to reach the refusal's code. All others must be accepted."""


def packed(files, head=b""):
    def as_bytes(data):
        return (
            data
            if isinstance(data, bytes)
            else (data if isinstance(data, str) else json.dumps(data)).encode()
        )

    return head + b"".join(f"\n==FILE {name}\n".encode() + as_bytes(data) for name, data in files.items())


def whole(folder, pattern="*"):
    data = packed({file.name: file.read_bytes() for file in sorted(folder.glob(pattern))})
    shutil.rmtree(folder)
    return data


def settings_that_name_modules(scratch):
    routed = make_model(replace(PRESETS["tiny-qwen3.5-moe"], sparse=True), scratch / "routed")
    plain = json.loads((routed / "config.json").read_text())
    modules = [
        "lm_head",
        "model.layers.0.mlp.experts.0.up_proj",
        "*self_attn*",
        r"re:.*(gate|up)_proj$",
        "mlp",
    ]
    for name, more in {
        "ct-nvfp4": {"ignore": modules},
        "fp8-byte-scales": {"store_dtype": "mxfp4", "mxfp4_block_size": 32, "ignored_layers": modules},
        "gptq-4": {"dynamic": {"-:.*attn.*": {}, r"+:.*\.1\..*": {"bits": 8, "group_size": 64}}},
        "auto-round": {"extra_config": {"lm_head": {"bits": 8}, ".*mlp.*": {"bits": 16}}},
    }.items():
        settings = packing.quantization_config(packing.SCHEMES[name]) | more
        yield packed({"config.json": plain | {"quantization_config": settings}})
    algorithms = ["NVFP4", "FP8", "MXFP8", "FP8_PB_WO", "MXFP4"]
    mixed = {
        "quant_algo": "MIXED_PRECISION",
        "kv_cache_quant_algo": "FP8",
        "quantized_layers": {
            name: {"quant_algo": each} for name, each in zip(modules, algorithms, strict=True)
        },
        "exclude_modules": modules[:1],
    }
    yield packed({"config.json": plain, "hf_quant_config.json": {"quantization": mixed}})


def config(scratch):
    for name, recipe in PRESETS.items():
        if name.startswith("tiny"):
            yield whole(make_model(replace(recipe, sparse=True), scratch / name), "*config.json")
    for case, saved in reference.load("saves").items():
        if case.endswith(" native"):
            yield packed({"config.json": saved["config"]})
    plain = json.loads((make_model(BARE, scratch / "plain") / "config.json").read_text())
    generation = {"stop_strings": ["a"], "eos_token_id": [1, 2], "unknown": [10**30, math.inf]}
    yield packed({"config.json": plain, "generation_config.json": generation})
    for scheme in packing.SCHEMES.values():
        wide = {"hidden_size": 128, "intermediate_size": 128, "head_dim": 64}
        yield packed(
            {"config.json": {**plain, **wide, "quantization_config": packing.quantization_config(scheme)}}
        )
    yield from settings_that_name_modules(scratch)


def safetensors(scratch):
    for changes in ({}, {"files": 2, "biases": True}, {"family": "mixtral", "experts": 2, "experts_used": 1}):
        yield whole(make_model(replace(BARE, **changes), scratch / "dense"))
    for name, keys in OWN_LAYOUTS.items():
        small = replace(
            PRESETS[name], hidden=16, head_size=24, mlp_width=8, dense_width=8, vocab=16, keys=keys
        )
        yield whole(make_model(replace(small, experts=4, tokenizer=False), scratch / name))
    mxfp4 = {"quantization_config": packing.quantization_config(packing.EXPERT_SCHEMES["mxfp4"])}
    blocks = replace(PRESETS["tiny-gpt-oss"], layers=1, hidden=32, mlp_width=32, vocab=16, keys=mxfp4)
    yield whole(make_model(replace(blocks, experts=4, tokenizer=False), scratch / "blocks"))
    source = make_model(replace(BARE, hidden=64, heads=1, head_size=64, mlp_width=64), scratch / "source")
    for scheme in packing.SCHEMES.values():
        arrays = read_weights(source)
        for key in [key for key in arrays if key.endswith("down_proj.weight")]:
            parts = packing.pack(scheme, packing.quantise(scheme, arrays.pop(key), order_seed=[0]))
            arrays |= {key.removesuffix("weight") + suffix: array for suffix, array in parts.items()}
        halved = {
            key: a.astype("float16") if key.endswith("proj.weight") and a.itemsize == 4 else a
            for key, a in arrays.items()
        }
        yield whole(
            save(source, scratch / "packed", halved, quantization_config=packing.quantization_config(scheme))
        )


def pytorch(scratch):
    usual = zipfile.ZIP64_LIMIT
    for zipfile.ZIP64_LIMIT in (100, usual):
        folder = make_model(BARE, scratch / "model")
        torch_files.save(folder / "pytorch_model.bin", read_weights(folder), first=3)
        (folder / "model.safetensors").unlink()
        yield whole(folder)
    with zipfile.ZipFile(
        torch_files.__file__.replace("torch_files.py", "values/saved-by-torch.bin")
    ) as saved:
        yield packed(
            {"data.pkl": saved.read(next(name for name in saved.namelist() if name.endswith(".pkl")))}
        )


def gguf(scratch):
    def add_pieces(writer):
        writer.add_tokenizer_model("llama")
        writer.add_token_list(["<unk>", "<s>", "</s>", "<0x0A>", *"▁the sa", "th", "the", "▁the", "▁s", "ea"])
        writer.add_token_scores([-float(i) for i in range(16)])
        writer.add_token_types([2, 3, 3, 6] + [1] * 12)
        writer.add_bos_token_id(1)

    wide = replace(BARE, hidden=32, heads=1, head_size=32, mlp_width=32)
    cases = [
        (BARE, Type.F16, {"amend": add_pieces}),
        (reference.SMALLEST, Type.BF16, {}),
        (wide, Type.Q4_0, {"tensors_per_file": 6}),
        (replace(wide, family="mixtral", experts=2, experts_used=1), Type.Q8_0, {}),
        (replace(wide, family="gemma2", keys={"sliding_window": 8}), Type.Q5_1, {}),
        (wide, Type.MXFP4, {}),
    ]
    characters = gguf_cases.characters({})
    cases += [(BARE, Type.F16, {"keys": characters})]
    for name in (
        "QWEN35_MOE",
        "QWEN3_NEXT",
        "GPT_OSS",
        "GEMMA4_MOE",
        "GLM4_MOE",
        "NEMOTRON",
        "MIMO",
        "MINISTRAL",
    ):
        recipe = replace(getattr(gguf_cases, name), hidden=32, mlp_width=16, vocab=16, tokenizer=False)
        cases += [(replace(recipe, head_size=48 if name == "MIMO" else 16), Type.F16, {})]
    for recipe, kind, options in cases:
        folder = make_model(recipe, scratch / "model")
        make_gguf(folder, folder / "model.gguf", to_type(kind), **options)
        yield whole(folder, "*.gguf")


def tokenizer(_):
    settings = {
        "bos_token": "<s>",
        "eos_token": {"content": "</s>"},
        "chat_template": "{{ messages[0].content }}",
    }
    for kind in KINDS:
        tree = json.loads(trained(kind))
        tree["model"]["merges"] = tree["model"]["merges"][:20]
        files = {"tokenizer_config.json": settings, "tokenizer.json": json.dumps(tree, ensure_ascii=False)}
        yield packed(files, b"the sea")
    older = {
        "tokenizer_config.json": {"tokenizer_class": "GPT2Tokenizer"},
        "vocab.json": {"a": 0, "b": 1, "Ġ": 2, "ab": 3, "<|endoftext|>": 4},
        "merges.txt": "#version: 0.2\na b\n",
        "special_tokens_map.json": {"eos_token": "<|endoftext|>", "additional_special_tokens": ["<x>"]},
        "added_tokens.json": {"<x>": 5},
        "chat_template.json": {"chat_template": settings["chat_template"]},
    }
    yield packed(older, b"ab <x> b")
    settings["added_tokens_decoder"] = {"1000": {"content": "<x>", "special": True, "rstrip": True}}
    for kind in PIECE_KINDS:
        yield packed({"tokenizer_config.json": settings, "tokenizer.model": trained_pieces(kind)}, b"a <x> b")


def regex(_):
    for text, pattern in (
        ("a.b@c.de", r"^(?!\.)(?!.*\.\.)[\w.+-]{1,64}@(?P<host>[^\W_]+\.)+[a-z]{2,}$"),
        ('say "É"', r'(?ix) \b s(?#why)ay [ ] "\p{Lu}*?" | ^$'),
        ("ab/c", r"^(((?!ba)[^/])+(?<!-)($|/)){1,3}"),
        ("😀\t", r"(?m:^)[\u{1F600}-\U0001F64F\101]\B(?s:.)\x41?\cJ?\z"),
    ):
        yield f"{text}\n{pattern}".encode()
    yield Unsound(b"aa\n(a)\\1")


def jinja(_):
    for source in (*("{{ " + expression + " }}" for expression in EXPRESSIONS), *STATEMENTS):
        yield source.encode()
    for source in FAULTS:
        yield Unsound(source.encode())


def reply(_):
    schema = {"properties": {"a": {"type": ["string", "null"]}, "b": {"items": {"type": "object"}}}}
    call = {"function": {"name": "f", "arguments": {"a": "é\n", "b": [{"c": 1.5}, {"d": True}]}}}
    message = {"role": "assistant", "reasoning_content": "Hm.", "tool_calls": [call]}
    for family in FAMILIES.values():
        turn = jinja_oracle.render(family.source, {"messages": [message]})
        text = turn.removeprefix("<|turn|>assistant:").removesuffix("<|stop|>")
        # "A" starts before reasoning, and "Y" also asks for exactly one call.
        for pattern, choice in (("", "A"), ("a+", "Y")):
            lines = (family.calls, family.reasoning, "f", json.dumps(schema), pattern, choice, text)
            yield "\n".join(lines).encode()


def schema(_):
    for number, exact in enumerate(EXACT.values()):
        yield f"\n{json.dumps(exact)}".encode()
        yield f"{('mlao', 'elao', 'tla')[number % 3]}\n{json.dumps(exact)}".encode()
    for refused, *_ in REFUSED:
        yield Unsound(f"\n{json.dumps({'properties': {'p': refused}})}".encode())


def options(scratch):
    model = (make_model(BARE, scratch / "model") / "config.json").read_bytes()
    for text in (
        "gpus: 2xT4,4GiB\ntp: 3\nmax-model-len: 2k # c\nmemory:\n  - 1G\n  - '2 GiB'\n  - 3GB\nq: fp8\n",
        'gpus: "4xH100"\nnnodes: 2\nserved_model_name: [a, "b"]\nkv-tokens: 4096.0\noffload: auto\n',
        "---\ngpus: |\n  2xT4\ntp: &n 2\nmax-num-seqs: *n\nno-enforce-eager: on\nhf-overrides: {}\n...\n",
    ):
        yield packed({"node.yaml": text, "config.json": model}, b"a,gpu[01-03,7]-x[1-2]")


SAMPLING = {
    "temperature": 0.5,
    "top_k": 3,
    "top_p": 0.9,
    "min_p": 0.1,
    "seed": 1,
    "max_tokens": 4,
    "min_tokens": 1,
}
CHOICES = {
    **SAMPLING,
    "n": 2,
    "stop": ["ab"],
    "logit_bias": {"5": 1},
    "repetition_penalty": 1.1,
    "stop_token_ids": [7],
}
TOOL = {"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}
CALL = {"id": "c", "type": "function", "function": {"name": "f", "arguments": '{"x": 1}'}}
CHAT = [
    {"role": "user", "content": [{"type": "text", "text": "a"}]},
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "content": "1", "tool_call_id": "c"},
]
TENSORS = [
    ("text_input", "BYTES", [2, 1], ["a", "b"]),
    ("max_tokens", "INT32", [2, 1], [3, 3]),
    ("temperature", "FP32", [2, 1], [0.5, 0.5]),
    ("return_log_probs", "BOOL", [2, 1], [True, True]),
]

SCHEMA = {"type": "object", "properties": {"x": {"type": "number", "maximum": 0.5}}, "required": ["x"]}
THINKER = {
    "role": "assistant",
    "content": [{"type": "thinking", "thinking": "a"}, "b"],
    "reasoning_details": [{"type": "reasoning.text", "text": "a"}],
}
AGENT_CHATS = [
    {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}}},
    {"response_format": {"type": "json_object"}, "reasoning_effort": "low", "include_reasoning": False},
    {"structured_outputs": {"choice": ["a", "b"], "disable_fallback": True}, "thinking_token_budget": 2},
    {"messages": [CHAT[0], THINKER, CHAT[0]], "guided_json": json.dumps(SCHEMA), "stream": True},
    {
        "tools": [{"type": "function", "function": {"name": "f", "parameters": SCHEMA, "strict": True}}],
        "tool_choice": {"allowed_tools": {"mode": "required", "tools": [TOOL]}},
        "parallel_tool_calls": False,
    },
]


ROOMY = {"truncate_prompt_tokens": 2}  # The context is short, and a call takes most of it.


def responses():
    def part(kind):
        return [{"type": kind, "text": "a"}]

    function = {"type": "function", "name": "f", "parameters": {"type": "object"}, "strict": True}
    custom = {
        "type": "custom",
        "name": "g",
        "format": {"type": "grammar", "syntax": "regex", "definition": "a\n?"},
    }
    tools = [function, {"type": "namespace", "name": "n", "description": "d", "tools": [custom]}]
    items = [
        {"role": "user", "content": part("input_text")},
        {
            "type": "reasoning",
            "summary": [],
            "content": part("reasoning_text"),
            "encrypted_content": "plain:a",
        },
        {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"},
        {"type": "custom_tool_call", "call_id": "d", "namespace": "n", "name": "g", "input": "a"},
        {"type": "function_call_output", "call_id": "c", "output": part("input_text")},
    ]
    allowed = {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": "f"}]}
    named = {"type": "custom", "namespace": "n", "name": "g"}
    scored = {"include": ["message.output_text.logprobs", "reasoning.encrypted_content"], "top_logprobs": 1}
    text = {"format": {"type": "json_schema", "name": "a", "schema": {"type": "integer"}}}
    unthinking = {"reasoning": {"effort": "none", "context": "current_turn"}, **ROOMY}
    yield "v1/responses/input_tokens", {"input": items, "tools": tools, "tool_choice": allowed}
    yield "v1/responses", {"instructions": "a", "input": "b", "text": text, "max_output_tokens": 6, **scored}
    yield "v1/responses", {"input": "a", "stream": True, "metadata": {"a": "b"}, **scored, **SAMPLING}
    yield "v1/responses", {"input": items, "tools": tools, "tool_choice": named, "stream": True, **unthinking}
    yield "v1/responses", {"input": "a", "tools": tools, "tool_choice": "required", **unthinking}


def anthropic():
    text = {"type": "text", "text": "a"}
    tool = {"name": "f", "input_schema": {"type": "object", "additionalProperties": False}}
    use = {"type": "tool_use", "id": "c", "name": "f", "input": {}}
    found = [text, {"type": "tool_reference", "tool_name": "f"}]
    addition = {
        "type": "tool_addition",
        "tool": {"type": "tool_definition", "definition": {**tool, "name": "g"}},
    }
    messages = [
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "", "signature": "plain:a"}, use]},
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "c", "content": found, "is_error": True}],
        },
        {
            "role": "system",
            "content": [text, addition],
            "clear_at": "never",
            "output_config": {"effort": "low"},
        },
    ]
    chat = {
        "system": [text],
        "messages": messages,
        "tools": [{**tool, "defer_loading": True, "input_examples": [{}]}],
    }
    edits = [{"type": "clear_thinking_20251015", "keep": {"type": "thinking_turns", "value": 1}}]
    forced = {"tool_choice": {"type": "tool", "name": "f"}, "thinking": {"type": "disabled"}, **ROOMY}
    omitted = {"type": "enabled", "budget_tokens": 2, "display": "omitted"}
    config = {"format": {"type": "json_schema", "schema": {"type": "boolean"}}}
    asked = [{"role": "user", "content": "a"}]
    yield "v1/messages/count_tokens", {**chat, "context_management": {"edits": edits}}
    yield "v1/messages", {**chat, **forced}
    yield "v1/messages", {"messages": asked, "tools": [tool], "tool_choice": {"type": "any"}, "stream": True}
    yield "v1/messages", {"messages": asked, "thinking": omitted, "output_config": config, "stream": True}
    yield (
        "v1/messages",
        {"messages": [*asked, {"role": "assistant", "content": "b"}], "stop_sequences": ["c"]},
    )


def http(_):
    inputs = [dict(zip(("name", "datatype", "shape", "data"), tensor, strict=True)) for tensor in TENSORS]
    streamed = {"stream": True, "stream_options": {"include_usage": True}}
    nested = json.dumps({**SAMPLING, "logprobs": 1})
    pipeline = [{"name": "args", "datatype": "BYTES", "shape": [1], "data": ["a"]}]
    functions = {"functions": [TOOL["function"]], "function_call": "auto"}
    extras = dict.fromkeys(("return_token_ids", "return_prompt_text", "include_stop_str_in_output"), True)
    extras["truncate_prompt_tokens"] = 3
    limits = {"max_length": 6, "stop_strings": ["b"], "eos_token_id": [1, 2]}
    for path, body in (
        (
            "v1/completions",
            {"model": "toy", "prompt": ["a", "b"], "echo": True, "logprobs": 2, "best_of": 3, **CHOICES},
        ),
        ("v1/completions", {"prompt": [[1, 2]], "prompt_logprobs": 1, "return_token_ids": True, **SAMPLING}),
        ("v1/completions", {"prompt": "a", **CHOICES, **streamed}),
        (
            "v1/chat/completions",
            {"messages": CHAT, "tools": [TOOL], "tool_choice": "required", **SAMPLING, **streamed},
        ),
        ("v1/chat/completions", {"messages": CHAT[:1], "logprobs": True, "top_logprobs": 2, **CHOICES}),
        ("v1/chat/completions", {"messages": CHAT[:1], **functions, **extras, **CHOICES, **streamed}),
        *(("v1/chat/completions", {"messages": CHAT[:1], "max_tokens": 8, **chat}) for chat in AGENT_CHATS),
        ("v1/completions", {"prompt": "a", "suffix": "", "structured_outputs": {"regex": "[ab]{2}"}}),
        *responses(),
        *anthropic(),
        ("tokenize", {"messages": CHAT, "chat_template_kwargs": {"a": 1}, "return_token_strs": True}),
        ("detokenize", {"tokens": [97, 256, 200]}),
        ("v2/models/toy/infer", {"id": "1", "inputs": inputs, "outputs": [{"name": "text_output"}]}),
        ("v2/models/toy/infer", {"inputs": pipeline, "parameters": {"extra": {"max_new_tokens": 3}}}),
        ("v2/models/toy/infer_stream", {"inputs": pipeline, "parameters": {"extra": limits}}),
        ("v2/models/toy/generate", {"text_input": "a", "sampling_parameters": nested}),
        ("v2/models/ensemble/generate_stream", {"text_input": "a", "stream": True, "parameters": SAMPLING}),
        (
            "v2/models/ensemble/generate",
            {"text_input": "a", "guided_decoding_guide_type": "regex", "guided_decoding_guide": "a|b+"},
        ),
        ("v2/models/toy/generate", {"text_input": "a", "guided_decoding": '{"json": "{}", "backend": null}'}),
        ("v2/repository/index", {"ready": True}),
        *(
            (path, None)
            for path in ("v2/models/toy/versions/1/config", "v1/models/toy", "metrics", "v1/status")
        ),
    ):
        yield f"{path}\n{json.dumps(body) if body else ''}".encode()


def grpc(_):
    from tritonclient.grpc import service_pb2 as triton

    from tools.grpc_client import pb

    options = {**CHOICES, "logit_bias": {5: 1}, "logprobs": 1, "prompt_logprobs": 1}
    messages = [{"role": "user", "content": "a"}]
    history = [
        *messages,
        {"role": "assistant", "reasoning": "b", "tool_calls": [{"id": "c", **CALL["function"]}]},
        CHAT[2],
    ]
    chat = {
        "tools": [{"name": "f", "description": "d", "parameters": '{"type": "object"}'}],
        "tool_choice": {"name": "f"},
        "parallel_tool_calls": False,
        "reasoning_effort": "low",
        "chat_template_kwargs": '{"a": 1}',
    }
    constraints = [
        {"json_schema": '{"type": "integer"}'},
        {"json_object": {}},
        {"regex": "a|b+"},
        {"choice": {"texts": ["a", "b"]}},
    ]
    fields = {
        "BYTES": "bytes_contents",
        "INT32": "int_contents",
        "FP32": "fp32_contents",
        "BOOL": "bool_contents",
    }
    heads = [{"name": name, "datatype": kind, "shape": shape} for name, kind, shape, _ in TENSORS]
    typed = [
        {**head, "contents": {fields[kind]: [v.encode() if kind == "BYTES" else v for v in values]}}
        for head, (_, kind, _, values) in zip(heads, TENSORS, strict=True)
    ]
    raw = [b"\1\0\0\0a\1\0\0\0b", struct.pack("<2i", 3, 3), struct.pack("<2f", 0.5, 0.5), b"\1\1"]
    named = {"model_name": "toy", "id": "1", "parameters": {"top_k": {"int64_param": 2}}}
    ours, theirs = "/plimsoll.v1.Inference/", "/inference.GRPCInferenceService/"
    for method, request in (
        (
            ours + "Generate",
            pb.GenerateRequest(prompts=[{"prompt": "a"}, {"prompt_token_ids": [1]}], **options),
        ),
        (ours + "Generate", pb.GenerateRequest(messages=messages, best_of=3, **options)),
        (
            ours + "Generate",
            pb.GenerateRequest(prompts=[{"messages": history}] * 2, chat_options=chat, **SAMPLING),
        ),
        *(
            (ours + "Generate", pb.GenerateRequest(prompt="a", constraint=c, max_tokens=4))
            for c in constraints
        ),
        (
            ours + "Tokenize",
            pb.TokenizeRequest(messages=history, chat_options={**chat, "tool_choice": {"mode": 2}}),
        ),
        (ours + "GetModel", pb.GetModelRequest(model="toy")),
        (ours + "Tokenize", pb.TokenizeRequest(prompt="a")),
        (ours + "Detokenize", pb.DetokenizeRequest(token_ids=[97, 256, 200])),
        (
            theirs + "ModelInfer",
            triton.ModelInferRequest(inputs=typed, outputs=[{"name": "text_output"}], **named),
        ),
        (
            theirs + "ModelStreamInfer",
            triton.ModelInferRequest(inputs=heads, raw_input_contents=raw, **named),
        ),
        *(
            (theirs + name, triton.ModelConfigRequest(name="toy"))
            for name in ("ModelConfig", "ModelStatistics")
        ),
    ):
        yield f"{method}\n".encode() + request.SerializeToString()
    yield b"/grpc.health.v1.Health/Check\n\x0a\x08liveness"
    for field, name in (
        (b"\x1a", b"plimsoll.proto"),
        (b"\x22", b"plimsoll.v1.Inference.Generate"),
        (b"\x3a", b"*"),
    ):
        yield (
            b"/grpc.reflection.v1.ServerReflection/ServerReflectionInfo\n" + field + bytes([len(name)]) + name
        )


def frames(_):
    data, headers, settings, ping, continuation, end_headers = 0, 1, 4, 6, 9, 4

    def frame(kind, flags, stream, payload=b""):
        return len(payload).to_bytes(3, "big") + struct.pack(">BBI", kind, flags, stream) + payload

    def message(text):
        return struct.pack(">BI", 0, len(text)) + text

    start = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(settings, 0, 0)
    # The proxy decodes no headers, so any bytes stand for them.
    calls = [frame(headers, end_headers, stream, b"head") for stream in range(1, 41, 2)]
    pieces = [
        frame(data, 0, stream, message(b"abcd")[at : at + 3]) for at in (0, 3, 6) for stream in (1, 3, 5, 7)
    ]
    yield start + b"".join(calls + pieces)
    parted = frame(headers, 0, 1, b"he") + frame(continuation, end_headers, 1, b"ad")
    streamed = calls[1] + frame(data, 0, 3, message(b"") + message(b"a")) + frame(headers, end_headers, 3)
    yield start + parted + frame(settings, 1, 0) * 2 + streamed + frame(ping, 0, 0, bytes(8)) * 20
    yield Unsound(start + calls[0] + frame(data, 0, 1, message(bytes(1 << 20))[:8]))


def join(_):
    yield Unsound(b"F" + struct.pack("<II", 0, 33) + bytes(32) + b"1")
    yield b"S" + struct.pack("<I", 2) + bytes(48)  # an empty step, with two pools
    yield b"M" + struct.pack("<6I", 0, 1, 1, 2, 3, 4)  # two masks, of which the second is in force
    # Ones are a plausible count in any field, wherever it lies.
    for kind in range(1, 7):
        yield b"H" + struct.pack("<I", 1) * 250 + bytes([kind]) * 400


KINDS_OF_INPUT = {
    **dict.fromkeys((config, safetensors, pytorch, gguf), "checkpoint"),
    **{
        kind: kind.__name__
        for kind in (tokenizer, jinja, reply, regex, schema, options, http, grpc, frames, join)
    },
}


def write(kind, folder, scratch):
    """Returns each file's contents by its path."""
    folder.mkdir(parents=True, exist_ok=True)
    files = {folder / f"seed-{number}": data for number, data in enumerate(kind(scratch))}
    for path, data in files.items():
        path.write_bytes(data)
    return files
