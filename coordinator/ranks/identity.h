/* identity.h: tells checkpoints apart. These catch mistakes, and are no guard against forgery. */
#pragma once

#include "coordinator/checkpoint/checkpoint.h"

/* Of its configuration, and of where each array lies. Copies agree; so may two fine-tunes of one model. */
bool pl_checkpoint_identify(const pl_source *source, const pl_tensor_index *index, uint64_t *identity,
                            pl_status *st);

/* Of its files' sizes and times, which change whenever they are written. */
uint64_t pl_checkpoint_stamp(const pl_tensor_index *index);

uint64_t pl_digest(uint64_t key, const void *data, size_t bytes); /* at about the speed of memory */
