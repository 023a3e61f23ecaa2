/* probes.cu: random weights and routes, the comparison of two results, and a cold cache.
 * Weights: uniform, times a factor from 1/4 to 2 for each row, or for each of its groups if it is quantised.
 *          A scale that is taken from the wrong place is then off by a factor of 2 on average.
 * Compare: a warp takes a patch of 256 to 1,023 elements, and holds |result - baseline| to a share of
 *          |baseline|. Rounding errors average out over that many, and a wrong row or tile does not.
 * Bound:   memory bandwidth. All of them run only at start. */
#include "kernels/cuda/choice/probes.h"

#include "common/base/random.h"
#include "common/tensor/recode.h"
#include "kernels/cuda/chooser.h"
#include "kernels/cuda/device/numbers.cuh"

namespace {

constexpr uint32_t THREADS = 256;
constexpr uint32_t PATCH_COLUMNS = 512, LEAST_PATCH = 256;
constexpr long long HOLD_CYCLES = 500000;
constexpr float FP8_RMS = 100; /* of E4M3 numbers whose bits are random */

__device__ __forceinline__ size_t threads_in_grid() {
    return (size_t)gridDim.x * blockDim.x;
}

/* Its root mean square is about 1. */
__device__ __forceinline__ float uneven_factor(uint64_t bits) {
    return pl_exp2(3 * pl_random_unit(bits) - 2);
}

template <typename T>
__global__ void draw_values_kernel(void *to, size_t octets, uint32_t cols, float unit, uint64_t seed) {
    for (size_t i = pl_thread_in_grid(); i < octets; i += threads_in_grid()) {
        float step = uneven_factor(pl_random_at(~seed, i / (cols / 8))) * unit;
        uint64_t bits = pl_random_at(seed, i);
        pl_octet o;
#pragma unroll
        for (uint32_t j = 0; j < 8; j++) o.v[j] = ((float)(uint32_t)(bits >> 8 * j & 0xFF) - 127.5F) * step;
        pl_store_octet(static_cast<T *>(to) + 8 * i, o);
    }
}

/* In E4M3 a magnitude of 0x7F is NaN, and becomes 0x7E. */
__global__ void draw_codes_kernel(uint64_t *to, size_t words, bool fp8, uint64_t seed) {
    constexpr uint64_t ONES = 0x0101010101010101ULL;
    for (size_t i = pl_thread_in_grid(); i < words; i += threads_in_grid()) {
        uint64_t bits = pl_random_at(seed, i);
        to[i] = fp8 ? bits ^ (((bits & 0x7F * ONES) + ONES) >> 7 & ONES) : bits;
    }
}

/* Of codes that are drawn evenly, with a scale of 1. */
float code_rms(pl_coding c) {
    if (c.form == PL_FLOAT8) return FP8_RMS;
    if (!c.table) return (float)(1U << c.bits) / sqrtf(12);
    float squares = 0;
    for (uint32_t code = 0; code < 16; code++) squares += pl_level(c, code) * pl_level(c, code);
    return sqrtf(squares / 16) * pl_table_unit(c.table);
}

/* Zeros and shifts centre the codes, as a checkpoint's do. A product multiplies any mean that is left by the
 * root of its depth, and with 2 bits half a step would take a wide MLP past float16's range. */
__global__ void draw_factors_kernel(pl_matrix m, float unit, uint64_t seed) {
    const uint32_t levels = 1U << m.coding.bits;
    const float middle = (float)(levels - 1) / 2;
    for (size_t i = pl_thread_in_grid(); i < (size_t)m.rows * m.groups; i += threads_in_grid()) {
        uint32_t row = (uint32_t)(i % m.rows), group = (uint32_t)(i / m.rows);
        uint64_t bits = pl_random_at(seed, i);
        float factor = uneven_factor(bits);
        if (pl_is_nested(m.coding)) {
            const bool nibbles = m.coding.form == PL_NESTED_NIBBLES;
            const float typical = nibbles ? 7 : 31;
            uint8_t multiplier = (uint8_t)(factor * typical);
            *(uint8_t *)pl_scale_place(&m, row, group) = (uint8_t)(multiplier * (nibbles ? 0x11 : 1));
            if (m.coding.form == PL_NESTED_SHIFTED) *(uint8_t *)pl_extra_place(&m, row, group) = multiplier;
            if (group % (1U << pl_nest_shift(m.coding)) != 0) continue;
            float base = unit / typical * (0.5F + pl_random_unit(bits << 32));
            pl_base_place(&m, row, group)[0] = pl_f32_to_f16(base);
            if (pl_has_shifts(m.coding))
                pl_base_place(&m, row, group)[PL_CODE_LANES] = pl_f32_to_f16(base * middle);
            continue;
        }
        pl_store_scale(&m, row, group, m.coding.form == PL_ROW_SCALED ? factor : factor * unit);
        if (m.coding.form == PL_ROW_SCALED && group == 0) *pl_row_scale_place(&m, row) = unit;
        if (m.coding.form == PL_ZEROED)
            *(uint8_t *)pl_extra_place(&m, row, group) = (uint8_t)(levels / 2 - 2 + (bits & 3));
        if (m.coding.form == PL_SHIFTED)
            *(uint16_t *)pl_extra_place(&m, row, group) = pl_f32_to_f16(-middle * factor * unit);
    }
}

/* A row takes a run of the experts that are in use. The smaller of two draws starts it, which favours some.
 * Which ones are empty changes with the number of rows. */
__global__ void draw_routes_kernel(uint32_t rows, pl_experts_shape s, pl_routed_expert *routes) {
    uint32_t row = pl_thread_in_grid(), in_use = max(s.used, s.count - pl_cover(s.count, 8));
    if (row >= rows) return;
    uint64_t bits = pl_random_at(rows, row);
    uint32_t start = min((uint32_t)bits % in_use, (uint32_t)(bits >> 32) % in_use);
    uint32_t turn = (uint32_t)pl_mix64(rows) % s.count;
    for (uint32_t i = 0; i < s.used; i++) {
        pl_routed_expert route = {((start + i) % in_use + turn) % s.count,
                                  (0.5F + pl_random_unit(pl_random_at(bits, i))) / (float)s.used};
        routes[(size_t)row * s.used + i] = route;
    }
}

/* A wide row is cut into `across` patches, and narrow ones are joined `down` at a time. */
template <typename T>
__global__ void compare_kernel(pl_cuda_result r, const void *baseline, uint32_t across, uint32_t down,
                               pl_cuda_verdict *verdict) {
    uint32_t octets = r.width / 8, bands = max(r.rows / down, 1U);
    for (size_t patch = pl_thread_in_grid() / PL_WARP; patch < (size_t)bands * across;
         patch += threads_in_grid() / PL_WARP) {
        uint32_t band = (uint32_t)(patch / across), part = (uint32_t)(patch % across);
        uint32_t first_row = band * down, rows = band + 1 == bands ? r.rows - first_row : down;
        uint32_t first = part * octets / across, count = (part + 1) * octets / across - first;
        float error = 0, length = 0;
        for (uint32_t i = pl_lane(); i < rows * count; i += PL_WARP) {
            size_t at = (size_t)(first_row + i / count) * r.stride + (size_t)(first + i % count) * 8;
            pl_octet wanted = pl_load_octet(static_cast<const T *>(baseline) + at);
            pl_octet got = pl_load_octet(static_cast<const T *>(r.data) + at);
#pragma unroll
            for (uint32_t j = 0; j < 8; j++) {
                bool finite = fabsf(wanted.v[j]) < INFINITY;
                error += finite ? (got.v[j] - wanted.v[j]) * (got.v[j] - wanted.v[j]) : 0;
                length += finite ? wanted.v[j] * wanted.v[j] : 0;
            }
        }
        error = pl_warp_reduce(error, pl_plus());
        length = pl_warp_reduce(length, pl_plus());
        if (pl_lane() != 0) continue;
        if (length > 0) verdict->compared = 1;
        if (error <= r.bound * r.bound * length || atomicExch(&verdict->wrong, 1U) != 0) continue;
        verdict->row = first_row;
        verdict->column = first * 8;
        verdict->share = sqrtf(error / length);
        verdict->bound = r.bound;
    }
}

/* The store is there only so that the loads cannot be left out. */
__global__ void cool_kernel(uint4 *data, size_t count) {
    uint32_t mixed = 0;
    for (size_t i = pl_thread_in_grid(); i < count; i += threads_in_grid()) {
        uint4 words = data[i];
        mixed += words.x ^ words.y ^ words.z ^ words.w;
    }
    if (mixed == 0x9E3779B9U) data->x = mixed;
    if (pl_thread_in_grid() != 0) return;
    for (long long start = clock64(); clock64() - start < HOLD_CYCLES;) continue;
}

/* A thread takes 16 items or more. */
uint32_t blocks_for(const pl_cuda_queue *q, size_t items) {
    return (uint32_t)PL_MIN(items / (16 * THREADS) + 1, (size_t)8 * q->multiprocessors);
}

template <typename T>
void draw_values(const pl_cuda_queue *q, const pl_matrix *m, float rms, uint64_t seed) {
    size_t octets = (size_t)m->rows * m->cols / 8;
    PL_LAUNCH(draw_values_kernel<T>, blocks_for(q, octets), THREADS, 0, q->stream, m->data, octets, m->cols,
              rms * sqrtf(12) / 256, seed);
}

template <typename T>
void compare(const pl_cuda_queue *q, const pl_cuda_result *r, const void *baseline,
             pl_cuda_verdict *verdict) {
    PL_LAUNCH(compare_kernel<T>, blocks_for(q, (size_t)r->rows * r->width / 8), THREADS, 0, q->stream, *r,
              baseline, PL_MAX(r->width / PATCH_COLUMNS, 1U), pl_cover(LEAST_PATCH, r->width), verdict);
}

} // namespace

/* The instance of a function template for any of the three types. */
#define FOR_ANY_DTYPE(dtype, function) ((dtype) == PL_F32 ? function<float> : PL_FOR_DTYPE(dtype, function))

void pl_cuda_draw_matrix(const pl_cuda_queue *q, const pl_matrix *m, uint64_t seed) {
    float rms = 1 / sqrtf((float)m->cols);
    if (!m->coding.bits) {
        FOR_ANY_DTYPE(m->dtype, draw_values)(q, m, rms, seed);
        return;
    }
    bool fp8 = m->coding.form == PL_FLOAT8;
    size_t words = m->rows / PL_CODE_LANES * pl_bytes_per_panel(m) / sizeof(uint64_t);
    PL_LAUNCH(draw_codes_kernel, blocks_for(q, words), THREADS, 0, q->stream,
              static_cast<uint64_t *>(m->data), words, fp8, seed);
    PL_LAUNCH(draw_factors_kernel, blocks_for(q, (size_t)m->rows * m->groups), THREADS, 0, q->stream, *m,
              rms / code_rms(m->coding), ~seed);
}

void pl_cuda_draw_routes(const pl_cuda_queue *q, uint32_t rows, const pl_experts_shape *shape,
                         pl_routed_expert *routes) {
    uint32_t threads = pl_threads_for(rows, THREADS);
    PL_LAUNCH(draw_routes_kernel, pl_cover(rows, threads), threads, 0, q->stream, rows, *shape, routes);
}

void pl_cuda_compare(const pl_cuda_queue *q, const pl_cuda_result *result, const void *baseline,
                     pl_cuda_verdict *verdict) {
    FOR_ANY_DTYPE(result->dtype, compare)(q, result, baseline, verdict);
}

void pl_cuda_cool(const pl_cuda_queue *q, void *data, size_t bytes) {
    size_t count = bytes / sizeof(uint4);
    PL_LAUNCH(cool_kernel, blocks_for(q, count), THREADS, 0, q->stream, static_cast<uint4 *>(data), count);
}

cudaError_t pl_cuda_load_probes(pl_dtype dtype) {
    const void *const kernels[] = {(const void *)PL_FOR_DTYPE(dtype, draw_values_kernel),
                                   (const void *)draw_values_kernel<float>,
                                   (const void *)draw_codes_kernel,
                                   (const void *)draw_factors_kernel,
                                   (const void *)draw_routes_kernel,
                                   (const void *)PL_FOR_DTYPE(dtype, compare_kernel),
                                   (const void *)compare_kernel<float>,
                                   (const void *)cool_kernel};
    cudaError_t error = cudaSuccess;
    cudaFuncAttributes attributes;
    for (size_t i = 0; i < PL_COUNT(kernels) && !error; i++)
        error = cudaFuncGetAttributes(&attributes, kernels[i]);
    return error;
}
