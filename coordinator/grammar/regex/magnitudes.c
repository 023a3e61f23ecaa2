/* magnitudes.c: a text is compared with its bounds digit by digit. It is *held* by a bound while it has had
 * just that bound's digits. Once neither holds it, any digits may follow. */
#include "coordinator/grammar/regex/magnitudes.h"

enum {
    /* Python and JavaScript write anything that needs more places than this with an exponent. */
    LAST_BOUND_PLACE = -24,
    LEAST_EXPONENT = -323, /* 1e-324 rounds to 0. */
};

typedef struct {
    pl_terms *terms;
    const pl_decimal *least, *most; /* NULL if it does not hold the text */
    int shift;                      /* The text's place 0 is this place of the bounds. */
    bool has_fraction;
} walk;

static pl_term digit_range(pl_terms *t, unsigned first, unsigned last) {
    return first > last ? PL_NOTHING : pl_term_range(t, (uint8_t)('0' + first), (uint8_t)('0' + last));
}

/* The text from `place` on, if every digit is from 0 to `last`. Place -1 begins with the point. */
static pl_term uniform_from(const walk *w, int place, char last) {
    pl_terms *t = w->terms;
    pl_term digit = pl_term_range(t, '0', (uint8_t)last);
    if (place < -1) return pl_term_repeat(t, digit, 0, (uint32_t)PL_MAX(PL_MOST_PLACES + place + 1, 0));
    return PL_SEQUENCE(t, pl_term_repeat(t, digit, (uint32_t)(place + 1), (uint32_t)(place + 1)),
                       w->has_fraction ? pl_optional_fraction(t, last) : PL_EMPTY_TEXT);
}

static bool has_digits_from(const pl_decimal *d, int place) {
    return d && d->low <= place && !pl_decimal_is_zero(d);
}

/* The text from `place` on, whose first digit is at least `first`. */
static pl_term digits_from(walk w, int place, unsigned first) {
    pl_terms *t = w.terms;
    if (!has_digits_from(w.least, place + w.shift)) w.least = NULL;
    if (!w.least && first == 0 && !has_digits_from(w.most, place + w.shift))
        return uniform_from(&w, place, w.most ? '0' : '9');
    unsigned low = w.least ? pl_decimal_digit(w.least, place + w.shift) : first;
    unsigned high = w.most ? pl_decimal_digit(w.most, place + w.shift) : 9;
    pl_term digits;
    if (w.least && w.most && low == high) {
        digits = PL_SEQUENCE(t, digit_range(t, low, low), digits_from(w, place - 1, 0));
    } else {
        walk at_least = w, at_most = w;
        at_least.most = at_most.least = NULL;
        pl_term lowest = w.least
                             ? PL_SEQUENCE(t, digit_range(t, low, low), digits_from(at_least, place - 1, 0))
                             : PL_NOTHING;
        pl_term highest = w.most
                              ? PL_SEQUENCE(t, digit_range(t, high, high), digits_from(at_most, place - 1, 0))
                              : PL_NOTHING;
        pl_term between = w.most && high == 0
                              ? PL_NOTHING
                              : digit_range(t, low + (w.least != NULL), high - (w.most != NULL));
        digits = PL_ANY_OF(t, lowest, highest, PL_SEQUENCE(t, between, uniform_from(&w, place - 1, '9')));
    }
    if (place == -1) digits = PL_SEQUENCE(t, pl_term_literal(t, "."), digits);
    return place < 0 && !w.least ? pl_term_optional(t, digits) : digits;
}

/* The texts whose first digit is at place `top`. */
static pl_term texts_of_length(pl_terms *t, const pl_magnitudes *m, int top, bool has_fraction) {
    walk w = {.terms = t,
              .least = top == PL_MAX(m->least.high, 0) ? &m->least : NULL,
              .most = top == PL_MAX(m->most.high, 0) ? &m->most : NULL,
              .has_fraction = has_fraction};
    return top < PL_MOST_WHOLE_DIGITS ? digits_from(w, top, top > 0) : PL_NOTHING;
}

static pl_term plain_texts(pl_terms *t, pl_magnitudes m, bool has_fraction) {
    pl_decimal_round(&m.least, has_fraction ? LAST_BOUND_PLACE : 0, true);
    pl_decimal_round(&m.most, has_fraction ? LAST_BOUND_PLACE : 0, false);
    if (pl_magnitudes_are_empty(&m)) return PL_NOTHING;
    int shortest = PL_MAX(m.least.high, 0), longest = PL_MAX(m.most.high, 0);
    if (shortest == longest) return texts_of_length(t, &m, shortest, has_fraction);
    pl_term others = PL_SEQUENCE(
        t, digit_range(t, 1, 9),
        pl_any_digits(t, (uint32_t)shortest + 1, (uint32_t)PL_MIN(longest, PL_MOST_WHOLE_DIGITS) - 1),
        has_fraction ? pl_optional_fraction(t, '9') : PL_EMPTY_TEXT);
    return PL_ANY_OF(t, texts_of_length(t, &m, shortest, has_fraction), others,
                     texts_of_length(t, &m, longest, has_fraction));
}

pl_term pl_integer_texts(pl_terms *t, const pl_magnitudes *m) {
    return plain_texts(t, *m, false);
}

pl_term pl_decimal_texts(pl_terms *t, const pl_magnitudes *m) {
    return plain_texts(t, *m, true);
}

static pl_decimal small_integer(int value) {
    const char text[] = {(char)('0' + value / 100), (char)('0' + value / 10 % 10), (char)('0' + value % 10),
                         '\0'};
    return pl_decimal_of_text(text);
}

/* Python writes at least two digits, and C on Windows three. */
static pl_term exponent_digits(pl_terms *t, int least, int most) {
    if (least > most) return PL_NOTHING;
    pl_magnitudes m = {.least = small_integer(least), .most = small_integer(most)};
    return PL_SEQUENCE(t, pl_term_repeat(t, digit_range(t, 0, 0), 0, 2), pl_integer_texts(t, &m));
}

/* The texts whose exponents are from `least` to `most`. A bound holds them only if it has that exponent. */
static pl_term with_exponents(walk w, int least, int most) {
    pl_terms *t = w.terms;
    if (least > most) return PL_NOTHING;
    w.shift = least;
    pl_term negative = PL_SEQUENCE(t, pl_term_literal(t, "-"), exponent_digits(t, PL_MAX(-most, 0), -least));
    pl_term positive = PL_SEQUENCE(t, pl_term_optional(t, pl_term_literal(t, "+")),
                                   exponent_digits(t, PL_MAX(least, 0), most));
    return PL_SEQUENCE(t, digits_from(w, 0, 1),
                       PL_ANY_OF(t, pl_term_literal(t, "e"), pl_term_literal(t, "E")),
                       PL_ANY_OF(t, negative, positive));
}

pl_term pl_exponent_texts(pl_terms *t, const pl_magnitudes *m) {
    if (pl_magnitudes_are_empty(m) || pl_decimal_is_zero(&m->most)) return PL_NOTHING;
    bool least_holds = !pl_decimal_is_zero(&m->least) && m->least.high >= LEAST_EXPONENT;
    bool most_holds = m->most.high < PL_MOST_WHOLE_DIGITS;
    int least = least_holds ? m->least.high : LEAST_EXPONENT;
    int most = most_holds ? m->most.high : PL_MOST_WHOLE_DIGITS - 1;
    if (least > most) return PL_NOTHING;
    walk unheld = {.terms = t, .has_fraction = true}, lowest = unheld, highest = unheld;
    lowest.least = least_holds ? &m->least : NULL;
    highest.most = most_holds ? &m->most : NULL;
    if (least == most) {
        lowest.most = highest.most;
        return with_exponents(lowest, least, most);
    }
    return PL_ANY_OF(t, least_holds ? with_exponents(lowest, least, least) : PL_NOTHING,
                     with_exponents(unheld, least + least_holds, most - most_holds),
                     most_holds ? with_exponents(highest, most, most) : PL_NOTHING);
}
