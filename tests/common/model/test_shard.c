#include "common/model/shard.h"
#include "common/step/batch.h"
#include "tests/check.h"
#include "tests/random_model.h"

static void check_shards(const pl_model *m, uint32_t ranks, const pl_shard *shards) {
    uint32_t heads = 0, mlp = 0, vocab = 0, group = m->heads / m->kv_heads;
    for (const pl_shard *s = shards; s < shards + ranks; s++) {
        assert_int_equal(s->heads.first, heads);
        assert_int_equal(s->mlp.first, mlp);
        assert_int_equal(s->vocab.first, vocab);
        assert_true(s->mlp.count == 0 || s->mlp.first % 16 == 0);
        assert_int_equal(s->vocab_stride, shards[0].vocab_stride);
        heads += s->heads.count;
        mlp += s->mlp.count;
        vocab += s->vocab.count;
        /* The kernels' rule for a head's KV head gives the model's own. */
        for (uint32_t h = 0; h < s->heads.count; h++)
            assert_int_equal(s->kv_heads.first + h * s->kv_heads.count / s->heads.count,
                             (s->heads.first + h) / group);
    }
    assert_int_equal(heads, m->heads);
    assert_int_equal(mlp, m->mlp_width);
    assert_int_equal(vocab, m->vocab);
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
        pl_shard_model(&m, ranks, seed % 2 ? shares : NULL, shards);
        check_shards(&m, ranks, shards);

        uint32_t kv_heads = 0;
        for (uint32_t r = 0; r < ranks; r++) kv_heads += shards[r].kv_heads.count;
        if (ranks <= m.kv_heads) assert_int_equal(kv_heads, m.kv_heads); /* copied only where they must be */
    }
}

static void heads_need_not_divide(void **state) {
    (void)state;
    pl_model m = {.heads = 12, .kv_heads = 4, .mlp_width = 64, .vocab = 100};
    pl_shard shards[8];
    pl_shard_model(&m, 3, NULL, shards);
    for (uint32_t r = 0; r < 3; r++) assert_int_equal(shards[r].heads.count, r == 0 ? 6 : 3);
    pl_shard_model(&m, 8, NULL, shards);
    for (uint32_t r = 0; r < 8; r++) {
        assert_int_equal(shards[r].kv_heads.first, r / 2);
        assert_int_equal(shards[r].heads.count, r % 2 ? 1 : 2);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(shards_cover_any_model_once),
                                       cmocka_unit_test(heads_need_not_divide)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
