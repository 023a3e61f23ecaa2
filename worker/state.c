#include "worker/state.h"

#include <sched.h>

#include "common/base/log.h"

_Static_assert(PL_FENCE_BOUNCE + 2 <= PL_FENCES, "the back ends have enough fences");

void pl_worker_bind(pl_worker *w) {
    pl_layout *l = &w->layout;
    w->op->bind(w->device, l->scratch);
    if (l->exchange_bytes > 0) w->op->lend(w->device, &l->delta, &l->normed);
}

bool pl_worker_pin(pl_worker *w, void *host, size_t bytes, const char *what) {
    pl_status refusal = {0};
    if (w->op->pin(w->device, host, bytes, &refusal)) return true;
    pl_log(w->warned_of_pinning ? PL_DEBUG : PL_WARNING, "copies of %s will be slower: %s", what,
           refusal.text);
    w->warned_of_pinning = true;
    return false;
}

bool pl_worker_await(pl_worker *w, uint32_t fence) {
    for (bool done = false;; sched_yield()) {
        if (!w->op->reached(w->device, fence, &done, &w->status)) return false;
        if (done) return true;
    }
}

bool pl_worker_finish(pl_worker *w) {
    return w->op->finish(w->device, &w->status);
}
