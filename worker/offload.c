#include "worker/offload.h"

#include <string.h>

typedef enum { TO_DEVICE, TO_HOST } direction;
enum { PAGE_READ = 1, PAGE_WRITTEN = 2 };

#define HALF_BYTES (PL_BOUNCE_BYTES / 2)

void pl_offload_start(pl_worker *w) {
    const pl_layout *l = &w->layout;
    /* This is set even on a rank with no KV to move, since NCCL needs a step to be a graph on all ranks or on
     * none. */
    w->offload.active = w->assignment.settings.offloaded_kv_layers > 0;
    if (l->offloaded_bytes == 0) return;
    w->offload.bouncing = !pl_worker_pin(w, l->offloaded, l->offloaded_bytes, "offloaded layers");
    if (w->offload.bouncing) pl_worker_pin(w, l->bounce, PL_BOUNCE_BYTES, "offloaded layers");
}

/* The device copies from one half of the bounce buffer while this thread fills the other. */
static void bounce(pl_worker *w, direction way, char *on_device, char *on_host, size_t bytes) {
    uint32_t half = w->offload.bounces++ % 2;
    uint32_t fence = PL_FENCE_BOUNCE + half;
    char *buffer = (char *)w->layout.bounce + half * HALF_BYTES;
    if (way == TO_DEVICE) {
        if (!pl_worker_await(w, fence)) return;
        memcpy(buffer, on_host, bytes);
        w->op->upload(w->device, on_device, buffer, bytes);
        w->op->mark(w->device, fence);
    } else {
        w->op->download(w->device, buffer, on_device, bytes);
        w->op->mark(w->device, fence);
        if (pl_worker_await(w, fence)) memcpy(on_host, buffer, bytes);
    }
}

static void copy(pl_worker *w, direction way, char *on_device, char *on_host, size_t bytes) {
    if (w->offload.bouncing) {
        for (size_t at = 0; at < bytes; at += HALF_BYTES)
            bounce(w, way, on_device + at, on_host + at, PL_MIN(HALF_BYTES, bytes - at));
    } else if (way == TO_DEVICE) {
        w->op->upload(w->device, on_device, on_host, bytes);
    } else {
        w->op->download(w->device, on_host, on_device, bytes);
    }
}

static void copy_matrices(pl_worker *w, direction way, const pl_placed_layer *layer) {
    for (const pl_placed_sublayer *s = layer->sublayers; s < layer->sublayers + layer->count; s++)
        for (const pl_placed_weight *p = s->weights; p < s->weights + s->sublayer->weight_count; p++)
            if (p->host_matrix)
                copy(w, way, p->matrix.data, p->host_matrix,
                     pl_matrix_bytes(w->layout.shape.device, &p->matrix));
}

/* A page has the same number on the host and on the device, so the step's page tables serve both. So
 * has a slot of the state pool. */
static void copy_pages(pl_worker *w, direction way, const pl_placed_layer *layer) {
    for (const pl_placed_sublayer *s = layer->sublayers; s < layer->sublayers + layer->count; s++) {
        const pl_range *runs = (way == TO_HOST ? w->layout.pages_written : w->layout.pages_read)[s->kv.pool];
        uint32_t count = (way == TO_HOST ? w->offload.written_count : w->offload.read_count)[s->kv.pool];
        for (uint32_t i = 0; i < count && s->host_kv; i++) {
            size_t offset = runs[i].first * s->page_bytes;
            copy(w, way, (char *)s->kv.pages + offset, (char *)s->host_kv + offset,
                 runs[i].count * s->page_bytes);
        }
    }
}

void pl_offload_receive_into(pl_worker *w, const pl_placed_layer *layer) {
    if (layer == w->offload.resident || (layer && !layer->weights_offloaded)) return;
    /* A checkpoint keeps a layer's tensors together, so this is seldom more than one trip for each. */
    if (w->offload.resident) copy_matrices(w, TO_HOST, w->offload.resident);
    if (layer) copy_matrices(w, TO_DEVICE, layer);
    w->offload.resident = layer;
}

static uint32_t find_runs(const uint8_t *marks, uint32_t pages, uint8_t mark, pl_range *runs) {
    uint32_t count = 0;
    for (uint32_t page = 0; page < pages; page++) {
        if (!(marks[page] & mark)) continue;
        if (page == 0 || !(marks[page - 1] & mark)) runs[count++] = (pl_range){page, 0};
        runs[count - 1].count++;
    }
    return count;
}

static void mark_pages(const pl_batch *b, uint32_t pool, uint32_t window, uint8_t *marks) {
    for (const pl_span *span = b->spans; span < b->spans + b->header.count.spans; span++)
        for (uint32_t i = pl_window_start(span->first_position, window) / PL_PAGE_TOKENS;
             i * PL_PAGE_TOKENS < span->first_position; i++)
            marks[b->pages[pool][span->first_page + i]] |= PAGE_READ;
    for (uint32_t r = 0; r < b->header.count.rows; r++) marks[b->rows[pool][r].page] |= PAGE_WRITTEN;
}

static void mark_slots(const pl_batch *b, uint8_t *marks) {
    for (const pl_span *span = b->spans; span < b->spans + b->header.count.spans; span++) {
        if (span->first_position > 0) marks[span->state.from] |= PAGE_READ;
        marks[span->state.to] |= PAGE_WRITTEN;
        if (span->state.saved_rows > 0) marks[span->state.saved] |= PAGE_WRITTEN;
    }
}

/* Lists the runs of a pool's pages that the step reads, and those that it writes. */
static void list_pages(pl_worker *w, uint32_t pool) {
    const pl_layout *l = &w->layout;
    const pl_settings *s = &w->assignment.settings;
    uint32_t pages = s->page_counts[pool];
    memset(l->page_marks, 0, pages);
    if (pool == PL_STATE_POOL) {
        mark_slots(w->host_batch, l->page_marks);
    } else {
        mark_pages(w->host_batch, pool, s->model.pools[pool].window, l->page_marks);
    }
    w->offload.read_count[pool] = find_runs(l->page_marks, pages, PAGE_READ, l->pages_read[pool]);
    w->offload.written_count[pool] = find_runs(l->page_marks, pages, PAGE_WRITTEN, l->pages_written[pool]);
}

static bool is_offloaded(const pl_placed_layer *layer) {
    return layer->weights_offloaded || layer->kv_offloaded;
}

/* Once the main queue has passed PL_FENCE_VACATED, the second queue writes the resident layer's new KV or
 * state back to the host, and fetches the first offloaded layer from `next` on. */
static void swap_layers(pl_worker *w, const pl_placed_layer *next) {
    const pl_placed_layer *end = w->layout.layers + w->layout.layer_count;
    while (next < end && !is_offloaded(next)) next++;

    w->op->use_copy_queue(w->device, true);
    w->op->await(w->device, PL_FENCE_VACATED);
    if (w->offload.resident) copy_pages(w, TO_HOST, w->offload.resident);
    if (next < end) {
        copy_matrices(w, TO_DEVICE, next);
        copy_pages(w, TO_DEVICE, next);
    }
    w->op->mark(w->device, PL_FENCE_FETCHED);
    w->op->use_copy_queue(w->device, false);
    w->offload.resident = NULL;
}

void pl_offload_begin_step(pl_worker *w) {
    if (!w->offload.active) return;
    for (uint32_t pool = 0; pool < PL_MAX_POOLS; pool++)
        if (w->assignment.settings.page_counts[pool] > 0) list_pages(w, pool);
    w->op->mark(w->device, PL_FENCE_VACATED);
    swap_layers(w, w->layout.layers);
}

void pl_offload_before_layer(pl_worker *w, const pl_placed_layer *layer) {
    if (!w->offload.active || !is_offloaded(layer)) return;
    w->op->mark(w->device, PL_FENCE_VACATED);
    w->op->await(w->device, PL_FENCE_FETCHED);
}

void pl_offload_after_layer(pl_worker *w, const pl_placed_layer *layer) {
    if (!w->offload.active || !is_offloaded(layer)) return;
    swap_layers(w, layer + 1);
    w->offload.resident = layer;
}

void pl_offload_end_step(pl_worker *w) {
    if (!w->offload.active) return;
    w->op->mark(w->device, PL_FENCE_VACATED);
    swap_layers(w, w->layout.layers + w->layout.layer_count);
}
