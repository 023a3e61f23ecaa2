/* plan.h: how a model is laid out over the ranks, and whether it fits. Every figure for a rank's block comes
 * from the layout function that the rank itself carves with (layout.h); fit.h makes a plan. */
#pragma once

#include "common/model/assignment.h"
#include "common/step/batch.h"

#define PL_MAX_SUGGESTIONS 5
#define PL_MAX_WORKSPACES 8

typedef struct {
    const char *name;
    size_t bytes;
} pl_workspace_part;

typedef struct {
    pl_device_info device;
    pl_shard shard;
    uint32_t threads;
    size_t budget_bytes;  /* what the rank may use, its reserve included */
    size_t reserve_bytes; /* outside the block: CUDA's context, NCCL, cuBLASLt and a margin */
    size_t weights_bytes, kv_bytes, state_bytes, workspace_bytes;
    size_t total_bytes; /* the block: those four summed */
    size_t offloaded_bytes;
    pl_workspace_part workspaces[PL_MAX_WORKSPACES]; /* they sum to workspace_bytes; a NULL name ends them */
    size_t exchange_bytes; /* the part of the reserve through which the ranks exchange rows */
} pl_rank_plan;

/* A host's ranks are consecutive. */
typedef struct {
    uint32_t first_rank, ranks;
    size_t bytes; /* the most that its processes hold beyond the ranks' blocks, offloaded data included */
} pl_host_plan;

typedef struct {
    char flags[160]; /* to append to the command line; the result was planned, and fits */
    char effect[96];
} pl_suggestion;

typedef struct {
    bool fits;
    pl_settings settings;
    size_t kv_tokens;
    size_t host_bytes;      /* the largest of the hosts' */
    size_t shortfall_bytes; /* of the rank or the host that lacks most */
    int32_t short_rank;     /* that rank, or -1 if it is a host */
    uint32_t short_host;    /* that host */
    uint32_t host_count;
    pl_host_plan hosts[PL_MAX_RANKS];
    pl_rank_plan ranks[PL_MAX_RANKS];
    uint32_t suggestion_count;
    pl_suggestion suggestions[PL_MAX_SUGGESTIONS];
} pl_plan;

/* What one rank is told of the plan. */
static inline pl_assignment pl_plan_assignment(const pl_plan *plan, uint32_t rank) {
    return (pl_assignment){.settings = plan->settings,
                           .rank = rank,
                           .threads = plan->ranks[rank].threads,
                           .shard = plan->ranks[rank].shard};
}
