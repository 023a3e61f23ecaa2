/* remote_ranks.h: the followers' ranks, as the leader sees them through its links. follower.c is the other
 * end. Nothing here waits: the hooks make the leader's supervisor wait for these ranks along with its own.
 *     pl_remote_ranks remote = {.hosts = hosts, .plan = &plan, .config = &config};
 *     pl_ranks_hooks hooks = pl_remote_ranks_hooks(&remote);   // for pl_ranks_create
 *     pl_remote_ranks_send(&remote, &command);                 // then pl_supervisor_await_replies
 *     pl_remote_ranks_free(&remote);
 * Without hosts there are no such ranks, and every function does nothing. */
#pragma once

#include "common/base/buffer.h"
#include "coordinator/cluster/hosts.h"
#include "coordinator/cluster/messages.h"
#include "coordinator/cluster/nccl_interfaces.h"
#include "coordinator/ranks/ranks.h"

/* The latest from one follower. */
typedef struct {
    bool owes_reply;
    pl_host_reply reply;
    pl_stopped_worker stopped;
} pl_remote_host;

typedef struct {
    /* The caller sets these, and all are borrowed. See pl_leader_config. */
    pl_hosts *hosts;
    const pl_plan *plan;
    const pl_ranks_config *config;
    pl_staging staging; /* for the followers' loaders; set it before sending PL_LOAD */

    pl_remote_host followers[PL_MAX_RANKS]; /* by host, so the first is unused */
    pl_buffer packed;                       /* a step or its masks, while it is being sent */
    pl_status send_failure;                 /* of a step, to be reported at the next wait */
} pl_remote_ranks;

pl_ranks_hooks pl_remote_ranks_hooks(pl_remote_ranks *remote);
pl_nccl_interfaces pl_remote_ranks_interfaces(const pl_remote_ranks *remote);
void pl_remote_ranks_free(pl_remote_ranks *remote);

void pl_remote_ranks_send(pl_remote_ranks *remote, const pl_command *command);
void pl_remote_ranks_query(pl_remote_ranks *remote, const pl_checkpoint_query *query);

/* The latest reply of the follower that runs `rank`, or NULL if none does. */
const pl_host_reply *pl_remote_ranks_reply(const pl_remote_ranks *remote, uint32_t rank);

/* After a query: whether every follower has the checkpoint. It logs the first that does not. */
bool pl_remote_ranks_have_checkpoint(const pl_remote_ranks *remote);
/* After each has loaded its own copy: fails unless all have read the bytes that gave the leader `digest`. */
bool pl_remote_ranks_check_digest(const pl_remote_ranks *remote, uint64_t digest, pl_status *st);
