/* offer.h: what a host tells the leader about itself when it joins, which is all that a plan needs of it. */
#pragma once

#include "coordinator/machine/gpu_map.h"

typedef struct {
    char text[72];
} pl_host_name;

typedef struct {
    pl_host_name name;
    uint32_t node_rank; /* the number that it wants among the hosts, or 0 for any */
    size_t available_bytes;
    uint32_t gpu_count;
    pl_device_info gpus[PL_MAX_RANKS];
    pl_gpu_location locations[PL_MAX_RANKS];
} pl_offer;

pl_host_name pl_host_own_name(void);

/* Makes an offer that came over the network safe to use and to print. Returns false if it makes no sense. */
bool pl_offer_sanitise(pl_offer *offer);
