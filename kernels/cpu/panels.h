/* panels.h: the order in memory of everything that a product reads: weights, keys and values.
 * A panel is 16 outputs ("lanes") by any number of columns, stored column after column, so that one vector
 * load serves 16 outputs and no product ever sums across a vector. In bf16, two columns share each 32-bit
 * word, so that a shift or a mask widens either. A matrix is its panels one after another.
 *
 * Products walk a panel in chunks of 16 columns. A quantised matrix has panels and chunks too (codes.h).
 *     char *panel = pl_panel_of(&matrix, row / PL_PANEL);
 *     pl_panel_put_lane(panel, matrix.dtype, row % PL_PANEL, 0, elements, matrix.cols); */
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "common/tensor/weights.h"

#define PL_PANEL 16 /* lanes in a panel */
#define PL_CHUNK 16 /* columns in a chunk */

static inline size_t pl_chunk_bytes(pl_dtype dtype) {
    return pl_dtype_bytes(dtype) * PL_PANEL * PL_CHUNK;
}

static inline char *pl_panel_of(const pl_matrix *m, size_t panel) {
    return (char *)m->data + panel * (m->cols / PL_CHUNK) * pl_chunk_bytes(m->dtype);
}

/* These copy dense elements of the panel's type, at any alignment. `first_col` is even, and so
 * is `cols` when getting. */
void pl_panel_put_lane(void *panel, pl_dtype dtype, size_t lane, size_t first_col, const void *from,
                       size_t cols);
void pl_panel_get_lane(const void *panel, pl_dtype dtype, size_t lane, size_t first_col, void *to,
                       size_t cols);
void pl_panel_put_column(void *panel, pl_dtype dtype, size_t col, const void *from);

/* Copies the first `cols` columns of a chunk, and zeroes the others. */
void pl_chunk_copy_start(void *to, const void *from, pl_dtype dtype, size_t cols);

/* Copies `count` items of 1, 2 or 4 bytes between strided arrays. */
void pl_copy_strided(void *to, size_t to_stride_bytes, const void *from, size_t from_stride_bytes,
                     size_t item_bytes, size_t count);
