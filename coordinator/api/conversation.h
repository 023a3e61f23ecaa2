/* conversation.h: reads a chat's messages and tools, in OpenAI's form, into what the model's template
 * expects. MLServer's pipeline takes chats in the same form.
 *     pl_conversation c = pl_read_conversation(&form, engine, &tools);
 *     request.prompts = &c.prompt;  request.add_special_tokens = c.add_special_tokens;
 *     ... submit ...  pl_buffer_free(&c.text); */
#pragma once

#include "coordinator/api/tools.h"

typedef struct {
    pl_prompt prompt; /* borrows from `text` */
    pl_buffer text;
    bool add_special_tokens; /* besides those that the template writes */
    /* The last message's content if the answer has the same role, which is what vLLM's `echo` repeats. It
     * borrows from the request. */
    pl_slice own_content;
} pl_conversation;

/* `tools` is NULL if no answer will be parsed. */
pl_conversation pl_read_conversation(pl_form *f, pl_engine *engine, pl_tool_choice *tools);
