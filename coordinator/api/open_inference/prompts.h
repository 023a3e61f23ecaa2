/* prompts.h: an Open Inference request's prompts. They are texts, but MLServer's pipeline also takes a chat,
 * as a list of messages, and then gives the whole conversation back. */
#pragma once

#include "coordinator/api/open_inference/inference.h"

/* The request's `echo` and the inference's `stream` must have been set. A chat's prompt borrows from
 * `chat_text`, which the caller frees. */
void pl_v2_read_prompts(pl_inference *inference, pl_form *f, pl_request *r, pl_buffer *chat_text);

/* Appends the pipeline's result for a chat, with `answer` at the end of its last message. */
void pl_v2_history_complete(const pl_v2_history *history, pl_slice answer, pl_buffer *out);
