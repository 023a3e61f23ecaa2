/* logprobs.c: the names of tokens, and logprobs in OpenAI's and vLLM's shapes. */
#include "coordinator/api/logprobs.h"

#include <float.h>
#include <stdio.h>

#include "common/base/utf8.h"

static void write_token_name(pl_json_writer *w, pl_engine *e, int32_t token, bool as_id) {
    pl_slice bytes = pl_engine_token_bytes(e, token);
    char piece[32];
    if (as_id || bytes.size == 0) {
        snprintf(piece, sizeof piece, "token_id:%d", token);
        pl_json_extend_string(w, pl_slice_of(piece));
    } else if (pl_utf8_valid_size(bytes) == bytes.size) {
        pl_json_extend_string(w, bytes);
    } else {
        pl_json_extend_string(w, pl_slice_of("bytes:"));
        for (size_t i = 0; i < bytes.size; i++) {
            snprintf(piece, sizeof piece, "\\x%02x", (uint8_t)bytes.data[i]);
            pl_json_extend_string(w, pl_slice_of(piece));
        }
    }
}

void pl_put_token(pl_json_writer *w, const char *key, pl_engine *e, int32_t token, bool as_id) {
    pl_json_begin_string(w, key);
    write_token_name(w, e, token, as_id);
    pl_json_end_string(w);
}

void pl_put_token_as_key(pl_json_writer *w, pl_engine *e, int32_t token, bool as_id) {
    pl_json_begin_string(w, NULL);
    write_token_name(w, e, token, as_id);
    pl_json_end_key(w);
}

void pl_put_logprob(pl_json_writer *w, const char *key, float logprob) {
    pl_json_put_real(w, key, logprob, FLT_DECIMAL_DIG);
}

static void put_token_members(pl_json_writer *w, pl_engine *e, int32_t token, float logprob,
                              pl_token_spelling spelling) {
    pl_put_token(w, "token", e, token, spelling.as_ids);
    pl_put_logprob(w, "logprob", logprob);
    if (spelling.omits_bytes) return;
    pl_slice bytes = pl_engine_token_bytes(e, token);
    pl_json_begin_array(w, "bytes");
    for (size_t i = 0; i < bytes.size; i++) pl_json_put_integer(w, NULL, (uint8_t)bytes.data[i]);
    pl_json_end_array(w);
}

void pl_put_token_logprobs(pl_json_writer *w, pl_engine *e, const pl_score *score, uint32_t alternatives,
                           pl_token_spelling spelling) {
    pl_json_begin_object(w, NULL);
    put_token_members(w, e, score->token, score->logprob, spelling);
    pl_json_begin_array(w, "top_logprobs");
    for (uint32_t i = 0; i < alternatives; i++) {
        pl_json_begin_object(w, NULL);
        put_token_members(w, e, score->top_tokens[i], score->top_logprobs[i], spelling);
        pl_json_end_object(w);
    }
    pl_json_end_array(w);
    pl_json_end_object(w);
}

static void put_ranked(pl_json_writer *w, pl_engine *e, int32_t token, float logprob, uint32_t rank) {
    char id[16];
    snprintf(id, sizeof id, "%d", token);
    pl_json_begin_object(w, id);
    pl_put_logprob(w, "logprob", logprob);
    pl_json_put_integer(w, "rank", rank);
    pl_put_token(w, "decoded_token", e, token, false);
    pl_json_end_object(w);
}

void pl_put_ranked_logprobs(pl_json_writer *w, pl_engine *e, const pl_score *score, uint32_t alternatives) {
    if (score->rank == 0) {
        pl_json_put_null(w, NULL);
        return;
    }
    pl_json_begin_object(w, NULL);
    put_ranked(w, e, score->token, score->logprob, score->rank);
    for (uint32_t i = 0; i < alternatives; i++)
        if (score->top_tokens[i] != score->token)
            put_ranked(w, e, score->top_tokens[i], score->top_logprobs[i], i + 1);
    pl_json_end_object(w);
}
