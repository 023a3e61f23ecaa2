/* attention.cu: causal attention over the paged cache, on tensor cores, with a running softmax. This file
 * cuts a step into launches of attention_decode.cu and attention_prefill.cu, and merges prefill's splits.
 * Shapes: query [rows, heads, D]; out and any gates [rows, heads, V].
 * Layout: a block takes a tile of one span's queries for one KV head. When that gives few blocks, several
 *         share a context, each with a split of its own.
 * Bytes:  a split costs 4V + 8 for each query, written and read.
 * Order:  depends on the number of splits, and so on the batch. */
#include "kernels/cuda/attention.h"
#include "kernels/cuda/device/attention_results.cuh"

using namespace pl_attention;

namespace {

/* A thread takes eight elements of the launch's rows. */
template <typename T>
__global__ void merge_kernel(arguments a, uint32_t rows, uint32_t value_stride, uint32_t splits) {
    pl_release_next();
    pl_await_inputs();
    uint32_t query = pl_thread_in_grid() / (value_stride / 8),
             element = pl_thread_in_grid() % (value_stride / 8) * 8;
    bool live = query < rows * a.heads;
    const place at = {a.first_row + query / a.heads, query % a.heads};
    const uint4 gates = load_gates(a, at, value_stride, element, live);
    partial whole;
    if (live) whole = merge_splits(a, (size_t)query * splits, splits, value_stride, element);
    store_result<T>(a, at, value_stride, element, conclude<T>(a, at, whole, gates), live);
}

/* The spans of one launch. Each span before them has one row. */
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

arguments arguments_of(const pl_cuda_queue *q, const pl_batch *b, const pl_attend_args *args,
                       const portion &part) {
    arguments a = {};
    a.query = args->query;
    a.out = args->out;
    a.cache = static_cast<const char *>(args->kv.pages);
    a.spans = b->spans + part.first_span;
    a.pages = b->pages[args->kv.pool];
    a.first_row = part.first_span;
    a.heads = args->shape.heads;
    a.kv_heads = args->shape.kv_heads;
    a.heads_per_kv = pl_heads_per_kv_head(&args->shape);
    a.window = args->window ? args->window : INT32_MAX;
    a.dtype = q->shape.dtype;
    a.scale_log2 = args->scale * PL_LOG2_E;
    a.cap_log2 = args->cap * PL_LOG2_E;
    a.sinks = args->sinks;
    a.gates = static_cast<const uint4 *>(args->gates);
    a.partial_weights = static_cast<float2 *>(q->scratch.work);
    a.partial_values =
        reinterpret_cast<float *>(a.partial_weights + q->scratch.partials); /* an even number */
    a.split_arrivals = q->scratch.arrivals;
    return a;
}

/* In decode, a block has adjacent heads of one row, and reading one row back is cheaper than a launch. In
 * prefill the last block would have dozens of rows to read, which a kernel of their own does sooner. */
rounding choose_rounding(const pl_attention_shape *s, const portion &part, const pl_cuda_fp8_rows &to,
                         uint32_t spare_counters) {
    uint32_t together = pl_value_stride(s) * (part.decode ? pl_heads_per_kv_head(s) : 1);
    if (!to.codes) return rounding::NOT_HERE;
    if (pl_cuda_scales_blocks(&to) && together % PL_FP8_BLOCK == 0) return rounding::IN_REGISTERS;
    return part.decode && part.spans <= spare_counters ? rounding::WHOLE_ROW : rounding::NOT_HERE;
}

void attend(const pl_cuda_queue *q, const pl_batch *b, const pl_attend_args *args,
            const pl_cuda_narrowing *narrowing, const portion &part) {
    if (part.spans == 0) return;
    const pl_attention_shape *s = &args->shape;
    arguments a = arguments_of(q, b, args, part);
    variant v = (part.decode ? decode_variant : prefill_variant)(q->shape.kv_dtype, s->head_stride);
    uint32_t splits = choose_splits(q, s, part, v, PL_MIN(b->header.longest_context, a.window + v.queries));
    dim3 grid(pl_cover(part.longest_span * a.heads_per_kv, v.queries) * s->kv_heads, part.spans, splits);

    uint32_t split_counters = part.decode && splits > 1 ? grid.x * grid.y : 0;
    a.row_arrivals = a.split_arrivals + split_counters;
    a.rounds = choose_rounding(s, part, narrowing->to, q->scratch.arrival_count - split_counters);
    a.narrowing = *narrowing;

    pl_launch_early(q->early, v.kernel, grid, v.threads, v.shared_bytes, q->stream, a);
    if (splits > 1 && !part.decode) {
        constexpr uint32_t THREADS = 64;
        auto kernel = PL_FOR_DTYPE(a.dtype, merge_kernel);
        pl_launch_early(q->early, kernel, pl_cover(part.rows * pl_attended_width(s) / 8, THREADS), THREADS, 0,
                        q->stream, a, part.rows, pl_value_stride(s), splits);
    }
    if (a.rounds == rounding::NOT_HERE) pl_cuda_narrow_attended(q, args, narrowing, a.first_row, part.rows);
}

} // namespace

cudaError_t pl_cuda_prepare_attention(pl_dtype kv_dtype, uint32_t head_stride, uint32_t *code_capability) {
    const variant variants[] = {decode_variant(kv_dtype, head_stride),
                                prefill_variant(kv_dtype, head_stride)};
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

void pl_cuda_narrow_attended(const pl_cuda_queue *q, const pl_attend_args *a, const pl_cuda_narrowing *n,
                             uint32_t first_row, uint32_t rows) {
    if (!n->to.codes) return;
    uint32_t width = pl_attended_width(&a->shape);
    pl_cuda_fp8_rows to = n->to;
    to.codes += (size_t)first_row * width;
    to.scales += first_row;
    pl_cuda_narrow(q, static_cast<const uint16_t *>(a->out) + (size_t)first_row * width, rows, width, &to);
}

void pl_cuda_attend_single_rows(const pl_cuda_queue *q, const pl_batch *b, const pl_attend_args *a,
                                const pl_cuda_narrowing *n) {
    portion decode = {};
    decode.decode = true;
    decode.spans = decode.rows = b->header.single_spans;
    decode.longest_span = 1;
    attend(q, b, a, n, decode);
}

void pl_cuda_attend_longer_spans(const pl_cuda_queue *q, const pl_batch *b, const pl_attend_args *a,
                                 const pl_cuda_narrowing *n) {
    const pl_batch_header &h = b->header;
    portion prefill = {};
    prefill.first_span = h.single_spans;
    prefill.spans = h.count.spans - h.single_spans;
    prefill.rows = h.count.rows - h.single_spans;
    prefill.longest_span = h.longest_span;
    attend(q, b, a, n, prefill);
}
