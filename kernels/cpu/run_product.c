/* run_product.c: a tile of rows times a few quantised panels, across all of their columns.
 * Bytes: the panels once from memory. The other tiles of rows follow at once, and find them in the cache. */
#include <string.h>

#include "kernels/cpu/blocks.h"

static bool runs_keep_to_groups(const pl_matrix *m, uint32_t run_cols) {
    if (m->cols % run_cols != 0) return false;
    if (!m->group_ids) return m->groups == 1 || (m->coding.group | m->phase) % run_cols == 0;
    for (uint32_t col = 0; col < m->cols; col += run_cols)
        if (m->group_ids[col] != m->group_ids[col + run_cols - 1]) return false;
    return true;
}

static bool is_float8(const pl_matrix *m) {
    return m->coding.form == PL_FLOAT8;
}

uint32_t pl_run_cols(const pl_matrix *m) {
    if (!m->coding.bits || m->dtype == PL_F32 || (is_float8(m) && m->order)) return 0;
    /* The formats of 2 and 3 bits have groups of one chunk, so only wider integers have kernels for more. */
    if (!is_float8(m) && m->coding.bits >= 4 && runs_keep_to_groups(m, PL_RUN_COLS)) return PL_RUN_COLS;
    return runs_keep_to_groups(m, PL_CODE_CHUNK) ? PL_CODE_CHUNK : 0;
}

pl_dtype pl_run_input_dtype(const pl_simd *simd, const pl_matrix *m) {
    return is_float8(m) ? pl_input_dtype(simd, m->dtype) : PL_INT8;
}

static void multiply(const pl_device *d, const pl_run_block *b) {
    (is_float8(b->matrix) ? d->simd->multiply_float8 : d->integers->multiply)(b);
}

void pl_multiply_runs(const pl_block *b) {
    const pl_matrix *m = &b->product->weights.matrix;
    PL_ASSERT(b->sums_stride * PL_RUN_ROWS <= PL_PRODUCT_SUMS);
    memset(b->sums, 0, sizeof *b->sums * b->rows * b->sums_stride);
    for (uint32_t done = 0; done < b->outputs; done += PL_BLOCK_OUTPUTS) {
        uint32_t first = b->first_output + done, left = b->outputs - done;
        uintptr_t following = (uintptr_t)pl_code_panel(m, first) + (size_t)PL_RUN_PANELS * m->panel_bytes;
        multiply(b->d, &(pl_run_block){.matrix = m,
                                       .first_panel = first / PL_CODE_LANES,
                                       .panels = PL_MIN(PL_BLOCK_OUTPUTS, left) / PL_CODE_LANES,
                                       .cols = m->cols,
                                       .run_cols = b->in->run_cols,
                                       .in = b->in->tiles + b->first_row * b->in->row_bytes,
                                       .rows = b->rows,
                                       .sums = b->sums + done,
                                       .sums_stride = b->sums_stride,
                                       .next = left > PL_BLOCK_OUTPUTS ? following : b->next,
                                       .to_l1 = b->to_l1});
    }
    pl_finish_rows(b, 0, b->rows);
}

float pl_multiply_one_by_runs(const pl_device *d, const float *row, const pl_matrix *m, uint32_t output) {
    union {
        pl_rounded_run runs[PL_RUN_STRETCH / PL_CODE_CHUNK];
        float reals[PL_RUN_STRETCH];
    } in;
    float sums[2 * PL_CODE_LANES] = {0};
    pl_run_block b = {.matrix = m,
                      .first_panel = output / PL_CODE_LANES,
                      .panels = 1,
                      .run_cols = pl_run_cols(m),
                      .in = &in,
                      .rows = 1,
                      .sums = sums,
                      .next = (uintptr_t)pl_code_panel(m, output)};
    for (; b.first_col < m->cols; b.first_col += PL_RUN_STRETCH) {
        b.cols = PL_MIN(PL_RUN_STRETCH, m->cols - b.first_col);
        if (is_float8(m)) {
            d->simd->pack(in.reals, m->dtype, 1, 0, row + b.first_col, b.cols);
        } else {
            d->integers->round(in.runs, 1, row, m, b.run_cols, b.first_col, b.cols);
        }
        multiply(d, &b);
    }
    return sums[output % PL_CODE_LANES];
}
