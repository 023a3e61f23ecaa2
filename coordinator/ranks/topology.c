#include "coordinator/ranks/topology.h"

#include <errno.h>
#include <hwloc.h>
#include <string.h>

static void list_cores(hwloc_topology_t machine, hwloc_bitmap_t allowed, pl_topology *t) {
    int depth = hwloc_get_type_or_below_depth(machine, HWLOC_OBJ_CORE);
    int last_node = -1;
    for (hwloc_obj_t core = NULL; (core = hwloc_get_next_obj_by_depth(machine, depth, core));) {
        int cpu = hwloc_bitmap_first(core->cpuset);
        while (cpu >= 0 && !hwloc_bitmap_isset(allowed, (unsigned)cpu))
            cpu = hwloc_bitmap_next(core->cpuset, cpu);
        if (cpu < 0 || t->core_count == PL_MAX_THREADS) continue;
        t->cpus[t->core_count++] = (uint32_t)cpu;

        int node = hwloc_bitmap_first(core->nodeset);
        if (t->node_count == 0 || (node != last_node && t->node_count < PL_MAX_RANKS)) t->node_count++;
        t->node_cores[t->node_count - 1]++;
        last_node = node;
    }
}

bool pl_topology_read(uint32_t cpu_quota, pl_topology *t, pl_status *st) {
    *t = (pl_topology){0};
    hwloc_topology_t machine = NULL;
    if (hwloc_topology_init(&machine) != 0) return pl_fail_memory(st);
    hwloc_topology_set_cache_types_filter(machine, HWLOC_TYPE_FILTER_KEEP_NONE);
    /* This back end visits every processor in turn, which takes long on a busy machine and adds only caches.
     */
    hwloc_topology_set_components(machine, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
    hwloc_bitmap_t allowed = hwloc_bitmap_alloc();
    bool read = allowed && hwloc_topology_load(machine) == 0 &&
                hwloc_get_cpubind(machine, allowed, HWLOC_CPUBIND_THREAD) == 0;
    int cause = errno;
    if (read) list_cores(machine, allowed, t);
    hwloc_bitmap_free(allowed);
    hwloc_topology_destroy(machine);
    t->usable_threads = PL_MIN(t->core_count, cpu_quota);
    if (t->core_count > 0) return true;
    return pl_fail(st, PL_IO,
                   "cannot find this machine's processors: %s; check that /sys is mounted, and any HWLOC_* "
                   "variables",
                   read ? "the affinity mask holds none" : strerror(cause));
}

void pl_topology_place(const pl_topology *t, uint32_t threads, uint32_t ranks, pl_placement *placements) {
    bool pinned = threads == t->core_count && threads >= ranks;
    for (uint32_t r = 0, first = 0; r < ranks; r++) {
        uint32_t count = PL_MAX(threads / ranks + (r < threads % ranks), 1U);
        if (pinned && ranks == t->node_count) count = t->node_cores[r];
        placements[r] = (pl_placement){count, pinned ? t->cpus + first : NULL};
        first += count;
    }
}
