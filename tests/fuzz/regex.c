/* regex.c: a line of text, and then a regular expression. The expression is compiled for both uses, in both
 * spellings and both readings, which must agree on the text as far as their meanings overlap. */
#include "coordinator/grammar/regex/regex.h"

#include <jansson.h>
#include <stdlib.h>

#include "coordinator/grammar/matcher.h"
#include "tests/fuzz/fuzz.h"

typedef enum { NO, YES, UNKNOWN } verdict;

/* The matcher prunes what cannot be finished, which must never change the verdict on a whole text. */
static void check_matcher(pl_terms *t, pl_term term, pl_slice text, bool expected) {
    static pl_workspace *workspace;
    pl_status st = {0};
    if (!workspace) workspace = pl_workspace_create(NULL, 1, &st);
    pl_grammar *g = pl_terms_finish(t, term, &st);
    if (!g) {
        PL_ASSERT(!expected || !pl_terms_check(t, &(pl_status){0}));
        return;
    }
    pl_matcher *m = pl_matcher_start(malloc(pl_matcher_bytes(g)), g);
    pl_match match = pl_matcher_accept_text(m, workspace, text);
    PL_ASSERT(match == PL_MATCH_TOO_DEEP || expected == (match == PL_MATCH_OK && pl_matcher_may_end(m)));
    free(m);
    pl_grammar_free(g);
}

static verdict judge(pl_regex regex, pl_slice text) {
    pl_status st = {0};
    pl_terms *t = pl_terms_create_sized(NULL, PL_MAX_TERMS / 8, &st);
    pl_speller *s = pl_speller_create(t, &st);
    PL_ASSERT(t && s);
    pl_term term;
    bool compiled = pl_regex_term(s, &regex, &term, &st);
    fuzz_check_verdict(compiled, &st);
    bool matches = compiled && pl_term_matches(t, term, text);
    bool is_known = compiled && pl_terms_check(t, &(pl_status){0});
    if (is_known && regex.spelling == PL_SPELLING_JSON) check_matcher(t, term, text, matches);
    pl_speller_free(s);
    pl_terms_free(t);
    return !is_known ? UNKNOWN : matches ? YES : NO;
}

/* jansson spells a text as we do, but for the case of a hexadecimal digit. */
static void check_json_spelling(pl_regex regex, pl_slice text, verdict raw) {
    json_t *string = json_stringn(text.data, text.size);
    char *quoted = string ? json_dumps(string, JSON_ENCODE_ANY) : NULL;
    if (quoted && !strstr(quoted, "\\u")) {
        regex.spelling = PL_SPELLING_JSON;
        verdict spelled = judge(regex, (pl_slice){.data = quoted + 1, .size = strlen(quoted) - 2});
        PL_ASSERT(spelled == raw || spelled == UNKNOWN || raw == UNKNOWN);
    }
    free(quoted);
    json_decref(string);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    pl_slice pattern = {.data = (const char *)data, .size = size}, text = fuzz_take_line(&pattern);
    verdict whole = judge((pl_regex){.pattern = pattern, .use = PL_REGEX_WHOLE}, text);
    pl_regex search = {.pattern = pattern, .use = PL_REGEX_SEARCH};
    verdict narrow = judge(search, text);
    check_json_spelling(search, text, narrow);
    search.reading = PL_WIDE;
    verdict wide = judge(search, text);
    PL_ASSERT(wide != NO || (narrow != YES && whole != YES));
    return 0;
}
