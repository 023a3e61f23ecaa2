#include "worker/load/discard.h"

static void check_rows(const pl_matrix *to, uint32_t first_row, uint32_t row_step, uint32_t rows) {
    PL_ASSERT(rows > 0 && first_row + (size_t)(rows - 1) * row_step < to->rows);
}

static void place_matrix(pl_device *d, const pl_matrix *to, const pl_piece *piece) {
    (void)d;
    check_rows(to, piece->first_row, piece->row_step, piece->rows);
    PL_ASSERT(piece->first_col + piece->cols <= to->cols);
}

static void place_coded(pl_device *d, const pl_matrix *to, const pl_coded_piece *piece) {
    (void)d;
    check_rows(to, piece->first_row, piece->row_step, piece->rows);
    PL_ASSERT(piece->first_col + piece->cols <= (piece->factors ? to->groups : to->cols));
}

/* NOLINTNEXTLINE(readability-non-const-parameter): the table's other entries write there */
static void place_vector(pl_device *d, float *to, const pl_piece *piece) {
    (void)d, (void)to;
    PL_ASSERT(piece->cols == 1);
}

const pl_ops *pl_discarding_ops(const pl_ops *backend) {
    static pl_ops table;
    table = *backend;
    table.place_matrix = place_matrix;
    table.place_coded = place_coded;
    table.place_vector = place_vector;
    return &table;
}
