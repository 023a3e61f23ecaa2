/* probe.c: lets Python call the reply library, in the way of tests/coordinator/text/probe.c. The format, the
 * template, the vocabulary and the rules of one request stay for the next. */
#include <stdio.h>
#include <stdlib.h>

#include "common/base/random.h"
#include "common/base/utf8.h"
#include "coordinator/grammar/matcher.h"
#include "coordinator/reply/parser.h"
#include "coordinator/text/chat_template.h"
#include "coordinator/text/decoder.h"
#include "coordinator/util/json.h"

static struct {
    pl_reply_format format;
    pl_reply_start start;
    pl_chat_template *chat_template;
    pl_tokenizer *tokenizer;
    pl_vocabulary *vocabulary;
    pl_workspace *workspace;
    pl_reply_rules *rules;
    _Alignas(8) char matcher[PL_MAX_MATCHER_BYTES];
} kept;

static const char *const starts[] = {[PL_IN_CONTENT] = "in content",
                                     [PL_BEFORE_REASONING] = "before reasoning",
                                     [PL_AT_REASONING] = "at reasoning",
                                     [PL_IN_REASONING] = "in reasoning",
                                     [PL_AFTER_REASONING] = "after reasoning"};

static pl_slice text_at(const json_t *object, const char *key) {
    return pl_slice_of_json(json_object_get(object, key));
}

static json_int_t number_at(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}

static json_t *string_of(pl_slice text) {
    return json_stringn(text.data, text.size);
}

static size_t index_of(pl_slice word, const char *const *words, size_t count) {
    size_t i = 0;
    while (i < count && !pl_slice_is(word, words[i])) i++;
    PL_ASSERT(i < count);
    return i;
}

static void forget_rules(void) {
    pl_reply_rules_free(kept.rules);
    kept.rules = NULL;
}

static void forget_vocabulary(void) {
    forget_rules();
    pl_workspace_free(kept.workspace);
    pl_vocabulary_free(kept.vocabulary);
    pl_tokenizer_free(kept.tokenizer);
}

static json_t *list_names(const json_t *request, pl_status *st) {
    (void)request, (void)st;
    json_t *calls = json_array(), *reasoning = json_array();
    for (size_t i = 0; pl_call_format_names(i); i++)
        pl_json_append(&calls, json_string(pl_call_format_names(i)));
    for (size_t i = 0; pl_reasoning_format_names(i); i++)
        pl_json_append(&reasoning, json_string(pl_reasoning_format_names(i)));
    return json_pack("{so so}", "calls", calls, "reasoning", reasoning);
}

static json_t *choose(const json_t *request, pl_status *st) {
    if (!pl_reply_format_choose(text_at(request, "source"),
                                json_string_value(json_object_get(request, "calls")),
                                json_string_value(json_object_get(request, "reasoning")), &kept.format, st))
        return NULL;
    json_t *ends = json_array();
    for (size_t i = 0; pl_reply_format_end_token(kept.format, i); i++)
        pl_json_append(&ends, json_string(pl_reply_format_end_token(kept.format, i)));
    return json_pack("{ss ss so so}", "calls", pl_call_format_name(kept.format.calls), "reasoning",
                     pl_reasoning_format_name(kept.format.reasoning), "end_tokens", ends, "reasoning_end",
                     string_of(pl_reply_format_reasoning_end(kept.format)));
}

static json_t *load_template(const json_t *request, pl_status *st) {
    pl_chat_template_free(kept.chat_template);
    kept.chat_template = pl_chat_template_from_json(json_object_get(request, "config"), NULL, st);
    return json_null();
}

static json_t *render(const json_t *request, pl_status *st) {
    pl_chat chat = pl_chat_from_json(request);
    pl_taint_buffer prompt = {0};
    json_t *result = NULL;
    if (pl_chat_template_render(kept.chat_template, &chat, PL_MIB, &prompt, st))
        result = json_pack("{so ss}", "text", string_of(pl_slice_of_buffer(&prompt.text)), "start",
                           starts[pl_reply_start_of(kept.format, pl_taint_view(&prompt))]);
    pl_taint_buffer_free(&prompt);
    return result;
}

/* Without a tokenizer, grammars know no control tokens. */
static json_t *use_tokenizer(const json_t *request, pl_status *st) {
    json_t *root = json_object_get(request, "tokenizer");
    forget_vocabulary();
    kept.tokenizer = root ? pl_tokenizer_from_json(root, NULL, st) : NULL;
    kept.vocabulary = kept.tokenizer ? pl_vocabulary_create(kept.tokenizer, (pl_controls){0},
                                                            pl_tokenizer_id_count(kept.tokenizer), st)
                                     : NULL;
    kept.workspace = pl_workspace_create(kept.vocabulary, 1, st);
    return json_null();
}

static json_t *compile(const json_t *request, pl_status *st) {
    static const char *const kinds[] = {[PL_ANY_ANSWER] = "",
                                        [PL_JSON_OBJECT_ANSWER] = "json_object",
                                        [PL_JSON_SCHEMA_ANSWER] = "json_schema",
                                        [PL_REGEX_ANSWER] = "regex",
                                        [PL_CHOICE_ANSWER] = "choice"};
    const json_t *listed = json_object_get(request, "tools");
    size_t count = json_array_size(listed);
    pl_tool *tools = calloc(count + 1, sizeof *tools);
    PL_ASSERT(tools);
    for (size_t i = 0; i < count; i++) {
        const json_t *tool = json_array_get(listed, i);
        tools[i] = (pl_tool){.name = text_at(tool, "name"),
                             .parameters = text_at(tool, "parameters"),
                             .strict = json_is_true(json_object_get(tool, "strict"))};
    }
    kept.start = (pl_reply_start)index_of(text_at(request, "start"), starts, PL_COUNT(starts));
    pl_reply_terms terms = {
        .format = kept.format,
        .start = kept.start,
        .tool_use = {.tools = tools,
                     .count = count,
                     .required = json_is_true(json_object_get(request, "required")),
                     .single = json_is_true(json_object_get(request, "single"))},
        .constraint = {.kind = (pl_constraint_kind)index_of(text_at(request, "kind"), kinds, PL_COUNT(kinds)),
                       .text = text_at(request, "constraint")},
        .max_terms = (uint32_t)number_at(request, "max_terms")};
    forget_rules();
    if (pl_reply_needs_rules(terms.tool_use, terms.constraint))
        kept.rules = pl_reply_rules_compile(&terms, kept.vocabulary, st);
    free(tools);
    return json_integer(kept.rules ? (json_int_t)pl_reply_rules_bytes(kept.rules) : 0);
}

/* Gives whether the whole text is a reply, and the longest start of it that could become one. */
static json_t *match(const json_t *request, pl_status *st) {
    pl_slice text = text_at(request, "text");
    pl_matcher *m = pl_matcher_start(kept.matcher, pl_reply_rules_grammar(kept.rules));
    pl_buffer ids = {0};
    size_t good = 0;
    if (!kept.tokenizer) {
        while (good < text.size &&
               pl_matcher_accept_text(m, kept.workspace, pl_slice_between(text, good, good + 1)) ==
                   PL_MATCH_OK)
            good++;
    } else if (pl_tokenizer_encode(kept.tokenizer, text.data, text.size, false, SIZE_MAX, &ids, st)) {
        const int32_t *tokens = (const int32_t *)ids.data;
        for (size_t i = 0, size; i < ids.size / sizeof *tokens; i++, good += size) {
            if (pl_matcher_accept(m, kept.workspace, tokens[i]) != PL_MATCH_OK) break;
            pl_tokenizer_token_bytes(kept.tokenizer, tokens[i], &size);
        }
    }
    pl_buffer_free(&ids);
    return json_pack(
        "{sb so}", "accepted", good == text.size && pl_matcher_may_end(m), "good",
        string_of(pl_slice_between(text, 0, pl_utf8_valid_size(pl_slice_between(text, 0, good)))));
}

/* Picks a token that the mask allows, from `first` on if it can. */
static int32_t pick(const uint32_t *mask, uint32_t first, uint32_t count, pl_random *random) {
    int32_t picked = -1;
    for (uint32_t id = first, seen = 0; id < count; id++)
        if (mask[id / 32] >> id % 32 & 1 && pl_random_below(random, ++seen) == 0) picked = (int32_t)id;
    return picked < 0 && first > 0 ? pick(mask, 0, count, random) : picked;
}

/* Plays a model of random weights that likes the tokens from "liked" on. Gives its reply, or null if that has
 * not ended within "steps" tokens. */
static json_t *walk(const json_t *request, pl_status *st) {
    uint32_t count = pl_tokenizer_id_count(kept.tokenizer), mask[64];
    PL_ASSERT(count <= 32 * PL_COUNT(mask));
    pl_random random = {.key = (uint64_t)number_at(request, "seed")};
    pl_matcher *m = pl_matcher_start(kept.matcher, pl_reply_rules_grammar(kept.rules));
    pl_decoder decoder = pl_decoder_start(kept.tokenizer, (pl_decoder_options){0});
    pl_buffer text = {0};
    bool ended = false;
    for (json_int_t steps = number_at(request, "steps"); steps > 0 && !ended; steps--) {
        pl_match outcome = pl_matcher_fill_mask(m, kept.workspace, mask);
        ended = pl_matcher_may_end(m) && (outcome != PL_MATCH_OK || pl_random_below(&random, 24) == 0);
        if (ended || outcome == PL_MATCH_TOO_DEEP) break;
        if (outcome != PL_MATCH_OK) {
            pl_fail(st, PL_INVALID, "no token can follow %s", pl_buffer_text(&text));
            break;
        }
        uint32_t first = pl_random_below(&random, 3) ? (uint32_t)number_at(request, "liked") : 0;
        int32_t token = pick(mask, first, count, &random);
        if (pl_matcher_accept(m, kept.workspace, token) != PL_MATCH_OK) break;
        pl_decoder_push(&decoder, token, false, &text);
    }
    pl_decoder_finish(&decoder, &text);
    json_t *result = ended ? string_of(pl_slice_of_buffer(&text)) : json_null();
    pl_buffer_free(&text);
    return result;
}

static void note_part(void *parts, pl_reply_part part) {
    static const char *const kinds[] = {[PL_CONTENT_PART] = "content",
                                        [PL_REASONING_PART] = "reasoning",
                                        [PL_CALL_PART] = "call",
                                        [PL_ARGUMENTS_PART] = "arguments"};
    PL_ASSERT(part.text.size > 0 && pl_utf8_valid_size(part.text) == part.text.size);
    json_array_append_new(parts, json_pack("[s i o]", kinds[part.kind], part.call, string_of(part.text)));
}

/* A piece is a text, or a list of one text that is hidden. Gives the parts, with ["fed", whether it is in
 * reasoning, whether it is in a call] after each piece. */
static json_t *parse(const json_t *request, pl_status *st) {
    (void)st;
    const json_t *pieces = json_object_get(request, "pieces");
    json_t *parts = json_array();
    pl_part_sink sink = {.take = note_part, .context = parts};
    pl_reply_parser p = pl_reply_parser_start(kept.format, kept.start, kept.rules);
    for (size_t i = 0; i < json_array_size(pieces); i++) {
        const json_t *piece = json_array_get(pieces, i);
        if (json_is_array(piece))
            pl_reply_parser_feed_hidden(&p, pl_slice_of_json(json_array_get(piece, 0)), sink);
        else
            pl_reply_parser_feed(&p, pl_slice_of_json(piece), sink);
        json_array_append_new(parts, json_pack("[s b b]", "fed", pl_reply_parser_in_reasoning(&p),
                                               pl_reply_parser_in_call(&p)));
    }
    pl_reply_parser_finish(&p, sink);
    return parts;
}

static void serve(pl_slice line) {
    static const char *const names[] = {"names",   "choose", "load_template", "render", "use_tokenizer",
                                        "compile", "match",  "walk",          "parse"};
    static json_t *(*const operations[])(const json_t *, pl_status *) = {
        list_names, choose, load_template, render, use_tokenizer, compile, match, walk, parse};
    pl_status st = {0};
    json_t *request = pl_json_parse_object(line.data, line.size, "the request", &st);
    json_t *result =
        operations[index_of(text_at(request, "operation"), names, PL_COUNT(names))](request, &st);
    json_t *reply =
        st.code == PL_OK
            ? json_pack("{sO}", "result", result)
            : json_pack("{so sb}", "error", json_stringn(st.text, pl_utf8_valid_size(pl_slice_of(st.text))),
                        "exhausted", st.code == PL_EXHAUSTED);
    json_dumpf(reply, stdout, JSON_COMPACT);
    putchar('\n');
    fflush(stdout);
    json_decref(reply);
    json_decref(result);
    json_decref(request);
}

int main(void) {
    kept.workspace = pl_workspace_create(NULL, 1, &(pl_status){0});
    char *line = NULL;
    ssize_t size;
    for (size_t room = 0; (size = getline(&line, &room, stdin)) > 0;) serve((pl_slice){line, (size_t)size});
    free(line);
    forget_vocabulary();
    pl_chat_template_free(kept.chat_template);
    return 0;
}
