/* span.h: borrowed bytes, which may hold NUL and need not end in one. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <string.h>

typedef struct {
    const char *data;
    size_t size;
} pl_span;

static inline pl_span pl_span_of(const char *text) {
    return (pl_span){text, strlen(text)};
}

static inline bool pl_span_equal(pl_span a, pl_span b) {
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}
