/* multiples.h: keeps the texts of numbers that are, or are not, multiples of another.
 * Python divides in doubles as soon as either number has a point, and so takes 0.07 for no multiple of 0.01.
 * A text is kept only if that arithmetic and the exact one agree on it. */
#pragma once

#include "coordinator/grammar/regex/magnitudes.h"
#include "coordinator/grammar/regex/speller.h"

typedef struct {
    pl_decimal value; /* above 0 */
    bool is_real;     /* It was written with a point or an exponent. */
} pl_divisor;

/* Texts without a sign, whose values are among the magnitudes. */
typedef struct {
    pl_term term;
    const pl_magnitudes *magnitudes;
    bool only_integers;
    bool divides_exactly; /* The exact arithmetic alone decides. */
    uint32_t remainders;  /* that the term tells apart; 0 at first */
} pl_number_texts;

/* These fail as PL_INVALID, naming "multipleOf". */
bool pl_keep_multiples(pl_speller *s, pl_number_texts *texts, const pl_divisor *divisor, pl_status *st);
bool pl_drop_multiples(pl_speller *s, pl_number_texts *texts, const pl_divisor *divisor, pl_status *st);
