/* state.h: the inside of pl_ranks, which ranks.c and steps.c share. They are two files so that the engine's
 * tests can link a double in place of steps.c. */
#pragma once

#include "common/step/slot.h"
#include "common/wire/ring.h"
#include "coordinator/ranks/ranks.h"

struct pl_ranks {
    pl_ranks_config config;
    const pl_plan *plan;
    pl_rank_range range;
    pl_ranks_hooks hooks;
    pl_supervisor *supervisor;

    pl_ring step_ring; /* zeroed until the ranks are told to serve */
    pl_step_slot slots[PL_STEPS_IN_FLIGHT];
    uint32_t submitted, taken;           /* counts of steps, which wrap */
    bool owes_masks[PL_STEPS_IN_FLIGHT]; /* by slot */
};

static inline bool pl_ranks_have_unfinished_steps(const pl_ranks *r) {
    return pl_ring_retired(&r->step_ring) != r->submitted;
}
