/* histogram.h: counts durations, in buckets from a millisecond to ten minutes. A zeroed one is empty. */
#pragma once

#include <stdint.h>

enum { PL_BUCKET_BOUNDS = 22 };
extern const double pl_bucket_seconds[PL_BUCKET_BOUNDS]; /* the most that each bucket takes, ascending */

typedef struct {
    uint64_t counts[PL_BUCKET_BOUNDS + 1]; /* the last has no bound */
    double sum_seconds;
} pl_histogram;

void pl_histogram_add(pl_histogram *h, int64_t duration_ns);
