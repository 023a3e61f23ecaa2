"""What a template renders is allowed by the grammar and parsed back, and whatever the grammar allows parses
to calls and content that are valid."""

import json
import random
import re

import jsonschema
import pytest
import tokenizers
from small_templates import FAMILIES

from tools.replies import Turn, read_back

every_family = pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
STOP = ["<|stop|>"]


def spoken(turn, family, dice):
    if family.think[0] and (family.opens or dice.random() < 0.5):
        turn.reasoning = 'I could write <tool_call>{"name": "get"} or [TOOL_CALLS].\n\n  But é.'
    if family.has_prose and dice.random() < 0.5:
        turn.content = "  Let me see: a < b,\n{and} [so] on."
    return turn


@every_family
def test_the_template_shows_its_format(replies, family):
    chosen = replies.use_template(family.source)
    assert (chosen["calls"], chosen["reasoning"]) == (family.calls, family.reasoning)


def test_every_format_has_a_template(replies):
    names = replies("names")
    for kind in ("calls", "reasoning"):
        reached = {replies("choose", **{kind: name})[kind] for name in names[kind]}
        assert reached == {"none", *(getattr(family, kind) for family in FAMILIES.values())}


@every_family
def test_a_rendered_call_is_read_back(replies, family):
    replies.use_template(family.source)
    for seed in range(25):
        dice = random.Random(seed)
        turn = spoken(Turn.random(dice, family.most_calls), family, dice)
        reply = read_back(replies, turn, *turn.render(replies, STOP))
        assert (reply.reasoning, reply.content) == (turn.reasoning, turn.content)
        assert not reply.in_call


@every_family
def test_the_longest_names_are_read_back(replies, family):
    replies.use_template(family.source)
    name, key = "é" * 128, "k" * 256
    turn = Turn({name: {"properties": {key: {"type": "integer"}}}}, [(name, {key: 1})])
    read_back(replies, turn, *turn.render(replies, STOP))


@every_family
def test_a_reply_that_is_cut_off_leaks_nothing(replies, family):
    replies.use_template(family.source)
    tools = {"get": {"properties": {"city": {"type": "string"}, "days": {"type": "array"}}}}
    turn = Turn(tools, [("get", {"city": "Oslo", "days": [1]})], "Hm." * bool(family.think[0]))
    start, text = turn.render(replies, STOP)
    whole = read_back(replies, turn, start, text)
    # Text is cut between tokens, and a marker that may be prose is at least as long as these.
    markers = sorted({*family.tokens, *re.findall(r"<[^<>|｜]+>|<\|[a-z_]+\|>|<｜DSML｜", text)}, key=len)
    pieces = re.findall("|".join([*map(re.escape, reversed(markers)), "."]), text, re.DOTALL)
    for count in range(len(pieces)):
        reply = replies.parse_pieces(pieces[:count])
        assert whole.reasoning.startswith(reply.reasoning.rstrip())
        if not reply.calls:  # Until it names a tool, Llama's call is an answer that opens with a brace.
            assert not reply.content or not family.has_prose
            continue
        ((name, arguments),) = reply.calls
        assert (name, reply.content) == ("get", "")
        assert whole.calls[0][1].startswith(arguments)
        assert reply.in_call == (arguments != whole.calls[0][1])


@every_family
def test_arguments_stream_as_they_come(replies, family):
    replies.use_template(family.source)
    essay = "A long é text. " * 200
    turn = Turn({"write": {"properties": {"text": {"type": "string"}}}}, [("write", {"text": essay})])
    start, text = turn.render(replies, STOP)
    read_back(replies, turn, start, text)
    parts = replies("parse", pieces=[text[: text.index(essay) + len(essay)]])
    assert essay in "".join(part[2] for part in parts[: parts.index(["fed", False, True])])


# A model of random weights


def schema_of(**properties):
    return {
        "type": "object",
        "properties": properties,
        "required": [*properties],
        "additionalProperties": False,
    }


TRICKY_TOOLS = {
    "f": schema_of(a={"type": ["string", "null", "integer"], "minLength": 2, "maxLength": 5, "minimum": 3}),
    "f1": schema_of(a={"enum": ["None", "True", "2", " x\n", "[", 3, False]}, b={"type": "string"}),
    "f:1": schema_of(a={"type": ["string", "array", "object"], "items": {"type": "boolean"}, "maxLength": 3}),
    "g": {"additionalProperties": {"type": ["number", "string"]}, "maxProperties": 2},
    "g.any": schema_of(item={}),
    "h": {
        "anyOf": [schema_of(a={"type": "string"}, b={"const": 1}), schema_of(a={"type": ["null", "boolean"]})]
    },
    "k": schema_of(a={"type": "array", "maxItems": 2, "items": schema_of(item={"type": ["string", "null"]})}),
    "none": schema_of(),
}
HEAD = '"f", "parameters": {'
LIKED = (
    *("null", "None", "True", "true", "12", "1e", "\n", "\n\n", "é", "{}", "[]", '"', '",', '":', "}", "]"),
    *(
        "item",
        "item>",
        "</",
        "<item>",
        ",",
        ":",
        ">",
        "{",
        "[",
        '{"name": ',
        HEAD,
        "\n</parameter>",
        "</think",
    ),
)


def prepare_walks(replies, family):
    """The vocabulary is bytes, then tokens that tempt: special ones, and pieces of markup and across it."""
    replies.use_template(family.source)
    turn = Turn({"f": {}}, [("f", {"a": "x"})] * min(family.most_calls, 2), "Hm." * bool(family.think[0]))
    turn.content = "So." * family.has_prose
    start, text = turn.render(replies, STOP)
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({c: i for i, c in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens([*family.tokens, "<|other|>"])
    replies("use_tokenizer", tokenizer=json.loads(tokenizer.to_str()))
    read_back(replies, turn, start, text)  # now with control tokens

    tempting = {*LIKED, *family.think, family.marker, *re.findall(r"</?[^<>]+>|\[/?[A-Z_]+\]", text)}
    tempting |= {text[at : at + 9] for at in random.Random(1).sample(range(len(text)), 12)}
    tokenizer.add_tokens(sorted(tempting - {"", *family.tokens}))
    replies("use_tokenizer", tokenizer=json.loads(tokenizer.to_str()))


def walks(replies, count):
    texts = [replies("walk", seed=seed, liked=256, steps=500) for seed in range(count)]
    return [(text, replies.parse(text)) for text in texts if text is not None]


def assert_valid_calls(text, reply):
    assert not reply.in_call, text
    for name, arguments in reply.values:
        assert jsonschema.Draft202012Validator(TRICKY_TOOLS[name]).is_valid(arguments), (text, arguments)


STARTS = ("before reasoning", "at reasoning", "after reasoning", "in content")


@every_family
def test_any_walk_under_required_is_valid_calls(replies, family):
    prepare_walks(replies, family)
    called = set()
    for start, single in zip(STARTS, (False, True, True, False), strict=True):
        replies.compile(TRICKY_TOOLS, start=start, required=True, single=single)
        for text, reply in walks(replies, 40):
            assert_valid_calls(text, reply)
            assert reply.calls and not reply.content, text
            assert len(reply.calls) == 1 or not single, text
            called |= {name for name, _ in reply.calls}
    assert len(called) >= 5


@every_family
def test_any_call_in_a_walk_under_auto_is_valid(replies, family):
    prepare_walks(replies, family)
    calls = 0
    for start in STARTS:
        replies.compile(TRICKY_TOOLS, start=start)
        for text, reply in walks(replies, 40):
            assert_valid_calls(text, reply)
            calls += len(reply.calls)
    assert calls > 0


@every_family
@pytest.mark.parametrize(
    ("kind", "constraint", "holds"),
    [
        ("regex", r"\n{0,3} ?(.|\n){1,24}", lambda text: re.fullmatch(r"\n{0,3} ?(.|\n){1,24}", text)),
        ("json_object", "", lambda text: isinstance(json.loads(text), dict)),
    ],
    ids=("regex", "json"),
)
def test_any_walk_with_a_constraint_is_calls_or_that_content(replies, family, kind, constraint, holds):
    prepare_walks(replies, family)
    answers = 0
    for start in STARTS:
        replies.compile(TRICKY_TOOLS, start=start, kind=kind, constraint=constraint)
        for text, reply in walks(replies, 15):
            assert_valid_calls(text, reply)
            assert not reply.content if reply.calls else holds(reply.content), text
            answers += not reply.calls
    assert answers > 0
