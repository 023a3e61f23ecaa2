/* sequence_filters.c: the filters that walk a sequence or a dict. */
#include "coordinator/text/jinja/builtins.h"
#include "coordinator/text/jinja/casing.h"
#include "coordinator/text/jinja/operators.h"
#include "coordinator/text/jinja/print.h"
#include "coordinator/text/jinja/strings.h"

/* Pairs each item with the key by which it is compared. */
static pl_value_dict with_keys(pl_sandbox *s, pl_value_list list, pl_value case_sensitive, pl_value path) {
    pl_value_dict keyed = {pl_sandbox_take(s, list.count, sizeof(pl_value_pair)), list.count};
    for (size_t i = 0; i < list.count; i++) {
        pl_value key = pl_value_at_path(s, list.items[i], path, pl_value_none());
        if (key.kind == PL_VALUE_STRING && !pl_value_truth(case_sensitive))
            key.text = pl_recase(s, key.text, PL_CASE_LOWER);
        keyed.pairs[i] = (pl_value_pair){key, list.items[i]};
    }
    return keyed;
}

static pl_value without_keys(pl_sandbox *s, pl_value_kind kind, pl_value_dict keyed) {
    pl_value_list list = pl_value_reserve(s, keyed.count);
    for (; list.count < keyed.count; list.count++) list.items[list.count] = keyed.pairs[list.count].value;
    return pl_value_sequence(s, kind, list);
}

static pl_value length(pl_sandbox *s, const pl_invocation *c) {
    return pl_value_integer((int64_t)pl_value_length(s, c->self));
}

static pl_value to_list(pl_sandbox *s, const pl_invocation *c) {
    return pl_value_sequence(s, PL_VALUE_LIST, pl_value_iterate(s, c->self));
}

static pl_value first_or_last(pl_sandbox *s, const pl_invocation *c) {
    pl_value index = pl_value_integer(c->variant);
    if (c->self.kind == PL_VALUE_STRING) return pl_value_subscript(s, c->self, index);
    if (c->self.kind == PL_VALUE_GENERATOR && c->variant < 0) pl_value_reject(s, c->self, "a list");
    pl_value list = to_list(s, c);
    if (c->self.kind == PL_VALUE_GENERATOR && list.list.count > 0)
        *c->self.remaining = (pl_value_list){list.list.items + 1, list.list.count - 1};
    return pl_value_subscript(s, list, index);
}

static pl_value reverse(pl_sandbox *s, const pl_invocation *c) {
    pl_value whole = c->self.kind == PL_VALUE_STRING ? c->self : to_list(s, c);
    pl_value reversed = pl_value_slice(s, whole, pl_value_none(), pl_value_none(), pl_value_integer(-1));
    if (c->self.kind == PL_VALUE_STRING || c->self.kind == PL_VALUE_GENERATOR) return reversed;
    return pl_value_sequence(s, PL_VALUE_GENERATOR, reversed.list);
}

static pl_value_list pairs_of(pl_sandbox *s, pl_value dict) {
    if (dict.kind != PL_VALUE_DICT) pl_value_reject(s, dict, "a dict");
    return pl_value_tuples(s, dict.dict);
}

static pl_value items(pl_sandbox *s, const pl_invocation *c) {
    pl_value_list pairs = c->self.kind == PL_VALUE_UNDEFINED ? pl_value_reserve(s, 0) : pairs_of(s, c->self);
    return pl_value_sequence(s, PL_VALUE_GENERATOR, pairs);
}

static pl_value join(pl_sandbox *s, const pl_invocation *c) {
    pl_slice separator = c->args[0].kind == PL_VALUE_ABSENT ? pl_slice_of("") : pl_value_str(s, c->args[0]);
    pl_value_list list = pl_value_iterate(s, c->self);
    size_t start = s->text_end;
    for (size_t i = 0; i < list.count; i++) {
        if (i > 0) pl_sandbox_write(s, separator);
        pl_print_str(s, pl_value_at_path(s, list.items[i], c->args[1], pl_value_none()));
    }
    return pl_value_string(pl_sandbox_written(s, start));
}

static pl_value sum(pl_sandbox *s, const pl_invocation *c) {
    pl_value total = c->args[1].kind == PL_VALUE_ABSENT ? pl_value_integer(0) : c->args[1];
    pl_value_list list = pl_value_iterate(s, c->self);
    pl_sandbox_spend(s, list.count);
    for (size_t i = 0; i < list.count; i++)
        total = pl_value_operate(s, PL_OPERATOR_ADD, total,
                                 pl_value_at_path(s, list.items[i], c->args[0], pl_value_none()));
    return total;
}

static pl_value extreme(pl_sandbox *s, const pl_invocation *c) {
    pl_value_dict keyed = with_keys(s, pl_value_iterate(s, c->self), c->args[0], c->args[1]);
    if (keyed.count == 0) return pl_value_undefined(pl_slice_of(""));
    pl_value_pair best = keyed.pairs[0];
    for (size_t i = 1; i < keyed.count; i++)
        if (pl_value_truth(pl_value_operate(s, (pl_operator)c->variant, keyed.pairs[i].key, best.key)))
            best = keyed.pairs[i];
    return best.value;
}

static pl_value sort(pl_sandbox *s, const pl_invocation *c) {
    if (c->args[2].kind == PL_VALUE_STRING && memchr(c->args[2].text.data, ',', c->args[2].text.size))
        pl_sandbox_fail(s, "sorting by several attributes is not supported");
    pl_value_dict keyed = with_keys(s, pl_value_iterate(s, c->self), c->args[1], c->args[2]);
    /* Jinja wraps each key in a list, so equal keys sort even if their type has no order, as with none. */
    for (size_t i = 0; i < keyed.count; i++) {
        pl_value_list key = pl_value_reserve(s, 1);
        key.items[key.count++] = keyed.pairs[i].key;
        keyed.pairs[i].key = pl_value_sequence(s, PL_VALUE_LIST, key);
    }
    return without_keys(s, PL_VALUE_LIST, pl_value_sort(s, keyed, pl_value_truth(c->args[0])));
}

static pl_value sort_dict(pl_sandbox *s, const pl_invocation *c) {
    size_t by =
        c->args[1].kind == PL_VALUE_ABSENT ? 0 : pl_word_index("key value", pl_value_str(s, c->args[1]));
    if (by == SIZE_MAX) pl_sandbox_fail(s, "dictsort sorts by \"key\" or by \"value\"");
    pl_value_dict keyed = with_keys(s, pairs_of(s, c->self), c->args[0], pl_value_integer((int64_t)by));
    return without_keys(s, PL_VALUE_LIST, pl_value_sort(s, keyed, pl_value_truth(c->args[2])));
}

static pl_value unique(pl_sandbox *s, const pl_invocation *c) {
    pl_value_dict keyed = with_keys(s, pl_value_iterate(s, c->self), c->args[0], c->args[1]);
    pl_value_dict kept = {keyed.pairs, 0};
    for (size_t i = 0; i < keyed.count; i++) {
        pl_value_need_hashable(s, keyed.pairs[i].key);
        if (!pl_value_find(s, kept, keyed.pairs[i].key)) kept.pairs[kept.count++] = keyed.pairs[i];
    }
    return without_keys(s, PL_VALUE_GENERATOR, kept);
}

const pl_builtin *pl_builtin_sequence_filter(pl_slice name) {
    static const pl_builtin filters[] = {
        {.name = "count", .run = length, .parameters = ""},
        {.name = "dictsort", .run = sort_dict, .parameters = "case_sensitive by reverse"},
        {.name = "first", .run = first_or_last, .parameters = "", .variant = 0},
        {.name = "items", .run = items, .parameters = ""},
        {.name = "join", .run = join, .parameters = "d attribute"},
        {.name = "last", .run = first_or_last, .parameters = "", .variant = -1},
        {.name = "length", .run = length, .parameters = ""},
        {.name = "list", .run = to_list, .parameters = ""},
        {.name = "max",
         .run = extreme,
         .parameters = "case_sensitive attribute",
         .variant = PL_OPERATOR_GREATER},
        {.name = "min",
         .run = extreme,
         .parameters = "case_sensitive attribute",
         .variant = PL_OPERATOR_LESS},
        {.name = "reverse", .run = reverse, .parameters = ""},
        {.name = "sort", .run = sort, .parameters = "reverse case_sensitive attribute"},
        {.name = "sum", .run = sum, .parameters = "attribute start"},
        {.name = "unique", .run = unique, .parameters = "case_sensitive attribute"},
    };
    return pl_builtin_in(filters, PL_COUNT(filters), name);
}
