/* product.c: out = in * W', in floating point unless integer_product.c takes the matrix.
 * Blocks: a thread takes a block of rows and outputs, and crosses W's columns in slabs. Each tile of rows
 *         passes over the slab, which stays in the cache, and prefetches its share of the next slab, so that
 *         memory is read at an even pace however many rows there are. For many rows a slab is first widened
 *         to fp32, because a conversion in the tile competes with the multiplications. A quantised slab is
 *         always widened.
 * Bytes:  W once for every block of rows, which is once in decode.
 * Order:  widening is exact, and a sum pauses between slabs and resumes exactly, so no size changes a bit. */
#include "kernels/cpu/product.h"

#include <string.h>

#include "common/base/size.h"
#include "kernels/cpu/integer_product.h"
#include "kernels/cpu/panels.h"

enum {
    STREAM_LEAD_BYTES = 2048,
    MANY_ROWS = 96,         /* from here on, widening pays */
    TILE_SLAB_BYTES = 8192, /* of each panel for each tile, so prefetching leads by about the same time */
    MOST_SLAB_BYTES = 16384,
    DECODED_SLAB_BYTES = 16384, /* for few rows, which read it back from the L1 cache */
    BLOCKS_PER_THREAD = 16,     /* enough that threads finish together */
    LEAST_BLOCK_ROWS = 64,      /* that repay reading W again */
};

/* The type in which the tiles read the matrix. A dense slab may also be widened to PL_F32, but only where the
 * inputs are PL_F32 already, so this type always decides how inputs are packed. */
static pl_dtype panel_dtype(const pl_matrix *m) {
    return m->coding.bits ? PL_F32 : m->dtype;
}

static size_t input_bytes(const pl_device *d, const pl_matrix *m) {
    return pl_dtype_bytes(pl_input_dtype(d->simd, panel_dtype(m)));
}

static void pack_tile(const void *job, uint32_t item, uint32_t thread) {
    (void)thread;
    const pl_pack_job *j = job;
    size_t cols = j->matrix->cols;
    uint32_t first = item * j->in->tile_rows;
    uint32_t rows = PL_MIN(j->in->tile_rows, j->in->rows - first);
    float *tile = (float *)((char *)j->d->scratch.packed + first * cols * input_bytes(j->d, j->matrix));
    for (uint32_t r = 0; r < rows; r++) {
        size_t row = j->chosen ? j->chosen[first + r] : first + r;
        const float *from = j->from + row * cols;
        const uint32_t *order = j->matrix->order;
        if (!order) j->d->simd->pack(tile, panel_dtype(j->matrix), rows, r, from, cols);
        for (size_t col = 0; order && col < cols; col++)
            tile[(col / PL_CHUNK * rows + r) * PL_CHUNK + col % PL_CHUNK] = from[order[col]];
    }
}

pl_packed_inputs pl_pack_inputs(pl_device *d, const float *from, const uint32_t *chosen, uint32_t rows,
                                const pl_matrix *matrix) {
    if (rows == 0 || !matrix->data) return (pl_packed_inputs){0};
    uint32_t run_cols = pl_run_cols(matrix);
    if (run_cols) return pl_round_inputs(d, from, chosen, rows, matrix, run_cols);
    pl_packed_inputs in = {
        .tiles = d->scratch.packed,
        .rows = rows,
        .tile_rows = pl_even_part(rows, rows >= MANY_ROWS ? d->simd->fastest_rows : d->simd->tile_rows)};
    pl_thread_pool_run(d->pool, (uint32_t)pl_ceil_div(rows, in.tile_rows), pack_tile,
                       &(pl_pack_job){.d = d, .in = &in, .matrix = matrix, .from = from, .chosen = chosen});
    return in;
}

typedef struct {
    const pl_device *d;
    const pl_packed_inputs *in;
    const pl_product *product;
    uint32_t block_outputs, block_rows, row_blocks;
    uint32_t chunks, slab_chunks;
    size_t chunk_bytes, panel_bytes, input_bytes;
    bool widens;
    bool streams; /* one tile has all the rows, so it takes whole panels in one go */
} product_job;

typedef struct {
    uint32_t first_row, rows;
    uint32_t first_output, outputs;
    float *sums;        /* [rows, block_outputs] */
    size_t ahead_bytes; /* of each chunk, that each tile prefetches */
} block;

/* The chunks of a block's panels that are in the cache together. */
typedef struct {
    uint32_t first_chunk, chunks;
    pl_dtype dtype;
    const char *start; /* in the first panel */
    size_t panel_bytes;
    uintptr_t next_start; /* of the thread's next slab, in the matrix */
} slab;

static void widen_slab(const product_job *j, const block *b, slab *s) {
    float *wide = b->sums + PL_PRODUCT_SUMS;
    size_t panel_floats = (size_t)s->chunks * PL_CHUNK * PL_PANEL;
    const pl_matrix *m = &j->product->weights.matrix;
    for (uint32_t p = 0; p < b->outputs / PL_PANEL; p++) {
        if (m->coding.bits) {
            j->d->simd->decode_chunks(wide + p * panel_floats, m, b->first_output / PL_PANEL + p,
                                      s->first_chunk, s->chunks);
        } else {
            j->d->simd->widen_chunks(wide + p * panel_floats, s->start + p * s->panel_bytes, s->dtype,
                                     s->chunks);
        }
    }
    s->dtype = PL_F32;
    s->start = (const char *)wide;
    s->panel_bytes = panel_floats * sizeof *wide;
}

/* The tile of a block that starts at `first_row`, times all of the slab's panels. */
static void multiply_tile(const product_job *j, const block *b, const slab *s, uint32_t first_row,
                          uint32_t rows, pl_tile *t) {
    pl_tile_kernel kernel = j->d->simd->tile_kernel(s->dtype, rows);
    uintptr_t ahead =
        s->next_start + (size_t)(first_row / j->in->tile_rows) * s->chunks * t->ahead.chunk_bytes;
    t->in = (const char *)j->in->tiles +
            ((size_t)(b->first_row + first_row) * j->chunks + (size_t)s->first_chunk * rows) * PL_CHUNK *
                j->input_bytes;
    for (uint32_t first = 0, panels = b->outputs / PL_PANEL; first < panels; first += kernel.panels) {
        t->panels = PL_MIN(kernel.panels, panels - first);
        t->sums = b->sums + (size_t)first_row * j->block_outputs + (size_t)first * PL_PANEL;
        for (uint32_t p = 0; p < kernel.panels; p++) {
            size_t panel = PL_MIN(first + p, panels - 1);
            t->weights.panels[p] = (uintptr_t)s->start + panel * s->panel_bytes;
            t->ahead.panels[p] = ahead + panel * j->panel_bytes;
        }
        kernel.run(t);
    }
}

static void finish_rows(const product_job *j, const block *b, uint32_t first_row, uint32_t rows) {
    for (uint32_t row = first_row; row < first_row + rows; row++)
        pl_run_epilogue(j->d, j->product, b->first_row + row, b->first_output, b->outputs,
                        b->sums + (size_t)row * j->block_outputs);
}

static void multiply_slab(const product_job *j, const block *b, const slab *s) {
    uint32_t height = j->in->tile_rows;
    pl_tile t = {.weights.chunk_bytes = pl_chunk_bytes(s->dtype),
                 .ahead.chunk_bytes = b->ahead_bytes,
                 .chunks = s->chunks,
                 .resume = s->first_chunk > 0,
                 .sums_stride = j->block_outputs};
    for (uint32_t row = 0; row < b->rows; row += height) {
        uint32_t rows = PL_MIN(height, b->rows - row);
        multiply_tile(j, b, s, row, rows, &t);
        if (s->first_chunk + s->chunks == j->chunks) finish_rows(j, b, row, rows);
    }
}

static size_t block_offset(const product_job *j, uint32_t item) {
    return (size_t)(item / j->row_blocks) * (j->block_outputs / PL_PANEL) * j->panel_bytes +
           j->product->weights.matrix.codes_offset;
}

static void multiply_block(const void *job, uint32_t item, uint32_t thread) {
    const product_job *j = job;
    const pl_matrix *m = &j->product->weights.matrix;
    block b = {.first_row = item % j->row_blocks * j->block_rows,
               .first_output = item / j->row_blocks * j->block_outputs,
               .sums = pl_thread_scratch(j->d, thread)};
    b.rows = PL_MIN(j->block_rows, j->in->rows - b.first_row);
    b.outputs = PL_MIN(j->block_outputs, m->rows - b.first_output);
    b.ahead_bytes = pl_ceil_div(j->chunk_bytes, pl_ceil_div(b.rows, j->in->tile_rows));
    const char *start = (const char *)m->data + block_offset(j, item);
    for (uint32_t first = 0; first < j->chunks; first += j->slab_chunks) {
        slab s = {.first_chunk = first,
                  .chunks = PL_MIN(j->slab_chunks, j->chunks - first),
                  .dtype = m->dtype,
                  .start = start + first * j->chunk_bytes,
                  .panel_bytes = j->panel_bytes};
        s.next_start = first + s.chunks < j->chunks ? (uintptr_t)s.start + s.chunks * j->chunk_bytes
                                                    : (uintptr_t)m->data + block_offset(j, item + 1);
        if (j->streams) s.next_start = (uintptr_t)s.start + STREAM_LEAD_BYTES;
        if (j->widens) widen_slab(j, &b, &s);
        multiply_slab(j, &b, &s);
    }
}

static size_t most_slab_chunks(const product_job *j) {
    if (j->streams) return j->chunks;
    size_t slab_floats = j->in->rows >= MANY_ROWS ? PL_PRODUCT_SLAB : DECODED_SLAB_BYTES / sizeof(float);
    if (j->widens) return PL_MAX(slab_floats / PL_CHUNK / j->block_outputs, 1);
    size_t tiles = pl_ceil_div(j->in->rows, j->in->tile_rows);
    return PL_MIN(tiles * TILE_SLAB_BYTES, MOST_SLAB_BYTES) / j->chunk_bytes;
}

static uint32_t block_rows(const product_job *j, size_t output_blocks) {
    const pl_packed_inputs *in = j->in;
    size_t balanced = in->rows * output_blocks / ((size_t)BLOCKS_PER_THREAD * j->d->shape.threads);
    size_t wanted_tiles = pl_ceil_div(PL_MAX(balanced, LEAST_BLOCK_ROWS), in->tile_rows);
    size_t room_tiles = PL_PRODUCT_SUMS / j->block_outputs / in->tile_rows;
    return pl_even_part(pl_ceil_div(in->rows, in->tile_rows), PL_MIN(wanted_tiles, room_tiles)) *
           in->tile_rows;
}

void pl_multiply(pl_device *d, const pl_packed_inputs *in, const pl_product *product) {
    const pl_matrix *m = &product->weights.matrix;
    if (in->rows == 0) return;
    if (in->run_cols) {
        pl_multiply_integers(d, in, product);
        return;
    }
    product_job j = {
        .d = d, .in = in, .product = product, .chunks = m->cols / PL_CHUNK, .input_bytes = input_bytes(d, m)};
    j.streams = in->rows == in->tile_rows && !m->coding.bits;
    j.block_outputs = pl_block_outputs(product);
    size_t output_blocks = pl_ceil_div(m->rows, j.block_outputs);
    j.block_rows = block_rows(&j, output_blocks);
    j.row_blocks = (uint32_t)pl_ceil_div(in->rows, j.block_rows);

    j.chunk_bytes = m->coding.bits ? pl_code_chunk_bytes(m->coding) : pl_chunk_bytes(m->dtype);
    j.panel_bytes = m->coding.bits ? m->panel_bytes : j.chunks * j.chunk_bytes;
    j.widens = m->coding.bits || (in->rows >= MANY_ROWS && pl_dtype_bytes(m->dtype) < j.input_bytes);
    j.slab_chunks = pl_even_part(j.chunks, most_slab_chunks(&j));
    pl_thread_pool_run(d->pool, (uint32_t)(output_blocks * j.row_blocks), multiply_block, &j);
}

typedef struct {
    const pl_simd *simd;
    pl_destination to;
} store_job;

static void store_sums(const void *job, uint32_t row, uint32_t first, uint32_t count, float *sums) {
    const store_job *j = job;
    if (j->to.cap > 0) j->simd->cap(sums, j->to.cap, count);
    memcpy(j->to.out + row * j->to.stride + first, sums, count * sizeof *sums);
}

void pl_multiply_into(pl_device *d, const pl_packed_inputs *in, const pl_linear *weights, pl_destination to) {
    pl_multiply(d, in,
                &(pl_product){.weights = *weights, .epilogue = store_sums, .job = &(store_job){d->simd, to}});
}

static float multiply_one(const pl_simd *simd, const float *row, const pl_matrix *m, uint32_t output) {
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

float pl_multiply_one(const pl_device *d, const float *row, const pl_linear *weights, uint32_t output) {
    const pl_matrix *m = &weights->matrix;
    uint32_t run_cols = pl_run_cols(m);
    float sum = run_cols ? pl_multiply_one_in_integers(d, row, m, run_cols, output)
                         : multiply_one(d->simd, row, m, output);
    return weights->bias ? sum + weights->bias[output] : sum;
}
