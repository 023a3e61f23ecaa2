#include "coordinator/machine/gpu_map.h"

#include <hwloc.h>
#include <hwloc/glibc-sched.h>

static void locate(hwloc_topology_t machine, hwloc_obj_t device, const cpu_set_t *allowed,
                   pl_gpu_place *place) {
    hwloc_obj_t near = hwloc_get_non_io_ancestor_obj(machine, device);
    if (hwloc_bitmap_isequal(near->nodeset, hwloc_get_root_obj(machine)->nodeset)) return;
    place->node = (uint32_t)hwloc_bitmap_first(near->nodeset);
    hwloc_cpuset_to_glibc_sched_affinity(machine, near->cpuset, &place->home, sizeof place->home);
    CPU_AND(&place->home, &place->home, allowed);
    place->reach = CPU_COUNT(&place->home) > 0 ? PL_AT_HOME : PL_FAR_FROM_HOME;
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

static bool on_different_nodes(const pl_gpu_place *a, const pl_gpu_place *b) {
    return a->reach != PL_ANYWHERE && b->reach != PL_ANYWHERE && a->node != b->node;
}

bool pl_gpu_map_read(const pl_device_info *gpus, uint32_t count, pl_gpu_place *places, pl_status *st) {
    cpu_set_t allowed;
    hwloc_topology_t machine = pl_topology_load(true, &allowed, st);
    if (!machine) return false;
    hwloc_obj_t devices[PL_MAX_RANKS];
    for (uint32_t g = 0; g < count; g++) {
        places[g] = (pl_gpu_place){0};
        devices[g] = hwloc_get_pcidev_by_busidstring(machine, gpus[g].bus_id);
        if (devices[g]) locate(machine, devices[g], &allowed, &places[g]);
    }
    for (uint32_t a = 0; a < count; a++)
        for (uint32_t b = 0; b < count; b++)
            places[a].paths[b] = gpus[a].nvlinks >> b & 1                     ? PL_BY_NVLINK
                                 : share_a_switch(devices[a], devices[b])     ? PL_BY_SWITCH
                                 : on_different_nodes(&places[a], &places[b]) ? PL_ACROSS_NODES
                                                                              : PL_BY_NODE;
    hwloc_topology_destroy(machine);
    return true;
}

/* A ring runs at the speed of its worst link, so that comes first. */
typedef struct {
    uint64_t members;
    uint32_t worst, total;
} gpu_set;

static bool is_better(gpu_set a, gpu_set b) {
    return b.members == 0 || a.worst < b.worst || (a.worst == b.worst && a.total < b.total);
}

static gpu_set with_gpu(gpu_set set, const pl_device_info *gpu, const pl_gpu_place *place, uint32_t index) {
    for (uint32_t other = 0; other < PL_MAX_RANKS; other++) {
        if (!(set.members >> other & 1)) continue;
        uint32_t cost = place->paths[other] + (pl_gpu_has_peer(gpu, other) ? 0 : PL_PATH_KINDS);
        set.worst = PL_MAX(set.worst, cost);
        set.total += cost;
    }
    set.total += place->reach == PL_FAR_FROM_HOME;
    set.members |= (uint64_t)1 << index;
    return set;
}

/* Grows a set from each GPU in turn, always by the best addition. */
void pl_gpu_map_choose(const pl_device_info *gpus, const pl_gpu_place *places, uint32_t count,
                       uint32_t wanted, uint32_t *chosen) {
    gpu_set best = {0};
    for (uint32_t seed = 0; seed < (wanted < count ? count : 1); seed++) {
        gpu_set set = with_gpu((gpu_set){0}, &gpus[seed], &places[seed], seed);
        for (uint32_t size = 1; size < wanted; size++) {
            gpu_set grown = {0};
            for (uint32_t g = 0; g < count; g++) {
                if (set.members >> g & 1) continue;
                gpu_set trial = with_gpu(set, &gpus[g], &places[g], g);
                if (is_better(trial, grown)) grown = trial;
            }
            set = grown;
        }
        if (is_better(set, best)) best = set;
    }
    for (uint32_t g = 0; g < count; g++)
        if (best.members >> g & 1) *chosen++ = g;
}
