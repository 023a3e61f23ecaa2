/* machine.h: what there is to run on: this machine and those that join it, or the GPUs that --gpus names. */
#pragma once

#include "coordinator/cli/cluster.h"
#include "coordinator/machine/limits.h"

typedef struct {
    pl_host_name name; /* empty for one that is not here */
    uint32_t first_gpu, gpu_count;
    size_t available_bytes; /* but the first's is pl_machine's `host` */
} pl_machine_host;

typedef struct {
    pl_device_kind device;
    bool elsewhere; /* from --gpus, so nothing is known of the hosts */
    pl_host_memory host;
    pl_topology topology;
    uint32_t host_count;
    pl_machine_host hosts[PL_MAX_RANKS];
    uint32_t gpu_count; /* over all hosts, whose GPUs follow one another */
    pl_device_info gpus[PL_MAX_RANKS];
    pl_gpu_place places[PL_MAX_RANKS];
    /* What is left free on each GPU once its ranks are warm. */
    bool measured[PL_MAX_RANKS];
    size_t free_bytes[PL_MAX_RANKS];
} pl_machine;

/* Of this host alone. A GPU that is there and cannot be used is an error, never a reason to take the CPU. */
bool pl_machine_survey(const pl_options *o, pl_machine *m, pl_status *st);

pl_offer pl_machine_offer(const pl_machine *m);
bool pl_machine_add_host(pl_machine *m, const pl_offer *offer, pl_status *st);
