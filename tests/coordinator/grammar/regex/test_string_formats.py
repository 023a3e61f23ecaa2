"""Each format against the checker of Python's jsonschema."""

import calendar
import ipaddress
import itertools
import urllib.parse

import jsonschema
import pytest
from regex_probe import ask, spelled, unspelled

pytestmark = pytest.mark.filterwarnings("ignore:Possible .* at position:FutureWarning")
CHECKER = jsonschema.Draft202012Validator.FORMAT_CHECKER
LABEL = "a" * 63

# The texts that must be accepted, and then those that must not.
FORMATS = {
    "date": (
        ["0001-01-01", "2000-02-29", "9999-12-31"],
        ["0000-01-01", "1900-02-29", "2023-04-31", "2023-1-01"],
    ),
    "date-time": (
        ["2024-02-29T23:59:59.123456789+05:30", "1963-06-19t08:30:06z"],
        ["2024-01-01T00:00:00", "2024-01-01 00:00:00Z", "2024-01-01T24:00:00Z", "2016-12-31T23:59:60Z"],
    ),
    "time": (["12:00:00Z", "00:00:00.5-23:59"], ["12:00:00", "12:60:00Z", "12:00:00+24:00", "12:00:00.Z"]),
    "duration": (
        ["P1Y2M3DT4H5M6S", "PT36H", "P2W", "P0D", "PT1M30S"],
        ["P", "PT", "P1YT", "P1W2D", "P1S", "P2D1Y"],
    ),
    "email": (
        ["jane.doe+tag@mail.example.co", "o'n@a-b.c"],
        ["jane", ".a@b.c", "a..b@c.d", "a@-b.c", "a b@c.d"],
    ),
    "idn-email": (["jane@example.com"], ["jane"]),
    "hostname": (
        ["localhost", "a", "1-2.a--b.Example.com", ".".join([LABEL] * 4)[:253]],
        ["", "-a", "a-", "a..b", "a_b", "xn--X", LABEL + "a", ".".join([LABEL] * 4)[:254]],
    ),
    "idn-hostname": (["example.com"], ["ab--c"]),
    "ipv4": (["0.0.0.0", "255.249.199.10"], ["256.1.1.1", "1.1.1", "01.1.1.1", "1.1.1.1.1"]),
    "ipv6": (
        ["::", "2001:DB8::ff00:42:8329", "::ffff:192.0.2.1"],
        [":::", "12345::", "fe80::1%eth0", "1::2::3"],
    ),
    "uri": (
        [
            "https://u:p@example.com:80/a//b;c?d=%20/?#e",
            "urn:isbn:1",
            "file:///a",
            "ldap://[::1]/c",
            "mailto:a@b.c",
        ],
        ["", "example.com", "//a", "http://a b", "http://a/%2", "http://a:b", "http://é", "a:#b#c"],
    ),
    "uri-reference": (["", "/", "../a:b", "//a/b", "#c", "?d", "/a:b", "a:b"], [" a", "\\a", "1:b", "#a#b"]),
    "iri": (["http://ƒøø.ßår/?∂=π#😀"], ["/é", "http://a b"]),
    "iri-reference": (["é", "//ƒ/ø"], ["\\é"]),
    "uri-template": (["http://a.b/{c}/{+d.e}{?f*,g:3}", ""], ["{", "{}", "{a:0}", "a b"]),
    "json-pointer": (["", "/", '/a~0b/~1/"\n'], ["a", "/~", "/~2"]),
    "relative-json-pointer": (["0", "1/a", "2#", "10/0"], ["", "/a", "01", "-1", "0##"]),
    "regex": (
        ["^/api/(.*)$", r"^\s*(it|test)\(['\d]+?(?:[^a-z_-]{2,15})"],
        ["[", "(", "a**", "[z-a]", "a{3,2}", "\\"],
    ),
    "uuid": (["123e4567-E89B-12d3-a456-426614174000"], ["123e4567e89b12d3a456426614174000"]),
}


def conforms(text, name):
    if name.startswith("iri"):  # RFC 3987 maps one to a URI, for which there is a checker.
        text, name = "".join(c if c.isascii() else urllib.parse.quote(c) for c in text), "u" + name[1:]
    assert name in CHECKER.checkers
    return CHECKER.conforms(text, name)


def matches(name, texts):
    return ask([{"format": name, "texts": texts}])[0]["matches"]


@pytest.mark.parametrize("name", FORMATS)
def test_a_format_takes_usual_values_and_gives_only_valid_ones(name):
    valid, invalid = FORMATS[name]
    (answer,) = ask(
        [{"format": name, "json": True, "texts": [*map(spelled, valid + invalid)], "samples": 300}]
    )
    assert [text for text, match in zip(valid + invalid, answer["matches"], strict=True) if match] == valid
    assert len(answer["samples"]) >= 30
    for text in (*valid, *map(unspelled, answer["samples"])):
        assert conforms(text, name), text


def test_dates_follow_the_calendar():
    leap_days = [f"{year:04}-02-29" for year in range(10000)]
    assert matches("date", leap_days) == [year > 0 and calendar.isleap(year) for year in range(10000)]
    days = [
        f"{year}-{month:02}-{day:02}" for year in (2023, 2024) for month in range(14) for day in range(33)
    ]
    assert matches("date", days) == [conforms(day, "date") for day in days]


def test_every_shape_of_ipv6_address_is_judged_as_python_does():
    def is_address(text):
        try:
            return bool(ipaddress.IPv6Address(text).version)
        except ValueError:
            return False

    shapes = [
        ":".join(groups) for count in range(1, 10) for groups in itertools.product(("a", ""), repeat=count)
    ]
    texts = [shape + end for shape in shapes for end in ("", ":1.2.3.4")]
    assert matches("ipv6", texts) == [is_address(text) for text in texts]


def test_other_names_are_unknown():
    assert all(
        "error" in answer for answer in ask([{"format": name} for name in ("int32", "URI", "dat", "")])
    )
