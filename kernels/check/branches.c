/* branches.c: two sublayers side by side, each with norms of its own: the three calls of reduce_norm around
 * them, and `rescale`. As in sums.c, the buffers are the back end's own, and since a rank may keep only some
 * rows of the residual and of the first branch's output, those are seen through the norms that follow. */
#include <math.h>

#include "kernels/check/checks.h"

#define EPSILON 1e-2F /* large enough to show a scale that is applied on the wrong side of a norm */
#define RESIDUAL_SCALE 0.375F

enum { FIRST_GAIN, SECOND_GAIN, JOINT_GAIN, NEXT_GAIN, GAINS };

typedef struct {
    pl_reduce_norm_args usual;
    float *held;
    const float *residual_scale;
    const float *gains[GAINS]; /* on the host */
    float *device_gains[GAINS];
} branches;

static branches prepare_branches(rig *r) {
    const pl_shape *s = &r->shape;
    branches t = {.usual = {.scale = 1,
                            .residual = rig_take(r, s->max_rows, s->hidden * sizeof(float)),
                            .kind = PL_RMS_NORM,
                            .epsilon = EPSILON},
                  .held = rig_take(r, s->max_rows, s->hidden * sizeof(float)),
                  .residual_scale = rig_copy(r, &(float){RESIDUAL_SCALE}, 1, sizeof(float))};
    take_summed_rows(r, &t.usual);
    for (size_t i = 0; i < GAINS; i++) {
        t.gains[i] = rig_normal(r, s->hidden, 1, PL_F32);
        t.device_gains[i] = rig_copy(r, t.gains[i], s->hidden, sizeof(float));
    }
    return t;
}

/* Calls reduce_norm on deltas whose sum over the ranks is exact, and returns that sum. */
static estimate *reduce(rig *r, uint32_t rows, const pl_reduce_norm_args *args) {
    size_t count = (size_t)rows * r->shape.hidden;
    const float *deltas = rig_grid(r, r->shape.ranks * count, 15, 0.125F);
    estimate *sums = rig_host(r, count, sizeof *sums);
    for (size_t i = 0; i < r->shape.ranks * count; i++) sums[i % count].value += deltas[i];
    rig_set_rows(r, args->delta, deltas + r->rank * count, rows, r->shape.hidden);
    op->reduce_norm(r->device, rig_prompt(r, rows), args);
    return sums;
}

/* An RMS norm of rows that are themselves uncertain. Their errors' length bounds the change in theirs. */
static void normalise(rig *r, estimate *x, uint32_t rows, const float *gain) {
    size_t hidden = r->shape.hidden;
    for (; rows > 0; rows--, x += hidden) {
        double squares = 0, errors = 0;
        for (size_t i = 0; i < hidden; i++) {
            squares += x[i].value * x[i].value / (double)hidden;
            errors += x[i].slack * x[i].slack / (double)hidden;
        }
        double factor = 1 / sqrt(squares + EPSILON), summing = 0x1p-23 * (4 + sqrt((double)hidden));
        const estimate scale = {factor, factor * (summing + 2 * factor * sqrt(errors))};
        for (size_t i = 0; i < hidden; i++)
            x[i] = ref_multiply(ref_multiply(x[i], scale), (estimate){gain ? gain[i] : 1, 0});
    }
}

static void expect_norm_of(rig *r, const branches *t, const estimate *residual, uint32_t rows,
                           const float *gain) {
    size_t count = (size_t)rows * r->shape.hidden;
    estimate *wanted = memcpy(rig_host(r, count, sizeof *wanted), residual, count * sizeof *wanted);
    normalise(r, wanted, rows, gain);
    for (size_t i = 0; i < count; i++) wanted[i] = ref_stored(wanted[i], r->activation);
    const float *out = rig_read(r, t->usual.out, r->activation, count);
    rig_expect(r, "out", out, wanted, rows, r->shape.hidden);
    rig_expect_on_all_ranks(r, "out", out, count * sizeof *out);
}

static void check_branches(rig *r, const branches *t, uint32_t rows) {
    size_t count = (size_t)rows * r->shape.hidden;
    pl_reduce_norm_args args = t->usual;
    args.first = args.unweighted = true;
    estimate *residual = reduce(r, rows, &args);
    expect_norm_of(r, t, residual, rows, NULL);

    args = t->usual;
    args.first = true;
    args.residual = t->held;
    args.post_gain = t->device_gains[FIRST_GAIN];
    estimate *first = reduce(r, rows, &args);
    expect_norm_of(r, t, residual, rows, NULL); /* which the second branch is still to read */

    args = t->usual;
    args.branch.gain = t->device_gains[SECOND_GAIN];
    args.branch.held = t->held;
    args.post_gain = t->device_gains[JOINT_GAIN];
    args.residual_scale = t->residual_scale;
    args.norm.gain = t->device_gains[NEXT_GAIN];
    estimate *added = reduce(r, rows, &args);
    normalise(r, first, rows, t->gains[FIRST_GAIN]);
    normalise(r, added, rows, t->gains[SECOND_GAIN]);
    for (size_t i = 0; i < count; i++) added[i] = ref_add(added[i], first[i]);
    normalise(r, added, rows, t->gains[JOINT_GAIN]);
    for (size_t i = 0; i < count; i++)
        residual[i] = ref_multiply(ref_add(residual[i], added[i]), (estimate){RESIDUAL_SCALE, 0});
    expect_norm_of(r, t, residual, rows, t->gains[NEXT_GAIN]);

    /* A norm hides nearly all of a scale, until something more is added. */
    args = t->usual;
    args.unweighted = true;
    added = reduce(r, rows, &args);
    for (size_t i = 0; i < count; i++) residual[i] = ref_add(residual[i], added[i]);
    expect_norm_of(r, t, residual, rows, NULL);
}

void two_branches_have_norms_of_their_own(rig *r) {
    const branches t = prepare_branches(r);
    check_branches(r, &t, r->shape.max_rows);
    check_branches(r, &t, 1);
    check_branches(r, &t, PL_MIN(r->shape.max_rows, 11U));
}

static void expect_rescaled(rig *r, const void *out, const float *in, const float *gain, float factor,
                            uint32_t rows) {
    size_t hidden = r->shape.hidden, count = rows * hidden;
    estimate *wanted = rig_host(r, count, sizeof *wanted);
    for (size_t i = 0; i < count; i++) {
        estimate gained = ref_multiply((estimate){in[i], 0}, (estimate){gain[i % hidden], 0});
        wanted[i] = ref_stored(ref_multiply(gained, (estimate){factor, 0}), r->activation);
    }
    rig_expect(r, "out", rig_read(r, out, r->activation, count), wanted, rows, hidden);
}

void rescale_applies_its_gains(rig *r) {
    size_t hidden = r->shape.hidden;
    const float *in = rig_normal(r, r->shape.max_rows * hidden, 1, r->activation);
    const float *gains[] = {rig_normal(r, hidden, 1, PL_F32), rig_normal(r, hidden, 1, PL_F32)};
    pl_rescale_args args = {.in = rig_take_rows(r, hidden),
                            .gain = rig_copy(r, gains[0], hidden, sizeof(float)),
                            .factor = 1,
                            .out = rig_take_rows(r, hidden),
                            .second = {.factor = 0.3F, .out = rig_take_rows(r, hidden)}};
    const uint32_t counts[] = {3, r->shape.max_rows};
    for (size_t n = 0; n < PL_COUNT(counts); n++) {
        rig_set_rows(r, (void *)args.in, in, counts[n], hidden);
        op->rescale(r->device, rig_prompt(r, counts[n]), &args);
        expect_rescaled(r, args.out, in, gains[0], args.factor, counts[n]);
        if (args.second.gain)
            expect_rescaled(r, args.second.out, in, gains[1], args.second.factor, counts[n]);
        args.second.gain = rig_copy(r, gains[1], hidden, sizeof(float));
        args.factor = -1.7F;
    }
}
