/* prefill.cu: causal attention for prompts by wgmma, over the paged cache, on FlashAttention-3's schedule.
 * Shapes: query [rows, heads, head stride]; out and any gates [rows, heads, value stride]; for strides up to
 *         D. As in attention.cu, a query is one head of one row, and those that share a KV head are packed
 *         row by row into the same tiles.
 * Layout: each multiprocessor has one block, which draws tasks from a counter, the longest of a span first.
 *         A task is 128 queries. One warpgroup copies their pages into a pipeline, and widens an 8-bit cache
 *         on the way. Two more take 64 queries each. In a round, one starts the scores of these keys and the
 *         sums of the last round's values together, and weighs the scores while the other has its turn.
 * Bytes:  a task reads each key and value that it sees once, mostly from L2: 1 byte for 128 flops.
 * Bound:  tensor cores.
 * Order:  a query's keys are taken in rounds that start at the first page which its task sees. */
#include "kernels/cuda/device/attention_ending.cuh"
#include "kernels/cuda/hopper/prefill_producer.cuh"

using namespace pl_prefill;

namespace {

/* A block starts with 168 registers for each thread. */
constexpr uint32_t PRODUCER_REGISTERS = 56, CONSUMER_REGISTERS = 224;
static_assert(PRODUCER_REGISTERS + CONSUMERS * CONSUMER_REGISTERS <= (1 + CONSUMERS) * 168);

/* Element i of a thread's sums belongs to the first or the second of its queries. */
__device__ constexpr uint32_t half_of(uint32_t i) {
    return i / 2 % 2;
}

/* The running softmax of a thread's two queries. */
struct softmax {
    float max[2], sum[2]; /* a lane sums only its own columns */
    float decay[2];       /* of what was summed before the latest scores */
    uint32_t positions[2];
    uint32_t seen_by_all; /* the positions before this are in no future of this warp's queries */

    __device__ __forceinline__ softmax(const arguments &a, const task &k) {
#pragma unroll
        for (uint32_t half = 0; half < 2; half++) {
            max[half] = -INFINITY;
            sum[half] = 0;
            positions[half] = position_of(a, k, pl_consumer_row() + 8 * half);
        }
        seen_by_all = __shfl_sync(PL_ALL_LANES, positions[0], 0) + 1;
    }

    template <uint32_t COUNT>
    __device__ __forceinline__ void hide_unseen(uint32_t round, uint32_t window,
                                                float (&scores)[COUNT]) const {
        const uint32_t first = round + pl_lane() % 4 * 2;
#pragma unroll
        for (uint32_t i = 0; i < COUNT; i++) { /* a later key's distance wraps */
            const uint32_t distance = positions[half_of(i)] - first - (i / 4 * 8 + i % 2);
            scores[i] = distance < window ? scores[i] : -INFINITY;
        }
    }

    /* Turns a round's scores into weights. */
    template <uint32_t COUNT>
    __device__ __forceinline__ void weigh(const arguments &a, const task &k, uint32_t round,
                                          float (&scores)[COUNT]) {
        if (a.cap > 0) {
#pragma unroll
            for (uint32_t i = 0; i < COUNT; i++) scores[i] = pl_cap(scores[i], a.cap);
        }
        if (round + 2 * COUNT > seen_by_all || round + a.window < k.end) hide_unseen(round, a.window, scores);
        float largest[2] = {-INFINITY, -INFINITY}, base[2];
#pragma unroll
        for (uint32_t i = 0; i < COUNT; i += 2)
            largest[half_of(i)] = fmaxf(largest[half_of(i)], fmaxf(scores[i], scores[i + 1]));
#pragma unroll
        for (uint32_t half = 0; half < 2; half++) {
            const float top = fmaxf(max[half], pl_warp_reduce<4>(largest[half], pl_larger{}) * a.scale_log2);
            base[half] = pl_softmax_base(top);
            decay[half] = pl_exp2(max[half] - base[half]);
            max[half] = top;
            sum[half] *= decay[half];
        }
#pragma unroll
        for (uint32_t i = 0; i < COUNT; i++) {
            scores[i] = pl_exp2(fmaf(scores[i], a.scale_log2, -base[half_of(i)]));
            sum[half_of(i)] += scores[i];
        }
    }
};

/* Warp-wide. Among four adjacent lanes, word i of lane t changes places with word t of lane i. */
__device__ __forceinline__ void transpose(uint32_t (&words)[4]) {
#pragma unroll
    for (uint32_t bit = 1; bit <= 2; bit++) {
        const bool upper = pl_lane() & bit;
#pragma unroll
        for (uint32_t i = 0; i < 4; i++) {
            if (i & bit) continue;
            uint32_t other = __shfl_xor_sync(PL_ALL_LANES, upper ? words[i] : words[i + bit], (int)bit);
            words[i] = upper ? other : words[i];
            words[i + bit] = upper ? words[i + bit] : other;
        }
    }
}

template <typename T, typename Tile>
__device__ __forceinline__ void store_results(const arguments &a, const task &k, const softmax &m,
                                              const float (&results)[Tile::D / 2]) {
#pragma unroll
    for (uint32_t half = 0; half < 2; half++) {
        const uint32_t query = pl_consumer_row() + 8 * half, index = index_of(a, k, query);
        const size_t own = (size_t)index * a.value_chunks + pl_lane() % 4;
        auto is_live = [&](uint32_t first) {
            return query < k.queries && first + pl_lane() % 4 < a.value_chunks;
        };
        /* A load cannot pass a store, so all of the gates are asked for first. */
        uint4 gates[Tile::CHUNKS / 4];
#pragma unroll
        for (uint32_t i = 0; i < Tile::CHUNKS / 4; i++)
            gates[i] = a.gates && is_live(4 * i) ? a.gates[own + 4 * i] : uint4{0, 0, 0, 0};
        float sum = pl_warp_reduce<4>(m.sum[half], pl_plus{});
        if (a.sinks) sum += pl_sink_weight(a.sinks[index % a.heads], m.max[half]);
        const float inverse = __fdividef(1.0F, sum);
#pragma unroll
        for (uint32_t first = 0; first < Tile::CHUNKS; first += 4) {
            uint32_t pairs[4];
#pragma unroll
            for (uint32_t i = 0; i < 4; i++) {
                const float *pair = &results[4 * (first + i) + 2 * half];
                pairs[i] = pl_pack<T>(pair[0] * inverse, pair[1] * inverse);
            }
            transpose(pairs);
            uint4 packed = {pairs[0], pairs[1], pairs[2], pairs[3]};
            if (a.gates)
                packed = pl_pack_octet<T>(pl_apply_gates<T>(pl_unpack_octet<T>(packed), gates[first / 4]));
            if (is_live(first)) a.out[own + first] = packed;
        }
    }
}

template <typename T, typename Tile>
struct consumer {
    const arguments &a;
    typename Tile::shared &s;
    const uint32_t index;
    typename Tile::cursor at = {};
    task_cursor turn = {};
    uint32_t lap = index ^ 1; /* of the turns at the tensor cores, of which consumer 0 has the first */

    __device__ __forceinline__ typename Tile::cursor next_stage() {
        const typename Tile::cursor stage = at;
        s.cache_pipeline.await_full(stage);
        at.advance();
        return stage;
    }

    __device__ __forceinline__ void attend(const task &k) {
        float scores[Tile::KEYS / 2], results[Tile::D / 2];
        uint32_t weights[Tile::KEYS / 4]; /* the last round's, in the model's type */
        softmax m(a, k);
        uint32_t round = first_round(k);
        typename Tile::cursor keys, values, following;
        auto start_scores = [&] {
            pl_wgmma<T, Tile::KEYS, Tile::D>(scores, s.queries[pl_afresh(index)], s.stages[keys.stage],
                                             false);
        };
        auto weigh_scores = [&] {
            pl_pin(scores);
            s.cache_pipeline.release(keys);
            if (round + Tile::KEYS >= k.end) s.query_pipeline.release(turn);
            m.weigh(a, k, round, scores);
            pl_pin(scores);
            /* This wait is a loop, which also keeps ptxas from awaiting the results before the weighing. */
            following = next_stage();
        };
        auto start_results = [&] {
            pl_wgmma_from_registers<T, Tile::D, Tile::KEYS>(results, weights, s.stages[values.stage]);
        };
        auto await_results = [&] {
            pl_wgmma_wait<0>();
            pl_pin(results);
            pl_pin(weights);
            s.cache_pipeline.release(values);
        };
#pragma unroll
        for (float &result : results) result = 0;

        keys = next_stage();
        s.query_pipeline.await_full(turn);
        pl_fence_tiles();
        start_scores();
        pl_wgmma_wait<0>();
        weigh_scores();
#pragma unroll 1
        for (;;) {
            /* Sums are laid out as the left operand of the next product. */
#pragma unroll
            for (uint32_t i = 0; i < Tile::KEYS / 4; i++)
                weights[i] = pl_pack<T>(scores[2 * i], scores[2 * i + 1]);
            pl_pin(weights);
            pl_pin(results);
            round += Tile::KEYS;
            if (round >= k.end) break;
            keys = following;
            values = next_stage();
            pl_fence_tiles();
            pl_mbarrier_wait(&s.turns[index], lap);
            start_scores();
            start_results();
            pl_warp_arrives(&s.turns[index ^ 1]);
            lap ^= 1;
            pl_wgmma_wait<1>();
            weigh_scores();
            await_results();
#pragma unroll
            for (uint32_t i = 0; i < Tile::D / 2; i++) results[i] *= m.decay[half_of(i)];
        }
        values = following;
        pl_fence_tiles();
        start_results();
        await_results();
        store_results<T, Tile>(a, k, m, results);
    }

    __device__ __forceinline__ void run() {
        for (;; turn.advance()) {
            const task k = take_task<Tile>(s, turn);
            if (k.queries == 0) return;
            attend(k);
        }
    }
};

template <typename T, uint32_t D>
__global__ void __launch_bounds__(THREADS, 1) wgmma_prefill_kernel(arguments a) {
    using Tile = tiling<D>;
    typename Tile::shared &s = *pl_tile_memory<typename Tile::shared>();
    pl_release_next();
    if (threadIdx.x == 0) {
        s.cache_pipeline.init(PL_WARPGROUP, CONSUMER_WARPS);
        s.query_pipeline.init(PL_WARPGROUP, CONSUMER_WARPS);
        s.task_pipeline.init(1, THREADS / PL_WARP);
        for (uint64_t &turn : s.turns) pl_mbarrier_init(&turn, PL_WARPGROUP_WARPS);
    }
    __syncthreads();
    pl_await_inputs();

    const uint32_t group = pl_warpgroup();
    if (group == 0) {
        pl_lower_registers<PRODUCER_REGISTERS>();
        produce<T, Tile>(a, s);
    } else {
        pl_raise_registers<CONSUMER_REGISTERS>();
        consumer<T, Tile>{a, s, group - 1}.run();
    }
}

template <uint32_t D>
pl_hopper_kernel<arguments> instance(pl_dtype dtype) {
    return {dtype == PL_BF16 ? wgmma_prefill_kernel<__nv_bfloat16, D> : wgmma_prefill_kernel<__half, D>,
            pl_tile_memory_bytes<typename tiling<D>::shared>()};
}

pl_hopper_kernel<arguments> kernel_for(pl_dtype dtype, uint32_t head_stride) {
    return head_stride <= 64    ? instance<64>(dtype)
           : head_stride <= 128 ? instance<128>(dtype)
                                : instance<256>(dtype);
}

} // namespace

cudaError_t pl_hopper_prepare_attention(pl_dtype dtype, uint32_t head_stride) {
    return kernel_for(dtype, head_stride).load();
}

void pl_hopper_attend(const pl_cuda_queue *q, const pl_batch *b, const pl_attend_args *args) {
    const pl_attention_shape *s = &args->shape;
    const pl_batch_header &h = b->header;
    arguments a = {};
    a.query = static_cast<const uint4 *>(args->query);
    a.out = static_cast<uint4 *>(args->out);
    a.gates = static_cast<const uint4 *>(args->gates);
    a.sinks = args->sinks;
    a.cache = static_cast<const char *>(args->kv.pages);
    a.spans = b->spans + h.single_spans;
    a.pages = b->pages[args->kv.pool];
    a.span_count = h.count.spans - h.single_spans;
    a.first_row = h.single_spans;
    a.heads = s->heads;
    a.kv_heads = s->kv_heads;
    a.heads_per_kv = pl_heads_per_kv_head(s);
    a.chunks = s->head_stride / 8;
    a.value_chunks = pl_value_stride(s) / 8;
    a.kv_dtype = q->shape.kv_dtype;
    a.keys_bytes = pl_cuda_slab_bytes(a.kv_dtype, s->head_stride);
    a.head_bytes = pl_cuda_head_bytes(a.kv_dtype, s->head_stride, pl_value_stride(s));
    a.window = args->window ? args->window : INT32_MAX;
    a.scale_log2 = args->scale * PL_LOG2_E;
    a.cap = args->cap / args->scale;
    a.tickets = tiles_before(a, a.span_count, h.count.rows) * s->kv_heads;
    a.counter = q->scratch.arrivals;
    const pl_hopper_kernel<arguments> kernel = kernel_for(q->shape.dtype, s->head_stride);
    pl_launch_early(q->early, kernel.function, PL_MIN(a.tickets, q->multiprocessors), THREADS,
                    kernel.shared_bytes, q->stream, a);
}
