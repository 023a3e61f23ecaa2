#include "coordinator/api/background.h"

#include <pthread.h>
#include <stdlib.h>

#include "coordinator/util/thread.h"

struct pl_background {
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    pl_background_job *first, *last;
    bool stopping;
};

/* Returns NULL once the thread is to stop and no job is left. */
static pl_background_job *wait_for_job(pl_background *b) {
    pthread_mutex_lock(&b->lock);
    while (!b->first && !b->stopping) pthread_cond_wait(&b->changed, &b->lock);
    pl_background_job *job = b->first;
    if (job) b->first = job->next;
    pthread_mutex_unlock(&b->lock);
    return job;
}

static void *run_jobs(void *background) {
    pthread_setname_np(pthread_self(), "api-background");
    for (pl_background_job *job = wait_for_job(background); job; job = wait_for_job(background))
        job->run(job->context);
    return NULL;
}

pl_background *pl_background_start(pl_status *st) {
    pl_background *b = malloc(sizeof *b);
    if (!b) {
        pl_fail_memory(st);
        return NULL;
    }
    *b = (pl_background){.lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    if (pl_thread_start(&b->thread, run_jobs, b, st)) return b;
    free(b);
    return NULL;
}

void pl_background_add(pl_background *b, pl_background_job *job) {
    job->next = NULL;
    pthread_mutex_lock(&b->lock);
    *(b->first ? &b->last->next : &b->first) = job;
    b->last = job;
    pthread_cond_signal(&b->changed);
    pthread_mutex_unlock(&b->lock);
}

void pl_background_stop(pl_background *b) {
    if (!b) return;
    pthread_mutex_lock(&b->lock);
    b->stopping = true;
    pthread_cond_signal(&b->changed);
    pthread_mutex_unlock(&b->lock);
    pthread_join(b->thread, NULL);
    pthread_cond_destroy(&b->changed);
    pthread_mutex_destroy(&b->lock);
    free(b);
}
