#include "kernels/cuda/choice/referee.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/size.h"
#include "kernels/cuda/host/choices.h"

/* An option must take at most this share of the time of the best before it. Noise should seldom change a
 * choice, and with it the order of sums. */
#define WINNING_SHARE 0.97F
#define NAN_BYTE 0xFF

typedef union {
    uint32_t word;
    float values[PL_CUDA_MAX_OPTIONS];
} part;

enum { PARTS_BYTES = PL_MAX_RANKS * sizeof(part), OWN_BYTES = PARTS_BYTES + PL_ARENA_ALIGN };
_Static_assert(OWN_BYTES < PL_LEAST_TRIAL_ROOM, "there is always room to agree");

static size_t cooling_bytes(const pl_device *d) {
    int l2_bytes = 0;
    cudaDeviceGetAttribute(&l2_bytes, cudaDevAttrL2CacheSize, (int)d->ordinal);
    return 2 * (size_t)l2_bytes;
}

/* A comparison keeps two results: a sublayer's and the residual at worst, or the logits and their input. */
size_t pl_cuda_wanted_room(const pl_device *d) {
    const pl_shape *s = &d->queue.shape;
    const pl_cuda_scratch *scratch = &d->queue.scratch;
    const pl_largest_sizes most = pl_largest_sizes_of(s);
    size_t widest =
        PL_MAX(PL_MAX(most.mlp_width, most.query_width), PL_MAX(most.projection_width, s->hidden));
    size_t logits =
        PL_MAX((size_t)s->max_spans * s->vocab_stride, (size_t)scratch->score_rows * scratch->score_tokens);
    size_t kept = PL_MAX(2 * widest * s->max_rows, 4 * logits) + 4 * widest * s->max_rows;
    return PL_MAX(OWN_BYTES + PL_MAX(kept + 2 * (size_t)PL_ARENA_ALIGN, cooling_bytes(d)),
                  PL_LEAST_TRIAL_ROOM);
}

/* Agreeing */

static bool gather(pl_cuda_referee *r, const part *own, part all[PL_MAX_RANKS]) {
    pl_device *d = r->device;
    all[0] = *own;
    if (d->comm.ranks == 1) return pl_cuda_op_finish(d, &(pl_status){0});
    pl_cuda_op_upload(d, r->parts + d->comm.rank * sizeof *own, own, sizeof *own);
    return pl_cuda_healthy(d) && pl_cuda_comm_all_gather(&d->comm, r->parts, sizeof *own, &d->failure) &&
           pl_cuda_fetch(d, all, r->parts, d->comm.ranks * sizeof *own);
}

uint32_t pl_cuda_most_of_ranks(pl_cuda_referee *r, uint32_t own) {
    part all[PL_MAX_RANKS];
    if (!gather(r, &(part){.word = own}, all)) return 0;
    for (uint32_t rank = 0; rank < r->device->comm.ranks; rank++) own = PL_MAX(own, all[rank].word);
    return own;
}

uint32_t pl_cuda_union_of_ranks(pl_cuda_referee *r, uint32_t own) {
    part all[PL_MAX_RANKS];
    if (!gather(r, &(part){.word = own}, all)) return 0;
    for (uint32_t rank = 0; rank < r->device->comm.ranks; rank++) own |= all[rank].word;
    return own;
}

void pl_cuda_least_of_ranks(pl_cuda_referee *r, float values[PL_CUDA_MAX_OPTIONS]) {
    part own, all[PL_MAX_RANKS];
    memcpy(own.values, values, sizeof own.values);
    if (!gather(r, &own, all)) return;
    for (uint32_t rank = 0; rank < r->device->comm.ranks; rank++)
        for (uint32_t i = 0; i < PL_CUDA_MAX_OPTIONS; i++) values[i] = fminf(values[i], all[rank].values[i]);
}

void pl_cuda_open_referee(pl_cuda_referee *r, pl_device *d, const pl_trial_model *model) {
    char *room = model->room;
    size_t own_bytes = model->room_bytes - OWN_BYTES;
    *r = (pl_cuda_referee){.device = d,
                           .model = model,
                           .parts = room,
                           .verdict = (pl_cuda_verdict *)(room + PARTS_BYTES),
                           .kept = room + OWN_BYTES,
                           .cooling_bytes = PL_MIN(cooling_bytes(d), own_bytes)};
    /* A rank that wants little room must not hold the others to it, so it counts only if it got less. */
    bool is_short = model->room_bytes < pl_cuda_wanted_room(d);
    uint32_t lacking_kib = pl_cuda_most_of_ranks(r, is_short ? ~(uint32_t)(own_bytes / PL_KIB) : 0);
    r->kept_bytes = lacking_kib ? (size_t)~lacking_kib * PL_KIB : SIZE_MAX;
}

void pl_cuda_close_referee(pl_cuda_referee *r) {
    for (uint32_t i = 0; i < 2 * PL_CUDA_CLOCKS && pl_cuda_healthy(r->device); i++)
        if (r->clocks[i / 2][i % 2]) cudaEventDestroy(r->clocks[i / 2][i % 2]);
}

/* Comparing */

static size_t extent_bytes(const pl_cuda_result *result) {
    return result->rows
               ? ((size_t)(result->rows - 1) * result->stride + result->width) * pl_dtype_bytes(result->dtype)
               : 0;
}

size_t pl_cuda_result_bytes(const pl_cuda_result *result) {
    return pl_round_up(extent_bytes(result), PL_ARENA_ALIGN);
}

/* Sums that a candidate failed to write might otherwise be those that the baseline left in scratch. */
void pl_cuda_poison(pl_cuda_referee *r, const pl_cuda_result *result) {
    const pl_cuda_scratch *scratch = &r->device->queue.scratch;
    pl_cuda_op_fill(r->device, scratch->work, NAN_BYTE, scratch->work_bytes);
    pl_cuda_op_fill(r->device, result->data, NAN_BYTE, extent_bytes(result));
}

void pl_cuda_begin_comparison(pl_cuda_referee *r) {
    r->used_bytes = 0;
    pl_cuda_op_fill(r->device, r->verdict, 0, sizeof *r->verdict);
    r->model->poison_cache(r->model->context);
}

static char *next_kept(pl_cuda_referee *r, const pl_cuda_result *result) {
    char *place = r->kept + r->used_bytes;
    r->used_bytes += pl_cuda_result_bytes(result);
    PL_ASSERT(OWN_BYTES + r->used_bytes <= r->model->room_bytes);
    return place;
}

void pl_cuda_keep(pl_cuda_referee *r, const pl_cuda_result *result) {
    pl_device *d = r->device;
    char *place = next_kept(r, result);
    if (pl_cuda_has_work(d, result->rows))
        pl_cuda_check(cudaMemcpyAsync(place, result->data, extent_bytes(result), cudaMemcpyDeviceToDevice,
                                      d->queue.stream),
                      "keeping a result", &d->failure);
}

void pl_cuda_match(pl_cuda_referee *r, const pl_cuda_result *result) {
    const char *baseline = next_kept(r, result);
    if (!pl_cuda_has_work(r->device, result->rows)) return;
    pl_cuda_compare(&r->device->queue, result, baseline, r->verdict);
    pl_cuda_check_launches(&r->device->failure);
}

bool pl_cuda_end_comparison(pl_cuda_referee *r, pl_cuda_candidate candidate, const pl_cuda_site *site) {
    pl_cuda_verdict v = {0};
    if (!pl_cuda_op_finish(r->device, &(pl_status){0}) || !pl_cuda_fetch(r->device, &v, r->verdict, sizeof v))
        return false;
    if (!v.wrong) return v.compared != 0;
    char difference[64] = "is not finite", evidence[256];
    if (isfinite(v.share))
        snprintf(difference, sizeof difference, "is %.1f%% off, where rounding allows %.1f%%",
                 100.0 * v.share, 100.0 * v.bound);
    snprintf(evidence, sizeof evidence, "in the %s, with %u row%s, the result near row %u and column %u %s",
             pl_describe_site(site).text, site->rows, site->rows == 1 ? "" : "s", v.row, v.column,
             difference);
    pl_cuda_condemn(r->device, candidate, evidence);
    return false;
}

/* Timing */

void pl_cuda_cool_down(pl_cuda_referee *r) {
    if (pl_cuda_healthy(r->device)) pl_cuda_cool(&r->device->queue, r->kept, r->cooling_bytes);
}

static void record(pl_device *d, cudaEvent_t *event) {
    const char *doing = "timing its kernels";
    if (pl_cuda_healthy(d) && (*event || pl_cuda_check(cudaEventCreate(event), doing, &d->failure)))
        pl_cuda_check(cudaEventRecord(*event, d->queue.stream), doing, &d->failure);
}

void pl_cuda_start_clock(pl_cuda_referee *r, uint32_t clock) {
    record(r->device, &r->clocks[clock][0]);
}

void pl_cuda_stop_clock(pl_cuda_referee *r, uint32_t clock) {
    record(r->device, &r->clocks[clock][1]);
}

float pl_cuda_read_clock(pl_cuda_referee *r, uint32_t clock) {
    float milliseconds = 0;
    if (pl_cuda_healthy(r->device))
        pl_cuda_check(cudaEventElapsedTime(&milliseconds, r->clocks[clock][0], r->clocks[clock][1]),
                      "timing its kernels", &r->device->failure);
    return 1000 * milliseconds;
}

/* Deciding */

static uint32_t most_algorithms(const pl_cuda_blas *blas) {
    uint32_t most = 1;
    for (size_t i = 0; i < blas->plan_count; i++) most = PL_MAX(most, blas->plans[i].offered);
    return most;
}

pl_cuda_contest pl_cuda_contest_for(const pl_device *d, const pl_cuda_site *site) {
    const pl_kernel_policy *policy = &d->queue.shape.gpu.kernels;
    uint32_t usable = pl_cuda_allowed(d, site->offered), forced = usable & policy->forced;
    uint32_t entered = forced ? PL_CUDA_BIT(__builtin_ctz(forced)) : policy->timed ? usable : 0;
    pl_cuda_contest contest = {.site = *site, .count = 1};
    for (pl_cuda_candidate c = PL_CUDA_BASELINE + 1; c < PL_CUDA_CANDIDATES; c++) {
        if (!(entered & PL_CUDA_BIT(c))) continue;
        uint32_t algorithms =
            pl_candidates[c].has_algorithms && policy->timed ? most_algorithms(&d->blas) : 1;
        for (uint32_t i = 0; i < algorithms && contest.count < PL_CUDA_MAX_OPTIONS; i++)
            contest.options[contest.count++] = (pl_cuda_option){.candidate = c, .algorithm = i};
    }
    return contest;
}

bool pl_cuda_is_decided(const pl_device *d, const pl_cuda_site *site) {
    const pl_choice_board *board = d->choices.board;
    for (uint32_t i = 0; board && i < board->record.count; i++)
        if (pl_cuda_compare_sites(&board->record.choices[i].site, site) == 0) return true;
    return false;
}

static int ascending(const void *left, const void *right) {
    float a = *(const float *)left, b = *(const float *)right;
    return (a > b) - (a < b);
}

static void insert(pl_choice_record *record, const pl_choice *choice) {
    /* Collectives keep room of their own, since all ranks must enter the same. */
    enum { ROOM_FOR_COLLECTIVES = 128 };
    bool is_collective = choice->site.operation == PL_CUDA_REDUCE_NORM;
    if (record->count >= PL_MAX_TRIALS - (is_collective ? 0U : ROOM_FOR_COLLECTIVES)) return;
    uint32_t at = record->count++;
    for (; at > 0 && pl_cuda_compare_sites(&choice->site, &record->choices[at - 1].site) < 0; at--)
        record->choices[at] = record->choices[at - 1];
    record->choices[at] = *choice;
}

void pl_cuda_decide(pl_cuda_referee *r, pl_cuda_contest *contest, uint32_t rounds) {
    pl_device *d = r->device;
    float medians[PL_CUDA_MAX_OPTIONS] = {0};
    for (uint32_t i = 0; i < contest->count; i++) {
        qsort(contest->microseconds[i], rounds, sizeof(float), ascending);
        medians[i] = contest->microseconds[i][rounds / 2];
    }
    /* The rank that comes last to a collective waits for nobody, so its time is the collective's own. */
    if (contest->site.operation == PL_CUDA_REDUCE_NORM) pl_cuda_least_of_ranks(r, medians);
    if (!pl_cuda_healthy(d)) return;

    pl_choice choice = {.site = contest->site};
    bool is_forced = pl_cuda_allowed(d, contest->site.offered) & d->queue.shape.gpu.kernels.forced;
    uint32_t best = is_forced ? 1 : 0;
    for (uint32_t i = 0; i < contest->count; i++) {
        float *shown = &choice.microseconds[contest->options[i].candidate];
        if (*shown == 0 || medians[i] < *shown) *shown = medians[i];
        if (i > best && medians[i] <= WINNING_SHARE * medians[best]) best = i;
    }
    choice.winner = contest->options[best].candidate;
    choice.algorithm = contest->options[best].algorithm;
    insert(&d->choices.board->record, &choice);
}
