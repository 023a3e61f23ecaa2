/* identity.h: tells checkpoints apart. These catch mistakes, and are no guard against forgery. */
#pragma once

#include "coordinator/checkpoint/checkpoint.h"

/* Of where each array lies, and of its form. Copies agree; so may two fine-tunes of one model. */
uint64_t pl_tensor_index_digest(const pl_tensor_index *index);
/* Of that, and of the configuration's file. */
bool pl_checkpoint_identify(const pl_source *source, const pl_tensor_index *index, uint64_t *identity,
                            pl_status *st);
