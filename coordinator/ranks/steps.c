/* steps.c: the writer's side of the step ring. */
#include "coordinator/ranks/steps.h"

#include "coordinator/ranks/state.h"

const pl_plan *pl_ranks_plan(const pl_ranks *ranks) {
    return ranks->plan;
}

static pl_step_slot *slot_of(pl_ranks *ranks, uint32_t step) {
    return &ranks->slots[step % PL_STEPS_IN_FLIGHT];
}

pl_batch *pl_ranks_free_batch(pl_ranks *ranks) {
    if (ranks->submitted - ranks->taken == PL_STEPS_IN_FLIGHT) return NULL;
    return &slot_of(ranks, ranks->submitted)->batch;
}

void pl_ranks_submit(pl_ranks *ranks) {
    /* Idle time does not count against the step's deadline. */
    if (!pl_ranks_have_unfinished_steps(ranks)) pl_supervisor_note_progress(ranks->supervisor);
    pl_step_slot *slot = slot_of(ranks, ranks->submitted);
    ranks->owes_masks[ranks->submitted++ % PL_STEPS_IN_FLIGHT] = slot->batch.header.masks > 0;
    *slot->header = slot->batch.header;
    if (ranks->hooks.on_submit) ranks->hooks.on_submit(ranks->hooks.watcher.context, &slot->batch);
    pl_ring_publish(&ranks->step_ring);
}

/* Every rank has released the steps before the oldest, so no sampler still reads the one set of masks that
 * a device has room for. */
pl_batch *pl_ranks_batch_to_mask(pl_ranks *ranks) {
    bool owes_masks = ranks->owes_masks[ranks->taken % PL_STEPS_IN_FLIGHT];
    return owes_masks ? &slot_of(ranks, ranks->taken)->batch : NULL;
}

void pl_ranks_submit_masks(pl_ranks *ranks) {
    const pl_batch *batch = pl_ranks_batch_to_mask(ranks);
    PL_ASSERT(batch);
    ranks->owes_masks[ranks->taken % PL_STEPS_IN_FLIGHT] = false;
    pl_supervisor_note_progress(ranks->supervisor);
    if (ranks->hooks.on_submit_masks) ranks->hooks.on_submit_masks(ranks->hooks.watcher.context, batch);
    pl_ring_amend(&ranks->step_ring);
}

const pl_batch *pl_ranks_take_finished(pl_ranks *ranks) {
    if (pl_ring_retired(&ranks->step_ring) == ranks->taken) return NULL;
    return &slot_of(ranks, ranks->taken++)->batch;
}

int pl_ranks_fd(const pl_ranks *ranks) {
    return pl_supervisor_fd(ranks->supervisor);
}

/* Whether it is up to the ranks alone to finish a step. If so, its deadline runs. */
static bool can_finish_a_step(const pl_ranks *ranks) {
    uint32_t oldest = pl_ring_retired(&ranks->step_ring);
    return oldest != ranks->submitted && !ranks->owes_masks[oldest % PL_STEPS_IN_FLIGHT];
}

bool pl_ranks_check(pl_ranks *ranks, pl_status *st) {
    return pl_supervisor_poll(ranks->supervisor, st) &&
           (!can_finish_a_step(ranks) ||
            pl_supervisor_check_deadline(ranks->supervisor, PL_STEP_DEADLINE, "a step", st));
}

/* A GPU's steps take a second or so, and are overdue after a tenth of --step-timeout, which by default is a
 * minute. A CPU may need minutes for one step, so it gets half. */
bool pl_ranks_step_is_overdue(const pl_ranks *ranks) {
    uint32_t divisor = ranks->plan->settings.device == PL_CPU ? 2 : 10;
    return can_finish_a_step(ranks) &&
           pl_supervisor_quiet_seconds(ranks->supervisor) > PL_MAX(ranks->config.step_seconds / divisor, 1U);
}
