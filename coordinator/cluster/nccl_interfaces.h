/* nccl_interfaces.h: chooses the network interface on which NCCL connects the ranks. */
#pragma once

#include "coordinator/net/net.h"

/* A value for NCCL_SOCKET_IFNAME. */
typedef struct {
    char text[IF_NAMESIZE + 1];
} pl_nccl_interfaces;

/* `links` lead to the other hosts that this one talks to. There may be none. */
pl_nccl_interfaces pl_nccl_interfaces_for(pl_link *const *links, uint32_t count);
