#include "coordinator/engine/step_loop.h"

#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <sys/eventfd.h>

#include "common/base/log.h"
#include "common/base/wait.h"
#include "coordinator/engine/call.h"
#include "coordinator/engine/health.h"
#include "coordinator/engine/masking.h"
#include "coordinator/engine/queue.h"

static void take_finished_steps(pl_engine *e) {
    pl_result result;
    e->run_context.now_ns = pl_now_ns();
    for (const pl_batch *done; (done = pl_ranks_take_finished(e->ranks));)
        while (pl_sched_take_result(e->run_context.scheduler, done, &result)) pl_call_accept(&result);
}

static void grow_choices(pl_engine *e) {
    if (TAILQ_EMPTY(&e->run_context.nearly_full)) return;
    pl_queue_reclaim_reserve(e);
    for (pl_choice *c = TAILQ_FIRST(&e->run_context.nearly_full), *next; c; c = next) {
        next = TAILQ_NEXT(c, link);
        if (pl_queue_grow_choice(e, c)) continue;
        pl_status st = {0};
        pl_fail_memory(&st);
        pl_call_fail(pl_prompt_run_of(&c->sequence)->owner, &st);
        /* That freed the call's other choices too, and `next` may be one of them. */
        next = TAILQ_FIRST(&e->run_context.nearly_full);
    }
}

/* Returns the milliseconds after which to try again, even if nothing wakes the thread. */
static int submit_steps(pl_engine *e) {
    int64_t now_ns = pl_now_ns();
    pl_batch *batch;
    while ((batch = pl_ranks_free_batch(e->ranks)) && pl_sched_next(e->run_context.scheduler, now_ns, batch))
        pl_ranks_submit(e->ranks);
    e->wants_work = batch != NULL;
    int64_t retry_ns = pl_sched_retry_at(e->run_context.scheduler);
    return (int)PL_MIN((retry_ns - now_ns) / PL_MILLISECOND_NS + 1, PL_HEARTBEAT_MS);
}

static bool sleep_until_woken(pl_engine *e, int timeout_ms, pl_status *st) {
    struct pollfd fds[] = {{.fd = e->wake_fd, .events = POLLIN},
                           {.fd = pl_ranks_fd(e->ranks), .events = POLLIN}};
    if (poll(fds, PL_COUNT(fds), timeout_ms) < 0 && errno != EINTR)
        return pl_fail(st, PL_IO, "cannot wait for the ranks: %s", strerror(errno));
    if (fds[0].revents) eventfd_read(e->wake_fd, &(eventfd_t){0});
    if (!pl_ranks_check(e->ranks, st)) return false;
    e->step_overdue = pl_ranks_step_is_overdue(e->ranks);
    return true;
}

/* Returns true if the engine was stopped, and false if a rank failed. */
static bool run_steps(pl_engine *e, pl_status *cause) {
    while (e->stop_cause.code == PL_OK) {
        e->heartbeat_ns = pl_now_ns();
        e->wants_work = false;
        take_finished_steps(e);
        grow_choices(e);
        int timeout_ms = submit_steps(e);
        pl_write_masks(e);
        pthread_mutex_unlock(&e->lock);
        bool healthy = sleep_until_woken(e, timeout_ms, cause);
        pthread_mutex_lock(&e->lock);
        if (!healthy && e->stop_cause.code == PL_OK) return false;
    }
    return true;
}

/* The coordinator has every token, so the calls lose only their KV. A call that seems to cause the failures
 * is failed with a code that does not invite a retry, and `blame` gets that status for the log. */
static void handle_ranks_failure(pl_engine *e, const pl_status *cause, pl_status *blame) {
    e->ranks_failure = *cause;
    const pl_sched_call *at_fault = pl_sched_reset(e->run_context.scheduler);
    if (at_fault) {
        pl_call *call = at_fault->owner;
        pl_fail(blame, PL_INTERNAL,
                "request %" PRIu64 " was in the step at two failures of the ranks in a row, the second time "
                "alone, so it is not run again; change it before any retry. The last failure: %s",
                call->number, cause->text);
        pl_call_fail(call, blame);
    }
    if (!e->config.outlives_ranks) pl_engine_refuse_all(e, cause);
}

void *pl_step_loop_main(void *engine) {
    pl_engine *e = engine;
    pl_status cause = {0}, blame = {0};
    pthread_mutex_lock(&e->lock);
    bool stopped = run_steps(e, &cause);
    e->heartbeat_ns = 0;
    e->step_overdue = false;
    if (!stopped) handle_ranks_failure(e, &cause, &blame);
    pthread_mutex_unlock(&e->lock);
    if (blame.code != PL_OK) pl_log(PL_WARNING, "%s", blame.text);
    if (!stopped && e->config.on_failure) e->config.on_failure(e->config.context, &cause);
    return NULL;
}
