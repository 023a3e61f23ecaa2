"""Regular expressions against Python's re, which judges the answers of users."""

import itertools
import random
import re
import sys

import pytest
from regex_probe import ask, spelled, unspelled

AGREED = 'abB1 -"\\'  # All dialects class these alike.
DISPUTED = "\n\r\x1c\x85é٣\u2028\ufeff\u212aſ😀"
CLASSES = ["[ab]", "[^a]", r"[^\W\d]", r"[\s\S]", "[A-Zs]", r"[^\Sa]", r"[\x00-\x1f]"]
ATOMS = [*'aabbB1-"é😀k.', *("\\" + letter for letter in " \\ndDwWsS"), *CLASSES]
ANCHORS = [*"^$^$", r"\A", r"\Z", r"\b", r"\B", "(?<=a)", r"(?<![a\d])", r"(?<!\A)"]
QUANTIFIERS = ["*", "+", "?", "*?", "+?", "{2}", "{0,2}", "{1,3}", "{2,}", "{,2}", "{0}"]
GROUPS = ["(", "(", "(?:", "(?:", "(?=", "(?!", "(?i:", "(?s:", "(?m:"]


def random_expression(dice, depth):
    def piece():
        roll = dice.random()
        if roll < 0.18:
            return dice.choice(ANCHORS)
        atom = (
            f"{dice.choice(GROUPS)}{random_expression(dice, depth - 1)})"
            if depth and roll < 0.5
            else dice.choice(ATOMS)
        )
        return atom + (dice.choice(QUANTIFIERS) if dice.random() < 0.4 else "")

    return "|".join(
        "".join(piece() for _ in range(dice.randrange(4))) for _ in range(dice.choice((1, 1, 2, 3)))
    )


def random_texts(dice):
    short = ["".join(letters) for size in range(4) for letters in itertools.product("ab ", repeat=size)]
    return short + [
        "".join(dice.choices(alphabet, k=dice.randrange(1, 6)))
        for alphabet in [AGREED, AGREED + DISPUTED] * 25
    ]


def check_random_expressions(seed, count, search):
    dice = random.Random(seed)
    texts = random_texts(dice)
    patterns = [random_expression(dice, 2) for _ in range(count)]
    question = {
        "search": search,
        "json": search,
        "texts": [spelled(text) if search else text for text in texts],
    }
    narrows = ask([{**question, "regex": pattern, "samples": 3} for pattern in patterns])
    wides = ask([{**question, "regex": pattern, "wide": True} for pattern in patterns])
    refused = 0
    for pattern, narrow, wide in zip(patterns, narrows, wides, strict=True):
        if error := narrow.get("error") or wide.get("error"):
            assert re.search("is repeated and sees|is one too many", error), pattern
            refused += 1
            continue
        matches = re.compile(pattern).search if search else re.compile(pattern).fullmatch
        for text, in_narrow, in_wide in zip(texts, narrow["matches"], wide["matches"], strict=True):
            assert in_narrow <= bool(matches(text)) <= in_wide, (pattern, text)
            if set(text) <= set(AGREED) and (text or r"\B" not in pattern):
                assert in_narrow == in_wide, (pattern, text)
        for sample in narrow["samples"]:
            text = unspelled(sample) if search else sample
            assert len(text) > 12 or matches(text), (pattern, text)  # On longer ones, re can take for ever.
    assert refused < count / 10


@pytest.mark.parametrize("search", [False, True], ids=["whole", "search"])
def test_python_lies_between_the_narrow_and_the_wide_reading(search):
    check_random_expressions(1, 400, search)


@pytest.mark.parametrize(
    "pattern",
    [r"\d", r"\D", r"\w", r"\W", r"\s", r"\S", ".", "(?i)[a-zà-ž]", "(?i)[^Α-ω]", "(?ia)[^k-sé]", r"(?a)\W"],
)
def test_a_class_is_right_for_all_of_unicode(pattern):
    codes = [
        *range(0x2200),
        *range(0x2200, sys.maxunicode, 53),
        0x3000,
        0xD7FF,
        0xE000,
        0xFEFF,
        0xFFFF,
        0x10000,
        sys.maxunicode,
    ]
    texts = [chr(code) for code in codes if not 0xD800 <= code <= 0xDFFF]
    narrow, wide = ask([{"regex": pattern, "texts": texts, "wide": wide} for wide in (False, True)])
    matches = re.compile(pattern).fullmatch
    for text, in_narrow, in_wide in zip(texts, narrow["matches"], wide["matches"], strict=True):
        assert in_narrow <= bool(matches(text)) <= in_wide, hex(ord(text))
    assert any(narrow["matches"])
    assert not all(wide["matches"])


def test_a_character_has_just_the_spelling_of_json_dumps():
    characters = [chr(code) for code in (*range(0x100), 0x2028, 0x1F600)]
    others = ["\n", '"', "\\", r"\/", r"\u000a", r"\u001F", r"\u0041", r"\u007f", r"\ud83d\ude00"]
    (answer,) = ask(
        [{"regex": "(?s).", "json": True, "texts": [*map(spelled, characters), *others], "samples": 200}]
    )
    assert answer["matches"] == [True] * len(characters) + [False] * len(others)
    assert {len(unspelled(sample)) for sample in answer["samples"]} == {1}


@pytest.mark.parametrize(
    "pattern",
    [
        r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$",
        r"^(?=.*\d)(?=.*[a-z])(?=.*[A-Z])(?!.*\s).{8,32}$",
        r"^((?!ab|ba0)[ab0])*$",
        r"^(\b\w+\b[ ,]*){1,10}$",
        r"^(/?([a-z]+|\.\.)($|/))+$",
        r"^(?!-)[a-z-]{1,63}(?<!-)$",
        r"^(?:\S+\s+){0,49}\S+$",
    ],
)
def test_long_random_answers_match(pattern):
    (answer,) = ask([{"regex": pattern, "search": True, "json": True, "samples": 40}])
    assert len(answer["samples"]) >= 5
    for sample in answer["samples"]:
        assert re.search(pattern, unspelled(sample)), sample
