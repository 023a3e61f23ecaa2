/* attention.c: causal attention over paged K and V, read in place in any type.
 * Work:  a thread takes one KV head and all the queries that read it in a few consecutive rows. Scores and
 *        weighted values are both the tile kernel's products, since pages are panels.
 * Bytes: K and V once for each such piece, which is once in decode.
 * Order: a context is cut into segments at fixed positions. Each has a softmax of its own, and they are
 *        merged first to last. A segment's result depends on nothing before it, so threads can share out
 *        one long context and still give the bits that one thread would. A window leaves out the
 *        pages behind it, whose weights would be zeros in every sum. A sink joins after the last merge. */
#include <math.h>
#include <string.h>

#include "common/base/size.h"
#include "kernels/cpu/device.h"
#include "kernels/cpu/panels.h"
#include "kernels/cpu/product.h"

#define SEGMENT_PAGES (PL_SEGMENT_TOKENS / PL_PAGE_TOKENS)
#define PIECES_PER_THREAD 4

typedef struct {
    const pl_device *d;
    const pl_attend_args *args;
    pl_page_layout page;
    pl_attention_buffers buffers;
    const pl_attention_piece *pieces;
    uint32_t count;
} attend_job;

/* One thread's work on one piece and KV head. Query q is head q % heads_per_kv of row q / heads_per_kv. */
typedef struct {
    const pl_device *d;
    const pl_attend_args *args;
    const pl_page_layout *page;
    const pl_attention_buffers *buffers;
    pl_attention_piece piece;
    uint32_t kv_head, heads_per_kv, queries, tile_rows;
    uint32_t context; /* tokens that the last row sees */
    const char *head; /* its part of page 0 */
    char *scratch;
    const pl_attention_piece *next; /* that this thread will probably take, and its KV head */
    uint32_t next_kv_head;
    size_t chunk_bytes;
} pass;

/* The offsets of a segment's pages from page 0, without those that are behind every row's window. */
typedef struct {
    uint32_t first_position, tokens, pages;
    size_t keys[SEGMENT_PAGES], values[SEGMENT_PAGES], next_keys[SEGMENT_PAGES];
    _Alignas(64) float scales[2][PL_SEGMENT_TOKENS]; /* in 8 bits only: the keys', then the values' */
} segment;

static pl_softmax *softmax_of(const pl_attention_shape *s, float *partial) {
    return (pl_softmax *)(partial + pl_value_stride(s));
}

static void merge(const attend_job *j, float *running, float *next, bool first) {
    const pl_attention_shape *s = &j->args->shape;
    if (first) {
        memcpy(running, next, pl_value_stride(s) * sizeof *next + sizeof(pl_softmax));
        return;
    }
    pl_softmax *a = softmax_of(s, running);
    pl_softmax b = *softmax_of(s, next);
    bool grows = b.largest > a->largest;
    float shrink = expf(-fabsf(a->largest - b.largest));
    float a_share = grows ? shrink : 1;
    float b_share = grows ? 1 : shrink;
    j->d->simd->blend(running, running, a_share, next, b_share, pl_value_stride(s));
    *a = (pl_softmax){grows ? b.largest : a->largest, a->total * a_share + b.total * b_share};
}

/* `index` is the query's in [rows * heads]. Returns its result. */
static const float *conclude(const attend_job *j, size_t index, float *partial) {
    const pl_attend_args *a = j->args;
    size_t size = pl_value_stride(&a->shape);
    float *out = (float *)a->out + index * size;
    pl_softmax whole = *softmax_of(&a->shape, partial);
    if (a->sinks) whole.total += expf(a->sinks[index % a->shape.heads] - whole.largest);
    j->d->simd->blend(out, partial, 1 / whole.total, partial, 0, size);
    if (a->gates) j->d->simd->gate(out, (const float *)a->gates + index * size, size);
    return out;
}

static size_t query_index(const pass *p, size_t query) {
    return (p->piece.first_row + query / p->heads_per_kv) * p->args->shape.heads +
           (size_t)p->kv_head * p->heads_per_kv + query % p->heads_per_kv;
}

static float *packed_query(const pass *p, size_t query) {
    return (float *)(p->scratch + p->buffers->queries) + query * p->args->shape.head_stride;
}

/* Item i of a job is piece i % count, for KV head i / count. `piece` is that piece, or one of its rows. */
static pass begin_pass(const attend_job *j, pl_attention_piece piece, uint32_t item, uint32_t thread) {
    const pl_device *d = j->d;
    pl_dtype dtype = d->shape.kv_dtype;
    pass p = {.d = d,
              .args = j->args,
              .page = &j->page,
              .buffers = &j->buffers,
              .piece = piece,
              .kv_head = item / j->count,
              .heads_per_kv = pl_heads_per_kv_head(&j->args->shape)};
    p.next = &j->pieces[(item + 1) % j->count];
    p.next_kv_head = (item + 1) / j->count;
    p.queries = piece.rows * p.heads_per_kv;
    p.tile_rows = pl_even_part(p.queries, d->simd->tile_rows);
    p.context = piece.first_position + piece.rows;
    p.head = (const char *)j->args->kv.pages + p.kv_head * j->page.head_bytes;
    p.scratch = pl_thread_scratch(d, thread);
    p.chunk_bytes = pl_chunk_bytes(dtype);
    for (uint32_t first = 0; first < p.queries; first += p.tile_rows) {
        uint32_t rows = PL_MIN(p.tile_rows, p.queries - first);
        for (uint32_t r = 0; r < rows; r++)
            d->simd->pack(packed_query(&p, first), dtype, rows, r,
                          (const float *)j->args->query +
                              query_index(&p, first + r) * j->args->shape.head_stride,
                          j->args->shape.head_stride);
    }
    return p;
}

static void gather_scales(const pass *p, segment *s) {
    for (size_t kind = 0; kind < 2; kind++) {
        const size_t bytes = PL_PAGE_TOKENS * sizeof(float);
        for (size_t i = 0; i < s->pages; i++)
            memcpy(&s->scales[kind][i * PL_PAGE_TOKENS],
                   p->head + s->keys[i] + p->page->scales_offset + kind * bytes, bytes);
        for (uint32_t i = s->tokens; i < s->pages * PL_PAGE_TOKENS; i++) s->scales[kind][i] = 0;
    }
}

/* A weight of zero would not hide a NaN in a slot that is not written yet, so those are read as zeros. */
static void hide_unwritten_values(const pass *p, segment *s, uint32_t written) {
    size_t *last = &s->values[s->pages - 1];
    char *copy = p->scratch + p->buffers->last_page;
    for (size_t offset = 0; offset < p->page->scales_offset - p->page->values_offset;
         offset += p->chunk_bytes)
        pl_chunk_copy_start(copy + offset, p->head + *last + offset, p->d->shape.kv_dtype, written);
    *last = (uintptr_t)copy - (uintptr_t)p->head;
}

/* The first page of a segment that any of the piece's rows sees. */
static uint32_t first_page_seen(const pass *p, const pl_attention_piece *piece, uint32_t index) {
    return PL_MAX(index * SEGMENT_PAGES,
                  pl_window_start(piece->first_position, p->args->window) / PL_PAGE_TOKENS);
}

/* Finds the keys to prefetch, which are the next piece's once this one's last segment has begun. */
static void look_ahead(const pass *p, uint32_t index, segment *s) {
    bool last = s->first_position + s->tokens == p->context;
    const pl_attention_piece *piece = last ? p->next : &p->piece;
    size_t head_shift = last ? ((size_t)p->next_kv_head - p->kv_head) * p->page->head_bytes : 0;
    uint32_t first_page = first_page_seen(p, piece, last ? piece->segment : index + 1);
    uint32_t last_page = (piece->first_position + piece->rows - 1) / PL_PAGE_TOKENS;
    for (uint32_t i = 0; i < s->pages; i++)
        s->next_keys[i] = piece->pages[PL_MIN(first_page + i, last_page)] * p->page->page_bytes + head_shift;
}

static void find_segment(const pass *p, uint32_t index, segment *s) {
    const pl_page_layout *page = p->page;
    uint32_t first_page = first_page_seen(p, &p->piece, index);
    s->first_position = first_page * PL_PAGE_TOKENS;
    s->tokens = (uint32_t)PL_MIN((index + 1) * (size_t)PL_SEGMENT_TOKENS, p->context) - s->first_position;
    s->pages = (uint32_t)pl_ceil_div(s->tokens, PL_PAGE_TOKENS);
    PL_ASSERT(s->pages > 0 && s->pages <= SEGMENT_PAGES);
    for (uint32_t i = 0; i < s->pages; i++) {
        s->keys[i] = p->piece.pages[first_page + i] * page->page_bytes;
        s->values[i] = s->keys[i] + page->values_offset;
    }
    look_ahead(p, index, s);
    if (pl_is_8_bit(p->d->shape.kv_dtype)) {
        gather_scales(p, s);
    } else if (s->tokens % PL_PAGE_TOKENS != 0) {
        hide_unwritten_values(p, s, s->tokens % PL_PAGE_TOKENS);
    }
}

static uint32_t first_segment(const pl_attend_args *a, uint32_t position) {
    return pl_window_start(position, a->window) / PL_SEGMENT_TOKENS;
}

static uint32_t hidden_tokens(const pass *p, const segment *s, uint32_t query) {
    return (uint32_t)pl_sub(
        pl_window_start(p->piece.first_position + query / p->heads_per_kv, p->args->window),
        s->first_position);
}

static uint32_t visible_tokens(const pass *p, const segment *s, uint32_t query) {
    size_t seen = (size_t)p->piece.first_position + query / p->heads_per_kv + 1;
    return (uint32_t)PL_MIN(s->tokens, pl_sub(seen, s->first_position));
}

/* Only a segment's first tile prefetches. */
static size_t ahead_bytes(const pass *p, uint32_t first_query) {
    return first_query == 0 ? p->chunk_bytes : 0;
}

/* Prefetches the values meanwhile. */
static void score_keys(const pass *p, const segment *s, pl_tile_kernel kernel, uint32_t first_query,
                       uint32_t pages) {
    pl_tile t = {.in = packed_query(p, first_query),
                 .weights.chunk_bytes = p->chunk_bytes,
                 .ahead.chunk_bytes = ahead_bytes(p, first_query),
                 .chunks = p->args->shape.head_stride / PL_CHUNK,
                 .sums_stride = PL_SEGMENT_TOKENS};
    for (uint32_t first = 0; first < pages; first += kernel.panels) {
        t.panels = PL_MIN(kernel.panels, pages - first);
        t.sums = (float *)(p->scratch + p->buffers->scores) + (size_t)first * PL_PAGE_TOKENS;
        for (uint32_t i = 0; i < kernel.panels; i++) {
            uint32_t page = PL_MIN(first + i, pages - 1);
            t.weights.panels[i] = (uintptr_t)p->head + s->keys[page];
            t.ahead.panels[i] = (uintptr_t)p->head + s->values[page];
        }
        kernel.run(&t);
    }
}

/* Prefetches the next segment's keys meanwhile. */
static void sum_values(const pass *p, const segment *s, pl_tile_kernel kernel, uint32_t first_query,
                       uint32_t pages, float *partials) {
    pl_tile t = {.in = p->scratch + p->buffers->weights,
                 .weights.offsets = s->values,
                 .ahead = {.chunk_bytes = ahead_bytes(p, first_query), .offsets = s->next_keys},
                 .chunks = pages,
                 .sums_stride = pl_partial_floats(&p->args->shape)};
    for (uint32_t first = 0, panels = pl_value_stride(&p->args->shape) / PL_PANEL; first < panels;
         first += kernel.panels) {
        t.panels = PL_MIN(kernel.panels, panels - first);
        t.sums = partials + (size_t)first * PL_PANEL;
        for (uint32_t i = 0; i < kernel.panels; i++) {
            t.weights.panels[i] = (uintptr_t)p->head + PL_MIN(first + i, panels - 1) * p->chunk_bytes;
            t.ahead.panels[i] = t.weights.panels[i];
        }
        kernel.run(&t);
    }
}

/* Gives a partial for each of a tile's queries. It is garbage for a query that sees none of the segment. */
static void attend_tile(const pass *p, const segment *s, uint32_t first_query, uint32_t rows,
                        float *partials) {
    const pl_device *d = p->d;
    pl_dtype dtype = d->shape.kv_dtype;
    pl_tile_kernel kernel = d->simd->tile_kernel(dtype, rows);
    uint32_t pages = (uint32_t)pl_ceil_div(visible_tokens(p, s, first_query + rows - 1), PL_PAGE_TOKENS);
    if (pages == 0) return;
    PL_ASSERT(pages <= s->pages);
    size_t padded = (size_t)pages * PL_PAGE_TOKENS;
    score_keys(p, s, kernel, first_query, pages);
    for (uint32_t r = 0; r < rows; r++) {
        float *scores = (float *)(p->scratch + p->buffers->scores) + (size_t)r * PL_SEGMENT_TOKENS;
        if (pl_is_8_bit(dtype)) d->simd->multiply(scores, scores, s->scales[0], padded);
        if (p->args->cap > 0) d->simd->cap(scores, p->args->cap / p->args->scale, padded);
        for (size_t i = PL_MIN(hidden_tokens(p, s, first_query + r), padded); i-- > 0;) scores[i] = -INFINITY;
        *softmax_of(&p->args->shape, partials + r * pl_partial_floats(&p->args->shape)) =
            d->simd->weigh(scores, p->args->scale, visible_tokens(p, s, first_query + r), padded);
        if (pl_is_8_bit(dtype)) d->simd->multiply(scores, scores, s->scales[1], padded);
        d->simd->pack(p->scratch + p->buffers->weights, dtype, rows, r, scores, padded);
    }
    sum_values(p, s, kernel, first_query, pages, partials);
}

/* Returns whether the results are free of NaN. */
static bool attend_piece(const attend_job *j, pl_attention_piece piece, uint32_t item, uint32_t thread) {
    const pl_device *d = j->d;
    size_t stride = pl_partial_floats(&j->args->shape);
    pass p = begin_pass(j, piece, item, thread);
    float *running = (float *)(p.scratch + j->buffers.running);
    float *fresh = (float *)(p.scratch + j->buffers.fresh);
    for (uint32_t index = piece.segment; index * (size_t)PL_SEGMENT_TOKENS < p.context; index++) {
        segment s;
        find_segment(&p, index, &s);
        for (uint32_t first = 0; first < p.queries; first += p.tile_rows) {
            uint32_t rows = PL_MIN(p.tile_rows, p.queries - first);
            attend_tile(&p, &s, first, rows, index == piece.segment ? running + first * stride : fresh);
            for (uint32_t r = 0; r < rows && index > piece.segment; r++) {
                uint32_t start = first_segment(j->args, piece.first_position + (first + r) / p.heads_per_kv);
                if (index >= start && visible_tokens(&p, &s, first + r) > 0)
                    merge(j, running + (first + r) * stride, fresh + r * stride, index == start);
            }
        }
    }
    bool finite = true;
    for (uint32_t query = 0; query < p.queries; query++) {
        const float *out = conclude(j, query_index(&p, query), running + query * stride);
        finite =
            finite && (piece.rows == 1 || !isnan(d->simd->largest(out, pl_value_stride(&j->args->shape))));
    }
    return finite;
}

static void attend_whole(const void *job, uint32_t item, uint32_t thread) {
    const attend_job *j = job;
    pl_attention_piece piece = j->pieces[item % j->count];
    if (attend_piece(j, piece, item, thread)) return;
    /* A later row's NaN may have reached earlier rows through a weight of zero. So each row runs again alone,
     * where it never reads a later one. */
    for (uint32_t r = 0; r < piece.rows; r++) {
        pl_attention_piece row = {.pages = piece.pages,
                                  .first_row = piece.first_row + r,
                                  .rows = 1,
                                  .first_position = piece.first_position + r,
                                  .segment = first_segment(j->args, piece.first_position + r)};
        attend_piece(j, row, item, thread);
    }
}

static float *wave_partial(const attend_job *j, size_t piece, size_t head) {
    return j->d->scratch.wave + (piece * j->args->shape.heads + head) * pl_partial_floats(&j->args->shape);
}

static void attend_segment(const void *job, uint32_t item, uint32_t thread) {
    const attend_job *j = job;
    pass p = begin_pass(j, j->pieces[item % j->count], item, thread);
    segment s;
    find_segment(&p, p.piece.segment, &s);
    for (uint32_t first = 0; first < p.queries; first += p.tile_rows)
        attend_tile(&p, &s, first, PL_MIN(p.tile_rows, p.queries - first),
                    wave_partial(j, item % j->count, p.kv_head * p.heads_per_kv + first));
}

static void merge_segments(const void *job, uint32_t head, uint32_t thread) {
    (void)thread;
    const attend_job *j = job;
    float *running = wave_partial(j, PL_WAVE_SEGMENTS, head);
    for (uint32_t i = 0; i < j->count; i++) {
        const pl_attention_piece *piece = &j->pieces[i];
        merge(j, running, wave_partial(j, i, head),
              piece->segment == first_segment(j->args, piece->first_position));
        if (piece->segment == piece->first_position / PL_SEGMENT_TOKENS)
            conclude(j, (size_t)piece->first_row * j->args->shape.heads + head, running);
    }
}

static void run_wave(attend_job *wave) {
    if (wave->count == 0) return;
    const pl_device *d = wave->d;
    pl_thread_pool_run(d->pool, wave->count * wave->args->shape.kv_heads, attend_segment, wave);
    pl_thread_pool_run(d->pool, wave->args->shape.heads, merge_segments, wave);
    wave->count = 0;
}

static size_t context_of(const pl_attend_args *a, const pl_span *s) {
    return (size_t)s->first_position + s->row_count - pl_window_start(s->first_position, a->window);
}

/* The most pairs of a row and a token that one piece should hold, for the threads to finish together. */
static size_t fair_share(const pl_device *d, const pl_batch *b, const pl_attend_args *a) {
    if (d->shape.threads == 1) return SIZE_MAX;
    size_t pairs = 0;
    for (const pl_span *s = b->spans; s < b->spans + b->header.count.spans; s++)
        pairs += (size_t)s->row_count * context_of(a, s);
    return pairs * a->shape.kv_heads / ((size_t)PIECES_PER_THREAD * d->shape.threads);
}

void pl_cpu_attend(pl_device *d, const pl_batch *b, const pl_attend_args *a) {
    uint32_t heads_per_kv = pl_heads_per_kv_head(&a->shape);
    if (heads_per_kv == 0) return;
    pl_attention_piece segments[PL_WAVE_SEGMENTS];
    attend_job whole = {.d = d,
                        .args = a,
                        .page = pl_page_layout_of(d->shape.kv_dtype, &a->shape),
                        .buffers = pl_attention_buffers_of(&a->shape),
                        .pieces = d->scratch.pieces};
    attend_job wave = whole;
    wave.pieces = segments;
    size_t share = fair_share(d, b, a);
    size_t roomy = PL_ATTENTION_QUERIES / heads_per_kv;
    for (const pl_span *s = b->spans; s < b->spans + b->header.count.spans; s++) {
        size_t context = context_of(a, s);
        uint32_t most_rows = (uint32_t)PL_MAX(1, PL_MIN(roomy, share / context));
        for (uint32_t r = 0; r < s->row_count; r += most_rows) {
            pl_attention_piece piece = {.pages = b->pages[a->kv.pool] + s->first_page,
                                        .first_row = s->first_row + r,
                                        .rows = PL_MIN(most_rows, s->row_count - r),
                                        .first_position = s->first_position + r,
                                        .segment = first_segment(a, s->first_position + r)};
            if (context <= share || piece.first_position / PL_SEGMENT_TOKENS == piece.segment) {
                d->scratch.pieces[whole.count++] = piece;
                continue;
            }
            for (; piece.segment <= piece.first_position / PL_SEGMENT_TOKENS; piece.segment++) {
                segments[wave.count++] = piece;
                if (wave.count == PL_WAVE_SEGMENTS) run_wave(&wave);
            }
        }
    }
    run_wave(&wave);
    pl_thread_pool_run(d->pool, whole.count * a->shape.kv_heads, attend_whole, &whole);
}
