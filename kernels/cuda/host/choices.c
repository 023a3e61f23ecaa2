#include "kernels/cuda/host/choices.h"

#include "common/choice/board.h"
#include "kernels/cuda/host/products.h"

uint32_t pl_cuda_allowed(const pl_device *d, uint32_t candidates) {
    return candidates & ~d->queue.shape.gpu.kernels.forbidden & ~d->choices.barred;
}

uint32_t pl_cuda_users_of_blas(const pl_device *d, bool fp8) {
    if (fp8) return d->queue.shape.gpu.fp8_products ? PL_CUDA_BIT(PL_CUDA_CUBLASLT_FP8) : 0;
    return PL_CUDA_BIT(PL_CUDA_CUBLASLT) |
           (d->queue.scratch.slab_bytes > 0 ? PL_CUDA_BIT(PL_CUDA_DECODED_SLAB) : 0);
}

/* Notes */

void pl_cuda_note(pl_device *d, uint32_t candidates, bool loaded) {
    pl_choice_board *board = d->choices.board;
    if (!board || !pl_cuda_healthy(d)) return; /* The note that a failure met must stay. */
    board->loaded = loaded;
    board->suspects = candidates;
    board->notes++;
}

bool pl_cuda_try(pl_device *d, uint32_t candidates) {
    uint32_t allowed = pl_cuda_allowed(d, candidates);
    /* A fault of the work so far is not theirs. */
    if (allowed && d->choices.board && pl_cuda_healthy(d) && pl_cuda_check_launches(&d->failure))
        pl_cuda_op_finish(d, &(pl_status){0});
    pl_cuda_note(d, allowed, false);
    return allowed && pl_cuda_healthy(d);
}

void pl_cuda_tried(pl_device *d) {
    if (!d->choices.board || !pl_cuda_healthy(d) || !pl_cuda_check_launches(&d->failure)) return;
    pl_cuda_note(d, d->choices.board->suspects, true);
    pl_cuda_op_finish(d, &(pl_status){0});
    pl_cuda_note(d, 0, false);
}

void pl_cuda_condemn(pl_device *d, pl_cuda_candidate candidate, const char *evidence) {
    const char *name = pl_candidates[candidate].name;
    pl_cuda_note(d, PL_CUDA_BIT(candidate), true);
    if (d->choices.board) d->choices.board->wrong = true;
    if (d->queue.shape.gpu.kernels.forced & PL_CUDA_BIT(candidate)) {
        pl_fail(&d->failure, PL_DEVICE, "%s gives wrong results on this GPU (%s); do not ask for it", name,
                evidence);
    } else {
        pl_fail(&d->failure, PL_DEVICE, "%s", evidence);
    }
}

/* Looking up */

uint32_t pl_cuda_rung(uint32_t rows) {
    if (rows > PL_CUDA_OWN_ROWS && rows <= PL_CUDA_FINE_RUNG_ROWS) return pl_cuda_bucket(rows, UINT32_MAX);
    uint32_t rung = 1;
    while (rung < rows) rung *= 2;
    return rung;
}

static int compare_but_for_rows(const pl_cuda_site *a, const pl_cuda_site *b) {
    const uint32_t fields[][2] = {{a->operation, b->operation},
                                  {a->outputs, b->outputs},
                                  {a->depth, b->depth},
                                  {a->variant, b->variant}};
    for (size_t i = 0; i < PL_COUNT(fields); i++)
        if (fields[i][0] != fields[i][1]) return fields[i][0] < fields[i][1] ? -1 : 1;
    return memcmp(&a->coding, &b->coding, sizeof a->coding);
}

int pl_cuda_compare_sites(const pl_cuda_site *a, const pl_cuda_site *b) {
    int order = compare_but_for_rows(a, b);
    return order ? order : (int)pl_cuda_rung(a->rows) - (int)pl_cuda_rung(b->rows);
}

/* A candidate's limit may lie inside a rung, so a call can have other offers than its rung's trial had. The
 * trial of the rung below or above then serves, if that had the same. */
static const pl_choice *find_trial(const pl_choice_record *r, const pl_cuda_site *site) {
    uint32_t at = 0;
    for (uint32_t end = r->count; at < end;) {
        uint32_t middle = (at + end) / 2;
        if (pl_cuda_compare_sites(&r->choices[middle].site, site) < 0) {
            at = middle + 1;
        } else {
            end = middle;
        }
    }
    const uint32_t nearest[] = {at, at - 1, at + 1};
    for (size_t i = 0; i < PL_COUNT(nearest); i++) {
        if (nearest[i] >= r->count) continue;
        const pl_choice *c = &r->choices[nearest[i]];
        if (compare_but_for_rows(&c->site, site) == 0 && c->site.offered == site->offered) return c;
    }
    return NULL;
}

/* Warm-up comes before the trials and must not depend on them, or the memory that it leaves free would. The
 * graphs that stand in for the real ones take whichever has the most launches. That is a library's candidate
 * where there is one, since it needs kernels of ours around it, and the collective that comes in two parts.
 */
static pl_cuda_candidate before_trials(const pl_device *d, const pl_cuda_site *site, uint32_t usable) {
    if (site->operation == PL_CUDA_REDUCE_NORM) usable &= PL_CUDA_BIT(PL_CUDA_SCATTERED_NORM);
    if (d->choices.phase != PL_CUDA_STANDING_IN || site->operation == PL_CUDA_STEP || !usable)
        return PL_CUDA_BASELINE;
    return (pl_cuda_candidate)(31 - __builtin_clz(usable));
}

pl_cuda_option pl_cuda_look_up(const pl_device *d, const pl_cuda_site *site) {
    const pl_kernel_policy *policy = &d->queue.shape.gpu.kernels;
    uint32_t usable = pl_cuda_allowed(d, site->offered), forced = usable & policy->forced;
    if (!usable) return (pl_cuda_option){.candidate = PL_CUDA_BASELINE};
    bool has_trials = d->choices.board && d->choices.phase == PL_CUDA_WARM;
    const pl_choice *c = has_trials ? find_trial(&d->choices.board->record, site) : NULL;
    pl_cuda_candidate chosen = forced           ? (pl_cuda_candidate)__builtin_ctz(forced)
                               : !policy->timed ? site->likeliest
                               : c              ? c->winner
                                                : before_trials(d, site, usable);
    if (!(usable & PL_CUDA_BIT(chosen))) return (pl_cuda_option){.candidate = PL_CUDA_BASELINE};
    /* cuBLASLt lists its algorithms anew for each bucket. One that had no trial takes the first. */
    bool same_plan = c && chosen == c->winner &&
                     pl_cuda_bucket(PL_MAX(site->rows, PL_CUDA_OWN_ROWS), UINT32_MAX) ==
                         pl_cuda_bucket(PL_MAX(c->site.rows, PL_CUDA_OWN_ROWS), UINT32_MAX);
    return (pl_cuda_option){.candidate = chosen, .algorithm = same_plan ? c->algorithm : 0};
}

pl_cuda_candidate pl_cuda_choose(pl_device *d, const pl_cuda_site *site) {
    const pl_cuda_choices *c = &d->choices;
    pl_cuda_option option = c->ask ? c->ask(c->context, site) : pl_cuda_look_up(d, site);
    d->blas.algorithm = option.algorithm;
    /* This is the first time that a candidate's work is recorded, which may fail too. */
    if (c->phase == PL_CUDA_STANDING_IN && c->board)
        pl_cuda_note(d, (c->board->suspects | PL_CUDA_BIT(option.candidate)) & PL_CUDA_EVERY_CANDIDATE,
                     false);
    return option.candidate;
}

/* It is judged on decode steps, where launches count. Other steps have it only if it is forced. */
void pl_cuda_begin_step(pl_device *d, const pl_batch *b) {
    const pl_batch_size *count = &b->header.count;
    pl_cuda_site site = {.operation = PL_CUDA_STEP, .rows = count->rows};
    bool forced = d->queue.shape.gpu.kernels.forced & PL_CUDA_BIT(PL_CUDA_DEPENDENT_LAUNCH);
    if (d->choices.can_launch_early &&
        (forced || (count->spans == count->rows && count->rows <= PL_CUDA_FINE_RUNG_ROWS)))
        pl_cuda_offer(&site, PL_CUDA_DEPENDENT_LAUNCH, false);
    d->queue.early = pl_cuda_choose(d, &site) == PL_CUDA_DEPENDENT_LAUNCH;
}
