/* membership.h: works out this host's place among the hosts of a node: how many there are, whether this one
 * leads or joins, and where the leader listens. Flags override what Slurm says. */
#pragma once

#include <stdint.h>

#include "common/base/status.h"

typedef struct {
    uint32_t hosts;      /* --nnodes; 0 if it was not given */
    const char *address; /* --master-addr, which may end in a port; NULL if it was not given */
    uint32_t node_rank;
    uint16_t port; /* --master-port, or its default */
    bool has_node_rank, has_port;
    bool follows_slurm;            /* under srun, each task is a host */
    bool always_joins;             /* it joins a node of any size */
    bool never_joins;              /* it only plans for other machines, whichever rank it is given */
    bool headless, has_device_ids; /* flags that do not suit every host */
} pl_membership_config;

typedef struct {
    uint32_t hosts; /* 1 on a node of one host; 0 for a host that joins without being told */
    bool joins;
    uint32_t node_rank; /* which a host that joins asks for; 0 takes any */
    char address[256];  /* the leader's, which the leader itself may leave empty */
    uint16_t port;
    const char *slurm_host_list; /* names the hosts in order of rank, or is NULL; see pl_slurm_host_name */
} pl_membership;

bool pl_membership_resolve(const pl_membership_config *config, pl_membership *m, pl_status *st);
