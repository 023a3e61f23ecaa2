/* planning.h: gives a node its plan. It surveys the hardware, waits for the other hosts, reads the model's
 * files for as long as it may still fit, and measures what the GPUs have free. */
#pragma once

#include "coordinator/node/node.h"

/* Plans, and reads the model's configuration, headers and text files, but loads no weight. On this machine's
 * GPUs it starts the ranks, to measure what they leave free. It succeeds even if the model does not fit. With
 * PL_NEED_CONFIG it downloads only the configuration, and reads whichever other files are present. */
bool pl_node_plan(pl_node *n, pl_need need, pl_status *st);

/* Refuses a plan that does not fit. Otherwise it opens ranks for the plan, if none are open, and logs it. */
bool pl_node_adopt_plan(pl_node *n, pl_status *st);

/* Downloads and reads the model's files, and makes a plan that discards the weights, for pl_node_verify. */
bool pl_node_plan_to_discard(pl_node *n, pl_status *st);

/* Plans for a model that has no files, on this host alone and without measuring. */
bool pl_node_plan_without_files(pl_node *n, const pl_config *model, pl_status *st);
