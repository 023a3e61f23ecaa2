"""Seeded random schemas and values, over so few names and constants that they often meet."""

NAMES = ["a", "b", "ab", "item"]
SCALARS = [None, True, False, 0, 1, 2, 3, -1, 6, 1.5, "", "a", "b", "ab", "ba", "1", "true", "[é"]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]
PATTERNS = ["a", "^a", "b$", "^[ab]*$", "^.$"]


def random_value(dice, depth=2):
    kind = dice.randrange(4) if depth else 0
    if kind == 2:
        return [random_value(dice, dice.randrange(depth)) for _ in range(dice.randrange(4))]
    if kind == 3:
        names = dice.sample([*NAMES, "c"], dice.randrange(4))
        return {name: random_value(dice, dice.randrange(depth)) for name in names}
    return dice.choice(SCALARS)


def random_schema(dice, depth=3, *, may_recur=False):
    """Recursion comes only inside a property or an item, where a validator can follow it."""
    if may_recur and dice.random() < 0.08:
        return {"$ref": "#"}
    if dice.random() < 0.05:
        return dice.random() < 0.6

    def beside():
        return random_schema(dice, depth - 1, may_recur=may_recur)

    def inside():
        return random_schema(dice, depth - 1, may_recur=True)

    def names():
        return dice.sample(NAMES, dice.randint(1, 2))

    def one(keywords, value):
        return {dice.choice(keywords.split()): value}

    leaves = [
        lambda: {"type": dice.choice(TYPES)},
        lambda: {"type": dice.sample(TYPES, 3)},
        lambda: {"const": random_value(dice, 1)},
        lambda: {"enum": [random_value(dice, 1) for _ in range(4)]},
        lambda: one("minimum maximum exclusiveMinimum exclusiveMaximum", dice.choice([0, 1, 1.5, 3])),
        lambda: one("minLength maxLength minItems maxItems minProperties maxProperties", dice.randrange(3)),
        lambda: {"multipleOf": dice.choice([2, 3])},
        lambda: {"pattern": dice.choice(PATTERNS)},
        lambda: {"required": names()},
        lambda: {"dependentRequired": {dice.choice(NAMES): names()}},
    ]
    branches = [
        lambda: {"properties": {name: inside() for name in names()}},
        lambda: {"properties": {name: inside() for name in names()}, "additionalProperties": False},
        lambda: one("items contains additionalProperties propertyNames", inside()),
        lambda: one("items unevaluatedItems unevaluatedProperties", inside()),
        lambda: {"prefixItems": [inside() for _ in range(dice.randint(1, 2))]},
        lambda: {"contains": inside(), **one("minContains maxContains", dice.randrange(3))},
        lambda: {"items": {"enum": dice.sample(SCALARS, 4)}, "uniqueItems": True},
        lambda: {"patternProperties": {dice.choice(PATTERNS): inside()}},
        lambda: {"dependentSchemas": {dice.choice(NAMES): beside()}},
        lambda: one("allOf anyOf", [beside() for _ in range(2)]),
        lambda: {"oneOf": [beside() for _ in range(dice.randint(2, 3))]},
        lambda: {"not": beside()},
        lambda: {"if": beside(), "then": beside(), **({"else": beside()} if dice.random() < 0.5 else {})},
    ]
    schema = {}
    for _ in range(dice.randint(1, 3)):
        schema |= dice.choice(branches if depth and dice.random() < 0.65 else leaves)()
    return schema
