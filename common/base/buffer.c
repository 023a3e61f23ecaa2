#include "common/base/buffer.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/size.h"
#include "common/base/status.h"

static bool make_room(pl_buffer *b, size_t count) {
    if (b->failed) return false;
    size_t needed = pl_add(pl_add(b->size, count), 1);
    if (b->data && needed <= b->capacity) return true;
    size_t capacity = PL_MAX(PL_MAX(needed, pl_mul(b->capacity, 2)), (size_t)64);
    char *data = capacity < SIZE_MAX / 2 ? realloc(b->data, capacity) : NULL;
    b->failed = !data;
    if (!data) return false;
    b->data = data;
    b->capacity = capacity;
    return true;
}

void pl_buffer_append(pl_buffer *b, const void *bytes, size_t count) {
    if (count == 0 || !make_room(b, count)) return;
    memcpy(b->data + b->size, bytes, count);
    b->size += count;
    b->data[b->size] = '\0';
}

void pl_buffer_append_text(pl_buffer *b, const char *text) {
    pl_buffer_append(b, text, strlen(text));
}

void pl_buffer_printf(pl_buffer *b, const char *format, ...) {
    va_list args;
    va_start(args, format);
    int count = vsnprintf(NULL, 0, format, args);
    va_end(args);
    if (count <= 0 || !make_room(b, (size_t)count)) return;
    va_start(args, format);
    vsnprintf(b->data + b->size, (size_t)count + 1, format, args);
    va_end(args);
    b->size += (size_t)count;
}

void pl_buffer_truncate(pl_buffer *b, size_t size) {
    PL_ASSERT(size <= b->size);
    b->size = size;
    if (b->data) b->data[size] = '\0';
}

void pl_buffer_drop_front(pl_buffer *b, size_t count) {
    PL_ASSERT(count <= b->size);
    if (count == 0) return;
    memmove(b->data, b->data + count, b->size - count);
    pl_buffer_truncate(b, b->size - count);
}

const char *pl_buffer_text(const pl_buffer *b) {
    return b->data ? b->data : "";
}

void pl_buffer_free(pl_buffer *b) {
    free(b->data);
    *b = (pl_buffer){0};
}
