/* conversation.h: reads a chat, in OpenAI's form, into a request. The other APIs put their chats into that
 * form first.
 *     pl_conversation c;
 *     pl_read_chat(&form, engine, &c, &request);
 *     ... submit ...  pl_buffer_free(&c.text); */
#pragma once

#include "coordinator/api/form.h"

typedef struct {
    pl_prompt prompt; /* borrows from `text` */
    pl_buffer text;
    bool add_special_tokens; /* besides those that the template writes */
    /* The last message's content if the answer has the same role, which is what vLLM's `echo` repeats. It
     * borrows from the request. */
    pl_slice own_content;
    bool as_function_call; /* The request had `functions`, and the answer takes that older form. */
    bool hides_reasoning;  /* include_reasoning is false, so the answer is to leave those parts out. */
} pl_conversation;

/* Reads only the fields that make the prompt, for a caller that will not split an answer. */
pl_conversation pl_read_conversation(pl_form *f);

/* Reads all of a chat but its sampling options, and sets the request's prompts, add_special_tokens,
 * splits_reply, constraint, tool_use and thinking budget. The fields, as /v1/chat/completions has them:
 *     messages, documents, add_generation_prompt, continue_final_message, add_special_tokens
 *     tools, tool_choice, parallel_tool_calls, functions, function_call
 *     those of constraint.h
 *     reasoning_effort, thinking_token_budget, include_reasoning, chat_template_kwargs
 * An assistant's message may have `reasoning` and `tool_calls`, whose arguments are an object or its text. A
 * tool's message needs only `tool_call_id` and `content`. reasoning_effort "none" switches thinking off, and
 * any other effort switches it on, as chat_template_kwargs {"enable_thinking": ...} does alone.
 * The request borrows from `c`, and from the form's object and scratch, until it is submitted. Free `c->text`
 * after that, also if the form has failed. */
void pl_read_chat(pl_form *f, pl_engine *engine, pl_conversation *c, pl_request *r);
