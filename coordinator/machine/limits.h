/* limits.h: what this process may use of the machine, going by /proc and by cgroups of both versions.
 * It also tells what keeps another process from running. `root` goes before every path that is read: ""
 * except in tests. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    /* Free now or reclaimable, plus what this process already holds, since a plan counts that too.
     * SIZE_MAX if nothing could be read. */
    size_t available_bytes;
    char source[320]; /* what set it: "MemAvailable in /proc/meminfo", or a cgroup's file */
} pl_host_memory;

pl_host_memory pl_host_memory_read(const char *root);

/* Whole processors that the cgroup's quota pays for, at least 1; UINT32_MAX without a quota. */
uint32_t pl_host_cpu_quota(const char *root);

/* A process's PSS, in which a page that is shared counts in equal parts; 0 if it cannot be read. A pid of 0
 * is this one. */
size_t pl_host_resident_bytes(int pid);

/* Neither is told to a process's parent, as a stop by a signal is. */
bool pl_host_is_held_by_debugger(const char *root, int pid);
bool pl_host_is_frozen(const char *root, int pid);
