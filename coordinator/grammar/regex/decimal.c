#include "coordinator/grammar/regex/decimal.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/status.h"

enum { HUGE_PLACE = PL_TOP_PLACE - 1 }; /* The place above it takes a carry. */

static uint8_t *digit_at(pl_decimal *d, int place) {
    PL_ASSERT(place >= PL_BOTTOM_PLACE && place <= PL_TOP_PLACE);
    return &d->digits[PL_TOP_PLACE - place];
}

/* Every digit that is not 0 lies from `high` down to `low`. */
static void find_ends(pl_decimal *d, int high, int low) {
    while (high >= low && *digit_at(d, high) == 0) high--;
    while (low <= high && *digit_at(d, low) == 0) low++;
    bool is_zero = high < low;
    d->high = is_zero ? 0 : high;
    d->low = is_zero ? 0 : low;
    d->negative &= !is_zero;
}

pl_decimal pl_decimal_power(int place) {
    pl_decimal d = {.high = place, .low = place};
    *digit_at(&d, place) = 1;
    return d;
}

static pl_decimal huge(bool negative) {
    pl_decimal d = pl_decimal_power(HUGE_PLACE);
    d.negative = negative;
    return d;
}

pl_decimal pl_decimal_of_text(const char *text) {
    pl_decimal d = {.negative = *text == '-'};
    text += d.negative;
    const char *end = text + strcspn(text, "eE");
    long high = (long)strcspn(text, ".eE") - 1 + (*end ? strtol(end + 1, NULL, 10) : 0);
    if (high >= HUGE_PLACE) return huge(d.negative);
    int place = (int)high;
    for (; text < end; text++)
        if (*text != '.') *digit_at(&d, place--) = (uint8_t)(*text - '0');
    find_ends(&d, (int)high, place + 1);
    return d;
}

pl_decimal pl_decimal_shortest(double value) {
    if (isinf(value)) return huge(value < 0);
    char text[32];
    /* Every text of DBL_DIG digits survives a normal double, so a shorter one shows as zeros at its end. */
    for (int digits = isnormal(value) ? DBL_DIG : 1; digits <= DBL_DECIMAL_DIG; digits++) {
        snprintf(text, sizeof text, "%.*e", digits - 1, value);
        if (strtod(text, NULL) == value) break;
    }
    return pl_decimal_of_text(text);
}

pl_decimal pl_decimal_of_whole(double value) {
    if (isinf(value)) return huge(value < 0);
    char text[DBL_MAX_10_EXP + 4];
    snprintf(text, sizeof text, "%.0f", value);
    return pl_decimal_of_text(text);
}

double pl_decimal_to_double(const pl_decimal *d) {
    char text[PL_PLACES + 16];
    size_t size = 0;
    if (d->negative) text[size++] = '-';
    for (int place = d->high; place >= d->low; place--)
        text[size++] = (char)('0' + pl_decimal_digit(d, place));
    snprintf(text + size, sizeof text - size, "e%d", d->low);
    return strtod(text, NULL);
}

uint64_t pl_decimal_units(const pl_decimal *d, int place) {
    uint64_t units = 0;
    for (int at = d->high; at >= place; at--) units = units * 10 + pl_decimal_digit(d, at);
    return units;
}

int pl_decimal_compare(const pl_decimal *a, const pl_decimal *b) {
    if (a->negative != b->negative) return a->negative ? -1 : 1;
    int order = memcmp(a->digits, b->digits, sizeof a->digits);
    return (a->negative ? -1 : 1) * ((order > 0) - (order < 0));
}

void pl_decimal_negate(pl_decimal *d) {
    d->negative = !d->negative && !pl_decimal_is_zero(d);
}

static void add_to_magnitude(pl_decimal *d, int place, bool grows) {
    int at = place;
    for (; *digit_at(d, at) == (grows ? 9 : 0); at++) *digit_at(d, at) = grows ? 0 : 9;
    *digit_at(d, at) = (uint8_t)(*digit_at(d, at) + (grows ? 1 : -1));
    find_ends(d, PL_MAX(d->high, at), PL_MIN(d->low, place));
}

void pl_decimal_round(pl_decimal *d, int place, bool up) {
    if (d->low >= place || pl_decimal_is_zero(d)) return;
    for (int at = d->low; at < place; at++) *digit_at(d, at) = 0;
    if (up != d->negative)
        add_to_magnitude(d, place, true);
    else
        find_ends(d, d->high, place);
}

void pl_decimal_step(pl_decimal *d, int place, bool up) {
    if (pl_decimal_is_zero(d)) d->negative = !up;
    if (d->low < place && !pl_decimal_is_zero(d))
        pl_decimal_round(d, place, up);
    else
        add_to_magnitude(d, place, up != d->negative);
}
