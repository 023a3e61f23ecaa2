/* loading.h: gives a node's ranks their weights, at first and after each failure, and ensures that what they
 * get is what was checked. If the planner chose float16 and the first load meets weights that are too large
 * for it, the plan changes to bfloat16 and the load starts again. */
#pragma once

#include "coordinator/node/node.h"

/* Loads the ranks that pl_node_adopt_plan opened. */
bool pl_node_load(pl_node *n, pl_status *st);

/* Opens and loads new ranks for the same plan. It fails if the weights differ from the first load's. */
bool pl_node_reload(pl_node *n, pl_status *st);

/* Opens ranks for a plan that discards its weights, and streams them through. `report->flaws` is the
 * caller's, with room for each of the index's arrays. A flaw does not fail this call. It goes into the
 * report's verdict. */
bool pl_node_verify(pl_node *n, pl_load_report *report, pl_status *st);
