#include "kernels/cpu/thread_pool.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/size.h"
#include "common/base/wait.h"

#define SPIN_NS (200 * PL_MICROSECOND_NS) /* longer than the gaps within a step */
#define STACK_BYTES (256 * PL_KIB)
#define MAX_CPUS 8192

typedef struct {
    cpu_set_t sets[MAX_CPUS / CPU_SETSIZE];
} cpu_mask;

typedef struct {
    _Alignas(64) _Atomic uint64_t run; /* the items left: the end in the high half, the first in the low */
    pl_thread_pool *pool;
    pthread_t id;
} member;

struct pl_thread_pool {
    pl_counter posted, finished; /* jobs */
    _Alignas(64) _Atomic uint32_t unfinished_items;
    /* A thread reads these two only while it holds an item, which keeps the job from ending. */
    _Alignas(64) pl_task *task;
    const void *job;
    uint32_t threads, started_threads;
    atomic_bool closing;
    bool pinned;
    cpu_mask callers_cpus;
    member members[];
};

static bool claim(member *owner, bool from_front, uint32_t *item) {
    uint64_t run = atomic_load_explicit(&owner->run, memory_order_relaxed);
    for (;;) {
        uint32_t first = (uint32_t)run;
        uint32_t end = (uint32_t)(run >> 32);
        if (first == end) return false;
        *item = from_front ? first : end - 1;
        if (atomic_compare_exchange_weak(&owner->run, &run, from_front ? run + 1 : run - (1ULL << 32)))
            return true;
    }
}

static void work(pl_thread_pool *p, uint32_t thread) {
    uint32_t done = 0;
    for (uint32_t i = 0; i < p->threads; i++) {
        member *owner = &p->members[(thread + i) % p->threads];
        for (uint32_t item = 0; claim(owner, i == 0, &item); done++) p->task(p->job, item, thread);
    }
    if (done > 0 && atomic_fetch_sub(&p->unfinished_items, done) == done) pl_counter_advance(&p->finished);
}

static void *serve(void *argument) {
    member *self = argument;
    pl_thread_pool *p = self->pool;
    for (uint32_t seen = 0;;) {
        pl_counter_wait(&p->posted, seen + 1, SPIN_NS, PL_FOREVER);
        seen = pl_counter_read(&p->posted);
        if (atomic_load(&p->closing)) return NULL;
        work(p, (uint32_t)(self - p->members));
    }
}

void pl_thread_pool_run(pl_thread_pool *p, uint32_t items, pl_task *task, const void *job) {
    if (items <= 1 || p->threads == 1) {
        for (uint32_t item = 0; item < items; item++) task(job, item, 0);
        return;
    }
    p->task = task;
    p->job = job;
    atomic_store_explicit(&p->unfinished_items, items, memory_order_relaxed);
    for (uint64_t t = 0, first = 0; t < p->threads; t++) {
        uint64_t end = pl_ceil_div((t + 1) * items, p->threads);
        atomic_store_explicit(&p->members[t].run, end << 32 | first, memory_order_release);
        first = end;
    }
    uint32_t jobs = pl_counter_advance(&p->posted);
    work(p, 0);
    pl_counter_wait(&p->finished, jobs, SPIN_NS, PL_FOREVER);
}

static bool start_threads(pl_thread_pool *p, pl_status *st) {
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes) != 0) return pl_fail_memory(st);
    int error = pthread_attr_setstacksize(&attributes, STACK_BYTES);
    while (error == 0 && p->started_threads < p->threads) {
        member *m = &p->members[p->started_threads];
        m->pool = p;
        error = pthread_create(&m->id, &attributes, serve, m);
        p->started_threads += error == 0;
    }
    pthread_attr_destroy(&attributes);
    return error == 0 || pl_fail(st, PL_IO, "cannot start thread %u of %u: %s; lower --threads",
                                 p->started_threads + 1, p->threads, strerror(error));
}

static bool pin_threads(pl_thread_pool *p, const uint32_t *cpus, pl_status *st) {
    p->pinned = pthread_getaffinity_np(pthread_self(), sizeof p->callers_cpus, p->callers_cpus.sets) == 0;
    for (uint32_t t = 0; t < p->threads; t++) {
        cpu_mask mask = {0};
        CPU_SET_S(cpus[t], sizeof mask, mask.sets);
        int error = pthread_setaffinity_np(p->members[t].id, sizeof mask, mask.sets);
        if (error != 0)
            return pl_fail(st, PL_IO,
                           "cannot pin a thread to processor %u: %s; check the process's CPU set, then start "
                           "again",
                           cpus[t], strerror(error));
    }
    return true;
}

pl_thread_pool *pl_thread_pool_open(uint32_t threads, const uint32_t *cpus, pl_status *st) {
    size_t bytes = sizeof(pl_thread_pool) + threads * sizeof(member);
    pl_thread_pool *p = aligned_alloc(_Alignof(pl_thread_pool), bytes);
    if (!p) {
        pl_fail_memory(st);
        return NULL;
    }
    memset(p, 0, bytes);
    p->threads = threads;
    p->started_threads = 1;
    p->members[0].id = pthread_self();
    if (start_threads(p, st) && (!cpus || pin_threads(p, cpus, st))) return p;
    pl_thread_pool_close(p);
    return NULL;
}

void pl_thread_pool_close(pl_thread_pool *p) {
    if (!p) return;
    atomic_store(&p->closing, true);
    pl_counter_advance(&p->posted);
    for (uint32_t t = 1; t < p->started_threads; t++) pthread_join(p->members[t].id, NULL);
    if (p->pinned) pthread_setaffinity_np(pthread_self(), sizeof p->callers_cpus, p->callers_cpus.sets);
    free(p);
}
