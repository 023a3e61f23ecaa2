/* main.c: a worker process. It carries out the coordinator's commands until its socket closes. */
#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "worker/poison.h"
#include "worker/worker.h"

/* The coordinator's death closes the socket, but a worker in a collective or a futex would not see that. */
static bool tie_to_coordinator(void) {
    struct ucred peer;
    socklen_t size = sizeof peer;
    if (getsockopt(PL_SOCKET_FD, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return false;
    /* A terminal and a batch system signal every process; the coordinator decides when the ranks stop. */
    signal(SIGHUP, SIG_IGN);
    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0) return false;
    if (peer.pid != getpid()) return peer.pid == getppid();
    /* Older gVisor names the caller as its own peer. There, an open socket shows that the coordinator lives.
     */
    return poll(&(struct pollfd){.fd = PL_SOCKET_FD}, 1, 0) == 0;
}

static void configure_log(const pl_command *command) {
    static char source[16];
    snprintf(source, sizeof source, "rank %u", command->assignment.rank);
    pl_log_configure(command->log_style, source);
}

static bool run_command(pl_worker *w, const pl_command *command, int fd, pl_worker_reply *reply) {
    switch (command->kind) {
    case PL_LIST_DEVICES: return w->op->list(reply->devices, PL_MAX_RANKS, &reply->device_count, &w->status);
    case PL_MAKE_COMM_ID:
        return w->op->make_comm_id(reply->comm_id, command->assignment.settings.ranks, &w->status);
    case PL_RECALL: configure_log(command); return pl_worker_recall(w, command, fd, &reply->recollection);
    case PL_CHECK: configure_log(command); return pl_worker_check(w, command, &reply->checks_passed);
    case PL_OPEN: configure_log(command); return pl_worker_open(w, command, fd, &reply->devices[0]);
    case PL_CHOOSE: return pl_worker_choose(w, command);
    case PL_ALLOCATE: return pl_worker_allocate(w, command);
    case PL_LOAD: return pl_worker_load(w, fd);
    case PL_SERVE: return pl_worker_start_serving(w, fd);
    case PL_MEASURE: return true;
    case PL_CEILINGS: return w->op->ceilings(w->device, &reply->ceilings, &w->status);
    case PL_PROFILE: return pl_worker_profile(w, &command->step, reply->operation_seconds);
    }
    return pl_fail(&w->status, PL_INTERNAL, "unknown command %d", (int)command->kind);
}

/* True if the coordinator closed the socket. */
static bool run_commands(pl_worker *w) {
    static pl_command command;
    static pl_worker_reply reply;
    for (;;) {
        if (w->steps.memory.base && !pl_worker_run_steps(w)) return false;
        int fd = -1;
        pl_receive_result result = pl_message_receive(PL_SOCKET_FD, &command, sizeof command, &fd);
        if (result == PL_CLOSED) return true;
        if (result == PL_RECEIVE_FAILED)
            return pl_fail(&w->status, PL_IO, "cannot hear the coordinator: %s", strerror(errno));
        if (result == PL_OTHER_VERSION)
            return pl_fail(&w->status, PL_INTERNAL, "the coordinator is of another version");

        memset(&reply, 0, sizeof reply);
        if (!run_command(w, &command, fd, &reply)) return false;
        if (w->device && !w->op->free_bytes(w->device, &reply.free_bytes, &w->status)) return false;
        if (!pl_message_send(PL_SOCKET_FD, &reply, sizeof reply, -1))
            return errno == EPIPE ||
                   pl_fail(&w->status, PL_IO, "cannot reach the coordinator: %s", strerror(errno));
    }
}

int main(void) {
    static pl_worker worker;
    worker.op = &pl_backend;
#ifdef PL_CHECKED
    pl_poison_install(&worker);
#endif
    if (!tie_to_coordinator()) {
        pl_log(PL_ERROR, "a worker is started by plimsoll, not by hand; run `plimsoll --help`");
        return pl_exit_status(PL_INVALID);
    }
    if (run_commands(&worker)) {
        pl_worker_close(&worker);
        return 0;
    }
    static pl_worker_reply failure;
    failure.status = worker.status;
    pl_message_send(PL_SOCKET_FD, &failure, sizeof failure, -1);
    /* Closing a device that has failed can hang, and could only add a second error. */
    _exit(pl_exit_status(worker.status.code));
}
