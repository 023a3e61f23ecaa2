/* steps.c: tries dependent launch. What it gains lies between kernels, so it is judged on whole decode steps,
 * of as many layers as the model has, and replayed from graphs where real steps are. The kernels and their
 * order are the same either way, so a difference in the results means that one read its inputs too soon. */
#include "kernels/cuda/choice/trials.h"
#include "kernels/cuda/host/choices.h"
#include "kernels/cuda/host/operations.h"

enum { WAYS = 2 }; /* without it, and with it */

typedef struct {
    pl_cuda_referee *referee;
    pl_cuda_contest contest;
    uint32_t way;
    uint32_t winners; /* the other candidates that the step uses */
    pl_cuda_result results[2];
    cudaGraphExec_t graphs[WAYS];
} trial;

static pl_cuda_option answer(void *context, const pl_cuda_site *site) {
    trial *t = context;
    const pl_device *d = t->referee->device;
    if (site->operation != PL_CUDA_STEP) {
        pl_cuda_option option = pl_cuda_look_up(d, site);
        t->winners |= PL_CUDA_BIT(option.candidate) & PL_CUDA_EVERY_CANDIDATE;
        return option;
    }
    if (t->contest.count == 0) t->contest = pl_cuda_contest_for(d, site);
    /* A rank whose card lacks it takes the baseline twice, since the others need its collectives. */
    return t->contest.options[PL_MIN(t->way, t->contest.count - 1)];
}

static void ask_for_step(void *context) {
    trial *t = context;
    pl_cuda_run_whole_step(t->referee->device, t->referee->model,
                           &(pl_cuda_watcher){.context = t, .ask = answer}, t->results);
}

/* The winners meet each other and a graph for the first time here, so without dependent launch they are the
 * suspects. */
static void note_way(trial *t, uint32_t way) {
    t->way = way;
    pl_cuda_note(t->referee->device, way == 0 ? t->winners : PL_CUDA_BIT(PL_CUDA_DEPENDENT_LAUNCH), true);
}

static void run_step(trial *t) {
    pl_device *d = t->referee->device;
    if (!t->graphs[t->way]) {
        ask_for_step(t);
    } else if (pl_cuda_healthy(d)) {
        pl_cuda_check(cudaGraphLaunch(t->graphs[t->way], d->queue.stream), "starting a recorded step",
                      &d->failure);
    }
}

static void prepare(trial *t, uint32_t way) {
    pl_device *d = t->referee->device;
    note_way(t, way);
    if (d->queue.shape.gpu.graphs) pl_cuda_capture(d, ask_for_step, t, &t->graphs[way]);
    note_way(t, way);
    pl_cuda_begin_comparison(t->referee);
    for (size_t i = 0; i < PL_COUNT(t->results); i++) pl_cuda_poison(t->referee, &t->results[i]);
    run_step(t);
}

/* Returns false, on every rank, if the results have no room or hold nothing to compare. */
static bool check(trial *t) {
    pl_cuda_referee *r = t->referee;
    prepare(t, 0);
    pl_cuda_op_finish(r->device, &(pl_status){0});
    pl_cuda_note(r->device, 0, false);
    if (pl_cuda_result_bytes(&t->results[0]) + pl_cuda_result_bytes(&t->results[1]) > r->kept_bytes)
        t->results[1].rows = 0;
    if (pl_cuda_most_of_ranks(r, pl_cuda_result_bytes(&t->results[0]) > r->kept_bytes)) return false;
    const pl_cuda_result kept[] = {t->results[0], t->results[1]};
    for (size_t i = 0; i < PL_COUNT(kept); i++) pl_cuda_keep(r, &kept[i]);

    prepare(t, 1);
    for (size_t i = 0; i < PL_COUNT(kept); i++) pl_cuda_match(r, &kept[i]);
    bool compared = pl_cuda_end_comparison(r, PL_CUDA_DEPENDENT_LAUNCH, &t->contest.site);
    pl_cuda_note(r->device, 0, false);
    return !pl_cuda_most_of_ranks(r, !compared);
}

static void time_and_decide(trial *t, uint32_t rounds) {
    pl_cuda_referee *r = t->referee;
    for (uint32_t run = 0; run < rounds * WAYS && pl_cuda_healthy(r->device); run++) {
        note_way(t, run % WAYS);
        pl_cuda_cool_down(r);
        pl_cuda_start_clock(r, 0);
        run_step(t);
        pl_cuda_stop_clock(r, 0);
        pl_cuda_op_finish(r->device, &(pl_status){0});
        t->contest.microseconds[run % WAYS][run / WAYS] = pl_cuda_read_clock(r, 0);
    }
    pl_cuda_note(r->device, 0, false);
    if (t->contest.count == WAYS) pl_cuda_decide(r, &t->contest, rounds);
}

void pl_cuda_try_whole_steps(pl_cuda_referee *r, uint32_t rounds) {
    pl_device *d = r->device;
    const pl_kernel_policy *policy = &d->queue.shape.gpu.kernels;
    uint32_t wanted =
        pl_cuda_allowed(d, PL_CUDA_BIT(PL_CUDA_DEPENDENT_LAUNCH) & (policy->timed ? ~0U : policy->forced));
    if (!pl_cuda_most_of_ranks(r, wanted && d->choices.can_launch_early)) return;
    trial t = {.referee = r};
    if (check(&t) && policy->timed) time_and_decide(&t, rounds);
    for (uint32_t way = 0; way < WAYS && pl_cuda_healthy(d); way++)
        if (t.graphs[way]) pl_cuda_check(cudaGraphExecDestroy(t.graphs[way]), "freeing a graph", &d->failure);
}
