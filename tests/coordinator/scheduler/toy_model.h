/* toy_model.h: a back end whose "KV" is a hash of all the tokens so far. It holds each step to batch.h, and
 * sees any page or slot that is stale, misplaced or shared too early. Its answers are pure functions of a
 * context, so a test can work them out without a scheduler. uint64_t context = toy_context(tokens, count);
 *     pl_score expected = toy_sample(model, context, &sampler, biases); */
#pragma once

#include <stdbool.h>

#include "common/step/masks.h"

typedef struct toy_page toy_page;
typedef struct toy_slot toy_slot;

typedef struct {
    uint32_t vocab, page_count;
    pl_batch_size limit;
    toy_page *pages;
    uint32_t short_rope_tokens; /* as in pl_sched_config */
    struct {
        uint32_t window, page_count;
        toy_page *pages;     /* or NULL */
    } windows[PL_MAX_POOLS]; /* by pool */
    toy_slot *slots;         /* or NULL */
    uint32_t slot_count;
    int32_t *last_sampled; /* [limit.samplers] */
    uint32_t last_samplers;
    uint64_t steps, rows, saves;

    const int32_t *script; /* output i is script[i] for as long as that lasts, unless it is banned */
    size_t script_length;
    int32_t fatal_token; /* whatever follows it is not finite; -1 for none */
} toy_model;

toy_model toy_create(uint32_t vocab, uint32_t page_count, pl_batch_size limit);
void toy_free(toy_model *m);
void toy_wipe(toy_model *m); /* it loses its caches and its last tokens, as in a restart */
void toy_add_window(toy_model *m, uint32_t pool, uint32_t window, uint32_t page_count);
void toy_add_state(toy_model *m, uint32_t slot_count);

/* A batch with room for the limit. Its arrays are one allocation, which starts at `rows`. */
pl_batch toy_batch_create(const pl_batch_size *limit);
void toy_batch_add_masks(pl_batch *b, const toy_model *m);
void toy_batch_free(pl_batch *b, const pl_batch_size *limit);
/* For a step that has just been formed. A mask that is then left unwritten breaks a rule, or bans all. */
void toy_spoil_masks(pl_batch *b);

/* Fills in the step's results. Returns the rule that it broke, or NULL. */
const char *toy_run(toy_model *m, pl_batch *b);

uint64_t toy_extend(uint64_t context, int32_t token);
uint64_t toy_context(const int32_t *tokens, size_t count);
pl_score toy_score(const toy_model *m, uint64_t context, int32_t token, int32_t alternatives);
/* `biases` are the sampler's own. Of its other options, only a temperature of 0 or not matters. */
pl_score toy_sample(const toy_model *m, uint64_t context, const pl_sampler *sampler, const pl_bias *biases);
/* The same under a mask, which may be NULL. If that bans the choice, it gives another token at random. */
pl_score toy_masked_sample(const toy_model *m, uint64_t context, const pl_sampler *sampler,
                           const pl_bias *biases, const uint32_t *mask);
bool toy_same_score(const pl_score *a, const pl_score *b, int32_t alternatives);
