/* recurrent_work.h: what the kernels of `recur` pass to one another in scratch.work. It needs no CUDA header,
 * since the planner counts it. Every array is indexed by the step's rows, so short spans waste none of it. */
#pragma once

#include "common/base/arena.h"
#include "common/base/size.h"
#include "kernels/shape.h"

PL_BEGIN_C

#define PL_CUDA_CHUNK_ROWS 32    /* of a long span, which meet the state together */
#define PL_CUDA_STRIP_COLUMNS 16 /* of a head's values, which one warp takes through a span */

/* A token's record for one head: four floats, a row of P, and for the delta rule a row of T. */
PL_INLINE uint32_t pl_cuda_record_bytes(pl_recurrence rule) {
    return 16 + (rule == PL_DELTA_RULE ? 2 : 1) * PL_CUDA_CHUNK_ROWS * 2;
}

/* Offsets in bytes. The spans of one row have ended before the others begin, and so share their memory. */
typedef struct {
    size_t results;    /* [max_spans, heads, value_size] in fp32: the spans of one row, before the norm */
    size_t directions; /* [max_rows, channels] in float16: each query, key and value over its length */
    size_t lengths;    /* [max_rows, 2 * groups + heads] */
    size_t records;    /* [heads, max_rows] */
    size_t summaries;  /* [heads, max_rows] of four floats, of which a chunk has its first row's */
    size_t units;      /* [max_rows, strips]: what a strip's results count in, before the norm */
    size_t bytes;
} pl_cuda_recurrent_work;

static inline size_t pl_cuda_work_after(size_t offset, const pl_shape *device, size_t row_bytes) {
    return pl_round_up(pl_add(offset, pl_mul(device->max_rows, row_bytes)), PL_ARENA_ALIGN);
}

static inline pl_cuda_recurrent_work pl_cuda_lay_out_recurrent_work(const pl_shape *device,
                                                                    const pl_recurrent_shape *s) {
    size_t heads = s->heads, width = pl_recurrent_width(s);
    pl_cuda_recurrent_work w;
    w.results = w.directions = 0;
    w.lengths = pl_cuda_work_after(w.directions, device, pl_channels(s) * sizeof(uint16_t));
    w.records = pl_cuda_work_after(w.lengths, device, (2 * (size_t)s->groups + heads) * sizeof(float));
    w.summaries = pl_cuda_work_after(w.records, device, heads * pl_cuda_record_bytes(s->rule));
    w.units = pl_cuda_work_after(w.summaries, device, heads * 4 * sizeof(float));
    w.bytes = pl_cuda_work_after(w.units, device, width / PL_CUDA_STRIP_COLUMNS * sizeof(float));
    w.bytes = PL_MAX(w.bytes, pl_mul(device->max_spans, width * sizeof(float)));
    return w;
}

PL_END_C
