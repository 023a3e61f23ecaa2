/* integer_product.c: a thread takes a tile of rows and a few panels, and crosses all of their columns.
 * Bytes: W once from memory. A block's other tiles follow at once, and find it in the cache. */
#include "kernels/cpu/integer_product.h"

#include <string.h>

#include "common/base/size.h"

enum {
    TILE_ROWS = 64,       /* whose sums leave room in the L1 cache */
    ROUNDED_TOGETHER = 8, /* rows whose runs fill whole cache lines */
};

_Static_assert(sizeof(pl_rounded_run) <= PL_CODE_CHUNK * sizeof(float), "runs fit where packed inputs do");

static bool runs_keep_to_groups(const pl_matrix *m, uint32_t run_cols) {
    if (m->cols % run_cols != 0) return false;
    if (!m->group_ids) return m->groups == 1 || (m->coding.group | m->phase) % run_cols == 0;
    for (uint32_t col = 0; col < m->cols; col += run_cols)
        if (m->group_ids[col] != m->group_ids[col + run_cols - 1]) return false;
    return true;
}

uint32_t pl_run_cols(const pl_matrix *m) {
    if (!m->coding.bits || m->coding.form == PL_FLOAT8 || m->dtype == PL_F32) return 0;
    return runs_keep_to_groups(m, PL_RUN_COLS)     ? PL_RUN_COLS
           : runs_keep_to_groups(m, PL_CODE_CHUNK) ? PL_CODE_CHUNK
                                                   : 0;
}

static pl_rounded_run *tile_at(const pl_device *d, const pl_packed_inputs *in, const pl_matrix *m,
                               size_t first_row) {
    return (pl_rounded_run *)d->scratch.packed + first_row * (m->cols / in->run_cols);
}

static void round_rows(const void *job, uint32_t item, uint32_t thread) {
    (void)thread;
    const pl_pack_job *j = job;
    const pl_packed_inputs *in = j->in;
    const pl_matrix *m = j->matrix;
    for (uint32_t row = item * ROUNDED_TOGETHER; row < PL_MIN((item + 1) * ROUNDED_TOGETHER, in->rows);
         row++) {
        uint32_t first = row / in->tile_rows * in->tile_rows;
        j->d->integers->round(
            tile_at(j->d, in, m, first) + (row - first), PL_MIN(in->tile_rows, in->rows - first),
            j->from + (size_t)(j->chosen ? j->chosen[row] : row) * m->cols, m, in->run_cols, 0, m->cols);
    }
}

pl_packed_inputs pl_round_inputs(pl_device *d, const float *from, const uint32_t *chosen, uint32_t rows,
                                 const pl_matrix *matrix, uint32_t run_cols) {
    pl_packed_inputs in = {.tiles = d->scratch.packed,
                           .rows = rows,
                           .tile_rows = pl_even_part(rows, TILE_ROWS),
                           .run_cols = run_cols};
    pl_thread_pool_run(d->pool, (uint32_t)pl_ceil_div(rows, ROUNDED_TOGETHER), round_rows,
                       &(pl_pack_job){.d = d, .in = &in, .matrix = matrix, .from = from, .chosen = chosen});
    return in;
}

typedef struct {
    const pl_device *d;
    const pl_packed_inputs *in;
    const pl_product *product;
    uint32_t block_outputs, tiles;
} product_job;

static void multiply_block(const void *job, uint32_t item, uint32_t thread) {
    const product_job *j = job;
    const pl_packed_inputs *in = j->in;
    const pl_matrix *m = &j->product->weights.matrix;
    uint32_t first_row = item % j->tiles * in->tile_rows, first_output = item / j->tiles * j->block_outputs;
    uint32_t rows = PL_MIN(in->tile_rows, in->rows - first_row),
             outputs = PL_MIN(j->block_outputs, m->rows - first_output);
    float *sums = pl_thread_scratch(j->d, thread);
    memset(sums, 0, sizeof *sums * rows * j->block_outputs);
    for (uint32_t done = 0; done < outputs; done += PL_BLOCK_OUTPUTS)
        j->d->integers->multiply(
            &(pl_integer_block){.matrix = m,
                                .first_panel = (first_output + done) / PL_CODE_LANES,
                                .panels = PL_MIN(PL_BLOCK_OUTPUTS, outputs - done) / PL_CODE_LANES,
                                .cols = m->cols,
                                .run_cols = in->run_cols,
                                .in = tile_at(j->d, in, m, first_row),
                                .rows = rows,
                                .sums = sums + done,
                                .sums_stride = j->block_outputs});
    for (uint32_t r = 0; r < rows; r++)
        pl_run_epilogue(j->d, j->product, first_row + r, first_output, outputs,
                        sums + (size_t)r * j->block_outputs);
}

void pl_multiply_integers(pl_device *d, const pl_packed_inputs *in, const pl_product *product) {
    product_job j = {.d = d,
                     .in = in,
                     .product = product,
                     .block_outputs = pl_block_outputs(product),
                     .tiles = (uint32_t)pl_ceil_div(in->rows, in->tile_rows)};
    PL_ASSERT(j.block_outputs * TILE_ROWS <= PL_PRODUCT_SUMS);
    pl_thread_pool_run(d->pool,
                       (uint32_t)pl_ceil_div(product->weights.matrix.rows, j.block_outputs) * j.tiles,
                       multiply_block, &j);
}

float pl_multiply_one_in_integers(const pl_device *d, const float *row, const pl_matrix *m, uint32_t run_cols,
                                  uint32_t output) {
    enum { STRETCH_COLS = 512 };
    pl_rounded_run runs[STRETCH_COLS / PL_CODE_CHUNK];
    float sums[2 * PL_CODE_LANES] = {0};
    pl_integer_block b = {.matrix = m,
                          .first_panel = output / PL_CODE_LANES,
                          .panels = 1,
                          .run_cols = run_cols,
                          .in = runs,
                          .rows = 1,
                          .sums = sums};
    for (; b.first_col < m->cols; b.first_col += STRETCH_COLS) {
        b.cols = PL_MIN(STRETCH_COLS, m->cols - b.first_col);
        d->integers->round(runs, 1, row, m, run_cols, b.first_col, b.cols);
        d->integers->multiply(&b);
    }
    return sums[output % PL_CODE_LANES];
}
