/* sums.c: reduce_norm as steps use it: in the back end's own buffers, several calls to a step, and steps of
 * all sizes in turn. A rank may keep only some rows' residual, so that is seen through the outputs alone. The
 * deltas lie on a grid, which makes every sum exact in whatever order and type it is taken. */
#include <math.h>

#include "kernels/check/checks.h"

#define EPSILON 1e-5F

typedef struct {
    pl_reduce_norm_args args;
    const float *gain, *bias;
    float *deltas;   /* [ranks, max_rows, hidden], from which each call takes other rows */
    float *residual; /* [max_rows, hidden], as it should be */
    uint32_t calls;
} sums;

void take_summed_rows(rig *r, pl_reduce_norm_args *args) {
    const pl_shape *s = &r->shape;
    if (pl_sizes_of(s->device)->exchange_bytes(s) > 0) {
        op->lend(r->device, &args->delta, &args->out);
    } else {
        args->delta = rig_take_rows(r, s->hidden);
        args->out = rig_take_rows(r, s->hidden);
    }
}

static sums prepare_sums(rig *r) {
    const pl_shape *s = &r->shape;
    size_t count = (size_t)s->max_rows * s->hidden;
    sums t = {.gain = rig_normal(r, s->hidden, 1, PL_F32),
              .bias = rig_grid(r, s->hidden, 8, 0.25F),
              .deltas = rig_grid(r, s->ranks * count, 15, 0.125F),
              .residual = rig_host(r, count, sizeof(float))};
    t.args = (pl_reduce_norm_args){.residual = rig_take(r, count, sizeof(float)), .epsilon = EPSILON};
    take_summed_rows(r, &t.args);
    return t;
}

/* Uploads this rank's delta, and adds all the ranks' to the expected residual. */
static void deal_deltas(rig *r, sums *t, uint32_t rows) {
    const pl_shape *s = &r->shape;
    PL_ASSERT(s->ranks > 0);
    size_t count = (size_t)rows * s->hidden, all = (size_t)s->max_rows * s->hidden;
    size_t start = (size_t)(t->calls++ % (s->max_rows - rows + 1)) * s->hidden;
    for (size_t i = 0; i < count; i++) {
        float sum = 0;
        for (size_t rank = 0; rank < s->ranks; rank++)
            sum += t->deltas[(rank + t->calls) % s->ranks * all + start + i];
        t->residual[i] = (t->args.first ? 0 : t->residual[i]) + t->args.scale * sum +
                         (t->args.bias ? t->bias[i % s->hidden] : 0);
    }
    rig_set_rows(r, t->args.delta, t->deltas + (r->rank + t->calls) % s->ranks * all + start, rows,
                 s->hidden);
}

/* Checks the rows from `first`. */
static void expect_normed(rig *r, const sums *t, uint32_t first, uint32_t rows) {
    size_t hidden = r->shape.hidden, skipped = first * hidden, count = rows * hidden;
    estimate *wanted = rig_host(r, count, sizeof *wanted);
    for (size_t i = 0; i < count; i += hidden)
        ref_norm(wanted + i, t->residual + i, hidden, t->args.kind, EPSILON, t->gain, NULL);
    for (size_t i = 0; i < count; i++) wanted[i] = ref_stored(wanted[i], r->activation);
    const float *out = rig_read(r, t->args.out, r->activation, count);
    rig_expect(r, "out", out + skipped, wanted + skipped, rows - first, hidden);
    rig_expect_on_all_ranks(r, "out", out + skipped, (count - skipped) * sizeof *out);
}

void sums_hold_through_steps_of_any_size(rig *r) {
    sums t = prepare_sums(r);
    const pl_shape *s = &r->shape;
    float *gain = rig_copy(r, t.gain, s->hidden, sizeof(float)),
          *bias = rig_copy(r, t.bias, s->hidden, sizeof(float));
    const uint32_t sizes[] = {s->max_rows, 1, 128, s->ranks + 1, 129, 2, 37};
    for (size_t step = 0; step < PL_COUNT(sizes); step++) {
        uint32_t rows = PL_MIN(sizes[step], s->max_rows);
        const pl_batch *b = rig_prompt(r, rows);
        for (int call = 0; call < 3; call++) {
            t.args.first = call == 0;
            t.args.scale = call == 0 ? 4 : 1;
            t.args.bias = call == 1 ? bias : NULL;
            t.args.kind = step % 2 ? PL_RMS_NORM : PL_LAYER_NORM;
            t.args.norm.gain = call == 1 ? NULL : gain;
            deal_deltas(r, &t, rows);
            op->reduce_norm(r->device, b, &t.args);
            if (t.args.norm.gain) expect_normed(r, &t, 0, rows);
        }
    }
}

/* A delta of all ones is NaN, and is also what marks an empty slot of the GPU's inboxes. */
void a_nan_from_one_rank_spoils_one_row(rig *r) {
    sums t = prepare_sums(r);
    const pl_shape *s = &r->shape;
    t.args.first = true;
    t.args.scale = 1;
    t.args.norm.gain = rig_copy(r, t.gain, s->hidden, sizeof(float));
    for (uint32_t n = 0; n < 4; n++) {
        uint32_t rows = n < 2 ? 2 : PL_MIN(s->max_rows, 19), spoilt = n % 2 == 0;
        deal_deltas(r, &t, rows);
        if (spoilt && r->rank == s->ranks - 1)
            op->fill(r->device, t.args.delta, 0xFF, s->hidden * pl_dtype_bytes(r->activation));
        op->reduce_norm(r->device, rig_prompt(r, rows), &t.args);
        expect_normed(r, &t, spoilt, rows);
        const float *out = rig_read(r, t.args.out, r->activation, s->hidden);
        for (size_t i = 0; i < s->hidden && spoilt; i++) rig_require(r, isnan(out[i]));
    }
}
