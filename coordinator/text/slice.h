/* slice.h: borrowed bytes, which may hold NUL and need not end in one. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

typedef struct {
    const char *data;
    size_t size;
} pl_slice;

static inline pl_slice pl_slice_of(const char *text) {
    return (pl_slice){text, strlen(text)};
}

static inline bool pl_slice_equal(pl_slice a, pl_slice b) {
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}
