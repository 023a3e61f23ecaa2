#include "kernels/cpu/panels.h"

#include <string.h>

static inline void copy_items(char *to, size_t to_stride, const char *from, size_t from_stride,
                              size_t item_bytes, size_t count) {
#pragma GCC unroll 4
    for (size_t i = 0; i < count; i++) memcpy(to + i * to_stride, from + i * from_stride, item_bytes);
}

void pl_copy_strided(void *to, size_t to_stride_bytes, const void *from, size_t from_stride_bytes,
                     size_t item_bytes, size_t count) {
    switch (item_bytes) { /* a constant size makes each copy one move */
    case 1: copy_items(to, to_stride_bytes, from, from_stride_bytes, 1, count); break;
    case 2: copy_items(to, to_stride_bytes, from, from_stride_bytes, 2, count); break;
    default: copy_items(to, to_stride_bytes, from, from_stride_bytes, 4, count); break;
    }
}

/* A lane's elements lie together in words. */
typedef struct {
    size_t element_bytes;
    size_t shift; /* log2 of the columns in a word */
    size_t bytes;
} word;

static word word_of(pl_dtype dtype) {
    size_t element_bytes = pl_dtype_bytes(dtype);
    size_t shift = dtype == PL_BF16;
    return (word){element_bytes, shift, element_bytes << shift};
}

static size_t offset_of(word w, size_t lane, size_t col) {
    size_t index = col >> w.shift;
    return (index * PL_PANEL + lane) * w.bytes + (col - (index << w.shift)) * w.element_bytes;
}

void pl_panel_put_lane(void *panel, pl_dtype dtype, size_t lane, size_t first_col, const void *from,
                       size_t cols) {
    word w = word_of(dtype);
    size_t words = cols >> w.shift;
    pl_copy_strided((char *)panel + offset_of(w, lane, first_col), PL_PANEL * w.bytes, from, w.bytes, w.bytes,
                    words);
    if (words << w.shift < cols)
        memcpy((char *)panel + offset_of(w, lane, first_col + cols - 1), (const char *)from + words * w.bytes,
               w.element_bytes);
}

void pl_panel_get_lane(const void *panel, pl_dtype dtype, size_t lane, size_t first_col, void *to,
                       size_t cols) {
    word w = word_of(dtype);
    pl_copy_strided(to, w.bytes, (const char *)panel + offset_of(w, lane, first_col), PL_PANEL * w.bytes,
                    w.bytes, cols >> w.shift);
}

void pl_panel_put_column(void *panel, pl_dtype dtype, size_t col, const void *from) {
    word w = word_of(dtype);
    pl_copy_strided((char *)panel + offset_of(w, 0, col), w.bytes, from, w.element_bytes, w.element_bytes,
                    PL_PANEL);
}

void pl_chunk_copy_start(void *to, const void *from, pl_dtype dtype, size_t cols) {
    word w = word_of(dtype);
    size_t words = cols >> w.shift;
    size_t whole_bytes = words * PL_PANEL * w.bytes;
    memcpy(to, from, whole_bytes);
    memset((char *)to + whole_bytes, 0, pl_chunk_bytes(dtype) - whole_bytes);
    if (words << w.shift < cols)
        pl_copy_strided((char *)to + whole_bytes, w.bytes, (const char *)from + whole_bytes, w.bytes,
                        w.element_bytes, PL_PANEL);
}
