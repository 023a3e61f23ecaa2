/* attention_prefill.cu: attention for spans of many rows.
 * Layout: a block's warps take different queries, and share each round's keys and values. Where several
 *         blocks share a context, a second kernel merges their results.
 * Bytes:  a block reads its keys and values once, and most of them from the L2 cache.
 * Bound:  tensor cores. Every warp widens all of an 8-bit round, between its multiplications. */
#include "kernels/cuda/device/attention_results.cuh"
#include "kernels/cuda/device/attention_walk.cuh"

using namespace pl_attention;

namespace {

template <typename Tile>
__device__ __forceinline__ void store_split(const arguments &a, const task &k, const accumulators<Tile> &p) {
#pragma unroll
    for (int i = 0; i < 2 * Tile::QUERY_TILES; i++) {
        int m = i / 2, half = i % 2;
        uint32_t query = Tile::lane_query(m, half);
        if (query >= k.queries) continue;
        size_t slot = first_slot_of(a, place_of(a, k, query), gridDim.z) + blockIdx.z;
        if (pl_lane() % 4 == 0) a.partial_weights[slot] = {p.max[m][half], p.sum[m][half]};
        float2 *to = reinterpret_cast<float2 *>(a.partial_values + slot * Tile::D);
        for_each_pair<Tile>(p.values[m], half, [=](uint32_t pair, float2 sums) { to[pair] = sums; });
    }
}

/* A warp's results pass through the shared memory of its queries, so that a lane has 16 adjacent bytes. */
template <typename T, typename Tile>
__device__ __forceinline__ void store_whole(const arguments &a, const task &k, const accumulators<Tile> &p) {
    using Rows = typename Tile::QueryRows;
#pragma unroll
    for (int i = 0; i < 2 * Tile::QUERY_TILES; i++) {
        int m = i / 2, half = i % 2;
        float inverse = __fdividef(1.0F, p.sum[m][half]);
        for_each_pair<Tile>(p.values[m], half, [=](uint32_t pair, float2 sums) {
            PL_SHARED(uint32_t)
            [4 * Rows::at(Tile::lane_query(m, half), pair / 4) + pair % 4] =
                pl_pack<T>(sums.x * inverse, sums.y * inverse);
        });
    }
    __syncwarp();
#pragma unroll 1
    for (uint32_t i = pl_lane(); i < 16 * Tile::QUERY_TILES * Tile::OCTETS; i += PL_WARP) {
        uint32_t query = Tile::warp_first_query() + i / Tile::OCTETS, chunk = i % Tile::OCTETS;
        store_result<T>(a, place_of(a, k, query), Tile::D, 8 * chunk,
                        PL_SHARED(uint4)[Rows::at(query, chunk)], query < k.queries);
    }
}

template <typename Tile>
__global__ void __launch_bounds__(Tile::THREADS, Tile::RESIDENT) prefill_attention_kernel(arguments a) {
    pl_release_next();
    pl_await_inputs();
    task k;
    if (!find_task<Tile>(a, k)) return;
    accumulators<Tile> p;
    walk_keys<Tile>(a, k, p);
    find_task<Tile>(a, k); /* again, which spares the loop its registers */
    if (k.splits > 1) return store_split<Tile>(a, k, p);
    with_model_type<Tile>(a, [&](auto type) { store_whole<decltype(type), Tile>(a, k, p); });
}

} // namespace

variant pl_attention::prefill_variant(pl_dtype kv_dtype, uint32_t head_stride) {
    return choose_variant<false>(kv_dtype, head_stride,
                                 [](auto tile) { return &prefill_attention_kernel<decltype(tile)>; });
}
