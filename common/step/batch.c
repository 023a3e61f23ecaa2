/* batch.c: the table of a step's arrays. Their limits, their places in memory, and every copy of them between
 * hosts and devices follow from it, so a new array is a row here and its two fields in batch.h. */
#include "common/step/batch.h"

#include <stddef.h>
#include <string.h>

#include "common/base/size.h"

typedef struct {
    size_t pointer_offset; /* in pl_batch */
    size_t item_bytes;
    size_t count_offset; /* in pl_batch_size */
    bool for_each_pool;
    bool is_result; /* it is as long as the array of questions that it answers */
    /* The limit is the sum of so many items once, for each row, for each span, and for each page that a span
     * of the longest context has. */
    uint32_t once, per_row, per_span, per_page;
} array_row;

#define ARRAY(name, type, count)                                                                             \
    .pointer_offset = offsetof(pl_batch, name), .item_bytes = sizeof(type),                                  \
    .count_offset = offsetof(pl_batch_size, count)

static const array_row table[] = {
    {ARRAY(rows, pl_row, rows), .for_each_pool = true, .per_row = 1},
    {ARRAY(spans, pl_span, spans), .per_span = 1},
    {ARRAY(pages, uint32_t, pages), .for_each_pool = true, .per_page = 1},
    {ARRAY(samplers, pl_sampler, samplers), .per_span = 1},
    {ARRAY(biases, pl_bias, biases), .once = PL_MAX_BIASES, .per_span = 64},
    {ARRAY(targets, pl_target, targets), .per_row = 1},
    {ARRAY(sampled, pl_score, samplers), .is_result = true},
    {ARRAY(scored, pl_score, targets), .is_result = true},
};

#define FOR_EACH_ROW(row) for (const array_row *(row) = table; (row) < table + PL_COUNT(table); (row)++)

static uint32_t count_of(const pl_batch_size *size, const array_row *row) {
    return *(const uint32_t *)((const char *)size + row->count_offset);
}

static uint32_t copies_of(const pl_batch_size *size, const array_row *row) {
    return row->for_each_pool ? PL_MIN(size->pools, (uint32_t)PL_MAX_POOLS) : 1;
}

/* The pointers differ in type, so they are read and written as bytes. */
static size_t pointer_offset(const array_row *row, uint32_t pool) {
    return row->pointer_offset + pool * sizeof(void *);
}

pl_batch_size pl_batch_limit(uint32_t max_rows, uint32_t max_spans, uint32_t max_context, uint32_t pools) {
    size_t pages = pl_mul(max_spans, pl_ceil_div(max_context, PL_PAGE_TOKENS));
    pl_batch_size limit = {.pools = pools};
    FOR_EACH_ROW(row) {
        if (row->is_result) continue;
        size_t items = pl_add(pl_add(row->once, pl_mul(row->per_row, max_rows)),
                              pl_add(pl_mul(row->per_span, max_spans), pl_mul(row->per_page, pages)));
        *(uint32_t *)((char *)&limit + row->count_offset) = (uint32_t)PL_MIN(items, UINT32_MAX);
    }
    return limit;
}

void pl_batch_carve(pl_arena *a, const pl_batch_size *limit, pl_batch *b) {
    *b = (pl_batch){0};
    FOR_EACH_ROW(row) {
        for (uint32_t pool = 0; pool < copies_of(limit, row); pool++) {
            void *data = pl_take(a, count_of(limit, row), row->item_bytes);
            memcpy((char *)b + pointer_offset(row, pool), (const void *)&data, sizeof data);
        }
    }
}

pl_batch_arrays pl_batch_list(const pl_batch *b, const pl_batch_size *size, pl_batch_part part) {
    _Static_assert(PL_COUNT(table) * PL_MAX_POOLS <= PL_MAX_BATCH_ARRAYS,
                   "the list has room for every array");
    pl_batch_arrays list = {0};
    FOR_EACH_ROW(row) {
        if (row->is_result != (part == PL_BATCH_RESULTS)) continue;
        for (uint32_t pool = 0; pool < copies_of(size, row); pool++, list.count++) {
            memcpy((void *)&list.of[list.count].data, (const char *)b + pointer_offset(row, pool),
                   sizeof(void *));
            list.of[list.count].bytes = count_of(size, row) * row->item_bytes;
        }
    }
    return list;
}

bool pl_batch_is_within(const pl_batch_size *size, const pl_batch_size *limit) {
    FOR_EACH_ROW(row) {
        if (count_of(size, row) > count_of(limit, row)) return false;
    }
    return size->pools == limit->pools;
}

static pl_sampling_need need_of(const pl_sampler *s) {
    bool draws = s->temperature != 0;
    if (s->logprobs >= 0 || (draws && (s->top_k != 0 || s->top_p < 1))) return PL_SAMPLES_WHOLE_ROWS;
    return draws ? PL_SAMPLES_DRAWS : PL_SAMPLES_GREEDILY;
}

void pl_batch_summarise(pl_batch *b) {
    pl_batch_header h = {.count = b->header.count};
    for (h.count.pools = 1; h.count.pools < PL_MAX_POOLS && b->rows[h.count.pools];) h.count.pools++;
    for (uint32_t i = 0; i < h.count.spans; i++) {
        const pl_span *span = &b->spans[i];
        h.single_spans += span->row_count == 1;
        h.longest_span = PL_MAX(h.longest_span, span->row_count);
        h.longest_context = PL_MAX(h.longest_context, span->first_position + span->row_count);
    }
    h.reads_inner_rows = h.count.targets > 0;
    for (uint32_t i = 0; i < h.count.samplers; i++) {
        const pl_span *span = &b->spans[b->samplers[i].span];
        h.reads_inner_rows |= b->samplers[i].row != span->first_row + span->row_count - 1;
        h.sampling = PL_MAX(h.sampling, (uint32_t)need_of(&b->samplers[i]));
        h.masks += b->samplers[i].mask != 0;
    }
    b->header = h;
}
