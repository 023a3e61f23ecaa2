/* machine.h: what there is to run on: this machine, or the GPUs that --gpus names. */
#pragma once

#include "coordinator/cli/options.h"
#include "coordinator/ranks/host.h"
#include "coordinator/ranks/topology.h"

typedef struct {
    pl_device_kind device;
    bool elsewhere; /* from --gpus, so nothing is known of the host */
    pl_host_memory host;
    pl_topology topology; /* CPU only */
    uint32_t gpu_count;
    pl_device_info gpus[PL_MAX_RANKS];
    /* What is left free on each GPU once its ranks are warm. */
    bool measured[PL_MAX_RANKS];
    size_t free_bytes[PL_MAX_RANKS];
} pl_machine;

/* A GPU that is there and cannot be used is an error, never a reason to take the CPU. */
bool pl_machine_survey(const pl_options *o, pl_machine *m, pl_status *st);
