/* background.h: one thread that runs slow jobs in order, so that they do not block a server's event loop.
 *     pl_background *b = pl_background_start(st);
 *     pl_background_add(b, &job);   // the caller keeps `job` alive until it has run
 *     pl_background_stop(b); */
#pragma once

#include "common/base/status.h"

typedef struct pl_background pl_background;

typedef struct pl_background_job {
    void (*run)(void *context);
    void *context;
    struct pl_background_job *next;
} pl_background_job;

pl_background *pl_background_start(pl_status *st);
void pl_background_add(pl_background *b, pl_background_job *job);
void pl_background_stop(pl_background *b); /* runs the jobs that are left, then frees it; NULL is fine */
