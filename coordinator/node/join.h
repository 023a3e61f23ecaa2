/* join.h: the life of a follower, which lends this host's GPUs to a node and joins it again after each
 * failure. */
#pragma once

#include "coordinator/machine/membership.h"
#include "coordinator/plan/hardware.h"

typedef struct {
    pl_membership membership;
    pl_net_config link;
    pl_hardware_config hardware;
    const char *model;     /* this host's copy of the checkpoint, or NULL */
    uint32_t join_seconds; /* how long it keeps trying to join, at first and after each failure */
} pl_join_config;

/* True if the node has ended well, or this host has been asked to stop. */
bool pl_join(const pl_join_config *config, pl_status *st);
