/* A shard's ranges of layers and of experts: the layout gives memory to those, and to no others. */
#include "common/layout/layout.h"
#include "tests/check.h"
#include "tests/random_model.h"

static pl_assignment whole_model(dice *d) {
    pl_assignment a = {.settings = {.model = random_model(d),
                                    .device = roll(d, 0, 1) ? PL_CPU : PL_CUDA,
                                    .dtype = PL_BF16,
                                    .kv_dtype = PL_BF16,
                                    .ranks = 1,
                                    .max_rows = 16,
                                    .max_spans = 4,
                                    .max_model_len = 16,
                                    .page_counts = {[PL_MAIN_POOL] = 8}},
                       .threads = 1};
    pl_shard_model(&a.settings.model, 1, NULL, 0, &a.shard);
    return a;
}

static size_t weights_and_kv(pl_assignment a, pl_range layers) {
    a.shard.layers = layers;
    pl_layout l;
    pl_lay_out(&a, NULL, &l);
    return l.weights_bytes + l.kv_bytes;
}

static void two_ranges_of_layers_make_the_whole(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 200; seed++) {
        dice d = {.seed = seed};
        const pl_assignment a = whole_model(&d);
        uint32_t layers = a.settings.model.layer_count, cut = roll(&d, 1, layers);
        size_t outer = weights_and_kv(a, (pl_range){0, 0});
        size_t first = weights_and_kv(a, (pl_range){0, cut}) - outer;
        size_t second = weights_and_kv(a, (pl_range){cut, layers - cut}) - outer;
        assert_true(first > 0);
        assert_int_equal(outer + first + second, weights_and_kv(a, a.shard.layers));
    }
}

static void a_stack_holds_only_the_shards_experts(void **state) {
    (void)state;
    uint32_t stacks = 0;
    for (uint64_t seed = 0; seed < 200; seed++) {
        pl_assignment a = whole_model(&(dice){.seed = seed});
        const pl_model *m = &a.settings.model;
        const pl_sublayer *s = pl_first_sublayer(m, PL_EXPERTS_SUBLAYER);
        if (!s) continue;
        pl_placed_weight all[PL_MAX_WEIGHTS], one[PL_MAX_WEIGHTS];
        pl_describe_weights(&a, 0, s, all);
        a.shard.ranges[s - m->sublayers][PL_EXPERTS_AXIS] = (pl_range){.first = 1, .count = 1};
        pl_describe_weights(&a, 0, s, one);
        for (uint32_t i = 0; i < s->weight_count; i++) {
            const pl_weight *w = &m->weights[s->first_weight + i];
            assert_int_equal(all[i].matrix.rows, one[i].matrix.rows * pl_stack_size(s, w));
            stacks += w->stacked;
        }
    }
    assert_true(stacks > 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(two_ranges_of_layers_make_the_whole),
                                       cmocka_unit_test(a_stack_holds_only_the_shards_experts)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
