/* simd.h: the inner loops, of which each instruction set has its own build. They are written once, in simd/,
 * and know nothing of threads or batches.
 *     const pl_simd *simd = pl_isa_choose(st)->simd;
 *     simd->add(sums, sums, bias, count);
 * Unless a loop says otherwise, `count` is a multiple of PL_SIMD_UNIT and pointers take any alignment. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/base/status.h"
#include "common/tensor/functions.h"
#include "common/tensor/storage.h"
#include "kernels/cpu/recurrence.h"
#include "kernels/cpu/runs.h"

#define PL_SIMD_UNIT 16             /* floats in the widest vector */
#define PL_TILE_ROWS 12             /* the most that any instruction set's tile has */
#define PL_TILE_PANELS 4            /* likewise */
#define PL_TILE_E4M3_DIVISOR 256.0F /* a tile reads such codes this much too small, which saves a step */

/* Where the chunks of a tile's panels lie: chunk c of panel p is at panels[p] + c * chunk_bytes, or, for
 * panels that cross KV pages, at panels[p] + offsets[c]. Addresses are integers because those that are only
 * prefetched may lie outside any object. */
typedef struct {
    uintptr_t panels[PL_TILE_PANELS];
    size_t chunk_bytes;
    const size_t *offsets; /* [chunks], or NULL */
} pl_walk;

/* sums[r][16 p + lane] += in[r][k] * panel p's [lane][k], for each k in turn. Every sum has one accumulator,
 * so its bits depend on neither the tile's shape nor where a long product pauses and resumes. */
typedef struct {
    const void *in;  /* from `pack` */
    pl_walk weights; /* panels past `panels` repeat one that exists */
    pl_walk ahead;   /* prefetched meanwhile: its chunk_bytes of each panel for each chunk */
    bool to_l1;      /* it is prefetched that far */
    uint32_t panels;
    uint32_t chunks;
    bool resume; /* otherwise the sums start at zero */
    float *sums;
    size_t sums_stride;
} pl_tile;

/* Multiplies a fixed number of rows by as many panels as the registers then have room for. */
typedef struct {
    void (*run)(const pl_tile *t);
    uint32_t panels;
} pl_tile_kernel;

/* The softmax of some scores, before its division. */
typedef struct {
    float largest;
    float total; /* of exp(score - largest) */
} pl_softmax;

typedef struct {
    /* Products with panels of `dtype`. A tile's inputs are packed as [chunks, rows, 16], in
     * pl_input_dtype. */
    bool multiplies_bf16;
    uint32_t tile_rows;    /* the most */
    uint32_t fastest_rows; /* with PL_F32 panels that are in the cache */
    pl_tile_kernel (*tile_kernel)(pl_dtype dtype, uint32_t rows);
    void (*pack)(void *tile, pl_dtype dtype, uint32_t rows, uint32_t row, const float *from, size_t count);
    /* From a panel of 16-bit numbers to one of PL_F32. */
    void (*widen_chunks)(float *to, const void *from, pl_dtype dtype, size_t chunks);
    /* The lanes whose rows are not NULL, for a multiple of 32 columns. All are of `dtype`. */
    void (*place_lanes)(void *panel, pl_dtype dtype, const void *const rows[16], size_t cols);
    /* For a PL_FLOAT8 matrix. Its runs are chunks, from `pack` with the matrix's dtype. */
    void (*multiply_float8)(const pl_run_block *b);
    /* Decodes part of a quantised matrix to PL_F32, and recodes some of a piece's rows into one. */
    void (*decode_chunks)(float *to, const pl_matrix *m, uint32_t panel, uint32_t first, uint32_t chunks);
    void (*recode)(const pl_matrix *m, const pl_coded_piece *piece, uint32_t first_row, uint32_t rows);

    /* Element by element. `to` may be one of the inputs, except in conversions. */
    void (*widen)(float *to, const void *from, pl_dtype dtype, size_t count);
    void (*narrow)(void *to, pl_dtype dtype, const float *from, size_t count);
    void (*add)(float *to, const float *a, const float *b, size_t count);
    void (*multiply)(float *to, const float *a, const float *b, size_t count);
    void (*blend)(float *to, const float *a, float a_share, const float *b, float b_share, size_t count);
    /* When gated, `from` holds `count` pairs of gate and up. */
    void (*activate)(float *to, const float *from, pl_activation kind, float limit, bool gated, size_t count);
    /* A norm with no gain has gains of 1. */
    void (*normalise)(float *to, const float *from, pl_norm_kind kind, float epsilon, const pl_norm *norm,
                      size_t count);
    void (*gate)(float *x, const float *gates, size_t count); /* x * sigmoid(gates) */
    void (*cap)(float *x, float limit, size_t count);         /* limit * tanh(x / limit) */
    /* Turns the first `count` scores, any number above 0, into exp(scale * score - largest), and the others
     * up to `padded` into zeros. */
    pl_softmax (*weigh)(float *scores, float scale, size_t count, size_t padded);

    void (*convolve)(const pl_convolution *c);
    void (*update_state)(const pl_state_update *u);

    /* Scans of logits, for any `count`. */
    float (*largest)(const float *x, size_t count); /* NaN if any is NaN or +infinity */
    size_t (*find_from)(const float *x, float least, size_t first, size_t count); /* or count */
    size_t (*count_above)(const float *x, float bar, size_t count);
    double (*mass_above)(const float *x, float bar, float shift, size_t count); /* of exp(x - shift) */
    void (*temper)(float *x, float shift, float temperature, size_t count); /* (x - shift) / temperature */
    /* At least x[i] plus the Gumbel noise of tokens[i], and usually less than 1 above. */
    void (*bound_draws)(float *to, const float *x, const uint32_t *tokens, uint64_t key, size_t count);

    /* Probes of the machine. `read` takes 1, 4, 8, 16 or 32 streams of whole cache lines. */
    float (*read)(const void *from, size_t bytes, uint32_t streams, size_t ahead_bytes);
    double (*burn)(uint32_t rounds); /* returns the operations that it did */
} pl_simd;

/* What the inputs are rounded to, for panels of `dtype`. */
static inline pl_dtype pl_input_dtype(const pl_simd *simd, pl_dtype dtype) {
    return simd->multiplies_bf16 && dtype == PL_BF16 ? PL_BF16 : PL_F32;
}
