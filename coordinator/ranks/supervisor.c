/* supervisor.c: one epoll over the workers' sockets, the doorbell, a clock and the watcher, and the rules
 * that decide which of several failures is reported. */
#include "coordinator/ranks/supervisor.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "common/base/buffer.h"
#include "common/base/wait.h"
#include "coordinator/machine/process_state.h"
#include "coordinator/ranks/process.h"

/* A worker's socket is tagged with its rank, and these tags follow. */
enum { DOORBELL_TAG = PL_MAX_RANKS, CLOCK_TAG, WATCHER_TAG, TAG_COUNT };

/* A rank tests the collectives under the same deadline as ours, and knows more about why they stall. We wait
 * this much longer, so that its message is the one reported. */
#define STARTUP_GRACE_SECONDS 3
#define EXIT_GRACE_NS (10 * PL_SECOND_NS)
#define LATE_FAILURE_POLL_MS 50

#define STOPPED_TEXT "its worker (process %d) has been stopped by a signal, a debugger or a frozen cgroup"

typedef struct {
    pl_process process;
    bool owes_reply;
    pl_worker_reply reply;
} worker;

struct pl_supervisor {
    pl_supervisor_config config;
    pl_status failure;
    int epoll, doorbell, clock;
    /* The clock's ticks are counted, and no time is read, so that suspending the whole job does not look like
     * a stall. */
    uint32_t quiet_seconds;
    pl_rank_range ranks;
    worker workers[PL_MAX_RANKS]; /* by rank */
};

static bool has_failed(const pl_supervisor *s) {
    return s->failure.code != PL_OK;
}

/* Returns true unless there has been a failure, which it then copies to `st`. */
static bool result(const pl_supervisor *s, pl_status *st) {
    return !has_failed(s) || pl_fail(st, s->failure.code, "%s", s->failure.text);
}

/* Starting and ending */

static bool watch(pl_supervisor *s, int fd, uint32_t tag) {
    struct epoll_event event = {.events = EPOLLIN, .data.u32 = tag};
    if (fd >= 0 && s->epoll >= 0 && epoll_ctl(s->epoll, EPOLL_CTL_ADD, fd, &event) == 0) return true;
    return pl_fail(&s->failure, PL_IO, "cannot watch the workers: %s; check `ulimit -n`", strerror(errno));
}

pl_supervisor *pl_supervisor_create(const pl_supervisor_config *config, pl_status *st) {
    pl_supervisor *s = calloc(1, sizeof *s);
    if (!s) {
        pl_fail_memory(st);
        return NULL;
    }
    s->config = *config;
    s->ranks = (pl_rank_range){.first = config->first_rank, .end = config->first_rank};
    s->epoll = epoll_create1(EPOLL_CLOEXEC);
    s->doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    s->clock = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    const struct itimerspec each_second = {.it_interval.tv_sec = 1, .it_value.tv_sec = 1};
    if (s->clock >= 0) timerfd_settime(s->clock, 0, &each_second, NULL);
    if (watch(s, s->doorbell, DOORBELL_TAG) && watch(s, s->clock, CLOCK_TAG) &&
        (!config->watcher.on_wake || watch(s, config->watcher.fd, WATCHER_TAG)))
        return s;
    result(s, st);
    pl_supervisor_destroy(s, true);
    return NULL;
}

static void spawn_next(pl_supervisor *s, const pl_launch *launch) {
    uint32_t rank = s->ranks.end, seconds = s->config.startup_seconds;
    pl_process *p = &s->workers[rank].process;
    pl_launch_outcome outcome;
    if (!pl_process_spawn(p, launch, s->doorbell, seconds + STARTUP_GRACE_SECONDS, &outcome, &s->failure))
        return;
    s->ranks.end++;
    switch (outcome) {
    case PL_PROGRAM_BEGAN: watch(s, p->socket, rank); break;
    case PL_STOPPED_BEFORE_PROGRAM:
        pl_fail(&s->failure, PL_UNAVAILABLE, "rank %u did not finish starting in %u s: " STOPPED_TEXT, rank,
                seconds, (int)p->pid);
        break;
    case PL_PROGRAM_UNREAD:
        pl_fail(&s->failure, PL_UNAVAILABLE,
                "rank %u did not finish starting in %u s: %.600s could not be read in that time; check "
                "its file system, or raise --startup-timeout",
                rank, seconds, launch->path);
        break;
    }
}

bool pl_supervisor_spawn(pl_supervisor *s, const pl_launch *launch, pl_status *st) {
    if (!has_failed(s)) spawn_next(s, launch);
    return result(s, st);
}

void pl_supervisor_hang_up(pl_supervisor *s) {
    for (uint32_t rank = s->ranks.first; rank < s->ranks.end; rank++)
        pl_process_hang_up(&s->workers[rank].process);
}

bool pl_supervisor_destroy(pl_supervisor *s, bool at_once) {
    if (!s) return true;
    /* Ranks that have lost a peer wait for it, so a grace would only keep their devices busy for longer. */
    bool has_grace = !at_once && !has_failed(s);
    int64_t deadline_ns = has_grace ? pl_now_ns() + EXIT_GRACE_NS : 0;
    pl_supervisor_hang_up(s);
    bool clean = true;
    for (uint32_t rank = s->ranks.first; rank < s->ranks.end; rank++)
        clean &= pl_process_end(&s->workers[rank].process, deadline_ns);

    const int fds[] = {s->epoll, s->doorbell, s->clock};
    for (size_t i = 0; i < PL_COUNT(fds); i++)
        if (fds[i] >= 0) close(fds[i]);
    free(s);
    return clean || !has_grace;
}

size_t pl_supervisor_bytes(void) {
    return sizeof(pl_supervisor);
}

/* The workers */

pl_rank_range pl_supervisor_ranks(const pl_supervisor *s) {
    return s->ranks;
}

size_t pl_supervisor_resident_bytes(const pl_supervisor *s) {
    size_t bytes = 0;
    for (uint32_t rank = s->ranks.first; rank < s->ranks.end; rank++)
        bytes += pl_pid_resident_bytes(s->workers[rank].process.pid);
    return bytes;
}

bool pl_supervisor_send(pl_supervisor *s, uint32_t rank, pl_command *command, int fd, pl_status *st) {
    if (has_failed(s)) return result(s, st);
    worker *w = &s->workers[rank];
    command->log_style = pl_log_settings();
    w->owes_reply = true;
    pl_supervisor_note_progress(s);
    /* EPIPE means that the worker is gone, and the next wait finds out why. */
    if (!pl_message_send(w->process.socket, command, sizeof *command, fd) && errno != EPIPE)
        pl_fail(&s->failure, PL_IO, "cannot reach rank %u: %s", rank, strerror(errno));
    return result(s, st);
}

const pl_worker_reply *pl_supervisor_reply(const pl_supervisor *s, uint32_t rank) {
    return &s->workers[rank].reply;
}

static bool owes_reply(const pl_supervisor *s, uint32_t rank) {
    const pl_watcher *watcher = &s->config.watcher;
    return s->workers[rank].owes_reply ||
           (watcher->owes_reply && watcher->owes_reply(watcher->context, rank));
}

bool pl_supervisor_is_owed_replies(const pl_supervisor *s) {
    for (uint32_t rank = 0; rank < PL_MAX_RANKS; rank++)
        if (owes_reply(s, rank)) return true;
    return false;
}

/* Finding the cause */

/* When one rank ends, the collectives of the others fail, so such a failure is the least likely cause. */
static bool may_be_consequence(pl_code code) {
    return code == PL_DEVICE;
}

void pl_blame(pl_status *cause, pl_code code, const char *who, const char *text) {
    bool is_likelier = cause->code == PL_OK || (may_be_consequence(cause->code) && !may_be_consequence(code));
    if (!is_likelier) return;
    *cause = (pl_status){0};
    pl_fail(cause, code, "%s%s%s", who, *who ? ": " : "", text);
}

/* Looks on this host now, and then at what the watcher last heard. */
static pl_stopped_worker find_stopped(const pl_supervisor *s) {
    for (uint32_t rank = s->ranks.first; rank < s->ranks.end; rank++) {
        const pl_process *p = &s->workers[rank].process;
        if (pl_process_is_stopped(p)) return (pl_stopped_worker){.rank = rank, .pid = p->pid};
    }
    const pl_watcher *watcher = &s->config.watcher;
    return watcher->find_stopped ? watcher->find_stopped(watcher->context) : (pl_stopped_worker){0};
}

/* Waiting. Each handler offers its failure to `cause`, since several may come in one wake. */

/* Returns the first worker that is stopped, however briefly. If this process was suspended too, as when a
 * whole job is, the workers get their full time again, because they may be resumed a moment after it. */
static pl_stopped_worker count_stops(pl_supervisor *s, bool was_suspended, pl_status *cause) {
    uint32_t limit = s->config.stopped_seconds;
    pl_stopped_worker first = {0};
    for (uint32_t rank = s->ranks.first; rank < s->ranks.end && limit > 0; rank++) {
        pl_process *p = &s->workers[rank].process;
        pl_process_sample(p);
        if (was_suspended) p->stopped_seconds = 0;
        if (p->stopped_seconds > 0 && !first.pid) first = (pl_stopped_worker){.rank = rank, .pid = p->pid};
        if (p->stopped_seconds < limit) continue;
        pl_status stop = {0};
        pl_fail(&stop, PL_UNAVAILABLE,
                "rank %u: " STOPPED_TEXT " for %u s; if that is meant, raise --stopped-timeout", rank,
                (int)p->pid, limit);
        pl_blame(cause, stop.code, "", stop.text);
    }
    return first;
}

static void blame_rank(const pl_supervisor *s, uint32_t rank, const pl_status *failure, pl_status *cause) {
    char who[16] = "";
    if (s->config.plan) snprintf(who, sizeof who, "rank %u", rank);
    pl_blame(cause, failure->code, who, failure->text);
}

static void judge_candidates(const pl_supervisor *s, uint32_t rank, pl_bar_reason reason,
                             pl_status *failure) {
    if (s->config.boards)
        pl_boards_judge(s->config.boards, rank, &s->config.plan->settings.gpu.kernels, reason, failure);
}

/* While any worker is stopped the others wait for it, through no fault of their candidates. */
static void watch_candidates(pl_supervisor *s, pl_status *cause) {
    for (uint32_t rank = s->ranks.first; rank < s->ranks.end && s->config.boards; rank++) {
        pl_status hang = {0};
        if (pl_boards_tick(s->config.boards, rank, s->config.startup_seconds, &hang))
            pl_supervisor_note_progress(s);
        if (hang.code == PL_OK) continue;
        if (find_stopped(s).pid) {
            pl_boards_excuse(s->config.boards);
            return;
        }
        judge_candidates(s, rank, PL_HUNG, &hang);
        blame_rank(s, rank, &hang, cause);
    }
}

static void handle_tick(pl_supervisor *s, pl_status *cause) {
    uint64_t ticks = 0;
    if (eventfd_read(s->clock, &ticks) != 0) return;
    s->quiet_seconds++;
    pl_stopped_worker stopped = count_stops(s, ticks > 1, cause);
    watch_candidates(s, cause);
    const pl_watcher *watcher = &s->config.watcher;
    if (watcher->on_tick) watcher->on_tick(watcher->context, stopped);
}

static void handle_reply(pl_supervisor *s, uint32_t rank, pl_status *cause) {
    worker *w = &s->workers[rank];
    pl_process_receive(&w->process, &w->reply);
    w->owes_reply = false;
    if (w->reply.status.code == PL_OK) return;
    /* A worker exits after it has failed, which must not be reported as a second failure. */
    epoll_ctl(s->epoll, EPOLL_CTL_DEL, w->process.socket, NULL);
    pl_status failure = w->reply.status;
    /* No candidate is to blame for a lack of memory, for a signal from outside, or for another rank's end. */
    bool is_its_own = failure.code == PL_DEVICE ? cause->code == PL_OK || may_be_consequence(cause->code)
                                                : failure.code == PL_UNAVAILABLE && !w->process.was_killed;
    if (is_its_own) judge_candidates(s, rank, PL_CRASHED, &failure);
    blame_rank(s, rank, &failure, cause);
}

static void handle_events(pl_supervisor *s, int timeout_ms, pl_status *cause) {
    struct epoll_event events[TAG_COUNT];
    int count = epoll_wait(s->epoll, events, TAG_COUNT, timeout_ms);
    if (count < 0 && errno != EINTR) pl_blame(cause, PL_IO, "cannot wait for the workers", strerror(errno));
    for (int i = 0; i < count; i++) {
        switch (events[i].data.u32) {
        case DOORBELL_TAG:
            if (eventfd_read(s->doorbell, &(eventfd_t){0}) == 0) pl_supervisor_note_progress(s);
            break;
        case CLOCK_TAG: handle_tick(s, cause); break;
        case WATCHER_TAG: break;
        default: handle_reply(s, events[i].data.u32, cause);
        }
    }
    /* The watcher runs even if its descriptor was quiet, since another user may have drained that. */
    const pl_watcher *watcher = &s->config.watcher;
    if (watcher->on_wake && watcher->on_wake(watcher->context, cause)) pl_supervisor_note_progress(s);
}

/* Makes `cause` the failure, unless it may be the consequence of something that can still be found. */
static void settle_failure(pl_supervisor *s, pl_status *cause) {
    int64_t deadline_ns = pl_now_ns() + s->config.watcher.latency_ns;
    while (may_be_consequence(cause->code) && pl_now_ns() < deadline_ns)
        handle_events(s, LATE_FAILURE_POLL_MS, cause);

    pl_stopped_worker stopped = find_stopped(s);
    if (may_be_consequence(cause->code) && stopped.pid) {
        pl_fail(&s->failure, PL_UNAVAILABLE, "rank %u kept the others waiting: " STOPPED_TEXT, stopped.rank,
                (int)stopped.pid);
    } else {
        s->failure = *cause;
    }
}

static bool wait_up_to(pl_supervisor *s, int timeout_ms, pl_status *st) {
    if (has_failed(s)) return result(s, st);
    pl_status cause = {0};
    handle_events(s, timeout_ms, &cause);
    if (cause.code != PL_OK) settle_failure(s, &cause);
    return result(s, st);
}

bool pl_supervisor_wait(pl_supervisor *s, pl_status *st) {
    if (!has_failed(s) && s->config.cancelled && *s->config.cancelled)
        pl_fail(&s->failure, PL_CANCELLED, "the ranks are no longer wanted");
    return wait_up_to(s, -1, st);
}

bool pl_supervisor_poll(pl_supervisor *s, pl_status *st) {
    return wait_up_to(s, 0, st);
}

int pl_supervisor_fd(const pl_supervisor *s) {
    return s->epoll;
}

int pl_supervisor_doorbell(const pl_supervisor *s) {
    return s->doorbell;
}

/* Deadlines */

void pl_supervisor_note_progress(pl_supervisor *s) {
    s->quiet_seconds = 0;
}

uint32_t pl_supervisor_quiet_seconds(const pl_supervisor *s) {
    return s->quiet_seconds;
}

static void fail_on_stall(pl_supervisor *s, const char *task, uint32_t seconds, const char *flag) {
    pl_stopped_worker stopped = find_stopped(s);
    if (stopped.pid) {
        pl_fail(&s->failure, PL_UNAVAILABLE, "rank %u did not finish %s in %u s: " STOPPED_TEXT, stopped.rank,
                task, seconds, (int)stopped.pid);
        return;
    }
    pl_buffer late = {0};
    for (uint32_t rank = 0; rank < PL_MAX_RANKS; rank++)
        if (owes_reply(s, rank)) pl_buffer_printf(&late, "%srank %u", late.size ? ", " : "", rank);
    const pl_plan *plan = s->config.plan;
    bool uses_nccl = plan && plan->settings.device == PL_CUDA && plan->settings.ranks > 1;
    pl_fail(&s->failure, PL_UNAVAILABLE,
            "%s did not finish %s in %u s; raise %s if the machine is just slow%s%s",
            late.size ? late.data : "the ranks", task, seconds, flag, uses_nccl ? "; otherwise, " : "",
            uses_nccl ? pl_collectives_remedy(plan->ranks[0].device.capability) : "");
    pl_buffer_free(&late);
}

bool pl_supervisor_check_deadline(pl_supervisor *s, pl_deadline_kind kind, const char *task, pl_status *st) {
    bool is_step = kind == PL_STEP_DEADLINE;
    uint32_t seconds = is_step ? s->config.step_seconds : s->config.startup_seconds;
    if (!has_failed(s) && s->quiet_seconds > seconds)
        fail_on_stall(s, task, seconds, is_step ? "--step-timeout" : "--startup-timeout");
    return result(s, st);
}

bool pl_supervisor_await_replies(pl_supervisor *s, const char *task, pl_status *st) {
    pl_supervisor_note_progress(s); /* the command may have gone only to the watcher's ranks */
    while (pl_supervisor_is_owed_replies(s)) {
        if (!pl_supervisor_wait(s, st)) return false;
        if (s->quiet_seconds > s->config.startup_seconds + STARTUP_GRACE_SECONDS)
            return pl_supervisor_check_deadline(s, PL_STARTUP_DEADLINE, task, st);
    }
    return result(s, st);
}
