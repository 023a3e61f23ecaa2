/* leader.h: takes all of a plan's ranks from nothing to ready, on this host and on its followers. The leader
 * is host 0, which has the engine. On a node of one host it simply has no followers.
 *
 *     pl_leader *l = pl_leader_open(&config, &plan, st);   // spawned, connected and warm
 *     pl_leader_free_bytes(l, free_bytes, st);             // on GPUs, to refit the plan
 *     pl_leader_choose(l, &plan, st);
 *     pl_leader_load(l, &plan, &weights, st);              // ready: the engine takes pl_leader_ranks(l)
 *     pl_leader_close(l);
 *
 * Only the main thread calls these. After a failure the ranks are of no further use, and every call gives the
 * first cause. */
#pragma once

#include "coordinator/cluster/hosts.h"
#include "coordinator/loader/loader.h"
#include "coordinator/ranks/ranks.h"

typedef struct pl_leader pl_leader;

/* Which kernels each rank compares with their references before it opens its device. */
typedef enum { PL_CHECK_NOTHING, PL_CHECK_IN_USE, PL_CHECK_EVERYTHING } pl_kernel_checks;

typedef struct {
    pl_ranks_config ranks; /* with an ordinal for every rank, among the GPUs of its own host */
    pl_kernel_checks checks;
    pl_hosts *hosts; /* gathered, and borrowed; NULL on a node of one host */
} pl_leader_config;

pl_leader *pl_leader_open(const pl_leader_config *config, const pl_plan *plan, pl_status *st);

/* The leader's copy of the plan. Once open, it has what this host's ranks report about their devices. */
const pl_plan *pl_leader_plan(const pl_leader *l);
/* This host's ranks. Their steps also go to the followers, and they report the followers' failures too. */
pl_ranks *pl_leader_ranks(const pl_leader *l);

uint32_t pl_leader_checks_passed(const pl_leader *l, uint32_t rank);

/* Fills free_bytes[ranks], with SIZE_MAX on the CPU. It waits for the steps in flight, and must not run
 * beside an engine. */
bool pl_leader_free_bytes(pl_leader *l, size_t *free_bytes, pl_status *st);

/* Whether the ranks can take `plan`: it has the shards and the size of step that they were opened with. */
bool pl_leader_suits(const pl_leader *l, const pl_plan *plan);

/* Has each GPU choose its kernels for `plan`, or recall its choices. This and pl_leader_open fail as
 * PL_BARRED if new ranks would succeed without the candidate that is named. */
bool pl_leader_choose(pl_leader *l, const pl_plan *plan, pl_status *st);

typedef struct {
    const pl_source *source;
    const pl_tensor_index *index;
    pl_staging staging;
} pl_weight_source;

/* Allocates each rank's block, and streams the weights into it. It fails at the first tensor with a value
 * that is not finite, or would not be in the plan's type. */
bool pl_leader_load(pl_leader *l, const pl_plan *plan, const pl_weight_source *weights, pl_status *st);
/* The same for ranks whose plan discards its weights, with the caller's report. No step can follow. */
bool pl_leader_verify(pl_leader *l, const pl_weight_source *weights, pl_load_report *report, pl_status *st);
const pl_load_report *pl_leader_last_load(const pl_leader *l); /* of either, even if it failed */

/* Ends this host's workers. The followers end theirs when pl_hosts_recall or pl_hosts_dismiss closes their
 * links. Returns false if a worker that was idle and well did not exit cleanly. Accepts NULL. */
bool pl_leader_close(pl_leader *l);
