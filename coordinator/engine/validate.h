/* validate.h: the one judge of requests, for every API. Each failure is PL_INVALID, and names the option
 * and what it may be. Pure functions.
 *     if (!pl_validate_request(request, &served, st)) refuse();
 *     ... tokenize ...  if (!pl_validate_tokens(request, kind, ids, count, &served, st)) refuse(); */
#pragma once

#include "coordinator/engine/engine.h"

/* What requests are judged against and run with. Fixed once the engine has started. */
typedef struct {
    pl_settings settings;
    pl_engine_text text;
    size_t leading_tokens, trailing_tokens; /* those that add_special_tokens puts around a text */
} pl_served;

/* The most text in one prompt, which bounds the memory that rendering and tokenizing take. */
size_t pl_prompt_byte_limit(const pl_settings *settings);
size_t pl_prompt_text_bytes(const pl_prompt *prompt); /* 0 for token ids */

/* For a valid request and a prompt of this many tokens: how many of them truncation keeps; */
size_t pl_kept_tokens(const pl_request *r, size_t prompt_tokens, const pl_settings *settings);
/* and, given those, how many tokens a choice makes before it may stop. */
size_t pl_min_tokens(const pl_request *r, size_t prompt_tokens);

static inline bool pl_has_min_tokens(const pl_request *r) {
    return r->sampling.min_tokens > 0 || r->min_length > 0;
}

/* All that can be judged without tokenizing. */
bool pl_validate_request(const pl_request *r, const pl_served *served, pl_status *st);
/* That a prompt's kind is served and its size allowed. It may be empty. */
bool pl_validate_prompt(const pl_prompt *prompt, const pl_served *served, pl_status *st);
/* That a prompt's tokens exist, and that those which truncation keeps leave room in the context for the
 * output that is asked for. */
bool pl_validate_tokens(const pl_request *r, pl_prompt_kind kind, const int32_t *tokens, size_t count,
                        const pl_served *served, pl_status *st);
bool pl_validate_ids(const char *name, const int32_t *ids, size_t count, uint32_t vocab, pl_status *st);
bool pl_validate_tokenizer(const char *needed_for, const pl_served *served, pl_status *st);

/* Says which prompt of a batch a failure is about, and returns false. */
bool pl_while_prompt(pl_status *st, const pl_request *r, size_t index);
