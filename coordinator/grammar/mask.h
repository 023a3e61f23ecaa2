/* mask.h: finds the tokens that can follow a state, by walking the vocabulary's tries through the automaton.
 */
#pragma once

#include "coordinator/grammar/workspace.h"

/* The mask is worthless if the store has trouble afterwards. */
void pl_mask_of_state(pl_workspace *w, pl_state state, uint32_t *mask);
