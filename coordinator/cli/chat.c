/* chat.c: keeps the conversation, and asks the engine for each of the model's turns. */
#include "coordinator/cli/chat.h"

#include <stdio.h>

#include "coordinator/cli/line_editor.h"
#include "coordinator/cli/terminal.h"
#include "coordinator/node/blocking_call.h"

/* The model's turn, as it arrives. */
typedef struct {
    pl_buffer reasoning, content;
} answer;

/* Reasoning is dim, and a blank line parts it from the content. */
static bool print_and_remember(void *context, const pl_reply *reply, pl_status *st) {
    answer *a = context;
    for (size_t i = 0; i < reply->part_count; i++) {
        const pl_reply_part *part = &reply->parts[i];
        bool reasons = part->kind == PL_REASONING_PART;
        if (reasons && a->reasoning.size == 0 && !pl_print_aside(pl_slice_of("Thinking: "), st)) return false;
        if (!reasons && a->reasoning.size > 0 && a->content.size == 0 &&
            !pl_print_piece(pl_slice_of("\n\n"), st))
            return false;
        pl_buffer_append_slice(reasons ? &a->reasoning : &a->content, part->text);
        if (!(reasons ? pl_print_aside : pl_print_piece)(part->text, st)) return false;
    }
    return !(a->reasoning.failed || a->content.failed) || pl_fail_memory(st);
}

/* The reasoning goes back in a field of its own, so that the template can keep it or drop it. */
static bool remember_answer(json_t *messages, const answer *a, pl_status *st) {
    if (!pl_chat_add_message(messages, pl_slice_of("assistant"), pl_slice_of_buffer(&a->content), st))
        return false;
    json_t *message = json_array_get(messages, json_array_size(messages) - 1);
    return a->reasoning.size == 0 ||
           json_object_set_new(message, "reasoning", json_stringn(a->reasoning.data, a->reasoning.size)) ==
               0 ||
           pl_fail_memory(st);
}

static bool ask(pl_node *n, pl_request request, const json_t *messages, answer *a, pl_status *st) {
    pl_chat chat = {.messages = messages, .add_generation_prompt = true};
    pl_buffer text = {0};
    pl_json_put_tree(&(pl_json_writer){.out = &text}, NULL, pl_chat_to_json(&chat));
    request.prompts = &(pl_prompt){
        .kind = PL_PROMPT_CONVERSATION, .opens_message = true, .text = pl_slice_of_buffer(&text)};
    request.prompt_count = 1;
    request.add_special_tokens = false;
    request.splits_reply = true;
    int64_t limit = pl_chat_template_thinking_limit(n->files.text.chat_template, &chat);
    request.has_thinking_budget = limit >= 0;
    request.thinking_budget = PL_MAX(limit, 0);
    bool ok = (!text.failed || pl_fail_memory(st)) &&
              pl_blocking_call(n->engine, &request, print_and_remember, a, st);
    pl_buffer_free(&text);
    return ok;
}

static bool take_turn(pl_node *n, const pl_request *base, json_t *messages, pl_slice line, pl_status *st) {
    if (json_array_size(messages) + 2 > PL_MAX_MESSAGES)
        return pl_fail(st, PL_INVALID, "the conversation is too long");
    answer a = {0};
    bool ok = pl_chat_add_message(messages, pl_slice_of("user"), line, st) &&
              ask(n, *base, messages, &a, st) && remember_answer(messages, &a, st) &&
              pl_print_piece(pl_slice_of("\n"), st);
    pl_buffer_free(&a.reasoning);
    pl_buffer_free(&a.content);
    return ok;
}

/* A turn that the engine refuses is logged and forgotten, and the chat goes on. */
static bool act_on_line(pl_node *n, const pl_request *base, json_t *messages, pl_slice line, pl_status *st) {
    if (pl_slice_is(line, "/clear")) {
        json_array_clear(messages);
        return true;
    }
    size_t before = json_array_size(messages);
    pl_status cause = {0};
    if (line.size == 0 || take_turn(n, base, messages, line, &cause)) return true;
    if (cause.code != PL_INVALID && cause.code != PL_EXHAUSTED)
        return pl_fail(st, cause.code, "%s", cause.text);
    pl_log(PL_ERROR, "%s (/clear starts again)", cause.text);
    while (json_array_size(messages) > before) json_array_remove(messages, before);
    return true;
}

bool pl_chat_on_terminal(pl_node *n, const pl_request *base, pl_status *st) {
    if (!n->files.text.chat_template)
        return pl_fail(st, PL_INVALID, "%s; or complete text with --prompt", n->files.text.no_chat.text);
    json_t *messages = json_array();
    if (!messages) return pl_fail_memory(st);
    pl_line_editor *editor = pl_line_editor_open("> ", st);
    if (editor) {
        puts("Type a message. /clear starts again, and Ctrl-D ends.");
        pl_slice line;
        while (pl_print_piece(pl_slice_of("\n"), st) && pl_line_editor_read(editor, &line, st))
            if (!act_on_line(n, base, messages, line, st)) break;
        putchar('\n');
    }
    pl_line_editor_close(editor);
    json_decref(messages);
    return st->code == PL_OK;
}
