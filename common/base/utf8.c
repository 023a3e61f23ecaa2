#include "common/base/utf8.h"

size_t pl_utf8_valid_size(pl_slice text) {
    const uint8_t *bytes = (const uint8_t *)text.data;
    for (size_t at = 0; at < text.size;) {
        size_t size = pl_utf8_size(bytes[at]);
        if (size == 0 || size > text.size - at) return at;
        for (size_t i = 1; i < size; i++)
            if (!pl_utf8_may_follow(bytes[at], i, bytes[at + i])) return at;
        at += size;
    }
    return text.size;
}

int32_t pl_utf8_next(pl_slice text, size_t *at) {
    const uint8_t *bytes = (const uint8_t *)text.data + *at;
    size_t size = pl_utf8_size(bytes[0]);
    int32_t code = size == 1 ? bytes[0] : bytes[0] & (0x7F >> size);
    for (size_t i = 1; i < size; i++) code = code << 6 | (bytes[i] & 0x3F);
    *at += size;
    return code;
}

int32_t pl_utf8_previous(pl_slice text, size_t *at) {
    do --*at;
    while (pl_utf8_is_tail((uint8_t)text.data[*at]));
    size_t start = *at;
    return pl_utf8_next(text, &start);
}

size_t pl_utf8_count(pl_slice text) {
    size_t count = 0;
    for (size_t at = 0; at < text.size; at++) count += !pl_utf8_is_tail((uint8_t)text.data[at]);
    return count;
}
