/* client.h: calls a server's Generate, as any client would. */
#pragma once

#include "coordinator/engine/engine.h"

typedef void pl_text_callback(void *context, pl_slice piece, bool is_reasoning);

/* Streams the greedy answer to one prompt from `address` ("127.0.0.1:8001"), never through a proxy. `key` may
 * be NULL. */
bool pl_grpc_generate(const char *address, const char *key, const pl_prompt *prompt, int32_t max_tokens,
                      pl_text_callback *on_text, void *context, pl_status *st);
