/* rows.h: adds rows to a model's tables. Each kind of sublayer has a function that lists its sizes and its
 * weights with these. */
#pragma once

#include "common/model/hparams.h"

/* The weights that are added next belong to it. */
pl_sublayer *pl_add_sublayer(pl_model *m, pl_layer *layer, pl_sublayer s);
/* These three return the weight's role. */
pl_role pl_add_weight(pl_model *m, pl_weight w);
pl_role pl_add_norm(const pl_hparams *h, pl_model *m, pl_role role);      /* of the model's own kind */
pl_role pl_add_post_norm(const pl_hparams *h, pl_model *m, pl_role role); /* or PL_NO_ROLE, if it has none */

/* Lets one tensor hold several of the latest sublayer's weights, which must be consecutive in the table. The
 * roles are in the tensor's order, and one that the sublayer lacks is passed over. */
#define PL_FUSE(m, fused_role, chunks, ...)                                                                  \
    pl_fuse(m, fused_role, chunks, (const pl_role[]){__VA_ARGS__, PL_NO_ROLE})
void pl_fuse(pl_model *m, pl_role fused_role, uint32_t chunks, const pl_role *roles);

uint32_t pl_add_rope(pl_model *m, const pl_rope *rope, uint32_t head_size);
uint32_t pl_add_pool(pl_model *m, pl_cache_pool pool);
