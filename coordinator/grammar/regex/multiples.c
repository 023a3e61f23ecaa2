/* multiples.c: the terms here read digits and a point, and leave the rest of a number's syntax to the texts
 * that they are intersected with. A divisor is a whole number of *units*, each a power of ten: 2.5 is 25 of
 * 0.1, and 3000 is 3 of 1000. */
#include "coordinator/grammar/regex/multiples.h"

#include <float.h>
#include <math.h>

#include "coordinator/grammar/regex/speller_state.h"

enum {
    /* A mask searches the remainders for a way to finish each token. The search is led straight to one,
     * except through a divisor's final zeros and across several divisors, so those have tighter limits. */
    MOST_REMAINDERS = 1024,
    MOST_REMAINDERS_BY_ZEROS = 2600,
    MOST_JOINT_REMAINDERS = 256,
    MOST_LISTED = 20000,
    EXACT_DIGITS = DBL_DIG, /* Doubles tell all numbers of so many digits apart. */
    /* Python's integers are exact at any size, but each further digit slows that search. */
    INTEGER_DIGITS = 20,
    WORK_PER_BRANCH = 4,
};

static int places_of(const pl_divisor *divisor) {
    return PL_MAX(-divisor->value.low, 0);
}

static uint64_t ten_to(int exponent) {
    uint64_t power = 1;
    while (exponent-- > 0) power *= 10;
    return power;
}

static pl_term digit_then(pl_terms *t, unsigned digit, pl_term rest) {
    return rest == PL_NOTHING
               ? PL_NOTHING
               : PL_SEQUENCE(t, pl_term_range(t, (uint8_t)('0' + digit), (uint8_t)('0' + digit)), rest);
}

static pl_term zeros(pl_terms *t, uint32_t least, uint32_t most) {
    return pl_term_repeat(t, pl_term_literal(t, "0"), least, most);
}

/* The fraction from the digit after `done` on, where `more` has at least one digit. */
static pl_term fraction_from(pl_terms *t, int done, pl_term more, bool may_end) {
    if (done == 0) more = PL_SEQUENCE(t, pl_term_literal(t, "."), more);
    return may_end ? pl_term_optional(t, more) : more;
}

/* ---- By remainders: long division, with a state for each remainder ---- */

static pl_term next_digit(pl_terms *t, const pl_term *rest_after, uint32_t remainder, uint32_t units) {
    pl_term branches[10];
    for (unsigned digit = 0; digit < 10; digit++)
        branches[digit] = digit_then(t, digit, rest_after[(remainder * 10 + digit) % units]);
    return pl_term_any_of(t, branches, 10);
}

/* What may follow the whole units, by their remainder. */
static void find_endings(pl_terms *t, const pl_divisor *divisor, uint32_t units, pl_term *endings) {
    int places = places_of(divisor);
    for (uint32_t r = 0; r < units; r++) endings[r] = PL_NOTHING;
    endings[0] = places > 0
                     ? zeros(t, 0, PL_UNBOUNDED)
                     : PL_SEQUENCE(t, zeros(t, (uint32_t)divisor->value.low, (uint32_t)divisor->value.low),
                                   pl_optional_fraction(t, '0'));
    for (int done = places - 1; done >= 0; done--) {
        pl_term later[MOST_REMAINDERS];
        memcpy(later, endings, units * sizeof *later);
        uint64_t scale = ten_to(places - done) % units;
        for (uint32_t r = 0; r < units; r++)
            endings[r] = fraction_from(t, done, next_digit(t, later, r, units), r * scale % units == 0);
    }
}

/* The fewest digits, but at least one, that can take the remainder to 0. */
static int digits_to_go(uint32_t remainder, uint32_t units) {
    int count = 1;
    while ((units - remainder * ten_to(count) % units) % units >= ten_to(count)) count++;
    return count;
}

static pl_term exact_multiples(pl_speller *s, const pl_divisor *divisor, uint32_t units) {
    pl_terms *t = s->terms;
    const int32_t name[] = {(int32_t)units, divisor->value.low};
    pl_memo_key key = {.kind = PL_MEMO_MULTIPLES, .bytes = {.data = (const char *)name, .size = sizeof name}};
    pl_term term, rules[MOST_REMAINDERS], rest_after[MOST_REMAINDERS];
    if (pl_speller_recall(s, key, &term)) return term;
    pl_speller_spend(s, (size_t)units * 10 * WORK_PER_BRANCH * (size_t)(places_of(divisor) + 1));
    find_endings(t, divisor, units, rest_after);
    for (uint32_t r = 0; r < units; r++) {
        rules[r] =
            pl_term_rule_of_size(t, (uint16_t)(digits_to_go(r, units) + PL_MAX(divisor->value.low, 0)));
        rest_after[r] = PL_ANY_OF(t, rules[r], rest_after[r]);
    }
    for (uint32_t r = 0; r < units; r++) pl_term_define(t, rules[r], next_digit(t, rest_after, r, units));
    pl_term zero = PL_SEQUENCE(t, zeros(t, 1, 1), pl_optional_fraction(t, '0'));
    return pl_speller_remember(s, key, PL_ANY_OF(t, rest_after[0], zero));
}

/* ---- By listing: a trie of the multiples in a short range. Numbers are in units of the last place. ---- */

typedef struct {
    pl_speller *speller;
    uint64_t step, least, most;
    int places;
    double divisor; /* 0: only exact arithmetic counts. */
} listing;

static bool is_listed(const listing *l, uint64_t number) {
    if (number < l->least || number > l->most || number % l->step != 0) return false;
    if (l->divisor == 0) return true;
    double quotient = (double)number / (double)ten_to(l->places) / l->divisor;
    return quotient == floor(quotient);
}

/* What may follow the digits of `start`, which has `left` more places, all 0. */
static pl_term listed_after(const listing *l, uint64_t start, int left, unsigned first_digit) {
    pl_terms *t = l->speller->terms;
    uint64_t span = ten_to(left), from = PL_MAX(start, l->least),
             next_multiple = (from + l->step - 1) / l->step * l->step;
    if (next_multiple >= start + span || next_multiple > l->most) return PL_NOTHING;
    if (left == 0) {
        if (!is_listed(l, start)) return PL_NOTHING;
        return l->places > 0 ? zeros(t, 0, PL_UNBOUNDED) : pl_optional_fraction(t, '0');
    }
    if (!pl_speller_spend(l->speller, (size_t)10 * WORK_PER_BRANCH)) return PL_NOTHING;
    pl_term branches[10] = {PL_NOTHING};
    for (unsigned digit = first_digit; digit < 10; digit++)
        branches[digit] = digit_then(t, digit, listed_after(l, start + digit * (span / 10), left - 1, 0));
    pl_term more = pl_term_any_of(t, branches, 10);
    return left > l->places ? more : fraction_from(t, l->places - left, more, is_listed(l, start));
}

/* False if there are too many to list. */
static bool listed_multiples(pl_speller *s, const pl_magnitudes *m, const pl_divisor *divisor,
                             bool in_doubles, pl_term *out) {
    int places = places_of(divisor), whole_digits = PL_MAX(m->most.high, 0) + 1;
    if (whole_digits + places > EXACT_DIGITS) return false;
    listing l = {.speller = s,
                 .step = divisor->value.high < whole_digits ? pl_decimal_units(&divisor->value, -places)
                                                            : ten_to(EXACT_DIGITS),
                 .least = pl_decimal_units(&m->least, -places),
                 .most = pl_decimal_units(&m->most, -places),
                 .places = places,
                 .divisor = in_doubles ? pl_decimal_to_double(&divisor->value) : 0};
    if ((l.most - l.least) / l.step > MOST_LISTED) return false;
    pl_term lengths[EXACT_DIGITS];
    for (int i = 0; i < whole_digits; i++) lengths[i] = listed_after(&l, 0, i + 1 + places, i > 0);
    *out = pl_term_any_of(s->terms, lengths, (size_t)whole_digits);
    return true;
}

/* ---- Where doubles are exact enough ---- */

/* The divisor's units, or 0 if it has too many, or too many places. */
static uint32_t few_units(const pl_divisor *divisor) {
    const pl_decimal *d = &divisor->value;
    if (d->high - d->low >= EXACT_DIGITS || places_of(divisor) >= EXACT_DIGITS) return 0;
    uint64_t units = pl_decimal_units(d, d->low);
    bool is_few =
        units <= MOST_REMAINDERS && units * (uint64_t)(PL_MAX(d->low, 0) + 1) <= MOST_REMAINDERS_BY_ZEROS;
    return is_few ? (uint32_t)units : 0;
}

/* Counts the divisor among those that the texts are multiples of, unless that makes too many remainders. */
static bool join_remainders(pl_number_texts *texts, uint32_t units) {
    uint32_t known = PL_MAX(texts->remainders, 1U), joint = known;
    while (joint % units != 0) joint += known;
    if (joint > MOST_JOINT_REMAINDERS && joint != known && joint != units) return false;
    texts->remainders = joint;
    return true;
}

/* Whether every multiple of up to EXACT_DIGITS digits gives a whole quotient in doubles. It does if the
 * divisor is a double, as 0.25 is. An integer also does if the divisor's double is off by no more than half
 * the least relative gap between doubles, as those of 0.1 and 0.01 are, since rounding undoes that. */
static bool divides_evenly(const pl_divisor *divisor, uint32_t units, bool only_integers) {
    if (places_of(divisor) == 0) return true;
    double error =
        fabs(fma(pl_decimal_to_double(&divisor->value), (double)ten_to(places_of(divisor)), -(double)units));
    return error == 0 || (only_integers && error <= units * (DBL_EPSILON / 4));
}

static int integer_digits(const pl_divisor *divisor) {
    return divisor->is_real ? EXACT_DIGITS - places_of(divisor) : INTEGER_DIGITS;
}

/* The texts that have at most EXACT_DIGITS digits when written to the divisor's places, not counting zeros at
 * their ends. In doubles, such a number is never taken for a multiple if it is none. */
static pl_term short_texts(pl_terms *t, const pl_divisor *divisor, bool only_integers) {
    pl_term forms[EXACT_DIGITS + 1] = {pl_any_digits(t, 1, (uint32_t)integer_digits(divisor))};
    size_t count = 1;
    for (int whole = 1; !only_integers && whole <= EXACT_DIGITS - places_of(divisor); whole++)
        forms[count++] =
            PL_SEQUENCE(t, pl_any_digits(t, (uint32_t)whole, (uint32_t)whole), pl_term_literal(t, "."),
                        pl_any_digits(t, 0, (uint32_t)(EXACT_DIGITS - whole)), zeros(t, 0, PL_UNBOUNDED));
    return pl_term_any_of(t, forms, count);
}

static bool refuse(const pl_divisor *divisor, const char *why, pl_status *st) {
    return pl_fail(st, PL_INVALID,
                   "\"multipleOf\": %.15g cannot be enforced here, since %s; give a \"minimum\" and a "
                   "\"maximum\" of at most %d digits and at most %d multiples apart, or leave it out",
                   pl_decimal_to_double(&divisor->value), why, EXACT_DIGITS, MOST_LISTED);
}

/* The multiples to keep are those that are so in doubles too. Those to drop are all the exact ones. */
static bool find_multiples(pl_speller *s, pl_number_texts *texts, const pl_divisor *divisor, bool to_keep,
                           pl_term *out, pl_status *st) {
    uint32_t units = few_units(divisor);
    bool in_doubles = to_keep && !texts->divides_exactly;
    bool rounds = in_doubles && units > 0 && !divides_evenly(divisor, units, texts->only_integers);
    if (PL_MAX(texts->magnitudes->least.high, 0) >= integer_digits(divisor))
        return refuse(divisor, "the numbers have too many digits", st);
    if (units > 0 && !rounds && (!to_keep || join_remainders(texts, units)))
        *out = exact_multiples(s, divisor, units);
    else if (!listed_multiples(s, texts->magnitudes, divisor, in_doubles, out))
        return refuse(divisor,
                      rounds ? "validators that round take some of its multiples for none"
                             : "it leaves too many remainders",
                      st);
    return pl_speller_spend(s, 0) ||
           pl_fail(st, PL_INVALID, "the values of \"multipleOf\" are too many or too complex; use fewer");
}

bool pl_keep_multiples(pl_speller *s, pl_number_texts *texts, const pl_divisor *divisor, pl_status *st) {
    pl_terms *t = s->terms;
    pl_term multiples = PL_NOTHING;
    if (!find_multiples(s, texts, divisor, true, &multiples, st)) return false;
    /* A multiple has no more places than the divisor, so only its whole digits need a bound. */
    pl_term fraction = PL_SEQUENCE(t, pl_any_digits(t, 1, (uint32_t)(EXACT_DIGITS - places_of(divisor))),
                                   pl_optional_fraction(t, '9'));
    pl_term sizes = PL_ANY_OF(t, pl_any_digits(t, 1, (uint32_t)integer_digits(divisor)), fraction);
    texts->term = pl_term_both(t, pl_term_both(t, texts->term, sizes), multiples);
    return true;
}

bool pl_drop_multiples(pl_speller *s, pl_number_texts *texts, const pl_divisor *divisor, pl_status *st) {
    pl_terms *t = s->terms;
    pl_term multiples = PL_NOTHING;
    if (!find_multiples(s, texts, divisor, false, &multiples, st)) return false;
    texts->term = pl_term_except(
        t, pl_term_both(t, texts->term, short_texts(t, divisor, texts->only_integers)), multiples);
    return true;
}
