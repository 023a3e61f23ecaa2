/* supervise.c: watches the workers. Every wait of the coordinator's goes through here, so that a death ends
 * it at once, a worker that is stopped within seconds, and a stall at its deadline. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "common/base/buffer.h"
#include "coordinator/ranks/group.h"

enum { DOORBELL_EVENT = PL_MAX_RANKS, CLOCK_EVENT, NET_EVENT, EVENT_KINDS };

/* A rank has the same deadline for its test of the collectives and knows more of the cause, so it may speak
 * first. */
#define GRACE_SECONDS 3
/* How long news of a death may take from another host, after NCCL has brought word of its effect. */
#define HEARSAY_NS (500 * PL_MILLISECOND_NS)

#define STOPPED_TEXT "its worker (process %d) has been stopped by a signal, a debugger or a frozen cgroup"

static bool watch(pl_ranks *r, int fd, uint32_t tag) {
    struct epoll_event event = {.events = EPOLLIN, .data.u32 = tag};
    if (fd >= 0 && r->events >= 0 && epoll_ctl(r->events, EPOLL_CTL_ADD, fd, &event) == 0) return true;
    return pl_fail(&r->failure, PL_IO, "cannot watch the workers: %s; check `ulimit -n`", strerror(errno));
}

bool pl_group_start(pl_ranks *r) {
    r->events = epoll_create1(EPOLL_CLOEXEC);
    r->doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    r->clock = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    if (r->clock >= 0) timerfd_settime(r->clock, 0, &(struct itimerspec){{1, 0}, {1, 0}}, NULL);
    return watch(r, r->doorbell, DOORBELL_EVENT) && watch(r, r->clock, CLOCK_EVENT) &&
           (!r->net || watch(r, pl_net_fd(r->net), NET_EVENT));
}

bool pl_group_spawn(pl_ranks *r, const char *path, const char *const *environment_defaults) {
    uint32_t rank = r->end, seconds = r->config.startup_seconds;
    pl_process *p = &r->processes[rank];
    const pl_launch launch = {.path = path,
                              .doorbell = r->doorbell,
                              .environment_defaults = environment_defaults,
                              .home = r->config.placements[rank].affinity,
                              .seconds = seconds + GRACE_SECONDS};
    pl_launch_outcome outcome;
    if (!pl_process_spawn(p, &launch, &outcome, &r->failure)) return false;
    r->end++;
    if (outcome == PL_STOPPED_BEFORE_PROGRAM)
        return pl_fail(&r->failure, PL_UNAVAILABLE, "rank %u did not finish starting in %u s: " STOPPED_TEXT,
                       rank, seconds, (int)p->pid);
    if (outcome == PL_PROGRAM_UNREAD)
        return pl_fail(
            &r->failure, PL_UNAVAILABLE,
            "rank %u did not finish starting in %u s: %.600s could not be read in that time; check "
            "its file system, or raise --startup-timeout",
            rank, seconds, path);
    return watch(r, p->socket, rank);
}

void pl_group_ask(pl_ranks *r, uint32_t rank, pl_command *command, int fd) {
    command->log_style = pl_log_settings();
    r->asked[rank] = true;
    r->quiet_seconds = 0;
    /* If the worker is gone, listening finds out why. */
    if (!pl_message_send(r->processes[rank].socket, command, sizeof *command, fd) && errno != EPIPE)
        pl_fail(&r->failure, PL_IO, "cannot reach rank %u: %s", rank, strerror(errno));
}

/* One rank's end breaks the others' collectives, so those failures are the least likely to be the cause. */
static bool may_be_consequence(pl_code code) {
    return code == PL_DEVICE;
}

void pl_group_blame(pl_status *cause, pl_code code, const char *who, const char *text) {
    if (cause->code != PL_OK && (may_be_consequence(code) || !may_be_consequence(cause->code))) return;
    *cause = (pl_status){0};
    pl_fail(cause, code, "%s%s%s", who, *who ? ": " : "", text);
}

/* Of any host, as far as this one knows. */
static pl_pulse find_stopped_worker(const pl_ranks *r) {
    for (uint32_t rank = r->first; rank < r->end; rank++)
        if (pl_process_is_stopped(&r->processes[rank]))
            return (pl_pulse){.stopped_rank = rank, .stopped_pid = r->processes[rank].pid};
    for (uint32_t host = 1; host < r->plan.host_count; host++)
        if (r->pulses[host].stopped_pid) return r->pulses[host];
    return (pl_pulse){0};
}

static void send_pulse(pl_ranks *r) {
    pl_pulse now = {.reading = r->pulse.reading};
    for (uint32_t rank = r->first; rank < r->end && !now.stopped_pid; rank++) {
        if (r->processes[rank].stopped_seconds == 0) continue;
        now.stopped_rank = rank;
        now.stopped_pid = r->processes[rank].pid;
    }
    if (now.reading || now.stopped_pid != r->pulse.stopped_pid)
        pl_link_send(r->upstream, PL_PULSE_PARCEL, &now, sizeof now);
    r->pulse = now;
}

/* A clock that has run on without us shows that this process was stopped too, as in a job that is suspended.
 * Its workers then get their whole time again, since they may be resumed a moment after it. */
static void look_at_workers(pl_ranks *r, uint64_t seconds_passed, pl_status *cause) {
    uint32_t limit = r->config.stopped_seconds;
    for (uint32_t rank = r->first; rank < r->end && limit > 0; rank++) {
        pl_process *p = &r->processes[rank];
        pl_process_look(p);
        if (seconds_passed > 1) p->stopped_seconds = 0;
        if (p->stopped_seconds < limit) continue;
        pl_status stop = {0};
        pl_fail(&stop, PL_UNAVAILABLE,
                "rank %u: " STOPPED_TEXT " for %u s; if that is meant, raise --stopped-timeout", rank,
                (int)p->pid, limit);
        pl_group_blame(cause, stop.code, "", stop.text);
    }
}

static void tick(pl_ranks *r, pl_status *cause) {
    uint64_t seconds_passed = 0;
    if (eventfd_read(r->clock, &seconds_passed) != 0) return;
    r->quiet_seconds++;
    look_at_workers(r, seconds_passed, cause);
    if (r->upstream) send_pulse(r);
}

static void hear_rank(pl_ranks *r, uint32_t rank, pl_status *cause) {
    pl_worker_reply *answer = &r->answers[rank];
    pl_process_hear(&r->processes[rank], answer);
    r->asked[rank] = false;
    if (answer->status.code == PL_OK) return;
    epoll_ctl(r->events, EPOLL_CTL_DEL, r->processes[rank].socket, NULL); /* its exit would be no news */
    char who[16] = "";
    if (r->plan.settings.ranks > 0) snprintf(who, sizeof who, "rank %u", rank); /* not when listing devices */
    pl_group_blame(cause, answer->status.code, who, answer->status.text);
}

static void hear_net(pl_ranks *r, pl_status *cause) {
    pl_net_wait(r->net, 0);
    pl_group_hear_hosts(r, cause);
    pl_status why;
    if (r->pulse.reading && pl_link_state_of(r->upstream, &why) != PL_LINK_OPEN)
        pl_group_blame(cause, PL_CANCELLED, "", "the load is no longer wanted");
}

static void hear(pl_ranks *r, int timeout_ms, pl_status *cause) {
    struct epoll_event events[EVENT_KINDS];
    int count = epoll_wait(r->events, events, EVENT_KINDS, timeout_ms);
    if (count < 0 && errno != EINTR)
        pl_group_blame(cause, PL_IO, "cannot wait for the workers", strerror(errno));
    for (int i = 0; i < count; i++) {
        uint32_t tag = events[i].data.u32;
        if (tag == DOORBELL_EVENT) {
            if (eventfd_read(r->doorbell, &(eventfd_t){0}) == 0) r->quiet_seconds = 0;
        } else if (tag == CLOCK_EVENT) {
            tick(r, cause);
        } else if (tag != NET_EVENT) {
            hear_rank(r, tag, cause);
        }
    }
    /* Whether or not it rang, since a gathering may have taken the ring that came with a parcel. */
    if (r->net) hear_net(r, cause);
}

bool pl_group_listen(pl_ranks *r, bool block) {
    if (r->failure.code != PL_OK) return false;
    if (block && r->config.unwanted && *r->config.unwanted)
        return pl_fail(&r->failure, PL_CANCELLED, "the ranks are no longer wanted");
    pl_status cause = {0};
    hear(r, block ? -1 : 0, &cause);
    if (cause.code == PL_OK) return true;
    int64_t deadline_ns = r->config.hosts ? pl_now_ns() + HEARSAY_NS : 0;
    while (may_be_consequence(cause.code) && pl_now_ns() < deadline_ns) hear(r, 50, &cause);

    pl_pulse stopped = find_stopped_worker(r);
    if (may_be_consequence(cause.code) && stopped.stopped_pid)
        return pl_fail(&r->failure, PL_UNAVAILABLE, "rank %u kept the others waiting: " STOPPED_TEXT,
                       stopped.stopped_rank, (int)stopped.stopped_pid);
    r->failure = cause;
    return false;
}

bool pl_group_check_stall(pl_ranks *r, uint32_t seconds, const char *task, const char *flag) {
    if (r->quiet_seconds <= seconds) return true;
    pl_pulse stopped = find_stopped_worker(r);
    if (stopped.stopped_pid)
        return pl_fail(&r->failure, PL_UNAVAILABLE, "rank %u did not finish %s in %u s: " STOPPED_TEXT,
                       stopped.stopped_rank, task, seconds, (int)stopped.stopped_pid);
    pl_buffer late = {0};
    for (uint32_t rank = 0; rank < PL_MAX_RANKS; rank++)
        if (r->asked[rank]) pl_buffer_printf(&late, "%srank %u", late.size ? ", " : "", rank);
    bool linked_gpus = r->plan.settings.device == PL_CUDA && r->plan.settings.ranks > 1;
    pl_fail(&r->failure, PL_UNAVAILABLE,
            "%s did not finish %s in %u s; raise %s if the machine is just slow%s%s",
            late.size ? late.data : "the ranks", task, seconds, flag, linked_gpus ? "; otherwise, " : "",
            linked_gpus ? pl_link_remedy(r->plan.ranks[0].device.capability) : "");
    pl_buffer_free(&late);
    return false;
}

bool pl_group_is_waiting(const pl_ranks *r) {
    return memchr(r->asked, true, sizeof r->asked) != NULL;
}

bool pl_group_await_answers(pl_ranks *r, const char *task) {
    while (pl_group_is_waiting(r))
        if (!pl_group_listen(r, true) ||
            (r->quiet_seconds > r->config.startup_seconds + GRACE_SECONDS &&
             !pl_group_check_stall(r, r->config.startup_seconds, task, "--startup-timeout")))
            return false;
    return r->failure.code == PL_OK;
}

bool pl_group_result(const pl_ranks *r, pl_status *st) {
    return r->failure.code == PL_OK || pl_fail(st, r->failure.code, "%s", r->failure.text);
}
