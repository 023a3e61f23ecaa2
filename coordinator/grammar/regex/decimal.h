/* decimal.h: exact decimal numbers, with a digit for every place that a double's shortest text can have. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Place 0 is the units, and place -1 the tenths. */
enum { PL_TOP_PLACE = 310, PL_BOTTOM_PLACE = -345, PL_PLACES = PL_TOP_PLACE - PL_BOTTOM_PLACE + 1 };

/* Zeroed: 0. */
typedef struct {
    bool negative;
    int high, low;             /* the places of the first and last digits that are not 0; for 0, both are 0 */
    uint8_t digits[PL_PLACES]; /* from the top place down */
} pl_decimal;

static inline unsigned pl_decimal_digit(const pl_decimal *d, int place) {
    return place > d->high || place < d->low ? 0 : d->digits[PL_TOP_PLACE - place];
}

static inline bool pl_decimal_is_zero(const pl_decimal *d) {
    return pl_decimal_digit(d, d->high) == 0;
}

/* 10^place. */
pl_decimal pl_decimal_power(int place);
/* The next two give 10^309 for anything as large, since no double or generated number tells those apart. */
pl_decimal pl_decimal_of_text(const char *text); /* in JSON's syntax, with no digit below the bottom place */
pl_decimal pl_decimal_shortest(double value);    /* the fewest digits that read back as it; not of NaN */
pl_decimal pl_decimal_of_whole(double value);    /* exactly, for a double that has no fraction */

double pl_decimal_to_double(const pl_decimal *d); /* the nearest */
/* The magnitude in units of 10^place, less any fraction. It must be under 10^19. */
uint64_t pl_decimal_units(const pl_decimal *d, int place);

int pl_decimal_compare(const pl_decimal *a, const pl_decimal *b);
void pl_decimal_negate(pl_decimal *d);

/* To the nearest multiple of 10^place, upwards or downwards. The second never leaves it as it was. */
void pl_decimal_round(pl_decimal *d, int place, bool up);
void pl_decimal_step(pl_decimal *d, int place, bool up);
