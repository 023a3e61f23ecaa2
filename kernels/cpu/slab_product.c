/* slab_product.c: a block of rows times a few panels, in floating point.
 * Slabs: the thread crosses W's columns in slabs. Each tile of rows passes over the slab, which stays in the
 *        cache, and prefetches its share of the next slab, so that memory is read at an even pace however
 *        many rows there are. For many rows a slab is first widened to fp32, because a conversion in the tile
 *        competes with the multiplications. A quantised slab is always widened.
 * Order: widening is exact, and a sum pauses between slabs and resumes exactly, so no size changes a bit. */
#include "kernels/cpu/blocks.h"
#include "kernels/cpu/panels.h"

enum {
    STREAM_LEAD_BYTES = 2048,
    MANY_ROWS = 96,         /* from here on, widening pays */
    TILE_SLAB_BYTES = 8192, /* of each panel for each tile, so prefetching leads by about the same time */
    MOST_SLAB_BYTES = 16384,
    DECODED_SLAB_BYTES = 16384, /* for few rows, which read it back from the L1 cache */
};

/* The type in which the tiles read the matrix. A dense slab may also be widened to PL_F32, but only where the
 * inputs are PL_F32 already, so this type always decides how inputs are packed. */
static pl_dtype panel_dtype(const pl_matrix *m) {
    return m->coding.bits ? PL_F32 : m->dtype;
}

pl_dtype pl_slab_input_dtype(const pl_simd *simd, const pl_matrix *m) {
    return pl_input_dtype(simd, panel_dtype(m));
}

uint32_t pl_slab_tile_rows(const pl_simd *simd, uint32_t rows) {
    return pl_even_part(rows, rows >= MANY_ROWS ? simd->fastest_rows : simd->tile_rows);
}

/* A block's panels, as they lie in the matrix. */
typedef struct {
    const char *start; /* of the first one's weights or codes */
    uintptr_t next;    /* the same for the thread's next block */
    uint32_t chunks;
    size_t chunk_bytes, panel_bytes;
    size_t ahead_bytes; /* of each chunk, that each tile prefetches */
    bool widens;
} panels;

/* The chunks of those panels that are in the cache together. */
typedef struct {
    uint32_t first_chunk, chunks;
    pl_dtype dtype;
    const char *start; /* in the first panel */
    size_t panel_bytes;
    uintptr_t ahead; /* what it prefetches, in the matrix */
} slab;

static void widen_slab(const pl_block *b, slab *s) {
    float *wide = b->sums + PL_PRODUCT_SUMS;
    size_t panel_floats = (size_t)s->chunks * PL_CHUNK * PL_PANEL;
    const pl_matrix *m = &b->product->weights.matrix;
    for (uint32_t p = 0; p < b->outputs / PL_PANEL; p++) {
        if (m->coding.bits) {
            b->d->simd->decode_chunks(wide + p * panel_floats, m, b->first_output / PL_PANEL + p,
                                      s->first_chunk, s->chunks);
        } else {
            b->d->simd->widen_chunks(wide + p * panel_floats, s->start + p * s->panel_bytes, s->dtype,
                                     s->chunks);
        }
    }
    s->dtype = PL_F32;
    s->start = (const char *)wide;
    s->panel_bytes = panel_floats * sizeof *wide;
}

/* The tile of a block that starts at `first_row`, times all of the slab's panels. */
static void multiply_tile(const pl_block *b, const panels *w, const slab *s, uint32_t first_row,
                          uint32_t rows, pl_tile *t) {
    const pl_packed_inputs *in = b->in;
    pl_tile_kernel kernel = b->d->simd->tile_kernel(s->dtype, rows);
    uintptr_t ahead = s->ahead + (size_t)(first_row / in->tile_rows) * s->chunks * w->ahead_bytes;
    t->in = in->tiles + (b->first_row + first_row) * in->row_bytes +
            (size_t)s->first_chunk * rows * PL_CHUNK * pl_dtype_bytes(in->dtype);
    for (uint32_t first = 0, count = b->outputs / PL_PANEL; first < count; first += kernel.panels) {
        t->panels = PL_MIN(kernel.panels, count - first);
        t->sums = b->sums + (size_t)first_row * b->sums_stride + (size_t)first * PL_PANEL;
        for (uint32_t p = 0; p < kernel.panels; p++) {
            size_t panel = PL_MIN(first + p, count - 1);
            t->weights.panels[p] = (uintptr_t)s->start + panel * s->panel_bytes;
            t->ahead.panels[p] = ahead + panel * w->panel_bytes;
        }
        kernel.run(t);
    }
}

/* Meanwhile it prefetches from `ahead_chunk` on. The chunk after the last is the next block's first. */
static void multiply_slab(const pl_block *b, const panels *w, uint32_t first_chunk, uint32_t chunks,
                          uint32_t ahead_chunk) {
    slab s = {.first_chunk = first_chunk,
              .chunks = chunks,
              .dtype = b->product->weights.matrix.dtype,
              .start = w->start + first_chunk * w->chunk_bytes,
              .panel_bytes = w->panel_bytes,
              .ahead =
                  ahead_chunk < w->chunks ? (uintptr_t)w->start + ahead_chunk * w->chunk_bytes : w->next};
    if (w->widens) widen_slab(b, &s);
    pl_tile t = {.weights.chunk_bytes = pl_chunk_bytes(s.dtype),
                 .ahead.chunk_bytes = w->ahead_bytes,
                 .to_l1 = b->to_l1,
                 .chunks = chunks,
                 .resume = first_chunk > 0,
                 .sums_stride = b->sums_stride};
    for (uint32_t row = 0; row < b->rows; row += b->in->tile_rows) {
        uint32_t rows = PL_MIN(b->in->tile_rows, b->rows - row);
        multiply_tile(b, w, &s, row, rows, &t);
        if (first_chunk + chunks == w->chunks) pl_finish_rows(b, row, rows);
    }
}

/* One tile has all the rows, so it needs no slab to stay in the cache. It prefetches a little ahead of
 * itself, and pauses only where that leads into the next block. */
static void stream(const pl_block *b, const panels *w) {
    uint32_t lead = (uint32_t)PL_MIN(STREAM_LEAD_BYTES / w->chunk_bytes, w->chunks);
    if (lead < w->chunks) multiply_slab(b, w, 0, w->chunks - lead, lead);
    multiply_slab(b, w, w->chunks - lead, lead, w->chunks);
}

static size_t most_slab_chunks(const pl_block *b, const panels *w) {
    size_t slab_floats = b->in->rows >= MANY_ROWS ? PL_PRODUCT_SLAB : DECODED_SLAB_BYTES / sizeof(float);
    if (w->widens) return PL_MAX(slab_floats / PL_CHUNK / b->sums_stride, 1);
    size_t tiles = pl_ceil_div(b->in->rows, b->in->tile_rows);
    return PL_MIN(tiles * TILE_SLAB_BYTES, MOST_SLAB_BYTES) / w->chunk_bytes;
}

void pl_multiply_slabs(const pl_block *b) {
    const pl_packed_inputs *in = b->in;
    const pl_matrix *m = &b->product->weights.matrix;
    const bool coded = m->coding.bits;
    panels w = {.next = b->next + m->codes_offset,
                .chunks = m->cols / PL_CHUNK,
                .chunk_bytes = coded ? pl_code_chunk_bytes(m->coding) : pl_chunk_bytes(m->dtype),
                .widens = coded || (in->rows >= MANY_ROWS && m->dtype != in->dtype)};
    w.panel_bytes = coded ? m->panel_bytes : w.chunks * w.chunk_bytes;
    w.start = (const char *)m->data + b->first_output / PL_PANEL * w.panel_bytes + m->codes_offset;
    w.ahead_bytes = pl_ceil_div(w.chunk_bytes, pl_ceil_div(b->rows, in->tile_rows));
    if (in->rows == in->tile_rows && !coded) {
        stream(b, &w);
        return;
    }
    uint32_t slab_chunks = pl_even_part(w.chunks, most_slab_chunks(b, &w));
    for (uint32_t first = 0; first < w.chunks; first += slab_chunks)
        multiply_slab(b, &w, first, PL_MIN(slab_chunks, w.chunks - first), first + slab_chunks);
}

float pl_multiply_one_by_slabs(const pl_simd *simd, const float *row, const pl_matrix *m, uint32_t output) {
    enum { STRETCH_COLS = 256 };
    _Alignas(64) float packed[STRETCH_COLS], decoded[STRETCH_COLS * PL_PANEL];
    pl_dtype dtype = panel_dtype(m);
    float sums[PL_PANEL] = {0};
    pl_tile t = {.in = packed, .panels = 1, .resume = true, .sums = sums};
    t.weights.chunk_bytes = pl_chunk_bytes(dtype);
    for (size_t col = 0; col < m->cols; col += STRETCH_COLS) {
        size_t cols = PL_MIN(STRETCH_COLS, m->cols - col);
        simd->pack(packed, dtype, 1, 0, row + col, cols);
        t.chunks = (uint32_t)(cols / PL_CHUNK);
        if (m->coding.bits)
            simd->decode_chunks(decoded, m, output / PL_PANEL, (uint32_t)(col / PL_CHUNK), t.chunks);
        const char *start = m->coding.bits
                                ? (const char *)decoded
                                : pl_panel_of(m, output / PL_PANEL) + col / PL_CHUNK * t.weights.chunk_bytes;
        for (size_t p = 0; p < PL_TILE_PANELS; p++) t.weights.panels[p] = (uintptr_t)start;
        t.ahead = t.weights;
        simd->tile_kernel(dtype, 1).run(&t);
    }
    return sums[output % PL_PANEL];
}
