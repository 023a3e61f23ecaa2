/* slice.c: cuts a chunk into the pieces that the back end places.
 * On the way, Q, K and V join in one matrix and gate and up interleave in another, heads are padded, and the
 * rows of Q and K are reordered so that the two halves of each rotary pair are neighbours. Attention sees
 * only dot products of Q and K, so an order that both share changes nothing. */
#include "worker/load/slice.h"

#include "worker/load/tables.h"
#include "worker/offload.h"

static const pl_ops *const op = &pl_backend;

typedef struct {
    pl_worker *worker;
    const pl_chunk *chunk;
    const char *data;
    bool landed;
    pl_range rows, cols;           /* of the tensor, that the chunk covers */
    size_t row_stride, col_stride; /* in elements */
    pl_matrix matrix;              /* the destination: this, */
    float *vector;                 /* or this */
    uint32_t first_row;            /* of the expert, in the matrix */
    float addend;
} delivery;

typedef struct {
    uint32_t row, row_step, col;
} corner;

static pl_range overlap(pl_range a, pl_range b) {
    uint32_t first = PL_MAX(a.first, b.first);
    uint32_t end = PL_MIN(a.first + a.count, b.first + b.count);
    return (pl_range){first, end > first ? end - first : 0};
}

/* A GPU recodes from its own memory, so the chunk goes there the first time that any of it is needed. */
static const void *data_to_recode(delivery *d) {
    pl_worker *w = d->worker;
    if (d->landed || w->layout.shape.device == PL_CPU) return d->data;
    op->upload(w->device, w->layout.landing, d->data,
               d->chunk->line_count * pl_line_bytes(&d->chunk->tensor, &d->chunk->storage));
    d->landed = true;
    return d->data = w->layout.landing;
}

/* For factors, `cols.count` and `to.col` count groups. */
static void place(delivery *d, pl_range rows, pl_range cols, corner to, bool factors) {
    const pl_storage *s = &d->chunk->storage;
    uint32_t row = rows.first - d->rows.first, col = cols.first - d->cols.first;
    if (!d->vector && d->matrix.coding.bits) {
        op->place_coded(d->worker->device, &d->matrix,
                        &(pl_coded_piece){data_to_recode(d), *s, d->row_stride * s->element_bytes,
                                          d->col_stride * s->element_bytes, d->cols.count, factors, row,
                                          rows.count, to.row, to.row_step, col, cols.count, to.col});
        return;
    }
    pl_piece piece = {d->data + (row * d->row_stride + col * d->col_stride) * s->element_bytes,
                      s->dtype,
                      d->row_stride,
                      d->col_stride,
                      rows.count,
                      cols.count,
                      to.row,
                      to.row_step,
                      to.col,
                      d->landed,
                      d->addend};
    if (d->vector) {
        op->place_vector(d->worker->device, d->vector, &piece);
    } else {
        op->place_matrix(d->worker->device, &d->matrix, &piece);
    }
}

/* Places what the chunk has of some rows. */
static void place_rows(delivery *d, pl_range rows, pl_range cols, corner to, bool factors) {
    pl_range r = overlap(rows, d->rows);
    if (r.count == 0 || cols.count == 0) return;
    to.row += d->first_row + (r.first - rows.first) * to.row_step;
    bool sinks = d->worker->assignment.settings.discards && !d->vector;
    uint32_t run = sinks ? PL_SINK_ROWS / to.row_step : r.count;
    if (sinks) to.row %= to.row_step;
    for (uint32_t done = 0; done < r.count; done += run)
        place(d, (pl_range){r.first + done, PL_MIN(run, r.count - done)}, cols, to, factors);
}

/* The weights or codes of a rectangle of the tensor. */
static void put(delivery *d, pl_range rows, pl_range cols, corner to) {
    pl_part part = d->chunk->storage.part;
    pl_range c = overlap(cols, d->cols);
    to.col += c.first - cols.first;
    if (part != PL_SCALES && part != PL_ZEROS) place_rows(d, rows, c, to, false);
}

/* Those of every group that the matrix has. They go before its codes, which may be made with them. */
static void put_factors(delivery *d, pl_range rows, uint32_t to_row, uint32_t row_step) {
    if (d->vector || !d->matrix.coding.bits || d->chunk->storage.part == PL_CODES) return;
    const pl_matrix *m = &d->matrix;
    uint32_t size = m->coding.group;
    pl_range groups = overlap((pl_range){m->first_group, m->groups},
                              (pl_range){d->cols.first / size, (uint32_t)pl_ceil_div(d->cols.count, size)});
    place_rows(d, rows, (pl_range){groups.first * size, groups.count},
               (corner){to_row, row_step, groups.first - m->first_group}, true);
}

static void put_rows(delivery *d, pl_range rows, uint32_t to_row, uint32_t row_step) {
    put_factors(d, rows, to_row, row_step);
    put(d, rows, (pl_range){0, d->chunk->tensor.cols}, (corner){to_row, row_step, 0});
}

static void put_whole(delivery *d) {
    put_rows(d, (pl_range){0, d->chunk->tensor.rows}, 0, 1);
}

static void aim_at_gain(delivery *d, float *gain) {
    d->vector = gain;
    d->addend = d->worker->assignment.settings.model.gain_offset;
}

static void put_norm(delivery *d, pl_norm norm) {
    d->vector = norm.bias;
    if (!d->chunk->tensor.bias) aim_at_gain(d, norm.gain);
    put_whole(d);
}

/* False if there is nothing to place: the rank has none of it, or the chunk was for the matrix's tables. */
static bool aim_at_linear(delivery *d, const pl_layer *layer, int linear) {
    const pl_tensor *t = &d->chunk->tensor;
    d->matrix = pl_with_tables_of(layer->linears[linear].matrix, t->expert);
    d->vector = t->bias ? layer->linears[linear].bias : NULL;
    if (t->expert > 0) d->first_row = d->matrix.rows / d->worker->layout.shape.experts * t->expert;
    if (d->vector || !d->matrix.data) return d->vector != NULL;
    if (d->chunk->storage.part == PL_GROUP_IDS) {
        pl_tables_fill_reordered(d->worker, &d->matrix, linear, d->data, t->cols, d->landed);
        return false;
    }
    pl_offload_receive_into(d->worker, layer);
    return true;
}

static uint32_t pairs_to_join(const pl_model *m) {
    return m->rope.adjacent ? 0 : pl_rope_pairs(m);
}

/* `heads` of the tensor, whose head 0 starts at `from_row`, go to the matrix's heads from `to_head` on. */
static void put_heads(delivery *d, uint32_t from_row, pl_range heads, uint32_t to_head, uint32_t pairs) {
    uint32_t size = d->worker->assignment.settings.model.head_size;
    uint32_t stride = d->worker->layout.shape.head_stride;
    for (uint32_t h = 0; h < heads.count; h++) {
        uint32_t from = from_row + (heads.first + h) * size, to = (to_head + h) * stride;
        put_rows(d, (pl_range){from, pairs}, to, 2);
        put_rows(d, (pl_range){from + pairs, pairs}, to + 1, 2);
        put_rows(d, (pl_range){from + 2 * pairs, size - 2 * pairs}, to + 2 * pairs, 1);
    }
}

/* Of Q, K and V as parts 0 to 2: the linear that holds it. */
static int linear_of(const pl_layer *layer, int part) {
    while (part > 0 && layer->linears[PL_QKV_LINEAR + part].matrix.rows == 0) part--;
    return PL_QKV_LINEAR + part;
}

static void put_qkv(delivery *d, const pl_layer *layer) {
    const pl_model *m = &d->worker->assignment.settings.model;
    const pl_shard *shard = &d->worker->assignment.shard;
    const pl_shape *s = &d->worker->layout.shape;
    pl_role role = d->chunk->tensor.role;
    for (int part = 0; part < 3 && s->heads > 0; part++) {
        if (role != PL_QKV && role != (pl_role)(PL_QUERY + part)) continue;
        int linear = linear_of(layer, part);
        uint32_t from_head = role != PL_QKV || part == 0 ? 0 : m->heads + (uint32_t)(part - 1) * m->kv_heads;
        if (aim_at_linear(d, layer, linear))
            put_heads(d, from_head * m->head_size, part == 0 ? shard->heads : shard->kv_heads,
                      pl_first_head(s, part) - pl_first_head(s, linear - PL_QKV_LINEAR),
                      part == 2 ? 0 : pairs_to_join(m));
    }
}

static void put_attention_out(delivery *d) {
    uint32_t size = d->worker->assignment.settings.model.head_size;
    uint32_t stride = d->worker->layout.shape.head_stride;
    pl_range heads = d->worker->assignment.shard.heads;
    uint32_t together = size == stride ? heads.count : 1;
    for (uint32_t h = 0; h < heads.count; h += together)
        put(d, (pl_range){0, d->chunk->tensor.rows}, (pl_range){(heads.first + h) * size, together * size},
            (corner){0, 1, h * stride});
}

static void put_gate_or_up(delivery *d, pl_range own) {
    const pl_tensor *t = &d->chunk->tensor;
    bool gated = d->worker->layout.shape.gated;
    put_rows(d, own, gated && (t->role == PL_UP || t->role == PL_EXPERT_UP), gated ? 2 : 1);
    if (t->role == PL_GATE_UP || t->role == PL_EXPERT_GATE_UP)
        put_rows(d, (pl_range){t->rows / 2 + own.first, own.count}, 1, 2);
}

/* Of a matrix whose inputs the ranks divide. */
static void put_columns(delivery *d) {
    const pl_tensor *t = &d->chunk->tensor;
    const pl_shard *shard = &d->worker->assignment.shard;
    put_factors(d, (pl_range){0, t->rows}, 0, 1);
    if (t->bias) { /* added after the ranks' parts are summed, so each rank needs all of it */
        put_whole(d);
    } else if (t->role == PL_ATTENTION_OUT) {
        put_attention_out(d);
    } else {
        put(d, (pl_range){0, t->rows}, t->role == PL_DOWN ? shard->mlp : shard->expert, (corner){0, 1, 0});
    }
}

static delivery delivery_of(pl_worker *w, const pl_chunk *chunk, const void *host_data) {
    const pl_tensor *t = &chunk->tensor;
    const pl_storage *s = &chunk->storage;
    uint32_t span = s->transposed ? s->col_span : s->row_span;
    pl_range lines = {chunk->first_line * span, chunk->line_count * span}, rows = {0, t->rows},
             cols = {0, t->cols};
    return (delivery){.worker = w,
                      .chunk = chunk,
                      .data = host_data ? host_data : w->layout.landing,
                      .landed = !host_data,
                      .rows = s->transposed ? rows : overlap(rows, lines),
                      .cols = s->transposed ? overlap(cols, lines) : cols,
                      .row_stride = s->transposed ? 1 : pl_grid_cols(t, s),
                      .col_stride = s->transposed ? pl_grid_rows(t, s) : 1};
}

void pl_slice_place(pl_worker *w, const pl_chunk *chunk, const void *host_data) {
    const pl_layout *l = &w->layout;
    const pl_shard *shard = &w->assignment.shard;
    const pl_tensor *t = &chunk->tensor;
    const pl_layer *layer = &l->layers[t->layer];
    delivery d = delivery_of(w, chunk, host_data);
    switch (t->role) {
    case PL_EMBEDDING:
    case PL_HEAD:
        d.matrix = t->role == PL_HEAD ? l->head.matrix : l->embedding;
        d.vector = t->bias ? l->head.bias : NULL;
        put_rows(&d, shard->vocab, 0, 1);
        break;
    case PL_POSITIONS:
        d.matrix = l->positions;
        if (l->positions.data) put_whole(&d);
        break;
    case PL_FINAL_NORM: put_norm(&d, l->final_norm); break;
    case PL_ATTENTION_NORM: put_norm(&d, layer->attention_norm); break;
    case PL_MLP_NORM: put_norm(&d, layer->mlp_norm); break;
    case PL_ATTENTION_POST_NORM: put_norm(&d, (pl_norm){layer->attention_post_gain, NULL}); break;
    case PL_MLP_POST_NORM: put_norm(&d, (pl_norm){layer->mlp_post_gain, NULL}); break;
    case PL_QUERY_NORM:
    case PL_KEY_NORM:
        aim_at_gain(&d, layer->head_gains);
        put_heads(&d, 0, (pl_range){0, 1}, t->role == PL_KEY_NORM,
                  pairs_to_join(&w->assignment.settings.model));
        break;
    case PL_QUERY:
    case PL_KEY:
    case PL_VALUE:
    case PL_QKV: put_qkv(&d, layer); break;
    case PL_GATE:
    case PL_UP:
    case PL_GATE_UP:
        if (aim_at_linear(&d, layer, PL_UP_LINEAR)) put_gate_or_up(&d, shard->mlp);
        break;
    case PL_EXPERT_GATE:
    case PL_EXPERT_UP:
    case PL_EXPERT_GATE_UP:
        if (aim_at_linear(&d, layer, PL_EXPERT_UP_LINEAR)) put_gate_or_up(&d, shard->expert);
        break;
    case PL_ROUTER:
        if (aim_at_linear(&d, layer, PL_ROUTER_LINEAR)) put_whole(&d);
        break;
    case PL_ATTENTION_OUT:
    case PL_DOWN:
    case PL_EXPERT_DOWN:
        if (aim_at_linear(&d, layer,
                          t->role == PL_DOWN          ? PL_DOWN_LINEAR
                          : t->role == PL_EXPERT_DOWN ? PL_EXPERT_DOWN_LINEAR
                                                      : PL_OUT_LINEAR))
            put_columns(&d);
        break;
    case PL_ROLE_COUNT: PL_ASSERT(false);
    }
}
