/* command_run.c: `plimsoll run`, which completes one prompt or starts a chat. */
#include <ctype.h>
#include <float.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "coordinator/cli/chat.h"
#include "coordinator/cli/commands.h"
#include "coordinator/cli/configure.h"
#include "coordinator/cli/terminal.h"
#include "coordinator/node/blocking_call.h"
#include "coordinator/node/loading.h"
#include "coordinator/node/planning.h"
#include "coordinator/util/json_writer.h"

/* Takes "1,2,3", "1 2 3" or "[1, 2, 3]". */
static bool parse_token_ids(const char *text, pl_buffer *ids, pl_status *st) {
    static const char separators[] = "[], \t\r\n";
    for (const char *at = text + strspn(text, separators); *at; at += strspn(at, separators)) {
        char *end = NULL;
        unsigned long long id = strtoull(at, &end, 10);
        if (!isdigit((unsigned char)*at) || id > INT32_MAX || (*end && !strchr(separators, *end)))
            return pl_fail(st, PL_INVALID,
                           "--prompt-token-ids: '%.*s' is not a token id; write them as 1,2,3",
                           (int)PL_MIN(strcspn(at, separators), (size_t)32), at);
        pl_buffer_append(ids, &(int32_t){(int32_t)id}, sizeof(int32_t));
        at = end;
    }
    return !ids->failed || pl_fail_memory(st);
}

static pl_request request_of(const pl_options *o, pl_slice stops[PL_MAX_NAMES]) {
    pl_request r = pl_request_defaults();
    r.sampling = o->sampling;
    for (uint32_t i = 0; i < o->stops.count; i++) stops[i] = pl_slice_of(o->stops.values[i]);
    r.sampling.stop.items = stops;
    r.sampling.stop.count = o->stops.count;
    return r;
}

/* The lists are kept as JSON text, which takes a tenth of the room that a tree of values would. */
typedef struct {
    pl_buffer json;
    pl_json_writer writer;
} json_list;

typedef struct {
    pl_buffer text;
    json_list token_ids, logprobs, prompt_logprobs;
    pl_finish finish;
} result;

static void begin_list(json_list *list) {
    list->writer = (pl_json_writer){.out = &list->json, .spaced = true};
    pl_json_begin_array(&list->writer, NULL);
}

static void begin_scored_token(pl_json_writer *w, int32_t token, float logprob) {
    pl_json_begin_object(w, NULL);
    pl_json_put_integer(w, "token_id", token);
    pl_json_put_real(w, "logprob", (double)logprob, FLT_DECIMAL_DIG);
}

static void put_score(pl_json_writer *w, const pl_score *score, uint32_t alternatives) {
    if (score->rank == 0) {
        pl_json_put_null(w, NULL);
        return;
    }
    begin_scored_token(w, score->token, score->logprob);
    pl_json_begin_array(w, "top");
    for (uint32_t i = 0; i < alternatives; i++) {
        begin_scored_token(w, score->top_tokens[i], score->top_logprobs[i]);
        pl_json_end_object(w);
    }
    pl_json_end_array(w);
    pl_json_end_object(w);
}

static bool check_memory(const result *r, pl_status *st) {
    return !(r->text.failed || r->token_ids.json.failed || r->logprobs.json.failed ||
             r->prompt_logprobs.json.failed) ||
           pl_fail_memory(st);
}

static bool collect(void *context, const pl_reply *reply, pl_status *st) {
    result *r = context;
    pl_buffer_append_slice(&r->text, reply->text);
    for (size_t i = 0; i < reply->token_count; i++) {
        pl_json_put_integer(&r->token_ids.writer, NULL, reply->tokens[i]);
        if (reply->logprobs) put_score(&r->logprobs.writer, &reply->logprobs[i], reply->logprob_alternatives);
    }
    for (size_t i = 0; i < reply->prompt_logprob_count; i++)
        put_score(&r->prompt_logprobs.writer, &reply->prompt_logprobs[i], reply->prompt_logprob_alternatives);
    r->finish = reply->finish;
    return check_memory(r, st);
}

static bool print_result(result *r, pl_status *st) {
    pl_buffer text = {0};
    pl_json_put_string(&(pl_json_writer){.out = &text}, NULL, pl_slice_of_buffer(&r->text));
    pl_json_end_array(&r->token_ids.writer);
    pl_json_end_array(&r->logprobs.writer);
    pl_json_end_array(&r->prompt_logprobs.writer);
    bool ok = text.failed ? pl_fail_memory(st) : check_memory(r, st);
    if (ok)
        printf("{\"text\": %s, \"finish_reason\": \"%s\", \"token_ids\": %s, \"logprobs\": %s, "
               "\"prompt_logprobs\": %s}\n",
               text.data, pl_finish_name(r->finish), r->token_ids.json.data, r->logprobs.json.data,
               r->prompt_logprobs.json.data);
    pl_buffer_free(&text);
    return ok;
}

static bool complete_as_json(pl_node *n, const pl_request *request, pl_status *st) {
    result r = {0};
    json_list *lists[] = {&r.token_ids, &r.logprobs, &r.prompt_logprobs};
    for (size_t i = 0; i < PL_COUNT(lists); i++) begin_list(lists[i]);
    bool done = pl_blocking_call(n->engine, request, collect, &r, st) && print_result(&r, st);
    pl_buffer_free(&r.text);
    for (size_t i = 0; i < PL_COUNT(lists); i++) pl_buffer_free(&lists[i]->json);
    return done;
}

/* Without a tokenizer, the ids are all there is to show. */
static bool print_reply(void *context, const pl_reply *reply, pl_status *st) {
    const pl_node *n = context;
    for (size_t i = 0; i < reply->token_count && !n->files.text.tokenizer; i++)
        printf("%d ", reply->tokens[i]);
    return pl_print_piece(reply->text, st) && (!reply->finish || pl_print_piece(pl_slice_of("\n"), st));
}

static bool check_usage(const pl_options *o, pl_status *st) {
    if (o->prompt && o->prompt_token_ids)
        return pl_fail(st, PL_INVALID,
                       "--prompt and --prompt-token-ids both give the prompt; use one of them");
    if ((o->sampling.has_logprobs || o->sampling.has_prompt_logprobs) && !o->json)
        return pl_fail(st, PL_INVALID, "logprobs are printed only as JSON; add --json");
    if (!o->prompt && !o->prompt_token_ids && (o->json || !isatty(STDIN_FILENO)))
        return pl_fail(st, PL_INVALID,
                       "give a prompt with --prompt TEXT; a chat needs a terminal, and no --json");
    if (o->sampling.temperature == 0 &&
        (o->sampling.top_k > 0 || o->sampling.top_p < 1 || o->sampling.has_seed))
        pl_log(PL_WARNING, "--top-k, --top-p and --seed change nothing until --temperature is above 0");
    return true;
}

static bool complete(pl_node *n, const pl_options *o, const pl_buffer *ids, pl_status *st) {
    pl_slice stops[PL_MAX_NAMES];
    pl_request request = request_of(o, stops);
    if (!o->prompt && !o->prompt_token_ids) return pl_chat_on_terminal(n, &request, st);

    pl_prompt prompt = {
        .kind = PL_PROMPT_TOKENS, .tokens = (const int32_t *)ids->data, .count = ids->size / sizeof(int32_t)};
    if (o->prompt) prompt = (pl_prompt){.kind = PL_PROMPT_TEXT, .text = pl_slice_of(o->prompt)};
    request.prompts = &prompt;
    request.prompt_count = 1;
    return o->json ? complete_as_json(n, &request, st)
                   : pl_blocking_call(n->engine, &request, print_reply, n, st);
}

bool pl_command_run(const pl_options *o, pl_status *st) {
    pl_buffer ids = {0};
    pl_node *n = NULL;
    if (check_usage(o, st) && (!o->prompt_token_ids || parse_token_ids(o->prompt_token_ids, &ids, st)))
        n = pl_create_configured_node(o, st);
    if (n && pl_node_plan(n, PL_NEED_EVERYTHING, st) && pl_node_adopt_plan(n, st) && pl_node_load(n, st) &&
        pl_node_start_engine(n, st))
        complete(n, o, &ids, st);
    pl_buffer_free(&ids);
    return pl_node_destroy(n, st);
}
