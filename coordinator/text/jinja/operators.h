/* operators.h: arithmetic, comparisons, subscripts and slices, as in Python, but on 64-bit integers. */
#pragma once

#include "coordinator/text/jinja/value.h"

typedef enum {
    PL_OPERATOR_ADD,
    PL_OPERATOR_SUBTRACT,
    PL_OPERATOR_MULTIPLY,
    PL_OPERATOR_DIVIDE,
    PL_OPERATOR_FLOOR_DIVIDE,
    PL_OPERATOR_REMAINDER,
    PL_OPERATOR_POWER,
    PL_OPERATOR_CONCATENATE,
    PL_OPERATOR_EQUAL,
    PL_OPERATOR_UNEQUAL,
    PL_OPERATOR_LESS,
    PL_OPERATOR_AT_MOST,
    PL_OPERATOR_GREATER,
    PL_OPERATOR_AT_LEAST,
    PL_OPERATOR_IN,
    PL_OPERATOR_NOT_IN,
} pl_operator;

pl_value pl_value_operate(pl_sandbox *s, pl_operator op, pl_value a, pl_value b);

/* v.name and v[key]. Each falls back on the other, and gives an undefined value if that fails too. */
pl_value pl_value_attribute(pl_sandbox *s, pl_value v, pl_slice name);
pl_value pl_value_subscript(pl_sandbox *s, pl_value v, pl_value key);

/* Follows a filter's `attribute` argument, such as "function.name" or 0, or returns `v` if there is none.
 * `otherwise`, if it is given, replaces whatever is undefined on the way. */
pl_value pl_value_at_path(pl_sandbox *s, pl_value v, pl_value path, pl_value otherwise);

/* Each of `start`, `stop` and `step` may be absent or none. */
pl_value pl_value_slice(pl_sandbox *s, pl_value v, pl_value start, pl_value stop, pl_value step);
