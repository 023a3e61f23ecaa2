/* The syntax of each dialect, refusals and bounds, and Unicode's properties against PCRE2. The Python tests
 * beside this one compare random expressions, formats and numbers with Python's own libraries. */
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>
#include <stdio.h>

#include "common/base/random.h"
#include "coordinator/grammar/regex/regex.h"
#include "coordinator/grammar/regex/string_formats.h"
#include "coordinator/text/code_point.h"
#include "tests/check.h"

static pl_terms *t;
static pl_speller *s;

static int set_up(void **state) {
    (void)state;
    pl_status st = {0};
    return (t = pl_terms_create(NULL, &st)) && (s = pl_speller_create(t, &st)) ? 0 : -1;
}

static int tear_down(void **state) {
    (void)state;
    pl_speller_free(s);
    pl_terms_free(t);
    return 0;
}

/* Matching counts towards the bound on work too. */
static void start_afresh(void **state) {
    tear_down(state);
    assert_int_equal(set_up(state), 0);
}

static pl_term compile(const char *pattern, pl_regex_use use, pl_reading reading) {
    pl_status st = {0};
    pl_term term = PL_NOTHING;
    if (!pl_regex_term(s, &(pl_regex){.pattern = pl_slice_of(pattern), .use = use, .reading = reading}, &term,
                       &st))
        fail_msg("%s: %s", pattern, st.text);
    return term;
}

static bool matches(pl_term term, const char *text) {
    return pl_term_matches(t, term, pl_slice_of(text));
}

static void assert_refused(const char *pattern, const char *words) {
    pl_status st = {0};
    pl_term term;
    if (pl_regex_term(s, &(pl_regex){.pattern = pl_slice_of(pattern), .use = PL_REGEX_SEARCH}, &term, &st))
        fail_msg("%.80s was accepted", pattern);
    assert_int_equal(st.code, PL_INVALID);
    assert_contains(st.text, words);
}

static void reads_the_syntax_of_each_dialect(void **state) {
    (void)state;
    static const struct {
        const char *pattern, *match, *mismatch;
    } cases[] = {
        {"(?P<a>x)(?<b$1>y)", "xy", "x"},
        {"a{2}?b{,1}c{1,}", "aacc", "aabbc"},
        {"a{|{x}|{}|]|}", "{x}", "a"},
        {"a{0,2147483647}", "aaa", "b"},
        {"\\x41\\x{e9}\\u00e9\\u{1F600}\\U0001F600", "Aéé😀😀", "A"},
        {"\\101\\07[\\1][\\b]\\cJ\\a\\v\\f", "A\a\1\b\n\a\v\f", "A"},
        {"\\/\\-\\é\\<", "/-é<", "\\/"},
        {"[]a]+", "]a", "b"},
        {"[^]", "\n", ""},
        {"a|[]", "a", ""},
        {"[\\w-.]+", "a-.", ","},
        {"[+-\\d]+", "+-1", ","},
        {"[a-c-e]+", "b-e", "d"},
        {"[--/]", ".", ","},
        {"[[a&&]+", "[&a", "]"},
        {"[\\u0020-\\uD7FF\\uD800\\uDC00-\\uDBFF\\uDFFF]", "é", "\n"},
        {"(?i)straße[é]", "STRAßEÉ", "STRASSEÉ"},
        {"(?i)[^\\W_]+", "kKsi1", "_"},
        {"a(?i)b(?-i:c)(?:(?-i)d)e", "aBcdE", "aBcDE"},
        {"(?x) a + [ ] \\# # why\n b", "aa #b", "a + #b"},
        {"a(?#why)+", "aa", ""},
        {"(?s:.).", "\na", "a\n"},
        {"(?m)a$\\n^b\\z", "a\nb", "a\nb\n"},
        {"\\pL\\p{Letter}\\p{gc=Nd}\\P{ Upper_case-letter }\\p{ASCII}", "é語٣a~", "é語٣A~"},
        {"\\p{Han}\\p{Script=Greek}\\p{Emoji}", "語λ😀", "、λ😀"},
        {".*(?<=^|,)b", "a,b", "ab"},
        {"((?<!a)[ab])*", "bba", "bab"},
    };
    for (size_t i = 0; i < PL_COUNT(cases); i++) {
        pl_term term = compile(cases[i].pattern, PL_REGEX_WHOLE, PL_NARROW);
        if (!matches(term, cases[i].match) || matches(term, cases[i].mismatch))
            fail_msg("%s", cases[i].pattern);
    }
}

static void only_the_wide_reading_has_what_validators_dispute(void **state) {
    (void)state;
    static const struct {
        const char *pattern, *text;
    } cases[] = {
        {"^a$", "a\n"},
        {"^a(?!$)", "a\n"},
        {"^.$", "\r"},
        {"^.$", "\xE2\x80\xA8"},
        {"\\d", "٣"},
        {"\\D", "٣"},
        {"[^\\w]", "é"},
        {"\\s", "\xEF\xBB\xBF"},
        {"\\S", "\x1C"},
        {"a\\b", "aé"},
        {"(?m)^b", "a\rb"},
        {"(?i)k", "\xE2\x84\xAA"},
        {"\\uD83D\\uDE00", "😀"},
        {"\\B", ""},
    };
    for (size_t i = 0; i < PL_COUNT(cases); i++) {
        if (matches(compile(cases[i].pattern, PL_REGEX_SEARCH, PL_NARROW), cases[i].text) ||
            !matches(compile(cases[i].pattern, PL_REGEX_SEARCH, PL_WIDE), cases[i].text))
            fail_msg("%s", cases[i].pattern);
    }
}

static void a_refusal_names_the_construct_and_its_place(void **state) {
    (void)state;
    static const struct {
        const char *pattern, *words;
    } cases[] = {
        {"(é)\\1", "the backreference at character 4 of the expression cannot be enforced"},
        {"(?<a>x)\\k<a>", "the backreference at character 8"},
        {"(?P=a)", "the backreference at character 1"},
        {"a(?>b)", "the atomic group at character 2"},
        {"a++", "the possessive quantifier at character 2"},
        {"(?(1)a)", "the conditional group"},
        {"a(?<!bc)", "the lookbehind at character 2 of the expression is not of one character"},
        {"(?<!a)(?<!b)(?<!c)\\b", "the lookbehind at character 19 of the expression is one too many"},
        {"^((?!.*x).)*$", "the lookahead at character 3 of the expression is repeated"},
        {"^(a\\b.){300}", "more than 256 times"},
        {"(?R)", "unknown kind or flag"},
        {"(?<>a)", "needs a name"},
        {"(?#", "the comment"},
        {"a(b", "the group at character 2 of the expression has no closing parenthesis"},
        {"ab)", "the parenthesis at character 3"},
        {"[a", "has no closing ]"},
        {"[^]a[b]", "ends in different places"},
        {"[z-a]", "the range at character 2"},
        {"[[:alpha:]]", "the POSIX class"},
        {"[a-z&&[^e]]", "the operation on classes"},
        {"*a", "has nothing to repeat"},
        {"a{2}{3}", "has nothing to repeat"},
        {"a{3,2}", "minimum above its maximum"},
        {"a{99999999999999999999999}", "counts beyond"},
        {"a\\", "escapes nothing"},
        {"\\Q", "the escape \\Q"},
        {"\\u12", "lacks some of its hexadecimal digits"},
        {"\\x{110000}", "beyond U+10FFFF"},
        {"\\777", "beyond \\377"},
        {"\\p{Klingon}", "is not a category"},
        {"\\p{L", "needs a name"},
        {"\xC3", "not valid UTF-8"},
    };
    for (size_t i = 0; i < PL_COUNT(cases); i++) assert_refused(cases[i].pattern, cases[i].words);
    assert_true(matches(compile("a", PL_REGEX_WHOLE, PL_NARROW), "a"));
}

static void assert_repetition_refused(const char *start, const char *middle, const char *end, int count,
                                      const char *words) {
    pl_buffer pattern = {0};
    for (int i = 0; i < count; i++) pl_buffer_append_text(&pattern, start);
    pl_buffer_append_text(&pattern, middle);
    for (int i = 0; i < count; i++) pl_buffer_append_text(&pattern, end);
    assert_refused(pattern.data, words);
    pl_buffer_free(&pattern);
}

static void depth_size_and_work_are_bounded(void **state) {
    (void)state;
    assert_repetition_refused("(", "a", ")", 10000, "at character 65 of the expression is nested too deeply");
    assert_repetition_refused("a", "", "", 70000, "has 70000 bytes, and the limit is 65536");
    assert_repetition_refused("a", "", "", 40000, "too large or complex");
    assert_repetition_refused("(", "^", "){200}", 20, "too large or complex");
    assert_refused("b", "too large or complex");
    pl_term term; /* A format has no way to fail, so it needs none of the work that is spent. */
    assert_int_equal(pl_string_format_term(s, pl_slice_of("ipv4"), PL_SPELLING_RAW, &term), PL_FORMAT_BUILT);
    assert_true(matches(term, "1.2.3.4"));
}

/* Equal terms have equal names, so this shows that these have the shape whose masks are quick. */
static void any_text_is_a_repeat_of_one_character(void **state) {
    (void)state;
    pl_term character = pl_spell_any_character(s, PL_SPELLING_RAW);
    pl_term anything = pl_term_repeat(t, character, 0, PL_UNBOUNDED);
    static const char *const patterns[] = {"",         ".*",          "^.*",
                                           "[a-z]*|b", "^[\\s\\S]*$", "^(.|\\s|\\r|\\u2028|\\u2029)*?$"};
    for (size_t i = 0; i < PL_COUNT(patterns); i++)
        assert_int_equal(compile(patterns[i], PL_REGEX_SEARCH, PL_NARROW), anything);
    assert_int_equal(compile("(?s)^.{0,9}$", PL_REGEX_SEARCH, PL_NARROW), pl_term_repeat(t, character, 0, 9));
    assert_int_equal(compile(".*a+b+.*", PL_REGEX_SEARCH, PL_NARROW),
                     compile("ab", PL_REGEX_SEARCH, PL_NARROW));
}

static void texts_are_spelled_in_one_way(void **state) {
    (void)state;
    pl_slice text = {.data = "\"é\\/\n\x1F\0\x7F", .size = 9};
    assert_true(matches(pl_spell_text(s, PL_SPELLING_JSON, text), "\\\"é\\\\/\\n\\u001f\\u0000\x7F"));
    assert_true(pl_term_matches(t, pl_spell_text(s, PL_SPELLING_RAW, text), text));
    assert_int_equal(pl_spell_text(s, PL_SPELLING_JSON, pl_slice_of("")), PL_EMPTY_TEXT);
    assert_int_equal(pl_spell_text(s, PL_SPELLING_RAW, pl_slice_of("\xC3")), PL_NOTHING);
    static const char *const broken[] = {"\xC0\x80",         "\xE0\x9F\xBF",     "\xED\xA0\x80",
                                         "\xF0\x8F\xBF\xBF", "\xF4\x90\x80\x80", "\x80"};
    for (size_t i = 0; i < PL_COUNT(broken); i++)
        assert_false(matches(pl_spell_any_character(s, PL_SPELLING_RAW), broken[i]));
}

static void a_free_character_has_every_escape_but_lone_surrogates(void **state) {
    (void)state;
    static const char *const good[] = {"a",   "\x7F",    "😀",      "\\/",     "\\\"",
                                       "\\b", "\\u0000", "\\uD7fF", "\\ue000", "\\uD83d\\udE00"};
    static const char *const bad[] = {"",
                                      "ab",
                                      "\"",
                                      "\\",
                                      "\n",
                                      "\\a",
                                      "\\u123",
                                      "\\uD800",
                                      "\\udc00",
                                      "\\ud800\\ud800",
                                      "\\ud800\\u0041"};
    pl_term character = pl_spell_free_json_character(s);
    for (size_t i = 0; i < PL_COUNT(good); i++) assert_true(matches(character, good[i]));
    for (size_t i = 0; i < PL_COUNT(bad); i++) assert_false(matches(character, bad[i]));
}

/* ---- Against PCRE2 ---- */

static pcre2_code *pcre2_of(const char *pattern, uint32_t options) {
    int error;
    PCRE2_SIZE offset;
    pcre2_code *code =
        pcre2_compile((PCRE2_SPTR)pattern, PCRE2_ZERO_TERMINATED, PCRE2_UTF | options, &error, &offset, NULL);
    assert_non_null(code);
    return code;
}

static bool pcre2_finds(const pcre2_code *code, pl_slice text) {
    pcre2_match_data *data = pcre2_match_data_create(1, NULL);
    int result = pcre2_match(code, (PCRE2_SPTR)text.data, text.size, 0, 0, data, NULL);
    pcre2_match_data_free(data);
    assert_true(result >= PCRE2_ERROR_NOMATCH);
    return result >= 0;
}

static void properties_agree_with_pcre2(void **state) {
    static const char *const patterns[] = {"\\p{L}",          "\\P{Lu}",          "[\\p{N}\\p{Sc}]",
                                           "[^\\p{P}\\p{Z}]", "\\p{sc=Hiragana}", "\\P{Alphabetic}"};
    pcre2_code *unassigned = pcre2_of("[\\p{Cn}\\p{Co}]", 0);
    for (size_t i = 0; i < PL_COUNT(patterns); i++) {
        pl_term narrow = compile(patterns[i], PL_REGEX_WHOLE, PL_NARROW),
                wide = compile(patterns[i], PL_REGEX_WHOLE, PL_WIDE);
        pcre2_code *code = pcre2_of(patterns[i], 0);
        for (int32_t c = 0; c < 0x20000; c += c < 0x3100 ? 1 : 29) {
            char bytes[4];
            pl_slice text = pl_utf8_encode(c, bytes);
            if (!utf8proc_codepoint_valid(c) || utf8proc_category(c) == UTF8PROC_CATEGORY_CN ||
                pcre2_finds(unassigned, text))
                continue;
            bool expected = pcre2_finds(code, text);
            if (pl_term_matches(t, narrow, text) != expected || pl_term_matches(t, wide, text) != expected)
                fail_msg("%s and U+%04X", patterns[i], (unsigned)c);
        }
        pcre2_code_free(code);
        start_afresh(state);
    }
    pcre2_code_free(unassigned);
}

#define ANY(r, array) (array)[pl_random_below(r, PL_COUNT(array))]

static void append_random_expression(pl_buffer *out, pl_random *r, int depth) {
    static const char *const atoms[] = {"a", "b", "-", ".", "[ab]", "[^a]", "\\w", "\\W"};
    static const char *const assertions[] = {"^",      "$",       "\\b", "(?<=a)", "(?<!-|^)",
                                             "(?!ab)", "(?=b|$)", "|",   "|"};
    static const char *const quantifiers[] = {"", "", "", "*", "+", "?", "{2}", "{1,2}?", "{2,}"};
    for (uint32_t count = 1 + pl_random_below(r, 4); count > 0; count--) {
        uint32_t roll = pl_random_below(r, 4);
        if (roll == 0) {
            pl_buffer_append_text(out, ANY(r, assertions));
            continue;
        }
        if (roll == 1 && depth > 0) {
            pl_buffer_append_text(out, "(");
            append_random_expression(out, r, depth - 1);
            pl_buffer_append_text(out, ")");
        } else {
            pl_buffer_append_text(out, ANY(r, atoms));
        }
        pl_buffer_append_text(out, ANY(r, quantifiers));
    }
}

static void random_searches_agree_with_pcre2(void **state) {
    pl_random r = {.key = 1};
    for (int round = 0; round < 1000; round++) {
        pl_buffer pattern = {0};
        bool anchored = round % 2; /* At a free end of a search, a loop need not go round. */
        pl_buffer_append_text(&pattern, anchored ? "^(" : "");
        append_random_expression(&pattern, &r, 2);
        pl_buffer_append_text(&pattern, anchored ? ")+$" : "");
        pl_term term = compile(pattern.data, PL_REGEX_SEARCH, PL_NARROW);
        pcre2_code *code = pcre2_of(pattern.data, PCRE2_NO_START_OPTIMIZE | PCRE2_NO_AUTO_POSSESS);
        for (int i = 0; i < 30; i++) {
            char text[8] = {0};
            for (uint32_t size = pl_random_below(&r, 7); size > 0; size--)
                text[size - 1] = "ab-"[pl_random_below(&r, 3)];
            if (matches(term, text) != pcre2_finds(code, pl_slice_of(text)))
                fail_msg("%s and \"%s\"", pattern.data, text);
        }
        pcre2_code_free(code);
        pl_buffer_free(&pattern);
        start_afresh(state);
    }
}

int main(void) {
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(reads_the_syntax_of_each_dialect),
        TEST(only_the_wide_reading_has_what_validators_dispute),
        TEST(a_refusal_names_the_construct_and_its_place),
        TEST(depth_size_and_work_are_bounded),
        TEST(any_text_is_a_repeat_of_one_character),
        TEST(texts_are_spelled_in_one_way),
        TEST(a_free_character_has_every_escape_but_lone_surrogates),
        TEST(properties_agree_with_pcre2),
        TEST(random_searches_agree_with_pcre2),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
