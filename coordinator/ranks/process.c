/* process.c: starts, samples and ends a worker, and explains its death. */
#include "coordinator/ranks/process.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "common/base/wait.h"
#include "coordinator/machine/process_state.h"

/* A killed process that is stuck in a driver may never end, and the coordinator must not hang on it. */
#define KILL_WAIT_NS (10 * PL_SECOND_NS)
#define MISSING_LIBRARY_STATUS 127 /* the dynamic linker exits with this */
/* Older headers lack these numbers, which are the same on every architecture. */
#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434
#endif
#ifndef SYS_process_mrelease
#define SYS_process_mrelease 448
#endif

bool pl_worker_path(const char *folder, pl_device_kind device, char *path, size_t size, pl_status *st) {
    char own[PATH_MAX] = {0};
    if (!folder) {
        if (readlink("/proc/self/exe", own, sizeof own - 1) < 0)
            return pl_fail(st, PL_IO, "cannot read /proc/self/exe: %s; mount /proc, or give --worker-dir",
                           strerror(errno));
        char *slash = strrchr(own, '/');
        if (slash) *slash = '\0';
        folder = own;
    }
    int length = snprintf(path, size, "%s/plimsoll-worker-%s", folder, device == PL_CPU ? "cpu" : "cuda");
    return (length > 0 && (size_t)length < size) || pl_fail(st, PL_INVALID, "--worker-dir is too long");
}

bool pl_process_spawn(pl_process *p, const pl_launch *launch, int doorbell, uint32_t seconds,
                      pl_launch_outcome *outcome, pl_status *st) {
    *p = (pl_process){.socket = -1};
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return pl_fail(st, PL_IO, "cannot make a worker's socket: %s; check `ulimit -n`", strerror(errno));
    int error = pl_spawn(launch, ends[1], doorbell, seconds, &p->pid, outcome);
    close(ends[1]);
    if (p->pid > 0 && !error) {
        p->socket = ends[0];
        return true;
    }
    p->pid = 0;
    close(ends[0]);
    return pl_fail(st, PL_IO, "cannot start %s: %s; %s", launch->path, strerror(error),
                   error == ENOENT || error == EACCES || error == ENOEXEC
                       ? "install the workers beside plimsoll, or give their folder with --worker-dir"
                       : "check `ulimit -u` and `ulimit -n`");
}

static bool reap(pl_process *p, int64_t deadline_ns, int *wait_status) {
    for (;; nanosleep(&(struct timespec){.tv_nsec = PL_MILLISECOND_NS}, NULL)) {
        pid_t reaped = waitpid(p->pid, wait_status, WNOHANG);
        if (reaped > 0 || (reaped < 0 && errno != EINTR)) break;
        if (pl_now_ns() >= deadline_ns) return false;
    }
    p->pid = 0;
    return true;
}

static void explain_death(pl_process *p, pl_status *st) {
    int pid = p->pid, wait_status = 0;
    if (pid == 0 || !reap(p, pl_now_ns() + PL_SECOND_NS / 2, &wait_status)) {
        pl_fail(st, PL_UNAVAILABLE, "the worker ended without a word; look for its messages above");
    } else if (WIFSIGNALED(wait_status)) {
        p->was_killed = WTERMSIG(wait_status) == SIGKILL;
        pl_fail(
            st, PL_UNAVAILABLE, "the worker (process %d) died of signal %d (%s); %s", pid,
            WTERMSIG(wait_status), strsignal(WTERMSIG(wait_status)),
            WTERMSIG(wait_status) == SIGKILL
                ? "if nobody sent it, another program has used up the host's memory, and `dmesg` will say so"
                : "unless somebody sent it, this is a fault in Plimsoll: please report it");
    } else {
        bool never_ran = WEXITSTATUS(wait_status) == MISSING_LIBRARY_STATUS; /* so a restart would not help */
        pl_fail(st, never_ran ? PL_IO : PL_UNAVAILABLE, "the worker (process %d) exited with status %d; %s",
                pid, WEXITSTATUS(wait_status),
                never_ran ? "put the folder of the library that is named above in LD_LIBRARY_PATH"
                          : "look for its messages above");
    }
}

void pl_process_receive(pl_process *p, pl_worker_reply *reply) {
    pl_receive_result receipt = pl_message_receive(p->socket, reply, sizeof *reply, NULL);
    if (receipt == PL_RECEIVED) return;
    reply->status = (pl_status){0};
    if (receipt == PL_CLOSED) {
        explain_death(p, &reply->status);
    } else if (receipt == PL_RECEIVE_FAILED) {
        pl_fail(&reply->status, PL_IO, "cannot hear the worker: %s", strerror(errno));
    } else {
        pl_fail(&reply->status, PL_INTERNAL,
                "the worker is of another version; install plimsoll and its workers from one build");
    }
}

bool pl_process_is_stopped(const pl_process *p) {
    return p->pid > 0 && pl_child_is_stopped(p->pid);
}

static int64_t cpu_time_ns(pid_t pid) {
    clockid_t clock = 0;
    struct timespec time = {0};
    if (clock_getcpuclockid(pid, &clock) == 0) clock_gettime(clock, &time);
    return time.tv_sec * PL_SECOND_NS + time.tv_nsec;
}

/* A tracer or a limiter of CPU time stops a worker over and over but lets it run in between, so a worker
 * counts as stopped only if its CPU time stands still. Testing that first also means that no file is read for
 * a worker that is busy. */
void pl_process_sample(pl_process *p) {
    int64_t earlier_ns = p->cpu_ns;
    if (p->pid > 0) p->cpu_ns = cpu_time_ns(p->pid);
    p->stopped_seconds = p->cpu_ns == earlier_ns && pl_process_is_stopped(p) ? p->stopped_seconds + 1 : 0;
}

void pl_process_hang_up(pl_process *p) {
    if (p->socket >= 0) close(p->socket);
    p->socket = -1;
}

/* Under cgroups of version 1, a process that was killed while frozen dies only when it is thawed. From
 * Linux 5.15 its memory can be taken back meanwhile, so that the worker that replaces it stays within the
 * plan. */
static void release_memory(pid_t pid) {
    int handle = (int)syscall(SYS_pidfd_open, pid, 0);
    if (handle < 0) return;
    syscall(SYS_process_mrelease, handle, 0);
    close(handle);
}

bool pl_process_end(pl_process *p, int64_t deadline_ns) {
    pl_process_hang_up(p);
    int wait_status = 0;
    if (p->pid == 0) return false;
    if (reap(p, deadline_ns, &wait_status)) return WIFEXITED(wait_status) && WEXITSTATUS(wait_status) == 0;
    kill(p->pid, SIGKILL);
    for (int64_t killed_ns = pl_now_ns();;) {
        int64_t cpu_ns = cpu_time_ns(p->pid);
        if (reap(p, pl_now_ns() + PL_SECOND_NS, &wait_status)) break;
        bool frozen = pl_pid_is_frozen("", p->pid) && cpu_time_ns(p->pid) == cpu_ns;
        if (!frozen && pl_now_ns() < killed_ns + KILL_WAIT_NS) continue;
        release_memory(p->pid);
        pl_log(PL_WARNING, "process %d %s", (int)p->pid,
               frozen ? "cannot end until its cgroup is thawed"
                      : "is stuck in the kernel, and its GPU may need a reset");
        break;
    }
    return false;
}
