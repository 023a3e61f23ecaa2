"""Numbers against Python's jsonschema, which rounds to doubles, and against exact fractions."""

import json
import math
import operator
import random
from decimal import Decimal
from fractions import Fraction

import jsonschema
import pytest
from regex_probe import ask

ALL, INTEGERS, NON_INTEGERS = range(3)
COMPARISONS = {
    "minimum": operator.ge,
    "maximum": operator.le,
    "exclusiveMinimum": operator.gt,
    "exclusiveMaximum": operator.lt,
}
EDGES = [
    *(0, 1, 9, 10, 99, 100, 2**53, 2**53 + 1, 2**63 - 1, 2**64, 10**40 + 1, 10**400),
    *(0.0, 0.1, 0.3, 1.0, 99.99, 1e-6, 1e-30, 5e-324),
    *(2.0**53, 1e22, 1e23, 3.4028235e38, 1.7976931348623157e308),
]


def question_for(keywords, **rest):
    def written(key, value):
        return (
            value
            if key == "kind"
            else [*map(json.dumps, value)]
            if isinstance(value, list)
            else json.dumps(value)
        )

    return {"numbers": {key: written(key, value) for key, value in keywords.items()}, **rest}


def is_valid_in_python(keywords, text):
    parts = [{key: keywords[key]} for key in COMPARISONS if key in keywords]
    parts += [{"multipleOf": divisor} for divisor in keywords.get("multipleOf", [])]
    parts += [{"not": {"multipleOf": divisor}} for divisor in keywords.get("notMultipleOf", [])]
    parts.append(
        [{"type": "number"}, {"type": "integer"}, {"not": {"type": "integer"}}][keywords.get("kind", ALL)]
    )
    value = json.loads(text)
    return abs(value) < math.inf and jsonschema.Draft202012Validator({"allOf": parts}).is_valid(value)


def is_valid_exactly(keywords, text):
    value, kind = Fraction(text), keywords.get("kind", ALL)
    return (
        all(
            holds(value, Fraction(repr(keywords[key])))
            for key, holds in COMPARISONS.items()
            if key in keywords
        )
        and all(value % Fraction(repr(divisor)) == 0 for divisor in keywords.get("multipleOf", []))
        and all(value % Fraction(repr(divisor)) != 0 for divisor in keywords.get("notMultipleOf", []))
        and (kind == ALL or (value.denominator == 1) == (kind == INTEGERS))
    )


def is_valid(keywords, text):
    return is_valid_exactly(keywords, text) and is_valid_in_python(keywords, text)


def random_bound(dice):
    digits = dice.randrange(10 ** dice.randrange(1, 6))
    return dice.choice((1, 1, -1)) * dice.choice(
        (dice.choice(EDGES), digits, digits / 10 ** dice.randrange(8))
    )


def neighbours(bound):
    """Texts as Python writes them, and then odd ones, which may be refused although they are valid."""
    if abs(bound) >= 1e308:
        return [], ["1e308", "-1e308", "2e308", "9" * 309]
    real = float(bound)
    reals = [
        real,
        math.nextafter(real, math.inf),
        math.nextafter(real, -math.inf),
        real * 10,
        real / 10,
        real + 0.5,
    ]
    usual = [
        repr(number)
        for number in (*reals, *range(int(bound) - 1, int(bound) + 2))
        if number == 0 or abs(number) > 1e-323
    ]
    plain = format(Decimal(repr(bound)), "f")
    point = "" if "." in plain else "."
    odd = [
        f"{plain}{point}{'0' * 20}1",
        f"{int(bound) - 1}.{'9' * 20}",
        f"{real:.20e}",
        f"{real:.2E}",
        f"{plain}e0",
    ]
    large = [text for text in usual if abs(Fraction(text)) >= 2**53 - 1 or text == "-0.0"]
    return [text for text in usual if text not in large], odd + large


def check(cases):
    """Each case has its keywords, its usual texts and its odd ones."""
    answers = ask([question_for(keywords, texts=usual + odd, samples=8) for keywords, usual, odd in cases])
    for (keywords, usual, odd), answer in zip(cases, answers, strict=True):
        assert "error" not in answer, keywords
        for text, match in zip(usual + odd, answer["matches"], strict=True):
            if match or text in usual:
                assert match == is_valid(keywords, text), (keywords, text)
        for sample in answer["samples"]:
            assert is_valid(keywords, sample), (keywords, sample)


def check_random_ranges(seed, count):
    dice, cases = random.Random(seed), []
    for _ in range(count):
        low, high = sorted((random_bound(dice), random_bound(dice)))
        bounds = {
            dice.choice(("minimum", "exclusiveMinimum")): low,
            dice.choice(("maximum", "exclusiveMaximum")): high,
        }
        keywords = {key: bound for key, bound in bounds.items() if dice.random() < 0.8}
        keywords["kind"] = kind = dice.choice((ALL, ALL, INTEGERS, NON_INTEGERS))
        near = [neighbours(bound) for bound in (low, high, random_bound(dice))]
        usual = [text for texts, _ in near for text in texts]
        odd = [text for _, texts in near for text in texts]
        needed = [
            text
            for text in usual
            if kind == ALL or (text.lstrip("-").isdigit() if kind == INTEGERS else len(text) < 9)
        ]
        cases.append((keywords, needed, odd + [text for text in usual if text not in needed]))
    check(cases)


def test_a_range_has_the_valid_numbers_and_no_others():
    check_random_ranges(1, 300)


@pytest.mark.parametrize(
    "keywords",
    [
        *({"multipleOf": [divisor]} for divisor in (1, 2, 7, 10, 300, 1024, 1.0, 0.5, 0.25, 1.5, 0.125)),
        *({"notMultipleOf": [divisor]} for divisor in (1, 3, 20, 0.1, 0.25, 0.03)),
        *({"multipleOf": [divisor], "kind": INTEGERS} for divisor in (3, 2.5, 0.1, 0.01, 86400)),
        {"multipleOf": [4, 6], "notMultipleOf": [5], "exclusiveMinimum": -24, "maximum": 100},
        {"multipleOf": [0.5], "kind": NON_INTEGERS},
        {"multipleOf": [0.01], "minimum": 0, "maximum": 100},
        {"multipleOf": [0.1], "minimum": -2.05, "exclusiveMaximum": 3},
        {"multipleOf": [0.3], "minimum": 1, "maximum": 500},
        {"multipleOf": [4096], "minimum": 0, "maximum": 2**20},
        {"multipleOf": [7], "minimum": 8, "maximum": 13},
    ],
    ids=json.dumps,
)
def test_multiples_are_those_on_which_exact_and_rounded_division_agree(keywords):
    integers = [
        str(number) for number in (*range(-30, 130), 300, 3000, 4096, 3 * 4096, 86400, 2**21, 21 * 10**10)
    ]
    reals = [
        *(repr(number / 100) for number in range(-210, 310)),
        "0.125",
        "0.500",
        "14.00",
        "99.99",
        "100.0",
    ]
    odd = [
        f"{whole}.{fraction}"
        for whole in (3, 2**53 + 1, 10**14 + 1)
        for fraction in ("0", "5", "0" * 17 + "1", "9" * 17)
    ]
    odd += [str(2**53 + 1), str(21 * 10**18), "1e1", "15e-1"]
    check(
        [
            (keywords, integers, reals + odd)
            if keywords.get("kind") == INTEGERS
            else (keywords, integers + reals, odd)
        ]
    )


def test_only_json_numbers_that_python_reads_are_allowed():
    good = [
        "0",
        "-0",
        "-0.0",
        "1.50",
        "1E+2",
        "1e-07",
        "125e6",
        "0.5e1",
        "9" * 308,
        "9.9e307",
        "0." + "3" * 40,
    ]
    bad = ["", "-", "+1", "01", "1.", ".5", "1e", "1.e1", "9" * 309, "1e309", "1e-400", "NaN", "Infinity"]
    assert ask([question_for({}, texts=good + bad)])[0]["matches"] == [True] * len(good) + [False] * len(bad)
    assert ask([question_for({"minimum": 0}, texts=["0", "-0"])])[0]["matches"] == [True, False]


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"multipleOf": [0.01]}, '"multipleOf": 0.01 cannot be enforced here, since validators that round'),
        ({"multipleOf": [0.07], "kind": INTEGERS}, "validators that round"),
        ({"multipleOf": [12345]}, "it leaves too many remainders"),
        ({"multipleOf": [101, 103]}, "it leaves too many remainders"),
        ({"multipleOf": [0.5], "minimum": 1e16}, "the numbers have too many digits"),
        ({"multipleOf": [0]}, '"multipleOf" must be finite and above 0'),
        ({"exclusiveMinimum": math.nan}, '"exclusiveMinimum" must be a number'),
    ],
)
def test_what_cannot_be_enforced_is_refused(keywords, words):
    assert words in ask([question_for(keywords)])[0]["error"]


@pytest.mark.parametrize("keywords", [{}, {"minimum": 3.25}, {"multipleOf": [0.5]}, {"notMultipleOf": [2]}])
def test_a_fraction_cannot_go_on_for_ever(keywords):
    texts = [f"{start:0<{2 + places}}" for places in (40, 41) for start in ("3.5", "4.0")]
    (answer,) = ask([question_for(keywords, texts=texts)])
    assert answer["matches"] == [True, "notMultipleOf" not in keywords, False, False]
