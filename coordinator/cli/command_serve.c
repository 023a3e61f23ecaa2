#include <stdio.h>
#include <string.h>

#include "common/base/wait.h"
#include "coordinator/api/grpc_client.h"
#include "coordinator/cli/commands.h"
#include "coordinator/cli/node.h"
#include "coordinator/cli/signals.h"
#include "coordinator/cli/terminal.h"

#define DEMO_QUESTION "In two sentences, why do large ships float?"
#define DEMO_OPENING "Large ships float because"
#define DEMO_TOKENS 64U

typedef struct {
    char text[300];
} address;

static address address_of(const char *host, uint16_t port) {
    address a;
    bool bare_ipv6 = strchr(host, ':') && host[0] != '[';
    snprintf(a.text, sizeof a.text, bare_ipv6 ? "[%.256s]:%u" : "%.256s:%u", host, port);
    return a;
}

static pl_text text_of(const char *text) {
    return (pl_text){text, strlen(text)};
}

static void print_demo_piece(void *context, pl_text piece) {
    pl_print_piece(piece, context);
}

/* A demonstration that fails, perhaps on a very short context, is no reason to stop serving. */
static void demonstrate(const pl_node *n, uint16_t port) {
    const char *host = n->options->host;
    bool everywhere = strcmp(host, "0.0.0.0") == 0 || strcmp(host, "::") == 0 || strcmp(host, "[::]") == 0;
    address server = address_of(everywhere ? "localhost" : host, port);
    const char *request = "\"prompt_token_ids\": [0, 1, 2]";
    if (n->tokenizer) {
        pl_message question = {text_of("user"), text_of(DEMO_QUESTION)};
        pl_prompt prompt = {.kind = PL_PROMPT_TEXT, .text = text_of(DEMO_OPENING)};
        request = "\"prompt\": \"Once upon a time\"";
        if (n->chat_template) {
            prompt = (pl_prompt){.kind = PL_PROMPT_MESSAGES, .messages = &question, .count = 1};
            request = "\"messages\": [{\"role\": \"user\", \"content\": \"Hello!\"}]";
        }
        pl_status st = {0};
        pl_print_piece(text_of(n->chat_template ? "\n> " DEMO_QUESTION "\n" : "\n" DEMO_OPENING), &st);
        int32_t tokens = (int32_t)PL_MIN(DEMO_TOKENS, n->plan.settings.max_model_len / 2);
        if (!pl_grpc_generate(server.text, &prompt, tokens, print_demo_piece, &st, &st))
            pl_log(PL_WARNING, "the demonstration failed: %s", st.text);
        putchar('\n');
    }
    printf("\nThe server is running until Ctrl-C. Call it with any gRPC client, for example:\n"
           "  grpcurl -plaintext -d '{%s, \"max_tokens\": 32}' \\\n"
           "    '%s' plimsoll.v1.Inference/Generate\n",
           request, server.text);
    fflush(stdout);
}

bool pl_command_serve(const pl_options *o, pl_status *st) {
    pl_node *n = pl_node_create(o, st);
    if (!n) return false;
    /* Listening comes first, so that a taken port shows before a long load and probes are answered in it. */
    pl_grpc_config config = pl_grpc_config_of(o);
    pl_grpc_server *server = pl_grpc_start(&config, n->engine, st);
    if (server && pl_node_plan(n, PL_NEED_EVERYTHING, st) && pl_node_load(n, true, st)) {
        pl_signals_defer();
        if (pl_node_start_engine(n, st)) {
            pl_log(PL_INFO, "ready: gRPC on %s", address_of(o->host, pl_grpc_port(server)).text);
            if (o->demo) demonstrate(n, pl_grpc_port(server));
            pl_signals_await_stop();
        }
    }
    bool draining = pl_engine_ready(n->engine);
    if (draining) pl_log(PL_INFO, "stopping once open requests end, in at most %u s", o->drain_seconds);
    /* After a failure, calls need only the moment that it takes to send them the cause. */
    pl_grpc_stop(server, (draining ? o->drain_seconds : 1) * PL_SECOND_NS);
    return pl_node_destroy(n, st);
}
