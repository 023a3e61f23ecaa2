#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "coordinator/cli/ask.h"
#include "coordinator/cli/chat.h"
#include "coordinator/cli/commands.h"
#include "coordinator/cli/configure.h"
#include "coordinator/cli/terminal.h"
#include "coordinator/node/loading.h"
#include "coordinator/node/planning.h"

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
    for (uint32_t i = 0; i < o->stops.count; i++)
        stops[i] = (pl_slice){o->stops.values[i], strlen(o->stops.values[i])};
    r.sampling.stop.items = stops;
    r.sampling.stop.count = o->stops.count;
    return r;
}

/* Scores are kept as JSON text, which takes a tenth of the room that a tree of values would. */
typedef struct {
    pl_buffer text, token_ids, logprobs, prompt_logprobs;
    pl_finish finish;
} result;

static void write_score(pl_buffer *list, const pl_score *score, uint32_t alternatives) {
    if (list->size > 0) pl_buffer_append_text(list, ", ");
    if (score->rank == 0) {
        pl_buffer_append_text(list, "null");
        return;
    }
    pl_buffer_printf(list, "{\"token_id\": %d, \"logprob\": %.9g, \"top\": [", score->token,
                     (double)score->logprob);
    for (uint32_t i = 0; i < alternatives; i++)
        pl_buffer_printf(list, "%s{\"token_id\": %d, \"logprob\": %.9g}", i ? ", " : "", score->top_tokens[i],
                         (double)score->top_logprobs[i]);
    pl_buffer_append_text(list, "]}");
}

static bool collect(void *context, const pl_reply *reply, pl_status *st) {
    result *r = context;
    pl_buffer_append(&r->text, reply->text.data, reply->text.size);
    for (size_t i = 0; i < reply->token_count; i++) {
        pl_buffer_printf(&r->token_ids, "%s%d", r->token_ids.size ? ", " : "", reply->tokens[i]);
        if (reply->logprobs) write_score(&r->logprobs, &reply->logprobs[i], reply->logprob_alternatives);
    }
    for (size_t i = 0; i < reply->prompt_logprob_count; i++)
        write_score(&r->prompt_logprobs, &reply->prompt_logprobs[i], reply->prompt_logprob_alternatives);
    r->finish = reply->finish;
    return !(r->text.failed || r->token_ids.failed || r->logprobs.failed || r->prompt_logprobs.failed) ||
           pl_fail_memory(st);
}

static bool complete_as_json(pl_node *n, const pl_request *request, pl_status *st) {
    result r = {0};
    bool done = pl_ask(n->engine, request, collect, &r, st);
    json_t *text = done ? json_stringn(pl_buffer_text(&r.text), r.text.size) : NULL;
    if (text) {
        fputs("{\"text\": ", stdout);
        json_dumpf(text, stdout, JSON_ENCODE_ANY);
        printf(", \"finish_reason\": \"%s\", \"token_ids\": [%s], \"logprobs\": [%s], \"prompt_logprobs\": "
               "[%s]}\n",
               pl_finish_name(r.finish), pl_buffer_text(&r.token_ids), pl_buffer_text(&r.logprobs),
               pl_buffer_text(&r.prompt_logprobs));
    } else if (done) {
        done = pl_fail_memory(st);
    }
    json_decref(text);
    pl_buffer *buffers[] = {&r.text, &r.token_ids, &r.logprobs, &r.prompt_logprobs};
    for (size_t i = 0; i < PL_COUNT(buffers); i++) pl_buffer_free(buffers[i]);
    return done;
}

/* Without a tokenizer, the ids are all there is to show. */
static bool print_reply(void *context, const pl_reply *reply, pl_status *st) {
    const pl_node *n = context;
    for (size_t i = 0; i < reply->token_count && !n->files.text.tokenizer; i++)
        printf("%d ", reply->tokens[i]);
    return pl_print_piece(reply->text, st) && (!reply->finish || pl_print_piece((pl_slice){"\n", 1}, st));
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

bool pl_command_run(const pl_options *o, pl_status *st) {
    pl_buffer ids = {0};
    pl_node *n = NULL;
    if (check_usage(o, st) && (!o->prompt_token_ids || parse_token_ids(o->prompt_token_ids, &ids, st)))
        n = pl_create_configured_node(o, st);
    if (n && pl_node_plan(n, PL_NEED_EVERYTHING, st) && pl_node_adopt_plan(n, st) && pl_node_load(n, st) &&
        pl_node_start_engine(n, st)) {
        pl_slice stops[PL_MAX_NAMES];
        pl_prompt prompt = {.kind = PL_PROMPT_TOKENS,
                            .tokens = (const int32_t *)ids.data,
                            .count = ids.size / sizeof(int32_t)};
        if (o->prompt) prompt = (pl_prompt){.kind = PL_PROMPT_TEXT, .text = {o->prompt, strlen(o->prompt)}};
        pl_request request = request_of(o, stops);
        request.prompts = &prompt;
        request.prompt_count = 1;
        if (!o->prompt && !o->prompt_token_ids) {
            pl_chat_on_terminal(n, &request, st);
        } else if (o->json) {
            complete_as_json(n, &request, st);
        } else {
            pl_ask(n->engine, &request, print_reply, n, st);
        }
    }
    pl_buffer_free(&ids);
    return pl_node_destroy(n, st);
}
