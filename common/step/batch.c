#include "common/step/batch.h"

#include "common/base/size.h"

pl_batch_size pl_batch_limit(uint32_t max_rows, uint32_t max_spans, uint32_t max_context) {
    size_t pages = pl_mul(max_spans, pl_ceil_div(max_context, PL_PAGE_TOKENS));
    return (pl_batch_size){.rows = max_rows,
                           .spans = max_spans,
                           .pages = (uint32_t)PL_MIN(pages, UINT32_MAX),
                           .samplers = max_spans,
                           .biases = PL_MAX_BIASES + 64 * max_spans,
                           .targets = max_rows};
}

void pl_batch_carve(pl_arena *a, const pl_batch_size *limit, pl_batch *b) {
    b->rows = pl_take(a, limit->rows, sizeof *b->rows);
    b->spans = pl_take(a, limit->spans, sizeof *b->spans);
    b->pages = pl_take(a, limit->pages, sizeof *b->pages);
    b->samplers = pl_take(a, limit->samplers, sizeof *b->samplers);
    b->biases = pl_take(a, limit->biases, sizeof *b->biases);
    b->targets = pl_take(a, limit->targets, sizeof *b->targets);
    b->sampled = pl_take(a, limit->samplers, sizeof *b->sampled);
    b->scored = pl_take(a, limit->targets, sizeof *b->scored);
}

void pl_batch_carve_windows(pl_arena *a, const pl_batch_size *limit, pl_batch *b) {
    b->window_rows = pl_take(a, limit->rows, sizeof *b->window_rows);
    b->window_pages = pl_take(a, limit->pages, sizeof *b->window_pages);
}

void pl_batch_summarise(pl_batch *b) {
    pl_batch_header h = {.count = b->header.count};
    for (uint32_t i = 0; i < h.count.spans; i++) {
        const pl_span *span = &b->spans[i];
        h.single_spans += span->row_count == 1;
        h.longest_span = PL_MAX(h.longest_span, span->row_count);
        h.longest_context = PL_MAX(h.longest_context, span->first_position + span->row_count);
    }
    b->header = h;
}
