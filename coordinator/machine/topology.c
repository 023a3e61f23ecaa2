/* topology.c: lists the usable cores by NUMA node, and divides them among CPU ranks. */
#include "coordinator/machine/topology.h"

#include "coordinator/machine/hwloc_tree.h"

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

        if (!node || (id != node->id && t->numa_node_count < PL_MAX_RANKS))
            node = &t->numa_nodes[t->numa_node_count++];
        node->id = id;
        node->cores++;
        CPU_OR(&node->cpus, &node->cpus, &own);
    }
}

bool pl_topology_read(uint32_t cpu_quota, pl_topology *t, pl_status *st) {
    *t = (pl_topology){0};
    cpu_set_t allowed;
    hwloc_topology_t machine = pl_hwloc_load(false, &allowed, st);
    if (!machine) return false;
    list_cores(machine, &allowed, t);
    hwloc_topology_destroy(machine);
    t->usable_threads = PL_MIN(t->core_count, cpu_quota);
    return t->core_count > 0 || pl_hwloc_fail("the affinity mask holds none", st);
}

void pl_topology_place(const pl_topology *t, uint32_t threads, uint32_t ranks, pl_placement *placements) {
    bool pinned = threads == t->core_count && threads >= ranks;
    bool divides_evenly = t->numa_node_count > 1 && ranks % t->numa_node_count == 0;
    uint32_t ranks_per_node = divides_evenly ? ranks / t->numa_node_count : 0;
    for (uint32_t rank = 0, first_core = 0; rank < ranks; rank++) {
        uint32_t count = PL_MAX(threads / ranks + (rank < threads % ranks), 1U);
        if (pinned && ranks == t->numa_node_count) count = t->numa_nodes[rank].cores;
        /* Threads that are not pinned still stay on one NUMA node, if it has a core for each of them. */
        const pl_numa_node *node = divides_evenly ? &t->numa_nodes[rank / ranks_per_node] : NULL;
        bool stays_on_node = !pinned && node && count * ranks_per_node <= node->cores;
        placements[rank] = (pl_placement){.threads = count,
                                          .cpus = pinned ? t->cpus + first_core : NULL,
                                          .affinity = stays_on_node ? &node->cpus : NULL};
        first_core += count;
    }
}
