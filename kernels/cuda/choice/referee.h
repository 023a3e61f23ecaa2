/* referee.h: what every trial needs: the baseline's results kept for comparison, a clock, a rule for who
 * wins, and a way for ranks to agree. A failure is left in the device.
 *     pl_cuda_begin_comparison(r);  // and run the baseline
 *     pl_cuda_keep(r, &result);
 *     pl_cuda_begin_comparison(r);  // and run the candidate
 *     pl_cuda_match(r, &result);
 *     pl_cuda_end_comparison(r, candidate, &site); */
#pragma once

#include "common/choice/board.h"
#include "kernels/cuda/choice/pass.h"

enum {
    PL_CUDA_MAX_OPTIONS = 32, /* of one site */
    PL_CUDA_MAX_ROUNDS = 5,
    PL_CUDA_CLOCKS = 128,
};

typedef struct {
    pl_device *device;
    const pl_trial_model *model;
    char *parts;              /* of a gathering */
    pl_cuda_verdict *verdict; /* on the device */
    char *kept;               /* the baseline's results, end to end. It is also what cools the cache. */
    size_t kept_bytes;        /* the least that any rank has room for */
    size_t used_bytes;
    size_t cooling_bytes;
    cudaEvent_t clocks[PL_CUDA_CLOCKS][2];
} pl_cuda_referee;

size_t pl_cuda_wanted_room(const pl_device *d);
void pl_cuda_open_referee(pl_cuda_referee *r, pl_device *d, const pl_trial_model *model); /* collective */
void pl_cuda_close_referee(pl_cuda_referee *r);

/* These are collective, and wait for the device. After a failure they give 0. */
uint32_t pl_cuda_most_of_ranks(pl_cuda_referee *r, uint32_t own);
uint32_t pl_cuda_union_of_ranks(pl_cuda_referee *r, uint32_t own);
void pl_cuda_least_of_ranks(pl_cuda_referee *r, float values[PL_CUDA_MAX_OPTIONS]);

/* Comparing. A candidate's results are matched in the order in which the baseline's were kept. */

size_t pl_cuda_result_bytes(const pl_cuda_result *result);
void pl_cuda_poison(pl_cuda_referee *r, const pl_cuda_result *result);
void pl_cuda_begin_comparison(pl_cuda_referee *r);
void pl_cuda_keep(pl_cuda_referee *r, const pl_cuda_result *result);
void pl_cuda_match(pl_cuda_referee *r, const pl_cuda_result *result);
/* Waits for the device, and fails it if the candidate was wrong. False also if nothing was compared. */
bool pl_cuda_end_comparison(pl_cuda_referee *r, pl_cuda_candidate candidate, const pl_cuda_site *site);

/* Timing */

void pl_cuda_cool_down(pl_cuda_referee *r);
void pl_cuda_start_clock(pl_cuda_referee *r, uint32_t clock);
void pl_cuda_stop_clock(pl_cuda_referee *r, uint32_t clock);
float pl_cuda_read_clock(pl_cuda_referee *r,
                         uint32_t clock); /* in microseconds, once the device has finished */

/* The ways in which one site could be served, and their times. The first is the baseline. */
typedef struct {
    pl_cuda_site site;
    uint32_t count;
    pl_cuda_option options[PL_CUDA_MAX_OPTIONS];
    float microseconds[PL_CUDA_MAX_OPTIONS][PL_CUDA_MAX_ROUNDS];
} pl_cuda_contest;

/* It has only the baseline if the policy leaves nothing to try. */
pl_cuda_contest pl_cuda_contest_for(const pl_device *d, const pl_cuda_site *site);
bool pl_cuda_is_decided(const pl_device *d, const pl_cuda_site *site);
/* Enters the winner in the board. For a site that is a collective, this is one too. */
void pl_cuda_decide(pl_cuda_referee *r, pl_cuda_contest *contest, uint32_t rounds);
