/* limits.c: finds the tightest of the limits that the machine and this process's cgroups set. */
#include "coordinator/machine/limits.h"

#include <stdio.h>
#include <string.h>

#include "common/base/size.h"
#include "coordinator/machine/procfs.h"

typedef struct {
    pl_memory_limit memory;
    size_t own_bytes; /* what this process already holds */
    size_t root_length;
} tightest_limit;

/* A limit leaves this process whatever the others do not use. The page cache does not count as used, since
 * the kernel reclaims it. */
static void apply_memory_limits(const char *folder, void *context) {
    static const struct {
        const char *limit, *usage, *active_cache, *inactive_cache;
    } files[] = {
        {.limit = "memory.max",
         .usage = "memory.current",
         .active_cache = "active_file ",
         .inactive_cache = "inactive_file "},
        {.limit = "memory.high",
         .usage = "memory.current",
         .active_cache = "active_file ",
         .inactive_cache = "inactive_file "},
        {.limit = "memory.limit_in_bytes",
         .usage = "memory.usage_in_bytes",
         .active_cache = "total_active_file ",
         .inactive_cache = "total_inactive_file "},
    };
    tightest_limit *tightest = context;
    for (size_t i = 0; i < PL_COUNT(files); i++) {
        size_t limit = pl_procfs_number(folder, files[i].limit, "", SIZE_MAX);
        if (limit == SIZE_MAX) continue;
        size_t cache = pl_add(pl_procfs_number(folder, "memory.stat", files[i].active_cache, 0),
                              pl_procfs_number(folder, "memory.stat", files[i].inactive_cache, 0));
        size_t others =
            pl_sub(pl_procfs_number(folder, files[i].usage, "", 0), pl_add(cache, tightest->own_bytes));
        if (pl_sub(limit, others) >= tightest->memory.available_bytes) continue;
        tightest->memory.available_bytes = pl_sub(limit, others);
        snprintf(tightest->memory.source, sizeof tightest->memory.source, "the cgroup limit in %.256s/%s",
                 folder + tightest->root_length, files[i].limit);
    }
}

pl_memory_limit pl_memory_limit_read(const char *root) {
    tightest_limit tightest = {.own_bytes =
                                   pl_mul(pl_procfs_number(root, "proc/self/status", "VmRSS:", 0), PL_KIB),
                               .root_length = strlen(root)};
    size_t free_bytes = pl_mul(pl_procfs_number(root, "proc/meminfo", "MemAvailable:", SIZE_MAX), PL_KIB);
    tightest.memory.available_bytes = pl_add(free_bytes, tightest.own_bytes);
    snprintf(tightest.memory.source, sizeof tightest.memory.source, "MemAvailable in /proc/meminfo");
    pl_cgroups_visit(root, 0, "memory", apply_memory_limits, &tightest);
    return tightest.memory;
}

static void apply_cpu_quota(const char *folder, void *context) {
    uint32_t *cpus = context;
    size_t quota_and_period[2];
    if (!pl_procfs_numbers(folder, "cpu.max", "", quota_and_period, 2) &&
        !(pl_procfs_numbers(folder, "cpu.cfs_quota_us", "", &quota_and_period[0], 1) &&
          pl_procfs_numbers(folder, "cpu.cfs_period_us", "", &quota_and_period[1], 1)))
        return;
    /* The quota is rounded down, because threads that wait for each other all stall when one is throttled. */
    size_t whole = quota_and_period[0] / PL_MAX(quota_and_period[1], (size_t)1);
    if (whole < *cpus) *cpus = PL_MAX((uint32_t)whole, 1U);
}

uint32_t pl_cpu_quota_read(const char *root) {
    uint32_t cpus = UINT32_MAX;
    pl_cgroups_visit(root, 0, "cpu", apply_cpu_quota, &cpus);
    return cpus;
}
