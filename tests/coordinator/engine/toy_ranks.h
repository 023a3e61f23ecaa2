/* toy_ranks.h: steps.h over the toy model. A step runs late, when the engine next looks, and only while the
 * test allows it. Any thread may call the functions here. */
#pragma once

#include "coordinator/ranks/steps.h"
#include "tests/coordinator/scheduler/toy_model.h"

pl_ranks *toy_ranks_create(const pl_settings *settings);
void toy_ranks_free(pl_ranks *ranks);

toy_model *toy_ranks_model(pl_ranks *ranks); /* change it only while no step is in flight */
pl_sampler toy_ranks_last_sampler(pl_ranks *ranks);

void toy_ranks_hold(pl_ranks *ranks, bool held); /* no step finishes while they are held */
void toy_ranks_fail(pl_ranks *ranks);
void toy_ranks_fail_after(pl_ranks *ranks, uint64_t steps); /* in the step that follows so many more */
void toy_ranks_poison(pl_ranks *ranks, int32_t token);      /* they fail in any step that runs this token */
void toy_ranks_revive(pl_ranks *ranks); /* with no KV and no steps, while the engine is paused */
void toy_ranks_run_late(pl_ranks *ranks, bool overdue); /* what pl_ranks_step_is_overdue says */
