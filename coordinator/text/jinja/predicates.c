/* Jinja's tests, which follow `is`. */
#include "coordinator/text/jinja/builtins.h"
#include "coordinator/text/jinja/operators.h"

#define KIND(name) (1 << PL_VALUE_##name)

static pl_value has_kind(pl_sandbox *s, const pl_invocation *c) {
    (void)s;
    return pl_value_boolean(c->variant & 1 << c->self.kind);
}

static pl_value is_iterable(pl_sandbox *s, const pl_invocation *c) {
    (void)s;
    return pl_value_boolean(pl_value_is_iterable(c->self));
}

static pl_value is_constant(pl_sandbox *s, const pl_invocation *c) {
    (void)s;
    return pl_value_boolean(c->self.kind == PL_VALUE_BOOLEAN && c->self.integer == c->variant);
}

static pl_value operand(pl_sandbox *s, const pl_invocation *c) {
    if (c->args[0].kind == PL_VALUE_ABSENT) pl_sandbox_fail(s, "a test lacks its argument");
    return c->args[0];
}

/* Of other values, which are the same object is Python's own affair. */
static pl_value is_same(pl_sandbox *s, const pl_invocation *c) {
    pl_value other = operand(s, c);
    if (other.kind != PL_VALUE_NONE && other.kind != PL_VALUE_BOOLEAN)
        pl_sandbox_fail(s, "sameas is not supported, except with true, false and none");
    return pl_value_boolean(c->self.kind == other.kind && pl_value_equal(s, c->self, other));
}

static pl_value compares(pl_sandbox *s, const pl_invocation *c) {
    return pl_value_operate(s, (pl_operator)c->variant, c->self, operand(s, c));
}

static pl_value leaves(pl_sandbox *s, pl_value dividend, pl_value divisor, int remainder) {
    pl_value left = pl_value_operate(s, PL_OPERATOR_REMAINDER, dividend, divisor);
    return pl_value_boolean(pl_value_equal(s, left, pl_value_integer(remainder)));
}

static pl_value has_parity(pl_sandbox *s, const pl_invocation *c) {
    return leaves(s, c->self, pl_value_integer(2), c->variant);
}

static pl_value is_divisible(pl_sandbox *s, const pl_invocation *c) {
    return leaves(s, c->self, operand(s, c), 0);
}

const pl_builtin *pl_builtin_test(pl_slice name) {
    static const pl_builtin tests[] = {
        {"defined", has_kind, "", ~KIND(UNDEFINED)},
        {"undefined", has_kind, "", KIND(UNDEFINED)},
        {"none", has_kind, "", KIND(NONE)},
        {"boolean", has_kind, "", KIND(BOOLEAN)},
        {"integer", has_kind, "", KIND(INTEGER) | KIND(WIDE_INTEGER)},
        {"float", has_kind, "", KIND(FLOAT)},
        {"number", has_kind, "", KIND(BOOLEAN) | KIND(INTEGER) | KIND(WIDE_INTEGER) | KIND(FLOAT)},
        {"string", has_kind, "", KIND(STRING)},
        {"mapping", has_kind, "", KIND(DICT)},
        {"sequence", has_kind, "",
         KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(RANGE) | KIND(DICT)},
        {"callable", has_kind, "", KIND(UNDEFINED) | KIND(LOOP) | KIND(MACRO) | KIND(FUNCTION)},
        {"iterable", is_iterable, "", 0},
        {"true", is_constant, "", true},
        {"false", is_constant, "", false},
        {"sameas", is_same, "other", 0},
        {"even", has_parity, "", 0},
        {"odd", has_parity, "", 1},
        {"divisibleby", is_divisible, "num", 0},
        {"in", compares, "seq", PL_OPERATOR_IN},
        {"==", compares, "other", PL_OPERATOR_EQUAL},
        {"eq", compares, "other", PL_OPERATOR_EQUAL},
        {"equalto", compares, "other", PL_OPERATOR_EQUAL},
        {"!=", compares, "other", PL_OPERATOR_UNEQUAL},
        {"ne", compares, "other", PL_OPERATOR_UNEQUAL},
        {"<", compares, "other", PL_OPERATOR_LESS},
        {"lt", compares, "other", PL_OPERATOR_LESS},
        {"lessthan", compares, "other", PL_OPERATOR_LESS},
        {"<=", compares, "other", PL_OPERATOR_AT_MOST},
        {"le", compares, "other", PL_OPERATOR_AT_MOST},
        {">", compares, "other", PL_OPERATOR_GREATER},
        {"gt", compares, "other", PL_OPERATOR_GREATER},
        {"greaterthan", compares, "other", PL_OPERATOR_GREATER},
        {">=", compares, "other", PL_OPERATOR_AT_LEAST},
        {"ge", compares, "other", PL_OPERATOR_AT_LEAST},
    };
    return pl_builtin_in(tests, PL_COUNT(tests), name);
}
