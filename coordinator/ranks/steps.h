/* steps.h: runs steps on a group of ranks that is ready (ranks.h starts one). One thread at a time uses it.
 *     pl_batch *b = pl_ranks_free_batch(ranks);          // fill it, header included
 *     pl_ranks_submit(ranks);
 *     poll(pl_ranks_fd(ranks)); if (!pl_ranks_check(ranks, st)) fail_everything();
 *     for (const pl_batch *done; (done = pl_ranks_take_finished(ranks));) use(done->sampled); */
#pragma once

#include "common/base/status.h"
#include "common/layout/plan.h"

typedef struct pl_ranks pl_ranks;

const pl_plan *pl_ranks_plan(const pl_ranks *ranks); /* never changes once ready, so any thread may read it */

/* Room for a step within pl_batch_limit of the plan's settings; NULL while two steps are in flight. A step
 * is in flight from its submission until it is taken. Not submitting the batch is fine. */
pl_batch *pl_ranks_free_batch(pl_ranks *ranks);
void pl_ranks_submit(pl_ranks *ranks);

/* The oldest step in flight if it has finished, or NULL. Valid until the next pl_ranks_free_batch. */
const pl_batch *pl_ranks_take_finished(pl_ranks *ranks);

/* Readable when a step may have finished or a rank may have failed, and at least once a second. */
int pl_ranks_fd(const pl_ranks *ranks);
/* Makes the descriptor quiet again; call it before taking steps. False, for good, once a rank has failed. */
bool pl_ranks_check(pl_ranks *ranks, pl_status *st);

/* Whether, as of the last pl_ranks_check, the oldest step in flight has taken far longer than a sound one
 * could, though not yet so long that the ranks are given up. It is cheap. */
bool pl_ranks_step_is_overdue(const pl_ranks *ranks);
