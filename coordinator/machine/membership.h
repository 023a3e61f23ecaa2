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
    bool follows_slurm;            /* whether each of srun's tasks counts as a host */
    bool always_joins;             /* `plimsoll join`, which joins a node of any size */
    bool never_joins;              /* the command only plans for other machines, whatever its --node-rank */
    bool headless, has_device_ids; /* --headless and --device-ids, which are refused on some hosts */
} pl_membership_config;

typedef struct {
    uint32_t hosts;     /* 1 on a node of one host; 0 for `plimsoll join` outside Slurm, which is not told */
    bool joins;         /* this host is a follower */
    uint32_t node_rank; /* the number that a follower asks for, or 0 for any */
    char address[256];  /* the leader's, which may be empty on the leader itself */
    uint16_t port;
    const char *slurm_host_list; /* names the hosts in order of rank, or is NULL; see pl_slurm_host_name */
} pl_membership;

bool pl_membership_resolve(const pl_membership_config *config, pl_membership *m, pl_status *st);
