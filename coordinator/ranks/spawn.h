/* spawn.h: makes a worker's process, within a deadline. */
#pragma once

#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

typedef struct {
    const char *path;
    int doorbell;
    /* It inherits the environment, with these NULL-ended "NAME=value" for whatever is not set. */
    const char *const *environment_defaults;
    const cpu_set_t *home; /* the processors that it runs on, or NULL for any */
    uint32_t seconds;      /* for its program to begin */
} pl_launch;

/* A process whose program has not begun by the deadline is killed, and must be reaped like any other. */
typedef enum {
    PL_PROGRAM_BEGAN,
    PL_STOPPED_BEFORE_PROGRAM, /* see pl_child_is_stopped */
    PL_PROGRAM_UNREAD,         /* its file system did not answer */
} pl_launch_outcome;

/* Returns an errno. The worker gets `socket` as PL_SOCKET_FD, and the doorbell as PL_DOORBELL_FD. */
int pl_spawn(const pl_launch *launch, int socket, pid_t *pid, pl_launch_outcome *outcome);

bool pl_child_is_stopped(pid_t pid); /* by a signal, a debugger or a frozen cgroup */
