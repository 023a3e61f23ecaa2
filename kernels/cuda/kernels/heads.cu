/* heads.cu: the QKV product's epilogue where it needs whole heads: for their norms, for an 8-bit cache's
 * scales, or for values that are keys. Norms across heads first have a kernel sum each row's squares.
 * Layout: blocks are [row, part of the row]. A head takes adjacent lanes of a warp, with eight elements in
 *         each, or twice eight if it has 512.
 * Bytes:  2 read and at most 2 written for each element, and 2 more read for the squares.
 * Bound:  memory bandwidth in prefill, and latency in decode. */
#include "kernels/cuda/attention.h"
#include "kernels/cuda/device/epilogue.cuh"
#include "kernels/cuda/device/sums.cuh"

namespace {

/* Warp-wide. Every lane gets the result for its head, which has a power of two of them. */
template <typename V, typename Join>
__device__ __forceinline__ V reduce_head(V value, uint32_t lanes, Join join) {
#pragma unroll
    for (uint32_t distance = PL_WARP / 2; distance > 0; distance /= 2)
        if (distance < lanes) value = join(value, __shfl_xor_sync(PL_ALL_LANES, value, (int)distance));
    return value;
}

/* The heads of one launch. */
struct head_range {
    uint32_t first, end;
    uint32_t lanes; /* that each takes */
};

/* A thread's part of a head. What lies past the head's end is zeros. */
struct head_part {
    static constexpr uint32_t HELD = PL_MAX_HEAD_STRIDE / 8 / PL_WARP;
    uint32_t head, lanes;
    uint32_t stride; /* 0 for a thread that has no head */
    pl_octet octets[HELD];

    /* Calls use(element, octet) for those that are within the head. */
    template <typename Use>
    __device__ __forceinline__ void for_each(Use use) {
#pragma unroll
        for (uint32_t n = 0; n < HELD; n++) {
            uint32_t element = 8 * (n * lanes + (threadIdx.x & (lanes - 1)));
            if (element < stride) use(element, octets[n]);
        }
    }
};

__device__ __forceinline__ float sum_of_squares(const pl_octet &o) {
    float squares = 0;
#pragma unroll
    for (float x : o.v) squares += x * x;
    return squares;
}

template <typename T>
__device__ __forceinline__ pl_octet load_outputs(const pl_cuda_product &p, const void *sums, uint32_t row,
                                                 uint32_t column) {
    uint32_t output = column - p.cache.first_column;
    pl_octet o = pl_load_sums<T>(p, sums, row, output);
    if (p.bias) o += pl_load_octet(p.bias + output);
    return o;
}

/* Eight of a value's elements lie apart in its key, each in an octet that other lanes read too. */
template <typename T>
__device__ __forceinline__ pl_octet load_key_as_value(const pl_cuda_product &p, const void *sums,
                                                      uint32_t row, uint32_t key_column, uint32_t element) {
    pl_octet value;
#pragma unroll
    for (uint32_t i = 0; i < 8; i++) {
        uint32_t output =
            key_column - p.cache.first_column + pl_key_element_of_value(element + i, p.cache.pairs);
        value.v[i] = pl_load_sum<T>(p, sums, row, output) + (p.bias ? p.bias[output] : 0.0F);
    }
    return value;
}

template <typename T>
__device__ __forceinline__ void load_head(const pl_cuda_product &p, const void *sums, uint32_t row,
                                          head_part &own) {
    const pl_attention_shape &s = p.cache.shape;
    own.for_each([&](uint32_t element, pl_octet &o) {
        o = s.keys_are_values && own.head >= pl_first_value_head(&s)
                ? load_key_as_value<T>(p, sums, row, pl_head_column(&s, own.head - s.kv_heads), element)
                : load_outputs<T>(p, sums, row, pl_head_column(&s, own.head) + element);
    });
}

/* Warp-wide. */
__device__ __forceinline__ void normalise(const pl_cuda_cache_write &c, uint32_t row, head_part &own) {
    const bool is_key = own.head >= c.shape.heads, is_value = own.head >= pl_first_value_head(&c.shape);
    float squares = 0;
#pragma unroll
    for (const pl_octet &o : own.octets) squares += sum_of_squares(o);
    squares = reduce_head(squares, own.lanes, pl_plus{});
    if (is_value ? !c.norm.of_values : !c.norm.gains) return;
    uint32_t count = c.norm.size;
    if (c.squares && !is_value) {
        squares = c.squares[2 * (size_t)row + is_key];
        count *= is_key ? c.norm.across.kv_heads : c.norm.across.heads;
    }
    const float factor = rsqrtf(squares / (float)count + c.norm.epsilon);
    own.for_each([&](uint32_t element, pl_octet &o) {
        pl_octet gain = {{1, 1, 1, 1, 1, 1, 1, 1}};
        if (!is_value)
            gain = pl_load_octet(c.norm.gains + ((c.squares ? own.head : is_key) * own.stride + element));
#pragma unroll
        for (int i = 0; i < 8; i++) o.v[i] *= factor * gain.v[i];
    });
}

/* Warp-wide. NaN if the head is not finite. Magnitudes are compared as bits, which put NaN last. */
__device__ __forceinline__ float largest_of_head(const head_part &own) {
    uint32_t bits = 0;
#pragma unroll
    for (const pl_octet &o : own.octets)
#pragma unroll
        for (float x : o.v) bits = max(bits, __float_as_uint(fabsf(x)));
    float largest = __uint_as_float(reduce_head(bits, own.lanes, pl_larger{}));
    return largest < INFINITY ? largest : NAN;
}

__device__ __forceinline__ void store_codes(const pl_cuda_product &p, pl_dtype kv_dtype, pl_row place,
                                            head_part &own, float largest) {
    const pl_attention_shape &s = p.cache.shape;
    const float *calibrated =
        own.head >= pl_first_value_head(&s) ? p.cache.scales.values : p.cache.scales.keys;
    float scale =
        pl_cache_scale(kv_dtype, largest, calibrated ? calibrated[(own.head - s.heads) % s.kv_heads] : 0.0F);
    uint32_t slot = place.position % PL_PAGE_TOKENS;
    char *slab = pl_slab_of(p, place.page, own.head, kv_dtype);
    own.for_each([&](uint32_t element, const pl_octet &o) {
        *reinterpret_cast<uint2 *>(slab + (slot * own.stride + element)) = pl_quantise(o, scale, kv_dtype);
        if (element == 0) *reinterpret_cast<float *>(slab + pl_scale_offset(own.stride, slot)) = scale;
    });
}

/* A warp may have heads of several kinds, so every lane takes part in every reduction. */
template <typename T>
__global__ void head_kernel(pl_cuda_product p, const void *sums, pl_dtype kv_dtype, head_range range) {
    pl_release_next();
    pl_await_inputs();
    const pl_attention_shape &s = p.cache.shape;
    const uint32_t row = blockIdx.x;
    const pl_row place = p.cache.rows[row];
    head_part own = {};
    own.head = range.first + (blockIdx.y * blockDim.x + threadIdx.x) / range.lanes;
    own.lanes = range.lanes;
    own.stride = own.head < range.end ? pl_stride_of_head(s, own.head) : 0;
    load_head<T>(p, sums, row, own);
    if (p.cache.norm.gains || p.cache.norm.of_values) normalise(p.cache, row, own);

    const bool coded = pl_is_8_bit(kv_dtype) && own.head >= s.heads;
    own.for_each([&](uint32_t element, pl_octet &o) {
        if (coded) {
            pl_rotate(p, row, own.head, element, o);
        } else if (T *to = pl_place_head<T>(p, row, {own.head, element}, o)) {
            pl_store_octet(to, o);
        }
    });
    if (!pl_is_8_bit(kv_dtype)) return;
    float largest = largest_of_head(own);
    if (coded && own.stride > 0 && place.page != PL_CUDA_NO_PAGE)
        store_codes(p, kv_dtype, place, own, largest);
}

/* Blocks are [row, queries or keys]. */
template <typename T>
__global__ void squares_kernel(pl_cuda_squared queries, pl_cuda_squared keys, float *squares) {
    pl_release_next();
    pl_await_inputs();
    const pl_cuda_squared own = blockIdx.y == 0 ? queries : keys;
    float sum = 0;
#pragma unroll 2
    for (uint32_t col = 8 * threadIdx.x; col < own.width; col += 8 * blockDim.x)
        sum += sum_of_squares(pl_load_octet(static_cast<const T *>(own.from.data) +
                                            ((size_t)blockIdx.x * own.from.stride + col)));
    sum = pl_block_reduce(sum, pl_plus{}, PL_SHARED(float));
    if (threadIdx.x == 0) squares[2 * (size_t)blockIdx.x + blockIdx.y] = sum;
}

} // namespace

void pl_cuda_finish_heads(const pl_cuda_queue *q, const pl_cuda_product *p, const void *sums) {
    const pl_attention_shape *s = &p->cache.shape;
    head_range range = {pl_head_element_at(s, p->cache.first_column).head,
                        pl_head_element_at(s, p->cache.first_column + p->outputs).head, 1};
    if (s->keys_are_values && range.end == pl_first_value_head(s)) range.end += s->kv_heads;
    while (8 * range.lanes < s->head_stride && range.lanes < PL_WARP) range.lanes *= 2;
    uint32_t row_threads = (range.end - range.first) * range.lanes;
    uint32_t threads = pl_threads_for(row_threads, 256);
    auto kernel = PL_FOR_DTYPE(q->shape.dtype, head_kernel);
    pl_launch_early(q->early, kernel, dim3(p->rows, pl_cover(row_threads, threads)), threads, 0, q->stream,
                    *p, sums, q->shape.kv_dtype, range);
}

void pl_cuda_sum_squares(const pl_cuda_queue *q, uint32_t rows, const pl_cuda_squared *queries,
                         const pl_cuda_squared *keys, float *squares) {
    auto kernel = PL_FOR_DTYPE(q->shape.dtype, squares_kernel);
    pl_launch_early(q->early, kernel, dim3(rows, 2), pl_threads_for(PL_MAX(queries->width / 8, 1U), 512),
                    PL_WARP * sizeof(float), q->stream, *queries, *keys, squares);
}
