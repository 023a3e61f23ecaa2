/* serve.c: the step loop. On a GPU a step is queued while the one before it runs. */
#include "worker/forward.h"
#include "worker/worker.h"

/* The next step usually follows within the coordinator's turn-around; past that, the node is idle. */
#define IDLE_SPIN_NS (200 * PL_MICROSECOND_NS)
#define DEVICE_POLL_NS (20 * PL_MICROSECOND_NS)

bool pl_worker_start_serving(pl_worker *w, int steps_fd) {
    if (!pl_ring_attach(&w->steps, steps_fd, PL_DOORBELL_FD, &w->status)) return false;
    pl_worker_pin(w, w->steps.memory.base, w->steps.memory.bytes, "steps");
    for (uint32_t i = 0; i < PL_STEPS_IN_FLIGHT; i++)
        pl_step_slot_carve(pl_step_limit(&w->assignment.settings), pl_ring_slot(&w->steps, i), &w->slots[i]);
    return pl_forward_record(w);
}

static void start_step(pl_worker *w) {
    uint32_t index = w->started++ % PL_STEPS_IN_FLIGHT;
    pl_step_slot *slot = &w->slots[index];
    slot->batch.header = *slot->header;
    pl_forward(w, &slot->batch);
    w->op->mark(w->device, PL_FENCE_ENTRY + index);
}

static bool release_finished_steps(pl_worker *w) {
    while (w->finished != w->started) {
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
        bool idle = w->finished == w->started;
        int64_t deadline_ns = idle ? PL_FOREVER : pl_now_ns() + DEVICE_POLL_NS;
        if (pl_ring_wait(&w->steps, w->started, w->interrupts, idle ? IDLE_SPIN_NS : 0, deadline_ns)) {
            start_step(w);
        } else if (idle) {
            w->interrupts++;
            return pl_worker_finish(w);
        }
    }
    return false;
}
