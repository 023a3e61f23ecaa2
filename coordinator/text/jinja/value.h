/* value.h: what a template computes with. Values behave as Python's do, and are passed by copy; what they
 * point to is in the sandbox, the compiled template or the caller's JSON. Strings are always valid UTF-8. */
#pragma once

#include <jansson.h>

#include "coordinator/text/jinja/sandbox.h"

typedef enum {
    PL_VALUE_ABSENT, /* an argument that was not given; templates never see it */
    PL_VALUE_UNDEFINED,
    PL_VALUE_NONE,
    PL_VALUE_BOOLEAN,
    PL_VALUE_INTEGER,
    PL_VALUE_FLOAT,
    PL_VALUE_WIDE_INTEGER, /* of over 64 bits, from JSON: it is printed and compared, but not computed with */
    PL_VALUE_STRING,
    PL_VALUE_LIST,
    PL_VALUE_TUPLE,
    PL_VALUE_RANGE,
    PL_VALUE_VIEW,      /* of a dict: it has a length, but no subscripts */
    PL_VALUE_GENERATOR, /* has no length either, is always true, and gives each item once */
    PL_VALUE_DICT,
    PL_VALUE_NAMESPACE,
    PL_VALUE_LOOP,
    PL_VALUE_MACRO,
    PL_VALUE_FUNCTION,
} pl_value_kind;

typedef struct pl_value pl_value;
typedef struct pl_value_pair pl_value_pair;

typedef struct {
    pl_value *items;
    size_t count;
} pl_value_list;

typedef struct {
    pl_value_pair *pairs; /* in the order in which they were added */
    size_t count;
} pl_value_dict;

struct pl_value {
    pl_value_kind kind;
    bool markup;  /* a string that went through `safe`: text that is added to it with + is escaped */
    bool trusted; /* an integer that the template wrote or counted: its digits are trusted (taint.h) */
    union {
        int64_t integer; /* also of a boolean */
        double real;
        pl_slice text; /* of a string, an undefined name, or a wide integer's digits and then a NUL */
        pl_value_list list;
        pl_value_list *remaining; /* of a generator */
        pl_value_dict dict;
        pl_value_dict *attributes; /* of a namespace */
        struct pl_loop *loop;
        struct {
            const struct pl_syntax *definition;
            struct pl_scope *scope;
        } macro;
        struct {
            const struct pl_builtin *builtin;
            const pl_value *self; /* of a method */
        } function;
    };
};

struct pl_value_pair {
    pl_value key, value;
};

static inline pl_value pl_value_undefined(pl_slice name) {
    return (pl_value){.kind = PL_VALUE_UNDEFINED, .text = name};
}

static inline pl_value pl_value_none(void) {
    return (pl_value){.kind = PL_VALUE_NONE};
}

static inline pl_value pl_value_boolean(bool truth) {
    return (pl_value){.kind = PL_VALUE_BOOLEAN, .integer = truth};
}

static inline pl_value pl_value_integer(int64_t integer) {
    return (pl_value){.kind = PL_VALUE_INTEGER, .integer = integer};
}

static inline pl_value pl_value_trusted_integer(int64_t integer) {
    return (pl_value){.kind = PL_VALUE_INTEGER, .trusted = true, .integer = integer};
}

static inline pl_value pl_value_float(double real) {
    return (pl_value){.kind = PL_VALUE_FLOAT, .real = real};
}

static inline pl_value pl_value_string(pl_slice text) {
    return (pl_value){.kind = PL_VALUE_STRING, .text = text};
}

static inline bool pl_value_is_whole(pl_value v) {
    return v.kind == PL_VALUE_BOOLEAN || v.kind == PL_VALUE_INTEGER;
}

static inline bool pl_value_is_number(pl_value v) {
    return pl_value_is_whole(v) || v.kind == PL_VALUE_FLOAT;
}

static inline double pl_value_real(pl_value number) {
    return number.kind == PL_VALUE_FLOAT ? number.real : (double)number.integer;
}

static inline bool pl_value_is_indexed(pl_value v) {
    return v.kind == PL_VALUE_LIST || v.kind == PL_VALUE_TUPLE || v.kind == PL_VALUE_RANGE;
}

/* Whether an argument is neither left out nor none. */
static inline bool pl_value_is_given(pl_value v) {
    return v.kind != PL_VALUE_ABSENT && v.kind != PL_VALUE_NONE;
}

pl_value pl_value_from_json(pl_sandbox *s, const json_t *json);

/* Returns an empty list with room for `capacity` items. */
pl_value_list pl_value_reserve(pl_sandbox *s, size_t capacity);
/* Wraps a list as a value. `kind` is that of a list, a tuple, a range, a view or a generator. */
pl_value pl_value_sequence(pl_sandbox *s, pl_value_kind kind, pl_value_list list);

/* Fails with "WANTED is needed, not ...", or by naming what is undefined. */
_Noreturn void pl_value_reject(pl_sandbox *s, pl_value v, const char *wanted);
pl_slice pl_value_need_string(pl_sandbox *s, pl_value v);
int64_t pl_value_need_integer(pl_sandbox *s, pl_value v);
void pl_value_need_hashable(pl_sandbox *s, pl_value v);

bool pl_value_truth(pl_value v);
bool pl_value_equal(pl_sandbox *s, pl_value a, pl_value b);
bool pl_value_less(pl_sandbox *s, pl_value a, pl_value b);
size_t pl_value_length(pl_sandbox *s, pl_value v);
bool pl_value_is_iterable(pl_value v);
pl_value_list pl_value_iterate(pl_sandbox *s, pl_value v); /* not to be written to */

pl_value *pl_value_find(pl_sandbox *s, pl_value_dict dict, pl_value key);            /* or NULL */
void pl_value_put(pl_sandbox *s, pl_value_dict *dict, pl_value key, pl_value value); /* there must be room */
pl_value_list pl_value_tuples(pl_sandbox *s, pl_value_dict dict);                    /* (key, value) */

/* Returns a copy that is sorted by key. The sort is stable. */
pl_value_dict pl_value_sort(pl_sandbox *s, pl_value_dict dict, bool reverse);
