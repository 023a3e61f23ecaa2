/* planner.h: from options, a model and a machine to a plan. Every command plans through here, so what `plan`
 * shows is what `serve`, `run` and `bench` allocate. Nothing here does any I/O, beyond asking for the limit
 * on descriptors. */
#pragma once

#include <jansson.h>

#include "coordinator/engine/engine.h"
#include "coordinator/plan/bounds.h"
#include "coordinator/plan/fit.h"
#include "coordinator/plan/machine.h"
#include "coordinator/ranks/ranks.h"

typedef struct {
    const pl_options *options;
    const pl_config *config;
    const pl_machine *machine;
} pl_plan_inputs;

/* What follows from the inputs before any fitting. It points at itself, so it is not to be copied. */
typedef struct {
    pl_plan_inputs inputs;
    pl_fit_request request;
    pl_ranks_config ranks;
    uint32_t threads; /* over all ranks */
    size_t staging_bytes;
    pl_staging staging;
    size_t descriptor_limit; /* SIZE_MAX for another machine */
    pl_bounds bounds;
    const char *commit; /* of a hub model, which the caller adds; NULL or empty for any other */
} pl_setup;

/* Refuses options that contradict each other, the model or the machine. */
bool pl_setup_make(const pl_plan_inputs *inputs, pl_setup *setup, pl_status *st);

/* For weights that turn out to be too large for float16. bfloat16 has the range of float32 in the same bytes,
 * so every size in the plan stands. False if the type was the user's choice, or a GPU lacks bfloat16. */
bool pl_switch_to_bfloat16(pl_setup *setup, pl_plan *plan);

/* Whether a GPU's budget is what the user set, and not simply whatever is free. */
bool pl_budget_was_set(const pl_options *o);
size_t pl_asked_budget(const pl_setup *setup, uint32_t rank); /* SIZE_MAX if none was */

/* What NCCL may take in /dev/shm for a host's `ranks`. It counts towards host_bytes. */
static inline size_t pl_shm_bytes(const pl_settings *s, uint32_t ranks) {
    return s->device == PL_CUDA && s->ranks > 1 ? ranks * PL_SHM_BYTES_A_RANK : 0;
}

pl_engine_config pl_engine_config_of(const pl_options *o); /* with the queue's bounds before any shrinking */

/* host_memory.c: as pl_fit, but a server's open bounds shrink where the host's memory would cramp the model.
 */
bool pl_setup_fit(pl_setup *setup, pl_plan *plan, pl_status *st);
bool pl_setup_listens(const pl_setup *setup); /* whether the plan is a server's */
size_t pl_process_bytes(const void *setup, const pl_settings *settings,
                        const pl_host_plan *host); /* for fit.h */

enum {
    PL_PROCESSES_PART,
    PL_OFFLOAD_PART,
    PL_RING_PART,
    PL_QUEUE_PART,
    PL_MESSAGES_PART,
    PL_CONNECTIONS_PART,
    PL_SOCKETS_PART,
    PL_LOG_PART,
    PL_HOST_PART_COUNT
};
extern const char *const pl_host_part_names[PL_HOST_PART_COUNT];

typedef struct {
    size_t bytes[PL_HOST_PART_COUNT]; /* they sum to the host's */
} pl_host_parts;
pl_host_parts pl_plan_host_parts(const pl_setup *setup, const pl_plan *plan, const pl_host_plan *host);

/* suggest.c: fills the suggestions of a plan that does not fit. Each is planned through the real parser. */
void pl_suggest(const pl_setup *setup, pl_plan *plan);

/* plan_text.c and plan_json.c */
void pl_plan_write_text(const pl_setup *setup, const pl_plan *plan, pl_buffer *out);
bool pl_plan_fail_no_fit(const pl_setup *setup, const pl_plan *plan, pl_status *st);
json_t *pl_plan_describe(const pl_setup *setup, const pl_plan *plan); /* NULL if memory runs out */

/* The values at which those two report capacity: powers of four from `least`, ending with `most`.
 *     for (uint32_t n = pl_next_rung(0, least, most); n; n = pl_next_rung(n, least, most)) */
static inline uint32_t pl_next_rung(uint32_t last, uint32_t least, uint32_t most) {
    return last == most ? 0 : (uint32_t)PL_MIN(last ? 4 * (uint64_t)last : least, (uint64_t)most);
}
#define PL_LEAST_RUNG_TOKENS 512
