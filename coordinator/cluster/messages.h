/* messages.h: what the first host and the others send each other over their links. They are structs as they
 * lie in memory, so a link opens only between builds with the same pl_hosts_version. Each end trusts the
 * other to mean well, but the first host checks whatever it takes in, since it also answers users. */
#pragma once

#include <limits.h>

#include "coordinator/cluster/hosts.h"
#include "coordinator/loader/staging.h"

typedef enum {
    /* From a joiner. */
    PL_OFFER_PARCEL = 1, /* pl_offer: its first */
    PL_REPORT_PARCEL,    /* pl_report: the answer to an order or a search */
    PL_PULSE_PARCEL,     /* pl_pulse */
    PL_FAILURE_PARCEL,   /* pl_status: its last */
    PL_LEAVING_PARCEL,   /* empty: it has been told to stop, so the node should drain */
    /* To one. */
    PL_SEAT_PARCEL,   /* uint32_t: its number among the hosts */
    PL_SEARCH_PARCEL, /* pl_search */
    PL_ORDER_PARCEL,  /* pl_order */
    PL_STEP_PARCEL,   /* from pl_step_pack. Rank 0 cannot finish it alone, so it needs no answer. */
} pl_parcel_kind;

/* Asks whether the host can read the checkpoint for itself. */
typedef struct {
    char path[PATH_MAX]; /* as the first host has it */
    uint64_t identity;
} pl_search;

/* A command for each of the host's ranks, which the first order spawns. */
typedef struct {
    pl_command command;
    pl_staging staging;
    uint32_t startup_seconds, stopped_seconds;
    pl_host_plan host;
    struct {
        pl_shard shard;
        size_t block_bytes;
        uint32_t ordinal;
    } ranks[PL_MAX_RANKS]; /* these arrays go by the node's numbers for its ranks */
} pl_order;

typedef struct {
    size_t free_bytes[PL_MAX_RANKS];
    uint32_t checks_passed[PL_MAX_RANKS];
    uint32_t has_checkpoint;
    uint64_t digest; /* of the weights that it has read */
} pl_report;

/* What the first host needs to judge a silence. */
typedef struct {
    uint32_t reading; /* its own loader is at work, under its own deadlines */
    uint32_t stopped_rank;
    int32_t stopped_pid; /* 0: no worker has been stopped */
} pl_pulse;
