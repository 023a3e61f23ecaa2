/* concerns.h: finds the settings of this machine that would slow a planned node, or stop it only after it has
 * started. `plimsoll doctor` prints them. */
#pragma once

#include "coordinator/plan/planner.h"

/* A rank's GPU can raise two, and the others are raised at most once each. */
#define PL_MAX_CONCERNS (2 * PL_MAX_RANKS + 8)

typedef struct {
    char problem[320];
    const char *remedy;
} pl_concern;

typedef struct {
    uint32_t count;
    pl_concern items[PL_MAX_CONCERNS];
} pl_concerns;

void pl_find_concerns(const pl_planner *p, pl_concerns *list);
