#include "coordinator/loader/reading.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

#include "common/wire/ring.h"

typedef struct {
    pl_read read;
    bool done;
    pl_status status;
} job;

struct pl_reading {
    pthread_t threads[PL_MAX_READERS];
    uint32_t thread_count;
    int doorbell;

    pthread_mutex_t lock; /* guards the rest */
    pthread_cond_t changed;
    job jobs[PL_RING_MAX_SLOTS];
    uint64_t asked, begun, taken;
    pl_read last_taken;
    bool stopping;
};

/* NULL once it is stopping. Every byte of the job's file before `*finished` has been read. */
static job *wait_for_job(pl_reading *r, uint64_t *finished) {
    pthread_mutex_lock(&r->lock);
    while (r->begun == r->asked && !r->stopping) pthread_cond_wait(&r->changed, &r->lock);
    job *j = r->stopping ? NULL : &r->jobs[r->begun++ % PL_RING_MAX_SLOTS];
    *finished = j && r->last_taken.path == j->read.path ? r->last_taken.offset + r->last_taken.bytes : 0;
    pthread_mutex_unlock(&r->lock);
    return j;
}

static void *run_jobs(void *reading) {
    pl_reading *r = reading;
    pl_reader reader = {0};
    pthread_setname_np(pthread_self(), "reading");
    uint64_t finished = 0;
    for (job *j; (j = wait_for_job(r, &finished));) {
        pl_read *read = &j->read;
        if (reader.path != read->path) pl_reader_close(&reader);
        bool ok = (reader.path || pl_reader_open(&reader, read->path, true, &j->status)) &&
                  pl_reader_read(&reader, read->offset, read->bytes, read->buffer, &j->status) &&
                  pl_reader_stamp(&reader, &read->stamp, &j->status);
        if (ok) pl_reader_drop_before(&reader, finished);
        if (ok && read->inspect) read->inspect(read->context);
        pthread_mutex_lock(&r->lock);
        j->done = true;
        pthread_mutex_unlock(&r->lock);
        eventfd_write(r->doorbell, 1);
    }
    pl_reader_close(&reader);
    return NULL;
}

pl_reading *pl_reading_start(uint32_t threads, int doorbell, pl_status *st) {
    pl_reading *r = calloc(1, sizeof *r);
    if (!r) {
        pl_fail_memory(st);
        return NULL;
    }
    r->doorbell = doorbell;
    pthread_mutex_init(&r->lock, NULL);
    pthread_cond_init(&r->changed, NULL);
    for (; r->thread_count < PL_MIN(threads, PL_MAX_READERS); r->thread_count++) {
        int error = pthread_create(&r->threads[r->thread_count], NULL, run_jobs, r);
        if (error == 0) continue;
        pl_fail(st, PL_IO, "cannot start a thread: %s; raise the limit on processes", strerror(error));
        pl_reading_stop(r);
        return NULL;
    }
    return r;
}

void pl_reading_ask(pl_reading *r, const pl_read *read) {
    pthread_mutex_lock(&r->lock);
    PL_ASSERT(r->asked - r->taken < PL_RING_MAX_SLOTS);
    r->jobs[r->asked++ % PL_RING_MAX_SLOTS] = (job){.read = *read};
    pthread_cond_signal(&r->changed);
    pthread_mutex_unlock(&r->lock);
}

bool pl_reading_take(pl_reading *r, pl_read *read, pl_status *st) {
    pthread_mutex_lock(&r->lock);
    const job *j = &r->jobs[r->taken % PL_RING_MAX_SLOTS];
    bool ready = r->taken < r->asked && j->done &&
                 (j->status.code == PL_OK || pl_fail(st, j->status.code, "%s", j->status.text));
    if (ready) *read = r->last_taken = j->read;
    r->taken += ready;
    pthread_mutex_unlock(&r->lock);
    return ready;
}

void pl_reading_stop(pl_reading *r) {
    if (!r) return;
    pthread_mutex_lock(&r->lock);
    r->stopping = true;
    pthread_cond_broadcast(&r->changed);
    pthread_mutex_unlock(&r->lock);
    while (r->thread_count > 0) pthread_join(r->threads[--r->thread_count], NULL);
    pthread_cond_destroy(&r->changed);
    pthread_mutex_destroy(&r->lock);
    free(r);
}
