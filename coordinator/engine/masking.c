#include "coordinator/engine/masking.h"

#include "common/base/wait.h"
#include "coordinator/engine/call.h"

static pl_call *call_of(const pl_wanted_mask *wanted) {
    return pl_prompt_run_of(wanted->sequence)->owner;
}

void pl_write_masks(pl_engine *e) {
    pl_batch *batch = pl_ranks_batch_to_mask(e->ranks);
    if (!batch) return;
    pl_wanted_mask *wanted = e->wanted_masks;
    size_t count = 0;
    for (pl_wanted_mask next; pl_sched_next_mask(e->run_context.scheduler, batch, &next);) {
        wanted[count++] = next;
        pl_call_pin(call_of(&next));
    }

    pthread_mutex_unlock(&e->lock);
    int64_t start_ns = pl_now_ns();
    for (size_t i = 0; i < count; i++)
        *wanted[i].in_force = pl_guide_write_mask(((pl_choice *)wanted[i].sequence)->guide, wanted[i].words);
    int64_t duration_ns = pl_now_ns() - start_ns;
    pl_ranks_submit_masks(e->ranks);
    pthread_mutex_lock(&e->lock);

    for (size_t i = 0; i < count; i++) pl_call_unpin(call_of(&wanted[i]));
    e->run_context.totals.masks += count;
    pl_histogram_add(&e->run_context.totals.masking, duration_ns);
}
