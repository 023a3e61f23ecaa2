/* suspects.h: the boards on which this host's GPU workers note the candidates that they are trying, and the
 * verdict when one of them fails meanwhile. The boards outlive the workers.
 *     pl_boards boards = {0};                          // one for all the starts of a node or a follower
 *     int fd = pl_boards_prepare(&boards, rank, st);   // goes to the worker with PL_RECALL
 *     pl_boards_judge(&boards, rank, policy, PL_CRASHED, &failure);
 *     pl_boards_free(&boards); */
#pragma once

#include "common/choice/board.h"
#include "common/step/batch.h"
#include "common/wire/shared.h"

typedef struct {
    struct {
        pl_shared memory;
        uint32_t notes, quiet_seconds; /* the board's count at the last tick, and for how long it has stood */
    } ranks[PL_MAX_RANKS];
} pl_boards;

/* Clears the notes of the rank's last worker. Returns a descriptor that stays the boards' own, or -1. */
int pl_boards_prepare(pl_boards *b, uint32_t rank, pl_status *st);
const pl_choice_record *pl_boards_record(const pl_boards *b,
                                         uint32_t rank); /* NULL if the rank has no board */
void pl_boards_free(pl_boards *b);

/* Call this once a second. It returns true if the worker has made a note since, which is progress. If a
 * candidate has been at work for too long, it fills `failure`. */
bool pl_boards_tick(pl_boards *b, uint32_t rank, uint32_t startup_seconds, pl_status *failure);

void pl_boards_excuse(pl_boards *b); /* starts every deadline anew */

/* If candidates were at work when the worker failed, this names them in `failure`. Unless the user asked for
 * them, it also bars them and changes the code to PL_BARRED. */
void pl_boards_judge(pl_boards *b, uint32_t rank, const pl_kernel_policy *policy, pl_bar_reason reason,
                     pl_status *failure);
