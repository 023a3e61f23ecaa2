/* gpu_map.h: where one host's GPUs sit, and which of them work best together. The driver tells of NVLink and
 * of peer access, and hwloc of the PCI tree and the NUMA nodes. GPUs are numbered as the driver lists
 * them. */
#pragma once

#include "coordinator/machine/topology.h"

/* From the best to the worst. */
typedef enum { PL_BY_NVLINK, PL_BY_SWITCH, PL_BY_NODE, PL_ACROSS_NODES, PL_PATH_KINDS } pl_gpu_path;

typedef enum {
    PL_ANYWHERE, /* no processor is nearer to it than another, or nothing is known */
    PL_AT_HOME,
    PL_FAR_FROM_HOME, /* the affinity mask holds none of the near ones */
} pl_gpu_reach;

/* Zeroed for a GPU that is not here. */
typedef struct {
    pl_gpu_reach reach;
    uint32_t node;               /* unless PL_ANYWHERE */
    cpu_set_t home;              /* the near processors that are in the mask */
    uint8_t paths[PL_MAX_RANKS]; /* a pl_gpu_path to each GPU */
} pl_gpu_place;

bool pl_gpu_map_read(const pl_device_info *gpus, uint32_t count, pl_gpu_place *places, pl_status *st);

/* Fills chosen[wanted], in rising order, with a set whose worst path is best. The first GPUs win a tie. */
void pl_gpu_map_choose(const pl_device_info *gpus, const pl_gpu_place *places, uint32_t count,
                       uint32_t wanted, uint32_t *chosen);

static inline pl_placement pl_gpu_placement(const pl_gpu_place *place) {
    return (pl_placement){.threads = 1, .home = place->reach == PL_AT_HOME ? &place->home : NULL};
}

static inline bool pl_gpu_has_peer(const pl_device_info *gpu, uint32_t other) {
    return gpu->peers >> other & 1;
}
