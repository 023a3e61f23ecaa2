#include "coordinator/engine/histogram.h"

/* Closest together where the time between tokens lies. */
const double pl_bucket_seconds[PL_BUCKET_BOUNDS] = {0.001, 0.0025, 0.005, 0.0075, 0.01, 0.015, 0.025, 0.04,
                                                    0.06,  0.1,    0.15,  0.25,   0.5,  1,     2.5,   5,
                                                    10,    20,     40,    80,     200,  600};

void pl_histogram_add(pl_histogram *h, int64_t duration_ns) {
    double seconds = (double)duration_ns / 1e9;
    int bucket = 0;
    while (bucket < PL_BUCKET_BOUNDS && seconds > pl_bucket_seconds[bucket]) bucket++;
    h->counts[bucket]++;
    h->sum_seconds += seconds;
}
