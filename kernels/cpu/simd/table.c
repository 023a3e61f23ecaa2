/* table.c: compiled once for each instruction set, with its flags and its name in PL_SIMD_TABLE. */
#include "kernels/cpu/simd/probes.h"
#include "kernels/cpu/simd/rows.h"
#include "kernels/cpu/simd/scans.h"
#include "kernels/cpu/simd/tiles.h"

const pl_simd PL_SIMD_TABLE = {
    .tile_rows = PL_COUNT(tile_kernels),
    .fastest_rows = PL_MIN(6, PL_COUNT(tile_kernels)),
    .tile_kernel = tile_kernel,
    .pack = pack,
    .widen_chunks = widen_chunks,
    .widen = widen,
    .narrow = narrow,
    .add = add,
    .multiply = multiply,
    .blend = blend,
    .activate = activate,
    .normalise = normalise,
    .weigh = weigh,
    .largest = largest,
    .find_from = find_from,
    .count_above = count_above,
    .mass_above = mass_above,
    .temper = temper,
    .bound_draws = bound_draws,
    .read = read_memory,
    .burn = burn,
};
