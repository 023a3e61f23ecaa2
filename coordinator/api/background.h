/* background.h: one thread that runs slow jobs in turn, away from a server's loop.
 *     pl_background *b = pl_background_start(st);
 *     pl_background_add(b, &job);   // the caller keeps `job` alive until it has run
 *     pl_background_stop(b); */
#pragma once

#include "common/base/status.h"

typedef struct pl_background pl_background;

typedef struct pl_job {
    void (*run)(void *context);
    void *context;
    struct pl_job *next;
} pl_job;

pl_background *pl_background_start(pl_status *st);
void pl_background_add(pl_background *b, pl_job *job);
void pl_background_stop(pl_background *b); /* runs the jobs that are left, then frees it; NULL is fine */
