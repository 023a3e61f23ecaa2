"""jinja2, set up as transformers sets it up for chat templates."""

import datetime
import functools
import json

import jinja2
import jinja2.ext
import jinja2.sandbox


class Generation(jinja2.ext.Extension):
    tags = frozenset({"generation"})

    def parse(self, parser):
        next(parser.stream)
        body = parser.parse_statements(["name:endgeneration"], drop_needle=True)
        return jinja2.nodes.CallBlock(self.call_method("_pass_on"), [], [], body)

    def _pass_on(self, caller):
        return caller()


class RaisedError(Exception):
    """The template called raise_exception."""


def _raise(message):
    raise RaisedError(message)


def _dumps(value, ensure_ascii=False, indent=None, separators=None, sort_keys=False):
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )


_environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
    trim_blocks=True, lstrip_blocks=True, extensions=[Generation, jinja2.ext.loopcontrols]
)
_environment.filters["tojson"] = _dumps
_environment.globals.update(
    raise_exception=_raise, strftime_now=lambda f: datetime.datetime.now().strftime(f)
)
_compile = functools.lru_cache(maxsize=32)(_environment.from_string)


def render(source, variables):
    return _compile(source).render(variables)


def outcome(source, variables):
    """The text, or the exception."""
    try:
        return render(source, variables)
    except Exception as error:
        return error
