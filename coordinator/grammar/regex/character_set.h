/* character_set.h: a set of code points, as ranges that are in order and do not touch. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum {
    PL_LAST_CODE_POINT = 0x10FFFF,
    PL_FIRST_SURROGATE = 0xD800,
    PL_FIRST_LOW_SURROGATE = 0xDC00,
    PL_LAST_SURROGATE = 0xDFFF,
    PL_MAX_SET_RANGES = 4096, /* The largest of Unicode's properties has under a thousand. */
};

typedef struct {
    uint32_t first, last;
} pl_code_range;

/* A set that is borrowed. */
typedef struct {
    const pl_code_range *ranges; /* [count] */
    uint32_t count;
} pl_characters;

/* A set that is being built. Clear it first. */
typedef struct {
    uint32_t count;
    bool overflowed; /* A range was left out for want of room. */
    pl_code_range ranges[PL_MAX_SET_RANGES];
} pl_character_set;

static inline void pl_set_clear(pl_character_set *set) {
    set->count = 0;
    set->overflowed = false;
}

static inline pl_characters pl_set_view(const pl_character_set *set) {
    return (pl_characters){.ranges = set->ranges, .count = set->count};
}

void pl_set_add(pl_character_set *set, uint32_t first, uint32_t last);
void pl_set_add_all(pl_character_set *set, pl_characters others);
void pl_set_invert(pl_character_set *set);

bool pl_characters_equal(pl_characters a, pl_characters b);
/* Whether the set has `code`. The same goes for every code point from there to `*run_last`. */
bool pl_characters_have(pl_characters set, uint32_t code, uint32_t *run_last);
