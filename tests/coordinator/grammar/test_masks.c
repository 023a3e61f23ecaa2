/* Masks against the matcher itself: a token's bit must be set exactly if the matcher accepts that token. The
 * grammars have the shapes for which masks take short cuts, and shapes that only look like them. */
#include <stdio.h>
#include <stdlib.h>

#include "common/base/random.h"
#include "common/base/size.h"
#include "coordinator/grammar/matcher.h"
#include "tests/check.h"

/* Ids below 256 are those bytes. The model has a few more ids than the tokenizer. */
enum { TWIN_OF_A = 256, WORD_COUNT = 900, END = WORD_COUNT, CALL, TOKEN_COUNT = CALL + 6 };
enum { MASK_WORDS = (TOKEN_COUNT + 31) / 32 };

static pl_tokenizer *tokenizer;
static pl_vocabulary *vocabulary;
static pl_workspace *workspace;

static void add_random_word(json_t *vocab, pl_random *r) {
    static const char *const parts[] = {"a",  "b", "ab", " ", "é",  "語", "😀",           "aaaaaaa", "<",
                                        "/x", ">", "\"", ",", "\n", "\\", "\xE2\x80\xA8", "<call"};
    pl_buffer word = {0};
    uint32_t choices = pl_random_below(r, 2) ? 10 : PL_COUNT(parts);
    for (uint32_t count = 1 + pl_random_below(r, 7); count > 0; count--)
        pl_buffer_append_text(&word, parts[pl_random_below(r, choices)]);
    if (!json_object_get(vocab, word.data) && strcmp(pl_buffer_text(&word), "<call>") != 0)
        json_object_set_new(vocab, word.data, json_integer((json_int_t)json_object_size(vocab)));
    pl_buffer_free(&word);
}

static int set_up(void **state) {
    (void)state;
    json_t *vocab = json_pack("{si}", "a", TWIN_OF_A);
    for (int byte = 0; byte < 256; byte++) {
        char name[8];
        snprintf(name, sizeof name, "<0x%02X>", byte);
        json_object_set_new(vocab, name, json_integer(byte));
    }
    for (pl_random r = {.key = 1}; json_object_size(vocab) < WORD_COUNT;) add_random_word(vocab, &r);
    json_t *root = json_pack("{s{sb s[] so} s{ss} s[{ss sb} {ss sb}]}", "model", "byte_fallback", 1, "merges",
                             "vocab", vocab, "decoder", "type", "ByteFallback", "added_tokens", "content",
                             "</s>", "special", 1, "content", "<call>", "special", 0);
    pl_status st = {0};
    uint8_t control_bits[TOKEN_COUNT / 8 + 1] = {[CALL / 8] = 1 << CALL % 8};
    if ((tokenizer = pl_tokenizer_from_json(root, NULL, &st)) &&
        (vocabulary = pl_vocabulary_create(tokenizer, (pl_controls){.bits = control_bits}, TOKEN_COUNT, &st)))
        workspace = pl_workspace_create(vocabulary, 1, &st);
    json_decref(root);
    if (!workspace) print_error("%s\n", st.text);
    return workspace ? 0 : -1;
}

static int tear_down(void **state) {
    (void)state;
    pl_workspace_free(workspace);
    pl_vocabulary_free(vocabulary);
    pl_tokenizer_free(tokenizer);
    return 0;
}

static bool has(const uint32_t *mask, int32_t token) {
    return mask[token / 32] >> token % 32 & 1;
}

/* One character that is not among `excluded`. Its lead byte must fix its size, or no short cut is taken. */
static pl_term character(pl_terms *t, pl_term excluded) {
    static const uint8_t leads[][2] = {{0, 0x7F}, {0xC2, 0xDF}, {0xE0, 0xEF}, {0xF0, 0xF4}};
    pl_term sizes[PL_COUNT(leads)];
    for (uint32_t i = 0; i < PL_COUNT(leads); i++)
        sizes[i] = PL_SEQUENCE(t, pl_term_range(t, leads[i][0], leads[i][1]),
                               pl_term_repeat(t, pl_term_range(t, 0x80, 0xBF), i, i));
    return pl_term_except(t, pl_term_any_of(t, sizes, PL_COUNT(sizes)), excluded);
}

static pl_term random_string(pl_terms *t, pl_random *r, unsigned depth) {
    static const char *const oddities[] = {"\"", "\"", "\"", "\xE2\x80\xA8", "é", "語", "😀", "b"};
    pl_term item = character(
        t, PL_ANY_OF(t, pl_term_literal(t, "\""), pl_term_literal(t, oddities[pl_random_below(r, 8)])));
    uint32_t min = pl_random_below(r, 3),
             max = pl_random_below(r, 3) ? min + pl_random_below(r, 30) : PL_UNBOUNDED;
    pl_term x = pl_term_repeat(t, item, min, max), word = pl_term_literal(t, "ab");
    if (depth == 0) return x;
    switch (pl_random_below(r, 8)) {
    case 0: return PL_SEQUENCE(t, x, word, random_string(t, r, depth - 1));
    case 1: return PL_SEQUENCE(t, x, random_string(t, r, depth - 1));
    case 2: return PL_ANY_OF(t, x, random_string(t, r, depth - 1));
    case 3: return pl_term_both(t, x, random_string(t, r, depth - 1));
    case 4: return pl_term_except(t, x, random_string(t, r, depth - 1));
    case 5: return pl_term_except(t, x, PL_ANY_OF(t, word, pl_term_literal(t, "a")));
    case 6: return pl_term_avoiding(t, x, pl_slice_of(pl_random_below(r, 2) ? "</x>" : "ab"));
    default: return pl_term_repeat(t, random_string(t, r, 0), min, min + 1);
    }
}

static pl_grammar *random_grammar(pl_random *r) {
    pl_terms *t = pl_terms_create(vocabulary, &(pl_status){0});
    static const char *const endings[] = {"\"", "\",", "a", "</x>", "<call>"};
    pl_slice ending = pl_slice_of(endings[pl_random_below(r, PL_COUNT(endings))]);
    pl_term body =
        pl_random_below(r, 8) ? random_string(t, r, pl_random_below(r, 3)) : pl_term_prose(t, &ending, 1);
    pl_term root = PL_SEQUENCE(t, body, pl_term_marker(t, ending), random_string(t, r, 0));
    pl_grammar *g = pl_terms_finish(t, root, &(pl_status){0});
    pl_terms_free(t);
    return g;
}

/* Returns a random one of the allowed tokens, or -1 if there is none. */
static int32_t check_mask(pl_matcher *m, size_t bytes, pl_random *r) {
    uint32_t mask[MASK_WORDS], allowed = 0;
    pl_match outcome = pl_matcher_fill_mask(m, workspace, mask);
    pl_matcher *copy = memcpy(test_malloc(bytes), m, bytes);
    int32_t chosen = -1;
    for (int32_t token = 0; token < 32 * MASK_WORDS; token++) {
        assert_int_equal(pl_matcher_accept(copy, workspace, token),
                         has(mask, token) ? PL_MATCH_OK : PL_MATCH_REJECTED);
        if (!has(mask, token)) continue;
        memcpy(copy, m, bytes);
        if (pl_random_below(r, ++allowed) == 0) chosen = token;
    }
    test_free(copy);
    assert_int_equal(outcome, allowed ? PL_MATCH_OK : PL_MATCH_REJECTED);
    assert_true(allowed || pl_matcher_may_end(m));
    return chosen;
}

/* Two grammars take turns, so that nothing that the workspace keeps for one may serve the other. */
static void a_mask_has_exactly_the_tokens_that_are_accepted(void **state) {
    (void)state;
    unsigned masks = 0;
    for (uint64_t seed = 0; seed < 600; seed++) {
        pl_random r = {.key = seed};
        pl_grammar *grammars[2];
        pl_matcher *matchers[2];
        for (size_t i = 0; i < 2; i++) {
            while (!(grammars[i] = random_grammar(&r))) continue;
            matchers[i] = pl_matcher_start(test_malloc(pl_matcher_bytes(grammars[i])), grammars[i]);
        }
        for (unsigned step = 0; step < 12; step++) {
            int32_t token = check_mask(matchers[step % 2], pl_matcher_bytes(grammars[step % 2]), &r);
            if (token >= 0) masks += pl_matcher_accept(matchers[step % 2], workspace, token) == PL_MATCH_OK;
        }
        for (size_t i = 0; i < 2; i++) {
            test_free(matchers[i]);
            pl_grammar_free(grammars[i]);
        }
    }
    assert_true(masks > 6000);
}

/* Whether the term allows `token` after `text`. */
static bool allows(pl_terms *t, pl_term root, const char *text, int32_t token) {
    pl_status st = {0};
    pl_grammar *g = pl_terms_finish(t, root, &st);
    assert_succeeds(g, st);
    pl_matcher *m = pl_matcher_start(test_malloc(pl_matcher_bytes(g)), g);
    uint32_t mask[MASK_WORDS];
    assert_int_equal(pl_matcher_accept_text(m, workspace, pl_slice_of(text)), PL_MATCH_OK);
    pl_matcher_fill_mask(m, workspace, mask);
    test_free(m);
    pl_grammar_free(g);
    return has(mask, token);
}

static void control_tokens_come_only_where_they_are_asked_for(void **state) {
    (void)state;
    pl_terms *t = pl_terms_create(vocabulary, &(pl_status){0});
    pl_slice call = pl_slice_of("<call>"), line = pl_slice_of("\n<call>a");
    assert_false(allows(t, pl_term_any_text(t), "", CALL));
    assert_false(allows(t, pl_term_any_text(t), "", END));
    assert_false(allows(t, pl_term_any_text(t), "", 0xFF));
    assert_false(allows(t, pl_term_text(t, call), "", CALL));

    assert_true(allows(t, pl_term_marker(t, line), "\n", CALL));
    assert_false(allows(t, pl_term_marker(t, line), "\n", '<'));
    assert_true(allows(t, pl_term_marker_or_text(t, line), "\n", CALL));
    assert_true(allows(t, pl_term_marker_or_text(t, line), "\n", '<'));

    assert_true(allows(t, pl_term_prose(t, &call, 1), "", END));
    assert_true(allows(t, pl_term_prose(t, &call, 1), "", 0xFF));
    assert_false(allows(t, pl_term_prose(t, &call, 1), "", CALL));
    assert_false(allows(t, pl_term_prose(t, &call, 1), "<<call", '>'));
    assert_false(allows(t, pl_term_prose(t, &call, 1), "", TOKEN_COUNT - 1));
    assert_false(allows(t, pl_term_prose(t, &(pl_slice){"a<ca", 4}, 1), "a", CALL));
    pl_terms_free(t);
}

static void tokens_of_the_same_text_are_both_allowed(void **state) {
    (void)state;
    pl_terms *t = pl_terms_create(vocabulary, &(pl_status){0});
    assert_true(allows(t, pl_term_literal(t, "a"), "", 'a'));
    assert_true(allows(t, pl_term_literal(t, "a"), "", TWIN_OF_A));
    pl_terms_free(t);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_mask_has_exactly_the_tokens_that_are_accepted),
        cmocka_unit_test(control_tokens_come_only_where_they_are_asked_for),
        cmocka_unit_test(tokens_of_the_same_text_are_both_allowed),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
