/* probe.c: compiles expressions, formats and numbers for the Python tests, one line of JSON for each. It says
 * which "texts" the matcher accepts, and writes "samples" by random bytes, as a model of random weights
 * would.
 *     {"regex": "a+", "search": false, "json": false, "wide": false, "texts": ["a"], "samples": 2}
 *     {"format": "date"}
 *     {"numbers": {"kind": 0, "minimum": "1.5", "multipleOf": ["2"], "notMultipleOf": ["3"]}} */
#include <stdio.h>
#include <stdlib.h>

#include "common/base/random.h"
#include "common/base/wait.h"
#include "coordinator/grammar/matcher.h"
#include "coordinator/grammar/regex/numbers.h"
#include "coordinator/grammar/regex/regex.h"
#include "coordinator/grammar/regex/string_formats.h"
#include "coordinator/util/json_number.h"

enum { MOST_SAMPLE_BYTES = 400, MOST_DIVISORS = 4 };

static pl_slice slice_of(const json_t *string) {
    return (pl_slice){.data = json_string_value(string), .size = json_string_length(string)};
}

static bool is_set(const json_t *question, const char *key) {
    return json_is_true(json_object_get(question, key));
}

/* Numbers come as strings, so that wide ones get through. `kept` owns the result. */
static const json_t *number_of(const json_t *text, json_t *kept) {
    json_t *number = text ? pl_json_number(json_string_value(text)) : NULL;
    if (number) json_array_append_new(kept, number);
    return number;
}

static size_t read_divisors(const json_t *texts, json_t *kept, const json_t *divisors[MOST_DIVISORS]) {
    PL_ASSERT(json_array_size(texts) <= MOST_DIVISORS);
    for (size_t i = 0; i < json_array_size(texts); i++)
        divisors[i] = number_of(json_array_get(texts, i), kept);
    return json_array_size(texts);
}

static bool build_numbers(pl_speller *s, const json_t *keywords, pl_term *term, pl_status *st) {
    json_t *kept = json_array();
    const json_t *multiples[MOST_DIVISORS], *others[MOST_DIVISORS];
    pl_numbers numbers = {
        .kind = (pl_number_kind)json_integer_value(json_object_get(keywords, "kind")),
        .minimum = number_of(json_object_get(keywords, "minimum"), kept),
        .maximum = number_of(json_object_get(keywords, "maximum"), kept),
        .exclusive_minimum = number_of(json_object_get(keywords, "exclusiveMinimum"), kept),
        .exclusive_maximum = number_of(json_object_get(keywords, "exclusiveMaximum"), kept),
        .multiple_of = multiples,
        .multiple_count = read_divisors(json_object_get(keywords, "multipleOf"), kept, multiples),
        .not_multiple_of = others,
        .not_multiple_count = read_divisors(json_object_get(keywords, "notMultipleOf"), kept, others),
    };
    bool ok = pl_numbers_term(s, &numbers, term, st);
    json_decref(kept);
    return ok;
}

static bool build(pl_speller *s, const json_t *question, pl_term *term, pl_status *st) {
    pl_spelling spelling = is_set(question, "json") ? PL_SPELLING_JSON : PL_SPELLING_RAW;
    const json_t *format = json_object_get(question, "format"),
                 *numbers = json_object_get(question, "numbers");
    if (numbers) return build_numbers(s, numbers, term, st);
    if (format)
        return pl_string_format_term(s, slice_of(format), spelling, term) == PL_FORMAT_BUILT ||
               pl_fail(st, PL_INVALID, "unknown format");
    pl_regex regex = {.pattern = slice_of(json_object_get(question, "regex")),
                      .use = is_set(question, "search") ? PL_REGEX_SEARCH : PL_REGEX_WHOLE,
                      .spelling = spelling,
                      .reading = is_set(question, "wide") ? PL_WIDE : PL_NARROW};
    return pl_regex_term(s, &regex, term, st);
}

/* Takes some byte that the matcher allows. Each sample has a few favourites, to get into corners. */
static pl_match take_any_byte(pl_matcher *m, pl_workspace *w, pl_random *dice, const char *favourites,
                              char *byte) {
    uint32_t start = pl_random_below(dice, 256), stride = 2 * pl_random_below(dice, 128) + 1;
    pl_match match = PL_MATCH_REJECTED;
    for (uint32_t i = 0; i < 4 + 256 && match == PL_MATCH_REJECTED; i++) {
        *byte = (char)(i < 4 ? favourites[pl_random_below(dice, 8)] : (char)(start + i * stride));
        match = pl_matcher_accept_text(m, w, (pl_slice){.data = byte, .size = 1});
    }
    return match;
}

/* Null if it did not end in time, and false if the matcher led it into a dead end or lost track. */
static json_t *sample(pl_matcher *m, pl_workspace *w, pl_random *dice) {
    static const char telling[] = "0099.:-/@\\\"\n e%[]{}";
    char text[MOST_SAMPLE_BYTES], favourites[8];
    for (size_t i = 0; i < sizeof favourites; i++)
        favourites[i] = (char)(i % 2 ? telling[pl_random_below(dice, sizeof telling - 1)]
                                     : (char)pl_random_below(dice, 128));
    uint32_t patience = 2U << pl_random_below(dice, 6);
    for (size_t size = 0; size < sizeof text; size++) {
        bool may_end = pl_matcher_may_end(m);
        if (may_end && pl_random_below(dice, patience) == 0) return json_stringn_nocheck(text, size);
        pl_match match = take_any_byte(m, w, dice, favourites, &text[size]);
        if (match == PL_MATCH_REJECTED && may_end) return json_stringn_nocheck(text, size);
        if (match != PL_MATCH_OK) return json_false();
    }
    return json_null();
}

static void try_out(const pl_grammar *g, pl_workspace *w, const json_t *question, json_t *answer) {
    static pl_random dice = {.key = 1};
    void *block = g ? malloc(pl_matcher_bytes(g)) : NULL;
    json_t *matches = json_array(), *samples = json_array();
    const json_t *texts = json_object_get(question, "texts");
    for (size_t i = 0; i < json_array_size(texts); i++) {
        pl_matcher *m = g ? pl_matcher_start(block, g) : NULL;
        pl_match match =
            m ? pl_matcher_accept_text(m, w, slice_of(json_array_get(texts, i))) : PL_MATCH_REJECTED;
        json_array_append_new(matches, match == PL_MATCH_TOO_DEEP
                                           ? json_null()
                                           : json_boolean(match == PL_MATCH_OK && pl_matcher_may_end(m)));
    }
    for (json_int_t left = json_integer_value(json_object_get(question, "samples")); g && left > 0; left--)
        json_array_append_new(samples, sample(pl_matcher_start(block, g), w, &dice));
    json_object_set_new(answer, "matches", matches);
    json_object_set_new(answer, "samples", samples);
    free(block);
}

static json_t *answer_to(const json_t *question, pl_workspace *w) {
    pl_status st = {0};
    pl_terms *t = pl_terms_create(NULL, &st);
    int64_t start_ns = pl_now_ns();
    pl_speller *s = pl_speller_create(t, &st);
    PL_ASSERT(t && s);
    pl_term term = PL_NOTHING;
    bool built = build(s, question, &term, &st);
    pl_grammar *g = built ? pl_terms_finish(t, term, &st) : NULL;
    json_t *answer = json_pack("{sI}", "ns", (json_int_t)(pl_now_ns() - start_ns));
    if (built && pl_terms_check(t, &(pl_status){0}))
        try_out(g, w, question, answer); /* with no grammar if it has no text */
    else
        json_object_set_new(answer, "error", json_string(st.text));
    pl_grammar_free(g);
    pl_speller_free(s);
    pl_terms_free(t);
    return answer;
}

int main(void) {
    pl_workspace *w = pl_workspace_create(NULL, 1, &(pl_status){0});
    PL_ASSERT(w);
    char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, stdin) > 0;) {
        json_t *question = json_loads(line, JSON_ALLOW_NUL, NULL);
        PL_ASSERT(question);
        json_t *answer = answer_to(question, w);
        PL_ASSERT(json_dumpf(answer, stdout, JSON_ENSURE_ASCII) == 0); /* It fails on broken UTF-8. */
        putchar('\n');
        json_decref(answer);
        json_decref(question);
    }
    free(line);
    pl_workspace_free(w);
    return 0;
}
