/* steps.h: the engine's view of the ranks: it runs steps on them once they are ready. One thread at a time
 * calls these.
 *     pl_batch *b = pl_ranks_free_batch(ranks);          // fill it, header included
 *     pl_ranks_submit(ranks);
 *     poll(pl_ranks_fd(ranks)); if (!pl_ranks_check(ranks, st)) fail_everything();
 *     for (const pl_batch *done; (done = pl_ranks_take_finished(ranks));) use(done->sampled);
 *     if ((b = pl_ranks_batch_to_mask(ranks))) { fill(&b->masks); pl_ranks_submit_masks(ranks); } */
#pragma once

#include "common/base/status.h"
#include "common/layout/plan.h"

typedef struct pl_ranks pl_ranks;

/* The plan never changes once the ranks are ready, so any thread may read it. */
const pl_plan *pl_ranks_plan(const pl_ranks *ranks);

/* Returns room for a step within pl_batch_limit of the plan's settings, or NULL while PL_STEPS_IN_FLIGHT
 * steps are in flight. A step is in flight from its submission until it is taken. The batch need not be
 * submitted. */
pl_batch *pl_ranks_free_batch(pl_ranks *ranks);
void pl_ranks_submit(pl_ranks *ranks);

/* The oldest step in flight if it waits for its masks, or NULL. Its layers are running, so there is about a
 * step's time to write them. Ask before every wait for the ranks, once steps have been taken and submitted,
 * since the step cannot finish without them. Time in which masks are owed does not count against the ranks,
 * and they can be stopped or given a command meanwhile. */
pl_batch *pl_ranks_batch_to_mask(pl_ranks *ranks);
void pl_ranks_submit_masks(pl_ranks *ranks);

/* The oldest step in flight if it has finished, or NULL. Valid until the next pl_ranks_free_batch. */
const pl_batch *pl_ranks_take_finished(pl_ranks *ranks);

/* Readable when a step may have finished or a rank may have failed, and at least once a second. */
int pl_ranks_fd(const pl_ranks *ranks);
/* Drains the descriptor. Call it before taking steps. Once a rank has failed, it always returns false. */
bool pl_ranks_check(pl_ranks *ranks, pl_status *st);

/* Whether, as of the last pl_ranks_check, the oldest step in flight has taken far longer than a sound one
 * could, though not yet so long that the ranks are given up. It is cheap. */
bool pl_ranks_step_is_overdue(const pl_ranks *ranks);
