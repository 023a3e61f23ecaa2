#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/base/wait.h"
#include "coordinator/api/grpc/client.h"
#include "coordinator/cli/commands.h"
#include "coordinator/cli/node.h"
#include "coordinator/cli/notify.h"
#include "coordinator/cli/serving.h"
#include "coordinator/cli/signals.h"
#include "coordinator/cli/terminal.h"
#include "coordinator/net/address.h"

#define DEMO_QUESTION "In two sentences, why do large ships float?"
#define DEMO_OPENING "Large ships float because"
#define DEMO_TOKENS 64U

static void print_demo_piece(void *context, pl_text piece) {
    pl_print_piece(piece, context);
}

/* A demonstration that fails, perhaps on a very short context, is no reason to stop serving. */
static void stream_an_answer(const pl_node *n, const char *address) {
    pl_message question = {pl_slice_of("user"), pl_slice_of(DEMO_QUESTION)};
    pl_prompt prompt = {.kind = PL_PROMPT_TEXT, .text = pl_slice_of(DEMO_OPENING)};
    if (n->chat_template) prompt = (pl_prompt){.kind = PL_PROMPT_MESSAGES, .messages = &question, .count = 1};
    pl_status st = {0};
    pl_print_piece(pl_slice_of(n->chat_template ? "\n> " DEMO_QUESTION "\n" : "\n" DEMO_OPENING), &st);
    int32_t tokens = (int32_t)PL_MIN(DEMO_TOKENS, n->plan.settings.max_model_len / 2);
    const char *key = n->options->api_keys.count ? n->options->api_keys.values[0] : NULL;
    if (!pl_grpc_generate(address, key, &prompt, tokens, print_demo_piece, &st, &st))
        pl_log(PL_WARNING, "the demonstration failed: %s", st.text);
    putchar('\n');
}

static void demonstrate(const pl_node *n, const pl_serving *s) {
    const char *host = n->options->host;
    if (strcmp(host, "0.0.0.0") == 0 || strcmp(host, "::") == 0 || strcmp(host, "[::]") == 0)
        host = "localhost";
    pl_address_string grpc = pl_address_text(host, pl_grpc_port(s->grpc));
    if (n->tokenizer) stream_an_answer(n, grpc.text);

    bool chats = n->tokenizer && n->chat_template;
    const char *prompt = chats          ? "\"messages\": [{\"role\": \"user\", \"content\": \"Hello!\"}]"
                         : n->tokenizer ? "\"prompt\": \"Once upon a time\""
                                        : NULL;
    const char *header = s->site.access.key_count ? " -H 'authorization: Bearer KEY'" : "";
    printf("\nThe server is running until Ctrl-C. Call it with any gRPC client:\n"
           "  grpcurl -plaintext%s -d '{%s, \"max_tokens\": 32}' \\\n"
           "    '%s' plimsoll.v1.Inference/Generate\n",
           header, prompt ? prompt : "\"prompt_token_ids\": [0, 1, 2]", grpc.text);
    uint16_t http_port = s->http ? pl_http_port(s->http, PL_MAIN_PORT) : 0;
    pl_address_string http = pl_address_text(host, http_port);
    if (http_port)
        printf("or any client of OpenAI's:\n"
               "  curl%s -d '{%s, \"max_tokens\": 32}' \\\n"
               "    'http://%s/v1/%scompletions'\n"
               "or open http://%s/ in a browser.\n",
               header, prompt ? prompt : "\"prompt\": [0, 1, 2]", http.text, chats ? "chat/" : "", http.text);
    fflush(stdout);
}

static bool announce(pl_node *n, pl_serving *s, pl_status *st) {
    return pl_serving_announce(s, &n->plan, pl_plan_describe(&n->setup, &n->plan), st);
}

/* Once the plan has been made known its sizes stand, whatever happens to the ranks. */
static bool load(pl_node *n, pl_serving *s, pl_status *st) {
    bool is_known = s->site.plan != NULL;
    if (!is_known &&
        !(pl_node_plan(n, PL_NEED_EVERYTHING, st) && pl_node_prepare(n, true, st) && announce(n, s, st)))
        return false;
    pl_dtype announced = n->plan.settings.dtype;
    bool loaded = is_known ? pl_node_reload(n, st) : pl_node_load(n, st);
    return (n->plan.settings.dtype == announced || announce(n, s, st)) && loaded;
}

/* One group of ranks, from its start until it fails or is asked to stop. False if it never became ready. */
static bool serve_once(pl_node *n, pl_serving *s, pl_status *st) {
    bool is_first = !pl_engine_plan(n->engine);
    if (!load(n, s, st)) return false;
    pl_signals_defer();
    if (!pl_node_start_engine(n, st)) return false;
    pl_serving_log_addresses(s, "ready");
    pl_notify("READY=1\nSTATUS=ready");
    if (n->options->demo && is_first) demonstrate(n, s);
    pl_signals_await();
    if (pl_signals_want_stop()) return true;
    pl_engine_stop(n->engine);
    *st = n->failure;
    return true;
}

/* A GPU that fails in its first start will do so again, but one that has served may only need a new
 * context. */
static bool may_mend(const pl_node *n, pl_code code) {
    return code == PL_UNAVAILABLE || (pl_engine_plan(n->engine) && (code == PL_DEVICE || code == PL_NO_FIT));
}

static void supervise(pl_node *n, pl_serving *s, pl_status *st) {
    uint32_t most = n->options->max_restarts;
    pl_serving_log_addresses(s, "listening");
    for (uint32_t restarts = 0;; restarts++) {
        bool was_ready = serve_once(n, s, st);
        if (!may_mend(n, st->code) || !pl_signals_resume()) return;
        if (restarts == most) break;
        pl_log(PL_WARNING, "restart %u of %u: %s", restarts + 1, most, st->text);
        pl_notify("STATUS=restarting its ranks");
        pl_node_drop_ranks(n, st);
        *st = (pl_status){0};
        if (!was_ready) sleep(1); /* or a passing fault would use up every restart at once */
    }
    if (most > 0) pl_log(PL_WARNING, "giving up, since --max-restarts is %u", most);
}

bool pl_command_serve(const pl_options *o, pl_status *st) {
    pl_node *n = pl_node_create(o, st);
    if (!n) return false;
    /* Listening comes first, so that a taken port shows before a long load and probes are answered in it. */
    pl_serving serving = {0};
    if (pl_serving_start(&serving, o, n->engine, st)) supervise(n, &serving, st);
    pl_notify("STOPPING=1");
    bool draining = pl_engine_ready(n->engine);
    if (draining) pl_log(PL_INFO, "stopping once open requests end, in at most %u s", o->drain_seconds);
    /* After a failure, calls need only the moment that it takes to send them the cause. */
    pl_serving_stop(&serving, (draining ? o->drain_seconds : 1) * PL_SECOND_NS);
    return pl_node_destroy(n, st);
}
