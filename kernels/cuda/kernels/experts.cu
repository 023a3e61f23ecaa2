/* experts.cu: what surrounds the experts' grouped products: choosing, sorting into tiles, and summing.
 * Layout: a warp for an expert's logits of 8 rows, then for each row's choice; one block to sort; a block for
 *         each row to sum.
 * Bytes:  the router once for every 8 rows, from L2. Summing reads 2 for each slot's element.
 * Bound:  launch latency in decode.
 * Order:  a slot's place depends on timing, but its values do not; a row sums its likeliest expert first. */
#include "kernels/cuda/device/weights.cuh"
#include "kernels/cuda/routing.h"

namespace {

constexpr uint32_t THREADS = 128, WARPS = THREADS / PL_WARP, NONE = UINT32_MAX, ROUTED_ROWS = 8;

/* Blocks are [some rows, some experts]. */
template <typename T>
__global__ void router_kernel(pl_experts_args a, pl_router router, uint32_t rows, float *logits) {
    const pl_matrix &m = router.matrix;
    uint32_t experts = a.shape.count;
    uint32_t expert = blockIdx.y * WARPS + pl_warp(), first_row = blockIdx.x * ROUTED_ROWS;
    if (expert >= experts) return;
    float sums[ROUTED_ROWS] = {};
#pragma unroll 2
    for (uint32_t col = 8 * pl_lane(); col < m.cols; col += 8 * PL_WARP) {
        pl_octet w = m.coding.bits
                         ? pl_load_weights<T>(m, expert, col)
                         : pl_load_octet(static_cast<const float *>(m.data) + (size_t)expert * m.cols + col);
#pragma unroll
        for (uint32_t r = 0; r < ROUTED_ROWS; r++) {
            if (first_row + r >= rows) continue;
            const T *in = static_cast<const T *>(a.in) + (size_t)(first_row + r) * m.cols;
            pl_octet x = pl_load_octet(in + col);
#pragma unroll
            for (uint32_t i = 0; i < 8; i++) {
                if (m.order)
                    x.v[i] = pl_unpack<T>(reinterpret_cast<const uint16_t *>(in)[m.order[col + i]]).x;
                sums[r] += w.v[i] * x.v[i];
            }
        }
    }
#pragma unroll
    for (uint32_t r = 0; r < ROUTED_ROWS; r++) {
        if (first_row + r >= rows) continue;
        float sum = pl_warp_reduce(sums[r], pl_plus{});
        if (pl_lane() == 0) logits[(size_t)(first_row + r) * experts + expert] = sum;
    }
}

/* Warp-wide: the likeliest expert not yet taken. Bit i of a lane's `taken` stands for expert 32 i + lane.
 * Even if logits are NaN, the result is a real expert. */
__device__ __forceinline__ uint32_t take_likeliest(const float *logits, uint32_t experts, uint32_t &taken) {
    float best = -INFINITY;
    uint32_t own = NONE;
    for (uint32_t e = pl_lane(); e < experts; e += PL_WARP) {
        float logit = fmaxf(logits[e], -INFINITY);
        if (taken >> e / PL_WARP & 1U || (own != NONE && logit <= best)) continue;
        best = logit;
        own = e;
    }
    bool wins = best == pl_warp_reduce(best, pl_larger{});
    uint32_t expert = ~pl_warp_reduce(wins ? ~own : 0U, pl_larger{});
    if (expert == own) taken |= 1U << expert / PL_WARP;
    return expert;
}

/* Lane i keeps a row's choice i. */
__global__ void choose_kernel(pl_experts_args a, pl_router router, uint32_t rows, const float *logits) {
    const pl_experts_shape &s = a.shape;
    size_t row = pl_thread_in_grid() / PL_WARP;
    if (row >= rows) return;
    logits += row * s.count;
    uint32_t taken = 0, own = 0;
    for (uint32_t i = 0; i < s.used; i++) {
        uint32_t expert = take_likeliest(logits, s.count, taken);
        if (i == pl_lane()) own = expert;
    }
    bool keeps = pl_lane() < s.used;
    float largest = __shfl_sync(PL_ALL_LANES, logits[own], 0), total = 0;
    for (uint32_t e = pl_lane(); e < s.count; e += PL_WARP) total += expf(logits[e] - largest);
    total = pl_warp_reduce(total, pl_plus{});
    float weight = keeps ? expf(logits[own] - largest) / total : 0.0F;
    if (router.renormalises) weight /= pl_warp_reduce(weight, pl_plus{}) + router.epsilon;
    if (keeps) a.routes[row * s.used + pl_lane()] = {own, weight};
}

/* A counting sort, with a thread for each expert. */
__global__ void sort_kernel(pl_cuda_routing r, const pl_routed_expert *routes, uint32_t used, uint32_t slots,
                            uint32_t tile_rows, uint32_t tile_count) {
    uint32_t *counts = PL_SHARED(uint32_t), *next = counts + blockDim.x, expert = threadIdx.x;
    counts[expert] = 0;
    for (uint32_t i = threadIdx.x; i < tile_count; i += blockDim.x) r.tiles[i] = {0, 0, 0};
    __syncthreads();
    for (uint32_t i = threadIdx.x; i < slots; i += blockDim.x) atomicAdd(&counts[routes[i].expert], 1U);
    __syncthreads();

    uint32_t first = 0, tile = 0, count = counts[expert];
    for (uint32_t e = 0; e < expert && count > 0; e++) {
        first += counts[e];
        tile += pl_cover(counts[e], tile_rows);
    }
    for (uint32_t done = 0; done < count; done += tile_rows)
        r.tiles[tile++] = {expert, first + done, min(count - done, tile_rows)};
    next[expert] = first;
    __syncthreads();
    for (uint32_t i = threadIdx.x; i < slots; i += blockDim.x) {
        uint32_t slot = r.route_slots[i] = atomicAdd(&next[routes[i].expert], 1U);
        r.slot_rows[slot] = i / used;
    }
}

template <typename T>
__global__ void mix_kernel(pl_experts_args a, uint32_t hidden, const uint32_t *slots, const void *results) {
    T *row = static_cast<T *>(a.out) + (size_t)blockIdx.x * hidden;
    const pl_routed_expert *routes = a.routes + (size_t)blockIdx.x * a.shape.used;
    slots += (size_t)blockIdx.x * a.shape.used;
    for (uint32_t col = 8 * threadIdx.x; col < hidden; col += 8 * blockDim.x) {
        pl_octet sum = a.first ? pl_octet{} : pl_load_octet(static_cast<const T *>(row) + col);
        for (uint32_t n = 0; n < a.shape.used; n++) {
            pl_octet result =
                pl_load_octet(static_cast<const T *>(results) + (size_t)slots[n] * hidden + col);
#pragma unroll
            for (int i = 0; i < 8; i++) sum.v[i] += routes[n].weight * result.v[i];
        }
        pl_store_octet(row + col, sum);
    }
}

} // namespace

cudaError_t pl_cuda_load_routing(pl_dtype dtype) {
    const void *kernels[] = {(const void *)PL_FOR_DTYPE(dtype, router_kernel), (const void *)choose_kernel,
                             (const void *)sort_kernel, (const void *)PL_FOR_DTYPE(dtype, mix_kernel)};
    cudaFuncAttributes attributes;
    for (const void *kernel : kernels)
        if (cudaError_t error = cudaFuncGetAttributes(&attributes, kernel)) return error;
    return cudaSuccess;
}

void pl_cuda_route(const pl_cuda_queue *q, uint32_t rows, const pl_experts_args *a) {
    float *logits = q->scratch.routing.logits;
    auto kernel = PL_FOR_DTYPE(q->shape.dtype, router_kernel);
    PL_LAUNCH(kernel, dim3(pl_cover(rows, ROUTED_ROWS), pl_cover(a->shape.count, WARPS)), THREADS, 0,
              q->stream, *a, *a->router, rows, logits);
    PL_LAUNCH(choose_kernel, pl_cover(rows, WARPS), THREADS, 0, q->stream, *a, *a->router, rows,
              static_cast<const float *>(logits));
}

void pl_cuda_sort_routes(const pl_cuda_queue *q, uint32_t rows, const pl_experts_args *a,
                         const pl_cuda_product *grouped) {
    uint32_t threads = pl_threads_for(PL_MAX(a->shape.count, PL_MIN(rows, 512U)), 1024);
    PL_LAUNCH(sort_kernel, 1, threads, sizeof(uint32_t) * 2 * threads, q->stream, q->scratch.routing,
              a->routes, a->shape.used, rows * a->shape.used, grouped->rows, grouped->tile_count);
}

void pl_cuda_mix(const pl_cuda_queue *q, uint32_t rows, const pl_experts_args *a) {
    auto kernel = PL_FOR_DTYPE(q->shape.dtype, mix_kernel);
    PL_LAUNCH(kernel, rows, pl_threads_for(q->shape.hidden / 8, 512), 0, q->stream, *a, q->shape.hidden,
              static_cast<const uint32_t *>(q->scratch.routing.route_slots),
              static_cast<const void *>(q->scratch.work));
}
