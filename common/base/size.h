/* size.h: 64-bit sizes. Arithmetic saturates at SIZE_MAX, so that a size which overflowed never fits. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "common/base/portable.h"

PL_BEGIN_C

#define PL_KIB ((size_t)1 << 10)
#define PL_MIB ((size_t)1 << 20)
#define PL_GIB ((size_t)1 << 30)

static inline size_t pl_add(size_t a, size_t b) {
    return a > SIZE_MAX - b ? SIZE_MAX : a + b;
}

static inline size_t pl_sub(size_t a, size_t b) { /* stops at 0 */
    return a > b ? a - b : 0;
}

static inline size_t pl_mul(size_t a, size_t b) {
    return b != 0 && a > SIZE_MAX / b ? SIZE_MAX : a * b;
}

PL_INLINE size_t pl_ceil_div(size_t n, size_t unit) {
    return n / unit + (n % unit != 0);
}

static inline size_t pl_round_up(size_t n, size_t unit) {
    return pl_mul(pl_ceil_div(n, unit), unit);
}

/* Reads "4096", "1.5GiB", "24 gb" or "512M". K, M, G and T count in 1,024s, except as KB, MB, GB and TB. */
bool pl_size_parse(const char *text, size_t *bytes);

/* Returned by value, for use inside a call: printf("%s", pl_size_text(n).text) gives "1.50 GiB". */
typedef struct {
    char text[24];
} pl_size_string;
pl_size_string pl_size_text(size_t bytes);

PL_END_C
