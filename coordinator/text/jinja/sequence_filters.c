/* The filters that walk a sequence or a dict. */
#include "coordinator/text/jinja/builtins.h"
#include "coordinator/text/jinja/casing.h"
#include "coordinator/text/jinja/operators.h"
#include "coordinator/text/jinja/print.h"
#include "coordinator/text/jinja/strings.h"

static pl_value index_or_key(pl_slice part) {
    int64_t index = 0;
    for (size_t i = 0; i < part.size; i++) {
        if (part.data[i] < '0' || part.data[i] > '9' || index > INT32_MAX) return pl_value_string(part);
        index = index * 10 + (part.data[i] - '0');
    }
    return part.size ? pl_value_integer(index) : pl_value_string(part);
}

/* Follows an `attribute` argument, such as "function.name" or 0, if one is given. */
static pl_value follow(pl_sandbox *s, pl_value v, pl_value path, pl_value otherwise) {
    if (!pl_value_is_given(path)) return v;
    if (path.kind != PL_VALUE_STRING) return pl_value_subscript(s, v, path);
    for (pl_slice rest = path.text;;) {
        size_t dot = pl_string_find(s, rest, pl_slice_of("."), false);
        v = pl_value_subscript(s, v, index_or_key(pl_slice_between(rest, 0, PL_MIN(dot, rest.size))));
        if (v.kind == PL_VALUE_UNDEFINED && pl_value_is_given(otherwise)) v = otherwise;
        if (dot == SIZE_MAX) return v;
        rest = pl_slice_between(rest, dot + 1, rest.size);
    }
}

/* Each item under the key by which it is compared. */
static pl_value_dict with_keys(pl_sandbox *s, pl_value_list list, pl_value case_sensitive, pl_value path) {
    pl_value_dict keyed = {pl_sandbox_take(s, list.count, sizeof(pl_value_pair)), list.count};
    for (size_t i = 0; i < list.count; i++) {
        pl_value key = follow(s, list.items[i], path, pl_value_none());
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
        pl_print_str(s, follow(s, list.items[i], c->args[1], pl_value_none()));
    }
    return pl_value_string(pl_sandbox_written(s, start));
}

static pl_value sum(pl_sandbox *s, const pl_invocation *c) {
    pl_value total = c->args[1].kind == PL_VALUE_ABSENT ? pl_value_integer(0) : c->args[1];
    pl_value_list list = pl_value_iterate(s, c->self);
    pl_sandbox_spend(s, list.count);
    for (size_t i = 0; i < list.count; i++)
        total = pl_value_operate(s, PL_OPERATOR_ADD, total,
                                 follow(s, list.items[i], c->args[0], pl_value_none()));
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
    /* Jinja wraps each key in a list, so keys that are equal need have no order. */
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

/* map and the selections take anything false, even none, for an empty sequence. */
static pl_value_list items_if_any(pl_sandbox *s, pl_value v) {
    return pl_value_truth(v) ? pl_value_iterate(s, v) : pl_value_reserve(s, 0);
}

static pl_value take_argument(pl_sandbox *s, pl_invocation *call) {
    if (call->positional.count == 0) pl_sandbox_fail(s, "a filter lacks an argument");
    call->positional.count--;
    return *call->positional.items++;
}

/* Calls the filter or test that the first argument names, with the other arguments. */
static pl_value apply(pl_sandbox *s, pl_invocation call, pl_value item, bool is_test) {
    pl_slice name = pl_value_need_string(s, take_argument(s, &call));
    const pl_builtin *builtin = is_test ? pl_builtin_test(name) : pl_builtin_filter(name);
    if (!builtin)
        pl_sandbox_fail(s, "the %s '%.*s' is not supported", is_test ? "test" : "filter", PL_EXCERPT(name));
    call.self = item;
    return pl_builtin_call(s, builtin, call);
}

static pl_value pick_attribute(pl_sandbox *s, const pl_invocation *c) {
    if (!pl_value_is_given(c->args[0])) pl_sandbox_fail(s, "map needs a filter or an attribute");
    return follow(s, c->self, c->args[0], c->args[1]);
}

static pl_value map(pl_sandbox *s, const pl_invocation *c) {
    static const pl_builtin by_attribute = {"map", pick_attribute, "attribute default", 0};
    pl_value_list list = items_if_any(s, c->self), mapped = pl_value_reserve(s, list.count);
    for (size_t i = 0; i < list.count; i++)
        mapped.items[mapped.count++] =
            c->positional.count ? apply(s, *c, list.items[i], false)
                                : pl_builtin_call(s, &by_attribute,
                                                  (pl_invocation){.self = list.items[i], .named = c->named});
    return pl_value_sequence(s, PL_VALUE_GENERATOR, mapped);
}

enum { REJECTS = 1, BY_ATTRIBUTE = 2 };

static pl_value choose(pl_sandbox *s, const pl_invocation *c) {
    pl_invocation test = *c;
    pl_value path = c->variant & BY_ATTRIBUTE ? take_argument(s, &test) : pl_value_none();
    pl_value_list list = items_if_any(s, c->self), kept = pl_value_reserve(s, list.count);
    for (size_t i = 0; i < list.count; i++) {
        pl_value tested = follow(s, list.items[i], path, pl_value_none());
        bool passes = pl_value_truth(test.positional.count ? apply(s, test, tested, true) : tested);
        if (passes == !(c->variant & REJECTS)) kept.items[kept.count++] = list.items[i];
    }
    return pl_value_sequence(s, PL_VALUE_GENERATOR, kept);
}

const pl_builtin *pl_builtin_sequence_filter(pl_slice name) {
    static const pl_builtin filters[] = {
        {"count", length, "", 0},
        {"dictsort", sort_dict, "case_sensitive by reverse", 0},
        {"first", first_or_last, "", 0},
        {"items", items, "", 0},
        {"join", join, "d attribute", 0},
        {"last", first_or_last, "", -1},
        {"length", length, "", 0},
        {"list", to_list, "", 0},
        {"map", map, NULL, 0},
        {"max", extreme, "case_sensitive attribute", PL_OPERATOR_GREATER},
        {"min", extreme, "case_sensitive attribute", PL_OPERATOR_LESS},
        {"reject", choose, NULL, REJECTS},
        {"rejectattr", choose, NULL, REJECTS | BY_ATTRIBUTE},
        {"reverse", reverse, "", 0},
        {"select", choose, NULL, 0},
        {"selectattr", choose, NULL, BY_ATTRIBUTE},
        {"sort", sort, "reverse case_sensitive attribute", 0},
        {"sum", sum, "attribute start", 0},
        {"unique", unique, "case_sensitive attribute", 0},
    };
    return pl_builtin_in(filters, PL_COUNT(filters), name);
}
