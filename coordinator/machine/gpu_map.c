/* gpu_map.c: finds the GPUs in the PCI tree, and searches for a well-connected set of them. */
#include "coordinator/machine/gpu_map.h"

#include "coordinator/machine/hwloc_tree.h"

static void locate(hwloc_topology_t machine, hwloc_obj_t device, const cpu_set_t *allowed,
                   pl_gpu_location *location) {
    hwloc_obj_t near = hwloc_get_non_io_ancestor_obj(machine, device);
    if (hwloc_bitmap_isequal(near->nodeset, hwloc_get_root_obj(machine)->nodeset)) return;
    location->numa_node = (uint32_t)hwloc_bitmap_first(near->nodeset);
    hwloc_cpuset_to_glibc_sched_affinity(machine, near->cpuset, &location->near_cpus,
                                         sizeof location->near_cpus);
    CPU_AND(&location->near_cpus, &location->near_cpus, allowed);
    location->locality = CPU_COUNT(&location->near_cpus) > 0 ? PL_NEAR_CPUS_ALLOWED : PL_NEAR_CPUS_FORBIDDEN;
}

static bool share_a_switch(hwloc_obj_t a, hwloc_obj_t b) {
    for (hwloc_obj_t above = a; above && hwloc_obj_type_is_io(above->type); above = above->parent) {
        if (above->type != HWLOC_OBJ_BRIDGE || above->attr->bridge.upstream_type != HWLOC_OBJ_BRIDGE_PCI)
            continue;
        for (hwloc_obj_t other = b; other; other = other->parent)
            if (other == above) return true;
    }
    return false;
}

static bool on_different_numa_nodes(const pl_gpu_location *a, const pl_gpu_location *b) {
    return a->locality != PL_NO_NEAR_CPUS && b->locality != PL_NO_NEAR_CPUS && a->numa_node != b->numa_node;
}

static pl_gpu_path path_between(const pl_device_info *gpus, const hwloc_obj_t *devices,
                                const pl_gpu_location *locations, uint32_t a, uint32_t b) {
    if (gpus[a].nvlinks >> b & 1) return PL_BY_NVLINK;
    if (share_a_switch(devices[a], devices[b])) return PL_BY_SWITCH;
    return on_different_numa_nodes(&locations[a], &locations[b]) ? PL_ACROSS_NUMA_NODES : PL_BY_NUMA_NODE;
}

bool pl_gpu_map_read(const pl_device_info *gpus, uint32_t count, pl_gpu_location *locations, pl_status *st) {
    cpu_set_t allowed;
    hwloc_topology_t machine = pl_hwloc_load(true, &allowed, st);
    if (!machine) return false;
    hwloc_obj_t devices[PL_MAX_RANKS];
    for (uint32_t g = 0; g < count; g++) {
        locations[g] = (pl_gpu_location){0};
        devices[g] = hwloc_get_pcidev_by_busidstring(machine, gpus[g].bus_id);
        if (devices[g]) locate(machine, devices[g], &allowed, &locations[g]);
    }
    for (uint32_t a = 0; a < count; a++)
        for (uint32_t b = 0; b < count; b++)
            locations[a].paths[b] = path_between(gpus, devices, locations, a, b);
    hwloc_topology_destroy(machine);
    return true;
}

static const uint32_t path_costs[PL_PATH_KINDS] = {
    [PL_BY_NVLINK] = 0, [PL_BY_SWITCH] = 1, [PL_BY_NUMA_NODE] = 2, [PL_ACROSS_NUMA_NODES] = 3};
#define NO_PEER_ACCESS_COST 4 /* more than any path with peer access */

typedef struct {
    uint64_t members;                /* a bit for each GPU */
    uint32_t worst_cost, total_cost; /* of the paths between them */
} gpu_set;

/* NCCL's ring runs at the speed of its slowest path, so the total only breaks ties. */
static bool is_better(gpu_set a, gpu_set b) {
    return b.members == 0 || a.worst_cost < b.worst_cost ||
           (a.worst_cost == b.worst_cost && a.total_cost < b.total_cost);
}

/* A location may come from another host, so a path of an unknown kind counts as the slowest. */
static uint32_t path_cost(const pl_device_info *gpu, const pl_gpu_location *location, uint32_t other) {
    uint8_t path = location->paths[other];
    uint32_t cost = path_costs[path < PL_PATH_KINDS ? path : PL_ACROSS_NUMA_NODES];
    return pl_gpu_has_peer(gpu, other) ? cost : cost + NO_PEER_ACCESS_COST;
}

static gpu_set with_gpu(gpu_set set, const pl_device_info *gpu, const pl_gpu_location *location,
                        uint32_t index) {
    for (uint32_t other = 0; other < PL_MAX_RANKS; other++) {
        if (!(set.members >> other & 1)) continue;
        uint32_t cost = path_cost(gpu, location, other);
        set.worst_cost = PL_MAX(set.worst_cost, cost);
        set.total_cost += cost;
    }
    set.total_cost += location->locality == PL_NEAR_CPUS_FORBIDDEN;
    set.members |= (uint64_t)1 << index;
    return set;
}

/* The search is greedy: it starts from each GPU in turn, and always adds the GPU that costs least. */
void pl_gpu_map_choose(const pl_device_info *gpus, const pl_gpu_location *locations, uint32_t count,
                       uint32_t wanted, uint32_t *chosen) {
    gpu_set best = {0};
    for (uint32_t seed = 0; seed < (wanted < count ? count : 1); seed++) {
        gpu_set set = with_gpu((gpu_set){0}, &gpus[seed], &locations[seed], seed);
        for (uint32_t size = 1; size < wanted; size++) {
            gpu_set grown = {0};
            for (uint32_t g = 0; g < count; g++) {
                if (set.members >> g & 1) continue;
                gpu_set trial = with_gpu(set, &gpus[g], &locations[g], g);
                if (is_better(trial, grown)) grown = trial;
            }
            set = grown;
        }
        if (is_better(set, best)) best = set;
    }
    for (uint32_t g = 0; g < count; g++)
        if (best.members >> g & 1) *chosen++ = g;
}
