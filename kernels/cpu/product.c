/* product.c: packs a product's inputs, and shares its blocks of rows and outputs among the threads.
 * Bytes: W once for every block of rows, which is once in decode.
 * Order: each sum is made by one thread, so the division changes no bit. */
#include "kernels/cpu/product.h"

#include <string.h>

#include "kernels/cpu/blocks.h"
#include "kernels/cpu/panels.h"

enum {
    PACKED_TOGETHER = 8,    /* rows that fill whole cache lines of a tile */
    BLOCKS_PER_THREAD = 16, /* enough that threads finish together */
    LEAST_BLOCK_ROWS = 64,  /* that repay reading W again */
};

_Static_assert(sizeof(pl_rounded_run) <= PL_CHUNK * sizeof(float), "runs fit where floats do");
_Static_assert(PL_BLOCK_OUTPUTS == PL_RUN_PANELS * PL_PANEL, "a kernel takes a whole block");

/* Packing */

/* How some rows will be packed, after `rows_before` others of the same length. */
static pl_packed_inputs arrange(const pl_device *d, size_t rows_before, uint32_t rows, const pl_matrix *m) {
    uint32_t run_cols = pl_run_cols(m);
    pl_dtype dtype = run_cols ? pl_run_input_dtype(d->simd, m) : pl_slab_input_dtype(d->simd, m);
    bool rounded = run_cols && dtype == PL_INT8;
    return (pl_packed_inputs){
        .tiles = (char *)(d->scratch.packed + rows_before * m->cols),
        .dtype = dtype,
        .row_bytes = rounded ? m->cols / run_cols * sizeof(pl_rounded_run) : m->cols * pl_dtype_bytes(dtype),
        .rows = rows,
        .tile_rows = run_cols ? pl_even_part(rows, PL_RUN_ROWS) : pl_slab_tile_rows(d->simd, rows),
        .run_cols = run_cols};
}

static void pack_row(const pl_device *d, const pl_packed_inputs *in, const pl_matrix *m, pl_source source,
                     uint32_t row) {
    const float *from = source.rows + (size_t)(source.chosen ? source.chosen[row] : row) * m->cols;
    uint32_t r = row % in->tile_rows, height = PL_MIN(in->tile_rows, in->rows - (row - r));
    void *tile = in->tiles + (row - r) * in->row_bytes;
    if (in->dtype == PL_INT8) {
        d->integers->round((pl_rounded_run *)tile + r, height, from, m, in->run_cols, 0, m->cols);
    } else if (!m->order) {
        d->simd->pack(tile, in->dtype, height, r, from, m->cols);
    } else {
        for (size_t col = 0; col < m->cols; col++)
            ((float *)tile)[(col / PL_CHUNK * height + r) * PL_CHUNK + col % PL_CHUNK] = from[m->order[col]];
    }
}

typedef struct {
    const pl_device *d;
    const pl_packed_inputs *in;
    const pl_matrix *matrix;
    pl_source source;
} pack_job;

static void pack_rows(const void *job, uint32_t item, uint32_t thread) {
    (void)thread;
    const pack_job *j = job;
    for (uint32_t row = item * PACKED_TOGETHER; row < PL_MIN((item + 1) * PACKED_TOGETHER, j->in->rows);
         row++)
        pack_row(j->d, j->in, j->matrix, j->source, row);
}

pl_packed_inputs pl_pack_inputs(pl_device *d, const float *from, const uint32_t *chosen, uint32_t rows,
                                const pl_matrix *matrix) {
    if (rows == 0 || !matrix->data) return (pl_packed_inputs){0};
    pl_packed_inputs in = arrange(d, 0, rows, matrix);
    pl_thread_pool_run(d->pool, (uint32_t)pl_ceil_div(rows, PACKED_TOGETHER), pack_rows,
                       &(pack_job){.d = d, .in = &in, .matrix = matrix, .source = {from, chosen}});
    return in;
}

/* One product */

/* The outputs that a thread takes together. */
static uint32_t block_outputs(const pl_product *p) {
    uint32_t outputs = PL_BLOCK_OUTPUTS;
    while (p->unit && outputs % p->unit != 0) outputs += PL_BLOCK_OUTPUTS;
    return outputs;
}

/* It may lie past the matrix. */
static uintptr_t panel_address(const pl_matrix *m, size_t output) {
    size_t panel_bytes = m->coding.bits ? m->panel_bytes : m->cols / PL_CHUNK * pl_chunk_bytes(m->dtype);
    return (uintptr_t)m->data + output / PL_PANEL * panel_bytes;
}

/* Completes the block, which has what differs between callers. Many rows need the L1 cache for themselves. */
static void multiply_block(pl_block *b, uint32_t thread) {
    b->sums = pl_thread_scratch(b->d, thread);
    b->outputs = PL_MIN(b->sums_stride, b->product->weights.matrix.rows - b->first_output);
    b->to_l1 = b->d->prefetches_to_l1 && b->in->rows <= PL_RUN_ROWS;
    const float *bias = b->product->weights.bias;
    for (size_t i = 0; bias && i < b->outputs; i += PL_PANEL)
        __builtin_prefetch(bias + b->first_output + i, 0, 2);
    (b->in->run_cols ? pl_multiply_runs : pl_multiply_slabs)(b);
}

typedef struct {
    const pl_device *d;
    const pl_packed_inputs *in;
    const pl_product *product;
    uint32_t block_outputs, block_rows, row_blocks;
} product_job;

static void multiply_item(const void *job, uint32_t item, uint32_t thread) {
    const product_job *j = job;
    uint32_t first_row = item % j->row_blocks * j->block_rows;
    size_t next_output = (size_t)((item + 1) / j->row_blocks) * j->block_outputs;
    multiply_block(&(pl_block){.d = j->d,
                               .in = j->in,
                               .product = j->product,
                               .first_row = first_row,
                               .rows = PL_MIN(j->block_rows, j->in->rows - first_row),
                               .first_output = item / j->row_blocks * j->block_outputs,
                               .sums_stride = j->block_outputs,
                               .next = panel_address(&j->product->weights.matrix, next_output)},
                   thread);
}

static uint32_t block_rows(const product_job *j, size_t output_blocks) {
    const pl_packed_inputs *in = j->in;
    if (in->run_cols) return in->tile_rows;
    size_t balanced = in->rows * output_blocks / ((size_t)BLOCKS_PER_THREAD * j->d->shape.threads);
    size_t wanted_tiles = pl_ceil_div(PL_MAX(balanced, LEAST_BLOCK_ROWS), in->tile_rows);
    size_t room_tiles = PL_PRODUCT_SUMS / j->block_outputs / in->tile_rows;
    return pl_even_part(pl_ceil_div(in->rows, in->tile_rows), PL_MIN(wanted_tiles, room_tiles)) *
           in->tile_rows;
}

void pl_multiply(pl_device *d, const pl_packed_inputs *in, const pl_product *product) {
    if (in->rows == 0) return;
    product_job j = {.d = d, .in = in, .product = product, .block_outputs = block_outputs(product)};
    size_t output_blocks = pl_ceil_div(product->weights.matrix.rows, j.block_outputs);
    j.block_rows = block_rows(&j, output_blocks);
    j.row_blocks = (uint32_t)pl_ceil_div(in->rows, j.block_rows);
    pl_thread_pool_run(d->pool, (uint32_t)(output_blocks * j.row_blocks), multiply_item, &j);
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

float pl_multiply_one(const pl_device *d, const float *row, const pl_linear *weights, uint32_t output) {
    const pl_matrix *m = &weights->matrix;
    float sum = pl_run_cols(m) ? pl_multiply_one_by_runs(d, row, m, output)
                               : pl_multiply_one_by_slabs(d->simd, row, m, output);
    return weights->bias ? sum + weights->bias[output] : sum;
}

/* A wave of products */

typedef struct {
    const pl_device *d;
    const pl_wave_member *members;
    uint32_t count, blocks;
    pl_packed_inputs in[PL_WAVE_MEMBERS];
} wave_job;

static void pack_member(const void *job, uint32_t item, uint32_t thread) {
    (void)thread;
    const wave_job *j = job;
    const pl_wave_member *member = &j->members[item];
    for (uint32_t row = 0; row < member->rows; row++)
        pack_row(j->d, &j->in[item], &member->product.weights.matrix, member->source, row);
}

static void multiply_member(const wave_job *j, uint32_t member, uint32_t block, uint32_t next_member,
                            uint32_t next_block, uint32_t thread) {
    const pl_matrix *next = &j->members[next_member % j->count].product.weights.matrix;
    multiply_block(&(pl_block){.d = j->d,
                               .in = &j->in[member],
                               .product = &j->members[member].product,
                               .rows = j->in[member].rows,
                               .first_output = block * PL_BLOCK_OUTPUTS,
                               .sums_stride = PL_BLOCK_OUTPUTS,
                               .next = panel_address(next, (size_t)next_block * PL_BLOCK_OUTPUTS)},
                   thread);
}

static void multiply_in_any_order(const void *job, uint32_t item, uint32_t thread) {
    const wave_job *j = job;
    multiply_member(j, item / j->blocks, item % j->blocks, (item + 1) / j->blocks, (item + 1) % j->blocks,
                    thread);
}

static void multiply_in_turn(const void *job, uint32_t block, uint32_t thread) {
    const wave_job *j = job;
    for (uint32_t member = 0; member < j->count; member++)
        multiply_member(j, member, block, member + 1, block + (member + 1) / j->count, thread);
}

void pl_multiply_wave(pl_device *d, const pl_wave_member *members, uint32_t count, pl_wave_order order) {
    PL_ASSERT(count > 0 && count <= PL_WAVE_MEMBERS);
    const pl_matrix *first = &members->product.weights.matrix;
    if (count == 1) {
        pl_packed_inputs in =
            pl_pack_inputs(d, members->source.rows, members->source.chosen, members->rows, first);
        pl_multiply(d, &in, &members->product);
        return;
    }
    wave_job j = {.d = d,
                  .members = members,
                  .count = count,
                  .blocks = (uint32_t)pl_ceil_div(first->rows, PL_BLOCK_OUTPUTS)};
    for (uint32_t i = 0, rows = 0; i < count; rows += members[i++].rows) {
        PL_ASSERT(members[i].rows <= PL_WAVE_MEMBER_ROWS && rows + members[i].rows <= d->shape.max_rows);
        j.in[i] = arrange(d, rows, members[i].rows, &members[i].product.weights.matrix);
    }
    pl_thread_pool_run(d->pool, count, pack_member, &j);
    if (order == PL_IN_TURN) {
        pl_thread_pool_run(d->pool, j.blocks, multiply_in_turn, &j);
    } else {
        pl_thread_pool_run(d->pool, count * j.blocks, multiply_in_any_order, &j);
    }
}
