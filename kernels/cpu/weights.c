/* weights.c: converts pieces of a checkpoint and repacks them into panels. A thread takes a panel at a time,
 * and crosses it in stretches, so that what it converts stays in its L1 cache. */
#include <string.h>

#include "common/base/size.h"
#include "kernels/cpu/device.h"
#include "kernels/cpu/panels.h"

#define STRETCH_COLS 256
#define SQUARE_COLS 32

typedef struct {
    const pl_simd *simd;
    const pl_matrix *to;
    const pl_piece *piece;
} place_job;

/* Part of a row, dense and in the matrix's type: where it lies if it is so already, and otherwise in
 * `room`. */
static const void *dense_stretch(const place_job *j, size_t row, size_t first_col, size_t cols, char *room) {
    const pl_piece *p = j->piece;
    size_t element_bytes = pl_dtype_bytes(p->dtype);
    const void *from =
        (const char *)p->host_data + (row * p->row_stride + first_col * p->col_stride) * element_bytes;
    size_t padded = pl_round_up(cols, PL_SIMD_UNIT);
    if (p->col_stride != 1 || padded != cols) {
        pl_copy_strided(room, element_bytes, from, p->col_stride * element_bytes, element_bytes, cols);
        memset(room + cols * element_bytes, 0, (padded - cols) * element_bytes);
        from = room;
    }
    if (p->dtype == j->to->dtype) return from;
    _Alignas(64) float wide[STRETCH_COLS];
    j->simd->widen(wide, from, p->dtype, padded);
    j->simd->narrow(room, j->to->dtype, wide, padded);
    return room;
}

static void place_stretch(const place_job *j, size_t panel, size_t first_col, size_t cols) {
    const pl_piece *p = j->piece;
    const pl_dtype dtype = j->to->dtype;
    const size_t element_bytes = pl_dtype_bytes(dtype), whole = cols / SQUARE_COLS * SQUARE_COLS;
    char *to = pl_panel_of(j->to, panel) + (p->first_col + first_col) * PL_PANEL * element_bytes;
    _Alignas(64) char rooms[PL_PANEL][STRETCH_COLS * sizeof(float)];
    const void *rows[PL_PANEL] = {0};
    for (size_t lane = 0; lane < PL_PANEL; lane++) {
        size_t offset = panel * PL_PANEL + lane - p->first_row; /* may wrap */
        if (offset % p->row_step != 0 || offset / p->row_step >= p->rows) continue;
        rows[lane] = dense_stretch(j, offset / p->row_step, first_col, cols, rooms[lane]);
        if (whole < cols)
            pl_panel_put_lane(to, dtype, lane, whole, (const char *)rows[lane] + whole * element_bytes,
                              cols - whole);
    }
    j->simd->place_lanes(to, dtype, rows, whole);
}

static void place_panel(const void *job, uint32_t item, uint32_t thread) {
    (void)thread;
    const place_job *j = job;
    const pl_piece *p = j->piece;
    bool direct = p->col_stride == 1 && p->dtype == j->to->dtype;
    for (size_t col = 0, cols = 0; col < p->cols; col += cols) {
        size_t left = p->cols - col;
        cols = direct && left >= SQUARE_COLS ? left / SQUARE_COLS * SQUARE_COLS : PL_MIN(STRETCH_COLS, left);
        place_stretch(j, p->first_row / PL_PANEL + item, col, cols);
    }
}

void pl_cpu_place_matrix(pl_device *d, const pl_matrix *to, const pl_piece *piece) {
    if (piece->rows == 0) return;
    uint32_t last_row = piece->first_row + (piece->rows - 1) * piece->row_step;
    pl_thread_pool_run(d->pool, last_row / PL_PANEL + 1 - piece->first_row / PL_PANEL, place_panel,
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
    pl_thread_pool_run(d->pool, (uint32_t)pl_ceil_div(piece->rows, PL_PANEL), recode_rows,
                       &(coded_job){d->simd, to, piece});
}

void pl_cpu_place_vector(pl_device *d, float *to, const pl_piece *piece) {
    (void)d;
    for (size_t row = 0; row < piece->rows; row++)
        to[piece->first_row + row * piece->row_step] =
            piece->addend + pl_dtype_load(piece->host_data, piece->dtype, row * piece->row_stride);
}
