/* shard.h: which part of a model each rank holds: a range of its layers, and in each sublayer a range of
 * every axis. Any number of ranks works, and a rank may be left with none of an axis.
 * With no more ranks than KV heads, a rank takes whole KV heads with all of their query heads. With more,
 * each KV head is copied to several ranks, which divide its query heads. Recurrent heads go by whole
 * groups. Widths and the vocabulary are cut at multiples of 16. Every rank has the same columns of every
 * expert, so that the routing never leaves one idle. */
#pragma once

#include "common/model/model.h"

typedef struct {
    uint32_t first, count;
} pl_range;

static inline bool pl_range_has(pl_range range, uint32_t item) {
    return item >= range.first && item - range.first < range.count;
}

typedef struct {
    pl_range layers; /* besides the embedding and the head */
    pl_range ranges[PL_MAX_SUBLAYERS][PL_AXES];
    uint32_t vocab_stride; /* the same on every rank, since logits are gathered in equal parts */
} pl_shard;

static inline bool pl_shard_has_layer(const pl_shard *shard, uint32_t number) {
    return pl_is_outer_layer(number) || pl_range_has(shard->layers, number);
}

/* Fills shards[ranks]. Heads and widths follow shares[ranks], or are even when that is NULL. Unless `block`
 * is 0, widths are cut at its multiples, where that gives no rank over an eighth more than it would have had.
 */
void pl_shard_model(const pl_model *m, uint32_t ranks, const double *shares, uint32_t block,
                    pl_shard *shards);

/* [PL_AXES] */
static inline const pl_range *pl_shard_ranges(const pl_model *m, const pl_shard *shard,
                                              const pl_sublayer *s) {
    return shard->ranges[s - m->sublayers];
}

/* For reports, which show one figure for an axis: that of the first sublayer to have it. */
uint32_t pl_model_axis_size(const pl_model *m, pl_axis axis);
uint32_t pl_shard_axis_size(const pl_model *m, const pl_shard *shard, pl_axis axis);

/* Whether the two differ only in where their ranges start. */
bool pl_shards_are_same_size(const pl_shard *a, const pl_shard *b);
