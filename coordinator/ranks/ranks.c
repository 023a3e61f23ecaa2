#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/base/size.h"
#include "common/layout/layout.h"
#include "coordinator/ranks/group.h"

#define EXIT_GRACE_NS (10 * PL_SECOND_NS)

pl_ranks *pl_group_create(const pl_ranks_config *config, pl_net *net, pl_status *st) {
    pl_ranks *r = calloc(1, sizeof *r);
    if (!r) {
        pl_fail_memory(st);
        return NULL;
    }
    r->config = *config;
    r->net = net;
    if (pl_group_start(r)) return r;
    pl_group_result(r, st);
    pl_ranks_close(r);
    return NULL;
}

bool pl_ranks_list_gpus(const pl_ranks_config *config, pl_device_info *infos, uint32_t *count,
                        pl_status *st) {
    char path[PATH_MAX];
    if (!pl_worker_path(config->worker_dir, PL_CUDA, path, sizeof path, st)) return false;
    if (access(path, F_OK) != 0)
        return pl_fail(st, PL_DEVICE, "there is no %s; build Plimsoll where the CUDA toolkit is installed",
                       path);
    pl_ranks *r = pl_group_create(config, NULL, st);
    if (!r) return false;
    if (pl_group_spawn(r, path, (const char *[]){NULL})) {
        pl_group_ask(r, 0, &(pl_command){.kind = PL_LIST_DEVICES}, -1);
        pl_group_await_answers(r, "listing the GPUs");
    }
    bool listed = pl_group_result(r, st);
    *count = listed ? r->answers[0].device_count : 0;
    memcpy(infos, r->answers[0].devices, *count * sizeof *infos);
    pl_ranks_close(r);
    return listed;
}

static bool ranks_share_a_gpu(const pl_ranks *r, const pl_host_plan *host) {
    const uint32_t *ordinals = r->config.ordinals + host->first_rank;
    for (uint32_t a = 0; a < host->ranks && r->plan.settings.device == PL_CUDA; a++)
        for (uint32_t b = 0; b < a; b++)
            if (ordinals[a] == ordinals[b]) return true;
    return false;
}

/* On one host NCCL needs no outside interface. On several it gets the one that joins them, since its own
 * choice may be one that does not. */
static void choose_interface(const pl_ranks *r, char *setting, size_t size) {
    snprintf(setting, size, "NCCL_SOCKET_IFNAME=%s", r->net ? "^lo,docker" : "lo");
    char name[IF_NAMESIZE];
    for (uint32_t h = 1; h < (r->upstream ? 2 : r->plan.host_count); h++) {
        if (!pl_link_find_interface(r->upstream ? r->upstream : r->config.hosts->seats[h].link, name))
            continue;
        snprintf(setting, size, "NCCL_SOCKET_IFNAME==%s", name);
        if (strcmp(name, "lo") != 0) return;
    }
}

/* InfiniBand locks whatever it sends from, and the usual soft limit is a few MiB. */
static void raise_lock_limit(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0) return;
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_MEMLOCK, &limit);
}

bool pl_group_spawn_all(pl_ranks *r, const pl_host_plan *host) {
    char path[PATH_MAX], interface[64], host_id[64];
    if (!pl_worker_path(r->config.worker_dir, r->plan.settings.device, path, sizeof path, &r->failure))
        return false;
    if (r->plan.settings.device == PL_CUDA) raise_lock_limit();
    choose_interface(r, interface, sizeof interface);
    /* NCCL needs no port for its monitoring service. It refuses ranks on one GPU unless they seem to be on
     * different hosts, and then they talk over loopback. */
    const char *defaults[] = {
        interface, "NCCL_RAS_ENABLE=0", host_id, "NCCL_IB_DISABLE=1", "NCCL_NVLS_ENABLE=0", "NCCL_MAX_CTAS=2",
        NULL};
    if (!ranks_share_a_gpu(r, host)) defaults[2] = NULL;
    for (r->first = r->end = host->first_rank; r->end < host->first_rank + host->ranks;) {
        snprintf(host_id, sizeof host_id, "NCCL_HOSTID=plimsoll-%d-%u", (int)getpid(), r->end);
        if (!pl_group_spawn(r, path, defaults)) return false;
    }
    return true;
}

static size_t link_bytes(const pl_settings *s) {
    pl_shard shards[PL_MAX_RANKS];
    pl_shard_model(&s->model, s->ranks, NULL, shards);
    pl_shape shape = pl_shape_of(&(pl_assignment){.settings = *s, .threads = 1, .shard = shards[0]});
    return pl_round_up(PL_MAX(pl_sizes_of(s->device)->link_bytes(&shape), (size_t)1), PL_RING_ALIGN);
}

static size_t step_slot_bytes(const pl_settings *s) {
    return pl_step_slot_carve(s, NULL, &(pl_step_slot){0});
}

static bool make_step_ring(pl_ranks *r) {
    const pl_settings *s = &r->plan.settings;
    if (!pl_ring_create(&r->steps, "plimsoll-steps", PL_STEPS_IN_FLIGHT, step_slot_bytes(s),
                        r->end - r->first, &r->failure))
        return false;
    for (uint32_t i = 0; i < PL_STEPS_IN_FLIGHT; i++)
        pl_step_slot_carve(s, pl_ring_slot(&r->steps, i), &r->slots[i]);
    return true;
}

bool pl_group_command(pl_ranks *r, pl_command *command) {
    pl_shared link = {.fd = -1};
    if (command->kind == PL_OPEN &&
        !pl_shared_create(&link, "plimsoll-link", link_bytes(&r->plan.settings), &r->failure))
        return false;
    if (command->kind == PL_SERVE && !make_step_ring(r)) return false;
    for (uint32_t rank = r->first; rank < r->end; rank++) {
        const pl_placement *place = &r->config.placements[rank];
        command->assignment = pl_plan_assignment(&r->plan, rank);
        command->block_bytes = r->plan.ranks[rank].total_bytes;
        command->ordinal = r->config.ordinals[rank];
        command->pinned = place->cpus != NULL;
        if (place->cpus) memcpy(command->cpus, place->cpus, place->threads * sizeof *place->cpus);
        pl_group_ask(r, rank, command, command->kind == PL_SERVE ? r->steps.memory.fd : link.fd);
    }
    pl_shared_free(&link);
    /* Workers that are serving watch the step ring and not their sockets. */
    if (r->steps.memory.base && command->kind != PL_SERVE) pl_ring_interrupt(&r->steps);
    return r->failure.code == PL_OK;
}

static bool ask_each(pl_ranks *r, pl_command command, const char *task) {
    if (r->failure.code != PL_OK) return false;
    pl_group_order(r, &command);
    return pl_group_command(r, &command) && pl_group_await_answers(r, task);
}

static bool ask_all(pl_ranks *r, pl_command_kind kind, const char *task) {
    return ask_each(r, (pl_command){.kind = kind}, task);
}

static bool check_kernels(pl_ranks *r) {
    if (r->config.checks == PL_CHECK_NOTHING) return true;
    pl_command command = {.kind = PL_CHECK, .checks_everything = r->config.checks == PL_CHECK_EVERYTHING};
    if (!ask_each(r, command, "checking its kernels")) return false;
    for (uint32_t rank = 0; rank < r->plan.settings.ranks; rank++)
        r->checks_passed[rank] = r->answers[rank].checks_passed;
    pl_log(PL_DEBUG, "rank 0's kernels passed %u checks", r->checks_passed[0]);
    return true;
}

uint32_t pl_ranks_checks_passed(const pl_ranks *r, uint32_t rank) {
    return r->checks_passed[rank];
}

static bool connect_all(pl_ranks *r) {
    pl_command command = {.kind = PL_MAKE_GROUP, .assignment = pl_plan_assignment(&r->plan, 0)};
    pl_group_ask(r, 0, &command, -1);
    if (!pl_group_await_answers(r, "starting")) return false;

    command.kind = PL_OPEN;
    command.patience_ns = r->config.startup_seconds * PL_SECOND_NS;
    command.step_patience_ns = r->config.step_seconds * PL_SECOND_NS / 2; /* so that a rank speaks first */
    memcpy(command.group_id, r->answers[0].group_id, sizeof command.group_id);
    return ask_each(r, command, "connecting and testing itself");
}

pl_ranks *pl_ranks_open(const pl_ranks_config *config, const pl_plan *plan, pl_status *st) {
    pl_ranks *r = pl_group_create(config, config->hosts ? config->hosts->net : NULL, st);
    if (!r) return NULL;
    r->plan = *plan;
    pl_host_plan here = config->hosts ? plan->hosts[0] : (pl_host_plan){.ranks = plan->settings.ranks};
    if (pl_group_spawn_all(r, &here) && check_kernels(r) && connect_all(r)) {
        for (uint32_t rank = 0; rank < r->end; rank++)
            r->plan.ranks[rank].device = r->answers[rank].devices[0];
        return r;
    }
    pl_group_result(r, st);
    pl_ranks_close(r);
    return NULL;
}

bool pl_ranks_suit(const pl_ranks *r, const pl_plan *plan) {
    const pl_settings *opened = &r->plan.settings;
    if (plan->settings.max_rows != opened->max_rows || plan->settings.max_spans != opened->max_spans)
        return false;
    for (uint32_t rank = 0; rank < opened->ranks; rank++)
        if (memcmp(&plan->ranks[rank].shard, &r->plan.ranks[rank].shard, sizeof(pl_shard)) != 0) return false;
    return true;
}

static bool fill_blocks(pl_ranks *r, const pl_weights *weights, pl_load_report *report) {
    r->staging = weights->staging;
    if (!pl_group_choose_path(r, weights->source, weights->index) ||
        !ask_all(r, PL_ALLOCATE, "taking its memory"))
        return false;
    pl_group_order(r, &(pl_command){.kind = PL_LOAD});
    return pl_group_stream_weights(r, weights->index, report) && pl_group_compare_weights(r, report->digest);
}

bool pl_ranks_load(pl_ranks *r, const pl_plan *plan, const pl_weights *weights, pl_status *st) {
    PL_ASSERT(plan->fits && pl_ranks_suit(r, plan));
    r->plan = *plan;
    pl_load_report report = {0};
    if (fill_blocks(r, weights, &report)) ask_all(r, PL_SERVE, "getting ready");
    r->streaming_seconds = report.seconds;
    r->weights_digest = report.digest;
    return pl_group_result(r, st);
}

double pl_ranks_streaming_seconds(const pl_ranks *r) {
    return r->streaming_seconds;
}

uint64_t pl_ranks_weights_digest(const pl_ranks *r) {
    return r->weights_digest;
}

bool pl_ranks_overflowed(const pl_ranks *r) {
    return r->overflowed;
}

bool pl_ranks_verify(pl_ranks *r, const pl_weights *weights, pl_load_report *report, pl_status *st) {
    PL_ASSERT(r->plan.settings.discards);
    fill_blocks(r, weights, report);
    return pl_group_result(r, st);
}

bool pl_ranks_free_bytes(pl_ranks *r, size_t *free_bytes, pl_status *st) {
    ask_all(r, PL_MEASURE, "measuring its memory");
    for (uint32_t rank = 0; rank < r->plan.settings.ranks; rank++)
        free_bytes[rank] = r->answers[rank].free_bytes;
    return pl_group_result(r, st);
}

bool pl_ranks_ceilings(pl_ranks *r, pl_ceilings *ceilings, pl_status *st) {
    ask_all(r, PL_CEILINGS, "measuring its speed");
    *ceilings = (pl_ceilings){0};
    for (uint32_t rank = r->first; rank < r->end; rank++) {
        const pl_ceilings *own = &r->answers[rank].ceilings;
        ceilings->bytes_per_second += own->bytes_per_second;
        ceilings->sustained_bytes_per_second += own->sustained_bytes_per_second;
        ceilings->flops += own->flops;
    }
    return pl_group_result(r, st);
}

bool pl_ranks_profile(pl_ranks *r, pl_trial_step step, double seconds[PL_OPERATIONS], pl_status *st) {
    ask_each(r, (pl_command){.kind = PL_PROFILE, .step = step}, "timing its operations");
    for (pl_operation operation = 0; operation < PL_OPERATIONS; operation++) {
        seconds[operation] = 0;
        for (uint32_t rank = r->first; rank < r->end; rank++)
            seconds[operation] = PL_MAX(seconds[operation], r->answers[rank].operation_seconds[operation]);
    }
    return pl_group_result(r, st);
}

bool pl_ranks_close(pl_ranks *r) {
    if (!r) return true;
    /* Ranks that have lost a peer, or have work that nobody wants, would only keep their devices longer. */
    bool busy =
        r->failure.code != PL_OK || (r->steps.memory.base && pl_ring_retired(&r->steps) != r->submitted);
    int64_t deadline_ns = busy ? 0 : pl_now_ns() + EXIT_GRACE_NS;
    for (uint32_t rank = r->first; rank < r->end; rank++) pl_process_hang_up(&r->processes[rank]);
    if (r->steps.memory.base) pl_ring_interrupt(&r->steps);
    bool clean = true;
    for (uint32_t rank = r->first; rank < r->end; rank++)
        clean &= pl_process_end(&r->processes[rank], deadline_ns);

    if (r->steps.memory.base) pl_arena_forget(r->steps.memory.base, r->steps.memory.bytes);
    pl_ring_free(&r->steps);
    pl_buffer_free(&r->packed_step);
    const int fds[] = {r->events, r->doorbell, r->clock};
    for (size_t i = 0; i < PL_COUNT(fds); i++)
        if (fds[i] >= 0) close(fds[i]);
    free(r);
    return clean || busy;
}

size_t pl_ranks_host_bytes(const pl_settings *s, uint32_t ranks, uint32_t threads) {
    /* A GPU's worker holds the driver, cuBLASLt's kernels and, in a group, NCCL's buffers. */
    size_t worker_bytes = s->device == PL_CPU ? 4 * PL_MIB : s->ranks == 1 ? PL_GIB : 3 * PL_GIB / 2;
    size_t stack_bytes = s->device == PL_CPU ? 256 * PL_KIB * threads : 0;
    return pl_add(sizeof(pl_ranks) + ranks * worker_bytes + stack_bytes, link_bytes(s));
}

size_t pl_ranks_step_ring_bytes(const pl_settings *s) {
    return pl_ring_bytes(PL_STEPS_IN_FLIGHT, step_slot_bytes(s));
}
