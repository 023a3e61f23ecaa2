/* host_memory.c: what a host's processes hold beside the ranks' blocks, and how far the bounds on clients
 * give way to the model where a host has too little for both. */
#include "common/base/log.h"
#include "coordinator/node/serving.h"
#include "coordinator/plan/planner.h"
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

bool pl_setup_listens(const pl_setup *setup) {
    pl_cli_command command = setup->inputs.options->command;
    return command == PL_SERVE_COMMAND || command == PL_PLAN_COMMAND;
}

/* Steps on their way to other hosts, or from the first: at each end one more ring's worth, and a copy. */
static size_t link_bytes(const pl_machine *m, const pl_settings *settings, bool first) {
    if (m->host_count == 1) return 0;
    size_t steps = pl_mul(pl_ranks_step_ring_bytes(settings), first ? m->host_count : 3);
    return pl_add(steps, pl_net_host_bytes(m->host_count, first) + pl_hosts_bytes(m->host_count));
}

/* All but what the layout carves. */
static pl_host_parts count_parts(const pl_setup *setup, const pl_settings *settings,
                                 const pl_host_plan *host) {
    const pl_options *o = setup->inputs.options;
    bool first = host->first_rank == 0, listens = pl_setup_listens(setup);
    pl_host_parts parts = {0};
    size_t *bytes = parts.bytes, staging = setup->staging_bytes;
    bytes[PL_PROCESSES_PART] =
        pl_add(COORDINATOR_BYTES + pl_ranks_host_bytes(settings, host->ranks, setup->threads),
               link_bytes(setup->inputs.machine, settings, first));
    bytes[PL_LOG_PART] = listens || !first ? PL_LOG_BYTES : 0;
    if (first) {
        pl_engine_config engine = pl_engine_config_of(o);
        engine.max_queued_requests = setup->bounds.max_queued_requests;
        engine.max_queued_bytes = setup->bounds.max_queued_bytes;
        bytes[PL_QUEUE_PART] = pl_engine_host_bytes(&engine, settings);
        bytes[PL_PROCESSES_PART] =
            pl_add(bytes[PL_PROCESSES_PART], pl_tokenizer_host_bytes(settings->model.vocab));
        /* Only a server has requests waiting while the weights load, which they do again at a restart. */
        if (!listens) staging = pl_sub(staging, bytes[PL_QUEUE_PART]);
    }
    if (first && listens) {
        pl_serving_bytes serving = pl_serving_host_bytes(o, &setup->bounds);
        bytes[PL_MESSAGES_PART] = serving.messages;
        bytes[PL_CONNECTIONS_PART] = serving.connections;
        bytes[PL_SOCKETS_PART] = serving.sockets;
    }
    /* The ring of weights is gone before the ring of steps comes. */
    bytes[PL_RING_PART] = PL_MAX(staging, pl_ranks_step_ring_bytes(settings));
    return parts;
}

static size_t sum_of(const pl_host_parts *parts) {
    size_t sum = 0;
    for (size_t i = 0; i < PL_HOST_PART_COUNT; i++) sum = pl_add(sum, parts->bytes[i]);
    return sum;
}

size_t pl_process_bytes(const void *setup, const pl_settings *settings, const pl_host_plan *host) {
    pl_host_parts parts = count_parts(setup, settings, host);
    return sum_of(&parts);
}

pl_host_parts pl_plan_host_parts(const pl_setup *setup, const pl_plan *plan, const pl_host_plan *host) {
    pl_host_parts parts = count_parts(setup, &plan->settings, host);
    for (uint32_t r = host->first_rank; r < host->first_rank + host->ranks; r++)
        parts.bytes[PL_OFFLOAD_PART] = pl_add(parts.bytes[PL_OFFLOAD_PART], plan->ranks[r].offloaded_bytes);
    /* What is left is the ranks' own: their page tables, and the host's side of their workspace. */
    parts.bytes[PL_PROCESSES_PART] += pl_sub(host->bytes, sum_of(&parts));
    return parts;
}

/* Fitting */

/* What a plan gives the model. */
typedef struct {
    size_t kv_tokens;
    uint32_t context, rows, offloaded_layers;
} capacity;

static capacity capacity_of(const pl_plan *plan) {
    return (capacity){.kv_tokens = plan->kv_tokens,
                      .context = plan->settings.max_model_len,
                      .rows = plan->settings.max_rows,
                      .offloaded_layers = plan->settings.offloaded_kv_layers};
}

static bool comes_near(capacity c, capacity best) {
    return c.context >= best.context && c.rows >= best.rows && c.offloaded_layers <= best.offloaded_layers &&
           c.kv_tokens >= best.kv_tokens / 2;
}

/* A longer context is not worth taking clients below an eighth of the host. */
static bool clients_are_modest(const pl_setup *setup) {
    const pl_bounds *bounds = &setup->bounds;
    return pl_serving_total_bytes(setup->inputs.options, bounds) <=
           setup->request.host_available_bytes[0] / 8;
}

static bool fit_with_share(pl_setup *setup, uint32_t share, pl_plan *plan, pl_status *st) {
    setup->bounds = pl_bounds_of(setup->inputs.options, share, setup->descriptor_limit);
    return pl_fit(&setup->request, plan, st);
}

bool pl_setup_fit(pl_setup *setup, pl_plan *plan, pl_status *st) {
    if (!fit_with_share(setup, PL_WHOLE_SHARE, plan, st)) return false;
    size_t available = setup->request.host_available_bytes[0];
    if (!pl_setup_listens(setup) || available == SIZE_MAX || (plan->fits && clients_are_modest(setup)))
        return true;
    bool host_is_short = plan->hosts[0].bytes > available || (plan->short_rank < 0 && plan->short_host == 0);

    fit_with_share(setup, PL_LEAST_SHARE, plan, st);
    /* A refusal shows the least that would do, unless it is a device or another host that is short. */
    if (!plan->fits) return host_is_short || fit_with_share(setup, PL_WHOLE_SHARE, plan, st);
    capacity best = capacity_of(plan);
    uint32_t least = PL_LEAST_SHARE, most = PL_WHOLE_SHARE;
    while (least < most) {
        uint32_t middle = most - (most - least) / 2;
        fit_with_share(setup, middle, plan, st);
        if (plan->fits && (clients_are_modest(setup) || comes_near(capacity_of(plan), best))) {
            least = middle;
        } else {
            most = middle - 1;
        }
    }
    return fit_with_share(setup, least, plan, st);
}
