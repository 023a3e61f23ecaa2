/* group.h: the inside of pl_ranks, for this folder alone. */
#pragma once

#include "common/wire/ring.h"
#include "common/wire/step.h"
#include "coordinator/ranks/process.h"
#include "coordinator/ranks/ranks.h"

struct pl_ranks {
    pl_ranks_config config;
    pl_plan plan;
    uint32_t count; /* of processes spawned */
    pl_process processes[PL_MAX_RANKS];
    pl_answer answers[PL_MAX_RANKS];
    bool asked[PL_MAX_RANKS]; /* and has not answered yet */
    pl_status failure;        /* the first cause */
    uint32_t checks_passed[PL_MAX_RANKS];
    double streaming_seconds;

    int doorbell; /* rung when a ring's entry retires */
    int clock;    /* ticks each second */
    int events;   /* an epoll of those two and the sockets */
    /* Counted, not timed, so that suspending the whole node does not look like a stall. */
    uint32_t quiet_seconds;

    pl_ring steps;
    pl_step_slot slots[PL_STEPS_IN_FLIGHT];
    uint32_t submitted, taken;
};

/* supervise.c. Failures go to r->failure. */
bool pl_group_start(pl_ranks *r);
bool pl_group_spawn(pl_ranks *r, const char *path, const char *const *environment_defaults);
void pl_group_ask(pl_ranks *r, uint32_t rank, pl_command *command, int fd);
/* Takes in whatever has happened: answers, deaths, the doorbell and the clock. */
bool pl_group_listen(pl_ranks *r, bool block);
/* Fails if `seconds` have passed without a sign of life. `task` completes "did not finish ...". */
bool pl_group_check_stall(pl_ranks *r, uint32_t seconds, const char *task, const char *flag);
bool pl_group_await_answers(pl_ranks *r, const char *task);
bool pl_group_result(const pl_ranks *r, pl_status *st); /* hands on the failure, if there is one */

/* loader.c */
bool pl_group_stream_weights(pl_ranks *r, const pl_tensor_index *index, const pl_staging *staging,
                             pl_load_report *report);
