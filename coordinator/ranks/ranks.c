/* ranks.c: turns a plan into the environment, the commands and the shared memory of this host's workers. */
#include "coordinator/ranks/ranks.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/base/size.h"
#include "common/layout/layout.h"
#include "coordinator/ranks/process.h"
#include "coordinator/ranks/state.h"

/* Sizes */

/* The shared memory through which a host's ranks do their collectives. */
static size_t collectives_bytes(const pl_settings *s) {
    pl_shard shards[PL_MAX_RANKS];
    pl_shard_for(s, NULL, shards);
    pl_shape shape = pl_shape_of(&(pl_assignment){.settings = *s, .threads = 1, .shard = shards[0]});
    return pl_round_up(PL_MAX(pl_sizes_of(s->device)->comm_bytes(&shape), (size_t)1), PL_RING_ALIGN);
}

static size_t step_slot_bytes(const pl_settings *s) {
    return pl_step_slot_carve(pl_step_limit(s), s->model.vocab, NULL, &(pl_step_slot){0});
}

size_t pl_ranks_host_bytes(const pl_settings *s, uint32_t ranks, uint32_t threads) {
    /* A GPU's worker holds the driver and cuBLASLt's kernels, and NCCL's buffers if it is not alone. */
    size_t worker_bytes = s->device == PL_CPU ? 4 * PL_MIB : s->ranks == 1 ? PL_GIB : 3 * PL_GIB / 2;
    size_t stack_bytes = s->device == PL_CPU ? 256 * PL_KIB * threads : 0;
    /* This is rounded, so that plans do not change with every field that a struct gains. */
    size_t state_bytes = pl_round_up(sizeof(pl_ranks) + sizeof(pl_plan) + pl_supervisor_bytes(), PL_MIB);
    return pl_add(state_bytes + ranks * worker_bytes + stack_bytes, collectives_bytes(s));
}

size_t pl_ranks_step_ring_bytes(const pl_settings *s) {
    return pl_ring_bytes(PL_STEPS_IN_FLIGHT, step_slot_bytes(s));
}

/* Starting and ending */

static pl_supervisor_config supervisor_config_of(const pl_ranks_config *config) {
    return (pl_supervisor_config){.startup_seconds = config->startup_seconds,
                                  .step_seconds = config->step_seconds,
                                  .stopped_seconds = config->stopped_seconds,
                                  .cancelled = config->cancelled};
}

bool pl_ranks_list_gpus(const pl_ranks_config *config, pl_device_info *infos, uint32_t *count,
                        pl_status *st) {
    char path[PATH_MAX];
    if (!pl_worker_path(config->worker_dir, PL_CUDA, path, sizeof path, st)) return false;
    if (access(path, F_OK) != 0)
        return pl_fail(st, PL_DEVICE, "there is no %s; build Plimsoll where the CUDA toolkit is installed",
                       path);
    const pl_supervisor_config supervision = supervisor_config_of(config);
    pl_supervisor *s = pl_supervisor_create(&supervision, st);
    if (!s) return false;
    const pl_launch launch = {.path = path, .environment_defaults = (const char *[]){NULL}};
    bool listed = pl_supervisor_spawn(s, &launch, st) &&
                  pl_supervisor_send(s, 0, &(pl_command){.kind = PL_LIST_DEVICES}, -1, st) &&
                  pl_supervisor_await_replies(s, "listing the GPUs", st);
    const pl_worker_reply *reply = pl_supervisor_reply(s, 0);
    *count = listed ? reply->device_count : 0;
    memcpy(infos, reply->devices, *count * sizeof *infos);
    pl_supervisor_destroy(s, false);
    return listed;
}

pl_ranks *pl_ranks_create(const pl_ranks_config *config, const pl_plan *plan, pl_rank_range range,
                          const pl_ranks_hooks *hooks, pl_status *st) {
    pl_ranks *r = malloc(sizeof *r);
    if (!r) {
        pl_fail_memory(st);
        return NULL;
    }
    *r = (pl_ranks){.config = *config, .plan = plan, .range = range, .hooks = *hooks};
    pl_supervisor_config supervision = supervisor_config_of(config);
    supervision.plan = plan;
    supervision.first_rank = range.first;
    supervision.watcher = hooks->watcher;
    supervision.boards = config->boards;
    r->supervisor = pl_supervisor_create(&supervision, st);
    if (r->supervisor) return r;
    free(r);
    return NULL;
}

static bool ranks_share_a_gpu(const pl_ranks *r) {
    if (r->plan->settings.device != PL_CUDA) return false;
    for (uint32_t a = r->range.first; a < r->range.end; a++)
        for (uint32_t b = r->range.first; b < a; b++)
            if (r->config.ordinals[a] == r->config.ordinals[b]) return true;
    return false;
}

/* InfiniBand locks the memory that it sends from, and the usual soft limit is only a few MiB. */
static void raise_memlock_limit(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0) return;
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_MEMLOCK, &limit);
}

bool pl_ranks_spawn(pl_ranks *r, const char *nccl_interfaces, pl_status *st) {
    pl_device_kind device = r->plan->settings.device;
    char path[PATH_MAX], interfaces[64], host_id[64];
    if (!pl_worker_path(r->config.worker_dir, device, path, sizeof path, st)) return false;
    if (device == PL_CUDA) raise_memlock_limit();

    snprintf(interfaces, sizeof interfaces, "NCCL_SOCKET_IFNAME=%s", nccl_interfaces);
    const char *no_monitoring = "NCCL_RAS_ENABLE=0"; /* that service would open a port */
    const char *usual[] = {interfaces, no_monitoring, NULL};
    /* NCCL refuses two ranks on one GPU unless they seem to be on different hosts. They then use loopback. */
    const char *for_shared_gpus[] = {interfaces,           no_monitoring,     host_id, "NCCL_IB_DISABLE=1",
                                     "NCCL_NVLS_ENABLE=0", "NCCL_MAX_CTAS=2", NULL};
    pl_launch launch = {.path = path, .environment_defaults = ranks_share_a_gpu(r) ? for_shared_gpus : usual};
    for (uint32_t rank = r->range.first; rank < r->range.end; rank++) {
        snprintf(host_id, sizeof host_id, "NCCL_HOSTID=plimsoll-%d-%u", (int)getpid(), rank);
        launch.affinity = r->config.placements[rank].affinity;
        if (!pl_supervisor_spawn(r->supervisor, &launch, st)) return false;
    }
    return true;
}

pl_supervisor *pl_ranks_supervisor(const pl_ranks *r) {
    return r->supervisor;
}

bool pl_ranks_are_serving(const pl_ranks *r) {
    return r->step_ring.memory.base != NULL;
}

bool pl_ranks_are_owed_masks(const pl_ranks *r) {
    for (size_t i = 0; i < PL_COUNT(r->owes_masks); i++)
        if (r->owes_masks[i]) return true;
    return false;
}

/* A worker that is serving waits on the step ring, and reads its socket only when it is interrupted. */
static void interrupt_serving(pl_ranks *r) {
    if (pl_ranks_are_serving(r)) pl_ring_interrupt(&r->step_ring);
}

bool pl_ranks_close(pl_ranks *r, const pl_status *outcome) {
    if (!r) return true;
    bool is_busy = pl_ranks_are_serving(r) && pl_ranks_have_unfinished_steps(r);
    pl_supervisor_hang_up(r->supervisor);
    interrupt_serving(r);
    bool clean = pl_supervisor_destroy(r->supervisor, is_busy || outcome->code != PL_OK);
    if (pl_ranks_are_serving(r)) pl_arena_forget(r->step_ring.memory.base, r->step_ring.memory.bytes);
    pl_ring_free(&r->step_ring);
    free(r);
    return clean;
}

/* Commands */

static bool send_to_each(pl_ranks *r, const pl_command *command, int fd, pl_status *st) {
    pl_command own = *command;
    for (uint32_t rank = r->range.first; rank < r->range.end; rank++) {
        const pl_placement *placement = &r->config.placements[rank];
        own.assignment = pl_plan_assignment(r->plan, rank);
        own.block_bytes = r->plan->ranks[rank].total_bytes;
        own.ordinal = r->config.ordinals[rank];
        own.pinned = placement->cpus != NULL;
        if (own.pinned) memcpy(own.cpus, placement->cpus, placement->threads * sizeof *placement->cpus);
        if (command->kind == PL_RECALL && (fd = pl_boards_prepare(r->config.boards, rank, st)) < 0)
            return false;
        if (!pl_supervisor_send(r->supervisor, rank, &own, fd, st)) return false;
    }
    return true;
}

static bool send_open(pl_ranks *r, const pl_command *command, pl_status *st) {
    pl_shared collectives = {.fd = -1};
    if (!pl_shared_create(&collectives, "plimsoll-collectives", collectives_bytes(&r->plan->settings), st))
        return false;
    bool sent = send_to_each(r, command, collectives.fd, st);
    pl_shared_free(&collectives);
    return sent;
}

static bool send_serve(pl_ranks *r, const pl_command *command, pl_status *st) {
    const pl_settings *s = &r->plan->settings;
    if (!pl_ring_create(&r->step_ring, "plimsoll-steps", PL_STEPS_IN_FLIGHT, step_slot_bytes(s),
                        r->range.end - r->range.first, st))
        return false;
    for (uint32_t i = 0; i < PL_STEPS_IN_FLIGHT; i++)
        pl_step_slot_carve(pl_step_limit(s), s->model.vocab, pl_ring_slot(&r->step_ring, i), &r->slots[i]);
    return send_to_each(r, command, r->step_ring.memory.fd, st);
}

bool pl_ranks_send(pl_ranks *r, const pl_command *command, pl_status *st) {
    if (command->kind == PL_OPEN) return send_open(r, command, st);
    if (command->kind == PL_SERVE) return send_serve(r, command, st);
    bool sent = send_to_each(r, command, -1, st);
    interrupt_serving(r);
    return sent;
}

/* Measurements */

static bool measure(pl_ranks *r, const pl_command *command, const char *task, pl_status *st) {
    return pl_ranks_send(r, command, st) && pl_supervisor_await_replies(r->supervisor, task, st);
}

bool pl_ranks_ceilings(pl_ranks *r, pl_ceilings *ceilings, pl_status *st) {
    *ceilings = (pl_ceilings){0};
    if (!measure(r, &(pl_command){.kind = PL_CEILINGS}, "measuring its speed", st)) return false;
    for (uint32_t rank = r->range.first; rank < r->range.end; rank++) {
        const pl_ceilings *own = &pl_supervisor_reply(r->supervisor, rank)->ceilings;
        ceilings->bytes_per_second += own->bytes_per_second;
        ceilings->sustained_bytes_per_second += own->sustained_bytes_per_second;
        ceilings->flops += own->flops;
        ceilings->fp8_flops += own->fp8_flops;
    }
    return true;
}

bool pl_ranks_profile(pl_ranks *r, pl_profile_step step, double seconds[PL_OPERATIONS], pl_status *st) {
    if (!measure(r, &(pl_command){.kind = PL_PROFILE, .step = step}, "timing its operations", st))
        return false;
    for (pl_operation operation = 0; operation < PL_OPERATIONS; operation++) {
        seconds[operation] = 0;
        for (uint32_t rank = r->range.first; rank < r->range.end; rank++) {
            const pl_worker_reply *reply = pl_supervisor_reply(r->supervisor, rank);
            seconds[operation] = PL_MAX(seconds[operation], reply->operation_seconds[operation]);
        }
    }
    return true;
}
