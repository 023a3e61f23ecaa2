/* pass.h: runs the trial model's forward pass, and shows each call that a candidate could serve to a watcher.
 * This is the only place that knows where each operation leaves its result, and how far that may be from the
 * baseline's. What happens inside an operation is never looked at.
 *     pl_cuda_watcher watcher = {.context = c, .before = start_clock, .ask = answer, .after = stop_clock};
 *     pl_cuda_run_pass(d, model, &watcher); */
#pragma once

#include "kernels/chooser.h"
#include "kernels/cuda/choice/probes.h"
#include "kernels/cuda/host/device.h"

typedef struct {
    uint32_t index; /* among this rank's calls. It is the same in every pass over one step. */
    /* All ranks number the stages alike. An odd one is a collective, and an even one is what a rank does
     * alone between two of those. */
    uint32_t stage;

    pl_cuda_result result;   /* it has no rows if there is none */
    bool overwrites;         /* the call does not read its result, so that may be poisoned first */
    pl_cuda_result residual; /* of a collective */
    /* Unless this is 0, the call also writes what only a later one can read: the cache, or inputs in fp8.
     * That one's result must then be within this bound. It is the next call, or after one that
     * `writes_cache` the next that `reads_cache`. */
    float reader_bound;
    bool writes_cache, reads_cache;
} pl_cuda_call;

typedef struct {
    void *context;
    bool (*before)(void *context, const pl_cuda_call *call);        /* false leaves the call out */
    pl_cuda_option (*ask)(void *context, const pl_cuda_site *site); /* answers pl_cuda_choose */
    void (*after)(void *context, const pl_cuda_call *call);
    bool wants_every_result; /* also those that a step would leave only in fp8 */
} pl_cuda_watcher;

/* Each kind of layer runs once, experts get made-up routes, and nothing is sampled. */
void pl_cuda_run_pass(pl_device *d, const pl_trial_model *model, const pl_cuda_watcher *watcher);

/* Runs the step just as it would be served, but for who answers pl_cuda_choose. It gives the last norm's
 * output, and this rank's logits. */
void pl_cuda_run_whole_step(pl_device *d, const pl_trial_model *model, const pl_cuda_watcher *watcher,
                            pl_cuda_result results[2]);
