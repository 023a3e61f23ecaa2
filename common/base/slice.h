/* slice.h: borrowed bytes, which may hold NUL and need not end in one. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "common/base/buffer.h"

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

static inline bool pl_slice_is(pl_slice a, const char *text) {
    return pl_slice_equal(a, pl_slice_of(text));
}

static inline pl_slice pl_slice_between(pl_slice text, size_t start, size_t end) {
    return (pl_slice){text.data + start, end - start};
}

static inline bool pl_slice_starts_with(pl_slice text, pl_slice prefix) {
    return text.size >= prefix.size && pl_slice_equal(pl_slice_between(text, 0, prefix.size), prefix);
}

static inline bool pl_slice_ends_with(pl_slice text, pl_slice suffix) {
    return text.size >= suffix.size &&
           pl_slice_equal(pl_slice_between(text, text.size - suffix.size, text.size), suffix);
}

/* Where `part` first occurs at or after `from`, or SIZE_MAX. */
static inline size_t pl_slice_find(pl_slice text, size_t from, pl_slice part) {
    const char *found = memmem(text.data + from, text.size - from, part.data, part.size);
    return found ? (size_t)(found - text.data) : SIZE_MAX;
}

static inline pl_slice pl_slice_of_buffer(const pl_buffer *b) {
    return (pl_slice){pl_buffer_text(b), b->size};
}

static inline void pl_buffer_append_slice(pl_buffer *b, pl_slice text) {
    pl_buffer_append(b, text.data, text.size);
}
