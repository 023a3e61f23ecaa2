/* The layout that is carved is the one that was counted, and every buffer has its own room in it. */
#include <stdlib.h>
#include <sys/mman.h>

#include "common/base/size.h"
#include "common/layout/layout.h"
#include "tests/check.h"
#include "tests/random_model.h"

typedef struct {
    const char *first, *end;
} extent;

typedef struct {
    extent all[256];
    size_t count;
    bool gapless; /* as in an offload buffer; an arena leaves a gap after each */
} extents;

/* Buffers that are meant to be shared, such as a tied head or an offload buffer, have the same start. */
static void claim(extents *e, const void *start, size_t bytes, const void *block, size_t block_bytes) {
    if (bytes == 0) return;
    extent own = {start, (const char *)start + bytes};
    assert_true(own.first >= (const char *)block && own.end <= (const char *)block + block_bytes);
    assert_int_equal((uintptr_t)start % PL_ARENA_ALIGN, 0);
    for (const extent *other = e->all; other < e->all + e->count; other++) {
        if (other->first == own.first) return;
        size_t gap = e->gapless ? 0 : 1;
        assert_true(own.end + gap <= other->first || other->end + gap <= own.first);
    }
    assert_true(e->count < PL_COUNT(e->all));
    e->all[e->count++] = own;
}

static void check_buffers(const pl_assignment *a, const pl_blocks *blocks, const pl_layout *l) {
    const pl_shape *s = &l->shape;
    size_t rows = s->max_rows, value_bytes = pl_dtype_bytes(pl_activation_dtype(s));
    const pl_largest_sizes most = pl_largest_sizes_of(s);
    extents e = {0};
#define ON_DEVICE(start, bytes) claim(&e, start, bytes, blocks->device, l->total_bytes)
#define ON_HOST(start, bytes) claim(&e, start, bytes, l->offloaded, l->offloaded_bytes)
    ON_DEVICE(l->residual, rows * s->hidden * sizeof(float));
    if (l->exchange_bytes > 0) { /* the back end lends these two */
        assert_true(l->exchange_bytes >= 2 * rows * s->hidden * value_bytes && !l->normed && !l->delta);
    } else {
        ON_DEVICE(l->normed, rows * s->hidden * value_bytes);
        ON_DEVICE(l->delta, rows * s->hidden * value_bytes);
    }
    ON_DEVICE(l->query, rows * most.query_width * value_bytes);
    ON_DEVICE(l->mixed, rows * most.query_width * value_bytes);
    ON_DEVICE(l->expanded, rows * most.mlp_width * value_bytes);
    ON_DEVICE(l->routes, rows * most.experts_used * sizeof *l->routes);
    ON_DEVICE(l->logits, sizeof(float) * s->ranks * s->max_spans * s->vocab_stride);
    ON_DEVICE(l->scratch, pl_sizes_of(s->device)->scratch_bytes(s));
    ON_DEVICE(l->batch.pages[PL_MAIN_POOL],
              sizeof(uint32_t) * s->max_spans * pl_ceil_div(a->settings.max_model_len, PL_PAGE_TOKENS));
    ON_DEVICE(l->page_tokens, sizeof(int32_t) * a->settings.page_counts[PL_MAIN_POOL] * PL_PAGE_TOKENS);
    uint32_t kv_away = 0, weights_away = 0;
    for (const pl_placed_layer *layer = l->layers; layer < l->layers + l->layer_count; layer++) {
        /* Offloaded layers take turns in their buffers, so each is checked against the others' only on the
         * host. */
        extents own = {.gapless = true};
        for (const pl_placed_sublayer *sub = layer->sublayers; sub < layer->sublayers + layer->count; sub++) {
            const uint32_t *counts = a->settings.page_counts;
            uint32_t pages = counts[sub->sublayer->pool] ? counts[sub->sublayer->pool] : counts[PL_MAIN_POOL];
            size_t kv_bytes = sub->page_bytes * pages;
            claim(layer->kv_offloaded ? &own : &e, sub->kv.pages, kv_bytes, blocks->device, l->total_bytes);
            if (layer->kv_offloaded) ON_HOST(sub->host_kv, kv_bytes);
            for (const pl_placed_weight *p = sub->weights; p < sub->weights + sub->sublayer->weight_count;
                 p++) {
                size_t bytes = pl_matrix_bytes(s->device, &p->matrix);
                claim(layer->weights_offloaded ? &own : &e, p->matrix.data, bytes, blocks->device,
                      l->total_bytes);
                if (layer->weights_offloaded && p->leads) ON_HOST(p->host_matrix, bytes);
                if (p->vector) ON_DEVICE(p->vector, p->matrix.rows * sizeof(float));
                if (p->bias) ON_DEVICE(p->bias, p->matrix.rows * sizeof(float));
            }
        }
        for (const extent *x = own.all; x < own.all + own.count; x++)
            for (const extent *other = e.all; other < e.all + e.count; other++)
                assert_true(x->end < other->first || other->end < x->first);
        kv_away += layer->kv_offloaded;
        weights_away += layer->weights_offloaded;
    }
    assert_int_equal(kv_away, a->settings.offloaded_kv_layers);
    assert_int_equal(weights_away, a->settings.offloaded_weight_layers);
}

static pl_assignment random_assignment(dice *d) {
    pl_settings s = {.model = random_hybrid_model(d)};
    s.device = roll(d, 0, 1) ? PL_CPU : PL_CUDA;
    s.dtype = roll(d, s.device == PL_CPU ? PL_F32 : PL_F16, PL_BF16);
    s.kv_dtype = roll(d, 0, 1) ? PL_INT8 : s.dtype;
    s.ranks = roll(d, 1, 9);
    s.max_rows = roll(d, 1, 600);
    s.max_spans = roll(d, 1, PL_MIN(s.max_rows, 40U));
    s.max_model_len = roll(d, 2, s.model.max_positions);
    s.page_counts[PL_MAIN_POOL] = roll(d, 1, 300);
    for (uint32_t pool = 1; pool < s.model.pool_count; pool++)
        s.page_counts[pool] = roll(d, 0, s.page_counts[PL_MAIN_POOL] - 1);
    if (pl_model_has_state(&s.model)) s.page_counts[PL_STATE_POOL] = roll(d, 3, 20);
    if (s.device == PL_CUDA) {
        s.offloaded_kv_layers = roll(d, 0, s.model.layer_count);
        s.offloaded_weight_layers = roll(d, 0, s.model.layer_count);
    }
    pl_shard shards[PL_MAX_RANKS];
    pl_shard_model(&s.model, s.ranks, NULL, 0, shards);
    uint32_t rank = roll(d, 0, s.ranks - 1);
    return (pl_assignment){.settings = s, .rank = rank, .threads = roll(d, 1, 8), .shard = shards[rank]};
}

static void *map(size_t bytes, int protection) {
    void *block = mmap(NULL, bytes, protection, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    assert_ptr_not_equal(block, MAP_FAILED);
    return block;
}

static void carving_matches_counting(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 500; seed++) {
        pl_assignment a = random_assignment(&(dice){.seed = seed});
        pl_layout counted, carved;
        pl_lay_out(&a, NULL, &counted);
        size_t workspace_bytes = 0;
        for (size_t i = 0; i < PL_MAX_WORKSPACES; i++) workspace_bytes += counted.workspaces[i].bytes;
        assert_int_equal(workspace_bytes, counted.workspace_bytes);
        assert_int_equal(counted.weights_bytes + counted.kv_bytes + counted.state_bytes + workspace_bytes,
                         counted.total_bytes);

        /* As on a GPU, the device's block cannot be touched. */
        pl_blocks blocks = {map(counted.total_bytes, PROT_NONE),
                            map(counted.host_bytes, PROT_READ | PROT_WRITE)};
        pl_lay_out(&a, &blocks, &carved);
        assert_int_equal(carved.total_bytes, counted.total_bytes);
        assert_int_equal(carved.host_bytes, counted.host_bytes);
        check_buffers(&a, &blocks, &carved);
        pl_arena_forget(blocks.device, counted.total_bytes);
        pl_arena_forget(blocks.host, counted.host_bytes);
        munmap(blocks.device, counted.total_bytes);
        munmap(blocks.host, counted.host_bytes);
    }
}

static pl_assignment small_model_on_a_gpu(void) {
    pl_hparams h = pl_families[0].defaults;
    h.layers = 3;
    h.hidden = h.mlp_width = h.vocab = h.max_positions = 64;
    h.heads = 4;
    h.kv_heads = 2;
    h.head_size = 16;
    return (pl_assignment){.settings = {.model = model_of(h),
                                        .device = PL_CUDA,
                                        .dtype = PL_F16,
                                        .kv_dtype = PL_F16,
                                        .ranks = 1,
                                        .max_rows = 8,
                                        .max_spans = 2,
                                        .max_model_len = 64,
                                        .page_counts = {4}}};
}

static void sublayers_that_differ_keep_their_own_shapes(void **state) {
    (void)state;
    pl_assignment a = small_model_on_a_gpu();
    /* The first layer gets an attention of its own, with fewer and larger heads. */
    pl_model *m = &a.settings.model;
    pl_sublayer *own = &m->sublayers[m->sublayer_count];
    *own = m->sublayers[m->layers[0].sublayers[0]];
    own->sizes[PL_HEADS_AXIS] = own->sizes[PL_KV_HEADS_AXIS] = 1;
    own->attention.head_size = 128;
    m->layers[0].sublayers[0] = (uint8_t)m->sublayer_count++;
    pl_shard_model(m, 1, NULL, 0, &a.shard);

    const pl_shape s = pl_shape_of(&a);
    assert_int_equal(s.attention_shapes, 2);
    assert_int_equal(s.attention[0].head_stride, 128);
    assert_int_equal(s.attention[1].heads, 4);
    assert_int_equal(s.mlp_shapes, 1);
    assert_int_equal(pl_largest_sizes_of(&s).heads, 4);
    assert_int_equal(pl_largest_sizes_of(&s).query_width, 128);
    assert_int_equal(pl_sublayer_page_bytes(&s, own, pl_shard_ranges(m, &a.shard, own)),
                     sizeof(uint16_t) * 2 * PL_PAGE_TOKENS * 128);
}

static void one_dense_matrix_keeps_a_gpu_preparing_for_them(void **state) {
    (void)state;
    pl_assignment a = small_model_on_a_gpu();
    pl_model *m = &a.settings.model;
    pl_shard_model(m, 1, NULL, 0, &a.shard);
    assert_false(pl_shape_of(&a).all_layers_coded);
    a.settings.codings = pl_codings_for(m, PL_TO_INT4, false);
    assert_true(pl_shape_of(&a).all_layers_coded);
    memset(a.settings.codings.of[1], 0, sizeof a.settings.codings.of[1]);
    assert_false(pl_shape_of(&a).all_layers_coded);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(carving_matches_counting),
                                       cmocka_unit_test(sublayers_that_differ_keep_their_own_shapes),
                                       cmocka_unit_test(one_dense_matrix_keeps_a_gpu_preparing_for_them)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
