#include "coordinator/engine/health.h"

#include "common/base/wait.h"
#include "coordinator/engine/call.h"

/* The heartbeat comes at least every PL_HEARTBEAT_MS, unless the step thread is deadlocked or starved. */
#define STUCK_NS (10 * PL_SECOND_NS)
#define STUCK_GRACE_NS (2 * PL_SECOND_NS)

bool pl_engine_check_not_stopped(const pl_engine *e, pl_status *st) {
    return e->stop_cause.code == PL_OK || pl_fail(st, e->stop_cause.code, "%s", e->stop_cause.text);
}

bool pl_engine_accepts(const pl_engine *e, pl_status *st) {
    return pl_engine_check_not_stopped(e, st) &&
           (e->started || pl_fail(st, PL_UNAVAILABLE, "the model is still loading; retry once it is ready"));
}

bool pl_engine_is_serving(pl_engine *e, pl_status *st) {
    pthread_mutex_lock(&e->lock);
    bool accepts = pl_engine_accepts(e, st);
    pthread_mutex_unlock(&e->lock);
    return accepts;
}

bool pl_engine_is_ready(pl_engine *e, pl_status *st) {
    pthread_mutex_lock(&e->lock);
    bool ready = pl_engine_accepts(e, st) &&
                 (e->ranks_failure.code == PL_OK ||
                  pl_fail(st, PL_UNAVAILABLE, "the ranks are being restarted: %s", e->ranks_failure.text));
    pthread_mutex_unlock(&e->lock);
    return ready;
}

/* After the whole process has been suspended, a probe may run before the step thread does. So the thread gets
 * a grace period from the moment that its heartbeat is first missed. */
static bool heartbeat_has_stopped(pl_engine *e) {
    int64_t heartbeat_ns = e->heartbeat_ns, now_ns = pl_now_ns();
    if (heartbeat_ns == 0 || now_ns - heartbeat_ns < STUCK_NS) return false;
    if (e->heartbeat_missed_ns < heartbeat_ns) e->heartbeat_missed_ns = now_ns;
    return now_ns - e->heartbeat_missed_ns > STUCK_GRACE_NS;
}

bool pl_engine_is_stuck(pl_engine *e, pl_status *st) {
    const char *fault = e->step_overdue            ? "a step is far overdue"
                        : heartbeat_has_stopped(e) ? "the thread that runs steps has stopped turning"
                                                   : NULL;
    if (fault) pl_fail(st, PL_UNAVAILABLE, "%s; restart the server if this lasts", fault);
    return fault != NULL;
}

void pl_engine_refuse_all(pl_engine *e, const pl_status *cause) {
    if (cause->code == PL_OK) {
        pl_fail(&e->stop_cause, PL_UNAVAILABLE, "the server is shutting down");
    } else {
        pl_fail(&e->stop_cause, PL_UNAVAILABLE, "the server has failed: %s", cause->text);
    }
    pl_call *call;
    TAILQ_FOREACH(call, &e->calls, in_engine) pl_call_fail(call, &e->stop_cause);
    for (int i = 0; i < PL_INTAKE_COUNT; i++) pthread_cond_signal(&e->intakes[i].changed);
    eventfd_write(e->wake_fd, 1);
}
