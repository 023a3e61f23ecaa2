/* The step thread. It keeps two steps in flight, so that the ranks never wait for the host, and otherwise
 * sleeps: on the CPU, the ranks need every core. */
#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <sys/eventfd.h>

#include "common/base/log.h"
#include "common/base/wait.h"
#include "coordinator/engine/state.h"

void pl_engine_nudge(pl_engine *e) {
    if (e->wants_work) eventfd_write(e->nudge_fd, 1);
    e->wants_work = false;
}

static void take_finished_steps(pl_engine *e) {
    pl_result result;
    e->runner.now_ns = pl_now_ns();
    for (const pl_batch *done; (done = pl_ranks_take_finished(e->ranks));)
        while (pl_sched_take_result(e->runner.scheduler, done, &result)) pl_call_accept(&result);
}

/* Returns the milliseconds after which to try again unprompted. */
static int submit_steps(pl_engine *e) {
    int64_t now_ns = pl_now_ns();
    pl_batch *batch;
    while ((batch = pl_ranks_free_batch(e->ranks)) && pl_sched_next(e->runner.scheduler, now_ns, batch))
        pl_ranks_submit(e->ranks);
    e->wants_work = batch != NULL;
    int64_t retry_ns = pl_sched_retry_at(e->runner.scheduler);
    return (int)PL_MIN((retry_ns - now_ns) / PL_MILLISECOND_NS + 1, PL_TURN_MS);
}

static bool sleep_until_news(pl_engine *e, int timeout_ms, pl_status *st) {
    struct pollfd fds[] = {{.fd = e->nudge_fd, .events = POLLIN},
                           {.fd = pl_ranks_fd(e->ranks), .events = POLLIN}};
    if (poll(fds, PL_COUNT(fds), timeout_ms) < 0 && errno != EINTR)
        return pl_fail(st, PL_IO, "cannot wait for the ranks: %s", strerror(errno));
    if (fds[0].revents) eventfd_read(e->nudge_fd, &(eventfd_t){0});
    if (!pl_ranks_check(e->ranks, st)) return false;
    e->overdue = pl_ranks_step_is_overdue(e->ranks);
    return true;
}

/* False if it ended because a rank failed, and not because the engine was stopped. */
static bool run(pl_engine *e, pl_status *cause) {
    while (e->refusal.code == PL_OK) {
        e->turned_ns = pl_now_ns();
        e->wants_work = false;
        take_finished_steps(e);
        pl_queue_grow_choices(e);
        int timeout_ms = submit_steps(e);
        pthread_mutex_unlock(&e->lock);
        bool healthy = sleep_until_news(e, timeout_ms, cause);
        pthread_mutex_lock(&e->lock);
        if (!healthy && e->refusal.code == PL_OK) return false;
    }
    return true;
}

/* The coordinator has every token, so the calls lose only their KV. One that is at fault gets a code that
 * does not invite a retry, and `verdict` then says so. */
static void lose_ranks(pl_engine *e, const pl_status *cause, pl_status *verdict) {
    e->outage = *cause;
    const pl_sched_call *at_fault = pl_sched_reset(e->runner.scheduler);
    if (at_fault) {
        pl_call *call = at_fault->owner;
        pl_fail(verdict, PL_INTERNAL,
                "request %" PRIu64 " was in the step at two failures of the ranks in a row, the second time "
                "alone, so it is not run again; change it before any retry. The last failure: %s",
                call->number, cause->text);
        pl_call_fail(call, verdict);
    }
    if (!e->config.outlives_ranks) pl_engine_refuse_all(e, cause);
}

void *pl_run_steps(void *engine) {
    pl_engine *e = engine;
    pl_status cause = {0}, verdict = {0};
    pthread_mutex_lock(&e->lock);
    bool stopped = run(e, &cause);
    e->turned_ns = 0;
    e->overdue = false;
    if (!stopped) lose_ranks(e, &cause, &verdict);
    pthread_mutex_unlock(&e->lock);
    if (verdict.code != PL_OK) pl_log(PL_WARNING, "%s", verdict.text);
    if (!stopped && e->config.on_failure) e->config.on_failure(e->config.context, &cause);
    return NULL;
}
