/* table.c: compiled once for each instruction set, with its flags and its name in PL_SIMD_TABLE. */
#include "common/tensor/recode.h"
#include "kernels/cpu/simd/decode.h"
#include "kernels/cpu/simd/float8.h"
#include "kernels/cpu/simd/place.h"
#include "kernels/cpu/simd/probes.h"
#include "kernels/cpu/simd/recurrence.h"
#include "kernels/cpu/simd/rows.h"
#include "kernels/cpu/simd/scans.h"
#include "kernels/cpu/simd/tiles.h"

/* Rows are inmost, so that a chunk's cache lines are filled in one visit. */
static void recode(const pl_matrix *matrix, const pl_coded_piece *piece, uint32_t first_row, uint32_t rows) {
    const pl_matrix m = *matrix; /* copies, so that the compiler knows no store changes them */
    const pl_coded_piece p = *piece;
    for (uint32_t item = 0, items = pl_recode_items(&m, &p); item < items; item++)
        for (uint32_t row = first_row; row < first_row + rows; row++) pl_recode(&m, &p, row, item);
}

const pl_simd PL_SIMD_TABLE = {
    .multiplies_bf16 = MULTIPLIES_BF16,
    .tile_rows = PL_COUNT(tile_kernels),
    .fastest_rows = PL_MIN(6, PL_COUNT(tile_kernels)),
    .tile_kernel = tile_kernel,
    .pack = pack,
    .widen_chunks = widen_chunks,
    .place_lanes = place_lanes,
    .multiply_float8 = multiply_float8,
    .decode_chunks = decode_chunks,
    .recode = recode,
    .widen = widen,
    .narrow = narrow,
    .add = add,
    .multiply = multiply,
    .blend = blend,
    .activate = activate,
    .normalise = normalise,
    .gate = gate,
    .cap = cap,
    .weigh = weigh,
    .convolve = convolve,
    .update_state = update_state,
    .largest = largest,
    .find_from = find_from,
    .count_above = count_above,
    .mass_above = mass_above,
    .temper = temper,
    .bound_draws = bound_draws,
    .read = read_memory,
    .burn = burn,
};
