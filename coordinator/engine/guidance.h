/* guidance.h: what all of a model's guides share (guide.h). It is made when the engine starts, and only the
 * workspace changes after that.
 *     pl_guidance guidance = {0};
 *     if (pl_guidance_create(&guidance, text, settings, st)) ...
 *     pl_guidance_free(&guidance);   // after a failure too */
#pragma once

#include "coordinator/engine/engine.h"
#include "coordinator/grammar/matcher.h"

typedef struct {
    pl_vocabulary *vocabulary; /* NULL, like the rest, for a model without a tokenizer */
    pl_workspace *workspace;   /* Only the step thread uses it. */

    /* These are sets of tokens, laid out as masks. */
    uint32_t mask_words;
    uint32_t *controls;
    uint32_t *silent;    /* those without any text, which pad a vocabulary */
    uint32_t *respelled; /* those that lose a space when they open a message */

    pl_buffer reasoning_end; /* int32_t: the tokens with which a thinking budget ends reasoning */
    int32_t format_end_tokens[PL_MAX_FORMAT_END_TOKENS];
    size_t format_end_token_count;
} pl_guidance;

/* `g` is zeroed, and borrows from `text`. */
bool pl_guidance_create(pl_guidance *g, const pl_engine_text *text, const pl_settings *settings,
                        pl_status *st);
void pl_guidance_free(pl_guidance *g);
size_t pl_guidance_host_bytes(const pl_settings *settings); /* for the plan */

static inline void pl_mask_set(uint32_t *mask, uint32_t token, bool allowed) {
    mask[token / 32] = (mask[token / 32] & ~(1U << token % 32)) | (uint32_t)allowed << token % 32;
}
