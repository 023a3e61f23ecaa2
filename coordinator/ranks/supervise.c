/* supervise.c: watches the workers. Every wait of the coordinator's goes through here, so that a death ends
 * it at once and a stall at its deadline. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "common/base/buffer.h"
#include "coordinator/ranks/group.h"

enum { DOORBELL_EVENT = PL_MAX_RANKS, CLOCK_EVENT, EVENT_KINDS };

/* A rank has the same deadline for its collectives and knows more of the cause, so it may speak first. */
#define GRACE_SECONDS 3

static bool watch(pl_ranks *r, int fd, uint32_t tag) {
    struct epoll_event event = {.events = EPOLLIN, .data.u32 = tag};
    if (fd >= 0 && epoll_ctl(r->events, EPOLL_CTL_ADD, fd, &event) == 0) return true;
    return pl_fail(&r->failure, PL_IO, "cannot watch the workers: %s; check `ulimit -n`", strerror(errno));
}

bool pl_group_start(pl_ranks *r) {
    r->events = epoll_create1(EPOLL_CLOEXEC);
    r->doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    r->clock = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
    if (r->clock >= 0) timerfd_settime(r->clock, 0, &(struct itimerspec){{1, 0}, {1, 0}}, NULL);
    return watch(r, r->doorbell, DOORBELL_EVENT) && watch(r, r->clock, CLOCK_EVENT);
}

bool pl_group_spawn(pl_ranks *r, const char *path, const char *const *environment_defaults) {
    pl_process *p = &r->processes[r->count];
    return pl_process_spawn(p, path, r->doorbell, environment_defaults, &r->failure) &&
           watch(r, p->socket, r->count++);
}

void pl_group_ask(pl_ranks *r, uint32_t rank, pl_command *command, int fd) {
    command->log_style = pl_log_settings();
    r->asked[rank] = true;
    r->quiet_seconds = 0;
    /* If the worker is gone, listening finds out why. */
    if (!pl_message_send(r->processes[rank].socket, command, sizeof *command, fd) && errno != EPIPE &&
        errno != ECONNRESET)
        pl_fail(&r->failure, PL_IO, "cannot reach rank %u: %s", rank, strerror(errno));
}

/* One rank's end breaks the others' collectives, so those failures are the least likely to be the cause. */
static bool may_be_consequence(const pl_status *st) {
    return st->code == PL_DEVICE;
}

bool pl_group_listen(pl_ranks *r, bool block) {
    if (r->failure.code != PL_OK) return false;
    struct epoll_event events[EVENT_KINDS];
    int count = epoll_wait(r->events, events, EVENT_KINDS, block ? -1 : 0);
    if (count < 0 && errno != EINTR)
        return pl_fail(&r->failure, PL_IO, "cannot wait for the workers: %s", strerror(errno));

    const pl_answer *culprit = NULL;
    for (int i = 0; i < count; i++) {
        uint32_t tag = events[i].data.u32;
        eventfd_t times = 0;
        if (tag == DOORBELL_EVENT) {
            if (eventfd_read(r->doorbell, &times) == 0) r->quiet_seconds = 0;
        } else if (tag == CLOCK_EVENT) {
            if (eventfd_read(r->clock, &times) == 0) r->quiet_seconds++;
        } else {
            pl_answer *answer = &r->answers[tag];
            pl_process_hear(&r->processes[tag], answer);
            r->asked[tag] = false;
            if (answer->status.code == PL_OK) continue;
            if (!culprit || (may_be_consequence(&culprit->status) && !may_be_consequence(&answer->status)))
                culprit = answer;
        }
    }
    if (!culprit) return true;
    if (r->plan.settings.ranks == 0) { /* only listing devices */
        r->failure = culprit->status;
        return false;
    }
    return pl_fail(&r->failure, culprit->status.code, "rank %d: %s", (int)(culprit - r->answers),
                   culprit->status.text);
}

bool pl_group_check_stall(pl_ranks *r, uint32_t seconds, const char *task, const char *flag) {
    if (r->quiet_seconds <= seconds) return true;
    for (uint32_t rank = 0; rank < r->count; rank++)
        if (pl_process_is_stopped(&r->processes[rank]))
            return pl_fail(&r->failure, PL_UNAVAILABLE,
                           "rank %u did not finish %s in %u s: its worker (process %d) has been stopped by a "
                           "signal or a debugger",
                           rank, task, seconds, (int)r->processes[rank].pid);
    pl_buffer late = {0};
    for (uint32_t rank = 0; rank < r->count; rank++)
        if (r->asked[rank]) pl_buffer_printf(&late, "%srank %u", late.size ? ", " : "", rank);
    bool linked_gpus = r->plan.settings.device == PL_CUDA && r->count > 1;
    pl_fail(&r->failure, PL_UNAVAILABLE,
            "%s did not finish %s in %u s; raise %s if the machine is just slow%s",
            late.size ? late.data : "the ranks", task, seconds, flag,
            linked_gpus ? ", or try NCCL_P2P_DISABLE=1 in case the GPUs cannot reach each other" : "");
    pl_buffer_free(&late);
    return false;
}

bool pl_group_await_answers(pl_ranks *r, const char *task) {
    for (uint32_t rank = 0; rank < r->count; rank++)
        while (r->asked[rank])
            if (!pl_group_listen(r, true) ||
                (r->quiet_seconds > r->config.startup_seconds + GRACE_SECONDS &&
                 !pl_group_check_stall(r, r->config.startup_seconds, task, "--startup-timeout")))
                return false;
    return r->failure.code == PL_OK;
}

bool pl_group_result(const pl_ranks *r, pl_status *st) {
    return r->failure.code == PL_OK || pl_fail(st, r->failure.code, "%s", r->failure.text);
}
