/* heads.cu: the QKV product's epilogue where it needs whole heads, for their norms or an 8-bit cache's
 * scales.
 * Layout: blocks are [row, part of the row]. A head takes adjacent lanes of a warp, eight elements in
 *         each.
 * Bytes:  2 read and at most 2 written for each element.
 * Bound:  memory bandwidth in prefill, and latency in decode. */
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

__device__ __forceinline__ float norm_factor(const pl_head_norm &norm, const pl_octet &o, uint32_t lanes) {
    float squares = 0;
#pragma unroll
    for (float x : o.v) squares += x * x;
    return rsqrtf(reduce_head(squares, lanes, pl_plus{}) / (float)norm.size + norm.epsilon);
}

/* NaN if the head is not finite. Magnitudes are compared as bits, which put NaN last. */
__device__ __forceinline__ float largest_of_head(const pl_octet &o, uint32_t lanes) {
    uint32_t bits = 0;
#pragma unroll
    for (float x : o.v) bits = max(bits, __float_as_uint(fabsf(x)));
    float largest = __uint_as_float(reduce_head(bits, lanes, pl_larger{}));
    return largest < INFINITY ? largest : NAN;
}

__device__ __forceinline__ void store_codes(const pl_cuda_product &p, pl_dtype kv_dtype, pl_row place,
                                            uint32_t head, uint32_t element, const pl_octet &o,
                                            float largest) {
    const pl_attention_shape &s = p.cache.shape;
    bool values = head >= s.heads + s.kv_heads;
    const float *calibrated = values ? p.cache.scales.values : p.cache.scales.keys;
    float scale =
        pl_cache_scale(kv_dtype, largest, calibrated ? calibrated[(head - s.heads) % s.kv_heads] : 0.0F);
    uint32_t slot = place.position % PL_PAGE_TOKENS;
    char *slab = pl_slab_of(p, place.page, head, kv_dtype);
    *reinterpret_cast<uint2 *>(slab + (slot * s.head_stride + element)) = pl_quantise(o, scale, kv_dtype);
    if (element == 0) *reinterpret_cast<float *>(slab + pl_scale_offset(s.head_stride, slot)) = scale;
}

/* A warp may have heads of several kinds, so every lane takes part in every reduction. */
template <typename T>
__global__ void head_kernel(pl_cuda_product p, const void *sums, pl_dtype kv_dtype, uint32_t lanes) {
    pl_release_next();
    pl_await_inputs();
    const pl_attention_shape &s = p.cache.shape;
    uint32_t row = blockIdx.x, thread = blockIdx.y * blockDim.x + threadIdx.x;
    uint32_t head = p.cache.first_head + thread / lanes, element = 8 * (thread % lanes);
    uint32_t output = thread / lanes * s.head_stride + element;
    bool live = element < s.head_stride && output < p.outputs;
    pl_row place = p.cache.rows[row];
    pl_octet o = {};
    if (live) o = pl_load_sums<T>(p, sums, row, output);
    if (live && p.bias) o += pl_load_octet(p.bias + output);

    float factor = p.cache.norm.gains ? norm_factor(p.cache.norm, o, lanes) : 0;
    if (live && p.cache.norm.gains && head < s.heads + s.kv_heads) {
        pl_octet gain = pl_load_octet(p.cache.norm.gains + ((head < s.heads ? 0 : s.head_stride) + element));
#pragma unroll
        for (int i = 0; i < 8; i++) o.v[i] *= factor * gain.v[i];
    }

    bool coded = pl_is_8_bit(kv_dtype) && head >= s.heads;
    if (live && !coded) pl_finish_outputs<T>(p, row, output, o);
    if (!pl_is_8_bit(kv_dtype)) return;
    if (live && coded) pl_rotate(p, row, head, element, o);
    float largest = largest_of_head(o, lanes);
    if (live && coded && place.page != PL_CUDA_NO_PAGE)
        store_codes(p, kv_dtype, place, head, element, o, largest);
}

} // namespace

void pl_cuda_finish_heads(const pl_cuda_queue *q, const pl_cuda_product *p, const void *sums) {
    uint32_t lanes = 1;
    while (8 * lanes < p->cache.shape.head_stride) lanes *= 2;
    uint32_t row_threads = p->outputs / p->cache.shape.head_stride * lanes;
    uint32_t threads = pl_threads_for(row_threads, 256);
    auto kernel = PL_FOR_DTYPE(q->shape.dtype, head_kernel);
    pl_launch_early(q->early, kernel, dim3(p->rows, pl_cover(row_threads, threads)), threads, 0, q->stream,
                    *p, sums, q->shape.kv_dtype, lanes);
}
