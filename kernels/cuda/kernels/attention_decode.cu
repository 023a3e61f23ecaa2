/* attention_decode.cu: attention for spans of one row.
 * Layout: a block's warps take the same queries and a page each, so they meet only at the end. With heads of
 *         512 they share one page, and take a slice each. Where several blocks share a context, the last of
 *         them to end merges their results.
 * Bytes:  each cached key and value once: 2 (D + V) for a token's KV head, or D + V + 8 in 8 bits. A group
 *         of warps has up to 32 (D + V) bytes in flight with either.
 * Bound:  memory bandwidth. */
#include "kernels/cuda/device/attention_results.cuh"
#include "kernels/cuda/device/attention_walk.cuh"

using namespace pl_attention;

namespace {

/* The groups' results meet in shared memory: weights where the queries were, and values in the slabs. */
template <typename Tile>
struct meeting {
    static_assert(Tile::GROUPS * 16 * Tile::V / 4 <= Tile::STAGES * Tile::STAGE_CHUNKS &&
                      Tile::GROUPS * 16 / 2 <= Tile::SLABS_AT,
                  "they must fit");

    static __device__ __forceinline__ float2 &weights(uint32_t group, uint32_t query) {
        return PL_SHARED(float2)[group * 16 + query];
    }
    static __device__ __forceinline__ float *values(uint32_t group, uint32_t query) {
        return PL_SHARED(float) + 4 * Tile::SLABS_AT + (group * 16 + query) * Tile::V;
    }
};

template <typename Tile>
__device__ __forceinline__ void share_results(const task &k, const accumulators<Tile> &p) {
    __syncthreads();
#pragma unroll
    for (int half = 0; half < 2; half++) {
        uint32_t query = Tile::lane_query(0, half);
        if (query >= k.queries) continue;
        if (pl_lane() % 4 == 0)
            meeting<Tile>::weights(Tile::group(), query) = {p.max[0][half], p.sum[0][half]};
        float2 *to = reinterpret_cast<float2 *>(meeting<Tile>::values(Tile::group(), query));
        for_each_pair<Tile>(p.values[0], half, [=](uint32_t pair, float2 sums) { to[pair] = sums; });
    }
    __syncthreads();
}

template <typename Tile>
__device__ __forceinline__ partial merge_groups(uint32_t query, uint32_t element) {
    partial total;
#pragma unroll
    for (uint32_t group = 0; group < Tile::GROUPS; group++) {
        float2 weights = meeting<Tile>::weights(group, query);
        merge(total, {weights.x, weights.y, pl_load_octet(meeting<Tile>::values(group, query) + element)});
    }
    return total;
}

template <typename Tile>
__device__ __forceinline__ void store_split(const arguments &a, const task &k) {
#pragma unroll 1
    for (uint32_t i = threadIdx.x; i < k.queries * Tile::OCTETS; i += Tile::THREADS) {
        uint32_t query = i / Tile::OCTETS, element = i % Tile::OCTETS * 8;
        partial own = merge_groups<Tile>(query, element);
        size_t slot = first_slot_of(a, place_of(a, k, query), gridDim.z) + blockIdx.z;
        pl_store_octet(a.partial_values + slot * Tile::V + element, own.values);
        if (element == 0) a.partial_weights[slot] = {own.max, own.sum};
    }
}

template <typename Tile>
__device__ __forceinline__ void store_whole(const arguments &a, const task &k) {
#pragma unroll 1
    for (uint32_t i = threadIdx.x; i - pl_lane() < k.queries * Tile::OCTETS; i += Tile::THREADS) {
        uint32_t query = i / Tile::OCTETS, element = i % Tile::OCTETS * 8;
        bool live = query < k.queries;
        place at = place_of(a, k, query);
        const uint4 gates = load_gates(a, at, Tile::V, element, live);
        partial whole;
        if (live)
            whole = k.splits == 1
                        ? merge_groups<Tile>(query, element)
                        : merge_splits(a, first_slot_of(a, at, gridDim.z), k.splits, Tile::V, element);
        with_model_type<Tile>(a, [&](auto type) {
            using T = decltype(type);
            store_result<T>(a, at, Tile::V, element, conclude<T>(a, at, whole, gates), live);
        });
    }
}

/* Few blocks come here, and a copy in every kernel would take a quarter of this file's time to compile. */
template <typename T>
__attribute__((noinline)) __device__ void round_row(pl_cuda_fp8_rows to, const void *out, uint32_t row,
                                                    uint32_t width) {
    const uint4 *from = static_cast<const uint4 *>(out) + (size_t)row * (width / 8);
    __syncthreads(); /* pl_arrives_last and the rounding use the same shared memory */
    pl_narrow_row<T, 4>(to, row, width, [=](uint32_t col) { return __ldcg(from + col / 8); });
}

template <typename Tile>
__global__ void __launch_bounds__(Tile::THREADS, Tile::RESIDENT) decode_attention_kernel(arguments a) {
    pl_release_next();
    pl_await_inputs();
    task k;
    if (!find_task<Tile>(a, k)) return;
    accumulators<Tile> p;
    walk_keys<Tile>(a, k, p);
    find_task<Tile>(a, k); /* again, which spares the loop its registers */
    share_results<Tile>(k, p);
    if (k.splits > 1) {
        store_split<Tile>(a, k);
        if (!pl_arrives_last(a.split_arrivals + (blockIdx.y * gridDim.x + blockIdx.x), k.splits)) return;
    }
    store_whole<Tile>(a, k);
    if (a.rounds == rounding::WHOLE_ROW && pl_arrives_last(a.row_arrivals + blockIdx.y, gridDim.x))
        with_model_type<Tile>(a, [&](auto type) {
            round_row<decltype(type)>(a.narrowing.to, a.out, k.span.first_row, a.heads * Tile::V);
        });
}

} // namespace

variant pl_attention::decode_variant(pl_dtype kv_dtype, uint32_t head_stride) {
    return choose_variant<true>(kv_dtype, head_stride,
                                [](auto tile) { return &decode_attention_kernel<decltype(tile)>; });
}
