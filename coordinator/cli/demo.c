/* demo.c: calls the server as a gRPC client, and prints commands that do the same. */
#include "coordinator/cli/demo.h"

#include <stdio.h>
#include <string.h>

#include "coordinator/api/native/client.h"
#include "coordinator/cli/terminal.h"
#include "coordinator/net/address.h"

#define DEMO_QUESTION "In two sentences, why do large ships float?"
#define DEMO_OPENING "Large ships float because"
#define DEMO_TOKENS 64U

typedef struct {
    pl_status st;
    bool was_reasoning;
} printer;

/* Reasoning is shown, since a model may not get beyond it in so few tokens. */
static void print_demo_piece(void *context, pl_slice piece, bool is_reasoning) {
    printer *p = context;
    if (p->was_reasoning && !is_reasoning) pl_print_piece(pl_slice_of("\n\n"), &p->st);
    (is_reasoning ? pl_print_aside : pl_print_piece)(piece, &p->st);
    p->was_reasoning = is_reasoning;
}

/* A demonstration that fails, perhaps on a very short context, is no reason to stop serving. */
static void stream_an_answer(const pl_node *n, const char *address, const char *key) {
    pl_message question = {.role = pl_slice_of("user"), .content = pl_slice_of(DEMO_QUESTION)};
    pl_prompt prompt = {.kind = PL_PROMPT_TEXT, .text = pl_slice_of(DEMO_OPENING)};
    if (n->files.text.chat_template)
        prompt = (pl_prompt){.kind = PL_PROMPT_MESSAGES, .messages = &question, .count = 1};
    printer p = {0};
    pl_print_piece(pl_slice_of(n->files.text.chat_template ? "\n> " DEMO_QUESTION "\n" : "\n" DEMO_OPENING),
                   &p.st);
    int32_t tokens = (int32_t)PL_MIN(DEMO_TOKENS, n->plan.settings.max_model_len / 2);
    if (!pl_grpc_generate(address, key, &prompt, tokens, print_demo_piece, &p, &p.st))
        pl_log(PL_WARNING, "the demonstration failed: %s", p.st.text);
    putchar('\n');
}

static void print_sample_calls(const pl_node *n, const pl_api_servers *s, const char *host) {
    pl_address_string grpc = pl_address_text(host, pl_grpc_port(s->grpc));
    bool chats = n->files.text.tokenizer && n->files.text.chat_template;
    const char *prompt = chats ? "\"messages\": [{\"role\": \"user\", \"content\": \"Hello!\"}]"
                         : n->files.text.tokenizer ? "\"prompt\": \"Once upon a time\""
                                                   : NULL;
    const char *header = s->frontend.access.key_count ? " -H 'authorization: Bearer KEY'" : "";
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

void pl_demonstrate(const pl_node *n, const pl_api_servers *s) {
    pl_log_flush(); /* The output must follow the line that says "ready". */
    const char *host = s->config->host;
    if (strcmp(host, "0.0.0.0") == 0 || strcmp(host, "::") == 0 || strcmp(host, "[::]") == 0)
        host = "localhost";
    pl_address_string grpc = pl_address_text(host, pl_grpc_port(s->grpc));
    const pl_access_options *access = &s->config->access;
    if (n->files.text.tokenizer) stream_an_answer(n, grpc.text, access->key_count ? access->keys[0] : NULL);
    print_sample_calls(n, s, host);
}
