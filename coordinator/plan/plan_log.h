/* plan_log.h: logs a plan that is about to be used. */
#pragma once

#include "coordinator/plan/planner.h"

void pl_plan_log_text(const pl_planner *p, const pl_plan *plan);

/* These warn of whatever differs from what the user asked for or would expect. */
void pl_plan_warn_of_ranks(const pl_planner *p, const pl_plan *plan);
void pl_plan_warn_of_client_limits(const pl_planner *p);
