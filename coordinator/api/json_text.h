/* json_text.h: writes JSON straight into a buffer, so that a long answer needs no tree. What comes out is
 * strict JSON and valid UTF-8, whatever goes in.
 *     pl_buffer_append_text(out, "{\"text\":");  pl_put_string(out, text); */
#pragma once

#include <jansson.h>

#include "coordinator/engine/engine.h"

void pl_put_escaped(pl_buffer *out, pl_text text); /* without quotes; a byte that is not UTF-8 is U+FFFD */
void pl_put_string(pl_buffer *out, pl_text text);
/* Takes the reference, and NULL fails the buffer. NaN and Infinity are written only where a client sent them.
 */
void pl_put_tree(pl_buffer *out, json_t *tree);

/* Writes a comma unless `*count` is 0, and counts the item. */
void pl_put_separator(pl_buffer *out, size_t *count);

/* A token as a string: its text; "bytes:\xf0\x9f" if that is not whole characters; "token_id:7" if it has
 * none, or with `as_id`. */
void pl_put_token(pl_buffer *out, pl_engine *e, int32_t token, bool as_id);

/* One position in vLLM's shape, {"ID": {"logprob", "rank", "decoded_token"}, ...}, with the actual token
 * first. A prompt's first token gives null. */
void pl_put_ranked_logprobs(pl_buffer *out, pl_engine *e, const pl_score *score, uint32_t alternatives);
