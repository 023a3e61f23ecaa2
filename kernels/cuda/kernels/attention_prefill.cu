/* attention_prefill.cu: attention for spans of many rows.
 * Layout: a block's warps take different queries, and share each round's keys and values. With heads of 512,
 *         two warps take the same queries and a slice each. Where several blocks share a context, a second
 *         kernel merges their results.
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
        float2 *to = reinterpret_cast<float2 *>(a.partial_values + slot * Tile::V);
        for_each_pair<Tile>(p.values[m], half, [=](uint32_t pair, float2 sums) { to[pair] = sums; });
    }
}

/* A warp's results pass through the shared memory of its queries, so that a lane has 16 adjacent bytes. */
template <typename Tile>
struct result_chunk {
    static constexpr uint32_t PER_LANE = 16 * Tile::QUERY_TILES * Tile::WARP_OCTETS / PL_WARP;
    uint32_t query, chunk;

    __device__ __forceinline__ explicit result_chunk(uint32_t index) {
        const uint32_t i = index * PL_WARP + pl_lane();
        query = Tile::warp_first_query() + i / Tile::WARP_OCTETS;
        chunk = Tile::warp_first_chunk(Tile::OCTETS) + i % Tile::WARP_OCTETS;
    }
    __device__ __forceinline__ uint4 &packed() const {
        return PL_SHARED(uint4)[Tile::QueryRows::at(query, chunk)];
    }
};

/* The gates come from global memory, so a lane asks for several before it uses any. */
template <typename T, typename Tile>
__device__ __forceinline__ void gate_results(const arguments &a, const task &k) {
    constexpr uint32_t COUNT = result_chunk<Tile>::PER_LANE, AT_ONCE = COUNT % 4 == 0 ? 4 : 2;
    static_assert(COUNT % AT_ONCE == 0);
#pragma unroll 1
    for (uint32_t first = 0; first < COUNT; first += AT_ONCE) {
        uint4 gates[AT_ONCE];
#pragma unroll
        for (uint32_t i = 0; i < AT_ONCE; i++) {
            const result_chunk<Tile> own(first + i);
            gates[i] = load_gates(a, place_of(a, k, own.query), Tile::V, 8 * own.chunk, true);
        }
#pragma unroll
        for (uint32_t i = 0; i < AT_ONCE; i++) {
            uint4 &packed = result_chunk<Tile>(first + i).packed();
            packed = pl_pack_octet<T>(pl_apply_gates<T>(pl_unpack_octet<T>(packed), gates[i]));
        }
    }
}

template <typename T, typename Tile>
__device__ __forceinline__ void store_whole(const arguments &a, const task &k, const accumulators<Tile> &p) {
    using Rows = typename Tile::QueryRows;
#pragma unroll
    for (int i = 0; i < 2 * Tile::QUERY_TILES; i++) {
        int m = i / 2, half = i % 2;
        uint32_t query = Tile::lane_query(m, half);
        float inverse = inverse_of_sum(a, place_of(a, k, query).head, p.max[m][half], p.sum[m][half]);
        for_each_pair<Tile>(p.values[m], half, [=](uint32_t pair, float2 sums) {
            uint32_t word = 4 * Rows::at(query, pair / 4) + pair % 4;
            PL_SHARED(uint32_t)[word] = pl_pack<T>(sums.x * inverse, sums.y * inverse);
        });
    }
    __syncwarp();
    if (a.gates) gate_results<T, Tile>(a, k);
#pragma unroll 1
    for (uint32_t i = 0; i < result_chunk<Tile>::PER_LANE; i++) {
        const result_chunk<Tile> own(i);
        store_result<T>(a, place_of(a, k, own.query), Tile::V, 8 * own.chunk, own.packed(),
                        own.query < k.queries);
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
