/* host_memory.h: counts what a host's processes hold apart from the ranks' blocks. Each part of the
 * coordinator states its own bound, and this adds them up. */
#pragma once

#include "common/layout/plan.h"
#include "coordinator/plan/client_limits.h"

/* What the count depends on, besides the plan's settings. */
typedef struct {
    uint32_t host_count;
    uint32_t threads; /* over all CPU ranks */
    size_t staging_bytes;
    const pl_client_limits *limits;
    const pl_clients_config *clients; /* NULL unless the node serves any */
} pl_host_memory_config;

typedef enum {
    PL_PROCESSES_PART,
    PL_OFFLOAD_PART,
    PL_RING_PART,
    PL_QUEUE_PART,
    PL_MESSAGES_PART,
    PL_CONNECTIONS_PART,
    PL_SOCKETS_PART,
    PL_LOG_PART,
    PL_HOST_PART_COUNT
} pl_host_part;
extern const char *const pl_host_part_names[PL_HOST_PART_COUNT];

typedef struct {
    size_t bytes[PL_HOST_PART_COUNT];
} pl_host_parts;

/* For fitting: everything but what the layout carves. */
size_t pl_host_process_bytes(const pl_host_memory_config *config, const pl_settings *settings,
                             const pl_host_plan *host);

/* For showing a plan: the parts, which sum to the host's bytes. */
pl_host_parts pl_host_parts_of(const pl_host_memory_config *config, const pl_plan *plan,
                               const pl_host_plan *host);

/* What NCCL may take in /dev/shm for a host's `ranks`. The host's bytes include it. */
size_t pl_host_shm_bytes(const pl_settings *settings, uint32_t ranks);
