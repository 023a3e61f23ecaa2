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
    if (head >= pl_first_value_head(&p.cache.shape)) return;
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
    const pl_attention_shape &s = p.cache.shape;
    bool values = head >= pl_first_value_head(&s);
    uint32_t kv_head = head - (values ? pl_first_value_head(&s) : s.heads);
    uint32_t head_bytes = pl_cuda_head_bytes(kv_dtype, s.head_stride, pl_value_stride(&s));
    return static_cast<char *>(p.cache.pages) + pl_keys_offset(page, kv_head, s.kv_heads, head_bytes) +
           (values ? pl_cuda_slab_bytes(kv_dtype, s.head_stride) : 0);
}

static __device__ __forceinline__ uint32_t pl_stride_of_head(const pl_attention_shape &s, uint32_t head) {
    return head < pl_first_value_head(&s) ? s.head_stride : pl_value_stride(&s);
}

/* Rotates a head's elements, and finds their place: among the queries, or in a 16-bit cache. That is NULL for
 * the key or the value of a row that only pads. */
template <typename T>
__device__ __forceinline__ T *pl_place_head(const pl_cuda_product &p, uint32_t row, pl_head_element at,
                                            pl_octet &o) {
    const pl_attention_shape &s = p.cache.shape;
    const pl_row place = p.cache.rows[row];
    pl_rotate(p, row, at.head, at.element, o);
    if (at.head >= s.heads) {
        if (place.page == PL_CUDA_NO_PAGE) return nullptr;
        return reinterpret_cast<T *>(pl_slab_of(p, place.page, at.head, PL_F16)) +
               (place.position % PL_PAGE_TOKENS * pl_stride_of_head(s, at.head) + at.element);
    }
    if (p.cache.growth.rate != 0) {
        float growth = 1 + p.cache.growth.rate * logf((float)(1 + place.position / p.cache.growth.period));
#pragma unroll
        for (float &x : o.v) x *= growth;
    }
    return static_cast<T *>(p.out) + ((size_t)row * p.out_stride + at.head * s.head_stride + at.element);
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
    case PL_CUDA_CACHE:
        to = pl_place_head<T>(p, row, pl_head_element_at(&p.cache.shape, p.cache.first_column + output), o);
        if (!to) return;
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
