/* hardware.h: what a node has to run on: this host and those that join it, or the GPUs that --gpus names.
 *     pl_hardware_survey(&config, &hardware, st);
 *     pl_hardware_add_host(&hardware, &offer, st);   // for each host that joins */
#pragma once

#include "coordinator/cluster/hosts.h"
#include "coordinator/machine/limits.h"

typedef struct {
    bool cpu_only, needs_gpu; /* with neither, GPUs are used if any are visible */
    const char *gpus;         /* --gpus, which stands in for this host's own; or NULL */
    uint32_t hosts;           /* as pl_membership has it */
    const char *worker_dir;   /* a CUDA worker lists the GPUs; NULL: it is beside this program */
    uint32_t startup_seconds; /* how long that may take */
} pl_hardware_config;

typedef struct {
    pl_host_name name; /* empty for a host that is only planned for */
    uint32_t first_gpu, gpu_count;
    size_t available_bytes; /* unused for the first host, whose memory is pl_hardware's `memory` */
} pl_host_hardware;

typedef struct {
    pl_device_kind device;
    bool hypothetical;      /* it comes from --gpus, so nothing is known of the hosts */
    pl_memory_limit memory; /* this host's, as is the topology */
    pl_topology topology;
    uint32_t host_count;
    pl_host_hardware hosts[PL_MAX_RANKS];
    uint32_t gpu_count; /* over all hosts, whose GPUs follow one another */
    pl_device_info gpus[PL_MAX_RANKS];
    pl_gpu_location locations[PL_MAX_RANKS];
    /* What is left free on each GPU once its ranks are warm. The node fills these in. */
    bool measured[PL_MAX_RANKS];
    size_t free_bytes[PL_MAX_RANKS];
} pl_hardware;

/* Looks at this host alone. A GPU that is there and cannot be used is an error, never a reason to take the
 * CPU. */
bool pl_hardware_survey(const pl_hardware_config *config, pl_hardware *hw, pl_status *st);

/* Describes this host to the leader that it joins. */
pl_offer pl_hardware_offer(const pl_hardware *hw);
/* Adds a host that has joined. It refuses a GPU that another process on that host has offered already. */
bool pl_hardware_add_host(pl_hardware *hw, const pl_offer *offer, pl_status *st);
