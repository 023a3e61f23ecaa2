/* tables.h: fills the tables that no checkpoint holds: the rotary frequencies, and those of quantised
 * matrices whose columns' groups follow no arithmetic (weights.h). A failure is left in the worker's status.
 */
#pragma once

#include "worker/state.h"

bool pl_tables_fill_frequencies(pl_worker *w);

/* For every matrix whose groups are in order, but broken up by padding or of an odd size. */
bool pl_tables_fill_regular(pl_worker *w);

/* For a matrix in act-order, it sorts the rank's columns by group, so that nearly every run of them has one
 * scale. `group_ids` has one for each of the weight's
 * columns, which the coordinator has checked. It is in the block if it has `landed`. */
void pl_tables_fill_reordered(pl_worker *w, const pl_weight *weight, const pl_placed_sublayer *sublayer,
                              const pl_matrix *m, const void *group_ids, bool landed);
