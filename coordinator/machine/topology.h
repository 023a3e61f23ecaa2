/* topology.h: the cores that this process may use, and which of them each CPU rank gets. */
#pragma once

#include <sched.h>

#include "common/base/status.h"
#include "common/wire/message.h"

typedef struct {
    uint32_t id; /* as the system numbers it */
    uint32_t cores;
    cpu_set_t cpus; /* the processors of those cores that are in the affinity mask */
} pl_numa_node;

typedef struct {
    uint32_t core_count;           /* physical cores in the affinity mask */
    uint32_t cpus[PL_MAX_THREADS]; /* one processor of each core, in the order of the NUMA nodes */
    uint32_t numa_node_count;      /* of the NUMA nodes that have any of those cores */
    pl_numa_node numa_nodes[PL_MAX_RANKS];
    uint32_t usable_threads; /* one for each core, or fewer under a CPU quota */
} pl_topology;

/* `cpu_quota` comes from pl_cpu_quota_read. hwloc's variables, such as HWLOC_SYNTHETIC, apply. */
bool pl_topology_read(uint32_t cpu_quota, pl_topology *t, pl_status *st);

/* Where a rank's worker runs. Both pointers are borrowed. If both are NULL, the kernel decides. */
typedef struct {
    uint32_t threads;
    const uint32_t *cpus;      /* [threads]: the processor that each thread is pinned to */
    const cpu_set_t *affinity; /* the process's mask from its start, which decides where its memory lies */
} pl_placement;

/* Divides `threads` over placements[ranks], at least one each. Threads are pinned only when they take every
 * core. Otherwise the machine is shared, and other programs may have chosen the same cores. */
void pl_topology_place(const pl_topology *t, uint32_t threads, uint32_t ranks, pl_placement *placements);
