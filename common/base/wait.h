/* wait.h: the clock, and a counter that threads or processes wait on. A wait spins briefly and then
 * sleeps: spinning answers in under a microsecond, but on a shared core it starves whom it waits for. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "common/base/portable.h"

PL_BEGIN_C

#define PL_MICROSECOND_NS ((int64_t)1000)
#define PL_MILLISECOND_NS ((int64_t)1000000)
#define PL_SECOND_NS ((int64_t)1000000000)
#define PL_FOREVER INT64_MAX

int64_t pl_now_ns(void); /* monotonic */
double pl_seconds_since(int64_t start_ns);

/* Zeroed, it stands at 0. It may live in shared memory. It wraps, and compares correctly while the
 * waiter is less than 2^31 behind. Advancing releases the caller's writes; reading acquires them. */
typedef struct __attribute__((aligned(64))) {
    uint32_t value;
    uint32_t sleepers;
} pl_counter;

uint32_t pl_counter_read(const pl_counter *c);
uint32_t pl_counter_advance(pl_counter *c); /* adds one, wakes the waiters, and returns the new value */
bool pl_counter_reached(const pl_counter *c, uint32_t target);
/* False if `deadline_ns`, a time on pl_now_ns's clock or PL_FOREVER, came first. */
bool pl_counter_wait(pl_counter *c, uint32_t target, int64_t spin_ns, int64_t deadline_ns);

PL_END_C
