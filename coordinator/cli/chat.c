/* chat.c: keeps the conversation, and asks the engine for each of the model's turns. */
#include "coordinator/cli/chat.h"

#include <stdio.h>
#include <stdlib.h>

#include "coordinator/cli/line_editor.h"
#include "coordinator/cli/terminal.h"
#include "coordinator/node/blocking_call.h"

enum { MOST_MESSAGES = 1024 };

typedef struct {
    pl_buffer contents[MOST_MESSAGES]; /* The user's and the model's alternate. */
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

static bool take_turn(pl_node *n, pl_request request, conversation *c, pl_slice line, pl_status *st) {
    if (c->count + 2 > MOST_MESSAGES) return pl_fail(st, PL_INVALID, "the conversation is too long");
    pl_buffer_append_slice(&c->contents[c->count++], line);
    if (c->contents[c->count - 1].failed) return pl_fail_memory(st);
    for (size_t i = 0; i < c->count; i++) {
        const char *role = i % 2 ? "assistant" : "user";
        c->messages[i] =
            (pl_message){.role = pl_slice_of(role), .content = pl_slice_of_buffer(&c->contents[i])};
    }
    request.prompts = &(pl_prompt){.kind = PL_PROMPT_MESSAGES, .messages = c->messages, .count = c->count};
    request.prompt_count = 1;
    return pl_blocking_call(n->engine, &request, print_and_remember, &c->contents[c->count++], st) &&
           pl_print_piece(pl_slice_of("\n"), st);
}

/* A turn that the engine refuses is logged and forgotten, and the chat goes on. */
static bool act_on_line(pl_node *n, const pl_request *base, conversation *c, pl_slice line, pl_status *st) {
    if (pl_slice_is(line, "/clear")) {
        forget_from(c, 0);
        return true;
    }
    size_t before = c->count;
    pl_status cause = {0};
    if (line.size == 0 || take_turn(n, *base, c, line, &cause)) return true;
    if (cause.code != PL_INVALID && cause.code != PL_EXHAUSTED)
        return pl_fail(st, cause.code, "%s", cause.text);
    pl_log(PL_ERROR, "%s (/clear starts again)", cause.text);
    forget_from(c, before);
    return true;
}

bool pl_chat_on_terminal(pl_node *n, const pl_request *base, pl_status *st) {
    if (!n->files.text.chat_template)
        return pl_fail(st, PL_INVALID, "%s; or complete text with --prompt", n->files.text.no_chat.text);
    conversation *c = calloc(1, sizeof *c);
    if (!c) return pl_fail_memory(st);
    pl_line_editor *editor = pl_line_editor_open("> ", st);
    if (editor) {
        puts("Type a message. /clear starts again, and Ctrl-D ends.");
        pl_slice line;
        while (pl_print_piece(pl_slice_of("\n"), st) && pl_line_editor_read(editor, &line, st))
            if (!act_on_line(n, base, c, line, st)) break;
        putchar('\n');
    }
    pl_line_editor_close(editor);
    forget_from(c, 0);
    free(c);
    return st->code == PL_OK;
}
