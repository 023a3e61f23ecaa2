/* utf8.h: checks and walks UTF-8. Only the two checks may be given text that is not valid.
 *     for (size_t at = 0; at < text.size;) use(pl_utf8_next(text, &at)); */
#pragma once

#include "common/base/slice.h"

#define PL_UTF8_REPLACEMENT "\xEF\xBF\xBD"

/* The size of the character that starts with this byte; 0 if none can. */
static inline size_t pl_utf8_size(uint8_t lead) {
    if (lead < 0x80) return 1;
    if (lead < 0xC2 || lead > 0xF4) return 0;
    return lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
}

static inline bool pl_utf8_is_tail(uint8_t byte) {
    return (byte & 0xC0) == 0x80;
}

/* Whether `byte` may be byte `index` (from 1) of a character. Overlong forms and surrogates may not. */
static inline bool pl_utf8_may_follow(uint8_t lead, size_t index, uint8_t byte) {
    if (index > 1) return pl_utf8_is_tail(byte);
    uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
    return byte >= low && byte <= high;
}

/* The size of the longest start of `text` that is whole, valid characters. */
size_t pl_utf8_valid_size(pl_slice text);

/* Each returns a character and moves `at` over it. */
int32_t pl_utf8_next(pl_slice text, size_t *at);
int32_t pl_utf8_previous(pl_slice text, size_t *at);

size_t pl_utf8_count(pl_slice text);
