/* reach.h: finds, from a term's shape, how many plain characters (plain.h) can come next whichever they are.
 */
#pragma once

#include "coordinator/grammar/workspace.h"

typedef struct {
    uint32_t characters; /* Every plain text of at most so many can come next. It may be PL_UNBOUNDED. */
    bool is_exact;       /* No longer one can. */
} pl_reach;

pl_reach pl_plain_reach(pl_workspace *w, pl_term term);
