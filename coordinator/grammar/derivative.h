/* derivative.h: Brzozowski's derivative of a term by a byte is the term for what may follow that byte.
 * Matching is nothing else: a text is accepted if the derivative by all of its bytes matches the empty text.
 *     pl_byte_set same;
 *     pl_term rest = pl_derive(s, term, byte, PL_PRUNED, &same); */
#pragma once

#include "coordinator/grammar/store.h"

typedef enum {
    PL_UNPRUNED,
    /* Each part that cannot be finished becomes PL_NOTHING, provided that the term had no such parts. */
    PL_PRUNED,
} pl_pruning;

/* `same` gets bytes that have this very derivative, `byte` among them. */
pl_term pl_derive(pl_store *s, pl_term term, uint8_t byte, pl_pruning pruning, pl_byte_set *same);

/* Whether the term matches any text at all. If that is not known yet, it searches the term's derivatives for
 * one that can end, and notes the answer in the nodes. It is false if there is trouble. */
bool pl_is_live(pl_store *s, pl_term term);
