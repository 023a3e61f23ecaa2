/* effort.h: how hard a request asks the model to reason, in the words of OpenAI's reasoning_effort. */
#pragma once

#include "common/base/slice.h"

typedef enum {
    PL_EFFORT_UNSET,
    PL_EFFORT_NONE,
    PL_EFFORT_MINIMAL,
    PL_EFFORT_LOW,
    PL_EFFORT_MEDIUM,
    PL_EFFORT_HIGH,
    PL_EFFORT_XHIGH,
    PL_EFFORT_MAX,
    PL_EFFORT_COUNT,
} pl_effort;

static inline const char *pl_effort_name(pl_effort effort) {
    static const char *const names[PL_EFFORT_COUNT] = {"",       "none", "minimal", "low",
                                                       "medium", "high", "xhigh",   "max"};
    return names[effort];
}

/* Any other word is PL_EFFORT_UNSET. */
static inline pl_effort pl_effort_named(pl_slice word) {
    for (pl_effort effort = PL_EFFORT_NONE; effort < PL_EFFORT_COUNT; effort++)
        if (pl_slice_is(word, pl_effort_name(effort))) return effort;
    return PL_EFFORT_UNSET;
}
