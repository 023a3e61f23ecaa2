/* memory.c: copies, fences, and placing a checkpoint's pieces. */
#include <sched.h>

#include "common/base/size.h"
#include "common/base/wait.h"
#include "kernels/check/checks.h"

static const pl_dtype stored_dtypes[] = {PL_F32, PL_F16, PL_BF16};

static uint8_t *random_bytes(rig *r, size_t count) {
    uint8_t *bytes = rig_host(r, count, 1);
    for (size_t i = 0; i < count; i++) bytes[i] = (uint8_t)rig_below(r, 256);
    return bytes;
}

void copies_take_any_alignment(rig *r) {
    enum { BYTES = 200003 };
    uint8_t *mirror = random_bytes(r, BYTES), *fresh = random_bytes(r, BYTES);
    uint8_t *buffer = rig_copy(r, mirror, BYTES, 1);
    for (uint32_t round = 0; round < 12; round++) {
        uint32_t bytes = 1 + rig_below(r, round % 4 < 2 ? 40 : BYTES - 100), at = rig_below(r, BYTES - bytes);
        if (round % 2) {
            op->fill(r->device, buffer + at, (uint8_t)round, bytes);
            memset(mirror + at, (int)round, bytes);
        } else {
            op->upload(r->device, buffer + at, fresh + round + 1, bytes);
            memcpy(mirror + at, fresh + round + 1, bytes);
        }
    }
    rig_expect_bytes(r, "a copy", rig_download(r, buffer, BYTES, 1), mirror, BYTES);
    rig_expect_bytes(r, "a copy", rig_download(r, buffer + 3, BYTES - 8, 1), mirror + 3, BYTES - 8);
}

static void poll_until_reached(rig *r, uint32_t fence) {
    int64_t deadline_ns = pl_now_ns() + 60 * PL_SECOND_NS;
    pl_status st = {0};
    for (bool done = false; !done; sched_yield()) {
        rig_must(r, op->reached(r->device, fence, &done, &st), &st);
        if (pl_now_ns() > deadline_ns) rig_fail(r, "fence %u was never reached", fence);
    }
}

enum { SLOT_BYTES = 4096 };

/* Gives whole pages of pinned memory, so that copies really are asynchronous. They work unpinned too. */
static uint8_t *pinned_slots(rig *r, size_t slots) {
    uint8_t *host = rig_host(r, slots + 1, SLOT_BYTES);
    host += -(uintptr_t)host % SLOT_BYTES;
    op->pin(r->device, host, slots * SLOT_BYTES, &(pl_status){0});
    return host;
}

void fences_follow_their_work(rig *r) {
    uint8_t *host = pinned_slots(r, PL_FENCES), *buffer = rig_take(r, SLOT_BYTES, 1);
    for (uint32_t round = 0; round < 2; round++) {
        for (uint32_t fence = 0; fence < PL_FENCES; fence++) {
            op->fill(r->device, buffer, (uint8_t)(1 + round * PL_FENCES + fence), SLOT_BYTES);
            op->download(r->device, host + (size_t)fence * SLOT_BYTES, buffer, SLOT_BYTES);
            op->mark(r->device, fence);
        }
        for (uint32_t fence = 0; fence < PL_FENCES; fence++) {
            poll_until_reached(r, fence);
            rig_expect_equal(r, host[(fence + 1) * SLOT_BYTES - 1], 1 + round * PL_FENCES + fence);
        }
    }
    op->unpin(r->device, host);
}

void the_second_queue_awaits_the_first(rig *r) {
    uint8_t *host = pinned_slots(r, 2), *buffer = rig_take(r, SLOT_BYTES, 1);
    op->fill(r->device, buffer, 1, SLOT_BYTES);
    op->mark(r->device, 0);
    op->use_copy_queue(r->device, true);
    op->await(r->device, 0);
    op->download(r->device, host, buffer, SLOT_BYTES);
    op->mark(r->device, 1);
    op->use_copy_queue(r->device, false);
    op->await(r->device, 1);
    op->fill(r->device, buffer, 2, SLOT_BYTES);
    op->download(r->device, host + SLOT_BYTES, buffer, SLOT_BYTES);
    rig_finish(r);
    for (size_t i = 0; i < (size_t)2 * SLOT_BYTES; i++) rig_expect_equal(r, host[i], 1 + i / SLOT_BYTES);
    op->unpin(r->device, host);
}

/* Gives the piece random contents at an odd address, and notes them in `wanted`, which is [any, width]. */
static void invent_piece(rig *r, pl_piece *p, bool transposed, pl_dtype final, float *wanted, size_t width) {
    p->row_stride = transposed ? 1 : p->cols + rig_below(r, 3);
    p->col_stride = transposed ? p->rows + rig_below(r, 3) : 1;
    size_t count = (p->rows - 1) * p->row_stride + (p->cols - 1) * p->col_stride + 1;
    const float *values = rig_normal(r, count, 1, p->dtype);
    char *data = (char *)rig_host(r, count * pl_dtype_bytes(p->dtype) + 1, 1) + 1;
    for (size_t i = 0; i < count; i++) pl_dtype_store(data, p->dtype, i, values[i]);
    p->host_data = data;
    for (size_t row = 0; row < p->rows; row++)
        for (size_t col = 0; col < p->cols; col++)
            wanted[(p->first_row + row * p->row_step) * width + p->first_col + col] =
                ref_round(values[row * p->row_stride + col * p->col_stride], final);
}

/* A matrix's order is private, so it is read back as its product with the identity. */
static void expect_matrix(rig *r, const pl_matrix *m, const float *wanted) {
    void *in = rig_take_rows(r, m->cols), *out = rig_take_rows(r, m->rows);
    for (uint32_t first = 0; first < m->cols; first += r->shape.max_rows) {
        uint32_t rows = PL_MIN(r->shape.max_rows, m->cols - first);
        float *identity = rig_host(r, rows, m->cols * sizeof(float));
        float *columns = rig_host(r, rows, m->rows * sizeof(float));
        for (size_t i = 0; i < rows; i++) {
            identity[i * m->cols + first + i] = 1;
            for (size_t j = 0; j < m->rows; j++) columns[i * m->rows + j] = wanted[j * m->cols + first + i];
        }
        rig_set_rows(r, in, identity, rows, m->cols);
        op->project(r->device, rig_prompt(r, rows), &(pl_project_args){.in = in, .matrix = *m, .out = out});
        rig_expect_same(r, "the transpose", rig_read(r, out, r->activation, (size_t)rows * m->rows), columns,
                        rows, m->rows);
    }
}

void matrices_are_placed_in_pieces(rig *r) {
    uint32_t rows = r->shape.hidden, cols = r->mlp.width;
    if (cols == 0) return;
    for (uint32_t step = 1; step <= 2; step++) {
        pl_matrix matrix = rig_zero_matrix(r, rows, cols);
        float *wanted = rig_host(r, rows, cols * sizeof(float));
        /* The last two rows and the last three columns stay padding. */
        for (uint32_t row = 0, height = 0, n = 0; row < rows - 2; row += height * step) {
            height = 1 + rig_below(r, (rows - 2 - row) / step);
            for (uint32_t col = 0, width = 0; col < cols - 3; col += width) {
                width = PL_MATRIX_UNIT * (1 + rig_below(r, cols / PL_MATRIX_UNIT));
                width = PL_MIN(width, cols - 3 - col);
                for (uint32_t phase = 0; phase < step; phase++, n++) {
                    pl_piece piece = {.dtype = stored_dtypes[n % 3],
                                      .rows = height,
                                      .cols = width,
                                      .first_row = row + phase,
                                      .row_step = step,
                                      .first_col = col};
                    invent_piece(r, &piece, n / 3 % 2, matrix.dtype, wanted, cols);
                    op->place_matrix(r->device, &matrix, &piece);
                }
            }
        }
        expect_matrix(r, &matrix, wanted);
    }
}

void vectors_are_placed_in_pieces(rig *r) {
    enum { PART = 1237, SIZE = 3 * PART + 5 };
    for (uint32_t n = 0; n < 2 * PL_COUNT(stored_dtypes); n++) {
        float *wanted = rig_host(r, SIZE, sizeof *wanted),
              *vector = rig_copy(r, wanted, SIZE, sizeof *vector);
        for (uint32_t part = 0; part < 3; part++) {
            pl_piece piece = {.dtype = stored_dtypes[n % 3],
                              .rows = PART,
                              .cols = 1,
                              .first_row = part ? PART + part : 0,
                              .row_step = part ? 2 : 1};
            invent_piece(r, &piece, n / 3, PL_F32, wanted, 1);
            op->place_vector(r->device, vector, &piece);
        }
        rig_expect_same(r, "the vector", rig_read(r, vector, PL_F32, SIZE), wanted, 1, SIZE);
    }
}
