#include "coordinator/grammar/regex/character_set.h"

#include <string.h>

/* The index of the first range that ends at or after `code`, or the count. */
static uint32_t first_reaching(pl_characters set, uint32_t code) {
    uint32_t low = 0, high = set.count;
    if (high == 0 || set.ranges[high - 1].last < code) return high; /* Most sets are built in order. */
    while (low < high) {
        uint32_t middle = low + (high - low) / 2;
        if (set.ranges[middle].last < code)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

void pl_set_add(pl_character_set *set, uint32_t first, uint32_t last) {
    uint32_t start = first_reaching(pl_set_view(set), first > 0 ? first - 1 : 0), end = start;
    for (; end < set->count && set->ranges[end].first <= last + 1; end++) {
        if (set->ranges[end].first < first) first = set->ranges[end].first;
        if (set->ranges[end].last > last) last = set->ranges[end].last;
    }
    if (end == start && set->count == PL_MAX_SET_RANGES) {
        set->overflowed = true;
        return;
    }
    if (end != start + 1)
        memmove(set->ranges + start + 1, set->ranges + end, (set->count - end) * sizeof *set->ranges);
    set->ranges[start] = (pl_code_range){.first = first, .last = last};
    set->count = set->count + 1 - (end - start);
}

void pl_set_add_all(pl_character_set *set, pl_characters others) {
    for (uint32_t i = 0; i < others.count; i++)
        pl_set_add(set, others.ranges[i].first, others.ranges[i].last);
}

void pl_set_invert(pl_character_set *set) {
    uint32_t gaps = 0, from = 0;
    for (uint32_t i = 0; i < set->count; i++) {
        pl_code_range range = set->ranges[i];
        if (range.first > from) set->ranges[gaps++] = (pl_code_range){.first = from, .last = range.first - 1};
        from = range.last + 1;
    }
    set->count = gaps;
    if (from <= PL_LAST_CODE_POINT) pl_set_add(set, from, PL_LAST_CODE_POINT);
}

bool pl_characters_equal(pl_characters a, pl_characters b) {
    return a.count == b.count &&
           (a.count == 0 || memcmp(a.ranges, b.ranges, a.count * sizeof *a.ranges) == 0);
}

bool pl_characters_have(pl_characters set, uint32_t code, uint32_t *run_last) {
    uint32_t i = first_reaching(set, code);
    if (i == set.count) {
        *run_last = PL_LAST_CODE_POINT;
        return false;
    }
    bool inside = set.ranges[i].first <= code;
    *run_last = inside ? set.ranges[i].last : set.ranges[i].first - 1;
    return inside;
}
