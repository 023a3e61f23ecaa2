/* workspace.h: the inside of a pl_workspace: a deterministic automaton that is built as it is used. A state
 * is a term, and its row has its derivative by each byte. When anything is full, all of it is forgotten at
 * once, and matchers find their states again from what they hold themselves.
 *     pl_state state = pl_state_of(w, term);
 *     state = pl_next_state(w, state, byte);   // PL_DEAD_STATE if the byte cannot come */
#pragma once

#include "coordinator/grammar/matcher.h"
#include "coordinator/grammar/store.h"

typedef uint16_t pl_state;

#define PL_DEAD_STATE ((pl_state)0)
#define PL_UNKNOWN_STATE ((pl_state)UINT16_MAX) /* in a row, until that derivative is taken */

typedef enum { PL_UNASKED, PL_NO, PL_YES } pl_answer_memo;

typedef struct {
    uint64_t owner; /* its grammar's serial */
    pl_term term;
    uint16_t mask;       /* where its mask was kept, if `mask_states` agrees */
    uint8_t takes_plain; /* a pl_answer_memo, for reach.c */
    uint8_t loops_on_plain;
} pl_state_info;

struct pl_workspace {
    pl_store store;
    const pl_vocabulary *vocabulary;
    uint64_t epoch; /* It changes whenever the states are forgotten, and no two workspaces share one. */

    size_t bytes;
    uint32_t state_count, max_states; /* The second is a power of two. */
    pl_state (*rows)[256];
    pl_state_info *states;
    pl_state *state_slots; /* a hash table of twice as many */

    uint32_t *masks; /* [max_masks], which are reused in turn */
    pl_state *mask_states;
    uint32_t next_mask, max_masks;

    void *spare_matcher; /* of PL_MAX_MATCHER_BYTES */
};

void pl_workspace_forget(pl_workspace *w);

pl_state pl_state_of(pl_workspace *w, pl_term term);
/* Takes the derivative, and enters it in the row for every byte that shares it. */
pl_state pl_learn_next_state(pl_workspace *w, pl_state state, uint8_t byte);

static inline pl_state pl_next_state(pl_workspace *w, pl_state state, uint8_t byte) {
    pl_state next = w->rows[state][byte];
    return next != PL_UNKNOWN_STATE ? next : pl_learn_next_state(w, state, byte);
}
