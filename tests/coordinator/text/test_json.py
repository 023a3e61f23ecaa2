"""The JSON reader against Python's json, which writes our input. A template shows what was read."""

import json
import random
import re
import struct

import jinja_oracle
import pytest

CHARACTERS = ["a", "é", "😊", "\U0001d800", "\0", "\n", '"', "\\", "\\u", "/", "\x7f", "\u2028", "\uffff"]
HALVES = ["\ud83d", "\ude0a"]
EDGES = [0, 2**31, 2**53, 2**63, 2**64, int(1e30), 10**300]
NOT_FINITE = [float("nan"), float("inf"), float("-inf")]


def any_text(rng, alphabet):
    return "".join(rng.choices(alphabet, k=rng.randrange(5)))


def any_value(rng, alphabet, depth=0):
    match rng.randrange(7 if depth < 4 else 5):
        case 0:
            return rng.choice([None, True, False, -0.0, 5e-324, 1.7976931348623157e308, *NOT_FINITE])
        case 1:
            return rng.choice([1, -1]) * rng.choice(EDGES) + rng.randrange(-1, 2)
        case 2:
            return struct.unpack("d", rng.randbytes(8))[0]
        case 3 | 4:
            return any_text(rng, alphabet)
        case 5:
            return [any_value(rng, alphabet, depth + 1) for _ in range(rng.randrange(4))]
    return {any_text(rng, alphabet): any_value(rng, alphabet, depth + 1) for _ in range(rng.randrange(4))}


def ours(probe, text):
    """The text as we read it and write it again, or None if we refuse it."""
    probe.process.stdin.write(
        b'{"operation": "render", "source": "{{ v | tojson }}", "variables": {"v": %s}}\n' % text
    )
    probe.process.stdin.flush()
    reply = json.loads(probe.process.stdout.readline())
    assert "result" in reply or "not valid JSON" in reply["error"]
    return reply.get("result")


def without_halves(value):
    if isinstance(value, dict):
        return {without_halves(key): without_halves(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(without_halves, value))
    return re.sub("[\ud800-\udfff]", "\ufffd", value) if isinstance(value, str) else value


def pythons(text):
    try:
        return json.dumps(without_halves(json.loads(text.decode())), ensure_ascii=False)
    except ValueError:
        return None


@pytest.mark.parametrize("ensure_ascii", [True, False])
def test_whatever_python_writes_is_read(probe, ensure_ascii):
    rng = random.Random(1)
    for _ in range(2000):
        value = any_value(rng, CHARACTERS + HALVES * ensure_ascii)
        text = json.dumps(value, ensure_ascii=ensure_ascii).encode()
        assert ours(probe, text) == pythons(text) is not None, text


def test_what_python_refuses_is_refused(probe):
    rng = random.Random(2)
    damage = [
        b"",
        b"\0",
        b"\t",
        b"\xff",
        b"\xed\xa0\x80",
        b"\xc0\x80",
        b"Inf",
        b"NaN",
        *map(str.encode, "\"',:[]\\-+.0"),
    ]
    verdicts = []
    for _ in range(4000):
        text = json.dumps([any_value(rng, CHARACTERS + HALVES)]).encode()
        at = rng.randrange(1, len(text))
        text = text[:at] + rng.choice(damage) + text[at + rng.randrange(2) :]
        expected = pythons(text)
        # Python reads a number that overflows as infinity, though it never writes one.
        if expected is None or expected.count("Infinity") == text.count(b"Infinity"):
            assert ours(probe, text) == expected, text
            verdicts.append(expected is None)
    assert 500 < sum(verdicts) < len(verdicts) - 500


def test_a_template_treats_a_wide_integer_as_jinja2_does(probe):
    numbers = [-(10**30), -(2**64), -(2**63) - 1, -(2**63), 0, 1.5, 2**63 - 1, 2**63, 2**64 - 1, 2**64, 1e40]
    source = """{% for a in numbers %}{{ a }} {{ [a] }} {{ a | string }} {{ a | float }} {{ a is number }}
        {{ a is integer }} {{ a is iterable }} {{ a is sequence }} {{ not a }}
        {% for b in numbers %}{{ a == b }}{{ a < b }}{{ a >= b }}{% endfor %}{% endfor %}
        {{ numbers[0] | int }}"""
    variables = {"numbers": numbers}
    assert probe("render", source=source, variables=variables) == jinja_oracle.render(source, variables)
