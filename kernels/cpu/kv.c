/* kv.c: the QKV product, which rotates each head and writes it to its place as soon as its sums are whole. */
#include <math.h>
#include <string.h>

#include "kernels/cpu/device.h"
#include "kernels/cpu/panels.h"
#include "kernels/cpu/product.h"

#define LARGEST_HEAD 256

_Static_assert(PL_PAGE_TOKENS == PL_PANEL, "a page's keys are one panel");
_Static_assert(PL_PAGE_TOKENS == PL_CHUNK, "a page's values are whole chunks");

typedef struct {
    const pl_device *d;
    const pl_batch *b;
    const pl_qkv_args *args;
    pl_page_layout page;
} qkv_job;

static void rotate(float *restrict head, const float *restrict angles, size_t pairs) {
    for (size_t i = 0; i < 2 * pairs; i += 2) {
        float x = head[i];
        float y = head[i + 1];
        head[i] = x * angles[i] - y * angles[i + 1];
        head[i + 1] = y * angles[i] + x * angles[i + 1];
    }
}

/* Returns the scale of the codes as the tile kernel reads them, which is NaN if the head is not finite. */
static float quantise(int8_t *restrict to, pl_dtype dtype, const float *restrict head, size_t count,
                      float calibrated) {
    int32_t largest_bits = 0; /* magnitudes are ordered as their bits are, with NaN last */
    for (size_t i = 0; i < count; i++) {
        int32_t bits = (int32_t)pl_f32_bits(fabsf(head[i]));
        largest_bits = PL_MAX(largest_bits, bits);
    }
    float scale = pl_cache_scale(dtype, pl_f32_from_bits((uint32_t)largest_bits), calibrated);
    if (!isnormal(scale)) {
        memset(to, 0, count);
        return isfinite(scale) ? 0 : NAN;
    }
    if (dtype == PL_E4M3) {
        for (size_t i = 0; i < count; i++) to[i] = (int8_t)pl_f32_to_fp8(head[i] / scale);
        return scale * PL_TILE_E4M3_DIVISOR;
    }
    const float rounder = 0x1.8p23F; /* floats near it are whole numbers */
    for (size_t i = 0; i < count; i++) to[i] = (int8_t)(head[i] / scale + rounder - rounder);
    return scale;
}

static void cache_head(const qkv_job *j, uint32_t row, uint32_t kv_head, bool is_value, const float *head) {
    const pl_device *d = j->d;
    pl_dtype dtype = d->shape.kv_dtype;
    size_t size = j->args->shape.head_stride;
    size_t slot = j->b->rows[j->args->kv.pool][row].position % PL_PAGE_TOKENS;
    char *place = (char *)j->args->kv.pages + j->b->rows[j->args->kv.pool][row].page * j->page.page_bytes +
                  kv_head * j->page.head_bytes;

    _Alignas(64) int8_t dense[LARGEST_HEAD * sizeof(float)];
    if (pl_is_8_bit(dtype)) {
        const float *calibrated = is_value ? j->args->scales.values : j->args->scales.keys;
        float *scales = (float *)(place + j->page.scales_offset);
        scales[(is_value ? PL_PAGE_TOKENS : 0) + slot] =
            quantise(dense, dtype, head, size, calibrated ? calibrated[kv_head] : 0);
    } else {
        d->simd->narrow(dense, dtype, head, size);
    }
    if (!is_value) {
        pl_panel_put_lane(place, dtype, slot, 0, dense, size);
        return;
    }
    size_t column_bytes = PL_PANEL * pl_dtype_bytes(dtype);
    for (size_t i = 0; i < size / PL_PANEL; i++)
        pl_panel_put_column(place + j->page.values_offset + i * PL_CHUNK * column_bytes, dtype, slot,
                            dense + i * column_bytes);
}

/* A head's padding is zeros, which only lower the mean square, so scaling makes up for them. */
static void normalise_head(const qkv_job *j, bool is_key, float *head) {
    const pl_device *d = j->d;
    const pl_head_norm *norm = &j->args->norm;
    size_t stride = j->args->shape.head_stride;
    float filled = (float)norm->size / (float)stride;
    d->simd->normalise(head, head, PL_RMS_NORM, norm->epsilon * filled,
                       &(pl_norm){(float *)norm->gains + is_key * stride, NULL}, stride);
    if (norm->size < stride) d->simd->blend(head, head, sqrtf(filled), head, 0, stride);
}

static void place_heads(const void *job, uint32_t row, uint32_t first, uint32_t count, float *sums) {
    const qkv_job *j = job;
    const pl_attention_shape *s = &j->args->shape;
    const pl_qkv_args *a = j->args;
    for (uint32_t done = 0; done < count; done += s->head_stride) {
        float *head = sums + done;
        uint32_t index = a->first_head + (first + done) / s->head_stride;
        bool is_value = index >= s->heads + s->kv_heads;
        if (!is_value && a->norm.gains) normalise_head(j, index >= s->heads, head);
        if (!is_value && a->pairs > 0) rotate(head, a->angles + (size_t)row * a->pairs * 2, a->pairs);
        if (index < s->heads) {
            memcpy((float *)a->query + (size_t)row * pl_query_width(s) + first + done, head,
                   s->head_stride * sizeof *head);
        } else {
            cache_head(j, row, index - s->heads - (is_value ? s->kv_heads : 0), is_value, head);
        }
    }
}

void pl_cpu_qkv(pl_device *d, const pl_batch *b, const pl_qkv_args *a) {
    pl_packed_inputs in = pl_pack_inputs(d, a->in, NULL, b->header.count.rows, &a->weights.matrix);
    const qkv_job job = {.d = d, .b = b, .args = a, .page = pl_page_layout_of(d->shape.kv_dtype, &a->shape)};
    pl_multiply(
        d, &in,
        &(pl_product){
            .weights = a->weights, .unit = a->shape.head_stride, .epilogue = place_heads, .job = &job});
}
