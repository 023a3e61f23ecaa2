/* loading.h: gives a node's ranks their weights, at first and after each failure, and sees that what they get
 * is what was checked. If the first load meets weights that are too large for a float16 that nobody asked
 * for, it changes the plan to bfloat16 and starts again. */
#pragma once

#include "coordinator/node/node.h"

bool pl_node_load(pl_node *n, pl_status *st);

/* Opens new ranks for the same plan, and loads them. It fails if the weights are not those of the first load.
 */
bool pl_node_reload(pl_node *n, pl_status *st);

/* Opens ranks for a plan that discards its weights, and streams them through. `report->flaws` is the
 * caller's, with room for each of the index's arrays. A flaw is no failure here, but the report's verdict. */
bool pl_node_verify(pl_node *n, pl_load_report *report, pl_status *st);
