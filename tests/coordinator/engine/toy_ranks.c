#include "tests/coordinator/engine/toy_ranks.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

struct pl_ranks {
    pl_plan plan;
    toy_model model;
    pl_batch batches[PL_STEPS_IN_FLIGHT];
    int fd;
    uint64_t submitted, finished, taken;
    bool owes_masks[PL_STEPS_IN_FLIGHT];
    atomic_bool overdue;

    pthread_mutex_t lock; /* guards the rest, and the model while it runs */
    pl_sampler last_sampler;
    bool held, failed;
    uint64_t steps_to_live;
    int32_t poison;
};

pl_ranks *toy_ranks_create(const pl_settings *s) {
    pl_ranks *r = calloc(1, sizeof *r);
    PL_ASSERT(r);
    r->plan = (pl_plan){.fits = true, .settings = *s};
    r->model = toy_create(s->model.vocab, s->page_counts[PL_MAIN_POOL], pl_step_limit(s));
    for (size_t i = 0; i < PL_COUNT(r->batches); i++) {
        r->batches[i] = toy_batch_create(&r->model.limit);
        toy_batch_add_masks(&r->batches[i], &r->model);
    }
    r->steps_to_live = UINT64_MAX;
    r->poison = INT32_MAX;
    r->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    PL_ASSERT(r->fd >= 0);
    pthread_mutex_init(&r->lock, NULL);
    return r;
}

void toy_ranks_free(pl_ranks *r) {
    for (size_t i = 0; i < PL_COUNT(r->batches); i++) toy_batch_free(&r->batches[i], &r->model.limit);
    toy_free(&r->model);
    close(r->fd);
    pthread_mutex_destroy(&r->lock);
    free(r);
}

toy_model *toy_ranks_model(pl_ranks *r) {
    return &r->model;
}

pl_sampler toy_ranks_last_sampler(pl_ranks *r) {
    pthread_mutex_lock(&r->lock);
    pl_sampler sampler = r->last_sampler;
    pthread_mutex_unlock(&r->lock);
    return sampler;
}

static void set_and_tell(pl_ranks *r, bool *flag, bool value) {
    pthread_mutex_lock(&r->lock);
    *flag = value;
    pthread_mutex_unlock(&r->lock);
    eventfd_write(r->fd, 1);
}

void toy_ranks_hold(pl_ranks *r, bool held) {
    set_and_tell(r, &r->held, held);
}

void toy_ranks_fail(pl_ranks *r) {
    set_and_tell(r, &r->failed, true);
}

void toy_ranks_fail_after(pl_ranks *r, uint64_t steps) {
    pthread_mutex_lock(&r->lock);
    r->steps_to_live = steps;
    pthread_mutex_unlock(&r->lock);
}

void toy_ranks_poison(pl_ranks *r, int32_t token) {
    pthread_mutex_lock(&r->lock);
    r->poison = token;
    pthread_mutex_unlock(&r->lock);
}

void toy_ranks_revive(pl_ranks *r) {
    toy_wipe(&r->model);
    r->submitted = r->finished = r->taken = 0;
    memset(r->owes_masks, 0, sizeof r->owes_masks);
    set_and_tell(r, &r->failed, false);
}

void toy_ranks_run_late(pl_ranks *r, bool overdue) {
    r->overdue = overdue;
    eventfd_write(r->fd, 1);
}

bool pl_ranks_step_is_overdue(const pl_ranks *ranks) {
    return ranks->overdue;
}

const pl_plan *pl_ranks_plan(const pl_ranks *ranks) {
    return &ranks->plan;
}

pl_batch *pl_ranks_free_batch(pl_ranks *ranks) {
    return ranks->submitted - ranks->taken < PL_STEPS_IN_FLIGHT
               ? &ranks->batches[ranks->submitted % PL_STEPS_IN_FLIGHT]
               : NULL;
}

void pl_ranks_submit(pl_ranks *ranks) {
    size_t slot = ranks->submitted % PL_STEPS_IN_FLIGHT;
    PL_ASSERT(++ranks->submitted - ranks->taken <= PL_STEPS_IN_FLIGHT);
    ranks->owes_masks[slot] = ranks->batches[slot].header.masks > 0;
    toy_spoil_masks(&ranks->batches[slot]);
    eventfd_write(ranks->fd, 1);
}

pl_batch *pl_ranks_batch_to_mask(pl_ranks *ranks) {
    size_t slot = ranks->taken % PL_STEPS_IN_FLIGHT;
    return ranks->owes_masks[slot] ? &ranks->batches[slot] : NULL;
}

void pl_ranks_submit_masks(pl_ranks *ranks) {
    PL_ASSERT(pl_ranks_batch_to_mask(ranks));
    ranks->owes_masks[ranks->taken % PL_STEPS_IN_FLIGHT] = false;
    eventfd_write(ranks->fd, 1);
}

const pl_batch *pl_ranks_take_finished(pl_ranks *ranks) {
    return ranks->taken < ranks->finished ? &ranks->batches[ranks->taken++ % PL_STEPS_IN_FLIGHT] : NULL;
}

int pl_ranks_fd(const pl_ranks *ranks) {
    return ranks->fd;
}

static void run_oldest(pl_ranks *r) {
    pl_batch *b = &r->batches[r->finished % PL_STEPS_IN_FLIGHT];
    r->failed = r->steps_to_live-- == 0;
    for (uint32_t i = 0; i < b->header.count.rows; i++)
        r->failed |= b->rows[PL_MAIN_POOL][i].token == r->poison;
    if (r->failed) return;
    r->finished++;
    const char *broken = toy_run(&r->model, b);
    if (broken) fprintf(stderr, "a step broke the rule %s\n", broken);
    PL_ASSERT(!broken);
    if (b->header.count.samplers > 0) r->last_sampler = b->samplers[0];
    if (r->finished < r->submitted) eventfd_write(r->fd, 1);
}

bool pl_ranks_check(pl_ranks *ranks, pl_status *st) {
    eventfd_read(ranks->fd, &(eventfd_t){0});
    pthread_mutex_lock(&ranks->lock);
    bool has_step =
        ranks->finished < ranks->submitted && !ranks->owes_masks[ranks->finished % PL_STEPS_IN_FLIGHT];
    if (!ranks->failed && !ranks->held && has_step) run_oldest(ranks);
    bool healthy = !ranks->failed;
    pthread_mutex_unlock(&ranks->lock);
    return healthy || pl_fail(st, PL_DEVICE, "rank 1 was killed");
}
