/* suggest.h: looks for flags that make a model fit. Each suggestion is parsed and planned just as it would be
 * if the user appended it to the command line. Those that keep the context that was asked for come first. */
#pragma once

#include "coordinator/plan/planner.h"

typedef struct {
    /* Fills `config` as the command line would with these words appended. It may borrow strings from them. */
    bool (*parse)(const void *context, int count, char **words, pl_planner_config *config, pl_status *st);
    const void *context;
} pl_flag_parser;

/* Fills the suggestions of a plan that does not fit. */
void pl_suggest(const pl_planner *planner, const pl_flag_parser *parser, pl_plan *plan);
