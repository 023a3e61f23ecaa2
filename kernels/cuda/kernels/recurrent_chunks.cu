/* recurrent_chunks.cu: the work on long spans that does not depend on the state, for all chunks at once.
 * device/recurrent_chunks.cuh has the arithmetic.
 * Layout: in the convolution, a thread takes eight channels through eight rows. Then a warp makes P and T
 *         for one chunk and head: the dot products on tensor cores, and the inverse in fp32.
 * Bytes:  2 read and 2 written for each channel of a row. Then the queries and keys are read again, and 144
 *         written for each head of a row, or 80 for Mamba.
 * Bound:  memory bandwidth.
 * Order:  fixed by where the chunks begin. */
#include "kernels/cuda/device/recurrent_chunks.cuh"

using namespace pl_recurrent;

namespace {

constexpr uint32_t WARPS = 4, THREADS = WARPS * PL_WARP;

/* The convolution */

constexpr uint32_t RUN = CHUNK / WARPS; /* rows of a warp */

__host__ __device__ inline uint32_t lanes_for(uint32_t vector_size) {
    return vector_size <= 64 ? 8 : 16;
}

__host__ __device__ inline uint32_t blocks_for(uint32_t vectors, uint32_t size) {
    return pl_cover(vectors, PL_WARP / lanes_for(size));
}

/* Blocks are [chunk, a few queries and keys or a few values]. */
template <typename T>
__global__ void __launch_bounds__(THREADS, 4) convolve_kernel(chunk_arguments a) {
    pl_release_next();
    pl_await_inputs();
    const pl_recurrent_shape &s = a.layer.shape;
    pl_span span;
    const chunk c = find_chunk(a, blockIdx.x, span);
    if (pl_warp() * RUN >= c.rows) return;
    uint32_t first = c.first + pl_warp() * RUN, rows = min(RUN, c.rows - pl_warp() * RUN);

    uint32_t key_blocks = blocks_for(2 * s.groups, s.key_size);
    bool of_values = blockIdx.y >= key_blocks;
    uint32_t size = of_values ? s.value_size : s.key_size, lanes = lanes_for(size);
    uint32_t index = ((blockIdx.y - (of_values ? key_blocks : 0)) * PL_WARP + pl_lane()) / lanes;
    uint32_t element = 8 * (pl_lane() % lanes), vector = (of_values ? 2 * s.groups : 0) + index;
    uint32_t channel = (of_values ? 2 * s.groups * s.key_size : 0) + index * size + element;
    bool live = index < (of_values ? s.heads : 2 * s.groups) && element < size;

    window<KEPT_INPUTS + RUN> run;
    filter f;
    if (live) {
        run.load(a.layer, span, first, rows, channel);
        f.load(a.layer, channel);
    }
    __half *directions = a.direction(span.first_row + first, channel);
#pragma unroll
    for (uint32_t i = 0; i < RUN; i++) {
        if (i >= rows) break;
        const pl_octet own = f.apply<T>(run.inputs + i);
        float squares = pl_warp_reduce<8>(sum_of_squares(own), pl_plus{});
        if (lanes == 16) squares += __shfl_xor_sync(PL_ALL_LANES, squares, 8);
        squares += LENGTH_EPSILON;
        float shortening = rsqrtf(squares);
        if (live) pl_store_octet(directions + i * pl_channels(&s), times(own, shortening));
        if (live && element == 0) a.length(span.first_row + first + i, vector) = squares * shortening;
    }
}

/* P and T */

/* A token's dot products with the chunk's keys, up to the end of its own tile of 16. */
struct alignas(16) dots_row {
    float dots[CHUNK];
    pace token;
};

struct warp_memory {
    dots_row queries[CHUNK], keys[CHUNK]; /* the records take the keys' place */
};
static_assert(sizeof(record) <= sizeof(dots_row));

/* The tiles of 16 x 8 that reach the diagonal or lie below it. */
struct lower_tiles {
    float sums[2][CHUNK / 8][4] = {};

    /* A lane has eight adjacent elements of every eighth row. Both sides have them in the same order, which
     * is all that a dot product needs, so they come straight from global memory. */
    __device__ __forceinline__ void add(const uint4 (&rows)[CHUNK / 8], const uint4 (&keys)[CHUNK / 8]) {
#pragma unroll
        for (uint32_t half = 0; half < 2; half++) {
            const uint4 &upper = rows[2 * half], &lower = rows[2 * half + 1];
#pragma unroll
            for (uint32_t n = 0; n < 2 * half + 2; n++) {
                pl_mma<__half>(sums[half][n], {upper.x, lower.x, upper.y, lower.y}, keys[n].x, keys[n].y);
                pl_mma<__half>(sums[half][n], {upper.z, lower.z, upper.w, lower.w}, keys[n].z, keys[n].w);
            }
        }
    }

    __device__ __forceinline__ void store(dots_row *to) const {
#pragma unroll
        for (uint32_t i = 0; i < CHUNK / 8; i++)
#pragma unroll
            for (uint32_t n = 0; n < i / 2 * 2 + 2; n++)
                reinterpret_cast<float2 *>(to[8 * i + pl_lane() / 4].dots)[4 * n + pl_lane() % 4] = {
                    sums[i / 2][n][i % 2 * 2], sums[i / 2][n][i % 2 * 2 + 1]};
    }
};

__device__ __forceinline__ void find_dots(const chunk_arguments &a, uint32_t first_row, uint32_t rows,
                                          uint32_t group, warp_memory &m) {
    const pl_recurrent_shape &s = a.layer.shape;
    lower_tiles of_queries, of_keys;
#pragma unroll 1
    for (uint32_t done = 0; done < s.key_size; done += 32) {
        uint4 queries[CHUNK / 8] = {}, keys[CHUNK / 8] = {};
#pragma unroll
        for (uint32_t i = 0; i < CHUNK / 8; i++) {
            uint32_t row = 8 * i + pl_lane() / 4, element = done + 8 * (pl_lane() % 4);
            if (row >= rows || element >= s.key_size) continue;
            const __half *query = a.direction(first_row + row, group * s.key_size + element);
            queries[i] = *reinterpret_cast<const uint4 *>(query);
            keys[i] = *reinterpret_cast<const uint4 *>(query + s.groups * s.key_size);
        }
        of_queries.add(queries, keys);
        if (is_delta_rule(a.layer)) of_keys.add(keys, keys);
    }
    of_queries.store(m.queries);
    if (is_delta_rule(a.layer)) of_keys.store(m.keys);
}

/* The lane's column of T as it would be without decays, by forward substitution. They scale each element
 * afterwards, since d(i, k) d(k, j) = d(i, j). */
__device__ __forceinline__ void invert(const warp_memory &m, float (&column)[CHUNK]) {
#pragma unroll
    for (uint32_t i = 0; i < CHUNK; i++) {
        float sum = 0;
#pragma unroll
        for (uint32_t j = 0; j < i; j += 4) {
            const float4 quad = *reinterpret_cast<const float4 *>(m.keys[i].dots + j);
            sum += quad.x * column[j];
            if (j + 1 < i) sum += quad.y * column[j + 1];
            if (j + 2 < i) sum += quad.z * column[j + 2];
            if (j + 3 < i) sum += quad.w * column[j + 3];
        }
        column[i] = i == pl_lane() ? 1.0F : -m.queries[i].token.rate * sum;
    }
}

/* Blocks are [chunk, four heads]. Lane j stands for token j, and for column j of P and T. */
__global__ void __launch_bounds__(THREADS, 4) chunk_matrices_kernel(chunk_arguments a) {
    pl_release_next();
    pl_await_inputs();
    const pl_recurrent_shape &s = a.layer.shape;
    const bool delta = is_delta_rule(a.layer);
    pl_span span;
    const chunk c = find_chunk(a, blockIdx.x, span);
    uint32_t head = blockIdx.y * WARPS + pl_warp(), first_row = span.first_row + c.first, lane = pl_lane();
    if (c.rows == 0 || head >= s.heads) return;
    uint32_t group = pl_group_of_head(&s, head);
    warp_memory &m = PL_SHARED(warp_memory)[pl_warp()];

    pace own = {1, 0};
    token_factors factors = {};
    if (lane < c.rows) {
        float lengths = a.length(first_row + lane, 2 * s.groups + head) *
                        (delta ? 1.0F : a.length(first_row + lane, s.groups + group));
        own = pace_of(a.layer, a.dtype, first_row + lane, head);
        factors.added = own.rate * lengths;
    }
    m.queries[lane].token = own;
    find_dots(a, first_row, c.rows, group, m);
    __syncwarp();
    float inverse[CHUNK] = {};
    if (delta) invert(m, inverse);
    __syncwarp();

    uint32_t record_bytes = pl_cuda_record_bytes(s.rule);
    char *records = reinterpret_cast<char *>(m.keys);
    float since_start = 1, since_own = 0;
#pragma unroll
    for (uint32_t i = 0; i < CHUNK; i++) {
        float decay = m.queries[i].token.decay;
        since_start *= decay;
        since_own = i == lane ? 1.0F : since_own * decay;
        if (i == lane) factors.since_start = since_start;
        float dot = i >= lane ? m.queries[i].dots[lane] : 0.0F;
        uint32_t both = pl_pack<__half>(P_SCALE * since_own * dot, since_own * inverse[i]);
        record *r = reinterpret_cast<record *>(records + i * record_bytes);
        r->p[lane] = (uint16_t)both;
        if (delta) r->t[lane] = (uint16_t)(both >> 16);
    }
    factors.corrected = own.rate * factors.since_start;
    factors.until_end = since_own;
    reinterpret_cast<record *>(records + lane * record_bytes)->factors = factors;
    const chunk_summary summary = {since_start, pl_warp_reduce(factors.added, pl_plus{}),
                                   pl_warp_reduce(factors.added * since_own, pl_plus{})};
    __syncwarp();

    if (lane == 0) a.summary(head, first_row) = summary;
    uint4 *to = a.record_at(head, first_row);
    for (uint32_t i = lane; i < c.rows * record_bytes / sizeof(uint4); i += PL_WARP)
        to[i] = reinterpret_cast<const uint4 *>(records)[i];
}

} // namespace

cudaError_t pl_cuda_load_recurrent_chunks(const pl_cuda_queue *q) {
    cudaError_t error = load_kernel(PL_FOR_DTYPE(q->shape.dtype, convolve_kernel));
    return error ? error : load_kernel(chunk_matrices_kernel);
}

void pl_cuda_prepare_chunks(const pl_cuda_queue *q, const pl_batch *b, const pl_recur_args *layer) {
    const pl_recurrent_shape *s = &layer->shape;
    const chunk_arguments a = chunk_arguments_of(q, b, layer);
    uint32_t chunks = chunks_before(a.span_count, a.rows);
    pl_launch_early(
        q->early, PL_FOR_DTYPE(a.dtype, convolve_kernel),
        dim3(chunks, blocks_for(2 * s->groups, s->key_size) + blocks_for(s->heads, s->value_size)), THREADS,
        0, q->stream, a);
    pl_launch_early(q->early, chunk_matrices_kernel, dim3(chunks, pl_cover(s->heads, WARPS)), THREADS,
                    WARPS * sizeof(warp_memory), q->stream, a);
}
