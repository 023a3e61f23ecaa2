/* board.h: what a rank has learnt about its card's candidates, and what it is trying now. The coordinator of
 * the rank's host makes the board and shares it with the worker, so it outlives a worker that crashes or
 * hangs, and the next worker of that rank carries on from it. It is plain data. */
#pragma once

#include <stdatomic.h>

#include "common/choice/candidates.h"

#define PL_MAX_TRIALS 2048 /* of one rank. Calls that find no room go to the baseline. */

typedef enum { PL_NOT_BARRED, PL_WAS_WRONG, PL_CRASHED, PL_HUNG, PL_BAR_REASONS } pl_bar_reason;

/* The outcome of one trial. */
typedef struct {
    pl_cuda_site site;
    pl_cuda_candidate winner;
    uint32_t algorithm;                     /* of cuBLASLt's, if the winner has them */
    float microseconds[PL_CUDA_CANDIDATES]; /* with each one's best algorithm; 0 if it was not timed */
} pl_choice;

/* What is worth keeping from one start to the next. It has no padding. */
typedef struct {
    uint64_t key; /* a digest of all that the rest depends on */
    /* Ranks that chose together have the same stamp, and only they agree on collectives. With 0, there are no
     * choices. */
    uint64_t stamp;
    uint32_t bars[PL_CUDA_CANDIDATES]; /* pl_bar_reason */
    uint32_t count;
    pl_choice choices[PL_MAX_TRIALS]; /* those that differ only in their rows are adjacent, and ascend */
} pl_choice_record;

typedef struct pl_choice_board {
    /* The worker writes these before it starts a candidate's work, and the coordinator watches them. */
    _Atomic uint32_t suspects; /* the candidates at work; 0 while only the baseline is */
    _Atomic uint32_t notes;    /* counts the times that `suspects` was set */
    atomic_bool loaded;        /* their code is on the card, so all that is left should be brief */
    atomic_bool wrong;         /* the worker is failing because their results differ from the baseline's */

    bool has_new_bars; /* which no file has yet */
    pl_choice_record record;
} pl_choice_board;

static inline uint32_t pl_barred_candidates(const pl_choice_record *r) {
    uint32_t set = 0;
    for (uint32_t c = 0; c < PL_CUDA_CANDIDATES; c++)
        if (r->bars[c] != PL_NOT_BARRED) set |= PL_CUDA_BIT(c);
    return set;
}

/* It follows a candidate's name. */
static inline const char *pl_bar_reason_text(pl_bar_reason reason) {
    return reason == PL_WAS_WRONG ? "gave wrong results" : reason == PL_CRASHED ? "crashed" : "hung";
}
