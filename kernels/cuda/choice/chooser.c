/* chooser.c: climbs the ladder of row counts, and holds the trials at each rung.
 *
 * The work, for a dense model with steps of 8,192 rows and 512 sequences: 32 rungs have 21,000 rows in all.
 * Each takes some 30 checks of half a layer, and 15 or 25 timed passes of one layer. Ten of them take 8 whole
 * steps. */
#include "kernels/cuda/chooser.h"

#include <fcntl.h>
#include <unistd.h>

#include "kernels/cuda/choice/trials.h"
#include "kernels/cuda/host/choices.h"
#include "kernels/cuda/host/operations.h"

/* A long call's time varies little, and costs much to take again. */
enum { ROUNDS = PL_CUDA_MAX_ROUNDS, LONG_ROUNDS = 3, LONG_ROWS = 512 };

/* CUDA tells only which version of itself the driver supports, and many drivers share one. */
static void append_driver_release(pl_buffer *identity) {
    char text[256];
    int fd = open("/proc/driver/nvidia/version", O_RDONLY | O_CLOEXEC);
    if (fd < 0) return;
    ssize_t bytes = read(fd, text, sizeof text);
    if (bytes > 0) pl_buffer_append(identity, text, (size_t)bytes);
    close(fd);
}

static bool identify(uint32_t ordinal, uint32_t ranks, pl_buffer *identity, pl_status *st) {
    pl_device_info card;
    pl_cuda_tuning tuning = {0};
    if (!pl_cuda_describe(ordinal, &card, st) || !pl_cuda_read_tuning(&tuning, st)) return false;
    int driver = 0, nccl = 0;
    cudaDriverGetVersion(&driver);
    ncclGetVersion(&nccl);
    pl_buffer_printf(identity, "%s, %u, %u, %zu, %s; %d, %zu, %d\n", card.name, card.capability,
                     card.multiprocessors, card.total_bytes, ranks > 1 ? card.bus_id : "", driver,
                     cublasLtGetVersion(), nccl);
    append_driver_release(identity);
    pl_buffer_append(identity, &tuning, sizeof tuning);
    /* NCCL's settings change its speed. The host's id is made up anew where ranks share a GPU. */
    for (char **entry = environ; ranks > 1 && *entry; entry++)
        if (strncmp(*entry, "NCCL_", strlen("NCCL_")) == 0 &&
            strncmp(*entry, "NCCL_HOSTID=", strlen("NCCL_HOSTID=")) != 0)
            pl_buffer_printf(identity, "%s\n", *entry);
    return true;
}

static bool record_stand_ins(pl_device *d, pl_batch *b, uint32_t longest_context, void (*step)(void *context),
                             void *context, pl_status *st) {
    d->choices.phase = PL_CUDA_STANDING_IN;
    bool recorded = pl_cuda_op_record(d, b, longest_context, step, context, st);
    pl_cuda_note(d, 0, false);
    d->choices.phase = PL_CUDA_WARM;
    for (uint32_t i = 0; i < d->graph_count; i++) d->graphs[i].longest_context = 0; /* suits no step */
    return recorded;
}

static void draw_matrix(pl_device *d, const pl_matrix *m, uint64_t seed) {
    if (!m->data || !pl_cuda_healthy(d)) return;
    pl_cuda_draw_matrix(&d->queue, m, seed);
    pl_cuda_check_launches(&d->failure);
}

/* One row short of a round number leaves every kind of tile ragged. */
static uint32_t rows_to_try(uint32_t rung, uint32_t limit) {
    uint32_t rows = PL_MIN(rung, limit);
    return rows > 1 && pl_cuda_rung(rows - 1) == rung ? rows - 1 : rows;
}

/* Returns the candidates that were offered on this rank. */
static uint32_t climb_ladder(pl_cuda_referee *r, bool only_surveys) {
    const pl_trial_model *m = r->model;
    const pl_shape *s = &r->device->queue.shape;
    uint32_t offered = 0;
    for (uint32_t rung = 0; rung < s->max_rows && pl_cuda_healthy(r->device);) {
        rung = pl_cuda_rung(rung + 1);
        if (!m->make_step(m->context, rows_to_try(rung, s->max_rows), false)) continue;
        offered |= only_surveys ? pl_cuda_survey_operations(r)
                                : pl_cuda_try_operations(r, rung > LONG_ROWS ? LONG_ROUNDS : ROUNDS);
    }
    return offered;
}

static void climb_decode_steps(pl_cuda_referee *r) {
    const pl_trial_model *m = r->model;
    uint32_t limit = PL_MIN(r->device->queue.shape.max_spans, PL_CUDA_FINE_RUNG_ROWS);
    for (uint32_t rows = 0; rows < limit && pl_cuda_healthy(r->device);) {
        rows = PL_MIN(PL_MAX(2 * rows, 1U), limit);
        if (m->make_step(m->context, rows, true)) pl_cuda_try_whole_steps(r, LONG_ROUNDS);
    }
}

static bool choose(pl_device *d, const pl_trial_model *model, pl_status *st) {
    const pl_kernel_policy *policy = &d->queue.shape.gpu.kernels;
    bool only_surveys = !policy->timed && !model->checks_named;
    pl_cuda_referee referee;
    pl_cuda_open_referee(&referee, d, model);
    uint32_t offered = pl_cuda_union_of_ranks(&referee, climb_ladder(&referee, only_surveys));
    if (!only_surveys) climb_decode_steps(&referee);
    pl_cuda_close_referee(&referee);
    if (!pl_cuda_op_finish(d, st)) return false;
    uint32_t idle = policy->required & ~offered;
    return !idle ||
           pl_fail(
               st, PL_INVALID,
               "cannot use %s, which no operation of this model can take on these GPUs, with this build and "
               "these limits; leave it out of --gpu-kernels",
               pl_name_candidates(idle).text);
}

const pl_chooser pl_cuda_chooser = {.identify = identify,
                                    .record_stand_ins = record_stand_ins,
                                    .wanted_room = pl_cuda_wanted_room,
                                    .draw_matrix = draw_matrix,
                                    .choose = choose,
                                    .release = pl_cuda_release_block};
