/* thread_pool.h: a rank's threads. The thread that opens the pool is thread 0, and alone may call it.
 *     pl_thread_pool_run(pool, rows, normalise_row, &job);   // returns once every item is done
 * Each thread works forwards through its own run of consecutive items, then takes others' from the back.
 * A job waits for its items and never for a thread, so one that is asleep or descheduled delays nothing. */
#pragma once

#include <stdint.h>

#include "common/base/status.h"

typedef struct pl_thread_pool pl_thread_pool;
typedef void pl_task(const void *job, uint32_t item, uint32_t thread);

/* `cpus` is [threads] processors to pin the threads to, the caller included, or NULL. */
pl_thread_pool *pl_thread_pool_open(uint32_t threads, const uint32_t *cpus, pl_status *st);
void pl_thread_pool_close(pl_thread_pool *p); /* takes NULL; the caller gets its old processors back */
void pl_thread_pool_run(pl_thread_pool *p, uint32_t items, pl_task *task, const void *job);
