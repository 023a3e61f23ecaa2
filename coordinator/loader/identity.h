/* identity.h: digests that tell checkpoints apart without reading their weights. They catch mistakes, and are
 * no guard against forgery. */
#pragma once

#include "coordinator/checkpoint/checkpoint.h"

/* A digest of each array's name, place and format. Copies agree, but so may two fine-tunes of one model. */
uint64_t pl_tensor_index_digest(const pl_tensor_index *index);
/* Sets `*identity` to a digest of the index and of config.json, if the checkpoint has one. */
bool pl_checkpoint_identify(const pl_source *source, const pl_tensor_index *index, uint64_t *identity,
                            pl_status *st);
