#include "common/model/shard.h"
#include "common/step/batch.h"
#include "tests/check.h"
#include "tests/random_model.h"

static void check_sublayer(const pl_model *m, const pl_sublayer *s, uint32_t ranks, const pl_shard *shards) {
    static const pl_axis divided[] = {PL_HEADS_AXIS, PL_WIDTH_AXIS, PL_VOCAB_AXIS, PL_POSITIONS_AXIS};
    uint32_t covered[PL_AXES] = {0}, kv_heads = 0;
    for (const pl_shard *shard = shards; shard < shards + ranks; shard++) {
        const pl_range *own = pl_shard_ranges(m, shard, s);
        for (size_t i = 0; i < PL_COUNT(divided); i++) {
            if (own[divided[i]].count > 0) assert_int_equal(own[divided[i]].first, covered[divided[i]]);
            covered[divided[i]] += own[divided[i]].count;
        }
        assert_true(own[PL_WIDTH_AXIS].count == 0 || own[PL_WIDTH_AXIS].first % 16 == 0);
        assert_int_equal(own[PL_EXPERTS_AXIS].count, s->sizes[PL_EXPERTS_AXIS]);
        assert_int_equal(shard->layers.count, m->layer_count);
        assert_int_equal(shard->vocab_stride, shards[0].vocab_stride);
        /* The kernels' rule for a head's KV head gives the model's own. */
        pl_range heads = own[PL_HEADS_AXIS], kv = own[PL_KV_HEADS_AXIS];
        for (uint32_t h = 0; h < heads.count; h++)
            assert_int_equal(kv.first + h * kv.count / heads.count,
                             (heads.first + h) * s->sizes[PL_KV_HEADS_AXIS] / s->sizes[PL_HEADS_AXIS]);
        kv_heads += kv.count;
    }
    for (size_t i = 0; i < PL_COUNT(divided); i++)
        assert_int_equal(covered[divided[i]], s->sizes[divided[i]]);
    /* KV heads are copied only where they must be. */
    if (ranks <= s->sizes[PL_KV_HEADS_AXIS]) assert_int_equal(kv_heads, s->sizes[PL_KV_HEADS_AXIS]);
}

static void shards_cover_any_model_once(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 2000; seed++) {
        dice d = {.seed = seed};
        pl_model m = random_model(&d);
        uint32_t ranks = roll(&d, 1, seed % 4 ? 9 : PL_MAX_RANKS);
        double shares[PL_MAX_RANKS];
        for (uint32_t r = 0; r < ranks; r++) shares[r] = roll(&d, 1, 100);
        pl_shard shards[PL_MAX_RANKS];
        pl_shard_model(&m, ranks, seed % 2 ? shares : NULL, seed % 3 ? 0 : 32, shards);
        for (uint32_t i = 0; i < m.sublayer_count; i++) check_sublayer(&m, &m.sublayers[i], ranks, shards);
    }
}

static void heads_need_not_divide(void **state) {
    (void)state;
    const pl_model m =
        model_of((pl_hparams){.layers = 1, .heads = 12, .kv_heads = 4, .mlp_width = 64, .vocab = 100});
    const pl_sublayer *attention = pl_first_sublayer(&m, PL_ATTENTION_SUBLAYER);
    pl_shard shards[8];
    pl_shard_model(&m, 3, NULL, 0, shards);
    for (uint32_t r = 0; r < 3; r++)
        assert_int_equal(pl_shard_ranges(&m, &shards[r], attention)[PL_HEADS_AXIS].count, r == 0 ? 6 : 3);
    pl_shard_model(&m, 8, NULL, 0, shards);
    for (uint32_t r = 0; r < 8; r++) {
        const pl_range *own = pl_shard_ranges(&m, &shards[r], attention);
        assert_int_equal(own[PL_KV_HEADS_AXIS].first, r / 2);
        assert_int_equal(own[PL_HEADS_AXIS].count, r % 2 ? 1 : 2);
    }
}

static void expect_widths(uint32_t width, uint32_t ranks, uint32_t first, uint32_t last) {
    const pl_model m =
        model_of((pl_hparams){.layers = 1, .heads = 8, .kv_heads = 8, .mlp_width = width, .vocab = 100});
    const pl_sublayer *mlp = pl_first_sublayer(&m, PL_MLP_SUBLAYER);
    pl_shard shards[8];
    pl_shard_model(&m, ranks, NULL, 128, shards);
    assert_int_equal(pl_shard_ranges(&m, &shards[0], mlp)[PL_WIDTH_AXIS].count, first);
    assert_int_equal(pl_shard_ranges(&m, &shards[ranks - 1], mlp)[PL_WIDTH_AXIS].count, last);
}

static void widths_are_cut_at_blocks_unless_that_is_too_uneven(void **state) {
    (void)state;
    expect_widths(18944, 8, 19 * 128, 18 * 128);
    expect_widths(14336, 3, 38 * 128, 37 * 128);
    expect_widths(768, 4, 192, 192);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(shards_cover_any_model_once),
                                       cmocka_unit_test(heads_need_not_divide),
                                       cmocka_unit_test(widths_are_cut_at_blocks_unless_that_is_too_uneven)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
