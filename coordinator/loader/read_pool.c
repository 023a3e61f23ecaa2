/* read_pool.c: a circular queue of reads, and the threads that serve it. */
#include "coordinator/loader/read_pool.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "common/wire/ring.h"
#include "coordinator/loader/staging.h"
#include "coordinator/util/thread.h"

typedef struct {
    pl_read read;
    bool done;
    pl_status status;
} job;

struct pl_read_pool {
    pthread_t threads[PL_MAX_READERS];
    uint32_t thread_count;
    int doorbell;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed;
    job jobs[PL_RING_MAX_SLOTS];
    uint64_t submitted, begun, taken;
    pl_read last_taken;
    bool stopping;
};

/* Returns NULL once the pool is stopping. Every byte of the job's file before `*finished` has been read. */
static job *wait_for_job(pl_read_pool *pool, uint64_t *finished) {
    pthread_mutex_lock(&pool->lock);
    while (pool->begun == pool->submitted && !pool->stopping) pthread_cond_wait(&pool->changed, &pool->lock);
    job *j = pool->stopping ? NULL : &pool->jobs[pool->begun++ % PL_RING_MAX_SLOTS];
    *finished =
        j && pool->last_taken.path == j->read.path ? pool->last_taken.offset + pool->last_taken.bytes : 0;
    pthread_mutex_unlock(&pool->lock);
    return j;
}

static void *run_jobs(void *context) {
    pl_read_pool *pool = context;
    pl_uncached_file file = {0};
    pthread_setname_np(pthread_self(), "reading");
    uint64_t finished = 0;
    for (job *j; (j = wait_for_job(pool, &finished));) {
        pl_read *read = &j->read;
        if (file.path != read->path) pl_uncached_file_close(&file);
        bool ok = (file.path || pl_uncached_file_open(&file, read->path, true, &j->status)) &&
                  pl_uncached_file_read(&file, read->offset, read->bytes, read->buffer, &j->status) &&
                  pl_uncached_file_stamp(&file, &read->stamp, &j->status);
        if (ok) pl_uncached_file_drop_before(&file, finished);
        if (ok && read->on_read) read->on_read(read->context);
        pthread_mutex_lock(&pool->lock);
        j->done = true;
        pthread_mutex_unlock(&pool->lock);
        eventfd_write(pool->doorbell, 1);
    }
    pl_uncached_file_close(&file);
    return NULL;
}

pl_read_pool *pl_read_pool_start(uint32_t threads, int doorbell, pl_status *st) {
    pl_read_pool *pool = calloc(1, sizeof *pool);
    if (!pool) {
        pl_fail_memory(st);
        return NULL;
    }
    pool->doorbell = doorbell;
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->changed, NULL);
    for (; pool->thread_count < PL_MIN(threads, PL_MAX_READERS); pool->thread_count++) {
        if (pl_thread_start(&pool->threads[pool->thread_count], run_jobs, pool, st)) continue;
        pl_read_pool_stop(pool);
        return NULL;
    }
    return pool;
}

void pl_read_pool_submit(pl_read_pool *pool, const pl_read *read) {
    pthread_mutex_lock(&pool->lock);
    PL_ASSERT(pool->submitted - pool->taken < PL_RING_MAX_SLOTS);
    pool->jobs[pool->submitted++ % PL_RING_MAX_SLOTS] = (job){.read = *read};
    pthread_cond_signal(&pool->changed);
    pthread_mutex_unlock(&pool->lock);
}

bool pl_read_pool_take(pl_read_pool *pool, pl_read *read, pl_status *st) {
    pthread_mutex_lock(&pool->lock);
    const job *j = &pool->jobs[pool->taken % PL_RING_MAX_SLOTS];
    bool ready = pool->taken < pool->submitted && j->done &&
                 (j->status.code == PL_OK || pl_fail(st, j->status.code, "%s", j->status.text));
    if (ready) *read = pool->last_taken = j->read;
    pool->taken += ready;
    pthread_mutex_unlock(&pool->lock);
    return ready;
}

void pl_read_pool_stop(pl_read_pool *pool) {
    if (!pool) return;
    pthread_mutex_lock(&pool->lock);
    pool->stopping = true;
    pthread_cond_broadcast(&pool->changed);
    pthread_mutex_unlock(&pool->lock);
    while (pool->thread_count > 0) pthread_join(pool->threads[--pool->thread_count], NULL);
    pthread_cond_destroy(&pool->changed);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}
