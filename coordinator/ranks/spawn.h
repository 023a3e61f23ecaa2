/* spawn.h: creates a worker's process, within a deadline. */
#pragma once

#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

typedef struct {
    const char *path;
    /* The worker inherits the environment. Each "NAME=value" of this list, which ends in NULL, is added
     * unless the name is already set. */
    const char *const *environment_defaults;
    const cpu_set_t *affinity; /* the processors that it runs on, or NULL for any */
} pl_launch;

/* A process whose program has not begun by the deadline is killed, and must be reaped like any other. */
typedef enum {
    PL_PROGRAM_BEGAN,
    PL_STOPPED_BEFORE_PROGRAM, /* see pl_child_is_stopped */
    PL_PROGRAM_UNREAD,         /* the file system that holds the program did not answer */
} pl_launch_outcome;

/* Returns an errno. The worker gets `socket` as PL_SOCKET_FD and `doorbell` as PL_DOORBELL_FD, and has
 * `seconds` to begin its program. */
int pl_spawn(const pl_launch *launch, int socket, int doorbell, uint32_t seconds, pid_t *pid,
             pl_launch_outcome *outcome);

/* Whether a signal, a debugger or a frozen cgroup has stopped a child of this process. */
bool pl_child_is_stopped(pid_t pid);
