"""The notations of tools' arguments: whatever a grammar allows is read back as a value of its schema."""

import json
import random
import re

import pytest
from random_schemas import random_schema

from tools.schema_probe import validator_of

MARKER = "@"


def bare_value(probe, path, text):
    kind = probe.ask(path=path, text=text)["type"]
    if not text:
        return {"string": "", "array": [], "object": {}}[kind]
    return text if kind == "string" else json.loads(text)


def read_marked(_, text):
    def as_json(match):
        string, key = match.groups()
        return "null" if match[0] == "None" else json.dumps(key if string is None else string)

    return json.loads(re.sub(r"@([^@]*)@|(?<=[{,])([^@:{}\[\],]+)(?=:)|None", as_json, text))


def read_tagged(probe, text):
    arguments = re.findall(r"<([^>]*)>([^@]*)@", text)
    return {key: bare_value(probe, [key], value) for key, value in arguments}


def read_typed(_, text):
    arguments = re.findall(r"<([^>]*):(\w+)>([^@]*)@", text)
    return {key: value if kind == "string" else json.loads(value) for key, kind, value in arguments}


def read_elements(probe, text):
    tags = re.findall(r"@<([^>]*)>([^@]*)", text)[::-1]

    def children(path):
        is_array = path and tags[-1][0] == "item" and probe.ask(path=path, text="")["allows_array"]
        found = []
        while tags and not tags[-1][0].startswith("/"):
            name, content = tags.pop()
            inner = [*path, None if is_array else name]
            is_leaf = tags[-1][0].startswith("/")
            found.append((name, bare_value(probe, inner, content) if is_leaf else children(inner)))
            tags.pop()
        return [value for _, value in found] if is_array else dict(found)

    return children([])


READERS = {"marked": read_marked, "tagged": read_tagged, "typed": read_typed, "elements": read_elements}
SCHEMA = {
    "properties": {
        "city": {"type": "string"},
        "days": {"type": ["integer", "string"], "minimum": 5},
        "tags": {"type": "array", "items": {"type": ["string", "null"]}},
    },
    "required": ["city"],
    "additionalProperties": False,
}
SPELLINGS = {
    "marked": (
        ['{days:@2@,city:@"O\nslo@,tags:[@a@,null,None]}', "{city:@@,days:7}"],
        ['{city:"Oslo"}', "{city:@a@b@}", "{city:@a@,days:2}", "{days:7}"],
    ),
    "tagged": (
        ['<city>2@<days>7@<tags>["a", null]@', '<days>two@<city>"\n@', "<city>@"],
        ["<city>a@<days>2@", "<city>a@b@", '<city>a@<tags>["@"]@', ""],
    ),
    "typed": (
        ["<city:string>a@<days:string>2@", "<city:string>a@<days:number>7@"],
        ["<city:number>2@", "<city:string>a@<days:number>2@"],
    ),
    "elements": (
        [
            "@<city>[a@</city>@<tags>@<item>null@</item>@<item>@</item>@</tags>",
            "@<tags>@</tags>@<city>@</city>",
        ],
        ["@<city>a@</town>", "@<city>a@</city>@<days>2@</days>", "@<city>a@</city>@<tags>[]@</tags>"],
    ),
}


def compile_in(probe, notation, schema, texts=(), **options):
    return probe.compile(
        schema, texts, notation=notation, marker=MARKER, objects_only=True, any_order=True, **options
    )


@pytest.mark.parametrize("notation", READERS)
def test_arguments_are_spelled_in_the_notation(probe, notation):
    allowed, barred = SPELLINGS[notation]
    compiled = compile_in(probe, notation, SCHEMA, allowed + barred)
    assert compiled.accepted == [True] * len(allowed) + [False] * len(barred)


def test_a_key_that_cannot_be_bare_is_marked(probe):
    schema = {"properties": {"a:b": {"type": "null"}}, "additionalProperties": False}
    assert compile_in(probe, "marked", schema, ["{@a:b@:null}", "{a:b:null}"]).accepted == [True, False]


@pytest.mark.parametrize("notation", READERS)
def test_random_arguments_are_read_back_as_valid_ones(probe, notation):
    judged = 0
    for seed in range(160):
        dice = random.Random(seed)
        properties = {name: random_schema(dice, 2, may_recur=True) for name in ("a", "b")}
        schema = {"properties": properties, "required": ["a"], "anyOf": [random_schema(dice, 2)]}
        validator = validator_of(schema)
        for text in compile_in(probe, notation, schema, walks=5, seed=seed).walks:
            assert validator.is_valid(READERS[notation](probe, text)), (seed, schema, text)
            judged += 1
    assert judged > 100
