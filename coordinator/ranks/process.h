/* process.h: one worker process and its socket. Spawn it from the main thread, because the kernel kills a
 * worker when the thread that spawned it ends. */
#pragma once

#include <sys/types.h>

#include "common/wire/message.h"
#include "coordinator/ranks/spawn.h"

typedef struct {
    pid_t pid; /* 0 if there is no process, or it has been reaped */
    int socket;
    int64_t cpu_ns;           /* its CPU time at the last sample */
    uint32_t stopped_seconds; /* how many samples in a row have found it stopped */
    bool was_killed;          /* it died of SIGKILL, which no fault of its own sends */
} pl_process;

/* Where a back end's worker is, or would be: in `folder`, or beside this program if that is NULL. */
bool pl_worker_path(const char *folder, pl_device_kind device, char *path, size_t size, pl_status *st);

/* Returns true if a process was created. `outcome` then says whether its program began within `seconds`. */
bool pl_process_spawn(pl_process *p, const pl_launch *launch, int doorbell, uint32_t seconds,
                      pl_launch_outcome *outcome, pl_status *st);

/* Reads the worker's next reply. If the worker has died, the reply's status says how. */
void pl_process_receive(pl_process *p, pl_worker_reply *reply);

bool pl_process_is_stopped(const pl_process *p); /* by a signal, a debugger or a frozen cgroup */
/* Call this once a second, to update `stopped_seconds`. It goes only by what the kernel reports, so a worker
 * that is slow, starved, or blocked in its driver is never taken for stopped. */
void pl_process_sample(pl_process *p);

void pl_process_hang_up(pl_process *p); /* closes the socket, which asks the worker to exit */
/* Waits for the worker to exit, kills it at the deadline, and reaps it. Returns false unless it exited
 * cleanly by itself. */
bool pl_process_end(pl_process *p, int64_t deadline_ns);
