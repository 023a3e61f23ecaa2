/* process.h: one worker process. Spawn it from the main thread, since it dies with its maker. */
#pragma once

#include <sys/types.h>

#include "common/wire/message.h"
#include "coordinator/ranks/spawn.h"

typedef struct {
    pid_t pid; /* 0: none, or reaped */
    int socket;
    int64_t cpu_ns;           /* at the last look */
    uint32_t stopped_seconds; /* the looks in a row that have found it stopped */
} pl_process;

/* Where a back end's worker is, or would be: in `folder`, or beside this program if that is NULL. */
bool pl_worker_path(const char *folder, pl_device_kind device, char *path, size_t size, pl_status *st);

/* True if a process was made. `outcome` then says whether its program began. */
bool pl_process_spawn(pl_process *p, const pl_launch *launch, pl_launch_outcome *outcome, pl_status *st);

/* Reads the worker's next answer. A failure that it reports, or its death, becomes the answer's status. */
void pl_process_hear(pl_process *p, pl_worker_reply *answer);

bool pl_process_is_stopped(const pl_process *p); /* by a signal, a debugger or a frozen cgroup */
/* Call it once a second, to bring `stopped_seconds` up to date. Only the kernel's word counts, so a worker
 * that is slow, starved, or blocked in its driver is never taken for stopped. */
void pl_process_look(pl_process *p);

void pl_process_hang_up(pl_process *p); /* asks it to exit */
/* Waits for its exit, kills it at the deadline, and reaps it. False if it did not exit cleanly by itself. */
bool pl_process_end(pl_process *p, int64_t deadline_ns);
