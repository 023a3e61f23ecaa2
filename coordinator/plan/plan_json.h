/* plan_json.h: describes a plan for programs, as `plan --json` prints it. It makes a tree, because a server
 * keeps the description and adds its statistics to each copy. gRPC's GetMemory uses the same names. */
#pragma once

#include <jansson.h>

#include "coordinator/plan/planner.h"

/* `commit` is that of a model from the hub, and otherwise empty. NULL if memory runs out. */
json_t *pl_plan_describe(const pl_planner *p, const pl_plan *plan, const char *commit);
