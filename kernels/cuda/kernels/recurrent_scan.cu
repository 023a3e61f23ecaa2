/* recurrent_scan.cu: takes the state through a long span's chunks in turn, and then norms and gates the
 * results. device/recurrent_chunks.cuh has the arithmetic.
 * Layout: a warp keeps a strip of 16 columns in its fp32 accumulators from a span's start to its end, so 32
 *         heads of 128 make 256 warps. Those sums are the state transposed, which is the layout of either
 *         operand of an mma, so nothing that depends on the state passes through shared memory. A block's
 *         four warps share only a ring of chunks, which come by cp.async.
 * Bytes:  a block reads 784 for each row, mostly from L2, and writes 144. The state is read and written once.
 *         The norm reads 4 for each result, or 6 for Mamba, and writes 2.
 * Bound:  a chunk's 108 mma in one warp, or 70 for Mamba, and their operands from shared memory. The norm is
 *         bound by memory bandwidth.
 * Order:  fixed by where the chunks begin. */
#include "kernels/cuda/device/recurrent_chunks.cuh"

using namespace pl_recurrent;

namespace {

constexpr uint32_t WARPS = 4, THREADS = WARPS * PL_WARP, BLOCK_COLUMNS = WARPS * STRIP;
constexpr uint32_t MOST_STAGES = 3; /* a card with little shared memory has one fewer */
constexpr uint32_t KEY_STEPS = MOST_KEYS / 16, TOKEN_STEPS = CHUNK / 16;

/* One chunk. Whatever lies beyond its rows, key_size or value_size is zeros. A row is an odd number of times
 * 16 bytes, which keeps ldmatrix free of conflicts. */
template <bool DELTA>
struct stage {
    static constexpr uint32_t RECORD_OCTETS = (DELTA ? sizeof(record) : offsetof(record, t)) / sizeof(uint4);
    static constexpr uint32_t P_AT = offsetof(record, p) / sizeof(uint4),
                              T_AT = offsetof(record, t) / sizeof(uint4);

    uint4 queries[CHUNK][MOST_KEYS / 8 + 1], keys[CHUNK][MOST_KEYS / 8 + 1];
    uint4 values[CHUNK][BLOCK_COLUMNS / 8 + 1];
    uint4 records[CHUNK][RECORD_OCTETS];
    chunk_summary summary;

    __device__ __forceinline__ const token_factors &factors(uint32_t token) const {
        return *reinterpret_cast<const token_factors *>(records[token]);
    }
};

/* Four matrices of 8 x 8: the upper left, the lower left, the upper right and the lower right. */
struct tile {
    uint32_t m[4];
};

enum side { LEFT, RIGHT };

/* Warp-wide. Takes 16 rows from row 16 * step, and 16 columns from column 8 * octet. An mma wants each
 * operand in adjacent registers, so the order in which the matrices are asked for depends on the side that
 * they take. */
template <side SIDE, bool TRANSPOSED = false, uint32_t OCTETS>
__device__ __forceinline__ tile load_tile(const uint4 (&rows)[CHUNK][OCTETS], uint32_t step, uint32_t octet) {
    constexpr bool DOWNWARDS = (SIDE == LEFT) != TRANSPOSED;
    uint32_t fast = pl_lane() / 8 % 2, slow = pl_lane() / 16, m[4];
    const uint4 *own =
        &rows[16 * step + 8 * (DOWNWARDS ? fast : slow) + pl_lane() % 8][octet + (DOWNWARDS ? slow : fast)];
    TRANSPOSED ? pl_load_matrices_transposed(m, own) : pl_load_matrices(m, own);
    return {{m[0], m[SIDE == LEFT ? 1 : 2], m[SIDE == LEFT ? 2 : 1], m[3]}};
}

/* 16 x 16 sums: the left half and the right. */
struct sums {
    float of[2][4];

    /* Warp-wide. Adds a b'. */
    __device__ __forceinline__ void add_product(const tile &a, const tile &b) {
        pl_mma<__half>(of[0], a.m, b.m[0], b.m[2]);
        pl_mma<__half>(of[1], a.m, b.m[1], b.m[3]);
    }

    __device__ __forceinline__ tile rounded() const {
        return {{pl_pack<__half>(of[0][0], of[0][1]), pl_pack<__half>(of[0][2], of[0][3]),
                 pl_pack<__half>(of[1][0], of[1][1]), pl_pack<__half>(of[1][2], of[1][3])}};
    }

    /* Calls f(sum, row, column) for the lane's eight, in the order in which they lie. */
    template <typename F>
    __device__ __forceinline__ void each(F f) {
#pragma unroll
        for (uint32_t i = 0; i < 8; i++)
            f(of[i / 4][i % 4], i / 2 % 2 * 8 + pl_lane() / 4, i / 4 * 8 + pl_lane() % 4 * 2 + i % 2);
    }
};

__device__ __forceinline__ sums widened(const tile &t) {
    const pl_octet o = pl_unpack_octet<__half>({t.m[0], t.m[1], t.m[2], t.m[3]});
    return {{{o.v[0], o.v[1], o.v[2], o.v[3]}, {o.v[4], o.v[5], o.v[6], o.v[7]}}};
}

/* The power of two in which `bound` is from 2^13 to 2^14. */
__device__ __forceinline__ float unit_for(float bound) {
    return __uint_as_float(__float_as_uint(fmaxf(bound, 0x1p-60F)) & 0x7F800000U) * 0x1p-13F;
}

/* A warp's columns of the state, one in each row of the sums. */
struct strip {
    sums state[KEY_STEPS];
    float bound; /* on the length of each */
    float unit;  /* that the sums count in */

    /* Calls f(two adjacent sums, their place in the slot) for all that the lane has within key_size. */
    template <typename F>
    __device__ __forceinline__ void each_pair(const pl_recur_args &a, uint32_t slot, uint32_t first_column,
                                              F f) {
#pragma unroll
        for (uint32_t half = 0; half < 2; half++) {
            float *column = column_in(a, slot, first_column + 8 * half + pl_lane() / 4);
#pragma unroll
            for (uint32_t i = 0; i < 2 * KEY_STEPS; i++)
                if (8 * i < a.shape.key_size)
                    f(state[i / 2].of[i % 2] + 2 * half,
                      reinterpret_cast<float2 *>(column)[4 * i + pl_lane() % 4]);
        }
    }

    __device__ __forceinline__ void multiply(float factor) {
#pragma unroll
        for (sums &s : state) s.each([=](float &sum, uint32_t, uint32_t) { sum *= factor; });
    }

    /* Warp-wide. */
    __device__ __forceinline__ void load(const pl_recur_args &a, const pl_span &span, uint32_t first_column) {
        if (span.first_position > 0)
            each_pair(a, span.state.from, first_column, [](float *pair, const float2 &place) {
                const float2 stored = place;
                pair[0] = stored.x;
                pair[1] = stored.y;
            });
        float largest = 0;
#pragma unroll
        for (sums &s : state)
            s.each([&](float sum, uint32_t, uint32_t) { largest = fmaxf(largest, fabsf(sum)); });
        constexpr float ROOT_OF_KEYS = 11.32F;
        static_assert(ROOT_OF_KEYS * ROOT_OF_KEYS >= MOST_KEYS);
        bound = ROOT_OF_KEYS * pl_warp_reduce(largest, pl_larger{});
        unit = unit_for(bound);
        multiply(pl_reciprocal(unit));
    }

    __device__ __forceinline__ void store(const pl_recur_args &a, uint32_t slot, uint32_t first_column) {
        each_pair(a, slot, first_column,
                  [&](const float *pair, float2 &place) { place = {pair[0] * unit, pair[1] * unit}; });
    }

    /* Warp-wide. Fills `results` with O, by tokens, and returns what they count in. */
    template <bool DELTA>
    __device__ __forceinline__ float advance(const stage<DELTA> &c, sums (&results)[TOKEN_STEPS]) {
        const chunk_summary summary = c.summary;
        float inner_unit = unit_for(bound + summary.added), to_inner = pl_reciprocal(inner_unit);
        float state_to_inner = unit * to_inner;

        sums known[TOKEN_STEPS] = {}; /* (K S)' */
#pragma unroll
        for (uint32_t k = 0; k < KEY_STEPS; k++) {
            const tile s = state[k].rounded();
#pragma unroll
            for (uint32_t i = 0; i < TOKEN_STEPS; i++) {
                if (DELTA) known[i].add_product(s, load_tile<RIGHT>(c.keys, i, 2 * k));
                results[i].add_product(load_tile<LEFT>(c.queries, i, 2 * k), s);
            }
        }

        sums written[TOKEN_STEPS]; /* U' */
        tile wanted[TOKEN_STEPS];  /* the same before T */
#pragma unroll
        for (uint32_t i = 0; i < TOKEN_STEPS; i++) {
            written[i] = widened(load_tile<LEFT, true>(c.values, i, 2 * pl_warp()));
            const float *own_known = &known[i].of[0][0];
            written[i].each([&](float &sum, uint32_t, uint32_t token) {
                const token_factors &f = c.factors(16 * i + token);
                sum *= f.added * to_inner;
                if (DELTA) sum -= f.corrected * state_to_inner * *own_known++;
            });
            if (!DELTA) continue;
            wanted[i] = written[i].rounded();
            written[i] = {};
#pragma unroll
            for (uint32_t j = 0; j <= i; j++)
                written[i].add_product(wanted[j], load_tile<RIGHT>(c.records, i, c.T_AT + 2 * j));
        }

#pragma unroll
        for (uint32_t i = 0; i < TOKEN_STEPS; i++) {
            results[i].each([&](float &sum, uint32_t token, uint32_t) {
                sum *= c.factors(16 * i + token).since_start * (state_to_inner * P_SCALE);
            });
#pragma unroll
            for (uint32_t j = 0; j <= i; j++)
                results[i].add_product(load_tile<LEFT>(c.records, i, c.P_AT + 2 * j), written[j].rounded());
            results[i].each([](float &sum, uint32_t, uint32_t) { sum *= 1 / P_SCALE; });
        }

        /* U has no bits to give to a unit that is much finer than its own. */
        bound = summary.decay * bound + summary.carried;
        float next_unit = fmaxf(unit_for(bound), inner_unit * 0x1p-24F), to_next = pl_reciprocal(next_unit);
        multiply(summary.decay * (unit * to_next));
        unit = next_unit;
#pragma unroll
        for (uint32_t i = 0; i < TOKEN_STEPS; i++) {
            written[i].each([&](float &sum, uint32_t, uint32_t token) {
                sum *= c.factors(16 * i + token).until_end * (inner_unit * to_next);
            });
            const tile lasting = written[i].rounded();
#pragma unroll
            for (uint32_t k = 0; k < KEY_STEPS; k++)
                state[k].add_product(lasting, load_tile<RIGHT, true>(c.keys, i, 2 * k));
        }
        return inner_unit;
    }
};

/* A block's work. */
struct task {
    pl_span span;
    uint32_t head, query_channel, first_column, columns;

    __device__ __forceinline__ task(const chunk_arguments &a) : span(a.spans[blockIdx.y]) {
        const pl_recurrent_shape &s = a.layer.shape;
        uint32_t parts = pl_cover(s.value_size, BLOCK_COLUMNS), first = blockIdx.x % parts * BLOCK_COLUMNS;
        head = blockIdx.x / parts;
        query_channel = pl_group_of_head(&s, head) * s.key_size;
        first_column = head * s.value_size + first;
        columns = min(BLOCK_COLUMNS, s.value_size - first);
    }
};

/* Copies `size` elements from each of `count` rows of directions. */
template <uint32_t PADDED_OCTETS>
__device__ __forceinline__ void copy_rows(uint4 (&to)[CHUNK][PADDED_OCTETS], const __half *from,
                                          uint32_t stride, uint32_t count, uint32_t size) {
    constexpr uint32_t OCTETS = PADDED_OCTETS - 1, AT_ONCE = THREADS / OCTETS;
    uint32_t row = threadIdx.x / OCTETS, octet = threadIdx.x % OCTETS, rows = 8 * octet < size ? count : 0;
    from += row * stride + 8 * octet;
#pragma unroll
    for (uint32_t i = 0; i < CHUNK; i += AT_ONCE)
        pl_copy_async(&to[row + i][octet], from + i * stride, row + i < rows);
}

template <bool DELTA>
__device__ __forceinline__ void fetch(const chunk_arguments &a, const task &k, uint32_t index,
                                      stage<DELTA> &to) {
    const pl_recurrent_shape &s = a.layer.shape;
    const chunk c = chunk_of(k.span, index);
    if (c.rows > 0) {
        uint32_t row = k.span.first_row + c.first, keys = s.groups * s.key_size, stride = pl_channels(&s);
        const __half *start = a.direction(row, 0);
        copy_rows(to.queries, start + k.query_channel, stride, c.rows, s.key_size);
        copy_rows(to.keys, start + (keys + k.query_channel), stride, c.rows, s.key_size);
        copy_rows(to.values, start + (2 * keys + k.first_column), stride, c.rows, k.columns);
        const uint4 *records = a.record_at(k.head, row) + threadIdx.x;
        uint4 *places = reinterpret_cast<uint4 *>(to.records) + threadIdx.x;
#pragma unroll
        for (uint32_t i = 0; i < CHUNK * to.RECORD_OCTETS; i += THREADS)
            if (i + threadIdx.x < CHUNK * to.RECORD_OCTETS)
                pl_copy_async(places + i, records + i, i + threadIdx.x < c.rows * to.RECORD_OCTETS);
        if (threadIdx.x == THREADS - 1) pl_copy_async(&to.summary, &a.summary(k.head, row), true);
    }
    pl_copy_commit();
}

/* Warp-wide. The results wait in `out` as float16. Neighbouring lanes trade halves, so that each store fills
 * whole sectors. */
__device__ __forceinline__ void store_results(const chunk_arguments &a, uint32_t first_row, uint32_t rows,
                                              uint32_t first_column, const sums (&results)[TOKEN_STEPS],
                                              float unit) {
    bool odd = pl_lane() % 2;
    uint32_t width = pl_recurrent_width(&a.layer.shape), token = pl_lane() / 4;
    __half *out = static_cast<__half *>(a.layer.out) +
                  ((size_t)(first_row + token) * width + (first_column + 8 * odd + 2 * (pl_lane() & 2)));
    uint2 quads[CHUNK / 8];
#pragma unroll
    for (uint32_t i = 0; i < CHUNK / 8; i++) {
        const tile t = results[i / 2].rounded();
        uint32_t left = t.m[i % 2], right = t.m[2 + i % 2];
        uint32_t traded = __shfl_xor_sync(PL_ALL_LANES, odd ? left : right, 1);
        quads[i] = {odd ? traded : left, odd ? right : traded};
    }
#pragma unroll
    for (uint32_t i = 0; i < CHUNK / 8; i++)
        if (8 * i + token < rows) *reinterpret_cast<uint2 *>(out + 8 * i * width) = quads[i];
    if (pl_lane() < rows) a.unit(first_row + pl_lane(), first_column) = unit;
}

/* The convolution has ended, so a span's blocks may now move its inputs on in the slots. */
__device__ __forceinline__ void keep_inputs(const pl_recur_args &a, const pl_span &span) {
#pragma unroll 1
    for (uint32_t channel = 8 * pl_thread_in_grid(); channel < pl_channels(&a.shape);
         channel += 8 * THREADS * gridDim.x) {
        window<KEPT_INPUTS> last;
        if (span.state.saved_rows > 0) {
            last.load(a, span, span.state.saved_rows, 0, channel);
            last.keep(a, span.state.saved, channel);
        }
        last.load(a, span, span.row_count, 0, channel);
        last.keep(a, span.state.to, channel);
    }
}

/* Blocks are [head and part of its columns, span]. */
template <bool DELTA>
__global__ void __launch_bounds__(THREADS, 2) scan_kernel(chunk_arguments a, uint32_t stages) {
    pl_release_next();
    pl_await_inputs();
    const task k(a);
    stage<DELTA> *ring = PL_SHARED(stage<DELTA>);
#pragma unroll 1
    for (uint32_t index = 0; index + 1 < stages; index++) fetch(a, k, index, ring[index]);
    uint32_t first_column = k.first_column + pl_warp() * STRIP;
    bool live = pl_warp() * STRIP < k.columns;
    strip own = {};
    if (live) own.load(a.layer, k.span, first_column);
    keep_inputs(a.layer, k.span);

    /* Each run of chunks ends in a slot. */
    uint32_t done = 0, index = 0, current = 0, spare = stages - 1;
#pragma unroll 1
    for (bool saves = k.span.state.saved_rows > 0;; saves = false) {
#pragma unroll 1
        for (uint32_t end = saves ? k.span.state.saved_rows : k.span.row_count; done < end; index++) {
            stages == MOST_STAGES ? pl_copy_wait<MOST_STAGES - 2>() : pl_copy_wait<0>();
            __syncthreads();
            fetch(a, k, index + stages - 1, ring[spare]);
            uint32_t rows = min(CHUNK, end - done);
            if (live) {
                sums results[TOKEN_STEPS] = {};
                float unit = own.advance(ring[current], results);
                store_results(a, k.span.first_row + done, rows, first_column, results, unit);
            }
            done += rows;
            spare = current;
            current = current + 1 < stages ? current + 1 : 0;
        }
        if (live) own.store(a.layer, saves ? k.span.state.saved : k.span.state.to, first_column);
        if (!saves) return;
    }
}

/* Gives the results their units and their queries' lengths again, and adds Mamba's skip. */
template <typename T>
__global__ void __launch_bounds__(NORM_THREADS, 4) gate_results_kernel(chunk_arguments a, norm_teams teams) {
    pl_release_next();
    pl_await_inputs();
    const pl_recurrent_shape &s = a.layer.shape;
    const bool delta = is_delta_rule(a.layer);
    uint32_t team = blockIdx.x * (NORM_THREADS / teams.threads) + threadIdx.x / teams.threads;
    uint32_t norms = delta ? s.heads : s.groups, norm = team % norms;
    size_t row = a.first_row + team / norms;
    const __half *results = static_cast<const __half *>(a.layer.out) + row * pl_recurrent_width(&s);
    auto read = [&](uint32_t column) {
        uint32_t head = column / s.value_size;
        const __half *direction = a.direction(row, 2 * s.groups * s.key_size + column);
        const uint4 result = *reinterpret_cast<const uint4 *>(results + column);
        const uint4 value = delta ? uint4{} : *reinterpret_cast<const uint4 *>(direction);
        float unit = a.unit(row, column), query_length = a.length(row, delta ? 0 : norm);
        float value_length = a.length(row, 2 * s.groups + head), skip = delta ? 0.0F : a.layer.skips[head];
        pl_octet o =
            times(pl_unpack_octet<__half>(result), unit * (delta ? rsqrtf((float)s.key_size) : query_length));
        o += times(pl_unpack_octet<__half>(value), delta ? 0.0F : skip * value_length);
        return o;
    };
    norm_and_gate<T>(a.layer, teams, row, norm * teams.columns, team / norms < a.rows, PL_SHARED(float),
                     read);
}

struct scan {
    void (*kernel)(chunk_arguments, uint32_t);
    uint32_t stages, shared_bytes;
};

scan scan_for(const pl_cuda_queue *q, pl_recurrence rule) {
    bool delta = rule == PL_DELTA_RULE;
    uint32_t stage_bytes = delta ? sizeof(stage<true>) : sizeof(stage<false>);
    uint32_t stages = MOST_STAGES - (MOST_STAGES * stage_bytes > q->shared_bytes);
    return {delta ? scan_kernel<true> : scan_kernel<false>, stages, stages * stage_bytes};
}

} // namespace

cudaError_t pl_cuda_load_recurrent_scan(const pl_cuda_queue *q) {
    cudaError_t error = load_kernel(PL_FOR_DTYPE(q->shape.dtype, gate_results_kernel));
    for (uint32_t i = 0; i < q->shape.recurrent_shapes && !error; i++) {
        const scan s = scan_for(q, q->shape.recurrent[i].rule);
        error = load_kernel(s.kernel);
        if (!error)
            error = cudaFuncSetAttribute(reinterpret_cast<const void *>(s.kernel),
                                         cudaFuncAttributeMaxDynamicSharedMemorySize, (int)s.shared_bytes);
    }
    return error;
}

void pl_cuda_scan_chunks(const pl_cuda_queue *q, const pl_batch *b, const pl_recur_args *layer,
                         const pl_cuda_narrowing *n) {
    const pl_recurrent_shape *shape = &layer->shape;
    const chunk_arguments a = chunk_arguments_of(q, b, layer);
    const scan s = scan_for(q, shape->rule);
    pl_launch_early(q->early, s.kernel,
                    dim3(shape->heads * pl_cover(shape->value_size, BLOCK_COLUMNS), a.span_count), THREADS,
                    s.shared_bytes, q->stream, a, s.stages);
    const norm_teams teams = norm_teams_for(*layer, *n);
    uint32_t norms = a.rows * (pl_recurrent_width(shape) / teams.columns);
    pl_launch_early(q->early, PL_FOR_DTYPE(a.dtype, gate_results_kernel),
                    pl_cover(norms, NORM_THREADS / teams.threads), NORM_THREADS,
                    NORM_THREADS / PL_WARP * sizeof(float), q->stream, a, teams);
}
