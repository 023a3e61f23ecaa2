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

static void split_groups(const pl_model *m, uint32_t ranks, const double *shares, pl_shard *shards) {
    uint32_t group = m->heads / m->kv_heads;
    pl_range parts[PL_MAX_RANKS] = {0};
    apportion(m->kv_heads, ranks, shares, parts);
    for (uint32_t r = 0; r < ranks; r++) {
        shards[r].kv_heads = parts[r];
        shards[r].heads = (pl_range){parts[r].first * group, parts[r].count * group};
    }
}

static void split_within_groups(const pl_model *m, uint32_t ranks, const double *shares, pl_shard *shards) {
    uint32_t group = m->heads / m->kv_heads;
    pl_range teams[PL_MAX_RANKS] = {0};
    apportion(ranks, m->kv_heads, NULL, teams);
    for (uint32_t kv = 0; kv < m->kv_heads; kv++) {
        pl_range parts[PL_MAX_RANKS] = {0};
        apportion(group, teams[kv].count, shares ? shares + teams[kv].first : NULL, parts);
        for (uint32_t i = 0; i < teams[kv].count; i++) {
            pl_shard *shard = &shards[teams[kv].first + i];
            shard->heads = (pl_range){kv * group + parts[i].first, parts[i].count};
            shard->kv_heads = (pl_range){kv, parts[i].count > 0};
        }
    }
}

static pl_range clip(uint32_t first, uint32_t count, uint32_t end) {
    first = PL_MIN(first, end);
    return (pl_range){first, PL_MIN(count, end - first)};
}

void pl_shard_model(const pl_model *m, uint32_t ranks, const double *shares, pl_shard *shards) {
    PL_ASSERT(ranks >= 1 && ranks <= PL_MAX_RANKS);
    if (ranks <= m->kv_heads) {
        split_groups(m, ranks, shares, shards);
    } else {
        split_within_groups(m, ranks, shares, shards);
    }

    pl_range units[PL_MAX_RANKS] = {0}, expert_units[PL_MAX_RANKS] = {0};
    apportion((uint32_t)pl_ceil_div(m->mlp_width, CUT_UNIT), ranks, shares, units);
    apportion((uint32_t)pl_ceil_div(m->expert_width, CUT_UNIT), ranks, shares, expert_units);
    uint32_t vocab_stride = (uint32_t)pl_round_up(pl_ceil_div(m->vocab, ranks), CUT_UNIT);
    for (uint32_t r = 0; r < ranks; r++) {
        shards[r].mlp = clip(units[r].first * CUT_UNIT, units[r].count * CUT_UNIT, m->mlp_width);
        shards[r].expert =
            clip(expert_units[r].first * CUT_UNIT, expert_units[r].count * CUT_UNIT, m->expert_width);
        shards[r].vocab = clip(r * vocab_stride, vocab_stride, m->vocab);
        shards[r].vocab_stride = vocab_stride;
    }
}
