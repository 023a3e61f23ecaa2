/* topology.h: the cores that this process may use, and which of them each CPU rank gets. */
#pragma once

#include <sched.h>

#include "common/base/status.h"
#include "common/wire/message.h"

typedef struct {
    uint32_t id; /* as the system numbers it */
    uint32_t cores;
    cpu_set_t cpus; /* all of those cores' processors that are in the mask */
} pl_numa_node;

typedef struct {
    uint32_t core_count;           /* physical cores in the affinity mask */
    uint32_t cpus[PL_MAX_THREADS]; /* one processor of each, node by node */
    uint32_t node_count;           /* NUMA nodes that have any of them */
    pl_numa_node nodes[PL_MAX_RANKS];
    uint32_t usable_threads; /* the cores, or fewer under a CPU quota */
} pl_topology;

/* `cpu_quota` is pl_host_cpu_quota's. hwloc's variables, such as HWLOC_SYNTHETIC, apply. */
bool pl_topology_read(uint32_t cpu_quota, pl_topology *t, pl_status *st);

/* Both pointers are borrowed. With neither, the system's scheduler decides. */
typedef struct {
    uint32_t threads;
    const uint32_t *cpus;  /* [threads]: one for each to be pinned to */
    const cpu_set_t *home; /* where the process runs from its start, and so where its memory comes from */
} pl_placement;

/* Divides `threads` over placements[ranks], at least one each. They are pinned only when they take every
 * core: otherwise the machine is shared, and other programs may have chosen the same ones. */
void pl_topology_place(const pl_topology *t, uint32_t threads, uint32_t ranks, pl_placement *placements);

/* For gpu_map.c: hwloc's view of the machine, and the affinity mask. The caller destroys it. */
struct hwloc_topology *pl_topology_load(bool with_pci, cpu_set_t *allowed, pl_status *st);
