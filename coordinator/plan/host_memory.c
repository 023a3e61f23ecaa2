/* host_memory.c: asks each part of the coordinator for its bound. */
#include "coordinator/plan/host_memory.h"

#include "common/base/log.h"
#include "coordinator/cluster/hosts.h"
#include "coordinator/engine/engine.h"
#include "coordinator/ranks/ranks.h"
#include "coordinator/text/tokenizer.h"

/* The coordinator's code and libraries, its threads' stacks, and the index of tensors. */
#define COORDINATOR_BYTES (32 * PL_MIB)

const char *const pl_host_part_names[PL_HOST_PART_COUNT] = {[PL_PROCESSES_PART] = "processes",
                                                            [PL_OFFLOAD_PART] = "offloaded layers",
                                                            [PL_RING_PART] = "ring",
                                                            [PL_QUEUE_PART] = "queue",
                                                            [PL_MESSAGES_PART] = "messages",
                                                            [PL_CONNECTIONS_PART] = "connections",
                                                            [PL_SOCKETS_PART] = "socket buffers",
                                                            [PL_LOG_PART] = "log"};

/* The links between hosts, with the steps that are on their way. The leader holds a step ring's worth for
 * each host. A follower holds three, for what it receives and the copies that it makes. */
static size_t link_bytes(uint32_t host_count, const pl_settings *settings, bool leads) {
    if (host_count == 1) return 0;
    size_t steps = pl_mul(pl_ranks_step_ring_bytes(settings), leads ? host_count : 3);
    return pl_add(steps, pl_net_host_bytes(host_count, leads) + pl_hosts_bytes(host_count));
}

static pl_host_parts count_parts(const pl_host_memory_config *config, const pl_settings *settings,
                                 const pl_host_plan *host) {
    bool leads = host->first_rank == 0, serves = config->clients != NULL;
    pl_host_parts parts = {0};
    size_t *bytes = parts.bytes, staging = config->staging_bytes;
    bytes[PL_PROCESSES_PART] =
        pl_add(COORDINATOR_BYTES + pl_ranks_host_bytes(settings, host->ranks, config->threads),
               link_bytes(config->host_count, settings, leads));
    bytes[PL_LOG_PART] = serves || !leads ? PL_LOG_BYTES : 0;
    if (leads) {
        pl_engine_config engine = {.max_queued_requests = config->limits->max_queued_requests,
                                   .max_queued_bytes = config->limits->max_queued_bytes};
        bytes[PL_QUEUE_PART] = pl_engine_host_bytes(&engine, settings);
        bytes[PL_PROCESSES_PART] =
            pl_add(bytes[PL_PROCESSES_PART], pl_tokenizer_host_bytes(settings->model.vocab));
        /* Only a server has requests waiting while the weights load, as they do again at a restart. Otherwise
         * the staging ring and the queue can use the same memory. */
        if (!serves) staging = pl_sub(staging, bytes[PL_QUEUE_PART]);
    }
    if (leads && serves) {
        pl_client_bytes clients = pl_client_bytes_of(config->clients, config->limits);
        bytes[PL_MESSAGES_PART] = clients.messages;
        bytes[PL_CONNECTIONS_PART] = clients.connections;
        bytes[PL_SOCKETS_PART] = clients.sockets;
    }
    /* The staging ring is freed before the step ring is made. */
    bytes[PL_RING_PART] = PL_MAX(staging, pl_ranks_step_ring_bytes(settings));
    return parts;
}

static size_t sum_of(const pl_host_parts *parts) {
    size_t sum = 0;
    for (pl_host_part part = 0; part < PL_HOST_PART_COUNT; part++) sum = pl_add(sum, parts->bytes[part]);
    return sum;
}

size_t pl_host_process_bytes(const pl_host_memory_config *config, const pl_settings *settings,
                             const pl_host_plan *host) {
    pl_host_parts parts = count_parts(config, settings, host);
    return sum_of(&parts);
}

pl_host_parts pl_host_parts_of(const pl_host_memory_config *config, const pl_plan *plan,
                               const pl_host_plan *host) {
    pl_host_parts parts = count_parts(config, &plan->settings, host);
    for (uint32_t r = host->first_rank; r < host->first_rank + host->ranks; r++)
        parts.bytes[PL_OFFLOAD_PART] = pl_add(parts.bytes[PL_OFFLOAD_PART], plan->ranks[r].offloaded_bytes);
    /* What is left is the ranks' own: their page tables, and the host's side of their workspace. */
    parts.bytes[PL_PROCESSES_PART] += pl_sub(host->bytes, sum_of(&parts));
    return parts;
}

size_t pl_host_shm_bytes(const pl_settings *settings, uint32_t ranks) {
    return settings->device == PL_CUDA && settings->ranks > 1 ? ranks * PL_SHM_BYTES_PER_RANK : 0;
}
