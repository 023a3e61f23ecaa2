/* test_tool_calls.c: each answer is parsed whole and in seeded pieces. A call is recorded as
 * «name|arguments». */
#include "common/base/random.h"
#include "common/base/size.h"
#include "common/base/utf8.h"
#include "coordinator/text/tool_calls.h"
#include "tests/check.h"

typedef struct {
    pl_buffer text;
    uint32_t calls;
    bool in_call;
} record;

static void end_call(record *r) {
    if (r->in_call) pl_buffer_append_text(&r->text, "»");
    r->in_call = false;
}

static void note_prose(void *context, pl_slice text) {
    record *r = context;
    assert_int_equal(pl_utf8_valid_size(text), text.size);
    end_call(r);
    pl_buffer_append_slice(&r->text, text);
}

static void note_call(void *context, uint32_t number, pl_slice name) {
    record *r = context;
    assert_int_equal(number, r->calls++);
    end_call(r);
    pl_buffer_printf(&r->text, "«%.*s|", (int)name.size, name.data);
    r->in_call = true;
}

static void note_arguments(void *context, uint32_t number, pl_slice json) {
    record *r = context;
    assert_true(r->in_call && number + 1 == r->calls);
    assert_int_equal(pl_utf8_valid_size(json), json.size);
    pl_buffer_append_slice(&r->text, json);
}

static record parse(pl_tool_format format, pl_slice text, uint64_t longest_piece, pl_random *random) {
    record r = {0};
    pl_tool_callbacks callbacks = {
        .prose = note_prose, .call = note_call, .arguments = note_arguments, .context = &r};
    pl_tool_parser parser = {.format = format};
    for (size_t start = 0, end = 0; start < text.size; start = end) {
        for (uint64_t n = 1 + pl_random_next(random) % longest_piece; n > 0 && end < text.size; n--)
            pl_utf8_next(text, &end);
        pl_tool_parser_feed(&parser, pl_slice_between(text, start, end), &callbacks);
    }
    pl_tool_parser_finish(&parser, &callbacks);
    end_call(&r);
    return r;
}

/* `expected` is NULL where only the agreement of all ways of cutting is known. */
static void expect(pl_tool_format format, const char *answer, const char *expected) {
    pl_random random = {.key = 1};
    record whole = parse(format, pl_slice_of(answer), UINT64_MAX, &random);
    if (expected) assert_string_equal(pl_buffer_text(&whole.text), expected);
    if (whole.calls == 0) assert_string_equal(pl_buffer_text(&whole.text), answer);
    for (uint64_t longest = 1; longest < 20; longest += 3) {
        record cut = parse(format, pl_slice_of(answer), longest, &random);
        assert_string_equal(pl_buffer_text(&cut.text), pl_buffer_text(&whole.text));
        pl_buffer_free(&cut.text);
    }
    pl_buffer_free(&whole.text);
}

static void hermes_calls_are_found(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"<tool_call>\n{\"name\": \"f\", \"arguments\": {\"a\": [1, {\"b\": \"}é\\\"\"}]}}\n</tool_call>",
         "«f|{\"a\": [1, {\"b\": \"}é\\\"\"}]}»"},
        {"Let me "
         "see.\n\n<tool_call>{\"name\":\"f\",\"arguments\":{}}</tool_call>\n<tool_call>{\"name\":\"g\"}</"
         "tool_call>\nDone",
         "Let me see.«f|{}»«g|{}»Done"},
        {"<tool_call>{\"arguments\": {\"name\": \"x\"}, \"name\": \"f\"}</tool_call>",
         "«f|{\"name\": \"x\"}»"},
        {"<tool_call>{\"name\": \"f\", \"arguments\": {\"p\": \"\\\\\"}, \"id\": {\"n\": 1}}",
         "«f|{\"p\": \"\\\\\"}»"},
        {"<<tool_call>{\"name\": \"f\", \"arguments\": {\"cut\": \"sh", "<«f|{\"cut\": \"sh»"},
        {"a < b, <tool> and <tool_call> in prose \n", NULL},
        {"<tool_call>{\"no\": \"name\"}</tool_call>", "<tool_call>{\"no\": \"name\"}</tool_call>"},
        {"<tool_call>{\"name\": \"f\", \"arguments\": \"{\\\"a\\\": 1}\"}",
         "<tool_call>{\"name\": \"f\", \"arguments\": \"{\\\"a\\\": 1}\"}"},
        {"{\"name\": \"f\", \"arguments\": {}}", "{\"name\": \"f\", \"arguments\": {}}"},
        {"<tool_call>{\"name\": \"f", "<tool_call>{\"name\": \"f"},
    };
    for (size_t i = 0; i < PL_COUNT(cases); i++) expect(PL_HERMES_TOOLS, cases[i][0], cases[i][1]);
}

static void llama_calls_are_found(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"\n{\"name\": \"f\", \"parameters\": {\"a\": 1}}", "«f|{\"a\": 1}»"},
        {"{\"type\": \"function\", \"name\": \"f\", \"parameters\": {}}; {\"name\": \"g\", \"parameters\": "
         "{\"b\": 2}}",
         "«f|{}»«g|{\"b\": 2}»"},
        {"{\"name\": \"Ada\", \"born\": 1815}", "{\"name\": \"Ada\", \"born\": 1815}"},
        {"Try {\"name\": \"f\", \"parameters\": {}}", "Try {\"name\": \"f\", \"parameters\": {}}"},
    };
    for (size_t i = 0; i < PL_COUNT(cases); i++) expect(PL_LLAMA3_TOOLS, cases[i][0], cases[i][1]);
}

static void arguments_may_be_longer_than_what_is_held(void **state) {
    (void)state;
    pl_buffer value = {0}, answer = {0}, expected = {0};
    for (int i = 0; i < 3 * PL_TOOL_HELD_BYTES; i++) pl_buffer_append_text(&value, "é");
    pl_tool_call_opening(PL_HERMES_TOOLS, pl_slice_of("write"), &answer);
    pl_buffer_printf(&answer, " {\"text\": \"%s\"}}\n</tool_call>", value.data);
    pl_buffer_printf(&expected, "«write|{\"text\": \"%s\"}»", value.data);
    expect(PL_HERMES_TOOLS, answer.data, expected.data);

    pl_buffer_truncate(&answer, 0);
    pl_buffer_printf(&answer, "{\"essay\": \"%s\"}", value.data);
    expect(PL_LLAMA3_TOOLS, answer.data, answer.data);
    pl_buffer_free(&value);
    pl_buffer_free(&answer);
    pl_buffer_free(&expected);
}

static void any_text_parses_alike_however_it_is_cut(void **state) {
    (void)state;
    static const char *const pieces[] = {"<tool_call>{",
                                         "</tool_call>",
                                         "{",
                                         "}",
                                         "[",
                                         "]",
                                         "\"name\":\"f\"",
                                         "\"arguments\":{",
                                         "\"",
                                         ":",
                                         ",",
                                         "\\",
                                         " ",
                                         "<",
                                         ";",
                                         "é"};
    pl_random random = {.key = 2};
    for (int round = 0; round < 20000; round++) {
        pl_buffer answer = {0};
        for (uint64_t n = pl_random_next(&random) % 14; n > 0; n--)
            pl_buffer_append_text(&answer, pieces[pl_random_next(&random) % PL_COUNT(pieces)]);
        expect(round % 2 ? PL_HERMES_TOOLS : PL_LLAMA3_TOOLS, pl_buffer_text(&answer), NULL);
        pl_buffer_free(&answer);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(hermes_calls_are_found),
        cmocka_unit_test(llama_calls_are_found),
        cmocka_unit_test(arguments_may_be_longer_than_what_is_held),
        cmocka_unit_test(any_text_parses_alike_however_it_is_cut),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
