/* layers.c: the operations of a forward pass other than attention and the output head. */
#include <math.h>
#include <string.h>

#include "common/base/size.h"
#include "kernels/cpu/device.h"
#include "kernels/cpu/panels.h"
#include "kernels/cpu/product.h"

typedef struct row_job row_job;
struct row_job {
    const pl_device *d;
    const pl_batch *b;
    const void *args;
    void (*each)(const row_job *j, size_t row);
    uint32_t item_rows;
};

static void run_rows(const void *job, uint32_t item, uint32_t thread) {
    (void)thread;
    const row_job *j = job;
    size_t first = (size_t)item * j->item_rows;
    for (size_t row = first; row < PL_MIN(first + j->item_rows, j->b->header.count.rows); row++)
        j->each(j, row);
}

static void for_each_row(pl_device *d, const pl_batch *b, const void *args,
                         void (*each)(const row_job *j, size_t row)) {
    const size_t item_floats = 8192; /* less is not worth another thread's time */
    row_job job = {.d = d,
                   .b = b,
                   .args = args,
                   .each = each,
                   .item_rows = (uint32_t)pl_ceil_div(item_floats, d->shape.hidden)};
    pl_thread_pool_run(d->pool, (uint32_t)pl_ceil_div(b->header.count.rows, job.item_rows), run_rows, &job);
}

static void add_coded_row(float *to, const pl_matrix *m, uint32_t row) {
    for (uint32_t col = 0; col < m->cols; col++)
        to[col] += pl_decode(m->coding, pl_load_factors(m, row, pl_group_of_column(m, col)),
                             pl_code_in(pl_load_codes(m, row, col / 8 * 8), col % 8));
}

static void add_matrix_row(const pl_simd *simd, float *to, const pl_matrix *m, uint32_t row) {
    if (m->coding.bits) {
        add_coded_row(to, m, row);
        return;
    }
    enum { STRETCH_COLS = 256 };
    _Alignas(64) char dense[STRETCH_COLS * sizeof(float)];
    _Alignas(64) float wide[STRETCH_COLS];
    for (size_t col = 0; col < m->cols; col += STRETCH_COLS) {
        size_t cols = PL_MIN(STRETCH_COLS, m->cols - col);
        pl_panel_get_lane(pl_panel_of(m, row / PL_PANEL), m->dtype, row % PL_PANEL, col, dense, cols);
        simd->widen(wide, dense, m->dtype, cols);
        simd->add(to + col, to + col, wide, cols);
    }
}

static void embed_row(const row_job *j, size_t row) {
    const pl_embed_args *a = j->args;
    const pl_shape *s = &j->d->shape;
    pl_row r = j->b->rows[PL_MAIN_POOL][row];
    int32_t token = r.token >= 0 ? r.token : PL_MAX(j->b->sampled[-1 - r.token].token, 0);
    a->page_tokens[(size_t)r.page * PL_PAGE_TOKENS + r.position % PL_PAGE_TOKENS] = token;

    float *out = (float *)a->out + row * s->hidden;
    memset(out, 0, s->hidden * sizeof *out);
    uint32_t local = (uint32_t)token - s->vocab_first;
    if (local < s->vocab_count) add_matrix_row(j->d->simd, out, &a->tokens, local);
    if (a->positions.data && r.position < a->positions.rows)
        add_matrix_row(j->d->simd, out, &a->positions, r.position);
}

void pl_cpu_embed(pl_device *d, const pl_batch *b, const pl_embed_args *a) {
    for_each_row(d, b, a, embed_row);
}

static void angles_row(const row_job *j, size_t row) {
    const pl_angles_args *a = j->args;
    const pl_row *r = &j->b->rows[PL_MAIN_POOL][row];
    for (size_t i = 0; i < a->pairs; i++) {
        float *pair = a->angles + (row * a->pairs + i) * 2;
        sincosf((float)r->position * a->frequencies[(size_t)r->rope * a->pairs + i], &pair[1], &pair[0]);
        pair[0] *= a->magnitude;
        pair[1] *= a->magnitude;
    }
}

void pl_cpu_angles(pl_device *d, const pl_batch *b, const pl_angles_args *a) {
    for_each_row(d, b, a, angles_row);
}

static void apply_rms_norm(const row_job *j, float *x, const float *gain) {
    const pl_reduce_norm_args *a = j->args;
    j->d->simd->normalise(x, x, PL_RMS_NORM, a->epsilon, &(pl_norm){.gain = (float *)gain},
                          j->d->shape.hidden);
}

static void norm_row(const row_job *j, size_t row) {
    const pl_reduce_norm_args *a = j->args;
    const pl_simd *simd = j->d->simd;
    size_t hidden = j->d->shape.hidden;
    float *delta = (float *)a->delta + row * hidden;
    float *residual = a->residual + row * hidden;
    if (a->scale != 1) simd->blend(delta, delta, a->scale, delta, 0, hidden);
    if (a->bias) simd->add(delta, delta, a->bias, hidden);
    if (a->branch.gain) {
        apply_rms_norm(j, delta, a->branch.gain);
        simd->add(delta, delta, a->branch.held + row * hidden, hidden);
    }
    if (a->post_gain) apply_rms_norm(j, delta, a->post_gain);
    if (a->first) {
        memcpy(residual, delta, hidden * sizeof *delta);
    } else {
        simd->add(residual, residual, delta, hidden);
    }
    if (a->residual_scale) simd->blend(residual, residual, *a->residual_scale, residual, 0, hidden);
    if (a->norm.gain || a->unweighted)
        simd->normalise((float *)a->out + row * hidden, residual, a->kind, a->epsilon, &a->norm, hidden);
}

void pl_cpu_reduce_norm(pl_device *d, const pl_batch *b, const pl_reduce_norm_args *a) {
    pl_cpu_comm_all_reduce(&d->comm, a->delta, (size_t)b->header.count.rows * d->shape.hidden);
    for_each_row(d, b, a, norm_row);
}

static void rescale_into(const row_job *j, size_t row, void *out, const float *gain, float factor) {
    const pl_rescale_args *a = j->args;
    size_t hidden = j->d->shape.hidden;
    float *to = (float *)out + row * hidden;
    j->d->simd->multiply(to, (const float *)a->in + row * hidden, gain, hidden);
    if (factor != 1) j->d->simd->blend(to, to, factor, to, 0, hidden);
}

static void rescale_row(const row_job *j, size_t row) {
    const pl_rescale_args *a = j->args;
    rescale_into(j, row, a->out, a->gain, a->factor);
    if (a->second.gain) rescale_into(j, row, a->second.out, a->second.gain, a->second.factor);
}

void pl_cpu_rescale(pl_device *d, const pl_batch *b, const pl_rescale_args *a) {
    for_each_row(d, b, a, rescale_row);
}

static void move_row(float *rows, size_t width, size_t to, size_t from) {
    if (width > 0) memmove(rows + to * width, rows + from * width, width * sizeof *rows);
}

void pl_cpu_keep_last_rows(pl_device *d, pl_batch *b, const pl_last_rows_args *a) {
    for (uint32_t i = b->header.single_spans; i < b->header.count.spans; i++) {
        pl_span *span = &b->spans[i];
        uint32_t last = span->first_row + span->row_count - 1;
        move_row(a->query, pl_query_width(&a->shape), i, last);
        move_row(a->residual, d->shape.hidden, i, last);
        move_row(a->normed, d->shape.hidden, i, last);
        b->rows[PL_MAIN_POOL][i] = b->rows[PL_MAIN_POOL][last];
        *span = (pl_span){.first_row = i,
                          .row_count = 1,
                          .first_position = span->first_position + span->row_count - 1,
                          .first_page = span->first_page};
    }
    for (uint32_t i = 0; i < b->header.count.samplers; i++) b->samplers[i].row = b->samplers[i].span;
    b->header.count.rows = b->header.count.spans;
    pl_batch_summarise(b);
}

typedef struct {
    const pl_device *d;
    const pl_expand_args *args;
} expand_job;

static void activate_sums(const void *job, uint32_t row, uint32_t first, uint32_t count, float *sums) {
    const expand_job *j = job;
    const pl_mlp_shape *s = &j->args->shape;
    uint32_t halve = s->gated;
    float *out = (float *)j->args->out + (size_t)row * s->width + (first >> halve);
    j->d->simd->activate(out, sums, j->args->activation, j->args->limit, s->gated, count >> halve);
}

void pl_cpu_expand(pl_device *d, const pl_batch *b, const pl_expand_args *a) {
    pl_packed_inputs in = pl_pack_inputs(d, a->in, NULL, b->header.count.rows, &a->weights.matrix);
    pl_multiply(d, &in,
                &(pl_product){.weights = a->weights, .epilogue = activate_sums, .job = &(expand_job){d, a}});
}

typedef struct {
    const pl_simd *simd;
    const pl_project_args *args;
} project_job;

static void add_sums(const void *job, uint32_t row, uint32_t first, uint32_t count, float *sums) {
    const project_job *j = job;
    float *out = (float *)j->args->out + (size_t)row * j->args->matrix.rows + first;
    j->simd->add(out, out, sums, count);
}

void pl_cpu_project(pl_device *d, const pl_batch *b, const pl_project_args *a) {
    uint32_t rows = b->header.count.rows;
    if (a->matrix.cols == 0) {
        if (!a->adds) memset(a->out, 0, sizeof(float) * rows * a->matrix.rows);
        return;
    }
    const pl_linear weights = {.matrix = a->matrix, .bias = (float *)a->bias};
    pl_packed_inputs in = pl_pack_inputs(d, a->in, NULL, rows, &a->matrix);
    if (a->adds) {
        pl_multiply(
            d, &in,
            &(pl_product){.weights = weights, .epilogue = add_sums, .job = &(project_job){d->simd, a}});
    } else {
        pl_multiply_into(d, &in, &weights, (pl_destination){.out = a->out, .stride = a->matrix.rows});
    }
}
