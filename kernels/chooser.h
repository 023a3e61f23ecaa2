/* chooser.h: how a back end that has candidates chooses among them, before any weight is read. The worker
 * lays out a few of the model's layers on a block of its own, and runs the real forward pass over them.
 *     void *block = op->allocate(d, layers_bytes + op->chooser->wanted_room(d), st);
 *     op->bind(d, scratch);
 *     op->chooser->draw_matrix(d, &matrix, seed);   // each one
 *     op->chooser->choose(d, &model, st);
 *     op->chooser->release(d, st); */
#pragma once

#include "common/base/buffer.h"
#include "kernels/ops.h"

#define PL_LEAST_TRIAL_ROOM ((size_t)64 << 10)

/* The worker's side. All ranks' answers are the same. */
typedef struct {
    const pl_ops *ops; /* the back end's table, which a trial copies and changes */
    void *context;
    /* Puts a step of so many rows on the device, which `decodes` or else is mostly of prompts. It is false if
     * the settings allow none. A step writes all the KV that it reads, so it can be run again and again. */
    bool (*make_step)(void *context, uint32_t rows, bool decodes);
    void (*poison_cache)(void *context);
    /* Asks `ops` for that step's operations: of each kind of layer once, or if `whole` of as many layers as
     * the model has. */
    void (*run)(void *context, const pl_ops *ops, bool whole);

    void *room; /* for the back end's own use */
    size_t room_bytes;
    bool checks_named; /* candidates that the user has named are compared with the baseline too */
} pl_trial_model;

struct pl_chooser {
    /* Appends all that tells this card, its driver and its libraries from others. It creates no context. With
     * several `ranks`, a card's place on the bus counts too. */
    bool (*identify)(uint32_t ordinal, uint32_t ranks, pl_buffer *identity, pl_status *st);
    /* As `record` in ops.h, but the graphs only hold memory until the real ones are recorded. They have the
     * most launches that any choice could give them, and are never run. */
    bool (*record_stand_ins)(pl_device *d, pl_batch *b, uint32_t longest_context, void (*step)(void *context),
                             void *context, pl_status *st);
    /* With less, down to PL_LEAST_TRIAL_ROOM, the calls whose results do not fit are left to the baseline. */
    size_t (*wanted_room)(const pl_device *d);
    /* Fills a matrix with random weights of uneven scales. Inputs of about 1 give sums of about 1. */
    void (*draw_matrix)(pl_device *d, const pl_matrix *m, uint64_t seed);
    /* Collective. Fills the choices of the device's board. It fails if a candidate's results are wrong, or
     * one that the policy requires has no work in this model. */
    bool (*choose)(pl_device *d, const pl_trial_model *model, pl_status *st);
    bool (*release)(pl_device *d, pl_status *st); /* frees the block, so that another may be allocated */
};
