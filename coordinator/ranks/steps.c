#include "coordinator/ranks/group.h"

const pl_plan *pl_ranks_plan(const pl_ranks *ranks) {
    return &ranks->plan;
}

static pl_step_slot *slot_of(pl_ranks *ranks, uint32_t step) {
    return &ranks->slots[step % PL_STEPS_IN_FLIGHT];
}

pl_batch *pl_ranks_free_batch(pl_ranks *ranks) {
    if (ranks->submitted - ranks->taken == PL_STEPS_IN_FLIGHT) return NULL;
    return &slot_of(ranks, ranks->submitted)->batch;
}

static bool is_working(const pl_ranks *ranks) {
    return pl_ring_retired(&ranks->steps) != ranks->submitted;
}

void pl_ranks_submit(pl_ranks *ranks) {
    if (!is_working(ranks)) ranks->quiet_seconds = 0;
    pl_step_slot *slot = slot_of(ranks, ranks->submitted++);
    *slot->header = slot->batch.header;
    pl_group_send_step(ranks, &slot->batch);
    pl_ring_publish(&ranks->steps);
}

const pl_batch *pl_ranks_take_finished(pl_ranks *ranks) {
    if (pl_ring_retired(&ranks->steps) == ranks->taken) return NULL;
    return &slot_of(ranks, ranks->taken++)->batch;
}

int pl_ranks_fd(const pl_ranks *ranks) {
    return ranks->events;
}

bool pl_ranks_check(pl_ranks *ranks, pl_status *st) {
    if (pl_group_listen(ranks, false) && is_working(ranks))
        pl_group_check_stall(ranks, ranks->config.step_seconds, "a step", "--step-timeout");
    return pl_group_result(ranks, st);
}

/* By default that is a minute on a GPU, where steps take a second or so. A CPU may need minutes for one. */
bool pl_ranks_step_is_overdue(const pl_ranks *ranks) {
    uint32_t share = ranks->plan.settings.device == PL_CPU ? 2 : 10;
    return is_working(ranks) && ranks->quiet_seconds > PL_MAX(ranks->config.step_seconds / share, 1U);
}
