/* builtins.h: what a template can call: filters, tests, methods and global functions. Each is a row in the
 * table of its file. */
#pragma once

#include "coordinator/text/jinja/value.h"

typedef struct {
    pl_value self; /* what is filtered or tested, or whose method this is */
    pl_value_list positional;
    pl_value_dict named;
    const pl_value *args; /* [PL_MAX_PARAMETERS], in the order of the row's parameters */
    int variant;          /* the row's */
} pl_invocation;

#define PL_MAX_PARAMETERS 4

typedef struct pl_builtin {
    const char *name;
    pl_value (*run)(pl_sandbox *s, const pl_invocation *call);
    const char *parameters; /* separated by spaces; NULL to take any, without `args` */
    int variant;            /* tells apart the rows that share a function */
} pl_builtin;

/* The caller fills the call's `self`, `positional` and `named`. */
pl_value pl_builtin_call(pl_sandbox *s, const pl_builtin *builtin, pl_invocation call);

/* Each returns the row with that name, or NULL. */
const pl_builtin *pl_builtin_in(const pl_builtin *table, size_t count, pl_slice name);
const pl_builtin *pl_builtin_filter(pl_slice name); /* any filter, those of the next two tables included */
const pl_builtin *pl_builtin_scalar_filter(pl_slice name);
const pl_builtin *pl_builtin_sequence_filter(pl_slice name);
const pl_builtin *pl_builtin_test(pl_slice name);
const pl_builtin *pl_builtin_global(pl_slice name);

/* Returns a method that is bound to `self`. The result is undefined if the method would change `self`, and
 * absent if there is no such method. */
pl_value pl_builtin_method(pl_sandbox *s, pl_value self, pl_slice name);

/* Returns the index of a word among words that are separated by spaces, or SIZE_MAX. */
size_t pl_word_index(const char *words, pl_slice word);
