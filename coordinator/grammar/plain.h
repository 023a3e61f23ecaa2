/* plain.h: plain characters are those that end neither a JSON string, nor a line, nor a tag. Some 95 in 100
 * tokens have no others, and inside a string all of those are allowed at once, without being tried. */
#pragma once

#include "coordinator/grammar/byte_set.h"

/* The byte that stands before a control token's text, and what an ordinary token has in its place. */
enum { PL_CONTROL_BYTE = 0xFF, PL_STRAY_BYTE = 0xFE };

/* Whether a plain character may have this byte. */
static inline bool pl_is_plain_byte(uint8_t byte) {
    return byte >= ' ' && byte != '"' && byte != '\\' && byte != '>' && byte != 0x7F && byte <= 0xF4;
}

/* The two separators are left out because the '.' of a schema's pattern does not match them. */
static inline bool pl_is_plain_character(int32_t code) {
    return code < 0x80 ? pl_is_plain_byte((uint8_t)code) : code != 0x2028 && code != 0x2029;
}

static inline uint8_t pl_ordinary_byte(char byte) {
    return (uint8_t)byte == PL_CONTROL_BYTE ? PL_STRAY_BYTE : (uint8_t)byte;
}
