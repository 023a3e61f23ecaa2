/* shard.h: which part of a model each rank holds. Any number of ranks works.
 * With no more ranks than KV heads, a rank takes whole groups of heads. With more, each KV head is copied to
 * several ranks, which divide its query heads. MLP columns and the vocabulary are cut at multiples of 16.
 * Each rank has the same columns of every expert, so that the routing never leaves one idle.
 * A rank may be left with none of any of these. */
#pragma once

#include "common/model/model.h"

typedef struct {
    uint32_t first, count;
} pl_range;

typedef struct {
    pl_range heads, kv_heads, mlp, expert, vocab;
    uint32_t vocab_stride; /* the same on every rank, since logits are gathered in equal parts */
} pl_shard;

/* Fills shards[ranks]. Heads and MLP columns follow shares[ranks], or are even when that is NULL. */
void pl_shard_model(const pl_model *m, uint32_t ranks, const double *shares, pl_shard *shards);
