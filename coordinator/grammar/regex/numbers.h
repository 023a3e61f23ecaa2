/* numbers.h: the JSON numbers that meet JSON Schema's numeric keywords, as a term. Each of its texts
 * meets them both for a validator that is exact and for one that rounds to doubles, as Python's does. It
 * lacks some spellings, such as 0.5e1 under a bound, and all numbers from 1e308 on, so it must not be
 * subtracted. Every term is regular, so that two of them can be given to pl_term_both.
 *     pl_numbers n = {.kind = PL_INTEGERS, .minimum = json_object_get(schema, "minimum")};
 *     if (!pl_numbers_term(s, &n, &term, st)) return false; */
#pragma once

#include <jansson.h>

#include "coordinator/grammar/regex/speller.h"

typedef enum {
    PL_ALL_NUMBERS,
    PL_INTEGERS,     /* They have no point or exponent. */
    PL_NON_INTEGERS, /* They keep a fraction even when they are rounded to a double. */
} pl_number_kind;

/* Each value is a number, which may be a wide one (json_number.h), or NULL. Zeroed: any number. */
typedef struct {
    pl_number_kind kind;
    const json_t *minimum, *exclusive_minimum;
    const json_t *maximum, *exclusive_maximum;
    const json_t *const *multiple_of; /* [multiple_count]; the number is a multiple of them all */
    size_t multiple_count;
    const json_t *const *not_multiple_of; /* [not_multiple_count]; and of none of these */
    size_t not_multiple_count;
    bool divides_exactly; /* Multiples are kept even if doubles take them for none, as 19.99 of 0.01. */
} pl_numbers;

/* Fails as PL_INVALID, naming the keyword, if a value is not a number or cannot be enforced. The speller and
 * its terms stay usable after that. Keywords that no number meets are not an error. */
bool pl_numbers_term(pl_speller *s, const pl_numbers *numbers, pl_term *out, pl_status *st);

/* Every text that JSON's syntax allows for a number. This is the one to subtract. */
pl_term pl_any_number_term(pl_speller *s);
