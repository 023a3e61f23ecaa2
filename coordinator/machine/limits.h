/* limits.h: how much of this machine's memory and processors this process may use, going by /proc and by
 * cgroups of both versions. `root` is put before every path that is read, and is "" except in tests. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct {
    /* What is free or reclaimable, plus what this process already holds, since a plan counts that too. It is
     * SIZE_MAX if nothing could be read. */
    size_t available_bytes;
    char source[320]; /* what set the limit: "MemAvailable in /proc/meminfo", or a cgroup's file */
} pl_memory_limit;

pl_memory_limit pl_memory_limit_read(const char *root);

/* The whole processors that the cgroup's quota pays for, and at least 1. Without a quota it is UINT32_MAX. */
uint32_t pl_cpu_quota_read(const char *root);
