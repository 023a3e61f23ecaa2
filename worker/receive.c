/* receive.c: takes this rank's slice of each chunk in the staging ring, straight to its final place.
 * On the way, Q, K and V join in one matrix and gate and up interleave in another, heads are padded, and the
 * rows of Q and K are reordered so that the two halves of each rotary pair are neighbours. Attention sees
 * only dot products of Q and K, so an order that both share changes nothing. */
#include "common/wire/chunk.h"
#include "worker/offload.h"
#include "worker/worker.h"

static const pl_ops *const op = &pl_backend;

typedef struct {
    pl_worker *worker;
    const pl_chunk *chunk;
    const pl_matrix *matrix; /* the destination: this, */
    float *vector;           /* or this */
} delivery;

typedef struct {
    uint32_t row, row_step, col;
} corner;

static pl_range overlap(pl_range a, pl_range b) {
    uint32_t first = PL_MAX(a.first, b.first);
    uint32_t end = PL_MIN(a.first + a.count, b.first + b.count);
    return (pl_range){first, end > first ? end - first : 0};
}

/* Places what the chunk has of a rectangle of the tensor. */
static void put(const delivery *d, pl_range rows, pl_range cols, corner to) {
    const pl_chunk *chunk = d->chunk;
    const pl_tensor *t = &chunk->tensor;
    pl_range lines = {chunk->first_line, chunk->line_count};
    pl_range have_rows = t->transposed ? (pl_range){0, t->rows} : lines;
    pl_range have_cols = t->transposed ? lines : (pl_range){0, t->cols};
    pl_range r = overlap(rows, have_rows), c = overlap(cols, have_cols);
    if (r.count == 0 || c.count == 0) return;

    pl_piece piece = {.dtype = chunk->dtype,
                      .row_stride = t->transposed ? 1 : t->cols,
                      .col_stride = t->transposed ? t->rows : 1,
                      .rows = r.count,
                      .cols = c.count,
                      .first_row = to.row + (r.first - rows.first) * to.row_step,
                      .row_step = to.row_step,
                      .first_col = to.col + (c.first - cols.first)};
    size_t skipped =
        (r.first - have_rows.first) * piece.row_stride + (c.first - have_cols.first) * piece.col_stride;
    piece.host_data = (const char *)chunk + chunk->data_offset + skipped * pl_dtype_bytes(chunk->dtype);
    if (t->vector) {
        op->place_vector(d->worker->device, d->vector, &piece);
    } else {
        op->place_matrix(d->worker->device, d->matrix, &piece);
    }
}

static void put_rows(const delivery *d, pl_range rows, uint32_t to_row, uint32_t row_step) {
    put(d, rows, (pl_range){0, d->chunk->tensor.cols}, (corner){to_row, row_step, 0});
}

static void put_whole(const delivery *d) {
    put_rows(d, (pl_range){0, d->chunk->tensor.rows}, 0, 1);
}

/* `heads` of the tensor, whose head 0 starts at `from_row`, go to the matrix's heads from `to_head` on. */
static void put_heads(const delivery *d, uint32_t from_row, pl_range heads, uint32_t to_head,
                      uint32_t pairs) {
    uint32_t size = d->worker->assignment.settings.model.head_size;
    uint32_t stride = d->worker->layout.shape.head_stride;
    for (uint32_t h = 0; h < heads.count; h++) {
        uint32_t from = from_row + (heads.first + h) * size, to = (to_head + h) * stride;
        put_rows(d, (pl_range){from, pairs}, to, 2);
        put_rows(d, (pl_range){from + pairs, pairs}, to + 1, 2);
        put_rows(d, (pl_range){from + 2 * pairs, size - 2 * pairs}, to + 2 * pairs, 1);
    }
}

static void put_qkv(const delivery *d) {
    const pl_model *m = &d->worker->assignment.settings.model;
    const pl_shard *s = &d->worker->assignment.shard;
    pl_role role = d->chunk->tensor.role;
    bool fused = role == PL_QKV;
    uint32_t key_row = fused ? m->heads * m->head_size : 0;
    uint32_t value_row = fused ? key_row + m->kv_heads * m->head_size : 0;
    if (fused || role == PL_QUERY) put_heads(d, 0, s->heads, 0, pl_rope_pairs(m));
    if (fused || role == PL_KEY) put_heads(d, key_row, s->kv_heads, s->heads.count, pl_rope_pairs(m));
    if (fused || role == PL_VALUE)
        put_heads(d, value_row, s->kv_heads, s->heads.count + s->kv_heads.count, 0);
}

static void put_attention_out(const delivery *d) {
    uint32_t size = d->worker->assignment.settings.model.head_size;
    uint32_t stride = d->worker->layout.shape.head_stride;
    pl_range heads = d->worker->assignment.shard.heads;
    uint32_t together = size == stride ? heads.count : 1;
    for (uint32_t h = 0; h < heads.count; h += together)
        put(d, (pl_range){0, d->chunk->tensor.rows}, (pl_range){(heads.first + h) * size, together * size},
            (corner){0, 1, h * stride});
}

static void aim_at_norm(delivery *d, const pl_norm *norm) {
    d->vector = d->chunk->tensor.bias ? norm->bias : norm->gain;
}

static void aim_at_linear(delivery *d, const pl_layer *layer, int linear) {
    d->matrix = &layer->linears[linear].matrix;
    d->vector = layer->linears[linear].bias;
    if (!d->chunk->tensor.bias) pl_offload_receive_into(d->worker, layer);
}

static void deliver(pl_worker *w, const pl_chunk *chunk) {
    const pl_layout *l = &w->layout;
    const pl_shard *shard = &w->assignment.shard;
    const pl_tensor *t = &chunk->tensor;
    const pl_layer *layer = &l->layers[t->layer];
    delivery d = {.worker = w, .chunk = chunk};
    switch (t->role) {
    case PL_EMBEDDING:
    case PL_HEAD:
        d.matrix = t->role == PL_HEAD ? &l->head.matrix : &l->embedding;
        put_rows(&d, shard->vocab, 0, 1);
        break;
    case PL_POSITIONS:
        d.matrix = &l->positions;
        if (l->positions.data) put_whole(&d);
        break;
    case PL_FINAL_NORM:
        aim_at_norm(&d, &l->final_norm);
        put_whole(&d);
        break;
    case PL_ATTENTION_NORM:
    case PL_MLP_NORM:
        aim_at_norm(&d, t->role == PL_MLP_NORM ? &layer->mlp_norm : &layer->attention_norm);
        put_whole(&d);
        break;
    case PL_QUERY:
    case PL_KEY:
    case PL_VALUE:
    case PL_QKV:
        aim_at_linear(&d, layer, PL_QKV_LINEAR);
        put_qkv(&d);
        break;
    case PL_GATE:
    case PL_UP:
        aim_at_linear(&d, layer, PL_UP_LINEAR);
        put_rows(&d, shard->mlp, l->shape.gated && t->role == PL_UP, l->shape.gated ? 2 : 1);
        break;
    case PL_ATTENTION_OUT:
    case PL_DOWN:
        aim_at_linear(&d, layer, t->role == PL_DOWN ? PL_DOWN_LINEAR : PL_OUT_LINEAR);
        if (t->bias) { /* added after the ranks' parts are summed, so each rank needs all of it */
            put_whole(&d);
        } else if (t->role == PL_DOWN) {
            put(&d, (pl_range){0, t->rows}, shard->mlp, (corner){0, 1, 0});
        } else {
            put_attention_out(&d);
        }
        break;
    case PL_ROLE_COUNT: PL_ASSERT(false);
    }
}

/* Releases an entry once the device has read it. */
static bool release(pl_worker *w, pl_ring *ring, uint32_t entry) {
    if (!pl_worker_await(w, PL_FENCE_ENTRY + entry % 2)) return false;
    pl_ring_release(ring, entry);
    return true;
}

static bool receive_chunks(pl_worker *w, pl_ring *ring) {
    uint32_t released = 0;
    for (uint32_t entry = 0;; entry++) {
        /* The last chunk stays in flight only if there is another to queue behind it. */
        if (released < entry && pl_ring_published(ring) == entry && !release(w, ring, released++))
            return false;
        pl_ring_wait(ring, entry, 0, 0, PL_FOREVER);
        const pl_chunk *chunk = pl_ring_slot(ring, entry);
        if (chunk->line_count == 0) break;
        deliver(w, chunk);
        op->mark(w->device, PL_FENCE_ENTRY + entry % 2);
        if (released < entry && !release(w, ring, released++)) return false;
    }
    pl_offload_receive_into(w, NULL);
    return op->finish(w->device, &w->status) && w->status.code == PL_OK;
}

bool pl_worker_load(pl_worker *w, int staging_fd) {
    pl_ring ring = {0};
    if (!pl_ring_attach(&ring, staging_fd, PL_DOORBELL_FD, &w->status)) return false;
    bool pinned = pl_worker_pin(w, ring.memory.base, ring.memory.bytes, "weights");
    if (!receive_chunks(w, &ring)) return false; /* the device may still be reading the ring */
    if (pinned) op->unpin(w->device, ring.memory.base);
    pl_ring_free(&ring);
    return true;
}
