/* product.c: out = in * W'.
 * Blocks: a thread takes a block of rows and outputs, and crosses W's columns in slabs. Each tile of rows
 *         passes over the slab, which stays in the cache, and prefetches its share of the next slab, so that
 *         memory is read at an even pace however many rows there are.
 * Bytes:  W once for every block of rows, which is once in decode.
 * Order:  a sum pauses between slabs and resumes exactly, so none of these sizes changes a bit. */
#include "kernels/cpu/product.h"

#include <string.h>

#include "common/base/size.h"
#include "kernels/cpu/panels.h"

enum {
    FEW_ROWS = 32, /* up to here memory is the limit, and a slab should fit the L1 cache */
    FEW_ROWS_OUTPUTS = 64,
    FEW_ROWS_SLAB_BYTES = 2048, /* of each panel */
    MANY_ROWS_OUTPUTS = 128,
    MANY_ROWS_SLAB_BYTES = 16384,
    BLOCKS_PER_THREAD = 16, /* enough that threads finish together */
    LEAST_BLOCK_TILES = 4,
};

uint32_t pl_tile_height(const pl_simd *simd, uint32_t rows) {
    return (uint32_t)pl_ceil_div(rows, pl_ceil_div(rows, simd->tile_rows));
}

typedef struct {
    const pl_device *d;
    const pl_inputs *in;
    const pl_matrix *matrix;
    const float *from;
    const uint32_t *chosen;
} pack_job;

static void pack_tile(const void *job, uint32_t item, uint32_t thread) {
    (void)thread;
    const pack_job *j = job;
    size_t cols = j->matrix->cols;
    uint32_t first = item * j->in->tile_rows;
    uint32_t rows = PL_MIN(j->in->tile_rows, j->in->rows - first);
    float *tile = j->d->scratch.packed + first * cols;
    for (uint32_t r = 0; r < rows; r++) {
        size_t row = j->chosen ? j->chosen[first + r] : first + r;
        j->d->simd->pack(tile, rows, r, j->from + row * cols, cols);
    }
}

pl_inputs pl_pack_inputs(pl_device *d, const float *from, const uint32_t *chosen, uint32_t rows,
                         const pl_matrix *matrix) {
    if (rows == 0 || !matrix->data) return (pl_inputs){0};
    pl_inputs in = {d->scratch.packed, rows, pl_tile_height(d->simd, rows)};
    pl_pool_run(d->pool, (uint32_t)pl_ceil_div(rows, in.tile_rows), pack_tile,
                &(pack_job){d, &in, matrix, from, chosen});
    return in;
}

typedef struct {
    const pl_device *d;
    const pl_inputs *in;
    const pl_product *product;
    uint32_t block_outputs, block_rows, row_blocks;
    uint32_t chunks, slab_chunks;
    size_t chunk_bytes, panel_bytes;
} product_job;

typedef struct {
    uint32_t first_row, rows;
    uint32_t first_output, outputs;
    float *sums; /* [rows, block_outputs] */
} block;

/* The chunks of a block's panels that are in the cache together. */
typedef struct {
    uint32_t first_chunk, chunks;
    uintptr_t start, next_start; /* in the first panel, of this slab and of the thread's next */
} slab;

static void multiply_tile(const product_job *j, const block *b, const slab *s, uint32_t first_row,
                          uint32_t rows, pl_tile *t, size_t ahead_offset) {
    const pl_matrix *m = &j->product->weights.matrix;
    pl_tile_kernel kernel = j->d->simd->tile_kernel(m->dtype, rows);
    size_t inputs_before =
        (size_t)(b->first_row + first_row) * m->cols + (size_t)s->first_chunk * PL_CHUNK * rows;
    t->in = j->in->tiles + inputs_before;
    for (uint32_t first = 0, panels = b->outputs / PL_PANEL; first < panels; first += kernel.panels) {
        t->panels = PL_MIN(kernel.panels, panels - first);
        t->sums = b->sums + (size_t)first_row * j->block_outputs + (size_t)first * PL_PANEL;
        for (uint32_t p = 0; p < kernel.panels; p++) {
            size_t offset = PL_MIN(first + p, panels - 1) * j->panel_bytes;
            t->weights.panels[p] = s->start + offset;
            t->ahead.panels[p] = s->next_start + offset + ahead_offset;
        }
        kernel.run(t);
    }
}

static void finish_rows(const product_job *j, const block *b, uint32_t first_row, uint32_t rows) {
    const pl_product *p = j->product;
    for (uint32_t row = first_row; row < first_row + rows; row++) {
        float *sums = b->sums + (size_t)row * j->block_outputs;
        if (p->weights.bias) j->d->simd->add(sums, sums, p->weights.bias + b->first_output, b->outputs);
        p->finish(p->job, b->first_row + row, b->first_output, b->outputs, sums);
    }
}

static uintptr_t block_start(const product_job *j, uint32_t item) {
    size_t first_panel = (size_t)(item / j->row_blocks) * j->block_outputs / PL_PANEL;
    return (uintptr_t)j->product->weights.matrix.data + first_panel * j->panel_bytes;
}

static void multiply_block(const void *job, uint32_t item, uint32_t thread) {
    const product_job *j = job;
    block b = {.first_row = item % j->row_blocks * j->block_rows,
               .first_output = item / j->row_blocks * j->block_outputs,
               .sums = pl_desk_of(j->d, thread)};
    b.rows = PL_MIN(j->block_rows, j->in->rows - b.first_row);
    b.outputs = PL_MIN(j->block_outputs, j->product->weights.matrix.rows - b.first_output);
    uint32_t height = j->in->tile_rows;
    pl_tile t = {.weights.chunk_bytes = j->chunk_bytes,
                 .ahead.chunk_bytes = pl_ceil_div(j->chunk_bytes, pl_ceil_div(b.rows, height)),
                 .sums_stride = j->block_outputs};

    for (slab s = {.start = block_start(j, item)}; s.first_chunk < j->chunks; s.first_chunk += s.chunks) {
        s.chunks = PL_MIN(j->slab_chunks, j->chunks - s.first_chunk);
        bool last = s.first_chunk + s.chunks == j->chunks;
        s.next_start = last ? block_start(j, item + 1) : s.start + s.chunks * j->chunk_bytes;
        t.chunks = s.chunks;
        t.resume = s.first_chunk > 0;
        size_t ahead_offset = 0;
        for (uint32_t row = 0; row < b.rows; row += height, ahead_offset += s.chunks * t.ahead.chunk_bytes) {
            uint32_t rows = PL_MIN(height, b.rows - row);
            multiply_tile(j, &b, &s, row, rows, &t, ahead_offset);
            if (last) finish_rows(j, &b, row, rows);
        }
        s.start = s.next_start;
    }
}

/* The size of the parts, if `count` is cut evenly into the fewest of at most `most`. */
static uint32_t even_part(size_t count, size_t most) {
    return (uint32_t)pl_ceil_div(count, pl_ceil_div(count, most));
}

void pl_multiply(pl_device *d, const pl_inputs *in, const pl_product *product) {
    const pl_matrix *m = &product->weights.matrix;
    if (in->rows == 0) return;
    bool few = in->rows <= FEW_ROWS;
    product_job j = {d, in, product, .chunks = m->cols / PL_CHUNK, .chunk_bytes = pl_chunk_bytes(m->dtype)};
    j.panel_bytes = j.chunks * j.chunk_bytes;
    j.slab_chunks = even_part(j.chunks, (few ? FEW_ROWS_SLAB_BYTES : MANY_ROWS_SLAB_BYTES) / j.chunk_bytes);

    j.block_outputs = few ? FEW_ROWS_OUTPUTS : MANY_ROWS_OUTPUTS;
    while (product->unit && j.block_outputs % product->unit != 0) j.block_outputs += FEW_ROWS_OUTPUTS;
    size_t output_blocks = pl_ceil_div(m->rows, j.block_outputs);

    size_t tiles = pl_ceil_div(in->rows, in->tile_rows);
    size_t balanced = tiles * output_blocks / ((size_t)BLOCKS_PER_THREAD * d->shape.threads);
    size_t roomy = PL_PRODUCT_SUMS / j.block_outputs / in->tile_rows;
    size_t most_tiles = few ? tiles : PL_MAX(balanced, LEAST_BLOCK_TILES);
    j.block_rows = even_part(tiles, PL_MIN(most_tiles, roomy)) * in->tile_rows;
    j.row_blocks = (uint32_t)pl_ceil_div(in->rows, j.block_rows);
    pl_pool_run(d->pool, (uint32_t)(output_blocks * j.row_blocks), multiply_block, &j);
}

typedef struct {
    float *out;
    size_t stride;
} store_job;

static void store_sums(const void *job, uint32_t row, uint32_t first, uint32_t count, float *sums) {
    const store_job *j = job;
    memcpy(j->out + row * j->stride + first, sums, count * sizeof *sums);
}

void pl_multiply_into(pl_device *d, const pl_inputs *in, const pl_linear *weights, float *out,
                      size_t stride) {
    store_job job = {.stride = stride};
    job.out = out;
    pl_multiply(d, in, &(pl_product){.weights = *weights, .finish = store_sums, .job = &job});
}

float pl_multiply_one(const pl_simd *simd, const float *row, const pl_linear *weights, uint32_t output) {
    enum { STRETCH_COLS = 256 };
    const pl_matrix *m = &weights->matrix;
    _Alignas(64) float packed[STRETCH_COLS];
    float sums[PL_PANEL] = {0};
    pl_tile t = {.in = packed, .panels = 1, .resume = true, .sums = sums};
    t.weights.chunk_bytes = pl_chunk_bytes(m->dtype);
    for (size_t col = 0; col < m->cols; col += STRETCH_COLS) {
        size_t cols = PL_MIN(STRETCH_COLS, m->cols - col);
        simd->pack(packed, 1, 0, row + col, cols);
        const char *start = pl_panel_of(m, output / PL_PANEL) + col / PL_CHUNK * t.weights.chunk_bytes;
        for (size_t p = 0; p < PL_TILE_PANELS; p++) t.weights.panels[p] = (uintptr_t)start;
        t.ahead = t.weights;
        t.chunks = (uint32_t)(cols / PL_CHUNK);
        simd->tile_kernel(m->dtype, 1).run(&t);
    }
    return weights->bias ? sums[output % PL_PANEL] + weights->bias[output] : sums[output % PL_PANEL];
}
