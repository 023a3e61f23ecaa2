/* Terms against their definitions. Random terms over a small alphabet are evaluated a second time, by brute
 * force, as sets of short texts. */
#include <stdlib.h>

#include "common/base/random.h"
#include "common/base/size.h"
#include "coordinator/grammar/matcher.h"
#include "tests/check.h"

/* A text of a and b is a number: a 1, and then a bit for each letter. */
enum { LONGEST = 7, TEXTS = 2 << LONGEST, EMPTY = 1 };

typedef struct {
    pl_term term;
    bool has[TEXTS];
} language;

static unsigned size_of(unsigned text) {
    return 31U - (unsigned)__builtin_clz(text);
}

static pl_slice spell(unsigned text, char *letters) {
    unsigned size = size_of(text);
    for (unsigned i = 0; i < size; i++) letters[i] = text >> (size - 1 - i) & 1 ? 'b' : 'a';
    return (pl_slice){letters, size};
}

static language joined(const language *x, const language *y) {
    language l = {0};
    for (unsigned text = EMPTY; text < TEXTS; text++)
        for (unsigned cut = 0; cut <= size_of(text); cut++)
            l.has[text] |= x->has[text >> cut] && y->has[(text & ((1U << cut) - 1)) | 1U << cut];
    return l;
}

static void add_all(language *to, const language *from) {
    for (unsigned text = EMPTY; text < TEXTS; text++) to->has[text] |= from->has[text];
}

static language repeated(const language *x, uint32_t min, uint32_t max) {
    language l = {0}, power = {.has[EMPTY] = true};
    for (uint32_t count = 0; count <= PL_MIN(max, min + LONGEST); count++, power = joined(&power, x))
        if (count >= min) add_all(&l, &power);
    return l;
}

static language random_text(pl_terms *t, pl_random *r) {
    char letters[LONGEST];
    unsigned text = EMPTY + pl_random_below(r, 11);
    language l = {.term = pl_term_text(t, spell(text, letters))};
    l.has[text] = true;
    return l;
}

static language random_language(pl_terms *t, pl_random *r, unsigned depth) {
    unsigned kind = depth == 0 ? pl_random_below(r, 2) : 1 + pl_random_below(r, 8);
    if (kind == 0) return (language){.term = pl_term_range(t, 'a', 'b'), .has = {[2] = true, [3] = true}};
    if (kind == 1) return random_text(t, r);
    language x = random_language(t, r, depth - 1), l = {0};
    if (kind <= 3) {
        uint32_t min = pl_random_below(r, 3), max = kind == 2 ? PL_UNBOUNDED : pl_random_below(r, 4);
        l = repeated(&x, min, max);
        l.term = pl_term_repeat(t, x.term, min, max);
        return l;
    }
    language y = random_language(t, r, depth - 1);
    if (kind <= 5) l = joined(&x, &y);
    for (unsigned text = EMPTY; kind > 5 && text < TEXTS; text++)
        l.has[text] = kind == 6 ? x.has[text] || y.has[text] : x.has[text] && y.has[text] == (kind == 7);
    l.term = kind <= 5   ? PL_SEQUENCE(t, x.term, y.term)
             : kind == 6 ? PL_ANY_OF(t, x.term, y.term)
             : kind == 7 ? pl_term_both(t, x.term, y.term)
                         : pl_term_except(t, x.term, y.term);
    return l;
}

static pl_workspace *workspace;

static pl_match feed(const pl_grammar *g, pl_slice text, bool *may_end) {
    pl_matcher *m = pl_matcher_start(test_malloc(pl_matcher_bytes(g)), g);
    pl_match outcome = pl_matcher_accept_text(m, workspace, text);
    *may_end = outcome == PL_MATCH_OK && pl_matcher_may_end(m);
    test_free(m);
    return outcome;
}

static bool accepts(const pl_grammar *g, const char *text) {
    bool may_end;
    feed(g, pl_slice_of(text), &may_end);
    return may_end;
}

static pl_terms *create_terms(void) {
    pl_status st = {0};
    pl_terms *t = pl_terms_create(NULL, &st);
    assert_succeeds(t, st);
    return t;
}

/* The language is cut to the short texts, so that brute force also knows which beginnings can be finished. */
static void check_language(pl_terms *t, const language *l) {
    bool can_finish[TEXTS];
    for (size_t text = TEXTS; text-- > EMPTY;)
        can_finish[text] =
            l->has[text] || (2 * text < TEXTS && (can_finish[2 * text] || can_finish[2 * text + 1]));
    pl_status st = {0};
    pl_grammar *g = pl_terms_finish(t, l->term, &st);
    assert_int_equal(g != NULL, can_finish[EMPTY]);
    if (!g) assert_contains(st.text, "no answer can satisfy");
    for (unsigned text = EMPTY; g && text < TEXTS; text++) {
        char letters[LONGEST];
        bool may_end;
        assert_int_equal(feed(g, spell(text, letters), &may_end),
                         can_finish[text] ? PL_MATCH_OK : PL_MATCH_REJECTED);
        assert_int_equal(may_end, l->has[text]);
    }
    pl_grammar_free(g);
}

static void random_terms_allow_exactly_what_can_be_finished(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 1500; seed++) {
        pl_random r = {.key = seed};
        pl_terms *t = create_terms();
        language l = random_language(t, &r, 1 + seed % 4);
        bool has_any = false;
        for (unsigned text = EMPTY; text < TEXTS; text++) {
            char letters[LONGEST];
            assert_int_equal(pl_term_matches(t, l.term, spell(text, letters)), l.has[text]);
            has_any |= l.has[text];
        }
        l.term = pl_term_both(t, l.term, pl_term_repeat(t, pl_term_range(t, 'a', 'b'), 0, LONGEST));
        if (seed % 2) assert_int_equal(pl_term_is_empty(t, l.term), !has_any);
        check_language(t, &l);
        pl_terms_free(t);
    }
}

enum { LISTED = 4, LONGEST_LIST = 5 };

/* The listed members are the letters from a on, and the other one is the next letter. */
static bool is_valid_list(const pl_members *m, const bool *exists, const char *letters, unsigned count) {
    unsigned seen[LISTED + 1] = {0};
    for (unsigned i = 0; i < count; i++) {
        int member = letters[i] - 'a';
        if (!exists[member] || (seen[member]++ && member < LISTED)) return false;
        if (!m->any_order && i > 0 && letters[i] < letters[i - 1]) return false;
    }
    for (unsigned i = 0; i < LISTED; i++)
        if (m->required[i] && !seen[i]) return false;
    return count >= m->min && count <= m->max;
}

/* Returns whether the list can be finished. No list that can be needs more than LONGEST_LIST + LISTED
 * members, so only the shorter ones are compared. */
static bool check_lists(const pl_grammar *g, const pl_members *m, const bool *exists, char *letters,
                        unsigned count) {
    bool is_valid = is_valid_list(m, exists, letters, count), can_finish = is_valid;
    pl_members unbounded = *m;
    unbounded.min = 0;
    unbounded.required = (bool[LISTED]){0};
    bool may_go_on = count < LONGEST_LIST + LISTED && is_valid_list(&unbounded, exists, letters, count);
    for (int i = 0; may_go_on && i <= LISTED && !(can_finish && count >= LONGEST_LIST); i++) {
        letters[count] = (char)('a' + i);
        can_finish |= check_lists(g, m, exists, letters, count + 1);
    }
    if (!g || count > LONGEST_LIST) return can_finish;
    pl_buffer text = {0};
    for (unsigned i = 0; i < count; i++)
        pl_buffer_printf(&text, "%s%c", i > 0 && m->separator != PL_EMPTY_TEXT ? "," : "", letters[i]);
    bool may_end;
    assert_int_equal(feed(g, pl_slice_of_buffer(&text), &may_end),
                     can_finish ? PL_MATCH_OK : PL_MATCH_REJECTED);
    pl_buffer_free(&text);
    assert_int_equal(may_end, is_valid);
    return can_finish;
}

static void members_come_once_in_their_order_and_number(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 600; seed++) {
        pl_random r = {.key = seed};
        pl_terms *t = create_terms();
        pl_term members[LISTED + 1];
        bool required[LISTED], exists[LISTED + 1];
        for (unsigned i = 0; i <= LISTED; i++) {
            exists[i] = pl_random_below(&r, i < LISTED ? 8 : 2) > 0;
            members[i] =
                exists[i] ? pl_term_range(t, (uint8_t)('a' + i), (uint8_t)('a' + i)) : pl_term_rule(t);
            if (i < LISTED) required[i] = pl_random_below(&r, 4) == 0;
        }
        pl_members m = {.listed = members,
                        .required = required,
                        .count = LISTED,
                        .other = members[LISTED],
                        .separator = seed % 3 ? pl_term_literal(t, ",") : PL_EMPTY_TEXT,
                        .min = pl_random_below(&r, 2) * pl_random_below(&r, 6),
                        .max = pl_random_below(&r, 2) ? PL_UNBOUNDED : pl_random_below(&r, 6),
                        .any_order = seed % 2};
        pl_grammar *g = pl_terms_finish(t, pl_term_members(t, &m), &(pl_status){0});
        char letters[LONGEST_LIST + LISTED + 1] = "";
        assert_int_equal(check_lists(g, &m, exists, letters, 0), g != NULL);
        pl_grammar_free(g);
        pl_terms_free(t);
    }
}

static pl_grammar *finish(pl_terms *t, pl_term root) {
    pl_status st = {0};
    pl_grammar *g = pl_terms_finish(t, root, &st);
    assert_succeeds(g, st);
    pl_terms_free(t);
    return g;
}

static pl_buffer nested(const char *opening, const char *middle, const char *closing, unsigned depth) {
    pl_buffer text = {0};
    for (unsigned i = 0; i < depth; i++) pl_buffer_append_text(&text, opening);
    pl_buffer_append_text(&text, middle);
    for (unsigned i = 0; i < depth; i++) pl_buffer_append_text(&text, closing);
    return text;
}

/* Which of the two kinds of bracket was opened shows only at its end, so that 80 levels can be read in 2^80
 * ways. */
static void ambiguous_recursion_is_followed_until_it_is_too_deep(void **state) {
    (void)state;
    pl_terms *t = create_terms();
    pl_term value = pl_term_rule(t), opening = pl_term_literal(t, "(");
    pl_term_define(t, value,
                   PL_ANY_OF(t, pl_term_literal(t, "x"),
                             PL_SEQUENCE(t, opening, value, pl_term_literal(t, ")")),
                             PL_SEQUENCE(t, PL_SEQUENCE(t, opening, value), pl_term_literal(t, "]"))));
    pl_grammar *g = finish(t, value);
    pl_buffer deep = nested("((", "x", ")]", 40), too_deep = nested("(", "x", ")", 20000);
    assert_true(accepts(g, deep.data));
    assert_false(accepts(g, "((x)"));
    assert_int_equal(feed(g, pl_slice_of_buffer(&too_deep), &(bool){0}), PL_MATCH_TOO_DEEP);
    assert_true(accepts(g, "(x]"));
    pl_buffer_free(&deep);
    pl_buffer_free(&too_deep);
    pl_grammar_free(g);
}

static void a_branch_that_must_contain_itself_is_never_entered(void **state) {
    (void)state;
    pl_terms *t = create_terms();
    pl_term endless = pl_term_rule(t);
    pl_term_define(t, endless, PL_SEQUENCE(t, pl_term_literal(t, "["), endless, pl_term_literal(t, "]")));
    pl_grammar *g = finish(t, PL_ANY_OF(t, endless, pl_term_literal(t, "null")));
    assert_true(accepts(g, "null"));
    assert_int_equal(feed(g, pl_slice_of("["), &(bool){0}), PL_MATCH_REJECTED);
    pl_grammar_free(g);
}

/* This is ((?!aab).)*, in which the rule recurs inside a difference. */
static void a_lookahead_in_a_loop_has_few_states(void **state) {
    (void)state;
    pl_terms *t = create_terms();
    pl_term rule = pl_term_rule(t), loop = pl_term_optional(t, rule);
    pl_term_define(t, rule,
                   pl_term_except(t, PL_SEQUENCE(t, pl_term_range(t, 'a', 'b'), loop),
                                  PL_SEQUENCE(t, pl_term_literal(t, "aab"), pl_term_any_bytes(t))));
    pl_grammar *g = finish(t, loop);
    pl_buffer text = nested("ab", "", "a", 5000);
    assert_true(accepts(g, text.data));
    assert_int_equal(feed(g, pl_slice_of("baaab"), &(bool){0}), PL_MATCH_REJECTED);
    pl_buffer_free(&text);
    pl_grammar_free(g);
}

/* Each count is a state of its own, so the workspace forgets them all many times on the way. */
static void a_count_outlasts_the_workspace(void **state) {
    (void)state;
    pl_terms *t = create_terms();
    pl_grammar *g = finish(t, pl_term_repeat(t, pl_term_literal(t, "ab"), 50000, 50001));
    for (unsigned count = 49999; count <= 50002; count++) {
        pl_buffer text = nested("ab", "", "", count);
        assert_int_equal(accepts(g, text.data), count == 50000 || count == 50001);
        pl_buffer_free(&text);
    }
    pl_grammar_free(g);
}

static void counts_of_one_item_are_united_only_where_they_meet(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 300; seed++) {
        pl_random r = {.key = seed};
        pl_terms *t = create_terms();
        language items[] = {random_text(t, &r), random_text(t, &r)}, l = {0};
        for (int i = 0; i < 4; i++) {
            const language *item = &items[pl_random_below(&r, 2)], *tail = &items[pl_random_below(&r, 2)];
            uint32_t min = pl_random_below(&r, 5);
            uint32_t max = pl_random_below(&r, 6) ? min + pl_random_below(&r, 2) : PL_UNBOUNDED;
            language head = repeated(item, min, max), both = joined(&head, tail);
            add_all(&l, &both);
            l.term =
                PL_ANY_OF(t, l.term, PL_SEQUENCE(t, pl_term_repeat(t, item->term, min, max), tail->term));
        }
        l.term = pl_term_both(t, l.term, pl_term_repeat(t, pl_term_range(t, 'a', 'b'), 0, LONGEST));
        check_language(t, &l);
        pl_terms_free(t);
    }
}

/* This is ([a-z]+ ?){1,5000}, in which any letter may begin a word, so a text has many counts at once. */
static void an_ambiguous_count_has_a_small_state(void **state) {
    (void)state;
    pl_terms *t = create_terms();
    pl_term word = PL_SEQUENCE(t, pl_term_repeat(t, pl_term_range(t, 'a', 'z'), 1, PL_UNBOUNDED),
                               pl_term_optional(t, pl_term_literal(t, " ")));
    pl_grammar *g = finish(t, pl_term_repeat(t, word, 1, 5000));
    for (unsigned count = 5000; count <= 5001; count++) {
        pl_buffer text = nested("word ", "", "", count);
        assert_int_equal(feed(g, pl_slice_of_buffer(&text), &(bool){0}),
                         count == 5000 ? PL_MATCH_OK : PL_MATCH_REJECTED);
        pl_buffer_free(&text);
    }
    pl_grammar_free(g);
}

static void a_rejected_text_leaves_the_matcher_as_it_was(void **state) {
    (void)state;
    pl_terms *t = create_terms();
    pl_grammar *g = finish(t, pl_term_repeat(t, pl_term_literal(t, "a"), 200, 200));
    pl_matcher *m = pl_matcher_start(test_malloc(pl_matcher_bytes(g)), g);
    pl_buffer wrong = nested("a", "b", "", 150), right = nested("a", "", "", 200);
    assert_int_equal(pl_matcher_accept_text(m, workspace, pl_slice_of("aab")), PL_MATCH_REJECTED);
    assert_int_equal(pl_matcher_accept_text(m, workspace, pl_slice_of_buffer(&wrong)), PL_MATCH_REJECTED);
    assert_int_equal(pl_matcher_accept_text(m, workspace, pl_slice_of_buffer(&right)), PL_MATCH_OK);
    assert_true(pl_matcher_may_end(m));
    pl_buffer_free(&wrong);
    pl_buffer_free(&right);
    test_free(m);
    pl_grammar_free(g);
}

static void a_grammar_past_its_bounds_is_refused(void **state) {
    (void)state;
    pl_status st = {0};
    pl_terms *t = pl_terms_create_sized(NULL, 1024, &st);
    pl_term term = PL_EMPTY_TEXT;
    for (uint32_t i = 0; i < 2000; i++) term = PL_SEQUENCE(t, pl_term_range(t, 'a', 'z'), term);
    assert_true(pl_terms_are_exhausted(t));
    assert_null(pl_terms_finish(t, term, &st));
    assert_contains(st.text, "too large");
    pl_terms_free(t);

    /* To show that no text has both an a and a b thirty letters from its end takes 2^30 states. */
    t = create_terms();
    pl_term letter = pl_term_range(t, 'a', 'b'), any = pl_term_repeat(t, letter, 0, PL_UNBOUNDED);
    pl_term ending = pl_term_repeat(t, letter, 30, 30);
    term = pl_term_both(t, PL_SEQUENCE(t, any, pl_term_literal(t, "a"), ending),
                        PL_SEQUENCE(t, any, pl_term_literal(t, "b"), ending));
    assert_false(pl_term_is_empty(t, term));
    assert_false(pl_terms_are_exhausted(t));
    assert_null(pl_terms_finish(t, term, &(pl_status){0}));
    assert_true(pl_terms_are_exhausted(t));
    pl_terms_free(t);
}

int main(void) {
    workspace = pl_workspace_create(NULL, 1, &(pl_status){0});
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_terms_allow_exactly_what_can_be_finished),
        cmocka_unit_test(members_come_once_in_their_order_and_number),
        cmocka_unit_test(ambiguous_recursion_is_followed_until_it_is_too_deep),
        cmocka_unit_test(a_branch_that_must_contain_itself_is_never_entered),
        cmocka_unit_test(a_lookahead_in_a_loop_has_few_states),
        cmocka_unit_test(a_count_outlasts_the_workspace),
        cmocka_unit_test(counts_of_one_item_are_united_only_where_they_meet),
        cmocka_unit_test(an_ambiguous_count_has_a_small_state),
        cmocka_unit_test(a_rejected_text_leaves_the_matcher_as_it_was),
        cmocka_unit_test(a_grammar_past_its_bounds_is_refused),
    };
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    pl_workspace_free(workspace);
    return failed;
}
