#include "worker/poison.h"

enum { NAN_BYTE = 0xFF }; /* in every floating-point type */

static pl_worker *worker;
static const pl_ops *inner;

static void *allocate(pl_device *d, size_t bytes, pl_status *st) {
    void *block = inner->allocate(d, bytes, st);
    if (!block) return NULL;
    inner->fill(d, block, NAN_BYTE, bytes);
    return inner->finish(d, st) ? block : NULL;
}

static void poison_new_pages(pl_device *d, const pl_placed_sublayer *s) {
    const pl_row *rows = worker->host_batch->rows[s->kv.pool];
    for (uint32_t r = 0; r < worker->host_batch->header.count.rows && s->kv.pages; r++)
        if (rows[r].position % PL_PAGE_TOKENS == 0)
            inner->fill(d, (char *)s->kv.pages + rows[r].page * s->page_bytes, NAN_BYTE, s->page_bytes);
}

/* These are the slots that a span writes without reading them. */
static void poison_new_slots(pl_device *d, const pl_placed_sublayer *s) {
    const pl_batch *b = worker->host_batch;
    char *slots = s->kv.pages;
    for (const pl_span *span = b->spans; slots && span < b->spans + b->header.count.spans; span++) {
        if (span->first_position == 0 || span->state.to != span->state.from)
            inner->fill(d, slots + span->state.to * s->page_bytes, NAN_BYTE, s->page_bytes);
        if (span->state.saved_rows > 0)
            inner->fill(d, slots + span->state.saved * s->page_bytes, NAN_BYTE, s->page_bytes);
    }
}

/* Every step starts with this call, which is outside its recording. */
static bool replay(pl_device *d, const pl_batch *b) {
    const pl_layout *l = &worker->layout;
    for (const pl_placed_sublayer *s = l->sublayers; s < l->sublayers + l->sublayer_count; s++)
        if (!s->host_kv) (s->kv.pool == PL_STATE_POOL ? poison_new_slots : poison_new_pages)(d, s);
    return inner->replay && inner->replay(d, b);
}

/* An offloaded cache is on the device only while its layer runs. Sublayers that take turns in one buffer may
 * number their pages differently, so the pool must match too. */
static void qkv(pl_device *d, const pl_batch *b, const pl_qkv_args *a) {
    const pl_layout *l = &worker->layout;
    for (const pl_placed_sublayer *s = l->sublayers;
         a->first_head == 0 && s < l->sublayers + l->sublayer_count; s++) {
        if (!s->host_kv || s->kv.pages != a->kv.pages || s->kv.pool != a->kv.pool) continue;
        poison_new_pages(d, s);
        break;
    }
    inner->qkv(d, b, a);
}

void pl_poison_install(pl_worker *w) {
    static pl_ops table;
    worker = w;
    inner = w->op;
    table = *inner;
    table.allocate = allocate;
    table.starts_zeroed = false;
    table.replay = replay;
    table.qkv = qkv;
    w->op = &table;
}
