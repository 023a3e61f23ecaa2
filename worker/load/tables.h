/* tables.h: fills the tables of quantised matrices whose groups are irregular (pl_matrix). */
#pragma once

#include "worker/worker.h"

/* Those that follow from the shard alone: padded heads, and groups of odd sizes. */
bool pl_tables_fill_regular(pl_worker *w);

/* Sorts the rank's inputs by group, so that nearly every chunk has one scale. `group_ids` is the
 * checkpoint's, with `count` int32 that the coordinator has checked, on the host or `landed`. A failure goes
 * to the worker's status. */
void pl_tables_fill_reordered(pl_worker *w, const pl_matrix *m, int linear, const void *group_ids,
                              uint32_t count, bool landed);
