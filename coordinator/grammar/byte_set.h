/* byte_set.h: a set of byte values, passed by value. A zeroed one is empty. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { PL_BYTE_SET_WORDS = 4 };

typedef struct {
    uint64_t words[PL_BYTE_SET_WORDS];
} pl_byte_set;

#define PL_ALL_BYTES ((pl_byte_set){.words = {UINT64_MAX, UINT64_MAX, UINT64_MAX, UINT64_MAX}})

static inline bool pl_byte_set_has(const pl_byte_set *set, uint8_t byte) {
    return set->words[byte / 64] >> byte % 64 & 1;
}

static inline void pl_byte_set_add(pl_byte_set *set, uint8_t byte) {
    set->words[byte / 64] |= UINT64_C(1) << byte % 64;
}

static inline void pl_byte_set_remove(pl_byte_set *set, uint8_t byte) {
    set->words[byte / 64] &= ~(UINT64_C(1) << byte % 64);
}

static inline void pl_byte_set_add_range(pl_byte_set *set, uint8_t first, uint8_t last) {
    for (unsigned word = first / 64; first <= last && word <= last / 64U; word++) {
        uint64_t from_first = word == first / 64U ? UINT64_MAX << first % 64 : UINT64_MAX;
        uint64_t to_last = word == last / 64U ? UINT64_MAX >> (63 - last % 64) : UINT64_MAX;
        set->words[word] |= from_first & to_last;
    }
}

static inline pl_byte_set pl_byte_set_union(pl_byte_set a, pl_byte_set b) {
    for (unsigned i = 0; i < PL_BYTE_SET_WORDS; i++) a.words[i] |= b.words[i];
    return a;
}

static inline pl_byte_set pl_byte_set_intersection(pl_byte_set a, pl_byte_set b) {
    for (unsigned i = 0; i < PL_BYTE_SET_WORDS; i++) a.words[i] &= b.words[i];
    return a;
}

static inline pl_byte_set pl_byte_set_difference(pl_byte_set a, pl_byte_set b) {
    for (unsigned i = 0; i < PL_BYTE_SET_WORDS; i++) a.words[i] &= ~b.words[i];
    return a;
}

/* The lowest byte of the set, or -1 if it is empty. */
static inline int pl_byte_set_lowest(const pl_byte_set *set) {
    for (int i = 0; i < PL_BYTE_SET_WORDS; i++)
        if (set->words[i]) return i * 64 + __builtin_ctzll(set->words[i]);
    return -1;
}
