/* recurrent_decode.cu: all of `recur` for spans of one row, in one launch and in fp32.
 * Layout: a block takes some columns of one group's heads, for one span. Eight lanes hold a column, so they
 *         read whole lines of 128 bytes. The first 32 KiB of state are on their way during the convolution.
 *         Every block of a group convolves its queries and keys. The last of them to end therefore moves
 *         those inputs on in the slot, and it also has all the results that the group's norms need.
 * Bytes:  4 read and 4 written for each element of the state. A block also reads 48 for each element of a
 *         key, and 28 for each of its columns, most of them taps that L2 has.
 * Bound:  memory bandwidth, or for a few spans four trips to memory.
 * Order:  fixed by the shape. */
#include "kernels/cuda/device/recurrent.cuh"

using namespace pl_recurrent;

namespace {

constexpr uint32_t THREADS = NORM_THREADS, RESIDENT = 2;
constexpr uint32_t COLUMN_LANES = 8, QUADS = MOST_KEYS / 4 / COLUMN_LANES; /* that a lane has of a column */
constexpr uint32_t SIDE_BY_SIDE = THREADS / COLUMN_LANES, HELD = 2; /* columns of a block, and a lane */
constexpr uint32_t MOST_COLUMNS = 1024;                             /* of a block */
constexpr uint32_t VECTOR_LANES = MOST_KEYS / 8;
static_assert(2 * VECTOR_LANES == PL_WARP && PL_WARP + MOST_COLUMNS / 8 <= THREADS,
              "the first warp convolves the query and the key, and the others all the values at once");

struct arguments {
    pl_recur_args layer;
    const pl_span *spans;
    float *results;
    uint32_t *arrivals; /* [spans, groups] */
    uint32_t part_columns;
    uint32_t fewest_heads, spare_heads; /* the quotient and remainder of heads by groups */
    uint32_t first_group;               /* that of the first head */
    norm_teams teams;
};

struct alignas(16) shared_memory {
    float query[MOST_KEYS], key[MOST_KEYS]; /* pl_arrives_last takes the first word */
    float values[MOST_COLUMNS];
    pace paces[MOST_COLUMNS / 8];
    float skips[MOST_COLUMNS / 8];
    float sums[THREADS / PL_WARP];
};

/* A block's work. It counts a group's columns as if the heads were adjacent. */
struct task {
    pl_span span;
    uint32_t group, first_head, head_step, heads;
    uint32_t first, count; /* of the group's columns */

    __device__ __forceinline__ task(const arguments &a) : span(a.spans[blockIdx.z]), group(blockIdx.y) {
        const pl_recurrent_shape &s = a.layer.shape;
        uint32_t turn = group - a.first_group + (group < a.first_group ? s.groups : 0);
        first_head = s.tiled ? turn : turn * a.fewest_heads;
        head_step = s.tiled ? s.groups : 1;
        heads = a.fewest_heads + (turn < a.spare_heads);
        first = blockIdx.x * a.part_columns;
        count = min(a.part_columns, max(heads * s.value_size, first) - first);
    }

    __device__ __forceinline__ uint32_t head(const pl_recurrent_shape &s, uint32_t own) const {
        return first_head + (first + own) / s.value_size * head_step;
    }

    __device__ __forceinline__ uint32_t column(const pl_recurrent_shape &s, uint32_t own) const {
        return head(s, own) * s.value_size + (first + own) % s.value_size;
    }
};

/* A lane's share of a column, a query or a key. It is zeros beyond key_size. */
struct share {
    float4 quads[QUADS];

    static __device__ __forceinline__ uint32_t element(uint32_t quad) {
        return 4 * (quad * COLUMN_LANES + threadIdx.x % COLUMN_LANES);
    }

    __device__ __forceinline__ void load(const float *from, uint32_t size) {
#pragma unroll
        for (uint32_t i = 0; i < QUADS; i++)
            quads[i] = element(i) < size ? *reinterpret_cast<const float4 *>(from + element(i)) : float4{};
    }

    __device__ __forceinline__ void store(float *to, uint32_t size) const {
#pragma unroll
        for (uint32_t i = 0; i < QUADS; i++)
            if (element(i) < size) *reinterpret_cast<float4 *>(to + element(i)) = quads[i];
    }

    /* Warp-wide. */
    __device__ __forceinline__ float dot(const share &other) const {
        float sum = 0;
#pragma unroll
        for (uint32_t i = 0; i < QUADS; i++) {
            const float4 &x = quads[i], &y = other.quads[i];
            sum += x.x * y.x + x.y * y.y + x.z * y.z + x.w * y.w;
        }
        return pl_warp_reduce<COLUMN_LANES>(sum, pl_plus{});
    }

    __device__ __forceinline__ void blend(float kept, const share &other, float added) {
#pragma unroll
        for (uint32_t i = 0; i < QUADS; i++) {
            const float4 &x = quads[i], &y = other.quads[i];
            quads[i] = {kept * x.x + added * y.x, kept * x.y + added * y.y, kept * x.z + added * y.z,
                        kept * x.w + added * y.w};
        }
    }
};

static __device__ __forceinline__ uint32_t own_column(uint32_t done, uint32_t held) {
    return done + held * SIDE_BY_SIDE + threadIdx.x / COLUMN_LANES;
}

__device__ __forceinline__ void load_columns(const pl_recur_args &a, const task &k, uint32_t done,
                                             share (&columns)[HELD]) {
#pragma unroll
    for (uint32_t i = 0; i < HELD; i++) {
        uint32_t own = own_column(done, i);
        bool known = own < k.count && k.span.first_position > 0;
        columns[i].load(column_in(a, k.span.state.from, k.column(a.shape, own)),
                        known ? a.shape.key_size : 0);
    }
}

/* A thread's eight channels of the convolution. */
struct channels {
    uint32_t first;
    bool live;
    window<TAPS> recent;

    __device__ __forceinline__ channels(const pl_recurrent_shape &s, const task &k) {
        if (pl_warp() == 0) {
            uint32_t element = 8 * (threadIdx.x % VECTOR_LANES);
            first = (threadIdx.x / VECTOR_LANES * s.groups + k.group) * s.key_size + element;
            live = element < s.key_size;
        } else {
            first = 2 * s.groups * s.key_size + k.column(s, own_value());
            live = own_value() < k.count;
        }
    }

    static __device__ __forceinline__ uint32_t own_value() {
        return 8 * (threadIdx.x - PL_WARP);
    }

    __device__ __forceinline__ void keep(const pl_recur_args &a, const pl_span_state &slots) const {
        if (live) recent.keep(a, slots.to, first);
        if (live && slots.saved_rows > 0) recent.keep(a, slots.saved, first);
    }
};

/* Fills shared memory with the token. */
template <typename T>
__device__ __forceinline__ void convolve(const pl_recur_args &a, const task &k, channels &c,
                                         shared_memory &m) {
    if (pl_warp() > 0 && !c.live) return;
    filter f;
    if (c.live) {
        c.recent.load(a, k.span, 0, 1, c.first);
        f.load(a, c.first);
    }
    if (pl_warp() == 0) {
        pl_octet vector = f.apply<T>(c.recent.inputs);
        bool is_query = threadIdx.x < VECTOR_LANES;
        if (is_delta_rule(a)) {
            float squares = pl_warp_reduce<VECTOR_LANES>(sum_of_squares(vector), pl_plus{}) + LENGTH_EPSILON;
            vector = times(vector, rsqrtf(is_query ? squares * (float)a.shape.key_size : squares));
        }
        pl_store_octet((is_query ? m.query : m.key) + 8 * (threadIdx.x % VECTOR_LANES), vector);
    } else {
        uint32_t own = c.own_value(), head = k.head(a.shape, own);
        float skip = is_delta_rule(a) ? 0.0F : a.skips[head];
        m.paces[own / 8] = pace_of(a, std::is_same_v<T, __half> ? PL_F16 : PL_BF16, k.span.first_row, head);
        m.skips[own / 8] = skip;
        pl_store_octet(m.values + own, f.apply<T>(c.recent.inputs));
        c.keep(a, k.span.state);
    }
}

/* `columns` has the first trip's. A warp's columns are all within the block's, or none is. */
__device__ __forceinline__ void advance(const pl_recur_args &a, const task &k, const shared_memory &m,
                                        share (&columns)[HELD], float *results) {
    share query, key;
    query.load(m.query, MOST_KEYS);
    key.load(m.key, MOST_KEYS);
#pragma unroll 1
    for (uint32_t done = 0; done < k.count;) {
#pragma unroll
        for (uint32_t i = 0; i < HELD; i++) {
            uint32_t own = own_column(done, i), column = k.column(a.shape, own);
            if (own >= k.count) continue;
            const pace p = m.paces[own / 8];
            float value = m.values[own], known = is_delta_rule(a) ? p.decay * columns[i].dot(key) : 0.0F;
            columns[i].blend(p.decay, key, p.rate * (value - known));
            columns[i].store(column_in(a, k.span.state.to, column), a.shape.key_size);
            if (k.span.state.saved_rows > 0)
                columns[i].store(column_in(a, k.span.state.saved, column), a.shape.key_size);
            float result = columns[i].dot(query) + m.skips[own / 8] * value;
            if (threadIdx.x % COLUMN_LANES == 0) results[column] = result;
        }
        done += HELD * SIDE_BY_SIDE;
        if (done < k.count) load_columns(a, k, done, columns);
    }
}

template <typename T>
__device__ __forceinline__ void norm_group(const arguments &a, const task &k, const float *results,
                                           float *sums) {
    uint32_t norms = is_delta_rule(a.layer) ? k.heads : 1;
#pragma unroll 1
    for (uint32_t done = 0; done < norms; done += THREADS / a.teams.threads) {
        uint32_t norm = done + threadIdx.x / a.teams.threads;
        norm_and_gate<T>(a.layer, a.teams, k.span.first_row,
                         (k.first_head + norm * k.head_step) * a.layer.shape.value_size, norm < norms, sums,
                         [=](uint32_t column) {
                             const float4 *from = reinterpret_cast<const float4 *>(results + column);
                             float4 low = __ldcg(from), high = __ldcg(from + 1);
                             return pl_octet{{low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w}};
                         });
    }
}

/* Blocks are [part, group, span]. */
template <typename T>
__global__ void __launch_bounds__(THREADS, RESIDENT) recurrent_decode_kernel(arguments a) {
    pl_release_next();
    pl_await_inputs();
    const pl_recurrent_shape &s = a.layer.shape;
    shared_memory &m = *PL_SHARED(shared_memory);
    const task k(a);
    if (k.span.state.to == PL_CUDA_NO_PAGE || k.count == 0) return;

    share columns[HELD];
    load_columns(a.layer, k, 0, columns);
    channels c(s, k);
    convolve<T>(a.layer, k, c, m);
    __syncthreads();
    float *results = a.results + (size_t)k.span.first_row * pl_recurrent_width(&s);
    advance(a.layer, k, m, columns, results);

    uint32_t parts = pl_cover(k.heads * s.value_size, a.part_columns);
    if (parts == 1) {
        __syncthreads();
    } else if (!pl_arrives_last(a.arrivals + (blockIdx.z * s.groups + k.group), parts)) {
        return;
    }
    if (pl_warp() == 0) c.keep(a.layer, k.span.state);
    norm_group<T>(a, k, results, m.sums);
}

/* A block should have many columns, since it convolves a query and a key for them. But every multiprocessor
 * should have a block, and a last wave of few blocks should not be much of the whole. */
uint32_t choose_part_columns(const pl_cuda_queue *q, uint32_t group_columns, uint32_t groups) {
    constexpr size_t WAVES = 2, WORTHWHILE_COLUMNS = 128;
    size_t each = (size_t)group_columns * groups / q->multiprocessors;
    size_t most = PL_MAX(each / (RESIDENT * WAVES), PL_MIN(each, WORTHWHILE_COLUMNS));
    uint32_t units = pl_cover(group_columns, SIDE_BY_SIDE);
    auto most_units = (uint32_t)PL_MAX(PL_MIN(most, MOST_COLUMNS) / SIDE_BY_SIDE, 1);
    return pl_cover(units, pl_cover(units, most_units)) * SIDE_BY_SIDE;
}

} // namespace

cudaError_t pl_cuda_load_recurrent_decode(const pl_cuda_queue *q) {
    return load_kernel(PL_FOR_DTYPE(q->shape.dtype, recurrent_decode_kernel));
}

void pl_cuda_recur_single_rows(const pl_cuda_queue *q, const pl_batch *b, const pl_recur_args *layer,
                               const pl_cuda_narrowing *n) {
    const pl_recurrent_shape *s = &layer->shape;
    uint32_t spans = b->header.single_spans, group_columns = pl_cover(s->heads, s->groups) * s->value_size;
    arguments a = {};
    a.layer = *layer;
    a.spans = b->spans;
    a.results = work_at<float>(q, pl_cuda_lay_out_recurrent_work(&q->shape, s).results);
    a.arrivals = q->scratch.arrivals;
    a.part_columns = choose_part_columns(q, group_columns, spans * s->groups);
    a.fewest_heads = s->heads / s->groups;
    a.spare_heads = s->heads % s->groups;
    a.first_group = pl_group_of_head(s, 0);
    a.teams = norm_teams_for(*layer, *n);
    pl_launch_early(q->early, PL_FOR_DTYPE(q->shape.dtype, recurrent_decode_kernel),
                    dim3(pl_cover(group_columns, a.part_columns), s->groups, spans), THREADS,
                    sizeof(shared_memory), q->stream, a);
}
