/* leader.c: the order of commands that makes ranks ready. Each goes to the followers and to this host's
 * workers, and one wait collects the replies of both. */
#include "coordinator/cluster/leader.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "common/base/random.h"
#include "common/base/wait.h"
#include "coordinator/cluster/remote_ranks.h"
#include "coordinator/loader/identity.h"

struct pl_leader {
    pl_leader_config config;
    pl_plan plan;
    pl_ranks *local;
    pl_remote_ranks remote;
    pl_status failure; /* the first cause; the static functions below fail into it */
    uint32_t checks_passed[PL_MAX_RANKS];
    pl_recollection recollection; /* what all ranks go by */
    pl_load_report last_load;
};

/* Returns true unless there has been a failure, which it then copies to `st`. */
static bool result(const pl_leader *l, pl_status *st) {
    return l->failure.code == PL_OK || pl_fail(st, l->failure.code, "%s", l->failure.text);
}

static bool await_replies(pl_leader *l, const char *task) {
    return pl_supervisor_await_replies(pl_ranks_supervisor(l->local), task, &l->failure);
}

static const pl_worker_reply *local_reply(const pl_leader *l, uint32_t rank) {
    return pl_supervisor_reply(pl_ranks_supervisor(l->local), rank);
}

static bool run_everywhere(pl_leader *l, const pl_command *command, const char *task) {
    if (l->failure.code != PL_OK) return false;
    pl_remote_ranks_send(&l->remote, command);
    return pl_ranks_send(l->local, command, &l->failure) && await_replies(l, task);
}

/* Opening */

static bool spawn_local_ranks(pl_leader *l) {
    const pl_rank_range range = {.end = l->config.hosts ? l->plan.hosts[0].ranks : l->plan.settings.ranks};
    const pl_ranks_hooks hooks = pl_remote_ranks_hooks(&l->remote);
    const pl_nccl_interfaces interfaces = pl_remote_ranks_interfaces(&l->remote);
    l->local = pl_ranks_create(&l->config.ranks, &l->plan, range, &hooks, &l->failure);
    return l->local && pl_ranks_spawn(l->local, interfaces.text, &l->failure);
}

static bool has_timed_kernels(const pl_plan *plan) {
    return plan->settings.device == PL_CUDA && plan->settings.gpu.kernels.timed;
}

/* A candidate that one rank has barred is barred on all. Choices stand only if all ranks made them together,
 * and otherwise a new stamp has them all choose again. */
static bool recall_choices(pl_leader *l) {
    if (!has_timed_kernels(&l->plan)) return true;
    if (!run_everywhere(l, &(pl_command){.kind = PL_RECALL}, "recalling its choice of kernels")) return false;
    pl_recollection *all = &l->recollection;
    all->stamp = local_reply(l, 0)->recollection.stamp;
    for (uint32_t rank = 0; rank < l->plan.settings.ranks; rank++) {
        const pl_host_reply *remote = pl_remote_ranks_reply(&l->remote, rank);
        pl_recollection own = remote ? remote->recollections[rank] : local_reply(l, rank)->recollection;
        all->barred |= own.barred;
        if (own.stamp != all->stamp) all->stamp = 0;
    }
    if (all->stamp == 0)
        all->stamp =
            pl_random_at(pl_random_at((uint64_t)time(NULL), (uint64_t)getpid()), (uint64_t)pl_now_ns()) | 1;
    return true;
}

static bool check_kernels(pl_leader *l) {
    if (l->config.checks == PL_CHECK_NOTHING) return true;
    const pl_command check = {.kind = PL_CHECK, .checks_everything = l->config.checks == PL_CHECK_EVERYTHING};
    if (!run_everywhere(l, &check, "checking its kernels")) return false;
    for (uint32_t rank = 0; rank < l->plan.settings.ranks; rank++) {
        const pl_host_reply *remote = pl_remote_ranks_reply(&l->remote, rank);
        l->checks_passed[rank] = remote ? remote->checks_passed[rank] : local_reply(l, rank)->checks_passed;
    }
    pl_log(PL_DEBUG, "rank 0's kernels passed %u checks", l->checks_passed[0]);
    return true;
}

/* Rank 0 makes NCCL's unique id, with which all ranks then find each other. */
static bool connect_ranks(pl_leader *l) {
    pl_supervisor *supervisor = pl_ranks_supervisor(l->local);
    pl_command command = {.kind = PL_MAKE_COMM_ID, .assignment = pl_plan_assignment(&l->plan, 0)};
    if (!pl_supervisor_send(supervisor, 0, &command, -1, &l->failure) || !await_replies(l, "starting"))
        return false;

    command.kind = PL_OPEN;
    command.recollection = l->recollection;
    memcpy(command.comm_id, local_reply(l, 0)->comm_id, sizeof command.comm_id);
    command.patience_ns = l->config.ranks.startup_seconds * PL_SECOND_NS;
    /* A rank knows more about a stalled step than we do, so its deadline comes before ours. */
    command.step_patience_ns = l->config.ranks.step_seconds * PL_SECOND_NS / 2;
    if (!run_everywhere(l, &command, "connecting and testing itself")) return false;

    for (uint32_t rank = 0; rank < pl_supervisor_ranks(supervisor).end; rank++)
        l->plan.ranks[rank].device = local_reply(l, rank)->devices[0];
    return true;
}

pl_leader *pl_leader_open(const pl_leader_config *config, const pl_plan *plan, pl_status *st) {
    pl_leader *l = calloc(1, sizeof *l);
    if (!l) {
        pl_fail_memory(st);
        return NULL;
    }
    l->config = *config;
    l->plan = *plan;
    l->remote = (pl_remote_ranks){.hosts = config->hosts, .plan = &l->plan, .config = &l->config.ranks};
    if (spawn_local_ranks(l) && recall_choices(l) && check_kernels(l) && connect_ranks(l)) return l;
    result(l, st);
    pl_leader_close(l);
    return NULL;
}

bool pl_leader_close(pl_leader *l) {
    if (!l) return true;
    bool clean = pl_ranks_close(l->local, &l->failure);
    pl_remote_ranks_free(&l->remote);
    free(l);
    return clean;
}

const pl_plan *pl_leader_plan(const pl_leader *l) {
    return &l->plan;
}

pl_ranks *pl_leader_ranks(const pl_leader *l) {
    return l->local;
}

uint32_t pl_leader_checks_passed(const pl_leader *l, uint32_t rank) {
    return l->checks_passed[rank];
}

bool pl_leader_free_bytes(pl_leader *l, size_t *free_bytes, pl_status *st) {
    run_everywhere(l, &(pl_command){.kind = PL_MEASURE}, "measuring its memory");
    for (uint32_t rank = 0; rank < l->plan.settings.ranks; rank++) {
        const pl_host_reply *remote = pl_remote_ranks_reply(&l->remote, rank);
        free_bytes[rank] = remote ? remote->free_bytes[rank] : local_reply(l, rank)->free_bytes;
    }
    return result(l, st);
}

bool pl_leader_suits(const pl_leader *l, const pl_plan *plan) {
    const pl_settings *opened = &l->plan.settings;
    if (plan->settings.max_rows != opened->max_rows || plan->settings.max_spans != opened->max_spans)
        return false;
    for (uint32_t rank = 0; rank < opened->ranks; rank++)
        if (memcmp(&plan->ranks[rank].shard, &l->plan.ranks[rank].shard, sizeof(pl_shard)) != 0) return false;
    return true;
}

bool pl_leader_choose(pl_leader *l, const pl_plan *plan, pl_status *st) {
    PL_ASSERT(pl_leader_suits(l, plan));
    const pl_kernel_policy *policy = &plan->settings.gpu.kernels;
    const pl_command command = {.kind = PL_CHOOSE,
                                .recollection = l->recollection,
                                .checks_named = l->config.checks != PL_CHECK_NOTHING};
    bool has_trials = policy->timed || policy->required || (policy->forced && command.checks_named);
    if (plan->settings.device != PL_CUDA || !has_trials) return result(l, st);
    l->plan.settings = plan->settings;
    for (uint32_t rank = 0; rank < plan->settings.ranks; rank++)
        l->plan.ranks[rank].total_bytes = plan->ranks[rank].total_bytes;
    run_everywhere(l, &command, "choosing its kernels");
    return result(l, st);
}

/* Loading */

/* Gives the absolute path at which a follower would find the checkpoint on a shared file system. For a GGUF
 * file only the folder is resolved, since the file may be a symbolic link, and its other parts lie beside the
 * link and not beside its target. */
static void find_shared_path(const pl_source *source, char path[PATH_MAX]) {
    if (!realpath(source->folder, path) || !source->gguf) return;
    const char *slash = strrchr(source->config_path, '/');
    size_t length = strlen(path);
    snprintf(path + length, PATH_MAX - length, "/%s", slash ? slash + 1 : source->config_path);
}

/* Each host reads its own copy if all have one. Otherwise rank 0 passes the weights on over NCCL. */
static bool choose_how_to_load(pl_leader *l, const pl_weight_source *weights) {
    pl_settings *settings = &l->plan.settings;
    if (!l->config.hosts || settings->loads_via_nccl) return true;
    pl_checkpoint_query query = {0};
    find_shared_path(weights->source, query.path);
    if (!pl_checkpoint_identify(weights->source, weights->index, &query.identity, &l->failure)) return false;
    pl_remote_ranks_query(&l->remote, &query);
    if (!await_replies(l, "looking for the checkpoint")) return false;
    settings->loads_via_nccl = !pl_remote_ranks_have_checkpoint(&l->remote);
    return true;
}

static bool allocate_and_load(pl_leader *l, const pl_weight_source *weights, pl_load_report *report) {
    l->remote.staging = weights->staging;
    if (!choose_how_to_load(l, weights) ||
        !run_everywhere(l, &(pl_command){.kind = PL_ALLOCATE}, "taking its memory"))
        return false;
    /* This host's workers get their PL_LOAD from the loader, with the staging ring. */
    pl_remote_ranks_send(&l->remote, &(pl_command){.kind = PL_LOAD});
    const pl_load_config load = {.settings = &l->plan.settings,
                                 .index = weights->index,
                                 .staging = weights->staging,
                                 .checks_numbers = true};
    if (!pl_load_weights(pl_ranks_supervisor(l->local), &load, report, &l->failure)) return false;
    return l->plan.settings.loads_via_nccl ||
           pl_remote_ranks_check_digest(&l->remote, report->digest, &l->failure);
}

bool pl_leader_load(pl_leader *l, const pl_plan *plan, const pl_weight_source *weights, pl_status *st) {
    PL_ASSERT(plan->fits && pl_leader_suits(l, plan));
    l->plan = *plan;
    if (allocate_and_load(l, weights, &l->last_load))
        run_everywhere(l, &(pl_command){.kind = PL_SERVE}, "getting ready");
    return result(l, st);
}

bool pl_leader_verify(pl_leader *l, const pl_weight_source *weights, pl_load_report *report, pl_status *st) {
    PL_ASSERT(l->plan.settings.discards);
    allocate_and_load(l, weights, report);
    l->last_load = *report;
    return result(l, st);
}

const pl_load_report *pl_leader_last_load(const pl_leader *l) {
    return &l->last_load;
}
