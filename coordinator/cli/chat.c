#include "coordinator/cli/chat.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "coordinator/cli/ask.h"
#include "coordinator/cli/terminal.h"

enum { MOST_MESSAGES = 1024 };

typedef struct {
    pl_buffer contents[MOST_MESSAGES]; /* the user's, then the model's, and so on */
    pl_message messages[MOST_MESSAGES];
    size_t count;
} conversation;

static void forget_from(conversation *c, size_t first) {
    while (c->count > first) pl_buffer_free(&c->contents[--c->count]);
}

static bool print_and_remember(void *context, const pl_reply *reply, pl_status *st) {
    pl_buffer *answer = context;
    pl_buffer_append(answer, reply->text.data, reply->text.size);
    return answer->failed ? pl_fail_memory(st) : pl_print_piece(reply->text, st);
}

static bool take_turn(pl_node *n, pl_request request, conversation *c, const char *line, pl_status *st) {
    if (c->count + 2 > MOST_MESSAGES) return pl_fail(st, PL_INVALID, "the conversation is too long");
    pl_buffer_append_text(&c->contents[c->count++], line);
    if (c->contents[c->count - 1].failed) return pl_fail_memory(st);
    for (size_t i = 0; i < c->count; i++) {
        const char *role = i % 2 ? "assistant" : "user";
        c->messages[i] =
            (pl_message){{role, strlen(role)}, {pl_buffer_text(&c->contents[i]), c->contents[i].size}};
    }
    request.prompts = &(pl_prompt){.kind = PL_PROMPT_MESSAGES, .messages = c->messages, .count = c->count};
    request.prompt_count = 1;
    return pl_ask(n->engine, &request, print_and_remember, &c->contents[c->count++], st) &&
           pl_print_piece((pl_text){"\n", 1}, st);
}

bool pl_chat_on_terminal(pl_node *n, const pl_request *options, pl_status *st) {
    if (!n->chat_template)
        return pl_fail(st, PL_INVALID, "%s; or complete text with --prompt", n->no_chat.text);
    conversation *c = calloc(1, sizeof *c);
    if (!c) return pl_fail_memory(st);
    puts("Type a message. /clear starts again, and Ctrl-D ends.");
    char *line = NULL;
    size_t capacity = 0;
    while (pl_print_piece((pl_text){"\n> ", 3}, st) && getline(&line, &capacity, stdin) >= 0) {
        line[strcspn(line, "\r\n")] = '\0';
        size_t before = c->count;
        pl_status cause = {0};
        if (strcmp(line, "/clear") == 0) {
            forget_from(c, 0);
        } else if (*line && !take_turn(n, *options, c, line, &cause)) {
            if (cause.code != PL_INVALID && cause.code != PL_EXHAUSTED) {
                pl_fail(st, cause.code, "%s", cause.text);
                break;
            }
            pl_log(PL_ERROR, "%s (/clear starts again)", cause.text);
            forget_from(c, before);
        }
    }
    putchar('\n');
    free(line);
    forget_from(c, 0);
    free(c);
    return st->code == PL_OK;
}
