/* messages.h: what the leader and its followers send each other. A message is a struct as it lies in memory,
 * so a link opens only between builds with the same pl_hosts_version. Each end trusts the other to mean well,
 * but the leader checks whatever it receives, since it also answers users. Arrays go by rank, and ranks are
 * numbered across all hosts. */
#pragma once

#include <limits.h>

#include "coordinator/cluster/offer.h"
#include "coordinator/loader/staging.h"
#include "coordinator/ranks/supervisor.h"

typedef enum {
    /* From a follower. */
    PL_OFFER_MESSAGE = 1, /* pl_offer, which is its first message */
    PL_REPLY_MESSAGE,     /* pl_host_reply, for each command and each query */
    PL_HEARTBEAT_MESSAGE, /* pl_heartbeat */
    PL_FAILURE_MESSAGE,   /* pl_status, which is its last message */
    PL_LEAVING_MESSAGE,   /* no body: the follower has been told to stop, so the node should drain */
    /* From the leader. */
    PL_ADMISSION_MESSAGE, /* uint32_t: the follower's number among the hosts */
    PL_QUERY_MESSAGE,     /* pl_checkpoint_query */
    PL_COMMAND_MESSAGE,   /* pl_host_command */
    PL_STEP_MESSAGE,      /* from pl_step_pack. It has no reply, since rank 0 cannot finish a step alone. */
    PL_MASKS_MESSAGE,     /* from pl_masks_pack, for the oldest step that is owed masks. It has no reply. */
} pl_host_message_kind;

/* Asks whether the follower can read the checkpoint for itself. */
typedef struct {
    char path[PATH_MAX]; /* as the leader has it */
    uint64_t identity;   /* from pl_checkpoint_identify */
} pl_checkpoint_query;

/* A command for all of a follower's ranks, with their part of the plan. The first one also spawns them. */
typedef struct {
    pl_command command;
    pl_staging staging;
    uint32_t startup_seconds, stopped_seconds;
    pl_host_plan host;
    struct {
        pl_shard shard;
        size_t block_bytes;
        uint32_t ordinal; /* among the follower's own GPUs */
    } ranks[PL_MAX_RANKS];
} pl_host_command;

typedef struct {
    size_t free_bytes[PL_MAX_RANKS];
    uint32_t checks_passed[PL_MAX_RANKS];
    pl_recollection recollections[PL_MAX_RANKS];
    uint32_t has_checkpoint; /* not a bool, since the leader must cope with any bits */
    uint64_t digest;         /* of the weights that the follower has read */
} pl_host_reply;

/* Tells the leader why a follower's ranks are silent. It is sent each second of a load, and whenever
 * `stopped` changes. */
typedef struct {
    uint32_t is_loading; /* the follower's own loader is at work, and keeps its own deadlines */
    pl_stopped_worker stopped;
} pl_heartbeat;
