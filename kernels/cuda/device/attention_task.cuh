/* attention_task.cuh: how attention is cut into blocks and tiles. kernels/attention.cu has the overview.
 * A "query" is one head of one row. Those that share a KV head are packed, row by row, into the same tiles,
 * so a page is read once for all of them.
 *
 * The sums of 16 queries over 512 dimensions would take all of a warp's registers. So such a head is cut into
 * "slices" of its dimensions, and a group of warps has one each. They add up their partial scores in shared
 * memory, so nothing is read or multiplied twice. */
#pragma once

#include <type_traits>

#include "kernels/cuda/device/cache.cuh"
#include "kernels/cuda/fp8.h"

namespace pl_attention {

/* Rows of 16-byte chunks in shared memory. Eight rows must fall in different banks. An odd pitch does that,
 * and leaves a lane's addresses a constant apart. Permuting the chunks takes more instructions, but less
 * room. */
template <uint32_t CHUNKS_, bool TIGHT>
struct shared_rows {
    static constexpr uint32_t CHUNKS = CHUNKS_;
    static constexpr bool PERMUTED = TIGHT && CHUNKS % 8 == 0;
    static constexpr uint32_t PITCH = PERMUTED ? CHUNKS : CHUNKS | 1;

    static __device__ __forceinline__ uint32_t at(uint32_t row, uint32_t chunk) {
        return row * PITCH + (PERMUTED ? (chunk & ~7U) + ((chunk ^ row) & 7U) : chunk);
    }
};

/* A round's keys, or its values, in shared memory. With codes, the tokens' scales follow the rows. */
template <uint32_t SIZE_, uint32_t TOKENS, bool CODED, bool TIGHT>
struct shared_slab {
    static constexpr uint32_t SIZE = SIZE_;
    using Rows = shared_rows<SIZE / (CODED ? 16 : 8), TIGHT>;
    static constexpr uint32_t SCALES_AT = TOKENS * Rows::PITCH;
    static constexpr uint32_t CHUNKS = SCALES_AT + (CODED ? TOKENS / 4 : 0);
};

/* Queries and keys have D dimensions, and values and results have V. */
template <uint32_t D_, uint32_t V_, bool DECODE_, pl_dtype CACHE_>
struct tiling {
    static constexpr uint32_t D = D_, V = V_;
    static constexpr bool DECODE = DECODE_;
    static constexpr pl_dtype CACHE = CACHE_;
    static constexpr bool CODED = CACHE == PL_INT8 || CACHE == PL_E4M3;
    /* What the tensor cores multiply. Codes of either kind are exact in float16, and cheapest to widen to it.
     */
    using Operand = std::conditional_t<CACHE == PL_BF16, __nv_bfloat16, __half>;

    static constexpr bool SLICED = D > 256;
    static constexpr uint32_t SLICES = !SLICED ? 1 : DECODE ? 4 : 2;
    /* In a round. Large heads take fewer, to stay within the registers and leave room for a second block. */
    static constexpr uint32_t KEYS = SLICED ? 16 : D > (DECODE ? 128 : CODED ? 64 : 80) ? 32 : 64;
    /* The rounds that shared memory holds. Decode needs as many bytes in flight with 8 bits as with 16. */
    static constexpr uint32_t STAGES = DECODE && CODED ? 2 : 1;
    /* Groups take different pages in decode, and different queries in prefill. */
    static constexpr uint32_t GROUPS = DECODE ? KEYS / PL_PAGE_TOKENS : 4 / SLICES;
    static constexpr uint32_t WARPS = GROUPS * SLICES, THREADS = WARPS * PL_WARP;
    /* The blocks that a multiprocessor has registers for. Without cp.async, copies need more of those. */
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
    static constexpr uint32_t RESIDENT = 2;
#else
    static constexpr uint32_t RESIDENT = !DECODE ? 2 : D > 64 ? 3 : 4;
#endif
    static constexpr uint32_t COPIED_KEYS = KEYS / WARPS; /* by one warp, all from one page */
    /* A warp's work, in tiles of 16. Two tiles of queries halve the reads of shared memory. */
    static constexpr int QUERY_TILES = DECODE || D > 128 ? 1 : 2;
    static constexpr int KEY_TILES = DECODE ? 1 : KEYS / 16;
    static constexpr uint32_t QUERIES = DECODE ? 16 : GROUPS * QUERY_TILES * 16;
    static constexpr uint32_t QUERY_OCTETS = D / 8, OCTETS = V / 8, WARP_OCTETS = OCTETS / SLICES;
    /* Where queries and slabs do not fit together, the queries move to registers before the first round, in
     * steps of 16 dimensions. A T4 has no registers for the last few, so those park by the slabs. */
    static constexpr bool HOLDS_QUERIES = SLICED && !DECODE;
    static constexpr uint32_t PARKED_STEPS = HOLDS_QUERIES ? 6 : 0;
    static constexpr uint32_t HELD_STEPS = HOLDS_QUERIES ? D / SLICES / 16 - PARKED_STEPS : 0;

    /* Shared memory holds the queries, a slab of keys and one of values for each stage, the slices' partial
     * scores, the parked steps, and with codes a factor for each query. Offsets count chunks. Rows are tight
     * where some cards would otherwise hold fewer blocks. */
    static constexpr bool TIGHT = !DECODE && !HOLDS_QUERIES && (!CODED || D > 128);
    using QueryRows = shared_rows<QUERY_OCTETS, TIGHT>;
    using Keys = shared_slab<D, KEYS, CODED, TIGHT>;
    using Values = shared_slab<V, KEYS, CODED, TIGHT>;
    static constexpr uint32_t QUERY_CHUNKS = QUERIES * QueryRows::PITCH;
    static constexpr uint32_t STAGE_CHUNKS = Keys::CHUNKS + Values::CHUNKS;
    static constexpr uint32_t SLABS_AT = HOLDS_QUERIES ? 0 : QUERY_CHUNKS;
    static constexpr uint32_t SCORES_AT = SLABS_AT + STAGES * STAGE_CHUNKS;
    static constexpr uint32_t PARKED_AT = SCORES_AT + (SLICED ? 2 * THREADS : 0);
    static constexpr uint32_t FACTORS_AT = PL_MAX(QUERY_CHUNKS, PARKED_AT + PARKED_STEPS * THREADS);
    static constexpr uint32_t SHARED_BYTES = (FACTORS_AT + (CODED ? QUERIES / 4 : 0)) * 16;
    static_assert(SHARED_BYTES <= 65536, "the smallest card has no more");

    static __device__ __forceinline__ uint32_t group() {
        return pl_warp() / SLICES;
    }
    /* Where the warp's slice begins, in a row of this many chunks. */
    static __device__ __forceinline__ uint32_t warp_first_chunk(uint32_t chunks) {
        return pl_warp() % SLICES * (chunks / SLICES);
    }
    static __device__ __forceinline__ uint32_t warp_first_query() {
        return DECODE ? 0 : group() * QUERY_TILES * 16;
    }
    static __device__ __forceinline__ uint32_t warp_first_key() {
        return DECODE && GROUPS > 1 ? group() * 16 : 0;
    }
    /* The query of a lane's accumulators, in one half of one of the warp's tiles. */
    static __device__ __forceinline__ uint32_t lane_query(int tile, int half) {
        return warp_first_query() + 16 * tile + 8 * half + pl_lane() / 4;
    }
};

/* Where the results are rounded to fp8, for the product that reads them. */
enum class rounding : uint32_t {
    NOT_HERE,
    IN_REGISTERS, /* each 128 columns that share a scale end in one half of a warp */
    WHOLE_ROW,    /* the last of a row's blocks to end reads the row back */
};

struct arguments {
    const void *query;
    void *out;
    const char *cache;
    const pl_span *spans; /* those of this launch */
    const uint32_t *pages;
    uint32_t first_row; /* of the first of them */
    uint32_t heads, kv_heads, heads_per_kv;
    uint32_t window;
    pl_dtype dtype; /* of the queries and the results */
    float scale_log2;
    float cap_log2;           /* of scores after that scale, or 0 */
    const float *sinks;       /* [heads], or NULL */
    const uint4 *gates;       /* laid out as the results are, or NULL */
    float2 *partial_weights;  /* [rows * heads, splits]: max and sum */
    float *partial_values;    /* [rows * heads, splits, V] */
    uint32_t *split_arrivals; /* [spans, gridDim.x] */
    uint32_t *row_arrivals;   /* [spans] */
    rounding rounds;
    pl_cuda_narrowing narrowing;
};

/* Calls `use` with a value of the model's type. One kernel serves both types if its cache has 8 bits, since
 * its loop is the same. */
template <typename Tile, typename Use>
__device__ __forceinline__ void with_model_type(const arguments &a, Use use) {
    if constexpr (!Tile::CODED) {
        use(typename Tile::Operand{});
    } else if (a.dtype == PL_BF16) {
        use(__nv_bfloat16{});
    } else {
        use(__half{});
    }
}

/* A block's share. Blocks are [tile of queries and KV head, span, split]. */
struct task {
    pl_span span;
    uint32_t kv_head;
    uint32_t first_query, queries; /* within the span */
    uint32_t begin, end;           /* of the positions that they see */
    uint32_t start, stop;          /* of this block's part of those */
    uint32_t splits;               /* the blocks that share them */
};

/* Where a query and its result are. */
struct place {
    uint32_t row, head;
};

/* These two take one of the block's queries. Those past its last repeat that one. */

__device__ __forceinline__ place place_of(const arguments &a, const task &k, uint32_t query) {
    query = k.first_query + min(query, k.queries - 1);
    return {k.span.first_row + query / a.heads_per_kv, k.kv_head * a.heads_per_kv + query % a.heads_per_kv};
}

__device__ __forceinline__ uint32_t position_of(const arguments &a, const task &k, uint32_t query) {
    return k.span.first_position + (k.first_query + min(query, k.queries - 1)) / a.heads_per_kv;
}

/* In [rows * heads]. */
__device__ __forceinline__ size_t index_of(const arguments &a, place at) {
    return (size_t)at.row * a.heads + at.head;
}

/* False if the block has nothing to do. */
template <typename Tile>
__device__ __forceinline__ bool find_task(const arguments &a, task &k) {
    k = {};
    k.span = a.spans[blockIdx.y];
    k.kv_head = blockIdx.x % a.kv_heads;
    k.splits = gridDim.z;
    /* The last queries see the most keys, so they start first. */
    k.first_query = (gridDim.x - 1 - blockIdx.x) / a.kv_heads * Tile::QUERIES;
    if (k.first_query >= k.span.row_count * a.heads_per_kv) return false;
    k.queries = min(k.span.row_count * a.heads_per_kv - k.first_query, Tile::QUERIES);
    k.end = position_of(a, k, k.queries - 1) + 1;
    k.begin = pl_window_start(position_of(a, k, 0), a.window);
    uint32_t start = k.begin / PL_PAGE_TOKENS * PL_PAGE_TOKENS;
    uint32_t share = pl_cover(pl_cover(k.end - start, Tile::KEYS), gridDim.z) * Tile::KEYS;
    k.start = start + blockIdx.z * share;
    k.stop = min(k.start + share, k.end);
    if (!Tile::DECODE) return true;
    /* A recorded launch has blocks enough for the longest context. */
    k.splits = pl_cover(k.end - start, share);
    return k.start < k.stop;
}

/* What the host needs to know of one instance of a kernel. */
struct variant {
    void (*kernel)(arguments);
    uint32_t threads, shared_bytes, queries, keys, resident;
};

variant decode_variant(pl_dtype kv_dtype, uint32_t head_stride);
variant prefill_variant(pl_dtype kv_dtype, uint32_t head_stride);

/* Those two call this. `kernel_of` takes a tiling, and gives its kernel. */
template <bool DECODE, typename KernelOf>
variant choose_variant(pl_dtype kv_dtype, uint32_t head_stride, KernelOf kernel_of) {
    auto describe = [&](auto tile) {
        using Tile = decltype(tile);
        return variant{kernel_of(tile), Tile::THREADS, Tile::SHARED_BYTES,
                       Tile::QUERIES,   Tile::KEYS,    Tile::RESIDENT};
    };
    auto of_size = [&](auto size) {
        constexpr uint32_t D = decltype(size)::value, V = D == PL_LONG_KEYS ? PL_SHORT_VALUES : D;
        switch (kv_dtype) {
        case PL_INT8: return describe(tiling<D, V, DECODE, PL_INT8>{});
        case PL_E4M3: return describe(tiling<D, V, DECODE, PL_E4M3>{});
        case PL_BF16: return describe(tiling<D, V, DECODE, PL_BF16>{});
        default: return describe(tiling<D, V, DECODE, PL_F16>{});
        }
    };
    switch (head_stride) {
    case 16: return of_size(std::integral_constant<uint32_t, 16>{});
    case 32: return of_size(std::integral_constant<uint32_t, 32>{});
    case 64: return of_size(std::integral_constant<uint32_t, 64>{});
    case 80: return of_size(std::integral_constant<uint32_t, 80>{});
    case 96: return of_size(std::integral_constant<uint32_t, 96>{});
    case 128: return of_size(std::integral_constant<uint32_t, 128>{});
    case PL_LONG_KEYS: return of_size(std::integral_constant<uint32_t, PL_LONG_KEYS>{});
    case 256: return of_size(std::integral_constant<uint32_t, 256>{});
    default: return of_size(std::integral_constant<uint32_t, 512>{});
    }
}

} // namespace pl_attention
