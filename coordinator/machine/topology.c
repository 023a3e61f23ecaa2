#include "coordinator/machine/topology.h"

#include <errno.h>
#include <hwloc.h>
#include <hwloc/glibc-sched.h>
#include <string.h>

static bool fail_to_find(const char *cause, pl_status *st) {
    return pl_fail(st, PL_IO,
                   "cannot find this machine's processors: %s; check that /sys is mounted, and any HWLOC_* "
                   "variables",
                   cause);
}

hwloc_topology_t pl_topology_load(bool with_pci, cpu_set_t *allowed, pl_status *st) {
    hwloc_topology_t machine = NULL;
    if (hwloc_topology_init(&machine) != 0) {
        pl_fail_memory(st);
        return NULL;
    }
    hwloc_topology_set_cache_types_filter(machine, HWLOC_TYPE_FILTER_KEEP_NONE);
    if (with_pci) {
        hwloc_topology_set_type_filter(machine, HWLOC_OBJ_BRIDGE, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
        hwloc_topology_set_type_filter(machine, HWLOC_OBJ_PCI_DEVICE, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
    }
    /* This back end visits every processor in turn, which is slow on a busy machine and adds only caches. */
    hwloc_topology_set_components(machine, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
    hwloc_bitmap_t mask = hwloc_bitmap_alloc();
    bool read = mask && hwloc_topology_load(machine) == 0 &&
                hwloc_get_cpubind(machine, mask, HWLOC_CPUBIND_THREAD) == 0;
    if (read) {
        hwloc_cpuset_to_glibc_sched_affinity(machine, mask, allowed, sizeof *allowed);
    } else {
        fail_to_find(strerror(errno), st);
        hwloc_topology_destroy(machine);
    }
    hwloc_bitmap_free(mask);
    return read ? machine : NULL;
}

static void list_cores(hwloc_topology_t machine, const cpu_set_t *allowed, pl_topology *t) {
    int depth = hwloc_get_type_or_below_depth(machine, HWLOC_OBJ_CORE);
    pl_numa_node *node = NULL;
    for (hwloc_obj_t core = NULL; (core = hwloc_get_next_obj_by_depth(machine, depth, core));) {
        cpu_set_t own;
        hwloc_cpuset_to_glibc_sched_affinity(machine, core->cpuset, &own, sizeof own);
        CPU_AND(&own, &own, allowed);
        if (CPU_COUNT(&own) == 0 || t->core_count == PL_MAX_THREADS) continue;
        uint32_t cpu = 0, id = (uint32_t)hwloc_bitmap_first(core->nodeset);
        while (!CPU_ISSET(cpu, &own)) cpu++;
        t->cpus[t->core_count++] = cpu;

        if (!node || (id != node->id && t->node_count < PL_MAX_RANKS)) node = &t->nodes[t->node_count++];
        node->id = id;
        node->cores++;
        CPU_OR(&node->cpus, &node->cpus, &own);
    }
}

bool pl_topology_read(uint32_t cpu_quota, pl_topology *t, pl_status *st) {
    *t = (pl_topology){0};
    cpu_set_t allowed;
    hwloc_topology_t machine = pl_topology_load(false, &allowed, st);
    if (!machine) return false;
    list_cores(machine, &allowed, t);
    hwloc_topology_destroy(machine);
    t->usable_threads = PL_MIN(t->core_count, cpu_quota);
    return t->core_count > 0 || fail_to_find("the affinity mask holds none", st);
}

void pl_topology_place(const pl_topology *t, uint32_t threads, uint32_t ranks, pl_placement *placements) {
    bool pinned = threads == t->core_count && threads >= ranks;
    uint32_t node_ranks = t->node_count > 1 && ranks % t->node_count == 0 ? ranks / t->node_count : 0;
    for (uint32_t r = 0, first = 0; r < ranks; r++) {
        uint32_t count = PL_MAX(threads / ranks + (r < threads % ranks), 1U);
        if (pinned && ranks == t->node_count) count = t->nodes[r].cores;
        const pl_numa_node *node = node_ranks ? &t->nodes[r / node_ranks] : NULL;
        bool at_home = !pinned && node && count * node_ranks <= node->cores;
        placements[r] = (pl_placement){count, pinned ? t->cpus + first : NULL, at_home ? &node->cpus : NULL};
        first += count;
    }
}
