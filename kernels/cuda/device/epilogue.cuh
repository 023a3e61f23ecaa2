/* epilogue.cuh: where a product's rows come from, and what follows it, for eight adjacent outputs of one row.
 * Our own products apply that to their fp32 sums, and finish.cu applies it after cuBLASLt. */
#pragma once

#include "kernels/cuda/device/cache.cuh"
#include "kernels/cuda/launch.h"

/* A block's rows. A plain product is one expert's, with a slot for each row. */
static __device__ __forceinline__ pl_cuda_tile pl_tile_of(const pl_cuda_product &p, uint32_t index,
                                                          uint32_t rows) {
    return p.tiles ? p.tiles[index] : pl_cuda_tile{0, index * rows, min(rows, p.rows - index * rows)};
}

static __device__ __forceinline__ uint32_t pl_input_row(const pl_cuda_product &p, uint32_t slot) {
    return p.slot_rows ? p.slot_rows[slot] : slot;
}

static __device__ __forceinline__ float pl_sigmoid_times(float x, float y) {
    return __fdividef(y, 1.0F + pl_exp2(fminf(-x * PL_LOG2_E, 126.0F)));
}

static __device__ __forceinline__ float pl_activate(pl_activation activation, float x) {
    switch (activation) {
    case PL_SILU: return pl_sigmoid_times(x, x);
    /* (1 + tanh(u)) / 2 is sigmoid(2u). */
    case PL_GELU_TANH: return pl_sigmoid_times(1.5957691216F * (x + 0.044715F * x * x * x), x);
    case PL_GELU_ERF: return 0.5F * x * (1.0F + erff(x * 0.7071067812F));
    default: return x < 0.0F ? 0.0F : x * (activation == PL_SQUARED_RELU ? x : 1.0F);
    }
}

/* Unlike fminf and fmaxf, these comparisons let a NaN through. */
static __device__ __forceinline__ float pl_gate(pl_activation activation, float limit, float gate, float up) {
    if (activation != PL_CLAMPED_SWIGLU) return pl_activate(activation, gate) * up;
    gate = gate > limit ? limit : gate;
    up = fabsf(up) > limit ? copysignf(limit, up) : up;
    return pl_sigmoid_times(1.702F * gate, gate) * (up + 1.0F);
}

/* Rotates the pairs of a query or key, of which `o` has the elements from `element` on. */
static __device__ __forceinline__ void pl_rotate(const pl_cuda_product &p, uint32_t row, uint32_t head,
                                                 uint32_t element, pl_octet &o) {
    if (head >= p.cache.shape.heads + p.cache.shape.kv_heads) return;
#pragma unroll
    for (uint32_t i = 0; i < 8; i += 2) {
        uint32_t pair = (element + i) / 2;
        if (pair >= p.cache.pairs) continue;
        float2 turn = reinterpret_cast<const float2 *>(p.cache.angles)[(size_t)row * p.cache.pairs + pair];
        float x = o.v[i], y = o.v[i + 1];
        o.v[i] = x * turn.x - y * turn.y;
        o.v[i + 1] = y * turn.x + x * turn.y;
    }
}

/* The slab for a K or V head, numbered as in the product's outputs. */
static __device__ __forceinline__ char *pl_slab_of(const pl_cuda_product &p, uint32_t page, uint32_t head,
                                                   pl_dtype kv_dtype) {
    uint32_t slab_bytes = pl_cuda_slab_bytes(kv_dtype, p.cache.shape.head_stride);
    uint32_t kv_head = head - p.cache.shape.heads;
    bool values = kv_head >= p.cache.shape.kv_heads;
    if (values) kv_head -= p.cache.shape.kv_heads;
    return static_cast<char *>(p.cache.pages) +
           pl_keys_offset(page, kv_head, p.cache.shape.kv_heads, slab_bytes) + (values ? slab_bytes : 0);
}

/* Applies all of the epilogue but the bias. */
template <typename T>
__device__ __forceinline__ void pl_finish_outputs(const pl_cuda_product &p, uint32_t row, uint32_t output,
                                                  pl_octet o) {
    size_t row_start = (size_t)row * p.out_stride;
    T *to = static_cast<T *>(p.out) + row_start + output;
    switch (p.epilogue) {
    case PL_CUDA_STORE: break;
    case PL_CUDA_ADD: o += pl_load_octet(static_cast<const T *>(to)); break;
    case PL_CUDA_STORE_LOGITS:
#pragma unroll
        for (float &x : o.v) x = p.cap > 0 ? pl_cap(x, p.cap) : x;
        pl_store_octet(static_cast<float *>(p.out) + row_start + output, o);
        return;
    case PL_CUDA_ACTIVATE:
#pragma unroll
        for (float &x : o.v) x = pl_activate(p.activation, x);
        break;
    case PL_CUDA_GATE:
#pragma unroll
        for (int i = 0; i < 8; i += 2) o.v[i] = pl_gate(p.activation, p.limit, o.v[i], o.v[i + 1]);
        *reinterpret_cast<uint2 *>(static_cast<T *>(p.out) + row_start +
                                   output / 2) = {pl_pack<T>(o.v[0], o.v[2]), pl_pack<T>(o.v[4], o.v[6])};
        return;
    case PL_CUDA_CACHE: {
        uint32_t head = p.cache.first_head + output / p.cache.shape.head_stride,
                 element = output % p.cache.shape.head_stride;
        pl_row place = p.cache.rows[row];
        pl_rotate(p, row, head, element, o);
        if (head >= p.cache.shape.heads && place.page == PL_CUDA_NO_PAGE) return;
        if (head >= p.cache.shape.heads)
            to = reinterpret_cast<T *>(pl_slab_of(p, place.page, head, PL_F16)) +
                 (place.position % PL_PAGE_TOKENS * p.cache.shape.head_stride + element);
    }
    }
    pl_store_octet(to, o);
}

/* A tile's expert is looked up again, so that no register keeps it through the product. */
template <typename T>
__device__ __forceinline__ void pl_apply_epilogue(const pl_cuda_product &p, uint32_t row, uint32_t output,
                                                  pl_octet o, const pl_cuda_tile *tile = nullptr) {
    if (p.bias) o += pl_load_octet(p.bias + ((tile ? tile->expert * p.outputs : 0) + output));
    pl_finish_outputs<T>(p, row, output, o);
}
