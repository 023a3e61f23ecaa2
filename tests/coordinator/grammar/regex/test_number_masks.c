/* A mask over numbers needs a search for each of its tokens of digits, all within one call's bound on work.
 * These are the divisors that make those searches longest, under tokens of up to three digits. */
#include <stdio.h>
#include <stdlib.h>

#include "common/base/random.h"
#include "coordinator/grammar/matcher.h"
#include "coordinator/grammar/regex/numbers.h"
#include "tests/check.h"

enum { TOKEN_COUNT = 10 + 100 + 1000, MOST_DIGITS = 18 };

static char texts[TOKEN_COUNT][4];

static pl_tokenizer *tokenizer_of_digits(void) {
    json_t *vocab = json_object();
    for (int digits = 1, end = 10, id = 0; digits <= 3; digits++, end *= 10) {
        for (int number = 0; number < end; number++, id++) {
            for (int at = digits, left = number; at-- > 0; left /= 10)
                texts[id][at] = (char)('0' + left % 10);
            json_object_set_new(vocab, texts[id], json_integer(id));
        }
    }
    json_t *root =
        json_pack("{s{s[] so} s{ss}}", "model", "merges", "vocab", vocab, "decoder", "type", "ByteFallback");
    pl_status st = {0};
    pl_tokenizer *tokenizer = pl_tokenizer_from_json(root, NULL, &st);
    json_decref(root);
    assert_succeeds(tokenizer, st);
    return tokenizer;
}

/* Takes random tokens for as long as any is allowed. */
static unsigned long long random_number(const pl_grammar *g, pl_workspace *w, pl_random *r) {
    pl_matcher *m = pl_matcher_start(malloc(pl_matcher_bytes(g)), g);
    uint32_t mask[(TOKEN_COUNT + 31) / 32];
    pl_buffer text = {0};
    pl_match match;
    while ((match = pl_matcher_fill_mask(m, w, mask)) == PL_MATCH_OK) {
        uint32_t token = pl_random_below(r, TOKEN_COUNT);
        while (!(mask[token / 32] >> token % 32 & 1)) token = (token + 1) % TOKEN_COUNT;
        assert_int_equal(pl_matcher_accept(m, w, (int32_t)token), PL_MATCH_OK);
        pl_buffer_append_text(&text, texts[token]);
    }
    assert_int_equal(match, PL_MATCH_REJECTED);
    assert_true(pl_matcher_may_end(m));
    assert_in_range(text.size, 1, MOST_DIGITS);
    unsigned long long number = strtoull(pl_buffer_text(&text), NULL, 10);
    pl_buffer_free(&text);
    free(m);
    return number;
}

static void check_divisors(const pl_vocabulary *v, json_int_t first, json_int_t second, json_int_t maximum) {
    pl_status st = {0};
    json_t *values = json_pack("[III]", first, second, maximum);
    const json_t *divisors[] = {json_array_get(values, 0), json_array_get(values, 1)};
    pl_numbers numbers = {.kind = PL_INTEGERS,
                          .maximum = json_array_get(values, 2),
                          .multiple_of = divisors,
                          .multiple_count = second == 1 ? 1 : 2};
    pl_terms *t = pl_terms_create(v, &st);
    pl_speller *s = pl_speller_create(t, &st);
    pl_workspace *w = pl_workspace_create(v, 1, &st);
    pl_term term;
    assert_succeeds(pl_numbers_term(s, &numbers, &term, &st), st);
    pl_grammar *g = pl_terms_finish(t, term, &st);
    assert_succeeds(g, st);
    for (pl_random r = {.key = 1}; r.index < 20;) {
        json_int_t number = (json_int_t)random_number(g, w, &r);
        assert_true(number % first == 0 && number % second == 0 && number <= maximum);
    }
    pl_grammar_free(g);
    pl_workspace_free(w);
    pl_speller_free(s);
    pl_terms_free(t);
    json_decref(values);
}

static void masks_keep_up_with_the_hardest_divisors(void **state) {
    (void)state;
    static const json_int_t divisors[][2] = {{7, 1},     {1021, 1},      {1024, 1},
                                             {86400, 1}, {251000000, 1}, {11, 23}};
    pl_status st = {0};
    pl_tokenizer *tokenizer = tokenizer_of_digits();
    pl_vocabulary *v = pl_vocabulary_create(tokenizer, (pl_controls){0}, TOKEN_COUNT, &st);
    assert_succeeds(v, st);
    for (size_t i = 0; i < PL_COUNT(divisors); i++) {
        check_divisors(v, divisors[i][0], divisors[i][1], 987654321987654321);
        check_divisors(v, divisors[i][0], divisors[i][1], 2147483647);
    }
    pl_vocabulary_free(v);
    pl_tokenizer_free(tokenizer);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(masks_keep_up_with_the_hardest_divisors)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
