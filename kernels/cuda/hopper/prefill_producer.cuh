/* prefill_producer.cuh: the warpgroup of prefill.cu that draws tasks, and brings their queries, keys and
 * values into tiles. It has few registers, so it works out addresses afresh rather than keep them. */
#pragma once

#include "kernels/cuda/device/cache.cuh"
#include "kernels/cuda/hopper/prefill_task.cuh"

namespace pl_prefill {

/* The consumers are about to wait for these, so each thread finds one query beforehand, for its warp. */
template <typename Tile>
__device__ __forceinline__ void copy_queries(const arguments &a, const task &k, typename Tile::shared &s,
                                             task_cursor turn) {
    const uint32_t thread = pl_afresh(threadIdx.x), lane = thread % PL_WARP, chunk = lane % 8;
    const uint32_t found = index_of(a, k, min(thread, k.queries - 1));
    uint4 *rows = &s.queries[thread / PL_WGMMA_ROWS][(thread - lane) % PL_WGMMA_ROWS * 8];
    s.query_pipeline.await_empty(turn);
#pragma unroll
    for (uint32_t i = 0; i < PL_WARP / 4; i++) {
        const uint32_t query = 4 * i + lane / 8;
        const uint4 *from = a.query + chunk + (size_t)__shfl_sync(PL_ALL_LANES, found, (int)query) * a.chunks;
        uint4 *to = rows + i / 2 * 8 * 8 + pl_tile_place<PL_WGMMA_ROWS>(query % 8, chunk);
#pragma unroll
        for (uint32_t first = 0; first < Tile::CHUNKS; first += 8)
            pl_copy_async(to + pl_tile_place<PL_WGMMA_ROWS>(0, first), from + first,
                          first + chunk < a.chunks);
    }
    s.query_pipeline.fill_by_copies(turn);
}

/* One of the pages that a producer's warp brings in a round. Slots that the task does not see may hold NaN,
 * which a weight of zero would not hide. So they become zeros without being read, as do columns past the
 * head's stride. */
struct page_part {
    const char *slab;
    uint32_t chunks;    /* in one of its rows */
    uint32_t first_key; /* within the round */
    uint32_t past_begin, seen;

    __device__ __forceinline__ bool sees(uint32_t slot) const {
        return past_begin + slot < seen; /* it wraps before the task's beginning */
    }
};

template <typename Tile>
__device__ __forceinline__ page_part find_page(const arguments &a, const task &k, uint32_t round, bool values,
                                               uint32_t index) {
    const uint32_t first_key = (pl_afresh(pl_warp()) * Tile::PAGES + index) * PL_PAGE_TOKENS;
    const uint32_t position = round + first_key;
    const uint32_t page = position < k.end ? a.pages[k.first_page + position / PL_PAGE_TOKENS] : 0;
    return {a.cache + pl_keys_offset(page, k.kv_head, a.kv_heads, a.head_bytes) + (values ? a.keys_bytes : 0),
            values ? a.value_chunks : a.chunks, first_key, position - k.begin, k.end - k.begin};
}

template <typename Tile>
__device__ __forceinline__ void copy_pages(const page_part (&pages)[Tile::PAGES], typename Tile::shared &s,
                                           typename Tile::cursor at) {
    s.cache_pipeline.await_empty(at);
    const uint32_t lane = pl_afresh(pl_lane()), chunk = lane % 8;
#pragma unroll
    for (uint32_t i = 0; i < 4 * Tile::PAGES; i++) {
        const page_part &page = pages[i / 4];
        const uint32_t slot = i % 4 * 4 + lane / 8;
        const uint4 *from = reinterpret_cast<const uint4 *>(page.slab) + (slot * page.chunks + chunk);
        uint4 *to = &s.stages[at.stage][(page.first_key + i % 4 / 2 * 8) * 8] +
                    pl_tile_place<Tile::KEYS>(slot % 8, chunk);
#pragma unroll
        for (uint32_t first = 0; first < Tile::CHUNKS; first += 8)
            pl_copy_async(to + pl_tile_place<Tile::KEYS>(0, first), from + first,
                          page.sees(slot) && first + chunk < page.chunks);
    }
    s.cache_pipeline.fill_by_copies(at);
}

/* Two adjacent codes of a word, scaled, and rounded to the model's type. */
template <typename T, pl_dtype KV>
__device__ __forceinline__ uint32_t widen_pair(uint32_t word, uint32_t first, float scale) {
    if constexpr (KV == PL_INT8)
        return pl_pack<T>(pl_byte_less(word, first, 128.0F) * scale,
                          pl_byte_less(word, first + 1, 128.0F) * scale);
    float2 pair = __half22float2(__nv_cvt_fp8x2_to_halfraw2((uint16_t)(word >> 8 * first), __NV_E4M3));
    return pl_pack<T>(pair.x * scale, pair.y * scale);
}

template <typename T, pl_dtype KV>
__device__ __forceinline__ uint4 widen(uint32_t low, uint32_t high, float scale) {
    return {widen_pair<T, KV>(low, 0, scale), widen_pair<T, KV>(low, 2, scale),
            widen_pair<T, KV>(high, 0, scale), widen_pair<T, KV>(high, 2, scale)};
}

/* An 8-bit stage, from the start of its copies until it is widened. Sixteen codes land where the first eight
 * of their numbers will be, and the lane that copied them widens them. So they need no other memory, and no
 * barrier. A lane has two slots of each page, and of those a quarter of the columns. */
template <typename T, typename Tile>
struct narrow_stage {
    static constexpr uint32_t SLOTS = 2 * Tile::PAGES;
    typename Tile::cursor at;
    float scales[SLOTS];

    static __device__ __forceinline__ uint32_t first_chunk(uint32_t thread) {
        return thread % 4 * 2;
    }

    /* Of the lane's i'th slot, in the 64 columns from chunk `first`. `second` asks for the next chunk. */
    __device__ __forceinline__ uint4 &place(typename Tile::shared &s, uint32_t thread, uint32_t i,
                                            uint32_t first, uint32_t second) const {
        uint4 *own = &s.stages[at.stage]
                              [thread / PL_WARP * Tile::PAGES * PL_PAGE_TOKENS * 8 +
                               pl_tile_place<Tile::KEYS>(thread % PL_WARP / 4, first_chunk(thread) + second)];
        return own[pl_tile_place<Tile::KEYS>(8 * i, first)];
    }

    __device__ __forceinline__ void start(const page_part (&pages)[Tile::PAGES], typename Tile::shared &s) {
        const uint32_t thread = pl_afresh(threadIdx.x);
        s.cache_pipeline.await_empty(at);
#pragma unroll
        for (uint32_t i = 0; i < SLOTS; i++) {
            const char *slab = pages[i / 2].slab;
            const uint32_t slot = i % 2 * 8 + thread % PL_WARP / 4, chunks = pages[i / 2].chunks;
            const bool seen = pages[i / 2].sees(slot);
            scales[i] = seen ? *reinterpret_cast<const float *>(slab + pl_scale_offset(8 * chunks, slot)) : 0;
            const uint2 *from = reinterpret_cast<const uint2 *>(slab) + (slot * chunks + first_chunk(thread));
#pragma unroll
            for (uint32_t first = 0; first < Tile::CHUNKS; first += 8)
                pl_copy_async(&place(s, thread, i, first, 0), from + first,
                              seen && first + first_chunk(thread) < chunks);
        }
    }

    /* Columns past the stride need only be finite, since the queries have zeros there. */
    template <pl_dtype KV>
    __device__ __forceinline__ void widen_as(typename Tile::shared &s) const {
        const uint32_t thread = pl_afresh(threadIdx.x);
#pragma unroll
        for (uint32_t i = 0; i < SLOTS; i++) {
            uint4 codes[Tile::CHUNKS / 8];
#pragma unroll
            for (uint32_t n = 0; n < Tile::CHUNKS / 8; n++) codes[n] = place(s, thread, i, 8 * n, 0);
#pragma unroll
            for (uint32_t n = 0; n < Tile::CHUNKS / 8; n++) {
                place(s, thread, i, 8 * n, 0) = widen<T, KV>(codes[n].x, codes[n].y, scales[i]);
                place(s, thread, i, 8 * n, 1) = widen<T, KV>(codes[n].z, codes[n].w, scales[i]);
            }
        }
    }

    /* Its copies must be in the last group but one. */
    __device__ __forceinline__ void finish(const arguments &a, typename Tile::shared &s) const {
        pl_copy_wait<1>();
        if (a.kv_dtype == PL_INT8) {
            widen_as<PL_INT8>(s);
        } else {
            widen_as<PL_E4M3>(s);
        }
        s.cache_pipeline.fill_by_stores(at);
    }
};

/* A task's stages come in the order of their use, with values one round behind keys: K0, K1, V0, K2, V1, V2.
 * The queries follow K0, since the last task lets go of its own only near its end. */
template <typename T, typename Tile, bool NARROW>
__device__ __forceinline__ void bring_task(const arguments &a, const task &k, typename Tile::shared &s,
                                           typename Tile::cursor &at, task_cursor turn) {
    const uint32_t stages = 2 * pl_cover(k.end - first_round(k), Tile::KEYS);
    [[maybe_unused]] narrow_stage<T, Tile> latest = {};
#pragma unroll 1
    for (uint32_t i = 0; i < stages + NARROW; i++) {
        [[maybe_unused]] const narrow_stage<T, Tile> previous = latest;
        if (i < stages) {
            const bool values = i > 0 && (i % 2 == 0 || i == stages - 1);
            const uint32_t round = first_round(k) + (values ? i - 1 : i + 1) / 2 * Tile::KEYS;
            page_part pages[Tile::PAGES];
#pragma unroll
            for (uint32_t n = 0; n < Tile::PAGES; n++) pages[n] = find_page<Tile>(a, k, round, values, n);
            if constexpr (NARROW) {
                latest.at = at;
                latest.start(pages, s);
            } else {
                copy_pages<Tile>(pages, s, at);
            }
            at.advance();
        }
        if constexpr (NARROW) pl_copy_commit();
        if (i == 0) {
            copy_queries<Tile>(a, k, s, turn);
        } else if constexpr (NARROW) {
            previous.finish(a, s);
        }
    }
}

template <typename T, typename Tile>
__device__ __forceinline__ void produce(const arguments &a, typename Tile::shared &s) {
    typename Tile::cursor at;
    for (task_cursor turn;; turn.advance()) {
        if (pl_warp() == 0) s.task_pipeline.await_empty(turn);
        if (threadIdx.x == 0) {
            s.next = draw_task(a);
            s.task_pipeline.fill_by_stores(turn);
        }
        __syncwarp();
        const task k = take_task<Tile>(s, turn);
        if (k.queries == 0) return pl_finish_copies();
        if (pl_is_8_bit(a.kv_dtype)) {
            bring_task<T, Tile, true>(a, k, s, at, turn);
        } else {
            bring_task<T, Tile, false>(a, k, s, at, turn);
        }
    }
}

} // namespace pl_prefill
