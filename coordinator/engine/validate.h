/* validate.h: checks requests against the model, for every API. Each failure is PL_INVALID, and names the
 * option and what it may be. The functions are pure.
 *     if (!pl_validate_request(request, &served, st)) refuse();
 *     ... tokenize ...  if (!pl_validate_tokens(request, kind, ids, count, &served, st)) refuse(); */
#pragma once

#include "coordinator/engine/guidance.h"

/* What requests are checked against and run with. It is fixed once the engine has started. */
typedef struct {
    pl_settings settings;
    pl_engine_text text;
    size_t leading_tokens, trailing_tokens; /* those that add_special_tokens puts around a text */
    pl_guidance guidance;
} pl_served_model;

static inline bool pl_is_chat(pl_prompt_kind kind) {
    return kind == PL_PROMPT_MESSAGES || kind == PL_PROMPT_CONVERSATION;
}

/* Whether the request's grammar governs all that follows the reasoning, and not just any calls. */
static inline bool pl_constrains_content(const pl_request *r) {
    return r->constraint.kind != PL_ANY_ANSWER || r->tool_use.required;
}

/* Whether the request gave its stop strings itself, and they are not the model's defaults. */
bool pl_has_own_stops(const pl_request *r, const pl_served_model *served);

/* The tokens that end this kind of answer, beside the model's own: those of a reply's format or of a suffix.
 */
pl_sampling_tokens pl_further_end_tokens(const pl_request *r, const pl_served_model *served);
/* Those, the model's own and stop_token_ids together, whatever ignore_eos says. */
size_t pl_end_token_limit(const pl_request *r, const pl_served_model *served);

/* The most text in one prompt, which bounds the memory that rendering and tokenizing take. */
size_t pl_prompt_byte_limit(const pl_settings *settings);
size_t pl_prompt_text_bytes(const pl_prompt *prompt); /* 0 for token ids */

/* How many of a prompt's tokens truncation keeps. The request must be valid. */
size_t pl_kept_tokens(const pl_request *r, size_t prompt_tokens, const pl_settings *settings);
/* How many tokens a choice must generate before it may stop, given the prompt's kept tokens. */
size_t pl_min_tokens(const pl_request *r, size_t prompt_tokens);

static inline bool pl_has_min_tokens(const pl_request *r) {
    return r->sampling.min_tokens > 0 || r->min_length > 0;
}

/* Checks all that can be checked without tokenizing. */
bool pl_validate_request(const pl_request *r, const pl_served_model *served, pl_status *st);
/* Checks that a prompt's kind is served and its size allowed. It may be empty. */
bool pl_validate_prompt(const pl_prompt *prompt, const pl_served_model *served, pl_status *st);
/* Checks that a prompt's tokens exist, and that those which truncation keeps leave room in the context for
 * the output that is asked for. */
bool pl_validate_tokens(const pl_request *r, pl_prompt_kind kind, const int32_t *tokens, size_t count,
                        const pl_served_model *served, pl_status *st);
bool pl_validate_ids(const char *name, const int32_t *ids, size_t count, uint32_t vocab, pl_status *st);
bool pl_validate_tokenizer(const char *needed_for, const pl_served_model *served, pl_status *st);

/* Says which prompt of a batch a failure is about, and returns false. */
bool pl_while_prompt(pl_status *st, const pl_request *r, size_t index);
