#include "coordinator/engine/masking.h"

#include "common/base/wait.h"
#include "coordinator/engine/call.h"

/* A choice whose masks are quicker than this never waits for a turn. Nearly all are. */
#define QUICK_MASK_NS (PL_MILLISECOND_NS / 4)
/* The others may take this long together, however quick the layers are. */
#define LEAST_ALLOWANCE_NS (10 * PL_MILLISECOND_NS)

static pl_choice *choice_of(const pl_wanted_mask *wanted) {
    return (pl_choice *)wanted->sequence;
}

static pl_call *call_of(const pl_wanted_mask *wanted) {
    return pl_prompt_run_of(wanted->sequence)->owner;
}

/* The time that the last step still took after its masks shows how much longer they could have been. Counting
 * only half of their own time makes them settle at two thirds of the layers', even from far above. */
static int64_t allowance_ns(const pl_masking *m, int64_t now_ns) {
    return PL_MAX(now_ns - m->submitted_ns + m->duration_ns / 2, LEAST_ALLOWANCE_NS);
}

static uint32_t share_of(int64_t mask_ns, int64_t allowed_ns) {
    if (mask_ns < QUICK_MASK_NS) return 0;
    return (uint32_t)(PL_MIN(mask_ns, allowed_ns) * PL_MASK_SHARES / allowed_ns);
}

/* Returns the time at its end. */
static int64_t write_mask(const pl_wanted_mask *wanted, int64_t start_ns) {
    pl_choice *c = choice_of(wanted);
    *wanted->in_force = pl_guide_write_mask(c->guide, wanted->words);
    int64_t end_ns = pl_now_ns();
    c->mask_ns += (end_ns - start_ns - c->mask_ns) / 4;
    return end_ns;
}

void pl_write_masks(pl_engine *e) {
    pl_batch *batch = pl_ranks_batch_to_mask(e->ranks);
    if (!batch) return;
    pl_masking *m = &e->masking;
    size_t count = 0;
    for (pl_wanted_mask next; pl_sched_next_mask(e->run_context.scheduler, batch, &next);) {
        m->wanted[count++] = next;
        pl_call_pin(call_of(&next));
    }

    pthread_mutex_unlock(&e->lock);
    int64_t start_ns = pl_now_ns(), now_ns = start_ns, allowed_ns = allowance_ns(m, start_ns);
    for (size_t i = 0; i < count; i++) e->heartbeat_ns = now_ns = write_mask(&m->wanted[i], now_ns);
    pl_ranks_submit_masks(e->ranks);
    m->submitted_ns = now_ns;
    m->duration_ns = now_ns - start_ns;
    pthread_mutex_lock(&e->lock);

    for (const pl_wanted_mask *wanted = m->wanted; wanted < m->wanted + count; wanted++) {
        wanted->sequence->mask_share = share_of(choice_of(wanted)->mask_ns, allowed_ns);
        pl_call_unpin(call_of(wanted));
    }
    e->run_context.totals.masks += count;
    /* A step whose masked sequences have all ended has no masks to time. */
    if (count > 0) pl_histogram_add(&e->run_context.totals.masking, m->duration_ns);
}
