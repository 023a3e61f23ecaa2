/* attention.cu: causal attention over the paged cache, on tensor cores, with a running softmax.
 * Shapes: query, out [rows, heads, D]. A "query" below is one head of one row. Those that share a KV head are
 *         packed, row by row, into the same tiles, so a page is read once for all of them.
 * Layout: a block walks its keys in rounds, copying V while it uses K and the next K while it uses V. For
 *         spans of many rows, its warps take different queries and share each round's keys. For spans of one
 *         row, they take the same queries and a page each. When there are few blocks, several share a
 *         context. In decode the last of them to end merges their results, and in prefill a second kernel.
 * Bytes:  decode reads each cached key and value once: 4D for a token's KV head, or 2D + 8 in 8 bits.
 * Bound:  memory bandwidth in decode, tensor cores in prefill.
 * Order:  depends on the number of splits, and so on the batch. */
#include "kernels/cuda/attention.h"
#include "kernels/cuda/device/cache.cuh"

namespace {

template <uint32_t D_, bool DECODE_>
struct tiling {
    static constexpr uint32_t D = D_;
    static constexpr bool DECODE = DECODE_;
    /* In a round. Large heads take fewer, to stay within the registers and leave room for a second block. */
    static constexpr uint32_t KEYS = D > (DECODE ? 128 : 80) ? 32 : 64;
    static constexpr uint32_t WARPS = DECODE ? KEYS / PL_PAGE_TOKENS : 4;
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
    static constexpr uint32_t QUERIES = DECODE ? 16 : WARPS * QUERY_TILES * 16;

    /* Shared memory holds the queries, keys and values as rows of 16-byte chunks. Eight rows must fall in
     * different banks: by permuting chunks where D allows, which fits Turing's 64 KiB, or else by padding. */
    static constexpr uint32_t CHUNKS = D / 8;
    static constexpr uint32_t PITCH = CHUNKS % 8 == 0 ? CHUNKS : CHUNKS + 1;
    static constexpr uint32_t SHARED_BYTES = (QUERIES + 2 * KEYS) * PITCH * 16;
    static_assert(SHARED_BYTES <= 65536, "the smallest card has no more");

    static __device__ __forceinline__ uint32_t at(uint32_t row, uint32_t chunk) {
        return row * PITCH + (PITCH == CHUNKS ? (chunk & ~7U) + ((chunk ^ row) & 7U) : chunk);
    }
    static __device__ __forceinline__ uint32_t warp_first_query() {
        return DECODE ? 0 : pl_warp() * QUERY_TILES * 16;
    }
    static __device__ __forceinline__ uint32_t warp_first_key() {
        return DECODE ? pl_warp() * 16 : 0;
    }
    /* Waits for the copies that this warp will read. */
    static __device__ __forceinline__ void await_copies() {
        pl_copy_wait<0>();
        if constexpr (DECODE) {
            __syncwarp();
        } else {
            __syncthreads();
        }
    }
};

struct arguments {
    const void *query;
    void *out;
    const char *cache;
    const pl_span *spans; /* those of this launch */
    const uint32_t *pages;
    uint32_t first_row; /* of the first of them */
    uint32_t heads, kv_heads, heads_per_kv;
    uint32_t slab_bytes;
    bool quantised;
    uint32_t window;
    float scale_log2;
    float cap;               /* of scores before they are scaled, or 0 */
    float2 *partial_weights; /* [rows * heads, splits]: max and sum */
    float2 *partial_values;  /* [rows * heads, splits, D / 2] */
    uint32_t *arrivals;      /* [rows * heads] */
};

/* A block's share. Blocks are [tile of queries and KV head, span, split]. */
struct task {
    pl_span span;
    uint32_t kv_head;
    uint32_t first_query, queries; /* within the span */
    uint32_t begin, end;           /* of the positions that they see */
    uint32_t start, stop;          /* of this block's part of those */
    uint32_t splits;               /* the blocks that share them */
};

/* Two elements of a result, over some of the keys: the sums of 2^(score - max), alone and times values. */
struct partial {
    float max, sum, x, y;
};

/* A warp's results, laid out as the tensor cores' accumulators. A lane sums only its own columns. */
template <typename Tile>
struct accumulators {
    float values[Tile::QUERY_TILES][Tile::CHUNKS][4];
    float max[Tile::QUERY_TILES][2], sum[Tile::QUERY_TILES][2];
};

template <typename Tile>
using scores = float[Tile::QUERY_TILES][2 * Tile::KEY_TILES][4];

__device__ __forceinline__ partial merge(const partial &a, const partial &b) {
    float max = fmaxf(a.max, b.max), base = pl_softmax_base(max);
    float u = pl_exp2(a.max - base), v = pl_exp2(b.max - base);
    return {max, a.sum * u + b.sum * v, a.x * u + b.x * v, a.y * u + b.y * v};
}

/* Where one of the block's queries is in [rows * heads]. */
__device__ __forceinline__ size_t index_of(const arguments &a, const task &k, uint32_t query) {
    query += k.first_query;
    return (size_t)(k.span.first_row + query / a.heads_per_kv) * a.heads +
           (k.kv_head * a.heads_per_kv + query % a.heads_per_kv);
}

__device__ __forceinline__ uint32_t position_of(const arguments &a, const task &k, uint32_t query) {
    return k.span.first_position + (k.first_query + min(query, k.queries - 1)) / a.heads_per_kv;
}

template <typename T, typename Tile>
__device__ __forceinline__ void copy_queries(const arguments &a, const task &k, uint4 *to) {
#pragma unroll 2
    for (uint32_t i = threadIdx.x; i < Tile::QUERIES * Tile::CHUNKS; i += Tile::WARPS * PL_WARP) {
        uint32_t query = i / Tile::CHUNKS, chunk = i % Tile::CHUNKS;
        const uint4 *from =
            static_cast<const uint4 *>(a.query) + index_of(a, k, min(query, k.queries - 1)) * Tile::CHUNKS;
        pl_copy_async(to + Tile::at(query, chunk), from + chunk, true);
    }
}

/* The page that this warp copies from, in the round that starts at `position`. */
template <typename Tile>
__device__ __forceinline__ uint32_t page_of(const arguments &a, const task &k, uint32_t position) {
    position += pl_warp() * Tile::COPIED_KEYS;
    return position < k.end ? a.pages[k.span.first_page + position / PL_PAGE_TOKENS] : 0;
}

/* Copies this warp's part of a round's keys or values. Slots past the end, and pages behind the window, may
 * hold NaN, which a weight of zero would not hide, so they become zeros without being read. */
template <typename T, typename Tile>
__device__ __forceinline__ void copy_slab(const arguments &a, const task &k, uint32_t position, uint32_t page,
                                          bool values, uint4 *to) {
    constexpr int COPIES = Tile::COPIED_KEYS * Tile::CHUNKS / PL_WARP;
    uint32_t first_key = pl_warp() * Tile::COPIED_KEYS, first_slot = first_key % PL_PAGE_TOKENS;
    uint32_t wanted =
        position + first_key + Tile::COPIED_KEYS <= k.begin ? 0 : k.end - min(position + first_key, k.end);
    const char *slab =
        a.cache + pl_keys_offset(page, k.kv_head, a.kv_heads, a.slab_bytes) + (values ? a.slab_bytes : 0);
    if (!a.quantised) {
        const uint4 *from = reinterpret_cast<const uint4 *>(slab) + first_slot * Tile::CHUNKS;
#pragma unroll
        for (int n = 0; n < COPIES; n++) {
            uint32_t i = n * PL_WARP + pl_lane(), key = i / Tile::CHUNKS;
            pl_copy_async(to + Tile::at(first_key + key, i % Tile::CHUNKS), from + i, key < wanted);
        }
        pl_copy_commit();
        return;
    }
    /* As many loads in flight as there are registers for. */
    constexpr int BATCH = Tile::D > (Tile::DECODE ? 128 : 96) ? COPIES / 2 : COPIES;
    const uint2 *from = reinterpret_cast<const uint2 *>(slab) + first_slot * Tile::CHUNKS;
    const float *scales = reinterpret_cast<const float *>(slab + pl_scale_offset(Tile::D, first_slot));
#pragma unroll 1
    for (int first = 0; first < COPIES; first += BATCH) {
        uint2 bytes[BATCH] = {};
        float scale[BATCH] = {};
#pragma unroll
        for (int n = 0; n < BATCH; n++) {
            uint32_t i = (first + n) * PL_WARP + pl_lane(), key = i / Tile::CHUNKS;
            if (key >= wanted) continue;
            bytes[n] = from[i];
            scale[n] = scales[key];
        }
#pragma unroll
        for (int n = 0; n < BATCH; n++) {
            uint32_t i = (first + n) * PL_WARP + pl_lane();
            uint4 *chunk = to + Tile::at(first_key + i / Tile::CHUNKS, i % Tile::CHUNKS);
            pl_octet o;
#pragma unroll
            for (uint32_t j = 0; j < 8; j++)
                o.v[j] = pl_byte_less(j < 4 ? bytes[n].x : bytes[n].y, j % 4, 128.0F) * scale[n];
            pl_store_octet(reinterpret_cast<T *>(chunk), o);
        }
    }
    pl_copy_commit();
}

template <typename T, typename Tile>
__device__ __forceinline__ void multiply_keys(const uint4 *queries, const uint4 *keys, scores<Tile> &s) {
    uint32_t lane = pl_lane();
    queries += Tile::warp_first_query() * Tile::PITCH;
    keys += Tile::warp_first_key() * Tile::PITCH;
#pragma unroll
    for (uint32_t chunk = 0; chunk < Tile::CHUNKS; chunk += 2) {
        uint32_t q[Tile::QUERY_TILES][4], key[4];
#pragma unroll
        for (int m = 0; m < Tile::QUERY_TILES; m++)
            pl_load_matrices(q[m], queries + 16 * m * Tile::PITCH + Tile::at(lane % 16, chunk + lane / 16));
#pragma unroll
        for (int n = 0; n < Tile::KEY_TILES; n++) {
            pl_load_matrices(key, keys + 16 * n * Tile::PITCH +
                                      Tile::at(lane % 8 + lane / 16 * 8, chunk + lane / 8 % 2));
#pragma unroll
            for (int m = 0; m < Tile::QUERY_TILES; m++) {
                pl_mma<T>(s[m][2 * n], q[m], key[0], key[1]);
                pl_mma<T>(s[m][2 * n + 1], q[m], key[2], key[3]);
            }
        }
    }
}

template <typename Tile>
__device__ __forceinline__ void hide_unseen(const arguments &a, const task &k, uint32_t position,
                                            scores<Tile> &s) {
    position += Tile::warp_first_key() + pl_lane() % 4 * 2;
#pragma unroll
    for (int m = 0; m < Tile::QUERY_TILES; m++) {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            uint32_t query = Tile::warp_first_query() + 16 * m + 8 * half + pl_lane() / 4;
            uint32_t own = Tile::DECODE ? k.end - 1 : position_of(a, k, query);
#pragma unroll
            for (int i = 0; i < 4 * Tile::KEY_TILES; i++) /* a later key's distance wraps */
                if (own - (position + i / 2 * 8 + i % 2) >= a.window)
                    s[m][i / 2][2 * half + i % 2] = -INFINITY;
        }
    }
}

template <typename Tile>
__device__ __forceinline__ void cap_scores(float cap, scores<Tile> &s) {
#pragma unroll
    for (int i = 0; i < Tile::QUERY_TILES * Tile::KEY_TILES * 8; i++) {
        float &score = s[i / (8 * Tile::KEY_TILES)][i / 4 % (2 * Tile::KEY_TILES)][i % 4];
        score = pl_cap(score, cap);
    }
}

/* Turns scores into weights, and rescales the results so far to the new maximum. */
template <typename Tile>
__device__ __forceinline__ void weigh(float scale_log2, scores<Tile> &s, accumulators<Tile> &p) {
#pragma unroll
    for (int m = 0; m < Tile::QUERY_TILES; m++) {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            float max = -INFINITY;
#pragma unroll
            for (auto &tile : s[m]) max = fmaxf(max, fmaxf(tile[2 * half], tile[2 * half + 1]));
            max = fmaxf(p.max[m][half], pl_warp_reduce<4>(max, pl_larger{}) * scale_log2);
            float base = pl_softmax_base(max), decay = pl_exp2(p.max[m][half] - base);
            p.max[m][half] = max;
            p.sum[m][half] *= decay;
#pragma unroll
            for (int i = 2 * half; i < 2 * half + 2; i++) {
#pragma unroll
                for (auto &tile : s[m]) {
                    tile[i] = pl_exp2(fmaf(tile[i], scale_log2, -base));
                    p.sum[m][half] += tile[i];
                }
#pragma unroll
                for (auto &tile : p.values[m]) tile[i] *= decay;
            }
        }
    }
}

/* Two accumulators side by side are laid out as the left operand of the next product. */
template <typename T, typename Tile>
__device__ __forceinline__ void add_values(const scores<Tile> &s, const uint4 *values,
                                           accumulators<Tile> &p) {
    uint32_t lane = pl_lane();
    values += Tile::warp_first_key() * Tile::PITCH;
#pragma unroll
    for (int n = 0; n < Tile::KEY_TILES; n++) {
        uint32_t weights[Tile::QUERY_TILES][4], v[4];
#pragma unroll
        for (int m = 0; m < Tile::QUERY_TILES; m++)
#pragma unroll
            for (int i = 0; i < 4; i++)
                weights[m][i] =
                    pl_pack<T>(s[m][2 * n + i / 2][i % 2 * 2], s[m][2 * n + i / 2][i % 2 * 2 + 1]);
#pragma unroll
        for (uint32_t chunk = 0; chunk < Tile::CHUNKS; chunk += 2) {
            pl_load_matrices_transposed(v, values + 16 * n * Tile::PITCH +
                                               Tile::at(lane % 16, chunk + lane / 16));
#pragma unroll
            for (int m = 0; m < Tile::QUERY_TILES; m++) {
                pl_mma<T>(p.values[m][chunk], weights[m], v[0], v[1]);
                pl_mma<T>(p.values[m][chunk + 1], weights[m], v[2], v[3]);
            }
        }
    }
}

template <typename T>
__device__ __forceinline__ void store_result(void *out, size_t pair, const partial &r) {
    float inverse = __fdividef(1.0F, r.sum);
    static_cast<uint32_t *>(out)[pair] = pl_pack<T>(r.x * inverse, r.y * inverse);
}

/* Stores elements 2 * pair and the next of the query at `index`: for good, or to be merged. */
template <typename T, typename Tile>
__device__ __forceinline__ void emit(const arguments &a, const task &k, size_t index, uint32_t pair,
                                     const partial &r) {
    if (k.splits == 1) return store_result<T>(a.out, index * (Tile::D / 2) + pair, r);
    size_t slot = (index - (size_t)a.first_row * a.heads) * gridDim.z + blockIdx.z;
    a.partial_values[slot * (Tile::D / 2) + pair] = {r.x, r.y};
    if (pair == 0) a.partial_weights[slot] = {r.max, r.sum};
}

/* In decode the warps' results meet in shared memory: weights where the queries were, and values after. */
template <typename T, typename Tile>
__device__ __forceinline__ void conclude(const arguments &a, const task &k, const accumulators<Tile> &p) {
    constexpr uint32_t PAIRS = Tile::D / 2;
    float2 *weights = PL_SHARED(float2);                        /* [WARPS, 16] */
    float2 *values = weights + 2 * Tile::QUERIES * Tile::PITCH; /* [WARPS, 16, PAIRS] */
    if constexpr (Tile::DECODE) __syncthreads();
#pragma unroll
    for (int i = 0; i < 2 * Tile::QUERY_TILES; i++) {
        int m = i / 2, half = i % 2;
        float sum = pl_warp_reduce<4>(p.sum[m][half], pl_plus{});
        uint32_t query = Tile::warp_first_query() + 8 * i + pl_lane() / 4;
        if (query >= k.queries) continue;
        size_t index = Tile::DECODE ? pl_warp() * 16 + query : index_of(a, k, query);
        if (Tile::DECODE && pl_lane() % 4 == 0) weights[index] = {p.max[m][half], sum};
#pragma unroll
        for (uint32_t chunk = 0; chunk < Tile::CHUNKS; chunk++) {
            uint32_t pair = 4 * chunk + pl_lane() % 4;
            float x = p.values[m][chunk][2 * half], y = p.values[m][chunk][2 * half + 1];
            if constexpr (Tile::DECODE) {
                values[index * PAIRS + pair] = {x, y};
            } else {
                emit<T, Tile>(a, k, index, pair, {p.max[m][half], sum, x, y});
            }
        }
    }
    if constexpr (Tile::DECODE) {
        __syncthreads();
        for (uint32_t i = threadIdx.x; i < k.queries * PAIRS; i += Tile::WARPS * PL_WARP) {
            partial total = {-INFINITY, 0, 0, 0};
#pragma unroll
            for (uint32_t warp = 0; warp < Tile::WARPS; warp++) {
                float2 weight = weights[warp * 16 + i / PAIRS], value = values[warp * 16 * PAIRS + i];
                total = merge(total, {weight.x, weight.y, value.x, value.y});
            }
            emit<T, Tile>(a, k, index_of(a, k, i / PAIRS), i % PAIRS, total);
        }
    }
}

/* Merges four elements of the query at `index`, which has room for `slots` partial results. */
template <typename T>
__device__ __forceinline__ void merge_splits(const arguments &a, size_t index, uint32_t quad, uint32_t quads,
                                             uint32_t splits, uint32_t slots) {
    constexpr uint32_t LOADS = 8;
    size_t first_slot = (index - (size_t)a.first_row * a.heads) * slots;
    const float4 *values = reinterpret_cast<const float4 *>(a.partial_values) + first_slot * quads + quad;
    partial low = {-INFINITY, 0, 0, 0}, high = low;
#pragma unroll 1
    for (uint32_t first = 0; first < splits; first += LOADS) {
        float2 weight[LOADS];
        float4 value[LOADS];
#pragma unroll
        for (uint32_t n = 0; n < LOADS; n++) {
            uint32_t split = min(first + n, splits - 1);
            weight[n] = __ldcg(a.partial_weights + first_slot + split);
            value[n] = __ldcg(values + split * quads);
        }
#pragma unroll
        for (uint32_t n = 0; n < LOADS; n++) {
            float max = first + n < splits ? weight[n].x : -INFINITY;
            low = merge(low, {max, weight[n].y, value[n].x, value[n].y});
            high = merge(high, {max, weight[n].y, value[n].z, value[n].w});
        }
    }
    store_result<T>(a.out, (index * quads + quad) * 2, low);
    store_result<T>(a.out, (index * quads + quad) * 2 + 1, high);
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
    uint32_t start = k.begin / Tile::KEYS * Tile::KEYS;
    uint32_t share = pl_cover(pl_cover(k.end - start, Tile::KEYS), gridDim.z) * Tile::KEYS;
    k.start = start + blockIdx.z * share;
    k.stop = min(k.start + share, k.end);
    if (!Tile::DECODE) return true;
    k.splits =
        pl_cover(k.end - start, share); /* a recorded launch has blocks enough for the longest context */
    return k.start < k.stop;
}

template <typename T, typename Tile>
__global__ void __launch_bounds__(Tile::WARPS *PL_WARP, Tile::RESIDENT) attention_kernel(arguments a) {
    pl_release_next();
    pl_await_inputs();
    task k;
    if (!find_task<Tile>(a, k)) return;
    uint32_t position = k.start, stop = k.stop, seen_by_all = Tile::DECODE ? k.end : position_of(a, k, 0) + 1;

    uint4 *queries = PL_SHARED(uint4), *keys = queries + Tile::QUERIES * Tile::PITCH;
    uint4 *values = keys + Tile::KEYS * Tile::PITCH;
    uint32_t page = page_of<Tile>(a, k, position);
    copy_queries<T, Tile>(a, k, queries);
    copy_slab<T, Tile>(a, k, position, page, false, keys);
    copy_slab<T, Tile>(a, k, position, page, true, values);
    pl_copy_wait<1>();
    __syncthreads();

    accumulators<Tile> p = {};
#pragma unroll
    for (auto &max : p.max) max[0] = max[1] = -INFINITY;
#pragma unroll 1
    for (; position < stop; position += Tile::KEYS) {
        page = page_of<Tile>(a, k, position + Tile::KEYS);
        scores<Tile> s = {};
        multiply_keys<T, Tile>(queries, keys, s);
        Tile::await_copies();

        if (position + Tile::KEYS < stop) copy_slab<T, Tile>(a, k, position + Tile::KEYS, page, false, keys);
        if (a.cap > 0) cap_scores<Tile>(a.cap, s);
        if (position + Tile::KEYS > seen_by_all || position + a.window < k.end)
            hide_unseen<Tile>(a, k, position, s);
        weigh<Tile>(a.scale_log2, s, p);
        add_values<T, Tile>(s, values, p);
        Tile::await_copies();
        if (position + Tile::KEYS < stop) copy_slab<T, Tile>(a, k, position + Tile::KEYS, page, true, values);
    }
    if constexpr (Tile::DECODE) find_task<Tile>(a, k); /* again, which spares the loop its registers */
    conclude<T, Tile>(a, k, p);
    if constexpr (Tile::DECODE) {
        constexpr uint32_t QUADS = Tile::D / 4;
        if (k.splits == 1 || !pl_arrives_last(a.arrivals + index_of(a, k, 0), k.splits)) return;
#pragma unroll 1
        for (uint32_t i = threadIdx.x; i < k.queries * QUADS; i += Tile::WARPS * PL_WARP)
            merge_splits<T>(a, index_of(a, k, i / QUADS), i % QUADS, QUADS, k.splits, gridDim.z);
    }
}

/* A block takes a query. */
template <typename T>
__global__ void merge_kernel(arguments a, uint32_t splits, uint32_t quads) {
    if (threadIdx.x < quads)
        merge_splits<T>(a, (size_t)a.first_row * a.heads + blockIdx.x, threadIdx.x, quads, splits, splits);
}

struct variant {
    void (*kernel)(arguments);
    uint32_t threads, shared_bytes, queries, keys, resident;
};

template <typename Tile>
variant variant_of(pl_dtype dtype) {
    variant v = {};
    v.kernel = dtype == PL_BF16 ? attention_kernel<__nv_bfloat16, Tile> : attention_kernel<__half, Tile>;
    v.threads = Tile::WARPS * PL_WARP;
    v.shared_bytes = Tile::SHARED_BYTES;
    v.queries = Tile::QUERIES;
    v.keys = Tile::KEYS;
    v.resident = Tile::RESIDENT;
    return v;
}

template <bool DECODE>
variant choose_variant(pl_dtype dtype, uint32_t head_stride) {
    switch (head_stride) {
    case 16: return variant_of<tiling<16, DECODE>>(dtype);
    case 32: return variant_of<tiling<32, DECODE>>(dtype);
    case 64: return variant_of<tiling<64, DECODE>>(dtype);
    case 80: return variant_of<tiling<80, DECODE>>(dtype);
    case 96: return variant_of<tiling<96, DECODE>>(dtype);
    case 128: return variant_of<tiling<128, DECODE>>(dtype);
    default: return variant_of<tiling<256, DECODE>>(dtype);
    }
}

/* The spans of one launch. */
struct portion {
    bool decode;
    uint32_t first_span, spans, rows, longest_span;
};

/* Enough to fill the card. In decode, also to keep one long context from outlasting the rest, and a last wave
 * of few blocks from being much of the whole. Any number gives the right result for any context. */
uint32_t choose_splits(const pl_cuda_queue *q, const pl_attention_shape *s, const portion &part,
                       const variant &v, uint32_t context) {
    constexpr uint32_t LONGEST_DECODE_ROUNDS = 32, SHORTEST_ROUNDS = 4, WAVES = 4;
    uint32_t rounds = pl_cover(context, v.keys);
    uint32_t blocks =
        PL_MAX(pl_cover(part.rows * (s->heads / s->kv_heads), v.queries), part.spans) * s->kv_heads;
    uint32_t room = v.resident * q->multiprocessors * q->tuning.attention_fill / 100, splits = room / blocks;
    if (!part.decode) {
        splits = PL_MIN(splits, rounds / SHORTEST_ROUNDS);
    } else {
        if (splits < 2) splits = PL_MIN(WAVES * room / blocks, rounds / SHORTEST_ROUNDS);
        splits = PL_MAX(splits, rounds / LONGEST_DECODE_ROUNDS);
    }
    splits = PL_MIN(splits, q->scratch.partials / (part.rows * s->heads));
    splits = PL_MAX(PL_MIN(splits, PL_CUDA_MAX_SPLITS), 1);
    return pl_cover(rounds, pl_cover(rounds, splits));
}

void attend(const pl_cuda_queue *q, const pl_batch *b, const pl_attention_shape *s, const portion &part,
            arguments a) {
    if (part.spans == 0) return;
    pl_dtype dtype = q->shape.dtype;
    variant v = part.decode ? choose_variant<true>(dtype, s->head_stride)
                            : choose_variant<false>(dtype, s->head_stride);
    uint32_t splits = choose_splits(q, s, part, v, PL_MIN(b->header.longest_context, a.window + v.queries));
    a.spans = b->spans + part.first_span;
    a.first_row = part.first_span; /* each span before it has one row */
    dim3 grid(pl_cover(part.longest_span * a.heads_per_kv, v.queries) * s->kv_heads, part.spans, splits);
    pl_launch_early(q->early, v.kernel, grid, v.threads, v.shared_bytes, q->stream, a);
    if (splits == 1 || part.decode) return;
    auto kernel = PL_FOR_DTYPE(dtype, merge_kernel);
    uint32_t quads = s->head_stride / 4;
    PL_LAUNCH(kernel, part.rows * s->heads, pl_threads_for(quads, 64), 0, q->stream, a, splits, quads);
}

} // namespace

cudaError_t pl_cuda_prepare_attention(pl_dtype dtype, uint32_t head_stride, uint32_t *code_capability) {
    const variant variants[] = {choose_variant<true>(dtype, head_stride),
                                choose_variant<false>(dtype, head_stride)};
    for (const variant &v : variants) {
        const void *kernel = reinterpret_cast<const void *>(v.kernel);
        cudaFuncAttributes attributes = {};
        cudaError_t error = cudaFuncGetAttributes(&attributes, kernel);
        if (error == cudaSuccess)
            error = cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                         (int)v.shared_bytes);
        if (error != cudaSuccess) return error;
        *code_capability = (uint32_t)attributes.ptxVersion;
    }
    return cudaSuccess;
}

static arguments arguments_of(const pl_cuda_queue *q, const pl_batch *b, const pl_attend_args *args) {
    const pl_attention_shape *s = &args->shape;
    arguments a = {};
    a.query = args->query;
    a.out = args->out;
    a.cache = static_cast<const char *>(args->kv.pages);
    a.pages = b->pages[args->kv.pool];
    a.heads = s->heads;
    a.kv_heads = s->kv_heads;
    a.heads_per_kv = s->heads / s->kv_heads;
    a.slab_bytes = pl_cuda_slab_bytes(q->shape.kv_dtype, s->head_stride);
    a.quantised = q->shape.kv_dtype == PL_INT8;
    a.scale_log2 = args->scale * PL_LOG2_E;
    a.cap = args->cap / args->scale;
    a.window = args->window ? args->window : INT32_MAX;
    a.partial_weights = static_cast<float2 *>(q->scratch.work);
    a.partial_values = a.partial_weights + q->scratch.partials; /* an even number */
    a.arrivals = q->scratch.arrivals;
    return a;
}

void pl_cuda_attend_single_rows(const pl_cuda_queue *q, const pl_batch *b, const pl_attend_args *a) {
    portion decode = {};
    decode.decode = true;
    decode.spans = decode.rows = b->header.single_spans;
    decode.longest_span = 1;
    attend(q, b, &a->shape, decode, arguments_of(q, b, a));
}

void pl_cuda_attend_longer_spans(const pl_cuda_queue *q, const pl_batch *b, const pl_attend_args *a) {
    const pl_batch_header &h = b->header;
    portion prefill = {};
    prefill.first_span = h.single_spans;
    prefill.spans = h.count.spans - h.single_spans;
    prefill.rows = h.count.rows - h.single_spans;
    prefill.longest_span = h.longest_span;
    attend(q, b, &a->shape, prefill, arguments_of(q, b, a));
}

void pl_cuda_attend(const pl_cuda_queue *q, const pl_batch *b, const pl_attend_args *a) {
    pl_cuda_attend_single_rows(q, b, a);
    pl_cuda_attend_longer_spans(q, b, a);
}
