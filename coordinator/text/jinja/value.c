#include "coordinator/text/jinja/value.h"

#include <stdlib.h>

#include "common/base/utf8.h"
#include "coordinator/util/json.h"
#include "coordinator/util/json_number.h"

static pl_value list_from_json(pl_sandbox *s, const json_t *array) {
    pl_value_list list = pl_value_reserve(s, json_array_size(array));
    for (; list.count < json_array_size(array); list.count++)
        list.items[list.count] = pl_value_from_json(s, json_array_get(array, list.count));
    return pl_value_sequence(s, PL_VALUE_LIST, list);
}

static pl_value dict_from_json(pl_sandbox *s, json_t *object) {
    pl_value_dict dict = {.pairs = pl_sandbox_take(s, json_object_size(object), sizeof(pl_value_pair))};
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        pl_slice key = {json_object_iter_key(at), json_object_iter_key_len(at)};
        pl_value value = pl_value_from_json(s, json_object_iter_value(at));
        dict.pairs[dict.count++] = (pl_value_pair){pl_value_string(key), value};
    }
    return (pl_value){.kind = PL_VALUE_DICT, .dict = dict};
}

pl_value pl_value_from_json(pl_sandbox *s, const json_t *json) {
    if (json_is_string(json)) return pl_value_string(pl_slice_of_json(json));
    if (json_is_integer(json)) return pl_value_integer(json_integer_value(json));
    if (pl_json_is_wide_integer(json))
        return (pl_value){.kind = PL_VALUE_WIDE_INTEGER, .text = pl_slice_of(pl_json_wide_text(json))};
    double real = 0;
    if (pl_json_real(json, &real)) return pl_value_float(real);
    if (json_is_boolean(json)) return pl_value_boolean(json_is_true(json));
    if (!json_is_array(json) && !json_is_object(json)) return pl_value_none();
    pl_sandbox_enter(s);
    pl_value v = json_is_array(json) ? list_from_json(s, json) : dict_from_json(s, (json_t *)json);
    pl_sandbox_leave(s);
    return v;
}

pl_value_list pl_value_reserve(pl_sandbox *s, size_t capacity) {
    return (pl_value_list){.items = pl_sandbox_take(s, capacity, sizeof(pl_value))};
}

pl_value pl_value_sequence(pl_sandbox *s, pl_value_kind kind, pl_value_list list) {
    if (kind != PL_VALUE_GENERATOR) return (pl_value){.kind = kind, .list = list};
    pl_value_list *remaining = pl_sandbox_take(s, 1, sizeof *remaining);
    *remaining = list;
    return (pl_value){.kind = kind, .remaining = remaining};
}

void pl_value_reject(pl_sandbox *s, pl_value v, const char *wanted) {
    static const char *const names[] = {
        [PL_VALUE_ABSENT] = "a missing argument",
        [PL_VALUE_NONE] = "none",
        [PL_VALUE_BOOLEAN] = "a boolean",
        [PL_VALUE_INTEGER] = "an integer",
        [PL_VALUE_FLOAT] = "a float",
        [PL_VALUE_WIDE_INTEGER] = "an integer of over 64 bits",
        [PL_VALUE_STRING] = "a string",
        [PL_VALUE_LIST] = "a list",
        [PL_VALUE_TUPLE] = "a tuple",
        [PL_VALUE_RANGE] = "a range",
        [PL_VALUE_VIEW] = "a view of a dict",
        [PL_VALUE_GENERATOR] = "a generator",
        [PL_VALUE_DICT] = "a dict",
        [PL_VALUE_NAMESPACE] = "a namespace",
        [PL_VALUE_LOOP] = "a loop",
        [PL_VALUE_MACRO] = "a macro",
        [PL_VALUE_FUNCTION] = "a function",
    };
    if (v.kind != PL_VALUE_UNDEFINED) pl_sandbox_fail(s, "%s is needed, not %s", wanted, names[v.kind]);
    if (v.text.size == 0) pl_sandbox_fail(s, "%s is needed, not an item that does not exist", wanted);
    pl_sandbox_fail(s, "'%.*s' is undefined", PL_EXCERPT(v.text));
}

pl_slice pl_value_need_string(pl_sandbox *s, pl_value v) {
    if (v.kind != PL_VALUE_STRING) pl_value_reject(s, v, "a string");
    return v.text;
}

int64_t pl_value_need_integer(pl_sandbox *s, pl_value v) {
    if (!pl_value_is_whole(v)) pl_value_reject(s, v, "an integer");
    return v.integer;
}

void pl_value_need_hashable(pl_sandbox *s, pl_value v) {
    if (v.kind == PL_VALUE_LIST || v.kind == PL_VALUE_DICT) pl_value_reject(s, v, "a key");
}

bool pl_value_truth(pl_value v) {
    if (pl_value_is_number(v)) return pl_value_real(v) != 0;
    if (pl_value_is_indexed(v) || v.kind == PL_VALUE_VIEW) return v.list.count > 0;
    if (v.kind == PL_VALUE_STRING) return v.text.size > 0;
    if (v.kind == PL_VALUE_DICT) return v.dict.count > 0;
    return pl_value_is_given(v) && v.kind != PL_VALUE_UNDEFINED;
}

/* How many items at the start of the two are equal. */
static size_t common_start(pl_sandbox *s, pl_value_list a, pl_value_list b) {
    pl_sandbox_enter(s);
    size_t at = 0;
    while (at < a.count && at < b.count && pl_value_equal(s, a.items[at], b.items[at])) at++;
    pl_sandbox_leave(s);
    return at;
}

static bool dicts_equal(pl_sandbox *s, pl_value_dict a, pl_value_dict b) {
    pl_sandbox_enter(s);
    bool equal = a.count == b.count;
    for (size_t i = 0; equal && i < a.count; i++) {
        const pl_value *other = pl_value_find(s, b, a.pairs[i].key);
        equal = other && pl_value_equal(s, a.pairs[i].value, *other);
    }
    pl_sandbox_leave(s);
    return equal;
}

static bool is_any_number(pl_value v) {
    return pl_value_is_number(v) || v.kind == PL_VALUE_WIDE_INTEGER;
}

/* Whether the two are numbers, of which at least one is a wide integer. */
static bool is_wide_comparison(pl_value a, pl_value b) {
    return is_any_number(a) && is_any_number(b) && !(pl_value_is_number(a) && pl_value_is_number(b));
}

static double nearest_real(pl_value number) {
    return number.kind == PL_VALUE_WIDE_INTEGER ? strtod(number.text.data, NULL) : pl_value_real(number);
}

/* Exact between integers. Against a float, a wide integer counts as the float nearest to it. */
static bool wide_less(pl_value a, pl_value b) {
    if (a.kind == PL_VALUE_FLOAT || b.kind == PL_VALUE_FLOAT) return nearest_real(a) < nearest_real(b);
    if (pl_value_is_whole(a)) return b.text.data[0] != '-';
    bool negative = a.text.data[0] == '-';
    if (pl_value_is_whole(b) || negative != (b.text.data[0] == '-')) return negative;
    pl_slice low = negative ? b.text : a.text, high = negative ? a.text : b.text;
    return low.size != high.size ? low.size < high.size : strcmp(low.data, high.data) < 0;
}

bool pl_value_equal(pl_sandbox *s, pl_value a, pl_value b) {
    pl_sandbox_spend(s, 1);
    if (is_wide_comparison(a, b))
        return nearest_real(a) == nearest_real(b) && !wide_less(a, b) && !wide_less(b, a);
    if (pl_value_is_whole(a) && pl_value_is_whole(b)) return a.integer == b.integer;
    if (pl_value_is_number(a) && pl_value_is_number(b)) return pl_value_real(a) == pl_value_real(b);
    if (a.kind != b.kind) return false;
    if (pl_value_is_indexed(a))
        return a.list.count == b.list.count && common_start(s, a.list, b.list) == a.list.count;
    switch (a.kind) {
    case PL_VALUE_UNDEFINED:
    case PL_VALUE_NONE: return true;
    case PL_VALUE_STRING:
        if (a.text.size == b.text.size) pl_sandbox_spend_on(s, a.text);
        return pl_slice_equal(a.text, b.text);
    case PL_VALUE_DICT: return dicts_equal(s, a.dict, b.dict);
    case PL_VALUE_NAMESPACE: return a.attributes == b.attributes;
    default: pl_value_reject(s, a, "plain data to compare");
    }
}

bool pl_value_less(pl_sandbox *s, pl_value a, pl_value b) {
    pl_sandbox_spend(s, 1);
    if (is_wide_comparison(a, b)) return wide_less(a, b);
    if (pl_value_is_whole(a) && pl_value_is_whole(b)) return a.integer < b.integer;
    if (pl_value_is_number(a) && pl_value_is_number(b)) return pl_value_real(a) < pl_value_real(b);
    if (a.kind != b.kind)
        pl_value_reject(s, a.kind == PL_VALUE_UNDEFINED ? a : b, "a value of the same type");
    if (a.kind == PL_VALUE_STRING) {
        pl_slice shorter = a.text.size < b.text.size ? a.text : b.text;
        pl_sandbox_spend_on(s, shorter);
        int order = memcmp(a.text.data, b.text.data, shorter.size);
        return order ? order < 0 : a.text.size < b.text.size;
    }
    if (a.kind != PL_VALUE_LIST && a.kind != PL_VALUE_TUPLE) pl_value_reject(s, a, "a value with an order");
    size_t at = common_start(s, a.list, b.list);
    if (at == a.list.count || at == b.list.count) return a.list.count < b.list.count;
    pl_sandbox_enter(s);
    bool less = pl_value_less(s, a.list.items[at], b.list.items[at]);
    pl_sandbox_leave(s);
    return less;
}

size_t pl_value_length(pl_sandbox *s, pl_value v) {
    if (v.kind == PL_VALUE_UNDEFINED) return 0;
    if (v.kind == PL_VALUE_DICT) return v.dict.count;
    if (pl_value_is_indexed(v) || v.kind == PL_VALUE_VIEW) return v.list.count;
    if (v.kind != PL_VALUE_STRING) pl_value_reject(s, v, "a value with a length");
    pl_sandbox_spend_on(s, v.text);
    return pl_utf8_count(v.text);
}

bool pl_value_is_iterable(pl_value v) {
    return pl_value_is_indexed(v) || v.kind == PL_VALUE_UNDEFINED || v.kind == PL_VALUE_STRING ||
           v.kind == PL_VALUE_VIEW || v.kind == PL_VALUE_GENERATOR || v.kind == PL_VALUE_DICT;
}

pl_value_list pl_value_iterate(pl_sandbox *s, pl_value v) {
    if (!pl_value_is_iterable(v)) pl_value_reject(s, v, "a sequence");
    if (pl_value_is_indexed(v) || v.kind == PL_VALUE_VIEW) return v.list;
    if (v.kind == PL_VALUE_GENERATOR) {
        pl_value_list rest = *v.remaining;
        v.remaining->count = 0;
        return rest;
    }
    size_t count = pl_value_length(s, v);
    pl_value_list list = pl_value_reserve(s, count);
    for (size_t at = 0; list.count < count; list.count++) {
        if (v.kind == PL_VALUE_DICT) {
            list.items[list.count] = v.dict.pairs[list.count].key;
            continue;
        }
        size_t start = at;
        pl_utf8_next(v.text, &at);
        list.items[list.count] = pl_value_string(pl_slice_between(v.text, start, at));
    }
    return list;
}

pl_value *pl_value_find(pl_sandbox *s, pl_value_dict dict, pl_value key) {
    for (size_t i = 0; i < dict.count; i++)
        if (pl_value_equal(s, dict.pairs[i].key, key)) return &dict.pairs[i].value;
    return NULL;
}

void pl_value_put(pl_sandbox *s, pl_value_dict *dict, pl_value key, pl_value value) {
    pl_value_need_hashable(s, key);
    pl_value *known = pl_value_find(s, *dict, key);
    if (known)
        *known = value;
    else
        dict->pairs[dict->count++] = (pl_value_pair){key, value};
}

pl_value_list pl_value_tuples(pl_sandbox *s, pl_value_dict dict) {
    pl_value_list list = pl_value_reserve(s, dict.count);
    for (size_t i = 0; i < dict.count; i++) {
        pl_value_list tuple = pl_value_reserve(s, 2);
        tuple.items[tuple.count++] = dict.pairs[i].key;
        tuple.items[tuple.count++] = dict.pairs[i].value;
        list.items[list.count++] = pl_value_sequence(s, PL_VALUE_TUPLE, tuple);
    }
    return list;
}

/* A merge sort, since qsort is not stable and may hold memory while a comparison fails. */
pl_value_dict pl_value_sort(pl_sandbox *s, pl_value_dict dict, bool reverse) {
    size_t count = dict.count;
    pl_value_pair *from = pl_sandbox_take(s, count, sizeof *from);
    pl_value_pair *to = pl_sandbox_take(s, count, sizeof *to);
    for (size_t i = 0; i < count; i++) from[i] = dict.pairs[i];
    for (size_t width = 1; width < count; width *= 2) {
        for (size_t out = 0; out < count;) {
            size_t left = out, middle = PL_MIN(out + width, count);
            size_t right = middle, end = PL_MIN(middle + width, count);
            while (out < end) {
                bool right_first = left == middle;
                if (left < middle && right < end)
                    right_first =
                        pl_value_less(s, from[reverse ? left : right].key, from[reverse ? right : left].key);
                to[out++] = from[right_first ? right++ : left++];
            }
        }
        pl_value_pair *merged = to;
        to = from;
        from = merged;
    }
    return (pl_value_dict){from, count};
}
