/* members.c: a node's c counts the members so far. Where there is no maximum, it stops counting once more
 * would make no difference, so that a long list returns to the same state. */
#include "coordinator/grammar/members.h"

#include "common/base/size.h"

/* The words of a group, and of its blob of settings. */
enum { OTHER, SEPARATOR, SETTINGS, FIRST_LISTED };
enum { MIN_COUNT, MAX_COUNT, FIRST_REQUIRED };

/* In c: the separator has come, so a member must. */
#define SEPARATED (UINT32_C(1) << 31)

static bool has_bit(const uint32_t *bits, uint32_t index) {
    return bits[index / 32] >> index % 32 & 1;
}

static uint32_t bit_words(size_t bits) {
    return (uint32_t)(bits / 32 + 1);
}

static pl_term intern_blob(pl_store *s, uint32_t words) {
    return pl_store_intern_reserved(s, (pl_node){.kind = PL_BLOB_NODE, .flags = PL_LIVE, .b = words});
}

/* Returns zeroed room for a blob, or NULL. */
static uint32_t *reserve_blob(pl_store *s, uint32_t words) {
    uint32_t *blob = pl_store_reserve(s, words);
    return blob ? memset(blob, 0, words * sizeof *blob) : NULL;
}

static pl_term make_state(pl_store *s, pl_node node, bool may_end, bool is_live) {
    node.flags = (may_end ? PL_NULLABLE : 0) | (is_live ? PL_LIVE : 0);
    node.shortest = !may_end;
    return pl_store_intern(s, node);
}

static pl_term make_settings(pl_store *s, const pl_members *m) {
    uint32_t size = FIRST_REQUIRED + bit_words(m->count), *words = reserve_blob(s, size);
    if (!words) return PL_NOTHING;
    words[MIN_COUNT] = PL_MIN(m->min, SEPARATED - 1);
    words[MAX_COUNT] = m->max < SEPARATED ? m->max : PL_UNBOUNDED;
    for (size_t i = 0; i < m->count; i++)
        words[FIRST_REQUIRED + i / 32] |= (uint32_t)m->required[i] << i % 32;
    return intern_blob(s, size);
}

static pl_term make_group(pl_store *s, const pl_members *m) {
    pl_term settings = make_settings(s, m);
    uint32_t *words = pl_store_reserve(s, pl_add(m->count, FIRST_LISTED));
    if (!words) return PL_NOTHING;
    words[OTHER] = m->other;
    words[SEPARATOR] = m->separator;
    words[SETTINGS] = settings;
    for (size_t i = 0; i < m->count; i++) words[FIRST_LISTED + i] = m->listed[i];
    return pl_store_intern_reserved(
        s, (pl_node){.kind = PL_GROUP_NODE, .flags = PL_LIVE, .b = (uint32_t)m->count + FIRST_LISTED});
}

pl_term pl_make_members(pl_store *s, const pl_members *m) {
    bool may_end = m->min == 0;
    for (size_t i = 0; i < m->count; i++) {
        if (m->required[i] && m->listed[i] == PL_NOTHING) return PL_NOTHING;
        may_end &= !m->required[i];
    }
    pl_node node = {.kind = m->any_order ? PL_UNORDERED_NODE : PL_ORDERED_NODE, .a = make_group(s, m)};
    if (m->any_order && reserve_blob(s, bit_words(m->count))) node.b = intern_blob(s, bit_words(m->count));
    return make_state(s, node, may_end, false);
}

static pl_member_scan read_node(const pl_store *s, const pl_node *node) {
    const pl_node *group = pl_node_of(s, node->a);
    const uint32_t *terms = pl_words_of(s, group), *settings = pl_words_of(s, pl_node_of(s, terms[SETTINGS]));
    bool is_ordered = node->kind == PL_ORDERED_NODE;
    return (pl_member_scan){.node = node,
                            .terms = terms,
                            .required = settings + FIRST_REQUIRED,
                            .seen = is_ordered ? NULL : pl_words_of(s, pl_node_of(s, node->b)),
                            .listed_count = group->b - FIRST_LISTED,
                            .min = settings[MIN_COUNT],
                            .max = settings[MAX_COUNT],
                            .count = node->c & ~SEPARATED,
                            .next = is_ordered ? node->b : 0};
}

/* Whether a list that has `count` members can be finished with those that are left. */
static bool can_finish(const pl_member_scan *scan, uint32_t count, uint32_t missing, uint32_t available,
                       bool has_other) {
    return (uint64_t)count + missing <= scan->max && scan->min <= scan->max &&
           (has_other || (uint64_t)count + available >= scan->min);
}

bool pl_members_are_live(const pl_store *s, const pl_node *node) {
    pl_member_scan scan = read_node(s, node);
    for (uint32_t i = 0; i < scan.listed_count; i++) {
        bool is_live = pl_has_flag(s, scan.terms[FIRST_LISTED + i], PL_LIVE);
        if (has_bit(scan.required, i) && !is_live) return false;
        scan.missing += has_bit(scan.required, i);
        scan.available += is_live;
    }
    if (!pl_has_flag(s, scan.terms[SEPARATOR], PL_LIVE)) scan.max = PL_MIN(scan.max, 1U);
    return can_finish(&scan, 0, scan.missing, scan.available, pl_has_flag(s, scan.terms[OTHER], PL_LIVE));
}

static bool is_available(const pl_member_scan *scan, uint32_t index) {
    return scan->terms[FIRST_LISTED + index] != PL_NOTHING && !(scan->seen && has_bit(scan->seen, index));
}

pl_member_scan pl_members_scan(pl_store *s, const pl_node *node) {
    pl_member_scan scan = read_node(s, node);
    scan.store = s;
    if (scan.terms[SEPARATOR] == PL_NOTHING) scan.max = PL_MIN(scan.max, 1U);
    pl_store_spend(s, (scan.listed_count - scan.next) / 4);
    for (uint32_t i = scan.next; i < scan.listed_count; i++) {
        scan.available += is_available(&scan, i);
        scan.missing += is_available(&scan, i) && has_bit(scan.required, i);
    }
    return scan;
}

/* In order, each member that is passed is no longer available, and a required one cannot be passed. */
bool pl_members_next(pl_member_scan *scan) {
    bool has_other = scan->terms[OTHER] != PL_NOTHING, is_ordered = !scan->seen;
    while (scan->next < scan->listed_count) {
        if (is_ordered && scan->next > scan->node->b && has_bit(scan->required, scan->next - 1)) return false;
        uint32_t index = scan->next++;
        if (!is_available(scan, index)) continue;
        uint32_t missing = scan->missing - has_bit(scan->required, index), available = scan->available - 1;
        if (is_ordered) scan->available = available;
        scan->member = scan->terms[FIRST_LISTED + index];
        if (can_finish(scan, scan->count + 1, missing, available, has_other)) return true;
    }
    if (scan->next++ > scan->listed_count || !has_other || (is_ordered && scan->missing > 0)) return false;
    scan->member = scan->terms[OTHER];
    return can_finish(scan, scan->count + 1, scan->missing, 0, true);
}

pl_term pl_members_after(const pl_member_scan *scan) {
    pl_store *s = scan->store;
    pl_node node = *scan->node;
    uint32_t index = scan->next - 1, missing = scan->missing;
    bool is_listed = index < scan->listed_count;
    if (is_listed) missing -= has_bit(scan->required, index);
    if (!scan->seen) {
        node.b = PL_MIN(scan->next, scan->listed_count);
    } else if (is_listed) {
        uint32_t size = bit_words(scan->listed_count), *seen = pl_store_reserve(s, size);
        if (!seen) return PL_NOTHING;
        memcpy(seen, scan->seen, size * sizeof *seen);
        seen[index / 32] |= UINT32_C(1) << index % 32;
        node.b = intern_blob(s, size);
    }
    node.c = scan->count + 1;
    if (scan->max == PL_UNBOUNDED && scan->count >= PL_MAX(scan->min, 1U)) node.c = scan->count;
    /* Until a grammar is finished, a member that the minimum relies on may yet prove to match nothing. */
    bool is_live = node.flags & PL_LIVE && (!pl_is_local(node.a) || node.c >= scan->min);
    return make_state(s, node, missing == 0 && node.c >= scan->min, is_live);
}

pl_term pl_members_separator(pl_store *s, const pl_node *node, pl_term *rest) {
    pl_term separator = pl_words_of(s, pl_node_of(s, node->a))[SEPARATOR];
    if (node->c == 0 || node->c & SEPARATED || separator == PL_EMPTY_TEXT) return PL_EMPTY_TEXT;
    pl_member_scan scan = pl_members_scan(s, node);
    pl_node separated = *node;
    separated.c |= SEPARATED;
    *rest = pl_members_next(&scan) ? make_state(s, separated, false, !pl_is_local(node->a)) : PL_NOTHING;
    return separator;
}
