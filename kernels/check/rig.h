/* rig.h: one open device, and what a check needs to feed it and read it. A check sees numbers as floats on
 * the host. All that it takes, there or on the device, lasts until it ends. Device memory starts as NaN, and
 * the gap after each buffer is checked at the end, so that an overrun shows without a sanitizer too.
 *     float *x = rig_normal(r, n, 1, r->working);
 *     rig_set_rows(r, in, x, rows, width);
 *     op->project(r->device, rig_prompt(r, rows), ...);
 *     rig_expect(r, "out", rig_read(r, out, r->activation, n), wanted, rows, width); */
#pragma once

#include <setjmp.h>
#include <string.h>

#include "common/base/random.h"
#include "kernels/check/reference.h"
#include "kernels/ops.h"

#define RIG_MAX_CONTEXT 8192

static const pl_ops *const op = &pl_backend;

/* How the processes of several ranks meet. Every rank makes the same calls. */
typedef struct {
    uint32_t rank;
    void (*broadcast)(void *data, size_t bytes); /* from rank 0 */
    bool (*agrees)(const void *data, size_t bytes);
    void *(*fresh_comm_memory)(size_t bytes); /* shared and zeroed; the one before must be out of use */
} rig_team;

/* What outlasts the opening and closing of a rig. */
typedef struct {
    const rig_team *team; /* NULL for one rank */
    uint32_t ordinal;
    bool thorough;            /* there is time for many more inputs */
    const pl_coding *codings; /* those to check, ended by a dense one; NULL for some of every kind */
    jmp_buf escape;           /* where a failure jumps to */
    pl_status failure;        /* its cause */
} rig_setting;

typedef struct {
    rig_setting *setting;
    pl_shape shape; /* of this rank */
    /* The shapes that the check at hand gives to operations, from those that `shape` lists. */
    pl_attention_shape attention;
    pl_mlp_shape mlp;
    pl_experts_shape experts;
    uint32_t rank;
    pl_device *device;
    pl_dtype activation;
    pl_dtype working; /* what the back end may round its inputs and intermediate results to */
    pl_random random; /* the same on every rank, as long as they draw alike */
    pl_batch host, batch;

    /* The rig's own. */
    char *block;
    size_t scratch_bytes, room_bytes, free_bytes_at_start;
    pl_arena room;
    void **borrowed;
    size_t borrowed_count;
    char *gaps[512];
    size_t gap_count;
} rig;

/* `extra_bytes` follow the room for buffers in the block, at rig_extra. It is false if they do not fit. */
bool rig_open(rig *r, const pl_shape *shape, size_t extra_bytes);
void *rig_extra(const rig *r);
void rig_close(rig *r);
/* A check runs once for each of a device's variants. Variant i has shape i of each list, or the list's last.
 */
uint32_t rig_variants(const pl_shape *shape);
void rig_begin_check(rig *r, uint32_t variant, uint64_t seed);
void rig_end_check(rig *r);

__attribute__((noreturn)) void rig_fail(rig *r, const char *format, ...) PL_PRINTF(2, 3);
void rig_must(rig *r, bool succeeded, const pl_status *st);
#define rig_require(r, condition) ((condition) ? (void)0 : rig_fail(r, "%s does not hold", #condition))
#define rig_expect_equal(r, got, wanted) rig_expect_number(r, #got, (int64_t)(got), (int64_t)(wanted))

void *rig_host(rig *r, size_t count, size_t item_bytes); /* zeroed */
uint32_t rig_below(rig *r, uint32_t bound);
uint32_t *rig_shuffled(rig *r, uint32_t count); /* the numbers below it */
float *rig_normal(rig *r, size_t count, double deviation, pl_dtype rounded_to);
float *rig_grid(rig *r, size_t count, uint32_t reach, float step); /* -reach to reach whole steps */

void rig_finish(rig *r);
void *rig_take(rig *r, size_t count, size_t item_bytes);
void rig_upload(rig *r, void *to, const void *from, size_t bytes);
void *rig_copy(rig *r, const void *from, size_t count, size_t item_bytes); /* NULL for NULL */
void *rig_download(rig *r, const void *from, size_t count, size_t item_bytes);
void rig_write(rig *r, void *to, pl_dtype dtype, const float *values, size_t count);
float *rig_read(rig *r, const void *from, pl_dtype dtype, size_t count);

/* Activations with room for max_rows. rig_set_rows makes those after `rows` NaN. */
void *rig_take_rows(rig *r, size_t width);
void rig_set_rows(rig *r, void *to, const float *values, size_t rows, size_t width);
pl_matrix rig_zero_matrix(rig *r, uint32_t rows, uint32_t cols);
pl_matrix rig_matrix(rig *r, const float *values, uint32_t rows, uint32_t cols); /* pads the rows */
pl_linear rig_linear(rig *r, const float *values, const float *bias, uint32_t rows, uint32_t cols);
size_t rig_page_bytes(const rig *r);
pl_kv rig_kv(rig *r, uint32_t pages);

/* A step is built in r->host, spans of one row first. With NULL `pages`, it touches no page. */
void rig_new_step(rig *r);
void rig_add_span(rig *r, uint32_t first_position, uint32_t rows, const uint32_t *pages);
pl_sampler *rig_add_sampler(rig *r, uint32_t span); /* greedy, and without logprobs */
const pl_batch *rig_send_step(rig *r);
const pl_batch *rig_prompt(rig *r, uint32_t rows); /* all of that for one span */

/* Fills `counts` with numbers of rows on both sides of the sizes where kernels change, ending with
 * max_rows. */
#define RIG_ROW_COUNTS 24
size_t rig_row_counts(rig *r, uint32_t counts[RIG_ROW_COUNTS]);

void rig_expect(rig *r, const char *what, const float *got, const estimate *wanted, size_t rows,
                size_t width);
void rig_expect_same(rig *r, const char *what, const float *got, const float *wanted, size_t rows,
                     size_t width);
void rig_expect_number(rig *r, const char *what, int64_t got, int64_t wanted);
void rig_expect_bytes(rig *r, const char *what, const void *got, const void *wanted, size_t bytes);
void rig_expect_on_all_ranks(rig *r, const char *what, const void *data, size_t bytes);
