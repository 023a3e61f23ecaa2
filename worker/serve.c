/* serve.c: the step loop. On a GPU a step is queued while the one before it runs. A step with masks is queued
 * in two parts, and the loop goes on between them: the coordinator cannot write the masks until the step
 * before has been released, and it may send a command or hang up instead. */
#include "worker/forward.h"
#include "worker/worker.h"

/* The next step usually follows within the coordinator's turn-around; past that, the node is idle. */
#define IDLE_SPIN_NS (200 * PL_MICROSECOND_NS)
#define DEVICE_POLL_NS (20 * PL_MICROSECOND_NS)

bool pl_worker_start_serving(pl_worker *w, int steps_fd) {
    if (!pl_ring_attach(&w->steps, steps_fd, PL_DOORBELL_FD, &w->status)) return false;
    pl_worker_pin(w, w->steps.memory.base, w->steps.memory.bytes, "steps");
    const pl_settings *s = &w->assignment.settings;
    for (uint32_t i = 0; i < PL_STEPS_IN_FLIGHT; i++)
        pl_step_slot_carve(pl_step_limit(s), s->model.vocab, pl_ring_slot(&w->steps, i), &w->slots[i]);
    return pl_forward_record(w);
}

/* Whether the next step has come, or the masks of the one that awaits them. There is no spinning for masks,
 * since the coordinator may need this core to compute them. */
static bool wait_for_work(pl_worker *w, bool idle) {
    int64_t deadline_ns = idle ? PL_FOREVER : pl_now_ns() + DEVICE_POLL_NS;
    if (w->awaits_masks)
        return pl_ring_wait_for_amendment(&w->steps, w->amendments, w->interrupts, 0, deadline_ns);
    return pl_ring_wait(&w->steps, w->queued, w->interrupts, idle ? IDLE_SPIN_NS : 0, deadline_ns);
}

static void queue_work(pl_worker *w) {
    uint32_t index = w->queued % PL_STEPS_IN_FLIGHT;
    pl_step_slot *slot = &w->slots[index];
    if (w->awaits_masks) {
        PL_ASSERT(w->finished == w->queued);
        w->amendments++;
        w->awaits_masks = false;
        pl_forward_with_masks(w);
    } else {
        slot->batch.header = *slot->header;
        pl_forward(w, &slot->batch);
        w->awaits_masks = slot->batch.header.masks > 0;
        if (w->awaits_masks) return;
    }
    w->op->mark(w->device, PL_FENCE_ENTRY + index);
    w->queued++;
}

static bool release_finished_steps(pl_worker *w) {
    while (w->finished != w->queued) {
        bool done = false;
        if (!w->op->reached(w->device, PL_FENCE_ENTRY + w->finished % PL_STEPS_IN_FLIGHT, &done, &w->status))
            return false;
        if (!done) break;
        pl_ring_release(&w->steps, w->finished++);
    }
    return w->status.code == PL_OK;
}

bool pl_worker_run_steps(pl_worker *w) {
    while (release_finished_steps(w)) {
        bool idle = w->finished == w->queued;
        if (wait_for_work(w, idle)) {
            queue_work(w);
        } else if (idle) {
            w->interrupts++;
            return pl_worker_finish(w);
        }
    }
    return false;
}
