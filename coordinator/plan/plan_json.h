/* plan_json.h: describes a plan for programs, as `plan --json` prints it and a server reports it. gRPC's
 * GetMemory uses the same names. */
#pragma once

#include "common/base/buffer.h"
#include "coordinator/plan/planner.h"

/* Appends one object. `commit` is that of a model from the hub, and otherwise empty. */
void pl_plan_write_json(const pl_planner *p, const pl_plan *plan, const char *commit, pl_buffer *out);
