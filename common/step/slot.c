#include "common/step/slot.h"

#include <string.h>

size_t pl_step_slot_carve(const pl_settings *s, void *slot, pl_step_slot *out) {
    pl_arena a = {.base = slot, .size = SIZE_MAX};
    pl_batch_size limit = pl_batch_limit(s->max_rows, s->max_spans, s->max_model_len);
    *out = (pl_step_slot){.header = pl_take(&a, 1, sizeof *out->header)};
    pl_batch_carve(&a, &limit, &out->batch);
    if (s->window_page_count > 0) pl_batch_carve_windows(&a, &limit, &out->batch);
    return a.used;
}

typedef struct {
    void *data;
    size_t bytes;
} part;

enum { PARTS = 8 };

static void list_parts(const pl_batch *b, const pl_batch_size *n, part parts[PARTS]) {
    const part all[PARTS] = {
        {b->rows, n->rows * sizeof *b->rows},
        {b->spans, n->spans * sizeof *b->spans},
        {b->pages, n->pages * sizeof *b->pages},
        {b->samplers, n->samplers * sizeof *b->samplers},
        {b->biases, n->biases * sizeof *b->biases},
        {b->targets, n->targets * sizeof *b->targets},
        {b->window_rows, b->window_rows ? n->rows * sizeof *b->rows : 0},
        {b->window_pages, b->window_pages ? n->pages * sizeof *b->pages : 0},
    };
    memcpy(parts, all, sizeof all);
}

void pl_step_pack(const pl_batch *batch, pl_buffer *out) {
    part parts[PARTS];
    list_parts(batch, &batch->header.count, parts);
    pl_buffer_append(out, &batch->header, sizeof batch->header);
    for (size_t i = 0; i < PARTS; i++)
        if (parts[i].bytes > 0) pl_buffer_append(out, parts[i].data, parts[i].bytes);
}

bool pl_step_unpack(const pl_settings *s, const void *data, size_t bytes, pl_batch *batch) {
    size_t at = sizeof batch->header;
    if (bytes < at) return false;
    memcpy(&batch->header, data, at);
    pl_batch_size limit = pl_batch_limit(s->max_rows, s->max_spans, s->max_model_len);
    part parts[PARTS], rooms[PARTS];
    list_parts(batch, &batch->header.count, parts);
    list_parts(batch, &limit, rooms);
    for (size_t i = 0; i < PARTS; at += parts[i++].bytes) {
        if (parts[i].bytes > PL_MIN(rooms[i].bytes, bytes - at)) return false;
        if (parts[i].bytes > 0) memcpy(parts[i].data, (const char *)data + at, parts[i].bytes);
    }
    return at == bytes;
}
