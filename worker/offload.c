#include "worker/offload.h"

#include <string.h>

static const pl_ops *const op = &pl_backend;

typedef enum { TO_DEVICE, TO_HOME } direction;
enum { PAGE_READ = 1, PAGE_WRITTEN = 2 };

#define HALF_BYTES (PL_BOUNCE_BYTES / 2)

void pl_offload_start(pl_worker *w) {
    const pl_layout *l = &w->layout;
    /* Also on a rank with no KV to move, since NCCL needs a step to be a graph on all ranks or on none. */
    w->offload.active = w->assignment.settings.offloaded_kv_layers > 0;
    if (l->offloaded_bytes == 0) return;
    w->offload.bouncing = !pl_worker_pin(w, l->homes, l->offloaded_bytes, "offloaded layers");
    if (w->offload.bouncing) pl_worker_pin(w, l->bounce, PL_BOUNCE_BYTES, "offloaded layers");
}

/* The device copies from one half of the bounce buffer while this thread fills the other. */
static void bounce(pl_worker *w, direction way, char *place, char *home, size_t bytes) {
    uint32_t half = w->offload.bounces++ % 2;
    uint32_t fence = PL_FENCE_BOUNCE + half;
    char *buffer = (char *)w->layout.bounce + half * HALF_BYTES;
    if (way == TO_DEVICE) {
        if (!pl_worker_await(w, fence)) return;
        memcpy(buffer, home, bytes);
        op->upload(w->device, place, buffer, bytes);
        op->mark(w->device, fence);
    } else {
        op->download(w->device, buffer, place, bytes);
        op->mark(w->device, fence);
        if (pl_worker_await(w, fence)) memcpy(home, buffer, bytes);
    }
}

static void copy(pl_worker *w, direction way, char *place, char *home, size_t bytes) {
    if (w->offload.bouncing) {
        for (size_t at = 0; at < bytes; at += HALF_BYTES)
            bounce(w, way, place + at, home + at, PL_MIN(HALF_BYTES, bytes - at));
    } else if (way == TO_DEVICE) {
        op->upload(w->device, place, home, bytes);
    } else {
        op->download(w->device, home, place, bytes);
    }
}

static void copy_matrices(pl_worker *w, direction way, const pl_layer *layer) {
    for (int i = 0; i < PL_LAYER_LINEARS; i++) {
        const pl_matrix *matrix = &layer->linears[i].matrix;
        if (layer->matrix_homes[i])
            copy(w, way, matrix->data, layer->matrix_homes[i], pl_matrix_bytes(&w->layout.shape, matrix));
    }
}

/* A page has the same number at home and in its place, so the step's page tables serve both. */
static void copy_pages(pl_worker *w, direction way, const pl_layer *layer) {
    const pl_range *runs = (way == TO_HOME ? w->layout.pages_written : w->layout.pages_read)[layer->pages];
    uint32_t count = (way == TO_HOME ? w->offload.written_count : w->offload.read_count)[layer->pages];
    size_t page_bytes = pl_sizes_of(w->layout.shape.device)->page_bytes(&w->layout.shape);
    for (uint32_t i = 0; i < count && layer->kv_home; i++) {
        size_t offset = runs[i].first * page_bytes;
        copy(w, way, (char *)layer->kv.pages + offset, (char *)layer->kv_home + offset,
             runs[i].count * page_bytes);
    }
}

void pl_offload_receive_into(pl_worker *w, const pl_layer *layer) {
    if (layer == w->offload.visitor || (layer && !layer->weights_offloaded)) return;
    /* A checkpoint keeps a layer's tensors together, so this is seldom more than one trip for each. */
    if (w->offload.visitor) copy_matrices(w, TO_HOME, w->offload.visitor);
    if (layer) copy_matrices(w, TO_DEVICE, layer);
    w->offload.visitor = layer;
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

static void list_pages(pl_worker *w, const pl_batch *b, pl_page_kind kind) {
    const pl_layout *l = &w->layout;
    const pl_settings *s = &w->assignment.settings;
    uint32_t pages = pl_pages_of(s, kind), window = kind == PL_WINDOW_PAGES ? s->model.window : 0;
    memset(l->page_marks, 0, pages);
    for (const pl_span *span = b->spans; span < b->spans + b->header.count.spans; span++)
        for (uint32_t i = pl_window_start(span->first_position, window) / PL_PAGE_TOKENS;
             i * PL_PAGE_TOKENS < span->first_position; i++)
            l->page_marks[b->pages[span->first_page + i]] |= PAGE_READ;
    for (uint32_t r = 0; r < b->header.count.rows; r++) l->page_marks[b->rows[r].page] |= PAGE_WRITTEN;
    w->offload.read_count[kind] = find_runs(l->page_marks, pages, PAGE_READ, l->pages_read[kind]);
    w->offload.written_count[kind] = find_runs(l->page_marks, pages, PAGE_WRITTEN, l->pages_written[kind]);
}

static bool visits(const pl_layer *layer) {
    return layer->weights_offloaded || layer->kv_offloaded;
}

/* Once the main queue has passed PL_FENCE_VACATED: sends the last visitor's new KV home, and fetches the
 * first offloaded layer from `next` on. */
static void change_visitor(pl_worker *w, const pl_layer *next) {
    const pl_layout *l = &w->layout;
    const pl_layer *end = l->layers + w->assignment.settings.model.layers;
    while (next < end && !visits(next)) next++;

    op->set_aside(w->device, true);
    op->await(w->device, PL_FENCE_VACATED);
    if (w->offload.visitor) copy_pages(w, TO_HOME, w->offload.visitor);
    if (next < end) {
        copy_matrices(w, TO_DEVICE, next);
        copy_pages(w, TO_DEVICE, next);
    }
    op->mark(w->device, PL_FENCE_FETCHED);
    op->set_aside(w->device, false);
    w->offload.visitor = NULL;
}

void pl_offload_begin_step(pl_worker *w, const pl_batch *host_batch) {
    if (!w->offload.active) return;
    w->offload.host_batch = host_batch;
    const pl_batch windowed = pl_batch_windowed(*host_batch);
    if (w->layout.page_marks) list_pages(w, host_batch, PL_MAIN_PAGES);
    if (w->layout.page_marks && windowed.rows) list_pages(w, &windowed, PL_WINDOW_PAGES);
    op->mark(w->device, PL_FENCE_VACATED);
    change_visitor(w, w->layout.layers);
}

void pl_offload_before_layer(pl_worker *w, const pl_layer *layer) {
    if (!w->offload.active || !visits(layer)) return;
    op->mark(w->device, PL_FENCE_VACATED);
    op->await(w->device, PL_FENCE_FETCHED);
}

void pl_offload_after_layer(pl_worker *w, const pl_layer *layer) {
    if (!w->offload.active || !visits(layer)) return;
    change_visitor(w, layer + 1);
    w->offload.visitor = layer;
}

void pl_offload_end_step(pl_worker *w) {
    if (!w->offload.active) return;
    op->mark(w->device, PL_FENCE_VACATED);
    change_visitor(w, w->layout.layers + w->assignment.settings.model.layers);
}
