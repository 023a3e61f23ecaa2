/* buffer.h: a growing string of bytes, for the coordinator. A zeroed buffer is empty. After a failed
 * allocation it ignores appends and sets `failed`, so a caller checks once, at the end:
 *     pl_buffer b = {0};
 *     pl_buffer_printf(&b, "%d tokens", n);
 *     if (b.failed) return pl_fail_memory(st);
 *     puts(pl_buffer_text(&b));
 *     pl_buffer_free(&b); */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "common/base/portable.h"

PL_BEGIN_C

typedef struct {
    char *data; /* NULL, or followed by a NUL that `size` does not count */
    size_t size;
    size_t capacity;
    bool failed;
} pl_buffer;

void pl_buffer_append(pl_buffer *b, const void *bytes, size_t count);
void pl_buffer_append_text(pl_buffer *b, const char *text);
void pl_buffer_printf(pl_buffer *b, const char *format, ...) PL_PRINTF(2, 3);
void pl_buffer_truncate(pl_buffer *b, size_t size);
void pl_buffer_drop_front(pl_buffer *b, size_t count);
const char *pl_buffer_text(const pl_buffer *b); /* never NULL */
void pl_buffer_free(pl_buffer *b);

PL_END_C
