/* test_ring.c: every way of dividing a product fits the card, and leaves the kernel nothing undone. */
#include "common/base/random.h"
#include "common/base/size.h"
#include "kernels/cuda/ring.h"
#include "tests/check.h"

static const pl_ring_card cards[] = {
    {.capability = 75, .multiprocessors = 40, .shared_bytes = 64 * PL_KIB},
    {.capability = 80, .multiprocessors = 108, .shared_bytes = 163 * PL_KIB},
    {.capability = 89, .multiprocessors = 58, .shared_bytes = 99 * PL_KIB},
    {.capability = 90, .multiprocessors = 132, .shared_bytes = 227 * PL_KIB},
};
static const pl_ring_card *const h100 = &cards[3];

typedef struct {
    uint32_t columns, input_bytes, weight_bytes;
} format;

/* Dense, 4 bits, 5 bits, which take the most room, and fp8 by fp8. */
static const format formats[] = {{64, 2, 4096}, {128, 2, 3072}, {128, 2, 4096}, {128, 1, 4608}};

static pl_ring_work work_of(const format *f, uint32_t rows, uint32_t outputs, uint32_t depth) {
    uint32_t tile_rows = rows <= PL_RING_FEW_ROWS ? PL_RING_FEW_ROWS : PL_RING_MANY_ROWS;
    return (pl_ring_work){.tile_rows = tile_rows,
                          .rows = PL_MIN(rows, tile_rows),
                          .tiles = (uint32_t)pl_ceil_div(rows, tile_rows),
                          .outputs = outputs,
                          .stages = (uint32_t)pl_ceil_div(depth, f->columns),
                          .weight_bytes = f->weight_bytes,
                          .input_row_bytes = f->columns * f->input_bytes,
                          .scales_inputs = f->input_bytes == 1,
                          .most_warps = PL_RING_WARPS,
                          .most_splits = 8,
                          .room_bytes = 32 * PL_MIB,
                          .counters = 256};
}

static uint32_t up_to_power(pl_random *r, uint32_t most_bits) {
    return 1 + pl_random_below(r, 1U << pl_random_below(r, most_bits + 1));
}

static void any_product_fits_any_card(void **state) {
    (void)state;
    pl_random r = {.key = 1};
    uint32_t split = 0, teamed = 0, wide = 0;
    for (int turn = 0; turn < 100000; turn++) {
        const pl_ring_card *card = &cards[pl_random_below(&r, PL_COUNT(cards))];
        const format *f = &formats[pl_random_below(&r, PL_COUNT(formats))];
        uint32_t rows = up_to_power(&r, 10), outputs = 16 * up_to_power(&r, 13),
                 depth = 16 * up_to_power(&r, 12);
        pl_ring_work w = work_of(f, rows, outputs, depth);
        w.room_bytes = 64 * PL_KIB << pl_random_below(&r, 10);
        w.most_warps = 1 + pl_random_below(&r, PL_RING_WARPS);
        const pl_ring_geometry g = pl_ring_divide(card, &w);

        size_t sums_bytes = sizeof(float) * g.sum_rows * (g.team_warps * PL_RING_OUTPUTS + PL_RING_PADDING);
        assert_in_range(g.teams * g.team_warps, 1, PL_RING_WARPS);
        assert_in_range(g.shared_bytes, g.teams * PL_MAX(sums_bytes, (size_t)g.slots * g.slot_bytes),
                        card->shared_bytes);
        assert_true(g.output_blocks * g.team_warps * PL_RING_OUTPUTS >= outputs && g.input_rows >= w.rows);
        if (w.tile_rows == PL_RING_FEW_ROWS) {
            assert_true(g.team_warps * 32 * PL_RING_FEW_COPIES * 16 >= w.rows * w.input_row_bytes);
        } else {
            assert_true(g.team_warps >= PL_RING_MANY_WARPS);
        }
        assert_true((g.splits - 1) * pl_ceil_div(w.stages, g.splits) < w.stages); /* the last has work */
        size_t blocks = (size_t)w.tiles * g.output_blocks;
        if (g.splits > 1) assert_true(blocks <= w.counters && blocks * g.splits * sums_bytes <= w.room_bytes);
        split += g.splits > 1;
        teamed += g.teams > 1;
        wide += g.team_warps == PL_RING_WARPS;
    }
    assert_true(split > 1000 && teamed > 1000 && wide > 1000);
}

/* These are the matrices of Llama-3.1-8B, and the QKV of the 70B on eight ranks. */
static void decoding_keeps_most_of_a_card_busy(void **state) {
    (void)state;
    static const uint32_t matrices[][2] = {
        {6144, 4096}, {4096, 4096}, {28672, 4096}, {4096, 14336}, {1280, 8192}};
    for (size_t i = 0; i < PL_COUNT(matrices); i++) {
        for (uint32_t rows = 1; rows <= 64; rows *= 2) {
            const pl_ring_work w = work_of(&formats[1], rows, matrices[i][0], matrices[i][1]);
            const pl_ring_geometry g = pl_ring_divide(h100, &w);
            assert_true(g.output_blocks * g.splits >= h100->multiprocessors * 6 / 10);
            assert_true(g.teams * g.team_warps >= 4);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_product_fits_any_card),
        cmocka_unit_test(decoding_keeps_most_of_a_card_busy),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
