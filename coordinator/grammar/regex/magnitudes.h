/* magnitudes.h: the texts of the numbers between two bounds, without a sign. */
#pragma once

#include "coordinator/grammar/regex/decimal.h"
#include "coordinator/grammar/terms.h"

/* Every text is of a number under 10^308, so that a double holds it and json.loads reads it. */
enum { PL_MOST_WHOLE_DIGITS = 308 };
/* This is far more than a double holds. Without a bound, a small model may write zeros until max_tokens. */
enum { PL_MOST_PLACES = 40 };

/* Both are included, and neither is negative. */
typedef struct {
    pl_decimal least, most;
} pl_magnitudes;

static inline bool pl_magnitudes_are_empty(const pl_magnitudes *m) {
    return pl_decimal_compare(&m->least, &m->most) > 0;
}

pl_term pl_integer_texts(pl_terms *t, const pl_magnitudes *m);  /* 12 */
pl_term pl_decimal_texts(pl_terms *t, const pl_magnitudes *m);  /* 12 or 12.50 */
pl_term pl_exponent_texts(pl_terms *t, const pl_magnitudes *m); /* 1.25e+01, whose first digit is not 0 */

/* From `least` to `most` digits of any value, */
static inline pl_term pl_any_digits(pl_terms *t, uint32_t least, uint32_t most) {
    return pl_term_repeat(t, pl_term_range(t, '0', '9'), least, most);
}

/* and a point followed by digits from 0 to `last`, or else nothing. */
static inline pl_term pl_optional_fraction(pl_terms *t, char last) {
    pl_term digits = pl_term_repeat(t, pl_term_range(t, '0', (uint8_t)last), 1, PL_MOST_PLACES);
    return pl_term_optional(t, PL_SEQUENCE(t, pl_term_literal(t, "."), digits));
}
