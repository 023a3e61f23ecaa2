/* kv.c: the QKV product, which norms and rotates each head and writes it to its place as soon as its sums are
 * whole. Where norms span the ranks' heads, the same is done to finished products, after a sum over ranks. */
#include <math.h>
#include <string.h>

#include "kernels/cpu/device.h"
#include "kernels/cpu/panels.h"
#include "kernels/cpu/product.h"

_Static_assert(PL_PAGE_TOKENS == PL_PANEL, "a page's keys are one panel");
_Static_assert(PL_PAGE_TOKENS == PL_CHUNK, "a page's values are whole chunks");

/* A row's sums of squares. */
typedef struct {
    float queries, keys;
} row_squares;

typedef struct {
    const pl_device *d;
    const pl_batch *b;
    const pl_qkv_args *args;
    pl_page_layout page;
    uint32_t first_column;      /* of the outputs at hand, among those of Q, K and V together */
    const row_squares *squares; /* [rows], over all ranks; NULL if each head has a norm of its own */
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
    size_t size = is_value ? pl_value_stride(&j->args->shape) : j->args->shape.head_stride;
    size_t slot = j->b->rows[j->args->kv.pool][row].position % PL_PAGE_TOKENS;
    char *place = (char *)j->args->kv.pages + j->b->rows[j->args->kv.pool][row].page * j->page.page_bytes +
                  kv_head * j->page.head_bytes;

    _Alignas(64) int8_t dense[PL_MAX_HEAD_STRIDE * sizeof(float)];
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

/* There is a sum for each lane, which lets the compiler use vectors. */
static float sum_of_squares(const float *x, size_t count) {
    float lanes[PL_SIMD_UNIT] = {0}, sum = 0;
    for (const float *end = x + count; x < end; x += PL_SIMD_UNIT)
        for (size_t i = 0; i < PL_SIMD_UNIT; i++) lanes[i] += x[i] * x[i];
    for (size_t i = 0; i < PL_SIMD_UNIT; i++) sum += lanes[i];
    return sum;
}

static void scale_head(const qkv_job *j, float *head, size_t stride, float factor) {
    j->d->simd->blend(head, head, factor, head, 0, stride);
}

/* The squares are those of so many heads, whose padding is zeros. */
static float norm_factor(const pl_head_norm *norm, float squares, uint32_t heads) {
    return 1 / sqrtf(squares / (float)(norm->size * heads) + norm->epsilon);
}

static void normalise_query_or_key(const qkv_job *j, uint32_t row, uint32_t index, float *head) {
    const pl_head_norm *norm = &j->args->norm;
    size_t stride = j->args->shape.head_stride;
    bool is_key = index >= j->args->shape.heads;
    float factor = !j->squares ? norm_factor(norm, sum_of_squares(head, stride), 1)
                   : is_key    ? norm_factor(norm, j->squares[row].keys, norm->across.kv_heads)
                               : norm_factor(norm, j->squares[row].queries, norm->across.heads);
    scale_head(j, head, stride, factor);
    j->d->simd->multiply(head, head, norm->gains + (j->squares ? index : is_key) * stride, stride);
}

static void place_value(const qkv_job *j, uint32_t row, uint32_t kv_head, float *head) {
    const pl_head_norm *norm = &j->args->norm;
    size_t stride = pl_value_stride(&j->args->shape);
    if (norm->of_values) scale_head(j, head, stride, norm_factor(norm, sum_of_squares(head, stride), 1));
    cache_head(j, row, kv_head, true, head);
}

static void place_key_as_value(const qkv_job *j, uint32_t row, uint32_t kv_head, const float *key) {
    _Alignas(64) float value[PL_MAX_HEAD_STRIDE];
    for (uint32_t i = 0; i < pl_value_stride(&j->args->shape); i++)
        value[i] = key[pl_key_element_of_value(i, j->args->pairs)];
    place_value(j, row, kv_head, value);
}

static void place_query(const qkv_job *j, uint32_t row, uint32_t index, float *head) {
    const pl_qkv_args *a = j->args;
    size_t stride = a->shape.head_stride;
    if (a->growth.rate != 0) {
        uint32_t periods = j->b->rows[a->kv.pool][row].position / a->growth.period;
        scale_head(j, head, stride, 1 + a->growth.rate * log1pf((float)periods));
    }
    memcpy((float *)a->query + ((size_t)row * a->shape.heads + index) * stride, head, stride * sizeof *head);
}

static void place_head(const qkv_job *j, uint32_t row, uint32_t index, float *head) {
    const pl_qkv_args *a = j->args;
    const pl_attention_shape *s = &a->shape;
    if (index >= pl_first_value_head(s)) {
        place_value(j, row, index - pl_first_value_head(s), head);
        return;
    }
    if (s->keys_are_values && index >= s->heads) place_key_as_value(j, row, index - s->heads, head);
    if (a->norm.gains) normalise_query_or_key(j, row, index, head);
    if (a->pairs > 0) rotate(head, a->angles + (size_t)row * a->pairs * 2, a->pairs);
    if (index < s->heads) {
        place_query(j, row, index, head);
    } else {
        cache_head(j, row, index - s->heads, false, head);
    }
}

static void place_heads(const void *job, uint32_t row, uint32_t first, uint32_t count, float *sums) {
    const qkv_job *j = job;
    const pl_attention_shape *s = &j->args->shape;
    uint32_t start = j->first_column + first;
    for (uint32_t index = pl_head_element_at(s, start).head; pl_head_column(s, index) < start + count;
         index++)
        place_head(j, row, index, sums + (pl_head_column(s, index) - start));
}

static qkv_job job_for(const pl_device *d, const pl_batch *b, const pl_qkv_args *a) {
    return (qkv_job){.d = d,
                     .b = b,
                     .args = a,
                     .page = pl_page_layout_of(d->shape.kv_dtype, &a->shape),
                     .first_column = pl_head_column(&a->shape, a->first_head)};
}

/* Multiplies by some of the matrix's rows, in which every head has this stride. */
static void multiply_heads(pl_device *d, const pl_packed_inputs *in, qkv_job job, uint32_t first,
                           uint32_t count, uint32_t stride) {
    if (count == 0) return;
    const pl_linear *all = &job.args->weights;
    const pl_linear some = {.matrix = pl_matrix_rows(all->matrix, first, count),
                            .bias = all->bias ? all->bias + first : NULL};
    job.first_column += first;
    pl_multiply(d, in, &(pl_product){.weights = some, .unit = stride, .epilogue = place_heads, .job = &job});
}

void pl_cpu_qkv(pl_device *d, const pl_batch *b, const pl_qkv_args *a) {
    const pl_attention_shape *s = &a->shape;
    const pl_packed_inputs in = pl_pack_inputs(d, a->in, NULL, b->header.count.rows, &a->weights.matrix);
    const qkv_job job = job_for(d, b, a);
    uint32_t outputs = a->weights.matrix.rows, long_outputs = outputs;
    if (s->value_stride)
        long_outputs = PL_MIN(outputs, pl_head_column(s, pl_first_value_head(s)) - job.first_column);
    multiply_heads(d, &in, job, 0, long_outputs, s->head_stride);
    multiply_heads(d, &in, job, long_outputs, outputs - long_outputs, pl_value_stride(s));
}

typedef struct {
    const pl_device *d;
    const pl_batch *b;
    const pl_finish_qkv_args *args;
    row_squares *squares;
} finish_job;

/* Head by head, so that the sums do not depend on how the products were divided. */
static void sum_row(const void *job, uint32_t row, uint32_t thread) {
    (void)thread;
    const finish_job *j = job;
    row_squares own = {0};
    for (const pl_qkv_args *a = j->args->parts; a < j->args->parts + j->args->count; a++) {
        const pl_attention_shape *s = &a->shape;
        uint32_t end = a->norm.across.counts_keys ? pl_first_value_head(s) : s->heads;
        const float *head = (const float *)a->in + (size_t)row * a->weights.matrix.rows;
        end = PL_MIN(end, a->first_head + a->weights.matrix.rows / s->head_stride);
        for (uint32_t index = a->first_head; index < end; index++, head += s->head_stride)
            *(index < s->heads ? &own.queries : &own.keys) += sum_of_squares(head, s->head_stride);
    }
    j->squares[row] = own;
}

static void finish_row(const void *job, uint32_t row, uint32_t thread) {
    (void)thread;
    const finish_job *j = job;
    for (const pl_qkv_args *a = j->args->parts; a < j->args->parts + j->args->count; a++) {
        qkv_job part = job_for(j->d, j->b, a);
        part.squares = j->squares;
        uint32_t outputs = a->weights.matrix.rows;
        place_heads(&part, row, 0, outputs, (float *)a->in + (size_t)row * outputs);
    }
}

void pl_cpu_finish_qkv(pl_device *d, const pl_batch *b, const pl_finish_qkv_args *a) {
    uint32_t rows = b->header.count.rows;
    const finish_job job = {.d = d, .b = b, .args = a, .squares = (row_squares *)d->scratch.packed};
    pl_thread_pool_run(d->pool, rows, sum_row, &job);
    pl_cpu_comm_all_reduce(&d->comm, d->scratch.packed, (size_t)2 * rows);
    pl_thread_pool_run(d->pool, rows, finish_row, &job);
}
