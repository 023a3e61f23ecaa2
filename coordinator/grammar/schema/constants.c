#include "coordinator/grammar/schema/constants.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/utf8.h"
#include "coordinator/grammar/regex/numbers.h"
#include "coordinator/grammar/regex/regex.h"
#include "coordinator/grammar/regex/string_formats.h"
#include "coordinator/util/json.h"
#include "coordinator/util/json_number.h"

enum { DOUBLE_TEXT_BYTES = 320, MATCH_STEPS = 50 };
#define EXACT_WHOLES 9007199254740992.0 /* Below this, every whole number is a double. */

pl_value_type pl_constant_type(const json_t *value) {
    if (json_is_string(value)) return PL_VALUE_STRING;
    if (json_is_object(value)) return PL_VALUE_OBJECT;
    if (json_is_number(value) || pl_json_wide_text(value)) return PL_VALUE_NUMBER;
    if (json_is_array(value)) return PL_VALUE_ARRAY;
    return json_is_boolean(value) ? PL_VALUE_BOOLEAN : PL_VALUE_NULL;
}

bool pl_constant_is_finite(const json_t *number) {
    return json_is_number(number) || pl_json_is_wide_integer(number);
}

bool pl_constant_is_whole(const json_t *number) {
    return !json_is_real(number) || json_real_value(number) == floor(json_real_value(number));
}

/* The digits of the number's whole part. */
static const char *digits_of(const json_t *number, char text[DOUBLE_TEXT_BYTES]) {
    if (!json_is_number(number)) return pl_json_wide_text(number);
    if (json_is_integer(number))
        snprintf(text, DOUBLE_TEXT_BYTES, "%lld", json_integer_value(number));
    else
        snprintf(text, DOUBLE_TEXT_BYTES, "%.0f", trunc(json_real_value(number)));
    return text;
}

/* A long double holds every double and every integer of 64 bits. */
static long double exactly(const json_t *number) {
    return json_is_integer(number) ? (long double)json_integer_value(number) : json_real_value(number);
}

int pl_compare_numbers(pl_schema_job *j, const json_t *a, const json_t *b) {
    if (json_is_number(a) && json_is_number(b)) return (exactly(a) > exactly(b)) - (exactly(a) < exactly(b));
    char a_text[DOUBLE_TEXT_BYTES], b_text[DOUBLE_TEXT_BYTES];
    const char *x = digits_of(a, a_text), *y = digits_of(b, b_text);
    pl_job_spend(j, 4 * (size_t)MATCH_STEPS + (strlen(x) + strlen(y)) / 32);
    int sign = *x == '-' ? -1 : 1;
    if ((*x == '-') != (*y == '-')) return sign;
    int order = strlen(x) == strlen(y) ? strcmp(x, y) : strlen(x) > strlen(y) ? 1 : -1;
    return sign * ((order > 0) - (order < 0));
}

bool pl_constants_equal(pl_schema_job *j, const json_t *a, const json_t *b) {
    pl_job_spend(j, 1 + json_string_length(a) / 256);
    if (pl_constant_type(a) != pl_constant_type(b)) return false;
    return pl_constant_type(a) == PL_VALUE_NUMBER ? pl_compare_numbers(j, a, b) == 0 : json_equal(a, b);
}

pl_slice pl_number_text(pl_schema_job *j, const json_t *number) {
    char text[DOUBLE_TEXT_BYTES];
    const char *written = text;
    double real = json_real_value(number);
    if (!json_is_real(number) || (pl_constant_is_whole(number) && fabs(real) < EXACT_WHOLES)) {
        written = digits_of(number, text);
    } else {
        for (int digits = 15; digits <= 17; digits++) {
            snprintf(text, sizeof text, "%.*g", digits, real);
            if (strtod(text, NULL) == real) break;
        }
    }
    pl_job_spend(j, MATCH_STEPS);
    return (pl_slice){pl_job_copy(j, written, strlen(written)), strlen(written)};
}

static pl_verdict verdict_of(bool holds) {
    return holds ? PL_VERDICT_YES : PL_VERDICT_NO;
}

static bool matches(pl_schema_job *j, pl_term term, pl_slice text) {
    pl_job_spend(j, MATCH_STEPS + 4 * text.size);
    bool found = pl_term_matches(j->terms, term, text);
    if (!pl_terms_check(j->terms, j->st)) pl_job_stop(j);
    return found;
}

pl_verdict pl_text_has_pattern(pl_schema_job *j, pl_slice text, pl_slice pattern) {
    pl_regex regex = {.pattern = pattern, .use = PL_REGEX_SEARCH, .spelling = PL_SPELLING_RAW};
    pl_status ignored = {0};
    pl_term term;
    pl_job_spend(j, MATCH_STEPS + pattern.size / 8);
    if (!pl_regex_term(j->speller, &regex, &term, &ignored)) return PL_VERDICT_UNSURE;
    if (matches(j, term, text)) return PL_VERDICT_YES;
    regex.reading = PL_WIDE;
    if (!pl_regex_term(j->speller, &regex, &term, &ignored)) return PL_VERDICT_UNSURE;
    return matches(j, term, text) ? PL_VERDICT_UNSURE : PL_VERDICT_NO;
}

static pl_verdict is_multiple(pl_schema_job *j, const json_t *number, const json_t *unit) {
    if (json_is_integer(number) && json_is_integer(unit))
        return verdict_of(json_integer_value(number) % json_integer_value(unit) == 0);
    const pl_numbers multiples = {
        .minimum = number, .maximum = number, .multiple_of = &unit, .multiple_count = 1};
    const pl_numbers others = {
        .minimum = number, .maximum = number, .not_multiple_of = &unit, .not_multiple_count = 1};
    pl_slice text = pl_number_text(j, number);
    pl_status ignored = {0};
    pl_term term;
    if (!pl_numbers_term(j->speller, &multiples, &term, &ignored)) return PL_VERDICT_UNSURE;
    if (matches(j, term, text)) return PL_VERDICT_YES;
    if (!pl_numbers_term(j->speller, &others, &term, &ignored)) return PL_VERDICT_UNSURE;
    return matches(j, term, text) ? PL_VERDICT_NO : PL_VERDICT_UNSURE;
}

/* A validator need not check formats, so no text surely lacks one. */
static pl_verdict has_format(pl_schema_job *j, pl_slice text, pl_slice name) {
    pl_term term;
    if (pl_string_format_term(j->speller, name, PL_SPELLING_RAW, &term) == PL_FORMAT_UNKNOWN)
        return PL_VERDICT_YES;
    return matches(j, term, text) ? PL_VERDICT_YES : PL_VERDICT_UNSURE;
}

static pl_verdict holds(pl_schema_job *j, const pl_condition *k, const json_t *constant) {
    switch (k->kind) {
    case PL_IS_EQUAL: return verdict_of(pl_constants_equal(j, constant, k->value));
    case PL_IS_INTEGER: return verdict_of(pl_constant_is_whole(constant));
    case PL_IS_AT_LEAST: return verdict_of(pl_compare_numbers(j, constant, k->value) >= 0);
    case PL_IS_AT_MOST: return verdict_of(pl_compare_numbers(j, constant, k->value) <= 0);
    case PL_IS_MULTIPLE: return is_multiple(j, constant, k->value);
    case PL_HAS_PATTERN:
        return pl_text_has_pattern(j, pl_slice_of_json(constant), pl_slice_of_json(k->value));
    case PL_HAS_FORMAT: return has_format(j, pl_slice_of_json(constant), pl_slice_of_json(k->value));
    default: return PL_VERDICT_UNSURE;
    }
}

pl_verdict pl_condition_admits(pl_schema_job *j, const pl_condition *k, const json_t *constant) {
    pl_job_spend(j, 1);
    pl_verdict verdict = holds(j, k, constant);
    return k->negated && verdict != PL_VERDICT_UNSURE ? verdict_of(verdict == PL_VERDICT_NO) : verdict;
}

pl_verdict pl_case_admits(pl_schema_job *j, const pl_case *c, const json_t *constant) {
    if (c->constant && !pl_constants_equal(j, c->constant, constant)) return PL_VERDICT_NO;
    if (c->min > 0 || c->size_limit > 0) {
        pl_job_spend(j, json_string_length(constant) / 8);
        size_t length = pl_utf8_count(pl_slice_of_json(constant));
        if (length < c->min || length > pl_case_max(c)) return PL_VERDICT_NO;
    }
    pl_verdict least = PL_VERDICT_YES;
    for (const pl_condition *k = c->conditions; k && least != PL_VERDICT_NO; k = k->next) {
        pl_verdict verdict = pl_condition_admits(j, k, constant);
        least = PL_MIN(least, verdict);
    }
    return least;
}
