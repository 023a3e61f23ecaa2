/* recurrent_chunks.cuh: the chunked form of a recurrence, and what its kernels pass to one another.
 *
 * Take a chunk's queries Q, keys K and values V by rows, and the state S before it. Let d(i, j) be the
 * product of the decays after token j up to token i, or 0 if j > i; and let g(i) be that of all decays up to
 * token i.
 *     P(i, j) = d(i, j) q(i).k(j)
 *     T = the inverse of I + rate(i) d(i, j) k(i).k(j), which is taken below the diagonal
 *     U = T diag(rate) (V - diag(g) K S)       what each token writes; for Mamba, just diag(rate) V
 *     O = diag(g) Q S + P U
 *     S = g(last) S + K' diag(d(last, j)) U
 * Decays are only multiplied, never divided or taken as differences of logarithms, so they may be anything
 * from 0 to 1.
 *
 * The tensor cores get float16 whatever the model's type, for its three more bits, and nothing can leave its
 * range. Every query, key and value is split into a direction and an fp32 length, so no element of Q, K, V, P
 * or T is above 1. The rest are counted in units that follow a bound on the length of the state's columns: a
 * token can lengthen one by at most rate |k| |v|, and the delta rule's correction only shortens it. */
#pragma once

#include "kernels/cuda/device/recurrent.cuh"

namespace pl_recurrent {

constexpr uint32_t CHUNK = PL_CUDA_CHUNK_ROWS, STRIP = PL_CUDA_STRIP_COLUMNS;
static_assert(CHUNK == PL_WARP, "a lane stands for a token");

/* P is stored at the top of float16's range, since a loud token still counts after a strong decay. */
constexpr float P_SCALE = 0x1p14F;

struct alignas(16) token_factors {
    float added;       /* rate |k| |v| */
    float corrected;   /* rate g(i) */
    float since_start; /* g(i) */
    float until_end;   /* d(last, i) */
};

/* Mamba's records end before T. At either size, the rows of an ldmatrix fall in different banks. */
struct record {
    token_factors factors;
    uint16_t p[CHUNK], t[CHUNK];
};

struct alignas(16) chunk_summary {
    float decay;   /* g(last) */
    float added;   /* by all its tokens */
    float carried; /* what is left of that at its end */
};

/* Of every kernel for the spans of several rows. recurrent_work.h describes the arrays. */
struct chunk_arguments {
    pl_recur_args layer;
    pl_dtype dtype;
    const pl_span *spans; /* the first of them */
    uint32_t span_count, first_row, rows, max_rows;
    __half *directions;
    float *lengths;
    char *records;
    chunk_summary *summaries;
    float *units;

    __device__ __forceinline__ __half *direction(size_t row, uint32_t channel) const {
        return directions + (row * pl_channels(&layer.shape) + channel);
    }

    /* The vectors of a row are its queries, its keys and its values. */
    __device__ __forceinline__ float &length(size_t row, uint32_t vector) const {
        return lengths[row * (2 * layer.shape.groups + layer.shape.heads) + vector];
    }

    __device__ __forceinline__ uint4 *record_at(size_t head, uint32_t row) const {
        return reinterpret_cast<uint4 *>(records +
                                         (head * max_rows + row) * pl_cuda_record_bytes(layer.shape.rule));
    }

    __device__ __forceinline__ chunk_summary &summary(size_t head, uint32_t row) const {
        return summaries[head * max_rows + row];
    }

    __device__ __forceinline__ float &unit(size_t row, uint32_t column) const {
        return units[row * (pl_recurrent_width(&layer.shape) / STRIP) + column / STRIP];
    }
};

static inline chunk_arguments chunk_arguments_of(const pl_cuda_queue *q, const pl_batch *b,
                                                 const pl_recur_args *layer) {
    const pl_cuda_recurrent_work work = pl_cuda_lay_out_recurrent_work(&q->shape, &layer->shape);
    chunk_arguments a = {};
    a.layer = *layer;
    a.dtype = q->shape.dtype;
    a.first_row = b->header.single_spans;
    a.spans = b->spans + a.first_row;
    a.span_count = b->header.count.spans - a.first_row;
    a.rows = b->header.count.rows - a.first_row;
    a.max_rows = q->shape.max_rows;
    a.directions = work_at<__half>(q, work.directions);
    a.lengths = work_at<float>(q, work.lengths);
    a.records = work_at<char>(q, work.records);
    a.summaries = work_at<chunk_summary>(q, work.summaries);
    a.units = work_at<float>(q, work.units);
    return a;
}

/* Cutting a span. A chunk ends where the state is to be saved, and the next starts there. */

struct chunk {
    uint32_t first, rows; /* within its span; it has no rows if the span has no such chunk */
};

static __device__ __forceinline__ chunk chunk_of(const pl_span &span, uint32_t index) {
    uint32_t saved_rows = span.state.saved_rows, before = pl_cover(saved_rows, CHUNK);
    uint32_t first = index < before ? index * CHUNK : saved_rows + (index - before) * CHUNK;
    uint32_t end = index < before ? saved_rows : span.row_count;
    return {first, min(CHUNK, max(end, first) - first)};
}

/* The number of a span's first chunk in the step. It leaves room for two ragged chunks in each span before,
 * and so needs no sum over those. */
static inline __host__ __device__ uint32_t chunks_before(uint32_t spans, uint32_t rows) {
    return rows / CHUNK + 2 * spans;
}

/* Warp-wide. Finds the chunk that has this number, and its span. */
static __device__ __forceinline__ chunk find_chunk(const chunk_arguments &a, uint32_t number, pl_span &span) {
    uint32_t index = 0;
    for (uint32_t passed = PL_WARP; passed == PL_WARP && index + 1 < a.span_count; index += passed) {
        uint32_t i = index + 1 + pl_lane();
        bool begun = i < a.span_count && chunks_before(i, a.spans[i].first_row - a.first_row) <= number;
        passed = (uint32_t)__popc(__ballot_sync(PL_ALL_LANES, begun));
    }
    span = a.spans[index];
    return chunk_of(span, number - chunks_before(index, span.first_row - a.first_row));
}

} // namespace pl_recurrent
