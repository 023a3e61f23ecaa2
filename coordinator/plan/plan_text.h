/* plan_text.h: describes a plan for people. */
#pragma once

#include "common/base/buffer.h"
#include "coordinator/plan/planner.h"

void pl_plan_write_text(const pl_planner *p, const pl_plan *plan, pl_buffer *out);

/* Fails as PL_NO_FIT, with what is short of memory and the first suggestion. */
bool pl_plan_fail_no_fit(const pl_planner *p, const pl_plan *plan, pl_status *st);
