"""Each keyword allows just what jsonschema allows, and what cannot be enforced is refused or relaxed."""

import json

import pytest

from tools.schema_probe import spell, validator_of

DRAFT_4 = "http://json-schema.org/draft-04/schema#"
DRAFT_7 = "http://json-schema.org/draft-07/schema#"
DRAFT_2019 = "https://json-schema.org/draft/2019-09/schema"
INTEGER, STRING = {"type": "integer"}, {"type": "string"}
SCALARS = [None, True, False, 0, 1, 2, -3, 7, 12, 1.5, "", "a", "b", "ab", "abc", "é", '"\n', "1"]
ARRAYS = [[], [1], ["a"], [1, 1], [1, 2], [2, 1], [1, "a"], ["a", 1], [1, 2, 3], [1, "a", None], [[1]]]
OBJECTS = [
    *({}, {"a": 1}, {"a": "x"}, {"b": 1}, {"b": "x"}, {"c": 1}, {"a": 1, "b": 2}, {"a": 1, "b": "x"}),
    *({"a": "x", "b": "x"}, {"a": 1, "c": 1}, {"a": 1, "b": 2, "c": 3}, {"a": {"a": {}}}, {"a": {"a": 1}}),
    *({"a": 2, "b": 1}, {"a": 2, "b": "x"}, {"xa": 1}, {"xa": "x"}, {"x1": 7}),
]


def record(required=(), closed=False, **properties):
    extra = {"additionalProperties": False} if closed else {}
    return {"type": "object", "properties": properties, "required": list(required), **extra}


EXACT = {
    "types": {"type": ["integer", "null", "array"]},
    "enum": {"enum": [1, "a", None, False, [1, 2], {"a": 1}, 1.5, '"\n']},
    "enum and others": {"enum": [1, 2, 1.5, "a", "ab", "b"], "minLength": 1, "pattern": "a", "maximum": 1.5},
    "true is not 1": {"enum": [1, 0, True], "not": {"const": 1.0}},
    "bounds": {"minimum": 1, "exclusiveMaximum": 7},
    "draft 4 bounds": {"$schema": DRAFT_4, "minimum": 1, "exclusiveMinimum": True, "maximum": 7},
    "draft 4 has no const": {"$schema": DRAFT_4, "const": 1, "type": "integer"},
    "multiples": {"type": "integer", "allOf": [{"multipleOf": 2}, {"multipleOf": 3}]},
    "lengths count characters": {"minLength": 1, "maxLength": 1},
    "pattern searches": {"pattern": "b", "maxLength": 2},
    "annotations": {"type": "string", "format": "int32", "x-rule": {"type": "null"}, "nullable": True},
    "items": {"items": INTEGER, "minItems": 1, "maxItems": 2},
    "prefix": {"prefixItems": [INTEGER, STRING], "items": False},
    "old tuple": {"$schema": DRAFT_7, "items": [INTEGER], "additionalItems": STRING, "minItems": 2},
    "contains": {"contains": STRING},
    "contains counted": {"contains": {"const": 1}, "minContains": 0, "maxContains": 1, "maxItems": 2},
    "contains twice": {"allOf": [{"contains": {"const": 1}}, {"contains": {"const": 2}}]},
    "unique": {"items": {"enum": [1, 1.0, 2, "a"]}, "uniqueItems": True, "minItems": 1},
    "properties": record(["a"], a=INTEGER, b=STRING),
    "closed": record(closed=True, a=INTEGER, b={}),
    "required is not listed": {"required": ["c"], "additionalProperties": INTEGER},
    "patterns": {
        "properties": {"xa": {"minimum": 2}},
        "patternProperties": {"^x": INTEGER, "1$": {"minimum": 3}},
        "additionalProperties": STRING,
    },
    "names": {"propertyNames": {"pattern": "^[ax]"}, "properties": {"b": {}}},
    "counts": {**record(closed=True, a={}, b={}, c={}), "minProperties": 2, "maxProperties": 2},
    "one free key": {"minProperties": 1, "maxProperties": 2},
    "dependent": {"dependentRequired": {"a": ["b"]}, "dependentSchemas": {"b": {"maxProperties": 2}}},
    "dependencies": {"$schema": DRAFT_7, "dependencies": {"a": ["b"], "b": {"properties": {"a": INTEGER}}}},
    "allOf keeps each closed": {"allOf": [record(closed=True, a={}), record(b=INTEGER)]},
    "anyOf": {"anyOf": [INTEGER, {"type": "array", "maxItems": 1}, record(["b"])]},
    "oneOf of numbers": {"oneOf": [INTEGER, {"minimum": 1}]},
    "oneOf of strings": {"type": "string", "oneOf": [{"pattern": "a"}, {"pattern": "b"}, {"const": "a"}]},
    "oneOf of arrays": {"oneOf": [{"items": INTEGER}, {"items": {"enum": [1, "a"]}}]},
    "oneOf of tags": {"oneOf": [record(["a"], a={"const": 1}), record(["a"], a={"const": 2}, b=STRING)]},
    "oneOf of required": {"type": "object", "oneOf": [{"required": ["a"]}, {"required": ["b"]}]},
    "oneOf, closed and open": {"oneOf": [record(closed=True, a={}), record(a=INTEGER)]},
    "oneOf of patterns": {
        "type": "object",
        "oneOf": [
            {"patternProperties": {"^x": {}}, "additionalProperties": False},
            record(closed=True, a={}),
        ],
    },
    "not": {"not": {"anyOf": [STRING, {"enum": [1, True, [1], {"a": 1}]}]}},
    "not not": {"not": {"not": record(["a"], a=INTEGER)}},
    "not contains": {"not": {"type": "array", "contains": {"const": 1}}},
    "if": {"if": record(["a"], a={"const": 1}), "then": {"required": ["b"]}, "else": record(b=STRING)},
    "recursion": record(closed=True, a={"$ref": "#"}),
    "negated recursion": {"type": "object", "properties": {"a": {"not": {"$ref": "#"}}}},
    "ref has siblings": {"$defs": {"n": INTEGER}, "$ref": "#/$defs/n", "minimum": 2},
    "draft 7 ignores them": {"$schema": DRAFT_7, "x": INTEGER, "$ref": "#/x", "minimum": 2},
    "escaped pointer": {"$defs": {"a/~ b": {"anyOf": [INTEGER]}}, "$ref": "#/$defs/a~1~0%20b/anyOf/0"},
    "anchor": {"$defs": {"n": {"$anchor": "n", **INTEGER}}, "items": {"$ref": "#n"}},
    "id": {
        "$id": "https://example.com/a/root",
        "$defs": {"n": STRING, "m": {"$id": "../b/m", "$defs": {"n": INTEGER}, "$ref": "#/$defs/n"}},
        "$ref": "/b/m",
    },
    "recursive ref": {"$schema": DRAFT_2019, **record(a={"$recursiveRef": "#"})},
    "unevaluated properties": {"allOf": [record(a={}), record(b=STRING)], "unevaluatedProperties": False},
    "unevaluated by oneOf": {
        "oneOf": [record(["a"], a={}), record(["b"], b={})],
        "unevaluatedProperties": False,
    },
    "unevaluated items": {"allOf": [{"prefixItems": [INTEGER]}], "unevaluatedItems": STRING},
    "an obstacle out of reach": {"type": "string", "uniqueItems": True, "$defs": {"x": {"$ref": "gone"}}},
}


@pytest.mark.parametrize("name", EXACT)
def test_a_schema_allows_what_jsonschema_does(probe, name):
    schema, values = EXACT[name], SCALARS + ARRAYS + OBJECTS
    compiled = probe.compile(schema, [spell(value) for value in values], any_order=True, walks=30)
    assert not compiled.refusal
    is_valid = validator_of(schema).is_valid
    assert [v for v, ours in zip(values, compiled.accepted, strict=True) if ours != is_valid(v)] == []
    assert compiled.walks
    assert [text for text in compiled.walks if not is_valid(json.loads(text))] == []


def verdicts(probe, schema, *texts, **options):
    compiled = probe.compile(schema, texts, **options)
    assert not compiled.refusal
    return compiled.accepted


def test_properties_keep_the_order_of_the_schema(probe):
    schema = {"required": ["a", "z"], "properties": {"b": {}}, "allOf": [{"properties": {"a": {}}}]}
    texts = ['{"b":1,"a":1,"z":1,"y":1}', '{"a":1,"b":1,"z":1}', '{"y":1,"b":1,"a":1,"z":1}']
    assert verdicts(probe, schema, *texts) == [True, False, False]
    assert verdicts(probe, schema, *texts, any_order=True) == [True, True, True]


def test_a_listed_key_cannot_come_again_in_any_spelling(probe):
    texts = ['{"a":1,"a":"x"}', '{"a":1,"\\u0061":"x"}', '{"a":1,"a":2}', '{"a":1,"aa":"\\u0061"}']
    assert verdicts(probe, record(a=INTEGER), *texts, any_order=True) == [False, False, False, True]


def test_white_space_fits_real_answers_and_is_bounded(probe):
    deep = {"a": [{"a": [{"a": [{"a": [{"a": [1, {}, []]}]}]}]}]}
    styles = [{"indent": 4}, {"indent": "\t"}, {"indent": 0}, {}, {"separators": (",", ":")}]
    assert all(verdicts(probe, True, *(json.dumps(deep, **style) for style in styles)))
    stalls = ["[\n\n1]", "[  1]", "[\n" + " " * 65 + "1]", "[\n\n]", " 1", "1\n", '{"a":\n1}']
    assert not any(verdicts(probe, True, *stalls))


def test_json_object_is_any_object(probe):
    assert verdicts(probe, True, '{"a": [1, {"": null}]}', "[]", "1", objects_only=True) == [
        True,
        False,
        False,
    ]


@pytest.mark.parametrize(
    ("schema", "is_open"),
    [
        (record(a=record()), False),
        ({"allOf": [record(c={}), {"required": ["a"]}]}, False),
        (record(), True),
        ({**record(a={}), "additionalProperties": True}, True),
        ({**record(a={}), "patternProperties": {"b": {}}}, True),
    ],
)
def test_a_tool_gets_unlisted_arguments_only_if_it_asks(probe, schema, is_open):
    texts = ['{"a":{"b":1}}', '{"a":{},"b":1}']
    assert verdicts(probe, schema, *texts, objects_only=True, only_listed=True) == [True, is_open]


def test_a_known_format_is_enforced(probe):
    schema = {"type": "string", "format": "date"}
    assert verdicts(probe, schema, '"2024-02-29"', '"2023-02-29"', '"soon"') == [True, False, False]


def test_numbers_beyond_64_bits_are_compared_exactly(probe):
    schema = {"enum": [2**64, 2**64 + 1, 1e19, -(2**70), 0.1], "minimum": 0, "exclusiveMaximum": 2**64 + 1}
    texts = [spell(value) for value in schema["enum"]]
    assert verdicts(probe, schema, *texts) == [True, False, True, False, True]


def test_dependencies_hold_for_the_author_and_for_a_validator_that_ignores_them(probe):
    rule = {"type": "object", "dependencies": {"a": ["b"]}}
    assert verdicts(probe, rule, '{"a":1,"b":1}', '{"a":1}') == [True, False]
    assert verdicts(probe, {"not": rule}, '{"a":1}', "1") == [False, True]


# A property's schema, the start of its refusal, a value that the relaxed schema allows, and one that it bars.
REFUSED = [
    ({"type": "array", "items": STRING, "uniqueItems": True}, '"uniqueItems" at #/properties/p ', ["a"], [1]),
    ({"type": "object", "minProperties": 2}, '"minProperties" at #/properties/p ', {"a": 1, "b": 1}, 1),
    ({"type": "string", "pattern": r"(a)\1"}, '"pattern" at #/properties/p ', "aa", 1),
    ({"enum": ["aa"], "pattern": r"(a)\1"}, '"pattern" at #/properties/p ', "aa", "b"),
    ({"type": "object", "patternProperties": {"(": STRING}}, '"patternProperties" at #/properties/p ', {}, 1),
    ({"type": "string", "not": {"format": "date"}}, '"format" at #/properties/p/not ', "x", 1),
    ({"type": "array", "not": {"uniqueItems": True}}, '"uniqueItems" at #/properties/p/not ', [1, 1], 1),
    ({"type": "array", "contains": {}, "minContains": 99}, '"contains" at #/properties/p ', [1] * 99, 1),
    ({**INTEGER, "$ref": "https://example.com/s"}, '"$ref" at #/properties/p ', 1, "a"),
    ({**INTEGER, "$ref": "#/properties/p"}, '"p" at #/properties in the schema leads back', 1, "a"),
    ({"type": "float", "maximum": 1}, '"type" at #/properties/p ', 0.5, 2),
    ({"type": "object", "required": True}, '"required" at #/properties/p ', {}, 1),
    ({"type": "object", "properties": [1]}, '"properties" at #/properties/p ', {"a": 1}, 1),
    ({"type": "array", "items": "string"}, '"items" at #/properties/p ', [1], 1),
    ({"type": "string", "maxLength": "9"}, '"maxLength" at #/properties/p ', "a", 1),
    ({"type": "number", "minimum": None}, '"minimum" at #/properties/p ', 1, "a"),
    ({"type": "number", "multipleOf": 0}, '"multipleOf" at #/properties/p ', 1, "a"),
    ({"type": "null", "anyOf": [{}, 1], "enum": None}, '"enum" at #/properties/p ', None, 1),
    ({"type": "null", "allOf": [{}, 1]}, "the value at #/properties/p/allOf/1 ", None, 1),
    (
        {"type": "object", "anyOf": [record(a={}), record(b={})], "unevaluatedProperties": False},
        '"unevaluatedProperties" at #/properties/p ',
        {"a": 1, "b": 1},
        1,
    ),
]


@pytest.mark.parametrize(("inner", "refusal", "allowed", "barred"), REFUSED, ids=[row[1] for row in REFUSED])
def test_what_cannot_be_enforced_is_refused_or_relaxed(probe, inner, refusal, allowed, barred):
    schema = record(["p"], p=inner)
    assert probe.compile(schema).refusal.startswith(refusal)
    texts = [spell({"p": allowed}), spell({"p": barred}), "{}"]
    assert verdicts(probe, schema, *texts, lenient=True) == [True, False, False]


@pytest.mark.parametrize("bounds", [{}, {"minimum": 0, "maximum": 100}])
def test_a_lenient_schema_allows_every_price(probe, bounds):
    """Python's jsonschema takes the first two for no multiples, but the model must not be led to another."""
    schema = {"type": "number", "multipleOf": 0.01, **bounds}
    assert verdicts(probe, schema, "19.99", "0.07", "20", "19.999", lenient=True) == [True, True, True, False]


def test_a_lenient_schema_takes_tools_as_their_authors_mean_them(probe):
    schema = record(
        a={**STRING, "nullable": True}, b={"oneOf": [INTEGER, {"type": "number"}]}, c={"enum": []}
    )
    texts = ['{"a":null}', '{"b":1}', '{"c":1}', '{"a":1}']
    assert verdicts(probe, schema, *texts, lenient=True) == [True, True, True, False]
    assert verdicts(probe, schema, *texts) == [False, False, False, False]


@pytest.mark.parametrize(
    "schema",
    [
        False,
        STRING,
        record(["a"], closed=True),
        record(["a"], a={"$ref": "#"}),
        record(["a"], a={"type": "string", "pattern": "^a$", "minLength": 2}),
        record(["a"], a={"type": "integer", "minimum": 0.2, "maximum": 0.8}),
        {"oneOf": [record(a=STRING), record(a=STRING)]},
    ],
)
def test_a_schema_that_allows_nothing(probe, schema):
    assert probe.compile(schema, objects_only=True).refusal.startswith("the schema allows no object")
    assert verdicts(probe, schema, '{"b":1}', "1", objects_only=True, lenient=True) == [True, False]


def chain(length, link):
    definitions = {str(n): link({"$ref": f"#/$defs/{n + 1}"}) for n in range(length)}
    return {"$defs": {**definitions, str(length): INTEGER}, "$ref": "#/$defs/0"}


def test_large_schemas_compile(probe):
    wide = record(closed=True, **{f"field{n}": {"enum": [n, f"v{n}"]} for n in range(2000)})
    assert verdicts(probe, wide, '{"field7":7,"field1999":"v1999"}', '{"field7":8}') == [True, False]
    tagged = {"oneOf": [record(["kind"], kind={"const": n}, size=INTEGER) for n in range(300)]}
    assert verdicts(probe, tagged, '{"kind":299,"size":1}', '{"kind":300}') == [True, False]
    optional = {"oneOf": [record(kind={"const": n}, size={"minimum": n}) for n in range(20)]}
    assert verdicts(probe, optional, '{"kind":7,"size":9}', '{"size":9}') == [True, False]
    cases = [
        {"if": record(kind={"const": n}), "then": record(["size"], size={"const": -n})} for n in range(40)
    ]
    switch = {"allOf": cases, "required": ["kind"]}
    assert verdicts(probe, switch, '{"size":-7,"kind":7}', '{"size":7,"kind":7}', any_order=True) == [
        True,
        False,
    ]
    long = chain(1000, lambda rest: record(closed=True, left=rest, right=rest))
    assert verdicts(probe, long, '{"left":{"right":{}}}', '{"left":1}') == [True, False]


HOSTILE = {
    "nested too deeply": chain(1000, lambda rest: {"allOf": [rest]}),
    "too large": {
        "allOf": [{"anyOf": [{"required": [f"a{n}"]}, {"required": [f"b{n}"]}]} for n in range(40)]
    },
    "alternatives": chain(60, lambda rest: {"anyOf": [rest, rest]}),
    "too many ways": {"oneOf": [record(**{f"{n}.{k}": INTEGER for k in range(5)}) for n in range(12)]},
}


@pytest.mark.parametrize("cause", HOSTILE)
def test_a_schema_that_explodes_is_refused_quickly(probe, cause):
    compiled = probe.compile(HOSTILE[cause])
    assert cause in compiled.refusal
    assert compiled.microseconds < 2e6  # with room for a sanitizer
    assert not probe.compile(HOSTILE[cause], lenient=True).refusal


def test_small_terms_hand_a_costly_schema_on_instead_of_relaxing_it(probe):
    schema = {"allOf": [{"enum": list(range(1000))}, {"enum": list(range(999, 2000))}]}
    assert probe.compile(schema, max_terms=1024, lenient=True).exhausted
    assert verdicts(probe, schema, "999", "1", lenient=True) == [True, False]
