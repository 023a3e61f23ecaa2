/* methods.c: the methods of strings, lists, dicts and loops. */
#include "coordinator/text/jinja/builtins.h"
#include "coordinator/text/jinja/casing.h"
#include "coordinator/text/jinja/loop.h"
#include "coordinator/text/jinja/strings.h"

#define STEPS_PER_LOOKUP 8

static pl_value strip(pl_sandbox *s, const pl_invocation *c) {
    return pl_value_string(pl_string_strip(s, c->self.text, c->args[0], (pl_strip_sides)c->variant));
}

static pl_value recase(pl_sandbox *s, const pl_invocation *c) {
    return pl_value_string(pl_recase(s, c->self.text, (pl_casing)c->variant));
}

static pl_value split(pl_sandbox *s, const pl_invocation *c) {
    return pl_value_sequence(s, PL_VALUE_LIST,
                             pl_string_split(s, c->self.text, c->args[0], c->args[1], c->variant));
}

static pl_value split_lines(pl_sandbox *s, const pl_invocation *c) {
    return pl_value_sequence(s, PL_VALUE_LIST, pl_string_lines(s, c->self.text, pl_value_truth(c->args[0])));
}

static bool is_affix(pl_sandbox *s, pl_slice text, pl_value affix, bool at_end) {
    pl_sandbox_spend_on(s, pl_value_need_string(s, affix));
    return at_end ? pl_slice_ends_with(text, affix.text) : pl_slice_starts_with(text, affix.text);
}

static pl_value has_affix(pl_sandbox *s, const pl_invocation *c) {
    pl_value affix = c->args[0];
    pl_value_list choices = affix.kind == PL_VALUE_TUPLE ? affix.list : (pl_value_list){&affix, 1};
    for (size_t i = 0; i < choices.count; i++)
        if (is_affix(s, c->self.text, choices.items[i], c->variant)) return pl_value_boolean(true);
    return pl_value_boolean(false);
}

static pl_value remove_affix(pl_sandbox *s, const pl_invocation *c) {
    size_t size = is_affix(s, c->self.text, c->args[0], c->variant) ? c->args[0].text.size : 0;
    return pl_value_string((pl_slice){c->self.text.data + (c->variant ? 0 : size), c->self.text.size - size});
}

static pl_value replace(pl_sandbox *s, const pl_invocation *c) {
    pl_slice from = pl_value_need_string(s, c->args[0]), to = pl_value_need_string(s, c->args[1]);
    return pl_value_string(pl_string_replace(s, c->self.text, from, to, c->args[2]));
}

static pl_value find(pl_sandbox *s, const pl_invocation *c) {
    size_t found = pl_string_find(s, c->self.text, pl_value_need_string(s, c->args[0]), c->variant);
    if (found == SIZE_MAX) return pl_value_integer(-1);
    return pl_value_integer(
        (int64_t)pl_value_length(s, pl_value_string(pl_slice_between(c->self.text, 0, found))));
}

static pl_value count_parts(pl_sandbox *s, const pl_invocation *c) {
    if (pl_value_need_string(s, c->args[0]).size == 0)
        return pl_value_integer((int64_t)pl_value_length(s, c->self) + 1);
    return pl_value_integer(
        (int64_t)pl_string_split(s, c->self.text, c->args[0], pl_value_none(), false).count - 1);
}

static pl_value join(pl_sandbox *s, const pl_invocation *c) {
    pl_value_list list = pl_value_iterate(s, c->args[0]);
    size_t start = s->text_end;
    for (size_t i = 0; i < list.count; i++) {
        if (i > 0) pl_sandbox_write(s, c->self.text);
        pl_sandbox_write(s, pl_value_need_string(s, list.items[i]));
    }
    return pl_value_string(pl_sandbox_written(s, start));
}

static pl_value format(pl_sandbox *s, const pl_invocation *c) {
    return pl_value_string(pl_string_format(s, c->self.text, c->positional, c->named));
}

static pl_value index_of(pl_sandbox *s, const pl_invocation *c) {
    for (size_t i = 0; i < c->self.list.count; i++)
        if (pl_value_equal(s, c->self.list.items[i], c->args[0])) return pl_value_integer((int64_t)i);
    pl_sandbox_fail(s, "index is given a value that is not in the list");
}

static pl_value get(pl_sandbox *s, const pl_invocation *c) {
    pl_value_need_hashable(s, c->args[0]);
    const pl_value *found = pl_value_find(s, c->self.dict, c->args[0]);
    return found ? *found : pl_value_is_given(c->args[1]) ? c->args[1] : pl_value_none();
}

static pl_value items(pl_sandbox *s, const pl_invocation *c) {
    return pl_value_sequence(s, PL_VALUE_VIEW, pl_value_tuples(s, c->self.dict));
}

static pl_value keys_or_values(pl_sandbox *s, const pl_invocation *c) {
    pl_value_list list = pl_value_reserve(s, c->self.dict.count);
    for (const pl_value_pair *pair = c->self.dict.pairs; list.count < c->self.dict.count; pair++)
        list.items[list.count++] = c->variant ? pair->value : pair->key;
    return pl_value_sequence(s, PL_VALUE_VIEW, list);
}

static pl_value from_keys(pl_sandbox *s, const pl_invocation *c) {
    pl_value_list keys = pl_value_iterate(s, c->args[0]);
    pl_value value = pl_value_is_given(c->args[1]) ? c->args[1] : pl_value_none();
    pl_value_dict made = {.pairs = pl_sandbox_take(s, keys.count, sizeof(pl_value_pair))};
    for (size_t i = 0; i < keys.count; i++) pl_value_put(s, &made, keys.items[i], value);
    return (pl_value){.kind = PL_VALUE_DICT, .dict = made};
}

static pl_value cycle(pl_sandbox *s, const pl_invocation *c) {
    if (c->positional.count == 0) pl_sandbox_fail(s, "cycle has no items");
    return c->positional.items[c->self.loop->index % c->positional.count];
}

static const pl_builtin string_methods[] = {
    {.name = "capitalize", .run = recase, .parameters = "", .variant = PL_CASE_CAPITALIZED},
    {.name = "count", .run = count_parts, .parameters = "sub"},
    {.name = "endswith", .run = has_affix, .parameters = "suffix", .variant = true},
    {.name = "find", .run = find, .parameters = "sub", .variant = false},
    {.name = "format", .run = format},
    {.name = "join", .run = join, .parameters = "iterable"},
    {.name = "lower", .run = recase, .parameters = "", .variant = PL_CASE_LOWER},
    {.name = "lstrip", .run = strip, .parameters = "chars", .variant = PL_STRIP_LEFT},
    {.name = "removeprefix", .run = remove_affix, .parameters = "prefix", .variant = false},
    {.name = "removesuffix", .run = remove_affix, .parameters = "suffix", .variant = true},
    {.name = "replace", .run = replace, .parameters = "old new count"},
    {.name = "rfind", .run = find, .parameters = "sub", .variant = true},
    {.name = "rsplit", .run = split, .parameters = "sep maxsplit", .variant = true},
    {.name = "rstrip", .run = strip, .parameters = "chars", .variant = PL_STRIP_RIGHT},
    {.name = "split", .run = split, .parameters = "sep maxsplit", .variant = false},
    {.name = "splitlines", .run = split_lines, .parameters = "keepends"},
    {.name = "startswith", .run = has_affix, .parameters = "prefix", .variant = false},
    {.name = "strip", .run = strip, .parameters = "chars", .variant = PL_STRIP_BOTH},
    {.name = "title", .run = recase, .parameters = "", .variant = PL_CASE_TITLE},
    {.name = "upper", .run = recase, .parameters = "", .variant = PL_CASE_UPPER},
};
static const pl_builtin list_methods[] = {{.name = "index", .run = index_of, .parameters = "value"}};
static const pl_builtin dict_methods[] = {
    {.name = "fromkeys", .run = from_keys, .parameters = "iterable value"},
    {.name = "get", .run = get, .parameters = "key default"},
    {.name = "items", .run = items, .parameters = ""},
    {.name = "keys", .run = keys_or_values, .parameters = "", .variant = false},
    {.name = "values", .run = keys_or_values, .parameters = "", .variant = true},
};
static const pl_builtin loop_methods[] = {{.name = "cycle", .run = cycle}};

/* Python's other methods are listed by name too, since a template may ask whether an attribute is defined. */
typedef struct {
    pl_value_kind kind;
    const pl_builtin *supported;
    size_t count;
    const char *unsupported, *mutating;
} method_set;

static const method_set method_sets[] = {
    {.kind = PL_VALUE_DICT,
     .supported = dict_methods,
     .count = PL_COUNT(dict_methods),
     .unsupported = "copy",
     .mutating = "clear pop popitem setdefault update"},
    {.kind = PL_VALUE_STRING,
     .supported = string_methods,
     .count = PL_COUNT(string_methods),
     .unsupported = "casefold center encode expandtabs format_map index isalnum isalpha isascii isdecimal "
                    "isdigit isidentifier islower isnumeric isprintable isspace istitle isupper ljust "
                    "maketrans partition rindex rjust rpartition swapcase translate zfill"},
    {.kind = PL_VALUE_LIST,
     .supported = list_methods,
     .count = PL_COUNT(list_methods),
     .unsupported = "copy count"},
    {.kind = PL_VALUE_TUPLE,
     .supported = list_methods,
     .count = PL_COUNT(list_methods),
     .unsupported = "count"},
    {.kind = PL_VALUE_LOOP,
     .supported = loop_methods,
     .count = PL_COUNT(loop_methods),
     .unsupported = "changed"},
};

static pl_value refuse(pl_sandbox *s, const pl_invocation *c) {
    pl_sandbox_fail(s, "the method '%.*s' is not supported%s", PL_EXCERPT(c->self.text),
                    c->self.markup ? " on a string marked safe" : "");
}

static pl_value bound(pl_sandbox *s, const pl_builtin *method, pl_value self) {
    pl_value *kept = pl_sandbox_take(s, 1, sizeof *kept);
    *kept = self;
    return (pl_value){.kind = PL_VALUE_FUNCTION, .function = {method, kept}};
}

pl_value pl_builtin_method(pl_sandbox *s, pl_value self, pl_slice name) {
    static const pl_builtin refusal = {.name = "", .run = refuse};
    pl_sandbox_spend(s, STEPS_PER_LOOKUP);
    /* `dict.fromkeys` is the one class method that a template can reach in transformers. */
    if (self.kind == PL_VALUE_FUNCTION && strcmp(self.function.builtin->name, "dict") == 0 &&
        pl_slice_is(name, "fromkeys"))
        self = (pl_value){.kind = PL_VALUE_DICT};
    for (const method_set *set = method_sets; set < method_sets + PL_COUNT(method_sets); set++) {
        if (set->kind != self.kind) continue;
        const pl_builtin *method = pl_builtin_in(set->supported, set->count, name);
        if (method && !self.markup) return bound(s, method, self);
        if (method || pl_word_index(set->unsupported, name) != SIZE_MAX)
            return bound(s, &refusal,
                         (pl_value){.kind = PL_VALUE_STRING, .markup = self.markup, .text = name});
        if (set->mutating && pl_word_index(set->mutating, name) != SIZE_MAX) return pl_value_undefined(name);
    }
    return (pl_value){0};
}
