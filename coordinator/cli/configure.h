/* configure.h: turns the options into each part's own settings. Only this file knows what each command wants
 * of the planner and the node, neither of which sees the options. The settings borrow from `o`. */
#pragma once

#include "coordinator/node/benchmark.h"
#include "coordinator/node/join.h"
#include "coordinator/node/serve.h"
#include "coordinator/options/options.h"

/* These fail only if the flags or Slurm's variables leave it unclear which of a node's hosts this one is. */
bool pl_configure_membership(const pl_options *o, pl_membership *membership, pl_status *st);
bool pl_configure_planner(const pl_options *o, pl_planner_config *config, pl_status *st);
bool pl_configure_serve(const pl_options *o, pl_serve_config *config, pl_status *st);
bool pl_configure_join(const pl_options *o, pl_join_config *config, pl_status *st);

pl_api_config pl_configure_api(const pl_options *o);
pl_benchmark_config pl_configure_benchmark(const pl_options *o);

/* Configures a node, and creates it. */
pl_node *pl_create_configured_node(const pl_options *o, pl_status *st);
