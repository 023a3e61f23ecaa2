/* What kernels/check cannot see within its tolerances or through the table of operations: that the CPU reads
 * each weight exactly, and that a sum has the same bits by every path. It runs on each instruction set. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/random.h"
#include "common/tensor/codes.h"
#include "kernels/cpu/product.h"
#include "tests/check.h"

enum {
    MAX_ROWS = 80,
    OUTPUTS = 80, /* a block and a panel */
    COLS = 4128,  /* several stretches, and in 4 bits a long panel */
    EXPERTS = 40,
    USED = 3,
    WIDTH = 64,
    SIZE = 96, /* of the experts' inputs and outputs */
    BLOCK_BYTES = 32 << 20,
};

static const pl_coding codings[] = {
    {.bits = 8, .form = PL_FLOAT8, .scale_dtype = PL_F32, .group = 128},
    {.bits = 8, .form = PL_FLOAT8, .scale_dtype = PL_F32, .group = 8192},
    {.bits = 8, .form = PL_FLOAT8, .scale_dtype = PL_E8M0, .group = 32},
    {.bits = 4, .form = PL_CENTRED, .table = PL_E2M1_TABLE, .scale_dtype = PL_E8M0, .group = 32},
    {.bits = 4, .form = PL_ROW_SCALED, .table = PL_E2M1_TABLE, .scale_dtype = PL_E4M3, .group = 16},
    {.bits = 4, .form = PL_CENTRED, .table = PL_IQ4_TABLE, .scale_dtype = PL_F16, .group = 32},
    {.bits = 4, .form = PL_NESTED, .table = PL_IQ4_TABLE, .scale_dtype = PL_F16, .group = 32},
    {.bits = 3, .form = PL_NESTED, .scale_dtype = PL_F16, .group = 16},
    {.bits = 2, .form = PL_NESTED_NIBBLES, .scale_dtype = PL_F16, .group = 16},
};

typedef struct {
    pl_device *d;
    pl_arena arena;
    pl_random random;
} bench;

static float *draw_inputs(bench *b, size_t rows, size_t cols) {
    float *in = pl_take(&b->arena, rows, cols * sizeof *in);
    for (size_t i = 0; i < rows * cols; i++) in[i] = pl_random_unit(pl_random_next(&b->random)) - 0.5F;
    return in;
}

/* Its codes and multiples are random. Its other factors are powers of two, so that no weight is rounded. */
static pl_matrix draw_matrix(bench *b, pl_coding coding, uint32_t rows, uint32_t cols) {
    pl_matrix m = {.dtype = b->d->shape.dtype,
                   .rows = rows,
                   .cols = cols,
                   .coding = coding,
                   .groups = (uint32_t)pl_ceil_div(cols, coding.group),
                   .group_shift = (uint32_t)__builtin_ctz(coding.group)};
    pl_arrange_codes(&m, PL_CPU);
    uint8_t *bytes = m.data = pl_take(&b->arena, rows / PL_CODE_LANES, m.panel_bytes);
    for (size_t i = 0; i < (size_t)rows / PL_CODE_LANES * m.panel_bytes; i++)
        bytes[i] = (uint8_t)pl_random_next(&b->random);
    for (uint32_t row = 0; row < rows; row++) {
        for (uint32_t group = 0; group < m.groups; group++) {
            float scale = 0x1p-6F / (float)(1U << pl_random_next(&b->random) % 4);
            for (size_t i = 0; pl_is_nested(coding) && i < pl_nest_bases(coding); i++)
                pl_base_place(&m, row, group)[i * PL_CODE_LANES] = pl_f32_to_f16(scale);
            if (!pl_is_nested(coding)) pl_store_scale(&m, row, group, scale);
        }
        if (coding.form == PL_ROW_SCALED) *pl_row_scale_place(&m, row) = row % 2 ? 4 : 0.25F;
    }
    return m;
}

static float *multiply(bench *b, const pl_matrix *m, const float *in, uint32_t rows) {
    float *out = pl_take(&b->arena, rows, m->rows * sizeof *out);
    pl_packed_inputs packed = pl_pack_inputs(b->d, in, NULL, rows, m);
    pl_multiply_into(b->d, &packed, &(pl_linear){.matrix = *m},
                     (pl_destination){.out = out, .stride = m->rows});
    return out;
}

/* Each row picks out a column. The factor of 127 makes rounding it to 8 bits exact. */
static void read_each_weight(bench *b, pl_coding coding) {
    const uint32_t cols = 64;
    pl_matrix m = draw_matrix(b, coding, OUTPUTS, cols);
    float *in = pl_take(&b->arena, cols, cols * sizeof *in);
    for (uint32_t i = 0; i < cols * cols; i++) in[i] = i / cols == i % cols ? 127 : 0;
    const float *out = multiply(b, &m, in, cols);
    for (uint32_t col = 0; col < cols; col++) {
        for (uint32_t row = 0; row < OUTPUTS; row++) {
            float weight = pl_decode(coding, pl_load_factors(&m, row, pl_group_of_column(&m, col)),
                                     pl_code_in(pl_load_codes(&m, row, col / 8 * 8), col % 8));
            assert_true(out[col * OUTPUTS + row] == 127 * weight);
        }
    }
}

static void take_every_path(bench *b, pl_coding coding) {
    const uint32_t last = MAX_ROWS - 1;
    pl_matrix m = draw_matrix(b, coding, OUTPUTS, COLS);
    const float *in = draw_inputs(b, MAX_ROWS, COLS), *row = in + (size_t)last * COLS;
    const float *among_many = multiply(b, &m, in, MAX_ROWS) + (size_t)last * OUTPUTS;
    assert_memory_equal(multiply(b, &m, row, 1), among_many, OUTPUTS * sizeof(float));
    for (uint32_t output = 0; output < OUTPUTS; output += 13)
        assert_true(pl_multiply_one(b->d, row, &(pl_linear){.matrix = m}, output) == among_many[output]);
}

static void mix(bench *b, uint32_t rows, const pl_experts_args *a) {
    pl_cpu_experts(b->d, &(pl_batch){.header.count.rows = rows}, a);
}

/* One expert has most rows, and goes alone. Among those before it the limit on rows ends a wave, and among
 * those after it the limit on members. */
static void mix_alone_and_together(bench *b, pl_coding coding) {
    const uint32_t busy = 8;
    pl_routed_expert routes[MAX_ROWS][USED];
    for (uint32_t row = 0; row < MAX_ROWS; row++) {
        routes[row][0] = (pl_routed_expert){.expert = busy + 1 + row % (EXPERTS - busy - 1), .weight = 0.3F};
        routes[row][1] = (pl_routed_expert){.expert = row % busy, .weight = 0.7F};
        routes[row][2] = (pl_routed_expert){.expert = row % 8 ? busy : 1 + row / 8 % 4, .weight = 0.6F};
    }
    const float *in = draw_inputs(b, MAX_ROWS, SIZE);
    float *together = draw_inputs(b, MAX_ROWS, SIZE), alone[SIZE];
    pl_experts_args a = {.shape = b->d->shape.experts[0],
                         .in = in,
                         .routes = routes[0],
                         .up = draw_matrix(b, coding, EXPERTS * 2 * WIDTH, SIZE),
                         .down = draw_matrix(b, coding, EXPERTS * SIZE, WIDTH),
                         .first = true,
                         .out = together};
    mix(b, MAX_ROWS, &a);
    a.out = alone;
    for (size_t row = 0; row < MAX_ROWS; row++) {
        a.in = in + row * SIZE;
        a.routes = routes[row];
        mix(b, 1, &a);
        assert_true(isfinite(alone[0]) && alone[0] != 0);
        assert_memory_equal(alone, together + row * SIZE, sizeof alone);
    }
}

static void with_each_coding(pl_dtype dtype, size_t step, void (*check)(bench *b, pl_coding coding)) {
    pl_device_config config = {.shape = {.device = PL_CPU,
                                         .dtype = dtype,
                                         .kv_dtype = dtype,
                                         .ranks = 1,
                                         .threads = 3,
                                         .hidden = SIZE,
                                         .max_rows = MAX_ROWS}};
    pl_shape_add_mlp(&config.shape, (pl_mlp_shape){.width = COLS});
    pl_shape_add_experts(&config.shape, (pl_experts_shape){.count = EXPERTS, .used = USED, .width = WIDTH});
    pl_status st = {0};
    pl_device_info info;
    bench b = {.d = pl_backend.open(&config, &info, &st), .random = {.key = 1}};
    assert_non_null(b.d);
    b.arena = (pl_arena){.base = pl_backend.allocate(b.d, BLOCK_BYTES, &st), .size = BLOCK_BYTES};
    assert_non_null(b.arena.base);
    pl_backend.bind(b.d, pl_take(&b.arena, 1, pl_cpu_sizes.scratch_bytes(&config.shape)));
    b.d->prefetches_to_l1 = true; /* which has paths of its own, and is harmless on any processor */
    for (size_t i = 0; i < PL_COUNT(codings); i += step) check(&b, codings[i]);
    pl_backend.close(b.d);
}

static void each_weight_is_read_exactly(void **state) {
    (void)state;
    with_each_coding(PL_BF16, 1, read_each_weight);
    with_each_coding(PL_F16, 1, read_each_weight);
    with_each_coding(PL_F32, 1, read_each_weight);
}

static void a_sum_has_the_same_bits_by_every_path(void **state) {
    (void)state;
    with_each_coding(PL_BF16, 1, take_every_path);
    with_each_coding(PL_F32, 1, take_every_path);
}

static void a_mixture_gives_a_row_the_same_bits_in_any_wave(void **state) {
    (void)state;
    with_each_coding(PL_BF16, 4, mix_alone_and_together);
    with_each_coding(PL_F32, 4, mix_alone_and_together);
}

static int run_all(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_weight_is_read_exactly),
        cmocka_unit_test(a_sum_has_the_same_bits_by_every_path),
        cmocka_unit_test(a_mixture_gives_a_row_the_same_bits_in_any_wave),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* The arguments name instruction sets. Those that this processor lacks are passed over. */
int main(int argc, char **argv) {
    int failures = 0, sets = 0;
    for (int i = 1; i < argc; i++) {
        pl_status st = {0};
        setenv("PLIMSOLL_CPU_ISA", argv[i], 1);
        if (!pl_isa_choose(&st)) continue;
        print_message("With %s:\n", argv[i]);
        failures += run_all();
        sets++;
    }
    return failures > 0 || sets == 0;
}
