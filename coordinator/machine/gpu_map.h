/* gpu_map.h: where one host's GPUs sit, and which of them work best together. The driver reports NVLink and
 * peer access, and hwloc reports the PCI tree and the NUMA nodes. GPUs have the driver's numbers. */
#pragma once

#include "coordinator/machine/topology.h"

/* How two GPUs reach each other. */
typedef enum { PL_BY_NVLINK, PL_BY_SWITCH, PL_BY_NUMA_NODE, PL_ACROSS_NUMA_NODES, PL_PATH_KINDS } pl_gpu_path;

/* Whether a GPU's worker can run on the processors that are nearest to it. */
typedef enum {
    PL_NO_NEAR_CPUS, /* no processor is nearer than another, or nothing is known */
    PL_NEAR_CPUS_ALLOWED,
    PL_NEAR_CPUS_FORBIDDEN, /* the affinity mask holds none of them */
} pl_gpu_locality;

/* It is zeroed for a GPU that is only being planned for. */
typedef struct {
    pl_gpu_locality locality;
    uint32_t numa_node;          /* meaningless with PL_NO_NEAR_CPUS */
    cpu_set_t near_cpus;         /* those that are in the affinity mask */
    uint8_t paths[PL_MAX_RANKS]; /* a pl_gpu_path to each GPU */
} pl_gpu_location;

bool pl_gpu_map_read(const pl_device_info *gpus, uint32_t count, pl_gpu_location *locations, pl_status *st);

/* Fills chosen[wanted], in rising order, with the GPUs whose slowest path to each other is fastest. Lower
 * numbers win a tie. */
void pl_gpu_map_choose(const pl_device_info *gpus, const pl_gpu_location *locations, uint32_t count,
                       uint32_t wanted, uint32_t *chosen);

static inline pl_placement pl_gpu_placement(const pl_gpu_location *location) {
    bool has_near_cpus = location->locality == PL_NEAR_CPUS_ALLOWED;
    return (pl_placement){.threads = 1, .affinity = has_near_cpus ? &location->near_cpus : NULL};
}

static inline bool pl_gpu_has_peer(const pl_device_info *gpu, uint32_t other) {
    return gpu->peers >> other & 1;
}
