/* weights.c: converts pieces of a checkpoint and repacks them into panels. A thread takes 16 rows at a time
 * and crosses them in stretches, so that the part of a panel which it scatters into stays in its L1 cache. */
#include <string.h>

#include "common/base/size.h"
#include "kernels/cpu/device.h"
#include "kernels/cpu/panels.h"

#define STRETCH_COLS 256

typedef struct {
    const pl_simd *simd;
    const pl_matrix *to;
    const pl_piece *piece;
} place_job;

static void place_stretch(const place_job *j, size_t row, size_t first_col, size_t cols) {
    const pl_piece *p = j->piece;
    size_t element_bytes = pl_dtype_bytes(p->dtype);
    const void *from =
        (const char *)p->host_data + (row * p->row_stride + first_col * p->col_stride) * element_bytes;
    size_t padded = pl_round_up(cols, PL_SIMD_UNIT);
    _Alignas(64) char dense[STRETCH_COLS * sizeof(float)];
    if (p->col_stride != 1 || padded != cols) {
        pl_copy_strided(dense, element_bytes, from, p->col_stride * element_bytes, element_bytes, cols);
        memset(dense + cols * element_bytes, 0, (padded - cols) * element_bytes);
        from = dense;
    }
    if (p->dtype != j->to->dtype) {
        _Alignas(64) float wide[STRETCH_COLS];
        j->simd->widen(wide, from, p->dtype, padded);
        j->simd->narrow(dense, j->to->dtype, wide, padded);
        from = dense;
    }
    size_t to_row = p->first_row + row * p->row_step;
    pl_panel_put_lane(pl_panel_of(j->to, to_row / PL_PANEL), j->to->dtype, to_row % PL_PANEL,
                      p->first_col + first_col, from, cols);
}

static void place_rows(const void *job, uint32_t item, uint32_t thread) {
    (void)thread;
    const place_job *j = job;
    size_t first_row = (size_t)item * PL_PANEL;
    for (size_t col = 0; col < j->piece->cols; col += STRETCH_COLS)
        for (size_t row = first_row; row < PL_MIN(first_row + PL_PANEL, j->piece->rows); row++)
            place_stretch(j, row, col, PL_MIN(STRETCH_COLS, j->piece->cols - col));
}

void pl_cpu_place_matrix(pl_device *d, const pl_matrix *to, const pl_piece *piece) {
    pl_pool_run(d->pool, (uint32_t)pl_ceil_div(piece->rows, PL_PANEL), place_rows,
                &(place_job){d->simd, to, piece});
}

typedef struct {
    const pl_simd *simd;
    const pl_matrix *to;
    const pl_coded_piece *piece;
} coded_job;

static void recode_rows(const void *job, uint32_t item, uint32_t thread) {
    (void)thread;
    const coded_job *j = job;
    uint32_t first = item * PL_PANEL;
    j->simd->recode(j->to, j->piece, first, PL_MIN(j->piece->rows - first, PL_PANEL));
}

void pl_cpu_place_coded(pl_device *d, const pl_matrix *to, const pl_coded_piece *piece) {
    pl_pool_run(d->pool, (uint32_t)pl_ceil_div(piece->rows, PL_PANEL), recode_rows,
                &(coded_job){d->simd, to, piece});
}

void pl_cpu_place_vector(pl_device *d, float *to, const pl_piece *piece) {
    (void)d;
    for (size_t row = 0; row < piece->rows; row++)
        to[piece->first_row + row * piece->row_step] =
            piece->addend + pl_dtype_load(piece->host_data, piece->dtype, row * piece->row_stride);
}
