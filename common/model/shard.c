#include "common/model/shard.h"

#include "common/base/size.h"
#include "common/step/batch.h"

enum { CUT_UNIT = 16 };

/* Gives each item in turn to the part that would then be least loaded for its share, which makes the most
 * loaded part as light as it can be. The earlier part wins a tie. */
static void apportion(uint32_t items, uint32_t parts, const double *shares, pl_range *out) {
    double total = 0;
    for (uint32_t p = 0; p < parts; p++) total += shares ? shares[p] : 1;
    uint32_t given = 0;
    for (uint32_t p = 0; p < parts; p++) {
        out[p].count = (uint32_t)(items * (shares ? shares[p] : 1) / total);
        given += out[p].count;
    }
    for (; given < items; given++) {
        uint32_t best = 0;
        for (uint32_t p = 1; p < parts; p++)
            if ((out[p].count + 1) * (shares ? shares[best] : 1) <
                (out[best].count + 1) * (shares ? shares[p] : 1))
                best = p;
        out[best].count++;
    }
    for (uint32_t p = 0, first = 0; p < parts; first += out[p++].count) out[p].first = first;
}

/* One sublayer's ranges on every rank. */
typedef struct {
    const uint32_t *sizes; /* [PL_AXES] */
    uint32_t sublayer, ranks, block;
    bool tiled; /* its recurrent heads are */
    const double *shares;
    pl_shard *shards;
} division;

static pl_range *range_of(const division *d, uint32_t rank, pl_axis axis) {
    return &d->shards[rank].ranges[d->sublayer][axis];
}

/* A rank takes whole groups, with all of their heads. */
static void split_groups(const division *d, pl_axis groups, pl_axis heads) {
    uint32_t members = d->sizes[heads] / d->sizes[groups];
    pl_range parts[PL_MAX_RANKS] = {0};
    apportion(d->sizes[groups], d->ranks, d->shares, parts);
    for (uint32_t r = 0; r < d->ranks; r++) {
        *range_of(d, r, groups) = parts[r];
        *range_of(d, r, heads) = (pl_range){parts[r].first * members, parts[r].count * members};
    }
}

/* A group's heads lie apart, and a quantised matrix's columns cannot be gathered. So a rank takes
 * neighbouring heads, and the queries and keys of every group. */
static void split_tiled_heads(const division *d) {
    pl_range parts[PL_MAX_RANKS] = {0};
    apportion(d->sizes[PL_RECURRENT_HEADS_AXIS], d->ranks, d->shares, parts);
    for (uint32_t r = 0; r < d->ranks; r++) {
        *range_of(d, r, PL_RECURRENT_HEADS_AXIS) = parts[r];
        range_of(d, r, PL_GROUPS_AXIS)->count = parts[r].count > 0 ? d->sizes[PL_GROUPS_AXIS] : 0;
    }
}

static void split_query_heads(const division *d) {
    uint32_t kv_heads = d->sizes[PL_KV_HEADS_AXIS], queries = d->sizes[PL_HEADS_AXIS] / kv_heads;
    pl_range holders[PL_MAX_RANKS] = {0}; /* the ranks that have each KV head */
    apportion(d->ranks, kv_heads, NULL, holders);
    for (uint32_t kv = 0; kv < kv_heads; kv++) {
        pl_range parts[PL_MAX_RANKS] = {0};
        apportion(queries, holders[kv].count, d->shares ? d->shares + holders[kv].first : NULL, parts);
        for (uint32_t i = 0; i < holders[kv].count; i++) {
            uint32_t rank = holders[kv].first + i;
            *range_of(d, rank, PL_HEADS_AXIS) = (pl_range){kv * queries + parts[i].first, parts[i].count};
            *range_of(d, rank, PL_KV_HEADS_AXIS) = (pl_range){kv, parts[i].count > 0};
        }
    }
}

static pl_range clip(uint32_t first, uint32_t count, uint32_t end) {
    first = PL_MIN(first, end);
    return (pl_range){first, PL_MIN(count, end - first)};
}

static void cut_width(const division *d, uint32_t unit, pl_range *parts) {
    uint32_t width = d->sizes[PL_WIDTH_AXIS];
    apportion((uint32_t)pl_ceil_div(width, unit), d->ranks, d->shares, parts);
    for (uint32_t r = 0; r < d->ranks; r++)
        parts[r] = clip(parts[r].first * unit, parts[r].count * unit, width);
}

static void split_width(const division *d) {
    pl_range fine[PL_MAX_RANKS] = {0}, blocks[PL_MAX_RANKS] = {0};
    cut_width(d, CUT_UNIT, fine);
    bool in_blocks = d->block > 0;
    if (in_blocks) cut_width(d, d->block, blocks);
    for (uint32_t r = 0; r < d->ranks; r++) in_blocks &= blocks[r].count <= fine[r].count + fine[r].count / 8;
    for (uint32_t r = 0; r < d->ranks; r++) *range_of(d, r, PL_WIDTH_AXIS) = in_blocks ? blocks[r] : fine[r];
}

static void divide_sublayer(const division *d) {
    const uint32_t *sizes = d->sizes;
    if (sizes[PL_KV_HEADS_AXIS] >= d->ranks) {
        split_groups(d, PL_KV_HEADS_AXIS, PL_HEADS_AXIS);
    } else if (sizes[PL_KV_HEADS_AXIS] > 0) {
        split_query_heads(d);
    }
    if (d->tiled) {
        split_tiled_heads(d);
    } else if (sizes[PL_GROUPS_AXIS] > 0) {
        split_groups(d, PL_GROUPS_AXIS, PL_RECURRENT_HEADS_AXIS);
    }

    split_width(d);
    for (uint32_t r = 0; r < d->ranks; r++) {
        uint32_t stride = d->shards[r].vocab_stride;
        *range_of(d, r, PL_VOCAB_AXIS) = clip(r * stride, stride, sizes[PL_VOCAB_AXIS]);
        range_of(d, r, PL_NO_AXIS)->count = sizes[PL_NO_AXIS];
        range_of(d, r, PL_EXPERTS_AXIS)->count = sizes[PL_EXPERTS_AXIS];
    }
    /* The ranks' embeddings are summed, so only one of them adds the positions'. */
    range_of(d, 0, PL_POSITIONS_AXIS)->count = sizes[PL_POSITIONS_AXIS];
}

void pl_shard_model(const pl_model *m, uint32_t ranks, const double *shares, uint32_t block,
                    pl_shard *shards) {
    PL_ASSERT(ranks >= 1 && ranks <= PL_MAX_RANKS);
    uint32_t vocab_stride = (uint32_t)pl_round_up(pl_ceil_div(m->vocab, ranks), CUT_UNIT);
    for (uint32_t r = 0; r < ranks; r++)
        shards[r] = (pl_shard){.layers = {0, m->layer_count}, .vocab_stride = vocab_stride};
    for (uint32_t i = 0; i < m->sublayer_count; i++)
        divide_sublayer(&(division){.sizes = m->sublayers[i].sizes,
                                    .sublayer = i,
                                    .ranks = ranks,
                                    .block = block,
                                    .tiled = m->sublayers[i].kind == PL_RECURRENT_SUBLAYER &&
                                             m->sublayers[i].recurrent.tiled,
                                    .shares = shares,
                                    .shards = shards});
}

static uint32_t first_with_axis(const pl_model *m, pl_axis axis) {
    for (uint32_t i = 0; i < m->sublayer_count; i++)
        if (m->sublayers[i].sizes[axis] > 0) return i;
    return 0;
}

uint32_t pl_model_axis_size(const pl_model *m, pl_axis axis) {
    return m->sublayers[first_with_axis(m, axis)].sizes[axis];
}

uint32_t pl_shard_axis_size(const pl_model *m, const pl_shard *shard, pl_axis axis) {
    return shard->ranges[first_with_axis(m, axis)][axis].count;
}

bool pl_shards_are_same_size(const pl_shard *a, const pl_shard *b) {
    for (uint32_t i = 0; i < PL_MAX_SUBLAYERS; i++)
        for (pl_axis axis = 0; axis < PL_AXES; axis++)
            if (a->ranges[i][axis].count != b->ranges[i][axis].count) return false;
    /* Other layers may be of other kinds. */
    return a->layers.first == b->layers.first && a->layers.count == b->layers.count;
}
