/* logprobs.h: writes tokens and their logprobs as JSON, in the forms that OpenAI's routes and Open Inference
 * share with vLLM. */
#pragma once

#include "coordinator/engine/engine.h"
#include "coordinator/util/json_writer.h"

/* A token is named by its text. If that is not whole characters, its name is like "bytes:\xf0\x9f". If it has
 * no text, or with `as_id`, its name is like "token_id:7". */
void pl_put_token(pl_json_writer *w, const char *key, pl_engine *e, int32_t token, bool as_id);
void pl_put_token_as_key(pl_json_writer *w, pl_engine *e, int32_t token, bool as_id);

void pl_put_logprob(pl_json_writer *w, const char *key, float logprob);

typedef struct {
    bool as_ids, omits_bytes;
} pl_token_spelling;

/* One position in OpenAI's shape, {"token", "logprob", "bytes", "top_logprobs": [{"token", ...}, ...]}. */
void pl_put_token_logprobs(pl_json_writer *w, pl_engine *e, const pl_score *score, uint32_t alternatives,
                           pl_token_spelling spelling);

/* One position in vLLM's shape, {"ID": {"logprob", "rank", "decoded_token"}, ...}, with the actual token
 * first. A prompt's first token gives null. */
void pl_put_ranked_logprobs(pl_json_writer *w, pl_engine *e, const pl_score *score, uint32_t alternatives);
