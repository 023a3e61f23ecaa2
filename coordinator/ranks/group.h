/* group.h: the inside of pl_ranks, for this folder alone. Every host of a node has one, whose arrays go by
 * the node's numbers for its ranks. The first host's also stands for the ranks of the others. */
#pragma once

#include "common/step/slot.h"
#include "common/wire/ring.h"
#include "coordinator/cluster/messages.h"
#include "coordinator/ranks/process.h"
#include "coordinator/ranks/ranks.h"

struct pl_ranks {
    pl_ranks_config config;
    pl_plan plan;
    pl_staging staging;
    uint32_t first, end; /* the ranks whose processes have been spawned here */
    pl_process processes[PL_MAX_RANKS];
    pl_worker_reply answers[PL_MAX_RANKS];
    bool asked[PL_MAX_RANKS]; /* and has not answered yet */
    pl_status failure;        /* the first cause */
    uint32_t checks_passed[PL_MAX_RANKS];
    double streaming_seconds;
    uint64_t weights_digest;
    bool overflowed; /* see pl_ranks_overflowed */

    int doorbell; /* rung when a ring's entry retires */
    int clock;    /* ticks each second */
    int events;   /* an epoll of those two, the sockets and the net */
    /* Counted, not timed, so that suspending the whole node does not look like a stall. */
    uint32_t quiet_seconds;

    pl_ring steps;
    pl_step_slot slots[PL_STEPS_IN_FLIGHT];
    uint32_t submitted, taken;

    pl_net *net; /* NULL on a node of one host */

    /* On the first host, by host: the latest that each has sent. */
    pl_report reports[PL_MAX_RANKS];
    pl_pulse pulses[PL_MAX_RANKS];
    pl_buffer packed_step;

    /* On the others. */
    pl_link *upstream;
    pl_pulse pulse;
};

/* Failures go to r->failure, where there is no `st`. */

/* ranks.c: the ranks of this host. */
pl_ranks *pl_group_create(const pl_ranks_config *config, pl_net *net, pl_status *st);
bool pl_group_spawn_all(pl_ranks *r, const pl_host_plan *host);
/* Completes the command for each rank, with the shared memory that it needs, and does not wait. */
bool pl_group_command(pl_ranks *r, pl_command *command);

/* supervise.c */
bool pl_group_start(pl_ranks *r);
bool pl_group_spawn(pl_ranks *r, const char *path, const char *const *environment_defaults);
void pl_group_ask(pl_ranks *r, uint32_t rank, pl_command *command, int fd);
/* Takes in whatever has happened: answers, deaths, parcels, the doorbell and the clock. */
bool pl_group_listen(pl_ranks *r, bool block);
/* Fails if `seconds` have passed without a sign of life. `task` completes "did not finish ...". */
bool pl_group_check_stall(pl_ranks *r, uint32_t seconds, const char *task, const char *flag);
bool pl_group_is_waiting(const pl_ranks *r);
bool pl_group_await_answers(pl_ranks *r, const char *task);
bool pl_group_result(const pl_ranks *r, pl_status *st); /* hands on the failure, if there is one */
/* Keeps whichever of two failures is the likelier cause of the other. */
void pl_group_blame(pl_status *cause, pl_code code, const char *who, const char *text);

/* loader.c. It asks this host's ranks, and waits for all that have been asked. */
bool pl_group_stream_weights(pl_ranks *r, const pl_tensor_index *index, pl_load_report *report);

/* remote.c: the other hosts' ranks, from the first. On any other host, or the only one, these do nothing. */
void pl_group_order(pl_ranks *r, const pl_command *command);
void pl_group_send_step(pl_ranks *r, const pl_batch *batch);
void pl_group_hear_hosts(pl_ranks *r, pl_status *cause);
/* Has the weights go through the collectives, unless every host has the checkpoint. */
bool pl_group_choose_path(pl_ranks *r, const pl_source *source, const pl_tensor_index *index);
bool pl_group_compare_weights(pl_ranks *r, uint64_t digest);
