#include "coordinator/text/jinja/operators.h"

#include <math.h>

#include "common/base/size.h"
#include "common/base/utf8.h"
#include "coordinator/text/jinja/builtins.h"
#include "coordinator/text/jinja/loop.h"
#include "coordinator/text/jinja/print.h"
#include "coordinator/text/jinja/strings.h"

/* Returns whether the result overflowed, as the compiler's built-in functions do. */
static bool power_overflows(int64_t base, int64_t exponent, int64_t *result) {
    for (*result = 1; exponent > 0; exponent /= 2) {
        if (exponent % 2 && __builtin_mul_overflow(*result, base, result)) return true;
        if (exponent > 1 && __builtin_mul_overflow(base, base, &base)) return true;
    }
    return false;
}

/* Python rounds a quotient down, so a remainder has the sign of the divisor. */
static bool division_overflows(pl_operator op, int64_t a, int64_t b, int64_t *result) {
    if (b == -1) return __builtin_mul_overflow(a, op == PL_OPERATOR_REMAINDER ? 0 : -1, result);
    bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
    *result = op == PL_OPERATOR_REMAINDER ? a % b + (rounded_up ? b : 0) : a / b - rounded_up;
    return false;
}

static bool integers_overflow(pl_operator op, int64_t a, int64_t b, int64_t *result) {
    switch (op) {
    case PL_OPERATOR_ADD: return __builtin_add_overflow(a, b, result);
    case PL_OPERATOR_SUBTRACT: return __builtin_sub_overflow(a, b, result);
    case PL_OPERATOR_MULTIPLY: return __builtin_mul_overflow(a, b, result);
    case PL_OPERATOR_POWER: return power_overflows(a, b, result);
    default: return division_overflows(op, a, b, result);
    }
}

static double on_floats(pl_operator op, double a, double b) {
    switch (op) {
    case PL_OPERATOR_ADD: return a + b;
    case PL_OPERATOR_SUBTRACT: return a - b;
    case PL_OPERATOR_MULTIPLY: return a * b;
    case PL_OPERATOR_DIVIDE: return a / b;
    case PL_OPERATOR_POWER: return pow(a, b);
    default: break;
    }
    double remainder = fmod(a, b);
    bool rounded_up = remainder != 0 && (remainder < 0) != (b < 0);
    if (op == PL_OPERATOR_REMAINDER) return copysign(remainder + (rounded_up ? b : 0), b);
    return copysign(round((a - remainder) / b) - rounded_up, a / b);
}

static pl_value on_numbers(pl_sandbox *s, pl_operator op, pl_value a, pl_value b) {
    if (!pl_value_is_number(a) || !pl_value_is_number(b))
        pl_value_reject(s, pl_value_is_number(a) ? b : a, "a number");
    bool divides = op == PL_OPERATOR_DIVIDE || op == PL_OPERATOR_FLOOR_DIVIDE || op == PL_OPERATOR_REMAINDER;
    if (divides && pl_value_real(b) == 0) pl_sandbox_fail(s, "division by zero");
    if (pl_value_is_whole(a) && pl_value_is_whole(b) && op != PL_OPERATOR_DIVIDE &&
        (op != PL_OPERATOR_POWER || b.integer >= 0)) {
        int64_t result = 0;
        if (integers_overflow(op, a.integer, b.integer, &result))
            pl_sandbox_fail(s, "an integer of over 64 bits is not supported");
        return a.trusted && b.trusted ? pl_value_trusted_integer(result) : pl_value_integer(result);
    }
    double result = on_floats(op, pl_value_real(a), pl_value_real(b));
    if (op == PL_OPERATOR_POWER && !isfinite(result)) pl_sandbox_fail(s, "a power has no finite, real value");
    return pl_value_float(result);
}

static bool is_list_or_tuple(pl_value v) {
    return v.kind == PL_VALUE_LIST || v.kind == PL_VALUE_TUPLE;
}

static void extend(pl_value_list *list, pl_value_list more) {
    for (size_t i = 0; i < more.count; i++) list->items[list->count++] = more.items[i];
}

static pl_value add(pl_sandbox *s, pl_value a, pl_value b) {
    if (a.kind == PL_VALUE_STRING) {
        pl_value_need_string(s, b);
        if (a.markup || b.markup) {
            a = pl_value_escape_html(s, a);
            b = pl_value_escape_html(s, b);
        }
        a.text = pl_sandbox_join(s, a.text, b.text);
        return a;
    }
    if (!is_list_or_tuple(a)) return on_numbers(s, PL_OPERATOR_ADD, a, b);
    if (b.kind != a.kind) pl_value_reject(s, b, a.kind == PL_VALUE_LIST ? "a list" : "a tuple");
    pl_value_list both = pl_value_reserve(s, a.list.count + b.list.count);
    extend(&both, a.list);
    extend(&both, b.list);
    return pl_value_sequence(s, a.kind, both);
}

static pl_value multiply(pl_sandbox *s, pl_value a, pl_value b) {
    pl_value repeated = pl_value_is_number(a) ? b : a;
    if (repeated.kind != PL_VALUE_STRING && !is_list_or_tuple(repeated))
        return on_numbers(s, PL_OPERATOR_MULTIPLY, a, b);
    int64_t times = pl_value_need_integer(s, pl_value_is_number(a) ? a : b);
    if (repeated.kind == PL_VALUE_STRING) {
        repeated.text = pl_string_repeat(s, repeated.text, times);
        return repeated;
    }
    size_t count = times > 0 ? pl_mul(repeated.list.count, (size_t)times) : 0;
    pl_value_list list = pl_value_reserve(s, count);
    while (list.count < count) extend(&list, repeated.list);
    return pl_value_sequence(s, repeated.kind, list);
}

static pl_value remainder_or_format(pl_sandbox *s, pl_value a, pl_value b) {
    if (a.kind != PL_VALUE_STRING || a.markup) return on_numbers(s, PL_OPERATOR_REMAINDER, a, b);
    pl_value_list values = b.kind == PL_VALUE_TUPLE ? b.list : (pl_value_list){&b, 1};
    return pl_value_string(pl_string_interpolate(s, a.text, values));
}

static pl_value concatenate(pl_sandbox *s, pl_value a, pl_value b) {
    pl_slice left = pl_value_str(s, a);
    return pl_value_string(pl_sandbox_join(s, left, pl_value_str(s, b)));
}

static bool contains(pl_sandbox *s, pl_value whole, pl_value part) {
    if (whole.kind == PL_VALUE_STRING)
        return pl_string_find(s, whole.text, pl_value_need_string(s, part), false) != SIZE_MAX;
    if (whole.kind == PL_VALUE_DICT) {
        pl_value_need_hashable(s, part);
        return pl_value_find(s, whole.dict, part) != NULL;
    }
    pl_value_list list = pl_value_iterate(s, whole);
    for (size_t i = 0; i < list.count; i++) {
        if (!pl_value_equal(s, list.items[i], part)) continue;
        if (whole.kind == PL_VALUE_GENERATOR)
            *whole.remaining = (pl_value_list){list.items + i + 1, list.count - i - 1};
        return true;
    }
    return false;
}

pl_value pl_value_operate(pl_sandbox *s, pl_operator op, pl_value a, pl_value b) {
    switch (op) {
    case PL_OPERATOR_ADD: return add(s, a, b);
    case PL_OPERATOR_MULTIPLY: return multiply(s, a, b);
    case PL_OPERATOR_REMAINDER: return remainder_or_format(s, a, b);
    case PL_OPERATOR_CONCATENATE: return concatenate(s, a, b);
    case PL_OPERATOR_EQUAL: return pl_value_boolean(pl_value_equal(s, a, b));
    case PL_OPERATOR_UNEQUAL: return pl_value_boolean(!pl_value_equal(s, a, b));
    case PL_OPERATOR_LESS: return pl_value_boolean(pl_value_less(s, a, b));
    case PL_OPERATOR_AT_MOST: return pl_value_boolean(pl_value_less(s, a, b) || pl_value_equal(s, a, b));
    case PL_OPERATOR_GREATER: return pl_value_boolean(pl_value_less(s, b, a));
    case PL_OPERATOR_AT_LEAST: return pl_value_boolean(pl_value_less(s, b, a) || pl_value_equal(s, a, b));
    case PL_OPERATOR_IN: return pl_value_boolean(contains(s, b, a));
    case PL_OPERATOR_NOT_IN: return pl_value_boolean(!contains(s, b, a));
    default: return on_numbers(s, op, a, b);
    }
}

/* Returns the byte offset that lies `count` characters after the offset `from`, or before it if that is
 * negative. */
static size_t skip_characters(pl_slice text, size_t from, int64_t count) {
    for (; count > 0; count--) pl_utf8_next(text, &from);
    for (; count < 0; count++) pl_utf8_previous(text, &from);
    return from;
}

/* These two give an absent value if there is no such thing. */
static pl_value find_item(pl_sandbox *s, pl_value v, pl_value key) {
    if (v.kind == PL_VALUE_UNDEFINED) pl_value_reject(s, v, "a value to look into");
    const pl_value *found = v.kind == PL_VALUE_DICT ? pl_value_find(s, v.dict, key) : NULL;
    if (found) return *found;
    if (!pl_value_is_whole(key) || (v.kind != PL_VALUE_STRING && !pl_value_is_indexed(v)))
        return (pl_value){0};
    int64_t length = (int64_t)pl_value_length(s, v);
    int64_t index = key.integer < 0 ? key.integer + length : key.integer;
    if (index < 0 || index >= length) return (pl_value){0};
    if (v.kind != PL_VALUE_STRING) return v.list.items[index];
    size_t start = skip_characters(v.text, 0, index);
    v.text = pl_slice_between(v.text, start, skip_characters(v.text, start, 1));
    return v;
}

static pl_value find_attribute(pl_sandbox *s, pl_value v, pl_slice name) {
    if (v.kind == PL_VALUE_NAMESPACE) {
        const pl_value *found = pl_value_find(s, *v.attributes, pl_value_string(name));
        return found ? *found : (pl_value){0};
    }
    pl_value method = pl_builtin_method(s, v, name);
    return method.kind == PL_VALUE_ABSENT && v.kind == PL_VALUE_LOOP ? pl_loop_attribute(v.loop, name)
                                                                     : method;
}

pl_value pl_value_attribute(pl_sandbox *s, pl_value v, pl_slice name) {
    pl_value found = find_attribute(s, v, name);
    if (found.kind == PL_VALUE_ABSENT) found = find_item(s, v, pl_value_string(name));
    return found.kind == PL_VALUE_ABSENT ? pl_value_undefined(name) : found;
}

pl_value pl_value_subscript(pl_sandbox *s, pl_value v, pl_value key) {
    pl_slice name = key.kind == PL_VALUE_STRING ? key.text : pl_slice_of("");
    pl_value found = find_item(s, v, key);
    if (found.kind == PL_VALUE_ABSENT && name.size) found = find_attribute(s, v, name);
    return found.kind == PL_VALUE_ABSENT ? pl_value_undefined(name) : found;
}

static pl_value index_or_key(pl_slice part) {
    int64_t index = 0;
    for (size_t i = 0; i < part.size; i++) {
        if (part.data[i] < '0' || part.data[i] > '9' || index > INT32_MAX) return pl_value_string(part);
        index = index * 10 + (part.data[i] - '0');
    }
    return part.size ? pl_value_integer(index) : pl_value_string(part);
}

pl_value pl_value_at_path(pl_sandbox *s, pl_value v, pl_value path, pl_value otherwise) {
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

static int64_t slice_bound(pl_sandbox *s, pl_value bound, int64_t length, int64_t step, bool is_start) {
    int64_t low = step > 0 ? 0 : -1, high = low + length;
    if (!pl_value_is_given(bound)) return is_start == (step > 0) ? low : high;
    int64_t index = pl_value_need_integer(s, bound);
    return index < 0 ? PL_MAX(index + length, low) : PL_MIN(index, high);
}

static pl_slice slice_text(pl_sandbox *s, pl_slice text, int64_t first, int64_t count, int64_t step) {
    size_t at = skip_characters(text, 0, first);
    if (step == 1) return pl_slice_between(text, at, skip_characters(text, at, count));
    size_t start = s->text_end;
    for (int64_t i = 0; i < count; i++) {
        if (i > 0) at = skip_characters(text, at, step);
        pl_sandbox_write(s, pl_slice_between(text, at, skip_characters(text, at, 1)));
    }
    return pl_sandbox_written(s, start);
}

static pl_value_list slice_list(pl_sandbox *s, pl_value_list list, int64_t first, int64_t count,
                                int64_t step) {
    if (step == 1) return (pl_value_list){list.items + first, (size_t)count};
    pl_value_list picked = pl_value_reserve(s, (size_t)count);
    for (int64_t i = 0; i < count; i++) picked.items[picked.count++] = list.items[first + i * step];
    return picked;
}

pl_value pl_value_slice(pl_sandbox *s, pl_value v, pl_value start, pl_value stop, pl_value step) {
    if (v.kind != PL_VALUE_STRING && !pl_value_is_indexed(v)) pl_value_reject(s, v, "a string or a list");
    int64_t stride = pl_value_is_given(step) ? pl_value_need_integer(s, step) : 1;
    if (stride == 0) pl_sandbox_fail(s, "a slice's step is 0");
    int64_t length = (int64_t)pl_value_length(s, v);
    int64_t first = slice_bound(s, start, length, stride, true);
    int64_t distance = slice_bound(s, stop, length, stride, false) - first;
    int64_t count = 0;
    if (stride > 0 ? distance > 0 : distance < 0) count = (distance + (stride > 0 ? -1 : 1)) / stride + 1;
    if (count == 0) first = 0;
    if (v.kind == PL_VALUE_STRING)
        v.text = slice_text(s, v.text, first, count, stride);
    else
        v.list = slice_list(s, v.list, first, count, stride);
    return v;
}
