/* reply.c: a model's reply, in any format. The input's lines are the name of the calls' format, that of the
 * reasoning's, a tool's name, its schema, and a regular expression for the content or nothing. Then come a
 * line whose first byte picks the start and the tool choice, and the reply itself. */
#include <stdio.h>

#include "common/base/utf8.h"
#include "coordinator/grammar/matcher.h"
#include "coordinator/reply/parser.h"
#include "coordinator/util/json.h"
#include "tests/fuzz/fuzz.h"

enum { MAX_TERMS = 4096 };

typedef struct {
    pl_buffer log;       /* every part, with a mark wherever the kind or the call changes */
    pl_buffer arguments; /* of the latest call */
    pl_reply_part last;
    uint32_t calls, whole_calls;
    size_t bytes;
    bool has_content;
} record;

static void end_call(record *r) {
    pl_status st = {0};
    json_t *arguments = pl_json_parse_object(pl_buffer_text(&r->arguments), r->arguments.size, "a call", &st);
    r->whole_calls += arguments != NULL;
    json_decref(arguments);
    pl_buffer_truncate(&r->arguments, 0);
}

static void note(void *context, pl_reply_part part) {
    record *r = context;
    PL_ASSERT(part.text.size > 0 && pl_utf8_valid_size(part.text) == part.text.size);
    if (part.kind == PL_CALL_PART) {
        PL_ASSERT(part.call == r->calls++);
        end_call(r);
    }
    if (part.kind == PL_ARGUMENTS_PART) {
        PL_ASSERT(part.call + 1 == r->calls);
        pl_buffer_append_slice(&r->arguments, part.text);
    }
    if (part.kind != r->last.kind || part.call != r->last.call)
        pl_buffer_printf(&r->log, "\xFF%d", part.kind);
    pl_buffer_append_slice(&r->log, part.text);
    r->last = part;
    r->bytes += part.text.size;
    r->has_content |= part.kind == PL_CONTENT_PART;
}

static record parse(const pl_reply_terms *terms, const pl_reply_rules *rules, pl_slice text, bool in_pieces) {
    record r = {0};
    pl_part_sink sink = {.take = note, .context = &r};
    pl_reply_parser p = pl_reply_parser_start(terms->format, terms->start, rules);
    for (size_t start = 0, end = 0; start < text.size; start = end) {
        pl_utf8_next(text, &end);
        if (!in_pieces) end = text.size;
        pl_reply_parser_feed(&p, pl_slice_between(text, start, end), sink);
        PL_ASSERT(r.bytes <= end * PL_PARSER_GROWTH);
    }
    pl_reply_parser_finish(&p, sink);
    end_call(&r);
    pl_buffer_free(&r.arguments);
    return r;
}

static bool is_allowed(const pl_reply_rules *rules, pl_slice text) {
    static pl_workspace *workspace;
    static _Alignas(8) char block[PL_MAX_MATCHER_BYTES];
    if (!workspace) workspace = pl_workspace_create(NULL, 1, &(pl_status){0});
    pl_matcher *m = pl_matcher_start(block, pl_reply_rules_grammar(rules));
    return pl_matcher_accept_text(m, workspace, text) == PL_MATCH_OK && pl_matcher_may_end(m);
}

static void check(const pl_reply_terms *terms, const pl_reply_rules *rules, pl_slice text) {
    record whole = parse(terms, rules, text, false), cut = parse(terms, rules, text, true);
    PL_ASSERT(pl_slice_equal(pl_slice_of_buffer(&whole.log), pl_slice_of_buffer(&cut.log)));
    if (rules) {
        bool allowed = is_allowed(rules, text);
        fuzz_note(allowed, "the grammar does not allow the reply");
        PL_ASSERT(!allowed || whole.whole_calls == whole.calls);
        PL_ASSERT(!allowed || !terms->tool_use.required || (whole.calls > 0 && !whole.has_content));
        PL_ASSERT(!allowed || !terms->tool_use.single || whole.calls <= 1);
    }
    pl_buffer_free(&whole.log);
    pl_buffer_free(&cut.log);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    pl_slice input = {(const char *)data, size};
    input.size = pl_utf8_valid_size(input);
    char names[2][32];
    for (size_t i = 0; i < PL_COUNT(names); i++) {
        pl_slice line = fuzz_take_line(&input);
        snprintf(names[i], sizeof names[i], "%.*s", (int)line.size, line.data);
    }
    pl_tool tool = {.name = fuzz_take_line(&input)};
    tool.parameters = fuzz_take_line(&input);
    pl_slice pattern = fuzz_take_line(&input), choice = fuzz_take_line(&input);
    unsigned bits = choice.size ? (uint8_t)choice.data[0] : 0;
    pl_reply_terms terms = {
        .start = (pl_reply_start)((bits & 7) % (PL_AFTER_REASONING + 1)),
        .tool_use = {.tools = &tool, .count = 1, .required = bits & 8, .single = bits & 16},
        .constraint = {.kind = pattern.size ? PL_REGEX_ANSWER : PL_ANY_ANSWER, .text = pattern},
        .max_terms = MAX_TERMS};
    pl_status st = {0};
    pl_reply_rules *rules = NULL;
    /* Mistral's name covers two formats, so the reply stands in for the template. */
    if (pl_reply_format_choose(input, names[0], names[1], &terms.format, &st)) {
        check(&terms, NULL, input);
        rules = pl_reply_rules_compile(&terms, NULL, &st);
    }
    fuzz_check_verdict(rules != NULL, &st);
    if (rules) check(&terms, rules, input);
    pl_reply_rules_free(rules);
    return 0;
}
