#include "kernels/check/rig.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/size.h"
#include "common/base/wait.h"

#define NAN_BYTE 0xFF /* in every type */
#define MAX_BORROWED 65536

static size_t room_for(const pl_shape *s) {
    const pl_largest_sizes most = pl_largest_sizes_of(s);
    size_t widths = (size_t)most.qkv_width + most.up_width + most.mlp_width + s->hidden;
    size_t floats = (widths + s->vocab_stride) * s->hidden * 2 + widths * s->max_rows * 4 +
                    (size_t)s->ranks * s->max_spans * s->vocab_stride * 2;
    return pl_round_up(floats * sizeof(float) + 24 * PL_MIB, PL_ARENA_ALIGN);
}

void rig_fail(rig *r, const char *format, ...) {
    pl_status st = {.code = PL_INTERNAL};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(st.text, sizeof st.text, format, arguments);
    va_end(arguments);
    r->setting->failure = st;
    longjmp(r->setting->escape, 1);
}

void rig_must(rig *r, bool succeeded, const pl_status *st) {
    if (succeeded) return;
    r->setting->failure = *st;
    longjmp(r->setting->escape, 1);
}

static void *zeroed(rig *r, size_t bytes) {
    pl_status st = {0};
    void *memory = calloc(PL_MAX(bytes, 1), 1);
    rig_must(r, memory || pl_fail_memory(&st), &st);
    return memory;
}

bool rig_open(rig *r, const pl_shape *shape, size_t extra_bytes) {
    const pl_sizes *sizes = pl_sizes_of(shape->device);
    const rig_team *team = r->setting->team;
    *r = (rig){.setting = r->setting,
               .shape = *shape,
               .rank = team ? team->rank : 0,
               .activation = pl_activation_dtype(shape),
               .scratch_bytes = pl_round_up(sizes->scratch_bytes(shape), PL_ARENA_ALIGN),
               .room_bytes = room_for(shape)};
    pl_device_config config = {.shape = *shape,
                               .rank = r->rank,
                               .ordinal = r->setting->ordinal,
                               .host_comm_memory =
                                   team ? team->fresh_comm_memory(sizes->comm_bytes(shape)) : NULL,
                               .patience_ns = 60 * PL_SECOND_NS,
                               .step_patience_ns = 60 * PL_SECOND_NS};
    pl_status st = {0};
    if (config.rank == 0) rig_must(r, op->make_comm_id(config.comm_id, shape->ranks, &st), &st);
    if (team) team->broadcast(config.comm_id, sizeof config.comm_id);
    pl_device_info info;
    r->device = op->open(&config, &info, &st);
    rig_must(r, r->device && op->warm(r->device, &st), &st);
    bool multiplies_bf16 = shape->dtype == PL_BF16 && strstr(info.name, "bf16");
    r->working = multiplies_bf16 ? PL_BF16 : r->activation;

    r->block = op->allocate(r->device, r->scratch_bytes + r->room_bytes + extra_bytes, &st);
    if (!r->block && extra_bytes > 0 && st.code == PL_NO_FIT) return false;
    rig_must(r, r->block && op->free_bytes(r->device, &r->free_bytes_at_start, &st), &st);
    r->room.used = r->room_bytes;
    r->borrowed = zeroed(r, MAX_BORROWED * sizeof(void *));
    return true;
}

void *rig_extra(const rig *r) {
    return r->block + r->scratch_bytes + r->room_bytes;
}

static void give_back(rig *r) {
    while (r->borrowed_count > 0) free(r->borrowed[--r->borrowed_count]);
    if (r->block) pl_arena_forget(r->block, r->scratch_bytes + r->room.used);
    r->gap_count = 0;
}

void rig_close(rig *r) {
    give_back(r);
    if (r->device) op->close(r->device);
    free(r->borrowed);
    *r = (rig){.setting = r->setting};
}

uint32_t rig_variants(const pl_shape *shape) {
    return PL_MAX(shape->attention_shapes, PL_MAX(shape->mlp_shapes, shape->experts_shapes));
}

static uint32_t list_index(uint32_t variant, uint32_t count) {
    return count > 0 ? PL_MIN(variant, count - 1) : 0;
}

void rig_begin_check(rig *r, uint32_t variant, uint64_t seed) {
    const pl_shape *s = &r->shape;
    r->attention = s->attention[list_index(variant, s->attention_shapes)];
    r->mlp = s->mlp[list_index(variant, s->mlp_shapes)];
    r->experts = s->experts[list_index(variant, s->experts_shapes)];
    rig_finish(r);
    give_back(r);
    op->fill(r->device, r->block, NAN_BYTE, r->scratch_bytes + r->room.used);
    rig_finish(r);
    op->bind(r->device, r->block);
    r->room = (pl_arena){.base = r->block + r->scratch_bytes, .size = r->room_bytes};
    r->random = (pl_random){.key = seed};

    pl_batch_size limit = pl_batch_limit(r->shape.max_rows, r->shape.max_spans, RIG_MAX_CONTEXT, 1);
    pl_batch_carve(&r->room, &limit, &r->batch);
    r->host = (pl_batch){.rows = {rig_host(r, limit.rows, sizeof(pl_row))},
                         .spans = rig_host(r, limit.spans, sizeof(pl_span)),
                         .pages = {rig_host(r, limit.pages, sizeof(uint32_t))},
                         .samplers = rig_host(r, limit.samplers, sizeof(pl_sampler)),
                         .biases = rig_host(r, limit.biases, sizeof(pl_bias)),
                         .targets = rig_host(r, limit.targets, sizeof(pl_target))};
}

void rig_end_check(rig *r) {
    rig_finish(r);
    pl_arena_forget(r->room.base, r->room.used);
    uint8_t *gaps = rig_host(r, r->gap_count, PL_ARENA_ALIGN);
    for (size_t i = 0; i < r->gap_count; i++)
        op->download(r->device, gaps + i * PL_ARENA_ALIGN, r->gaps[i], PL_ARENA_ALIGN);
    rig_finish(r);
    for (size_t i = 0; i < r->gap_count * PL_ARENA_ALIGN; i++)
        if (gaps[i] != NAN_BYTE)
            rig_fail(r, "buffer %zu was overrun, at byte %zu past its end", i / PL_ARENA_ALIGN,
                     i % PL_ARENA_ALIGN);
}

void *rig_host(rig *r, size_t count, size_t item_bytes) {
    PL_ASSERT(r->borrowed_count < MAX_BORROWED);
    void *memory = zeroed(r, count * item_bytes);
    return r->borrowed[r->borrowed_count++] = memory;
}

uint32_t rig_below(rig *r, uint32_t bound) {
    return pl_random_below(&r->random, bound);
}

uint32_t *rig_shuffled(rig *r, uint32_t count) {
    uint32_t *deck = rig_host(r, count, sizeof *deck);
    for (uint32_t i = 0; i < count; i++) {
        uint32_t other = rig_below(r, i + 1);
        deck[i] = deck[other];
        deck[other] = i;
    }
    return deck;
}

/* The sum of four uniform numbers is near enough. The rig's stream moves by one, whatever the count. */
float *rig_normal(rig *r, size_t count, double deviation, pl_dtype rounded_to) {
    float *values = rig_host(r, count, sizeof *values);
    uint64_t key = pl_random_next(&r->random);
    for (size_t i = 0; i < count; i++) {
        uint64_t bits = pl_random_at(key, i);
        uint64_t sum = (bits & 0xFFFF) + (bits >> 16 & 0xFFFF) + (bits >> 32 & 0xFFFF) + (bits >> 48);
        values[i] = ref_round(((double)sum / 0xFFFF - 2) * sqrt(3) * deviation, rounded_to);
    }
    return values;
}

float *rig_grid(rig *r, size_t count, uint32_t reach, float step) {
    float *values = rig_host(r, count, sizeof *values);
    pl_random own = {.key = pl_random_next(&r->random)};
    for (size_t i = 0; i < count; i++)
        values[i] = ((float)pl_random_below(&own, 2 * reach + 1) - (float)reach) * step;
    return values;
}

void rig_finish(rig *r) {
    pl_status st = {0};
    rig_must(r, op->finish(r->device, &st), &st);
}

void *rig_take(rig *r, size_t count, size_t item_bytes) {
    char *buffer = pl_take(&r->room, count, item_bytes);
    PL_ASSERT(r->gap_count < PL_COUNT(r->gaps));
    if (buffer) r->gaps[r->gap_count++] = buffer + count * item_bytes;
    return buffer;
}

void rig_upload(rig *r, void *to, const void *from, size_t bytes) {
    if (bytes == 0) return;
    op->upload(r->device, to, from, bytes);
    rig_finish(r);
}

void *rig_copy(rig *r, const void *from, size_t count, size_t item_bytes) {
    if (!from) return NULL;
    void *buffer = rig_take(r, count, item_bytes);
    rig_upload(r, buffer, from, count * item_bytes);
    return buffer;
}

void *rig_download(rig *r, const void *from, size_t count, size_t item_bytes) {
    void *copy = rig_host(r, count, item_bytes);
    if (count > 0) op->download(r->device, copy, from, count * item_bytes);
    rig_finish(r);
    return copy;
}

void rig_write(rig *r, void *to, pl_dtype dtype, const float *values, size_t count) {
    void *narrow = rig_host(r, count, pl_dtype_bytes(dtype));
    for (size_t i = 0; i < count; i++) pl_dtype_store(narrow, dtype, i, values[i]);
    rig_upload(r, to, narrow, count * pl_dtype_bytes(dtype));
}

float *rig_read(rig *r, const void *from, pl_dtype dtype, size_t count) {
    void *narrow = rig_download(r, from, count, pl_dtype_bytes(dtype));
    if (dtype == PL_F32) return narrow;
    float *values = rig_host(r, count, sizeof *values);
    for (size_t i = 0; i < count; i++) values[i] = pl_dtype_load(narrow, dtype, i);
    return values;
}

void *rig_take_rows(rig *r, size_t width) {
    return rig_take(r, r->shape.max_rows, width * pl_dtype_bytes(r->activation));
}

void rig_set_rows(rig *r, void *to, const float *values, size_t rows, size_t width) {
    if (width == 0) return;
    op->fill(r->device, to, NAN_BYTE, r->shape.max_rows * width * pl_dtype_bytes(r->activation));
    rig_write(r, to, r->activation, values, rows * width);
}

pl_matrix rig_zero_matrix(rig *r, uint32_t rows, uint32_t cols) {
    size_t bytes = pl_sizes_of(r->shape.device)->matrix_bytes(r->shape.dtype, rows, cols);
    pl_matrix matrix = {.data = rig_take(r, bytes, 1), .dtype = r->shape.dtype, .rows = rows, .cols = cols};
    if (matrix.data) op->fill(r->device, matrix.data, 0, bytes);
    return matrix;
}

pl_matrix rig_matrix(rig *r, const float *values, uint32_t rows, uint32_t cols) {
    pl_matrix matrix = rig_zero_matrix(r, (uint32_t)pl_round_up(rows, PL_MATRIX_UNIT), cols);
    pl_piece piece = {.host_data = values,
                      .dtype = PL_F32,
                      .row_stride = cols,
                      .col_stride = 1,
                      .rows = rows,
                      .cols = cols,
                      .row_step = 1};
    if (matrix.data) op->place_matrix(r->device, &matrix, &piece);
    rig_finish(r);
    return matrix;
}

pl_linear rig_linear(rig *r, const float *values, const float *bias, uint32_t rows, uint32_t cols) {
    pl_linear linear = {rig_matrix(r, values, rows, cols), NULL};
    if (!bias) return linear;
    float *padded = rig_host(r, linear.matrix.rows, sizeof *padded);
    memcpy(padded, bias, rows * sizeof *padded);
    linear.bias = rig_copy(r, padded, linear.matrix.rows, sizeof *padded);
    return linear;
}

size_t rig_page_bytes(const rig *r) {
    return pl_sizes_of(r->shape.device)->page_bytes(r->shape.kv_dtype, &r->attention);
}

pl_kv rig_kv(rig *r, uint32_t pages) {
    return (pl_kv){.pages = rig_take(r, pages, rig_page_bytes(r)), .page_count = pages, .pool = PL_MAIN_POOL};
}

void rig_new_step(rig *r) {
    r->host.header = (pl_batch_header){0};
}

void rig_add_span(rig *r, uint32_t first_position, uint32_t rows, const uint32_t *pages) {
    pl_batch *b = &r->host;
    pl_batch_size *count = &b->header.count;
    PL_ASSERT(count->spans < r->shape.max_spans && count->rows + rows <= r->shape.max_rows);
    PL_ASSERT(rows > 1 || count->rows == count->spans);
    b->spans[count->spans++] = (pl_span){.first_row = count->rows,
                                         .row_count = rows,
                                         .first_position = first_position,
                                         .first_page = count->pages};
    for (uint32_t position = first_position; position < first_position + rows; position++)
        b->rows[PL_MAIN_POOL][count->rows++] =
            (pl_row){.position = position, .page = pages ? pages[position / PL_PAGE_TOKENS] : 0};
    for (size_t i = 0; pages && i < pl_ceil_div(first_position + rows, PL_PAGE_TOKENS); i++)
        b->pages[PL_MAIN_POOL][count->pages++] = pages[i];
}

pl_sampler *rig_add_sampler(rig *r, uint32_t span) {
    pl_sampler *sampler = &r->host.samplers[r->host.header.count.samplers++];
    uint32_t last_row = r->host.spans[span].first_row + r->host.spans[span].row_count - 1;
    *sampler =
        (pl_sampler){.row = last_row, .span = span, .top_p = 1, .repetition_penalty = 1, .logprobs = -1};
    return sampler;
}

const pl_batch *rig_send_step(rig *r) {
    pl_batch *b = &r->batch;
    pl_batch_summarise(&r->host);
    b->header = r->host.header;
    const pl_batch_arrays from = pl_batch_list(&r->host, &b->header.count, PL_BATCH_INPUTS);
    const pl_batch_arrays to = pl_batch_list(b, &b->header.count, PL_BATCH_INPUTS);
    for (uint32_t i = 0; i < to.count; i++)
        if (to.of[i].bytes > 0) op->upload(r->device, to.of[i].data, from.of[i].data, to.of[i].bytes);
    rig_finish(r);
    return b;
}

const pl_batch *rig_prompt(rig *r, uint32_t rows) {
    rig_new_step(r);
    rig_add_span(r, 0, rows, NULL);
    return rig_send_step(r);
}

size_t rig_row_counts(rig *r, uint32_t counts[RIG_ROW_COUNTS]) {
    static const uint32_t edges[] = {2, 3, 4, 5, 6, 7, 8, 9, 12, 13, 15, 16, 17, 25, 32, 33, 64, 65, 129};
    size_t count = 0;
    counts[count++] = 1;
    for (size_t i = 0; i < PL_COUNT(edges) && edges[i] < r->shape.max_rows; i++)
        if (rig_below(r, r->setting->thorough ? 2 : 6) == 0 ||
            (edges[i] > 8 && __builtin_popcount(edges[i] - 1) == 1))
            counts[count++] = edges[i];
    counts[count++] = r->shape.max_rows;
    return count;
}

void rig_expect(rig *r, const char *what, const float *got, const estimate *wanted, size_t rows,
                size_t width) {
    size_t wrong = 0, first = 0;
    for (size_t i = rows * width; i-- > 0;) {
        if (fabs(got[i] - wanted[i].value) <= wanted[i].slack) continue;
        wrong++;
        first = i;
    }
    if (wrong > 0)
        rig_fail(r, "%s[%zu][%zu] is %.9g, not %.9g +- %.3g; %zu of %zu x %zu are wrong", what, first / width,
                 first % width, got[first], wanted[first].value, wanted[first].slack, wrong, rows, width);
}

void rig_expect_same(rig *r, const char *what, const float *got, const float *wanted, size_t rows,
                     size_t width) {
    for (size_t i = 0; i < rows * width; i++)
        if (got[i] != wanted[i])
            rig_fail(r, "%s[%zu][%zu] is %.9g, not exactly %.9g", what, i / width, i % width, got[i],
                     wanted[i]);
}

void rig_expect_number(rig *r, const char *what, int64_t got, int64_t wanted) {
    if (got != wanted) rig_fail(r, "%s is %" PRId64 ", not %" PRId64, what, got, wanted);
}

void rig_expect_bytes(rig *r, const char *what, const void *got, const void *wanted, size_t bytes) {
    if (memcmp(got, wanted, bytes) != 0) rig_fail(r, "some bytes of %s are wrong", what);
}

void rig_expect_on_all_ranks(rig *r, const char *what, const void *data, size_t bytes) {
    const rig_team *team = r->setting->team;
    if (team && !team->agrees(data, bytes)) rig_fail(r, "its %s differs from rank 0's", what);
}
