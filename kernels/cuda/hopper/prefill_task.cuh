/* prefill_task.cuh: what the warpgroups of prefill.cu share: its arguments, its shared memory, and its tasks.
 */
#pragma once

#include "kernels/cuda/hopper/hopper.h"
#include "kernels/cuda/hopper/pipeline.cuh"

namespace pl_prefill {

constexpr uint32_t QUERIES = PL_HOPPER_TILE_QUERIES;
constexpr uint32_t CONSUMERS = QUERIES / PL_WGMMA_ROWS, THREADS = (1 + CONSUMERS) * PL_WARPGROUP;
constexpr uint32_t CONSUMER_WARPS = CONSUMERS * PL_WARPGROUP_WARPS;

struct task {
    uint32_t first_row, first_position, first_page; /* of the span */
    uint32_t kv_head;
    uint32_t first_query, queries; /* within the span. There are none once the work is done. */
    uint32_t begin, end;           /* of the positions that they see */
};

template <uint32_t D_>
struct tiling {
    static constexpr uint32_t D = D_, CHUNKS = D / 8;
    static constexpr uint32_t KEYS = D > 128 ? 64 : 128;                          /* in a round */
    static constexpr uint32_t PAGES = KEYS / PL_PAGE_TOKENS / PL_WARPGROUP_WARPS; /* that one warp copies */
    static constexpr uint32_t STAGES = D > 128 ? 5 : 6; /* each holds a round's keys, or its values */
    using cursor = typename pl_pipeline<STAGES>::cursor;

    struct shared {
        uint4 queries[CONSUMERS][PL_WGMMA_ROWS * CHUNKS];
        uint4 stages[STAGES][KEYS * CHUNKS];
        pl_pipeline<STAGES> cache_pipeline;
        pl_pipeline<1> query_pipeline, task_pipeline;
        uint64_t turns[CONSUMERS]; /* at the tensor cores */
        task next;
    };
};

using task_cursor = pl_pipeline<1>::cursor;

struct arguments {
    const uint4 *query;
    uint4 *out;
    const uint4 *gates; /* laid out as `out` is, or NULL */
    const float *sinks; /* [heads], or NULL */
    const char *cache;
    const pl_span *spans; /* those of this launch */
    const uint32_t *pages;
    uint32_t span_count, first_row;
    uint32_t heads, kv_heads, heads_per_kv;
    uint32_t chunks, value_chunks; /* of 8 elements: in a query or a key, and in a value */
    pl_dtype kv_dtype;
    uint32_t keys_bytes, head_bytes; /* in a page */
    uint32_t window;
    float scale_log2;
    float cap;         /* of scores before they are scaled, or 0 */
    uint32_t tickets;  /* tile numbers times KV heads */
    uint32_t *counter; /* 0 before and after */
};

/* The number of a span's first tile. Leaving one spare number for each span saves summing their tiles. */
__host__ __device__ __forceinline__ uint32_t tiles_before(const arguments &a, uint32_t span, uint32_t row) {
    return (uint32_t)((uint64_t)(row - a.first_row) * a.heads_per_kv / QUERIES) + span;
}

__device__ __forceinline__ uint32_t position_of(const arguments &a, const task &k, uint32_t query) {
    return k.first_position + (k.first_query + min(query, k.queries - 1)) / a.heads_per_kv;
}

/* Where one of a task's queries is in [rows * heads]. */
__device__ __forceinline__ uint32_t index_of(const arguments &a, const task &k, uint32_t query) {
    query += k.first_query;
    return (k.first_row + query / a.heads_per_kv) * a.heads + k.kv_head * a.heads_per_kv +
           query % a.heads_per_kv;
}

/* Every block draws one ticket too many, and the last of those clears the counter. */
__device__ __forceinline__ task draw_task(const arguments &a) {
    for (;;) {
        const uint32_t ticket = atomicAdd(a.counter, 1U), number = ticket / a.kv_heads;
        if (ticket == a.tickets + gridDim.x - 1) *a.counter = 0;
        if (ticket >= a.tickets) return {};
        uint32_t index = 0;
        for (uint32_t after = a.span_count; after - index > 1;) {
            uint32_t middle = (index + after) / 2;
            bool reached = tiles_before(a, middle, a.spans[middle].first_row) <= number;
            index = reached ? middle : index;
            after = reached ? after : middle;
        }
        const pl_span span = a.spans[index];
        const uint32_t queries = span.row_count * a.heads_per_kv, tiles = pl_cover(queries, QUERIES);
        const uint32_t from_last = number - tiles_before(a, index, span.first_row);
        if (from_last >= tiles) continue;
        task k = {};
        k.first_row = span.first_row;
        k.first_position = span.first_position;
        k.first_page = span.first_page;
        k.kv_head = ticket % a.kv_heads;
        k.first_query = (tiles - 1 - from_last) * QUERIES;
        k.queries = min(queries - k.first_query, QUERIES);
        k.begin = pl_window_start(position_of(a, k, 0), a.window);
        k.end = position_of(a, k, QUERIES - 1) + 1;
        return k;
    }
}

/* Every warp of the block takes every task. */
template <typename Tile>
__device__ __forceinline__ task take_task(typename Tile::shared &s, task_cursor turn) {
    s.task_pipeline.await_full(turn);
    task k = s.next;
    s.task_pipeline.release(turn);
    /* These steer the loops, and so should be in uniform registers. */
    k.queries = __shfl_sync(PL_ALL_LANES, k.queries, 0);
    k.begin = __shfl_sync(PL_ALL_LANES, k.begin, 0);
    k.end = __shfl_sync(PL_ALL_LANES, k.end, 0);
    return k;
}

__device__ __forceinline__ uint32_t first_round(const task &k) {
    return k.begin / PL_PAGE_TOKENS * PL_PAGE_TOKENS;
}

} // namespace pl_prefill
