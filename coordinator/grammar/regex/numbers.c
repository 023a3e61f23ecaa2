/* numbers.c: Python reads a text without a point or an exponent as an exact integer, and any other as the
 * nearest double. It reads the schema's bounds likewise, and then compares exactly. So a bound becomes two
 * inclusive ones: the last integer within it, and the last decimal that is within it both before and after
 * rounding. */
#include "coordinator/grammar/regex/numbers.h"

#include <math.h>
#include <stdio.h>

#include "coordinator/grammar/regex/multiples.h"
#include "coordinator/grammar/regex/speller_state.h"
#include "coordinator/util/json_number.h"

enum { BOUND_DIGITS = 24 };          /* A large double has up to 309, each of which would cost terms. */
#define FIRST_GAP 9007199254740992.0 /* From 2^53 on, not every integer is a double. */

/* Inclusive upper bounds. A lower bound is kept as the upper bound of the negated numbers. */
typedef struct {
    pl_decimal integers, reals;
} ceiling;

typedef struct {
    pl_decimal written; /* For a double, this is its shortest text. */
    double nearest;
    bool is_real;
} number;

static bool read_number(const json_t *value, const char *keyword, number *out, pl_status *st) {
    if (!pl_json_real(value, &out->nearest) || isnan(out->nearest))
        return pl_fail(st, PL_INVALID, "\"%s\" must be a number", keyword);
    char text[32];
    out->is_real = false;
    if (json_is_integer(value)) {
        snprintf(text, sizeof text, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
        out->written = pl_decimal_of_text(text);
    } else if (pl_json_is_wide_integer(value)) {
        out->written = pl_decimal_of_text(pl_json_wide_text(value));
    } else {
        out->written = pl_decimal_shortest(out->nearest);
        out->is_real = true;
    }
    return true;
}

static void lower_to(pl_decimal *bound, const pl_decimal *other) {
    if (pl_decimal_compare(other, bound) < 0) *bound = *other;
}

static pl_decimal last_integer(pl_decimal bound, bool exclusive) {
    if (exclusive)
        pl_decimal_step(&bound, 0, false);
    else
        pl_decimal_round(&bound, 0, false);
    return bound;
}

static ceiling ceiling_of(const number *n, bool exclusive) {
    ceiling c = {.integers = last_integer(n->written, exclusive)};
    if (fabs(n->nearest) < FIRST_GAP) {
        c.reals = exclusive ? pl_decimal_shortest(nextafter(n->nearest, -INFINITY)) : n->written;
        return c;
    }
    pl_decimal rounded = pl_decimal_of_whole(n->nearest);
    if (n->is_real) {
        pl_decimal as_python_has_it = last_integer(rounded, exclusive);
        lower_to(&c.integers, &as_python_has_it);
        pl_decimal_round(&c.integers, PL_MAX(c.integers.high - BOUND_DIGITS, 0), false);
    }
    bool is_within = n->is_real ? !exclusive : pl_decimal_compare(&rounded, &c.integers) <= 0;
    c.reals = pl_decimal_shortest(is_within ? n->nearest : nextafter(n->nearest, -INFINITY));
    lower_to(&c.reals, &c.integers);
    return c;
}

/* The tightest of a side's two bounds. */
static bool read_side(const pl_numbers *numbers, bool is_lower, ceiling *out, pl_status *st) {
    const struct {
        const char *keyword;
        const json_t *value;
    } bounds[2][2] = {{{"maximum", numbers->maximum}, {"exclusiveMaximum", numbers->exclusive_maximum}},
                      {{"minimum", numbers->minimum}, {"exclusiveMinimum", numbers->exclusive_minimum}}};
    out->integers = out->reals = pl_decimal_power(PL_MOST_WHOLE_DIGITS);
    for (int exclusive = 0; exclusive < 2; exclusive++) {
        const char *keyword = bounds[is_lower][exclusive].keyword;
        number n;
        if (!bounds[is_lower][exclusive].value) continue;
        if (!read_number(bounds[is_lower][exclusive].value, keyword, &n, st)) return false;
        if (is_lower) {
            pl_decimal_negate(&n.written);
            n.nearest = -n.nearest;
        }
        ceiling c = ceiling_of(&n, exclusive);
        lower_to(&out->integers, &c.integers);
        lower_to(&out->reals, &c.reals);
    }
    return true;
}

static bool read_divisor(const json_t *value, pl_divisor *out, pl_status *st) {
    number n;
    if (!read_number(value, "multipleOf", &n, st)) return false;
    *out = (pl_divisor){.value = n.written, .is_real = n.is_real};
    return (n.nearest > 0 && isfinite(n.nearest)) ||
           pl_fail(st, PL_INVALID, "\"multipleOf\" must be finite and above 0");
}

/* ---- One sign ---- */

static pl_magnitudes magnitudes_within(const pl_decimal *far, const pl_decimal *near) {
    pl_magnitudes m = {.most = *far};
    if (near->negative) m.least = *near;
    m.least.negative = false;
    return m;
}

/* The texts that keep a fraction as doubles. With `whole` digits before the point, it is enough that the
 * first 15 - whole after it are not all 0 or all 9. */
static pl_term fractional_texts(pl_speller *s) {
#define MIXED(digits) "(0{1," digits "}[1-9]\\d*|9{1," digits "}([0-8]\\d*)?|[1-8]\\d*)"
    static const char pattern[] =
        "\\d\\." MIXED("13") "|\\d{2,4}\\." MIXED("10") "|\\d{5,9}\\." MIXED("5") "|\\d{10,13}\\." MIXED(
            "1") "|0\\.0{1,23}[1-9]\\d*|[1-9](\\.\\d+)?[eE]-0*([2-9]|[1-9]\\d+)|[1-8](\\.\\d+)?[eE]-0*1";
#undef MIXED
    return pl_builtin_regex_term(s, pattern, PL_SPELLING_RAW);
}

/* With no bound to compare it with, a mantissa may have more digits before its point, as in 125e6. */
static pl_term engineering_texts(pl_terms *t, const pl_magnitudes *m) {
    if (!pl_decimal_is_zero(&m->least) || m->most.high < PL_MOST_WHOLE_DIGITS) return PL_NOTHING;
    pl_term whole = PL_ANY_OF(t, pl_term_literal(t, "0"),
                              PL_SEQUENCE(t, pl_term_range(t, '1', '9'), pl_any_digits(t, 1, 19)));
    pl_term sign = pl_term_optional(t, PL_ANY_OF(t, pl_term_literal(t, "+"), pl_term_literal(t, "-")));
    return PL_SEQUENCE(t, whole, pl_optional_fraction(t, '9'),
                       PL_ANY_OF(t, pl_term_literal(t, "e"), pl_term_literal(t, "E")), sign,
                       pl_any_digits(t, 1, 2));
}

static bool apply_divisors(pl_speller *s, const pl_numbers *numbers, pl_number_texts *texts, pl_status *st) {
    for (size_t i = 0; i < numbers->multiple_count + numbers->not_multiple_count; i++) {
        bool keep = i < numbers->multiple_count;
        pl_divisor divisor;
        if (!read_divisor(keep ? numbers->multiple_of[i]
                               : numbers->not_multiple_of[i - numbers->multiple_count],
                          &divisor, st))
            return false;
        if (texts->term == PL_NOTHING) continue;
        if (!(keep ? pl_keep_multiples : pl_drop_multiples)(s, texts, &divisor, st)) return false;
    }
    return true;
}

/* The texts, less their sign, from 0 or the near bound out to the far one. */
static bool unsigned_term(pl_speller *s, const pl_numbers *numbers, const ceiling *far, const ceiling *near,
                          pl_term *out, pl_status *st) {
    pl_terms *t = s->terms;
    pl_magnitudes integers = magnitudes_within(&far->integers, &near->integers);
    pl_magnitudes all = magnitudes_within(&far->reals, &near->reals);
    pl_number_texts texts = {.term = pl_integer_texts(t, &integers),
                             .magnitudes = &integers,
                             .only_integers = numbers->kind == PL_INTEGERS,
                             .divides_exactly = numbers->divides_exactly};
    if (numbers->kind != PL_INTEGERS && !pl_magnitudes_are_empty(&all)) {
        bool has_divisors = numbers->multiple_count + numbers->not_multiple_count > 0;
        /* Below 2^53, an integer is within the one bound just if it is within the other. */
        bool has_all_integers =
            fabs(pl_decimal_to_double(&all.least)) < FIRST_GAP &&
            (all.most.high >= PL_MOST_WHOLE_DIGITS || pl_decimal_to_double(&all.most) < FIRST_GAP - 1);
        pl_term with_exponent =
            has_divisors ? PL_NOTHING : PL_ANY_OF(t, pl_exponent_texts(t, &all), engineering_texts(t, &all));
        texts.term = PL_ANY_OF(t, has_all_integers ? PL_NOTHING : texts.term, pl_decimal_texts(t, &all),
                               with_exponent);
        texts.magnitudes = &all;
        if (!pl_magnitudes_are_empty(&integers)) {
            lower_to(&all.least, &integers.least);
            if (pl_decimal_compare(&integers.most, &all.most) > 0) all.most = integers.most;
        }
    }
    if (numbers->kind == PL_NON_INTEGERS) texts.term = pl_term_both(t, texts.term, fractional_texts(s));
    if (!apply_divisors(s, numbers, &texts, st)) return false;
    *out = texts.term;
    return true;
}

/* ---- Both signs ---- */

static bool signed_term(pl_speller *s, const pl_numbers *numbers, pl_term *out, pl_status *st) {
    pl_terms *t = s->terms;
    ceiling upper, lower;
    pl_term positive = PL_NOTHING, negative = PL_NOTHING;
    if (!read_side(numbers, false, &upper, st) || !read_side(numbers, true, &lower, st)) return false;
    if (!unsigned_term(s, numbers, &upper, &lower, &positive, st)) return false;
    /* A model that has written a minus sign should be able to mean it, so -0 alone does not allow one. */
    const pl_decimal *deepest = numbers->kind == PL_INTEGERS ? &lower.integers : &lower.reals;
    if (!deepest->negative && !pl_decimal_is_zero(deepest) &&
        !unsigned_term(s, numbers, &lower, &upper, &negative, st))
        return false;
    *out = PL_ANY_OF(t, positive, PL_SEQUENCE(t, pl_term_literal(t, "-"), negative));
    return true;
}

bool pl_numbers_term(pl_speller *s, const pl_numbers *numbers, pl_term *out, pl_status *st) {
    bool is_free = !numbers->minimum && !numbers->exclusive_minimum && !numbers->maximum &&
                   !numbers->exclusive_maximum && numbers->multiple_count + numbers->not_multiple_count == 0;
    pl_memo_key key = {.kind = PL_MEMO_NUMBERS, .variant = numbers->kind};
    if (is_free && pl_speller_recall(s, key, out)) return true;
    if (!signed_term(s, numbers, out, st)) return false;
    if (is_free) pl_speller_remember(s, key, *out);
    return true;
}

pl_term pl_any_number_term(pl_speller *s) {
    return pl_builtin_regex_term(s, "-?(0|[1-9]\\d*)(\\.\\d+)?([eE][+-]?\\d+)?", PL_SPELLING_RAW);
}
