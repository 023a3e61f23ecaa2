"""The Jinja interpreter against jinja2: each construct, random templates, and its limits."""

import random
import struct
import unicodedata

import jinja_oracle
import pytest

from tools.text_probe import RefusalError

VARIABLES = {
    "s": "  Héllo, wörld \n",
    "n": 7,
    "x": -2.5,
    "nil": None,
    "xs": [3, 1, 2],
    "words": ["b", "A", "a", "C"],
    "d": {"b": 1, "a": [True, None], "items": "key", "pop": 5},
    "ms": [
        {"role": "user", "content": "Hi <b>", "f": {"name": "z"}},
        {"role": "assistant", "content": 'it\'s "x"\t\\\0\x7f\xa0\u2028😊', "f": {"name": "y"}},
        {"role": "user", "content": ""},
    ],
}

EXPRESSIONS = r"""
1 + 2 * 3 - 4 / 8, 7 // -2, -7 % 3, 2 ** 3 ** 2, 2 ** -1, 7.5 // 2, -7.5 % 2, true + 1, -n|abs, +x, 1_000
1e3, 1 < 2 < 3, 3 > 2 > 2, 1 == 1.0, 'a' <= 'b', [1, 2] < [1, 3], (1,) == [1], d == d, u == u, u != nil
nil or 0 or 'z', 1 and [] and 2, not n, not n == 7, 1 if u else 2 if nil else 3, (1 if u) is defined
'ö' in s, 4 not in xs, 'a' in d, 1 in u, 'a' ~ 1 ~ nil ~ u ~ xs, 'ab' * 2, 2 * [0], xs + [4], 'a' "b"
s[3], s[-3], s[3:7], s[::-1], s[-4:2:-2], s[99:], xs[1:], xs[::-1], xs[-1], xs[9] is defined, xs.0
[[1, 2]].0.1, d.b, d['a'][1], d.zz is defined, d['items'], d.items is callable, d.pop is defined, d['pop']
nil.a is defined, ms, d, (), (1,), {1: 2, 1.0: 3, 'k': {'a': {}}}, [u], 1e16, 1e-5, 0.1 + 0.2, -0.0
123456789.0, '\n\t\x41\u00e9\U0001F60A\101\q\'\\', "}} %} #}", ms|tojson, ms|tojson(indent=2)
ms|tojson(ensure_ascii=true), d|tojson(sort_keys=true, separators=(',', ':'))
{1: [], none: {}, 1.5: (1,)}|tojson(indent='\t'), d|tojson(indent=0), x|tojson, s|trim, s|trim(' \nH')
s|upper, s|lower, s|trim|capitalize, "a-b (c) d'e"|title, nil|trim, u|trim, u|length, u|default('z')
nil|default('z'), nil|d('z', true), 0|default(1, boolean=true), u|default, xs|string, s|replace('l', 'L')
s|replace('l', '', 2), 'ab'|replace('', '-'), 'a\n\nb\n'|indent, 'a\n\nb'|indent(2, true, true), '42'|int
' 4_2.9 '|int, 'x'|int, 'x'|int(3), x|int, nil|int, '0x1'|int, '1e2'|float, n|float, 'x'|float, '<&>\'"'|e
'<'|safe + '<', '<' + '<'|safe|trim, '<'|safe ~ '<', '<'|e|e, ['<'|safe], '%s: %d%%'|format('a', 3)
'%s' % n, '%s %s' % (1, xs), '{} {{{}}}'.format(1, 'b'), '{1}{a}'.format(0, 1, a=2), xs|first, xs|last
s|first, d|first, []|first is defined, xs|reverse|list, s|reverse, d|list, s|list, d|count, xs|sort
words|sort, words|sort(reverse=true), words|sort(false, true), ms|sort(attribute='role')
words|unique|list, xs|min, xs|max, words|max, ms|min(attribute='content'), xs|sum
[[1], [2]]|sum(start=[]), xs|join, words|join(', '), d|dictsort, {'a': 2, 'b': 1}|dictsort(by='value')
d|items|list, u|items|list, ms|join('/', attribute='role'), ms|map(attribute='role')|list
ms|map(attribute='f.name', default='?')|list, words|map('replace', 'a', 'z')|join, xs|select('odd')|list
xs|reject('>', 1)|list, [0, 1]|select|list, nil|select|list, 1 if []|select else 0
ms|selectattr('role', 'equalto', 'user')|list, ms|rejectattr('content')|list
ms|selectattr('f', 'defined')|first
ms|selectattr('role', 'in', ['assistant'])|map(attribute='f')|list|length, n is odd, n is even
n is divisibleby 7, n is divisibleby(2), n is not string, n is number, true is integer, x is float
nil is none, u is undefined, d is mapping, s is iterable, u is iterable, n is iterable, d is sequence
true is boolean, 1 is true, false is false, n is sameas false, nil is sameas none, n is in xs, n is ge 7
s.strip(), s.lstrip(), s.rstrip('\n d'), s.split(), s.split('l'), s.split('l', 1), s.rsplit('l', 1)
s.rsplit(none, 1), s.split(maxsplit=1), ''.split(), ''.split(','), 'a\r\nb\x0bc\n'.splitlines()
'a\nb'.splitlines(true), s.count('l'), s.startswith('  H'), s.endswith(('x', '\n')), s.find('w')
s.rfind('l'), s.find('z'), s.replace('ö', 'o'), '-'.join(words), "it's a-b".title(), 'ΟΔΟΣ Σ İ'.lower()
'ßŉﬁ'.upper(), 'ǆß'.capitalize(), s.title is defined, 'abc'.removeprefix('a'), 'abc'.removesuffix('c')
'abc'.removesuffix('b'), xs.index(1), xs.append is defined, d.get('b'), d.get('z'), d.get('z', 4)
d.keys()|list, d.values()|list, d.items()|list, d.items()|length, range(3)|list, range(5, 0, -2)|list
range(1, 1)|list, range(4)[::-1]|list, dict(a=1), dict(d, b=2), dict([[1, 2]]), strftime_now('%Y')|length
strftime_now('é%%%z'), strftime_now is defined, range(1, *[7, 2])|list
dict(d, **{'b': 2, s: 3}), dict(z=1, **d)
dict.fromkeys(words + words), d.fromkeys('ab', n), dict.fromkeys is defined, range.fromkeys is defined
xs|join(*['-']), ms|tojson(**{'indent': 1}), '{}{}{a}'.format(0, *'x', **{'a': 1}), dict(*u, **{})
""".strip().splitlines()

STATEMENTS = [
    "{% if u %}a{% elif nil %}b{% elif n %}c{% else %}d{% endif %}",
    "{% if u %}{% else %}{% if u %}{% endif %}e{% endif %}",
    "{% for a in xs %}{{ loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first, loop.last }}"
    "{{ loop.length, loop.previtem, loop.nextitem, loop.cycle('x', 'y'), loop.depth }}{% endfor %}",
    "{% for k, v in d.items() if k != 'a' %}{{ k }}={{ v }}{{ ',' if not loop.last }}{% endfor %}",
    "{% for a, (b, c) in [[1, 'xy']] %}{{ c }}{% endfor %}{% for a in u %}{% else %}none{% endfor %}",
    "{% for a in xs %}{% for b in xs %}{% if b == 1 %}{% break %}{% endif %}{{ b }}{% endfor %}"
    "{% if a == 1 %}{% continue %}{% endif %}{{ loop.index }}{% endfor %}",
    "{% for a in xs %}{% break %}{% else %}else{% endfor %}",
    "{% set a = 1 %}{% for b in xs %}{{ a }}{% set a = a + b %}{{ a }}{% endfor %}{{ a }}{{ b }}",
    "{% if n %}{% set a, b = 1, 2 %}{% endif %}{{ a }}{{ b }}{% set n = n + 1 %}{{ n }}",
    "{% set ns = namespace(a='', l=[]) %}"
    "{% for w in words %}{% set ns.a = ns.a + w|lower %}{{ w ~ 'pad' }}"
    "{% set ns.l = ns.l + [w ~ 1] %}{% set ns.new = loop.index %}{% endfor %}"
    "{{ ns.a, ns.l, ns['new'], ns.z }}",
    "{% set ns = namespace(seen=false) %}"
    "{% for a in xs if not ns.seen %}{{ a }}{% set ns.seen = a == 1 %}{% endfor %}",
    "{% set ns = namespace(a=0) %}{% macro keep(v) %}{% set ns.a = [v ~ '!'] %}{% endmacro %}"
    "{% if keep(n) %}{% endif %}{{ [1, 2] ~ 'overwrites' }}{{ ns.a }}",
    "{% macro m(a, b=a ~ '!', c=none) %}[{{ a }} {{ b }} {{ c }} {{ late }}]{% endmacro %}{% set late = 1 %}"
    "{{ m(1) }}{{ m(1, c=3)|upper }}{{ m() }}{% for late in xs %}{{ m(b=2) }}{% endfor %}",
    "{% macro m(a, b, c=3) %}{{ a, b, c }}{% endmacro %}{{ m(*xs[:2]) }}{{ m(1, **{'c': 4, 'b': 5}) }}",
    "{% macro down(k) %}{{ k }}{% if k %}{{ down(k - 1) }}{% endif %}{% endmacro %}{{ down(20) }}",
    "{% set a %} x{{ n }} {% endset %}{% set b | trim | upper %} y {% set c = 1 %}{% endset %}{{ a, b, c }}",
    "{% filter upper | trim %} a{{ s }}{% endfilter %}{% generation %}{{ n }}{% endgeneration %}",
    "{% set g = xs|select %}{{ g|first }}{{ g|list }}{{ g|list }}",
    "{% if u %}{{ n|no_such_filter }}{% endif %}fine",
    "{% raw %}\n{{ a }} {% if %}\n  {% endraw %}\nb {%- raw -%} c {%- endraw -%} d",
    "a\r\n  {% if n %}\r\n b\r{% endif %}\n\n",
]

FAULTS = {
    "{{ u.a }}": "'u' is undefined",
    "a\n\n{{ 'a' + d.content }}": "line 3 .*'content' is undefined",
    "{{ 'a' + xs }}": "a string is needed, not a list",
    "{{ 1 / 0 }}": "division by zero",
    "{{ 1 < 'a' }}": "same type",
    "{{ nil|length }}": "not none",
    "{{ xs|select|length }}": "not a generator",
    "{{ u|tojson }}": "'u' is undefined",
    "{{ xs.append(1) }}": "'append' is undefined",
    "{{ dict(**xs) }}": "a dict to unpack is needed",
    "{{ dict(**{1: 2}) }}": "a string is needed",
    "{{ dict(b=0, **d) }}": "'b' is given twice",
    "{{ range(*n) }}": "a sequence is needed",
    "{{ xs[::0] }}": "step is 0",
    "{{ range(100001) }}": "over 100000",
    "{% for a in nil %}{% endfor %}": "not none",
    "{% set a, b = xs %}": "3 values",
    "{% set d.a = 1 %}": "namespace",
    "{% macro m() %}{% endmacro %}{{ m(1) }}": "does not declare",
    "{{ raise_exception('No ' ~ n) }}": "rejects the conversation: No 7$",
    "{{ raise_exception('a' + 'é' * 999) }}": "rejects the conversation: aéé",
    "{% if n %}": "expected endif",
    "{% endif %}": "out of place",
    "{% break %}": "out of place",
    "{{ 'a }}": "no end",
    "{# a": "no end",
    "{{ n n }}": "expected }}",
    "{{ é$ }}": "out of place",
}

UNSUPPORTED = {
    "{% include 'x' %}": "include",
    "{% macro m() %}{% endmacro %}{% call m() %}{% endcall %}": "call",
    "{% for a in xs recursive %}{% endfor %}": "recursive",
    "{{ s|wordwrap }}": "wordwrap",
    "{% if n %}{{ s|wordwrap }}{% endif %}": "wordwrap",
    "{{ s is lower }}": "lower",
    "{{ s.zfill(3) }}": "zfill",
    "{{ '1'|int(base=2) }}": "base",
    "{{ '%5d' % n }}": "%5d",
    "{{ 2 ** 64 }}": "64 bits",
    "{{ joiner() }}": "joiner",
}

LOOP = "{% for a in range(100000) %}"
EXCESSES = {
    "steps": (LOOP + LOOP + "{% endfor %}{% endfor %}", "too many steps"),
    "scanning": (
        "{% set t = 'a' * 999999 %}" + LOOP + "{% if 'b' in t %}{% endif %}{% endfor %}",
        "too many steps",
    ),
    "comparing": ("{% set a = [0] %}" + "{% set a = [a, a] %}" * 60 + "{{ a == a }}", "too many steps"),
    "output": (LOOP + "eleven byte{% endfor %}", "over 1.0 MiB long"),
    "repeating": ("{{ 'a' * 10 ** 18 }}", "of memory"),
    "list": ("{{ [0] * 10 ** 18 }}", "of memory"),
    "doubling": ("{% set a = 'ab' %}" + "{% set a = a + a %}" * 60, "of memory"),
    "recursion": ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "levels deep"),
    "brackets": ("{{ " + "(" * 50000, "levels deep"),
    "negations": ("{{ " + "not " * 50000, "levels deep"),
    "signs": ("{{ " + "-" * 50000, "levels deep"),
    "blocks": ("{% if n %}" * 20000, "levels deep"),
    "chain": ("{{ n" + "+n" * 50000 + " }}", "levels deep"),
    "data": ("{% set a = 0 %}" + "{% set a = [a] %}" * 500 + "{{ a|tojson }}", "levels deep"),
}


def outcome(probe, source):
    try:
        return probe("render", source=source, variables=VARIABLES)
    except RefusalError as error:
        return error


@pytest.mark.filterwarnings("ignore:invalid escape")
def test_each_construct_renders_as_in_jinja2(probe):
    for source in ["{{ " + expression + " }}" for expression in EXPRESSIONS] + STATEMENTS:
        assert outcome(probe, source) == jinja_oracle.render(source, VARIABLES), source


def test_what_jinja2_refuses_is_refused_with_its_cause(probe):
    for source, cause in FAULTS.items():
        assert isinstance(jinja_oracle.outcome(source, VARIABLES), Exception), source
        with pytest.raises(RefusalError, match=cause) as refusal:
            probe("render", source=source, variables=VARIABLES)
        assert not refusal.value.exhausted


def test_what_is_not_supported_is_named(probe):
    for source, name in UNSUPPORTED.items():
        with pytest.raises(RefusalError, match=f"{name}.*not supported"):
            probe("render", source=source, variables=VARIABLES)


@pytest.mark.parametrize("name", EXCESSES)
def test_a_template_stops_at_a_limit(probe, name):
    source, cause = EXCESSES[name]
    with pytest.raises(RefusalError, match=cause) as refusal:
        probe("render", source=source, variables=VARIABLES)
    assert refusal.value.exhausted


def test_output_may_reach_its_limit_exactly(probe):
    assert probe("render", source="ab{{ 'c' }}", variables={}, limit=3) == "abc"
    with pytest.raises(RefusalError):
        probe("render", source="ab{{ 'c' }}", variables={}, limit=2)


def test_long_loops_take_linear_memory(probe):
    gathered = (
        "{% set ns = namespace(t='') %}" + LOOP + "{% set ns.t = ns.t + 'a' ~ a %}{% endfor %}{{ ns.t }}"
    )
    printed = "{% set t = 'a' * 500 %}" + LOOP + "{% set b = 'b' + t %}{{ b[0] }}{% endfor %}"
    for source in (gathered, printed):
        assert probe("render", source=source, variables={}, limit=8 << 20) == jinja_oracle.render(source, {})


def test_floats_print_as_in_python(probe):
    rng = random.Random(1)
    floats = [struct.unpack("d", struct.pack("Q", rng.randrange(0x7FF << 52)))[0] for _ in range(1000)]
    floats += [2.0**power for power in range(-1074, 1024)] + [10.0**power for power in range(-8, 20)]
    assert probe("render", source="{{ floats }}", variables={"floats": floats}).split() == str(floats).split()


def test_every_character_changes_case_and_prints_as_in_python(probe):
    old = unicodedata.ucd_3_2_0  # so that the age of neither side's tables matters
    characters = [c for c in map(chr, range(0x3000)) if old.category(c) != "Cn"] + list("ﬀﬁﬃﬅﬓ𐐀𐐨")
    source = "{% for c in characters %}{{ [c, c|upper, c|lower, c|trim] }}\n{% endfor %}"
    variables = {"characters": characters}
    ours = probe("render", source=source, variables=variables)
    assert ours.split("\n") == jinja_oracle.render(source, variables).split("\n")


def random_layout(rng, depth=0):
    def space():
        return "".join(
            rng.choices([" ", " ", "\n", "\n", "\t", "\r\n", "\xa0", "a", "{ "], k=rng.randrange(4))
        )

    def tag(kind, inside):
        signs = ["", "", "-", "+"]
        closing = rng.choice(signs[:3]) + "}" if kind == "{" else rng.choice(signs) + kind
        return f"{space()}{{{kind}{rng.choice(signs)} {inside} {closing}}}{space()}"

    parts = []
    for choice in rng.choices(range(4 if depth < 2 else 3), k=rng.randrange(4)):
        if choice == 3:
            parts += [tag("%", "if n"), random_layout(rng, depth + 1), tag("%", "endif")]
        else:
            parts.append(tag(*[("{", "n"), ("#", "note"), ("%", "set a = 1")][choice]))
    return "".join(parts)


def test_random_white_space_is_trimmed_as_in_jinja2(probe):
    rng = random.Random(2)
    for _ in range(500):
        source = random_layout(rng)
        assert outcome(probe, source) == jinja_oracle.render(source, VARIABLES), repr(source)


ATOMS = [*VARIABLES, "u", "0", "1", "2", "true", "''", "'a'", "'role'", "'l'", "(1, 'a')", "[]", "ms[0]"]
FORMS = [
    *(
        f"@ {operator} @"
        for operator in ["+", "-", "*", "/", "//", "~", "==", "!=", "<", ">=", "in", "and", "or"]
    ),
    *(
        f"@|{name}"
        for name in ["length", "first", "last", "list", "string", "trim", "tojson", "int", "abs", "sort"]
    ),
    *(
        f"@|{name}"
        for name in ["max", "sum", "upper", "default(@)", "join(@)", "unique|list", "reverse|list"]
    ),
    *(
        f"(@ is {name})"
        for name in ["defined", "none", "iterable", "sequence", "mapping", "number", "string"]
    ),
    *["(@)", "(@)", "(not @)", "-@", "(@ if @ else @)", "[@, @]", "{'k': @}", "(@)[@]", "(@).role"],
    *[
        "(@).split(@)",
        "(@).get(@)",
        "(@).strip(@)",
        "@|select|list",
        "@|map('string')|list",
        "xs[@:@]",
        "s[@::@]",
    ],
]


def random_expression(rng, depth):
    if depth == 0 or rng.random() < 0.2:
        return rng.choice(ATOMS)
    first, *rest = rng.choice(FORMS).split("@")
    return first + "".join(random_expression(rng, depth - 1) + text for text in rest)


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
def test_random_expressions_have_jinja2s_value_or_fail_with_it(probe):
    rng = random.Random(3)
    rendered = 0
    for _ in range(3000):
        source = "{{ " + random_expression(rng, rng.randint(1, 3)) + " }}"
        ours, theirs = outcome(probe, source), jinja_oracle.outcome(source, VARIABLES)
        assert ours == theirs if isinstance(theirs, str) else isinstance(ours, RefusalError), (source, theirs)
        rendered += isinstance(theirs, str)
    assert rendered > 1000


def test_damaged_templates_render_or_are_refused(probe):
    rng = random.Random(4)
    sources = ["{{ " + expression + " }}" for expression in EXPRESSIONS] + STATEMENTS
    outcomes = set()
    for _ in range(5000):
        source, other = rng.choices(sources, k=2)
        cut, start = rng.randrange(len(source)), rng.randrange(len(other))
        damaged = source[:cut] + other[start : start + rng.randrange(6)] + source[cut + rng.randrange(6) :]
        outcomes.add(type(outcome(probe, damaged)))
    assert outcomes == {str, RefusalError}
