/* process_state.h: what the kernel says about a process: how much memory it holds, and whether something
 * keeps it from running. `root` is put before every path that is read, and is "" except in tests. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* The process's PSS, in which a shared page is divided among its users, or 0 if it cannot be read. A pid of 0
 * means this process. */
size_t pl_pid_resident_bytes(int pid);

/* waitid reports a child that a signal has stopped, but neither of these. */
bool pl_pid_is_held_by_debugger(const char *root, int pid);
bool pl_pid_is_frozen(const char *root, int pid);
