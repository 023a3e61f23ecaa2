/* predicates.c: Jinja's tests, which follow `is`. */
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

/* For other values, identity depends on Python's implementation, so it cannot be reproduced. */
static pl_value is_same(pl_sandbox *s, const pl_invocation *c) {
    pl_value other = operand(s, c);
    if (other.kind != PL_VALUE_NONE && other.kind != PL_VALUE_BOOLEAN)
        pl_sandbox_fail(s, "sameas is not supported, except with true, false and none");
    return pl_value_boolean(c->self.kind == other.kind && pl_value_equal(s, c->self, other));
}

static pl_value compares(pl_sandbox *s, const pl_invocation *c) {
    return pl_value_operate(s, (pl_operator)c->variant, c->self, operand(s, c));
}

static pl_value has_remainder(pl_sandbox *s, pl_value dividend, pl_value divisor, int remainder) {
    pl_value left = pl_value_operate(s, PL_OPERATOR_REMAINDER, dividend, divisor);
    return pl_value_boolean(pl_value_equal(s, left, pl_value_integer(remainder)));
}

static pl_value has_parity(pl_sandbox *s, const pl_invocation *c) {
    return has_remainder(s, c->self, pl_value_integer(2), c->variant);
}

static pl_value is_divisible(pl_sandbox *s, const pl_invocation *c) {
    return has_remainder(s, c->self, operand(s, c), 0);
}

const pl_builtin *pl_builtin_test(pl_slice name) {
    static const pl_builtin tests[] = {
        {.name = "defined", .run = has_kind, .parameters = "", .variant = ~KIND(UNDEFINED)},
        {.name = "undefined", .run = has_kind, .parameters = "", .variant = KIND(UNDEFINED)},
        {.name = "none", .run = has_kind, .parameters = "", .variant = KIND(NONE)},
        {.name = "boolean", .run = has_kind, .parameters = "", .variant = KIND(BOOLEAN)},
        {.name = "integer", .run = has_kind, .parameters = "", .variant = KIND(INTEGER) | KIND(WIDE_INTEGER)},
        {.name = "float", .run = has_kind, .parameters = "", .variant = KIND(FLOAT)},
        {.name = "number",
         .run = has_kind,
         .parameters = "",
         .variant = KIND(BOOLEAN) | KIND(INTEGER) | KIND(WIDE_INTEGER) | KIND(FLOAT)},
        {.name = "string", .run = has_kind, .parameters = "", .variant = KIND(STRING)},
        {.name = "mapping", .run = has_kind, .parameters = "", .variant = KIND(DICT)},
        {.name = "sequence",
         .run = has_kind,
         .parameters = "",
         .variant = KIND(UNDEFINED) | KIND(STRING) | KIND(LIST) | KIND(TUPLE) | KIND(RANGE) | KIND(DICT)},
        {.name = "callable",
         .run = has_kind,
         .parameters = "",
         .variant = KIND(UNDEFINED) | KIND(LOOP) | KIND(MACRO) | KIND(FUNCTION)},
        {.name = "iterable", .run = is_iterable, .parameters = ""},
        {.name = "true", .run = is_constant, .parameters = "", .variant = true},
        {.name = "false", .run = is_constant, .parameters = "", .variant = false},
        {.name = "sameas", .run = is_same, .parameters = "other"},
        {.name = "even", .run = has_parity, .parameters = "", .variant = 0},
        {.name = "odd", .run = has_parity, .parameters = "", .variant = 1},
        {.name = "divisibleby", .run = is_divisible, .parameters = "num"},
        {.name = "in", .run = compares, .parameters = "seq", .variant = PL_OPERATOR_IN},
        {.name = "==", .run = compares, .parameters = "other", .variant = PL_OPERATOR_EQUAL},
        {.name = "eq", .run = compares, .parameters = "other", .variant = PL_OPERATOR_EQUAL},
        {.name = "equalto", .run = compares, .parameters = "other", .variant = PL_OPERATOR_EQUAL},
        {.name = "!=", .run = compares, .parameters = "other", .variant = PL_OPERATOR_UNEQUAL},
        {.name = "ne", .run = compares, .parameters = "other", .variant = PL_OPERATOR_UNEQUAL},
        {.name = "<", .run = compares, .parameters = "other", .variant = PL_OPERATOR_LESS},
        {.name = "lt", .run = compares, .parameters = "other", .variant = PL_OPERATOR_LESS},
        {.name = "lessthan", .run = compares, .parameters = "other", .variant = PL_OPERATOR_LESS},
        {.name = "<=", .run = compares, .parameters = "other", .variant = PL_OPERATOR_AT_MOST},
        {.name = "le", .run = compares, .parameters = "other", .variant = PL_OPERATOR_AT_MOST},
        {.name = ">", .run = compares, .parameters = "other", .variant = PL_OPERATOR_GREATER},
        {.name = "gt", .run = compares, .parameters = "other", .variant = PL_OPERATOR_GREATER},
        {.name = "greaterthan", .run = compares, .parameters = "other", .variant = PL_OPERATOR_GREATER},
        {.name = ">=", .run = compares, .parameters = "other", .variant = PL_OPERATOR_AT_LEAST},
        {.name = "ge", .run = compares, .parameters = "other", .variant = PL_OPERATOR_AT_LEAST},
    };
    return pl_builtin_in(tests, PL_COUNT(tests), name);
}
