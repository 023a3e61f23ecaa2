/* product.h: rows of activations times a matrix, on all of a rank's threads, in decode and prefill alike.
 *     pl_packed_inputs in = pl_pack_inputs(d, activations, NULL, rows, &matrix);
 *     pl_multiply(d, &in, &(pl_product){.weights = {matrix, bias}, .epilogue = activate, .job = &job});
 * The sums never go to memory whole: each stretch is handed to `epilogue` while it is still in the cache. */
#pragma once

#include "common/base/size.h"
#include "kernels/cpu/device.h"

/* A product's inputs. They are in the device's scratch memory, and last until the next are packed. */
typedef struct {
    char *tiles;
    pl_dtype dtype; /* PL_F32, PL_BF16, or PL_INT8 for runs that are rounded to integers */
    size_t row_bytes;
    uint32_t rows;
    uint32_t tile_rows; /* the last tile may have fewer */
    uint32_t run_cols;  /* if the matrix is multiplied in runs; otherwise 0 */
} pl_packed_inputs;

/* Packs rows chosen[0] to chosen[rows - 1] of `from`, or its first rows if `chosen` is NULL, for products
 * with `matrix` or some of its panels. */
pl_packed_inputs pl_pack_inputs(pl_device *d, const float *from, const uint32_t *chosen, uint32_t rows,
                                const pl_matrix *matrix);

/* Gets outputs `first` to `first + count - 1` of a row, bias included, and may spoil them. */
typedef void pl_epilogue(const void *job, uint32_t row, uint32_t first, uint32_t count, float *sums);

typedef struct {
    pl_linear weights;
    uint32_t unit; /* stretches are cut only at multiples of this, if not 0, and of 32 */
    pl_epilogue *epilogue;
    const void *job;
} pl_product;

#define PL_BLOCK_OUTPUTS 64 /* four panels */

typedef struct {
    float *out;
    size_t stride;
    float cap; /* the limit for pl_simd's `cap`, or 0 for none */
} pl_destination;

void pl_multiply(pl_device *d, const pl_packed_inputs *in, const pl_product *product);
void pl_multiply_into(pl_device *d, const pl_packed_inputs *in, const pl_linear *weights, pl_destination to);

/* One output for one row, with the bits that pl_multiply gives it. The matrix is not reordered.
 * Any thread may call it. */
float pl_multiply_one(const pl_device *d, const float *row, const pl_linear *weights, uint32_t output);

/* A wave is several products with few rows each, whose matrices have one shape. The threads pack all of their
 * inputs and then multiply them all, so they wait for each other twice in a wave, and not in each product. */

#define PL_WAVE_MEMBERS 16
#define PL_WAVE_MEMBER_ROWS PL_RUN_ROWS /* the most, unless a member is alone */

typedef struct {
    const float *rows;
    const uint32_t *chosen; /* as for pl_pack_inputs */
} pl_source;

typedef struct {
    pl_product product; /* with no `unit` */
    pl_source source;
    uint32_t rows; /* above 0; together the members have at most the device's max_rows */
} pl_wave_member;

typedef enum {
    PL_IN_ANY_ORDER,
    PL_IN_TURN, /* an output reaches the members' epilogues one after another, so they can add to one sum */
} pl_wave_order;

void pl_multiply_wave(pl_device *d, const pl_wave_member *members, uint32_t count, pl_wave_order order);

/* The size of the parts, if `count` is cut evenly into the fewest of at most `most`. */
static inline uint32_t pl_even_part(size_t count, size_t most) {
    PL_ASSERT(count > 0);
    return (uint32_t)pl_ceil_div(count, pl_ceil_div(count, most));
}
