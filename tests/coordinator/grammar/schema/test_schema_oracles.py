"""Random schemas and pydantic's, judged by jsonschema and llguidance. SCHEMA_SEEDS=N tries more of them."""

import datetime
import enum
import json
import os
import random
import uuid
from typing import Annotated, Literal

import llguidance
import pydantic
from random_schemas import random_schema, random_value

from tools.schema_probe import spell, validator_of

SEEDS = range(int(os.environ.get("SCHEMA_SEEDS", "400")))


def test_random_schemas_allow_nothing_invalid_and_nearly_all_that_is_valid(probe):
    compiled_count = valid_count = 0
    lost = []
    for seed in SEEDS:
        dice = random.Random(seed)
        schema, values = random_schema(dice), [random_value(dice) for _ in range(30)]
        compiled = probe.compile(schema, [spell(v) for v in values], any_order=True, walks=6, seed=seed)
        is_valid = validator_of(schema).is_valid
        if compiled.refusal:
            assert "allows no value" not in compiled.refusal or not any(map(is_valid, values)), (seed, schema)
            continue
        compiled_count += 1
        for text in compiled.walks:
            assert is_valid(json.loads(text)), (seed, schema, text)
        for value, accepted in zip(values, compiled.accepted, strict=True):
            valid = is_valid(value)
            assert valid or not accepted, (seed, schema, value)
            valid_count += valid
            if valid and not accepted:
                lost.append((seed, schema, value))
    assert compiled_count > 0.7 * len(SEEDS)
    assert len(lost) < 0.002 * valid_count, lost[:3]


def test_a_lenient_schema_is_never_refused_or_tightened(probe):
    for seed in SEEDS:
        dice = random.Random(seed)
        schema, values = random_schema(dice), [random_value(dice) for _ in range(30)]
        valid = list(filter(validator_of(schema).is_valid, values))
        compiled = probe.compile(schema, [spell(v) for v in valid], any_order=True, lenient=True)
        assert not compiled.refusal, (seed, schema)
        assert all(compiled.accepted), (seed, schema, valid[compiled.accepted.index(False)])


def test_we_allow_the_valid_values_that_llguidance_allows(probe):
    tokenizer, compared = llguidance.LLTokenizer("byte"), 0
    for seed in SEEDS:
        dice = random.Random(seed)
        schema, values = random_schema(dice, 2), [random_value(dice) for _ in range(20)]
        valid = [spell(value) for value in filter(validator_of(schema).is_valid, values)]
        grammar = llguidance.LLMatcher.grammar_from_json_schema(json.dumps({"allOf": [schema]}))
        compiled = probe.compile(schema, valid, any_order=True)
        if compiled.refusal or "$ref" in spell(schema) or llguidance.LLMatcher.validate_grammar(grammar):
            continue
        for text, accepted in zip(valid, compiled.accepted, strict=True):
            peer = llguidance.LLMatcher(tokenizer, grammar, log_level=0)
            if peer.consume_tokens(list(text.encode())) and peer.is_accepting():
                compared += 1
                assert accepted, (seed, schema, text)
    assert compared > len(SEEDS)


class Colour(enum.Enum):
    RED = "red"
    GREEN = "grün"


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    lives: int = pydantic.Field(ge=1, le=9)


class Dog(pydantic.BaseModel, extra="forbid"):
    kind: Literal["dog"]
    weight: float = pydantic.Field(gt=0, lt=120.5)


class Household(pydantic.BaseModel):
    key: uuid.UUID
    name: str = pydantic.Field(min_length=1, max_length=12, pattern=r"^[A-Z]\w*$")
    since: datetime.date
    colours: set[Colour]
    place: tuple[int, bool]
    counts: dict[Colour, Annotated[int, pydantic.Field(multiple_of=5, ge=0, le=1000)]]
    pets: list[Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]] = pydantic.Field(max_length=3)
    neighbour: "Household | None" = None


def test_pydantic_reads_what_its_schema_allows(probe):
    pets = [Cat(kind="cat", lives=9), Dog(kind="dog", weight=7.25)]
    fields = {
        "key": uuid.UUID(int=7),
        "name": "Ito",
        "since": datetime.date(2020, 2, 29),
        "place": (-4, True),
    }
    first = Household(**fields, colours=set(), counts={}, pets=[])
    second = Household(**fields, colours=set(Colour), counts={Colour.GREEN: 15}, pets=pets, neighbour=first)
    texts = [second.model_dump_json(), second.model_dump_json(indent=2)]
    compiled = probe.compile(Household.model_json_schema(), texts, walks=60)
    assert compiled.accepted == [True, True], compiled.refusal
    assert len(compiled.walks) > 20
    for text in compiled.walks:
        Household.model_validate_json(text)
