/* finish.cu: the passes around a product that cannot be part of it: reordering its inputs, and an epilogue
 * that follows cuBLASLt or needs whole heads.
 * Bytes:  2 read and at most 2 written for each element.
 * Bound:  memory bandwidth in prefill, launch latency in decode. */
#include "kernels/cuda/device/epilogue.cuh"
#include "kernels/cuda/device/sums.cuh"

namespace {

/* Blocks are [row of a tile, tile]. */
__global__ void reorder_kernel(pl_cuda_product p, uint16_t *out) {
    pl_cuda_tile tile = pl_tile_of(p, blockIdx.y, gridDim.x);
    if (blockIdx.x >= tile.slots) return;
    uint32_t slot = tile.first_slot + blockIdx.x;
    const uint16_t *in = static_cast<const uint16_t *>(p.in) + (size_t)pl_input_row(p, slot) * p.depth;
    const uint32_t *order = p.weights.order + (size_t)tile.expert * p.depth;
    for (uint32_t col = threadIdx.x; col < p.depth; col += blockDim.x)
        out[(size_t)slot * p.depth + col] = in[order[col]];
}

/* Blocks are [row, part of the row], and a thread takes eight outputs. */
template <typename T>
__global__ void epilogue_kernel(pl_cuda_product p, const void *sums) {
    uint32_t output = 8 * (blockIdx.y * blockDim.x + threadIdx.x);
    if (output < p.outputs)
        pl_apply_epilogue<T>(p, blockIdx.x, output, pl_load_sums<T>(p, sums, blockIdx.x, output));
}

/* Warp-wide, with a head across the lanes. */
__device__ __forceinline__ void normalise_head(const pl_cuda_cache_write &c, uint32_t head, pl_octet &o) {
    float squares = 0;
#pragma unroll
    for (float x : o.v) squares += x * x;
    float scale = rsqrtf(pl_warp_reduce(squares, pl_plus{}) / (float)c.norm.size + c.norm.epsilon);
    if (8 * pl_lane() >= c.shape.head_stride) return;
    pl_octet gain =
        pl_load_octet(c.norm.gains + ((head < c.shape.heads ? 0 : c.shape.head_stride) + 8 * pl_lane()));
#pragma unroll
    for (int i = 0; i < 8; i++) o.v[i] *= scale * gain.v[i];
}

/* PL_CUDA_CACHE where a norm or a scale needs the whole head, so here a warp takes one. */
template <typename T>
__global__ void head_kernel(pl_cuda_product p, const void *sums, bool quantised) {
    uint32_t row = blockIdx.x, own_head = (blockIdx.y * blockDim.x + threadIdx.x) / PL_WARP;
    if (own_head * p.cache.shape.head_stride >= p.outputs) return;
    uint32_t head = p.cache.first_head + own_head;
    uint32_t element = 8 * pl_lane(), output = own_head * p.cache.shape.head_stride + element;
    bool live = element < p.cache.shape.head_stride;
    pl_octet o = {};
    if (live) o = pl_load_sums<T>(p, sums, row, output);
    if (live && p.bias) o += pl_load_octet(p.bias + output);
    if (p.cache.norm.gains && head < p.cache.shape.heads + p.cache.shape.kv_heads)
        normalise_head(p.cache, head, o);
    if (head < p.cache.shape.heads || !quantised) {
        if (live) pl_finish_outputs<T>(p, row, output, o);
        return;
    }
    pl_rotate(p, row, head, element, o);

    uint32_t largest = 0; /* compared as bits, so that a NaN reaches the scale */
#pragma unroll
    for (float x : o.v) largest = max(largest, __float_as_uint(fabsf(x)));
    float scale = __uint_as_float(pl_warp_reduce(largest, pl_larger{})) / 127.0F;

    pl_row place = p.cache.rows[row];
    if (place.page == PL_CUDA_NO_PAGE) return;
    uint32_t slot = place.position % PL_PAGE_TOKENS;
    char *slab = pl_slab_of(p, place.page, head, PL_INT8);
    if (live)
        *reinterpret_cast<uint2 *>(slab + (slot * p.cache.shape.head_stride + element)) =
            pl_quantise(o, scale, PL_INT8);
    if (element == 0)
        *reinterpret_cast<float *>(slab + pl_scale_offset(p.cache.shape.head_stride, slot)) = scale;
}

} // namespace

void pl_cuda_reorder(const pl_cuda_queue *q, const pl_cuda_product *p) {
    PL_LAUNCH(reorder_kernel, dim3(p->rows, p->tiles ? p->tile_count : 1), pl_threads_for(p->depth / 8, 512),
              0, q->stream, *p, static_cast<uint16_t *>(q->scratch.reordered));
}

void pl_cuda_finish_product(const pl_cuda_queue *q, const pl_cuda_product *p, const void *sums) {
    const pl_shape *s = &q->shape;
    bool by_heads = pl_cuda_needs_heads(s, p);
    uint32_t row_threads = by_heads ? p->outputs / p->cache.shape.head_stride * PL_WARP : p->outputs / 8;
    uint32_t threads = pl_threads_for(row_threads, 256);
    dim3 grid(p->rows, pl_cover(row_threads, threads));
    if (by_heads) {
        auto kernel = PL_FOR_DTYPE(s->dtype, head_kernel);
        PL_LAUNCH(kernel, grid, threads, 0, q->stream, *p, sums, s->kv_dtype == PL_INT8);
    } else {
        auto kernel = PL_FOR_DTYPE(s->dtype, epilogue_kernel);
        PL_LAUNCH(kernel, grid, threads, 0, q->stream, *p, sums);
    }
}
