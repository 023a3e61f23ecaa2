/* The table of a step's arrays: what is carved, listed, packed and unpacked must be the same arrays. */
#include <stdlib.h>
#include <string.h>

#include "common/base/random.h"
#include "common/step/slot.h"
#include "tests/check.h"

enum { VOCAB = 100 };

typedef struct {
    void *block;
    size_t bytes;
    pl_step_slot slot;
} test_slot;

static test_slot new_slot(pl_batch_size limit) {
    test_slot s;
    s.bytes = pl_step_slot_carve(limit, VOCAB, NULL, &s.slot);
    s.block = aligned_alloc(PL_ARENA_ALIGN, s.bytes);
    assert_non_null(s.block);
    memset(s.block, 0, s.bytes);
    pl_step_slot_carve(limit, VOCAB, s.block, &s.slot);
    return s;
}

static void free_slot(test_slot *s) {
    pl_arena_forget(s->block, s->bytes);
    free(s->block);
}

static void fill_at_random(pl_random *r, pl_batch *b, pl_batch_size limit) {
    b->header.count = (pl_batch_size){.pools = limit.pools,
                                      .rows = 1 + pl_random_below(r, limit.rows),
                                      .spans = 1 + pl_random_below(r, limit.spans),
                                      .pages = 1 + pl_random_below(r, limit.pages),
                                      .samplers = pl_random_below(r, limit.samplers + 1),
                                      .biases = pl_random_below(r, limit.biases + 1),
                                      .targets = pl_random_below(r, limit.targets + 1)};
    const pl_batch_arrays inputs = pl_batch_list(b, &limit, PL_BATCH_INPUTS);
    for (uint32_t i = 0; i < inputs.count; i++)
        for (size_t at = 0; at < inputs.of[i].bytes; at++)
            ((uint8_t *)inputs.of[i].data)[at] = (uint8_t)pl_random_next(r);
    for (uint32_t i = 0; i < b->header.count.samplers; i++)
        b->samplers[i].mask = pl_random_below(r, 2) ? ++b->header.masks : 0;
}

/* This names the arrays itself, so that a row missing from the table shows. */
static void assert_same_inputs(const pl_batch *a, const pl_batch *b) {
    const pl_batch_size *count = &a->header.count;
    assert_memory_equal(&a->header, &b->header, sizeof a->header);
    for (uint32_t pool = 0; pool < count->pools; pool++) {
        assert_memory_equal(a->rows[pool], b->rows[pool], count->rows * sizeof(pl_row));
        assert_memory_equal(a->pages[pool], b->pages[pool], count->pages * sizeof(uint32_t));
    }
    assert_memory_equal(a->spans, b->spans, count->spans * sizeof(pl_span));
    assert_memory_equal(a->samplers, b->samplers, count->samplers * sizeof(pl_sampler));
    assert_memory_equal(a->biases, b->biases, count->biases * sizeof(pl_bias));
    assert_memory_equal(a->targets, b->targets, count->targets * sizeof(pl_target));
}

static void a_step_survives_packing(void **state) {
    (void)state;
    for (uint64_t seed = 0; seed < 60; seed++) {
        pl_random r = {.key = seed};
        uint32_t spans = 1 + pl_random_below(&r, 8), rows = spans + pl_random_below(&r, 40);
        const pl_batch_size limit =
            pl_batch_limit(rows, spans, 1 + pl_random_below(&r, 200), 1 + seed % PL_MAX_POOLS);
        test_slot sent = new_slot(limit), received = new_slot(limit);
        fill_at_random(&r, &sent.slot.batch, limit);
        pl_buffer packed = {0};
        pl_step_pack(&sent.slot.batch, &packed);

        assert_true(pl_step_unpack(limit, packed.data, packed.size, &received.slot.batch));
        assert_same_inputs(&sent.slot.batch, &received.slot.batch);
        assert_false(pl_step_unpack(limit, packed.data, packed.size - 1, &received.slot.batch));
        pl_batch_size smaller = limit;
        smaller.pages = sent.slot.batch.header.count.pages - 1;
        assert_false(pl_step_unpack(smaller, packed.data, packed.size, &received.slot.batch));

        pl_buffer_free(&packed);
        free_slot(&sent);
        free_slot(&received);
    }
}

static bool survives_packing(pl_batch_size limit, const pl_batch *b) {
    test_slot received = new_slot(limit);
    pl_buffer packed = {0};
    pl_step_pack(b, &packed);
    bool survives = pl_step_unpack(limit, packed.data, packed.size, &received.slot.batch);
    pl_buffer_free(&packed);
    free_slot(&received);
    return survives;
}

static void a_step_must_count_its_masks_rightly(void **state) {
    (void)state;
    const pl_batch_size limit = pl_batch_limit(8, 2, 64, 1);
    test_slot s = new_slot(limit);
    pl_batch *b = &s.slot.batch;
    b->header = (pl_batch_header){.count = {.pools = 1, .samplers = 2}, .masks = 1};
    b->samplers[1].mask = 1;
    assert_true(survives_packing(limit, b));
    b->header.masks = 3; /* there would be no room for them */
    assert_false(survives_packing(limit, b));
    b->header.masks = 1;
    b->samplers[1].mask = 2;
    assert_false(survives_packing(limit, b));
    free_slot(&s);
}

static void only_the_masks_in_force_cross_a_link(void **state) {
    (void)state;
    enum { MASKS = 3, WORDS = 4 };
    const pl_batch_size limit = pl_batch_limit(8, MASKS, 64, 1);
    test_slot sent = new_slot(limit), received = new_slot(limit);
    pl_masks *from = &sent.slot.batch.masks, *to = &received.slot.batch.masks;
    assert_int_equal(from->mask_words, WORDS);
    for (uint32_t i = 0; i < MASKS * WORDS; i++) from->words[i] = i + 1;
    from->in_force[0] = from->in_force[2] = to->in_force[1] = 1;
    pl_buffer packed = {0};
    pl_masks_pack(from, MASKS, &packed);
    assert_int_equal(packed.size, (MASKS + 2 * WORDS) * sizeof(uint32_t));

    assert_true(pl_masks_unpack(packed.data, packed.size, MASKS, to));
    assert_memory_equal(to->in_force, from->in_force, MASKS * sizeof(uint32_t));
    for (uint32_t i = 0; i < MASKS * WORDS; i++) assert_int_equal(to->words[i], i / WORDS == 1 ? 0 : i + 1);
    for (size_t bytes = 0; bytes < packed.size; bytes++)
        assert_false(pl_masks_unpack(packed.data, bytes, MASKS, to));
    assert_false(pl_masks_unpack(packed.data, packed.size, MASKS - 1, to));
    pl_buffer_free(&packed);
    free_slot(&sent);
    free_slot(&received);
}

static void a_sampler_inside_a_span_keeps_the_inner_rows(void **state) {
    (void)state;
    test_slot s = new_slot(pl_batch_limit(8, 2, 64, 1));
    pl_batch *b = &s.slot.batch;
    b->spans[0] = (pl_span){.first_row = 0, .row_count = 4, .first_position = 20};
    b->samplers[0] = (pl_sampler){.row = 3};
    b->header.count = (pl_batch_size){.rows = 4, .spans = 1, .samplers = 1};
    pl_batch_summarise(b);
    assert_false(b->header.reads_inner_rows);
    assert_int_equal(b->header.longest_context, 24);

    b->samplers[1] = b->samplers[0];
    b->samplers[0].row = 2;
    b->header.count.samplers = 2;
    pl_batch_summarise(b);
    assert_true(b->header.reads_inner_rows);
    free_slot(&s);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_step_survives_packing),
                                       cmocka_unit_test(a_step_must_count_its_masks_rightly),
                                       cmocka_unit_test(only_the_masks_in_force_cross_a_link),
                                       cmocka_unit_test(a_sampler_inside_a_span_keeps_the_inner_rows)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
