/* bisection.h: finds the largest number in a range that passes a test, given that the least one does.
 *     pl_bisection search = {.least = least, .most = most};
 *     for (uint32_t n; pl_bisection_next(&search, &n);) pl_bisection_record(&search, n, fits(n));
 *     use(search.least); */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct {
    uint32_t least, most;
} pl_bisection;

/* Gives the number to test next. False once the search is over, when `least` is the answer. */
static inline bool pl_bisection_next(const pl_bisection *search, uint32_t *n) {
    if (search->least >= search->most) return false;
    *n = search->most - (search->most - search->least) / 2;
    return true;
}

static inline void pl_bisection_record(pl_bisection *search, uint32_t n, bool passed) {
    if (passed) {
        search->least = n;
    } else {
        search->most = n - 1;
    }
}
