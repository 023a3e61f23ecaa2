/* scalar_filters.c: the filters of single values. */
#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdlib.h>

#include "coordinator/text/jinja/builtins.h"
#include "coordinator/text/jinja/casing.h"
#include "coordinator/text/jinja/operators.h"
#include "coordinator/text/jinja/print.h"
#include "coordinator/text/jinja/strings.h"

static pl_value or_else(pl_value argument, pl_value otherwise) {
    return argument.kind == PL_VALUE_ABSENT ? otherwise : argument;
}

/* A string that is markup if the filtered value was. */
static pl_value rewritten(const pl_invocation *c, pl_slice text) {
    return (pl_value){.kind = PL_VALUE_STRING, .markup = c->self.markup, .text = text};
}

static pl_value fallback(pl_sandbox *s, const pl_invocation *c) {
    (void)s;
    bool lacking =
        c->self.kind == PL_VALUE_UNDEFINED || (pl_value_truth(c->args[1]) && !pl_value_truth(c->self));
    return lacking ? or_else(c->args[0], pl_value_string(pl_slice_of(""))) : c->self;
}

static pl_value string(pl_sandbox *s, const pl_invocation *c) {
    return rewritten(c, pl_value_str(s, c->self));
}

static pl_value safe(pl_sandbox *s, const pl_invocation *c) {
    return (pl_value){.kind = PL_VALUE_STRING, .markup = true, .text = pl_value_str(s, c->self)};
}

static pl_value escape(pl_sandbox *s, const pl_invocation *c) {
    return pl_value_escape_html(s, c->self);
}

static pl_value trim(pl_sandbox *s, const pl_invocation *c) {
    return rewritten(c, pl_string_strip(s, pl_value_str(s, c->self), c->args[0], PL_STRIP_BOTH));
}

static pl_value recase(pl_sandbox *s, const pl_invocation *c) {
    pl_slice text = pl_recase(s, pl_value_str(s, c->self), (pl_casing)c->variant);
    return c->variant == PL_CASE_WORDS ? pl_value_string(text) : rewritten(c, text);
}

static pl_value replace(pl_sandbox *s, const pl_invocation *c) {
    pl_slice text = pl_value_str(s, c->self), from = pl_value_str(s, c->args[0]),
             to = pl_value_str(s, c->args[1]);
    return pl_value_string(pl_string_replace(s, text, from, to, c->args[2]));
}

static pl_value format(pl_sandbox *s, const pl_invocation *c) {
    if (c->named.count) pl_sandbox_fail(s, "format with named arguments is not supported");
    return pl_value_operate(s, PL_OPERATOR_REMAINDER, string(s, c),
                            pl_value_sequence(s, PL_VALUE_TUPLE, c->positional));
}

static pl_slice indentation(pl_sandbox *s, pl_value width) {
    if (width.kind == PL_VALUE_STRING) return width.text;
    return pl_string_repeat(s, pl_slice_of(" "), pl_value_need_integer(s, width));
}

static pl_value indent(pl_sandbox *s, const pl_invocation *c) {
    pl_slice prefix = indentation(s, or_else(c->args[0], pl_value_integer(4)));
    pl_slice text = pl_sandbox_join(s, pl_value_need_string(s, c->self), pl_slice_of("\n"));
    pl_value_list lines = pl_string_lines(s, text, false);
    size_t start = s->text_end;
    for (size_t i = 0; i < lines.count; i++) {
        if (i > 0) pl_sandbox_write_text(s, "\n");
        if (i == 0 ? pl_value_truth(c->args[1]) : lines.items[i].text.size || pl_value_truth(c->args[2]))
            pl_sandbox_write(s, prefix);
        pl_sandbox_write(s, lines.items[i].text);
    }
    return rewritten(c, pl_sandbox_written(s, start));
}

/* transformers replaces Jinja's filter with json.dumps, under these parameters. */
static pl_value to_json(pl_sandbox *s, const pl_invocation *c) {
    pl_json_style style = {.ensure_ascii = pl_value_truth(c->args[0]),
                           .indented = pl_value_is_given(c->args[1]),
                           .sort_keys = pl_value_truth(c->args[3]),
                           .key_separator = pl_slice_of(": ")};
    style.item_separator = pl_slice_of(style.indented ? "," : ", ");
    if (style.indented) style.indent = indentation(s, c->args[1]);
    if (pl_value_is_given(c->args[2])) {
        pl_value_list separators = pl_value_iterate(s, c->args[2]);
        if (separators.count != 2) pl_sandbox_fail(s, "tojson needs two separators");
        style.item_separator = pl_value_need_string(s, separators.items[0]);
        style.key_separator = pl_value_need_string(s, separators.items[1]);
    }
    size_t start = s->text_end;
    pl_print_tojson(s, c->self, &style);
    return pl_value_string(pl_sandbox_written(s, start));
}

/* Returns the number that a value is or spells, or none. */
static pl_value as_number(pl_sandbox *s, pl_value v) {
    if (v.kind == PL_VALUE_UNDEFINED) pl_value_reject(s, v, "a number");
    if (v.kind == PL_VALUE_WIDE_INTEGER) return pl_value_float(strtod(v.text.data, NULL));
    if (v.kind != PL_VALUE_STRING) return pl_value_is_number(v) ? v : pl_value_none();
    pl_slice text = pl_string_strip(s, v.text, pl_value_none(), PL_STRIP_BOTH);
    char *digits = pl_sandbox_take(s, text.size + 1, 1), *end = digits, *stop;
    for (size_t i = 0; i < text.size; i++) {
        bool is_separator = text.data[i] == '_' && i > 0 && i + 1 < text.size &&
                            isdigit((unsigned char)text.data[i - 1]) &&
                            isdigit((unsigned char)text.data[i + 1]);
        if (!is_separator) *end++ = text.data[i];
    }
    if (text.size == 0 || strpbrk(digits, "xX("))
        return pl_value_none(); /* strtod reads these, and Python does not */
    errno = 0;
    int64_t integer = strtoll(digits, &stop, 10);
    if (stop == end && errno == 0) return pl_value_integer(integer);
    double real = strtod(digits, &stop);
    return stop == end ? pl_value_float(real) : pl_value_none();
}

static pl_value to_integer(pl_sandbox *s, const pl_invocation *c) {
    if (c->self.kind == PL_VALUE_WIDE_INTEGER) return c->self;
    pl_value number = as_number(s, c->self);
    if (pl_value_is_whole(number)) return pl_value_integer(number.integer);
    if (number.kind == PL_VALUE_NONE || !isfinite(number.real))
        return or_else(c->args[0], pl_value_integer(0));
    if (fabs(number.real) >= 0x1p63) pl_sandbox_fail(s, "an integer of over 64 bits is not supported");
    return pl_value_integer((int64_t)number.real);
}

static pl_value to_float(pl_sandbox *s, const pl_invocation *c) {
    pl_value number = as_number(s, c->self);
    if (number.kind == PL_VALUE_NONE) return or_else(c->args[0], pl_value_float(0));
    return pl_value_float(pl_value_real(number));
}

static pl_value absolute(pl_sandbox *s, const pl_invocation *c) {
    if (!pl_value_is_number(c->self)) pl_value_reject(s, c->self, "a number");
    int sign = signbit(pl_value_real(c->self)) ? -1 : 1;
    return pl_value_operate(s, PL_OPERATOR_MULTIPLY, c->self, pl_value_integer(sign));
}

const pl_builtin *pl_builtin_scalar_filter(pl_slice name) {
    static const pl_builtin filters[] = {
        {.name = "abs", .run = absolute, .parameters = ""},
        {.name = "capitalize", .run = recase, .parameters = "", .variant = PL_CASE_CAPITALIZED},
        {.name = "d", .run = fallback, .parameters = "default_value boolean"},
        {.name = "default", .run = fallback, .parameters = "default_value boolean"},
        {.name = "e", .run = escape, .parameters = ""},
        {.name = "escape", .run = escape, .parameters = ""},
        {.name = "float", .run = to_float, .parameters = "default"},
        {.name = "format", .run = format},
        {.name = "indent", .run = indent, .parameters = "width first blank"},
        {.name = "int", .run = to_integer, .parameters = "default"},
        {.name = "lower", .run = recase, .parameters = "", .variant = PL_CASE_LOWER},
        {.name = "replace", .run = replace, .parameters = "old new count"},
        {.name = "safe", .run = safe, .parameters = ""},
        {.name = "string", .run = string, .parameters = ""},
        {.name = "title", .run = recase, .parameters = "", .variant = PL_CASE_WORDS},
        {.name = "tojson", .run = to_json, .parameters = "ensure_ascii indent separators sort_keys"},
        {.name = "trim", .run = trim, .parameters = "chars"},
        {.name = "upper", .run = recase, .parameters = "", .variant = PL_CASE_UPPER},
    };
    return pl_builtin_in(filters, PL_COUNT(filters), name);
}
