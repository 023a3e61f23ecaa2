/* merges.c: merging through a window gives the same tokens as merging the whole word, for this reason. A
 * series of tokens is the result for its text if, and only if, each pair of neighbours is the result for that
 * pair's text, since the first merge across a boundary would also happen in that pair alone. A window
 * releases all but its last tokens, and the next window starts from the symbols of those. If it finds the
 * same first token, then every pair of neighbours has been seen together in some window. */
#include "coordinator/text/tokenizer/merges.h"

#include <stdlib.h>

#include "common/base/random.h"

#define OVERLAP (PL_MERGE_WINDOW / 8)
#define QUEUE_PER_SYMBOL 2 /* one entry each to begin with; a merge takes one and adds up to two */
#define NO_SYMBOL UINT32_MAX

struct pl_merge_rule {
    uint64_t pair;
    uint32_t rank; /* from 1; 0 in an empty slot */
    int32_t merged;
};

/* The symbols of a word form a linked list, in which each token is represented by its first symbol. */
struct pl_merge_symbol {
    int32_t initial, id;
    uint32_t previous, next;
    uint32_t rank; /* of the rule for this token and the next, or 0 */
    int32_t merged;
};

bool pl_merges_reserve(pl_merges *m, size_t count, pl_status *st) {
    size_t slots = 2;
    while (slots < 2 * count) slots *= 2;
    *m = (pl_merges){.slots = calloc(slots, sizeof *m->slots), .mask = slots - 1};
    return m->slots || pl_fail_memory(st);
}

static uint64_t pair_of(int32_t left, int32_t right) {
    return (uint64_t)(uint32_t)left << 32 | (uint32_t)right;
}

static pl_merge_rule *slot_for(const pl_merges *m, uint64_t pair) {
    size_t at = pl_mix64(pair) & m->mask;
    while (m->slots[at].rank && m->slots[at].pair != pair) at = (at + 1) & m->mask;
    return &m->slots[at];
}

void pl_merges_add(pl_merges *m, int32_t left, int32_t right, int32_t merged, bool ties) {
    PL_ASSERT(m->count < m->mask);
    uint64_t pair = pair_of(left, right);
    m->rank += m->count++ == 0 || !ties;
    *slot_for(m, pair) = (pl_merge_rule){pair, m->rank, merged};
}

void pl_merges_free(pl_merges *m) {
    free(m->slots);
}

/* The queue is a binary heap of (rank, position). An entry is stale once its symbol's rank has changed. */
static void enqueue(pl_merger *m, uint64_t entry) {
    uint32_t at = m->queued++;
    for (; at > 0 && m->queue[(at - 1) / 2] > entry; at = (at - 1) / 2) m->queue[at] = m->queue[(at - 1) / 2];
    m->queue[at] = entry;
}

static uint64_t dequeue(pl_merger *m) {
    uint64_t least = m->queue[0];
    uint64_t last = m->queue[--m->queued];
    uint32_t at = 0;
    for (uint32_t child = 1; child < m->queued; at = child, child = 2 * at + 1) {
        child += child + 1 < m->queued && m->queue[child + 1] < m->queue[child];
        if (last <= m->queue[child]) break;
        m->queue[at] = m->queue[child];
    }
    m->queue[at] = last;
    return least;
}

static void rank_pair(pl_merger *m, uint32_t at) {
    pl_merge_symbol *left = &m->symbols[at];
    left->rank = 0;
    if (left->next == m->count) return;
    const pl_merge_rule *rule = slot_for(m->merges, pair_of(left->id, m->symbols[left->next].id));
    if (!rule->rank || pl_is_control(m->banned, rule->merged)) return;
    left->rank = rule->rank;
    left->merged = rule->merged;
    enqueue(m, (uint64_t)rule->rank << 32 | at);
}

static void merge_window(pl_merger *m) {
    pl_merge_symbol *symbols = m->symbols;
    for (uint32_t at = 0; at < m->count; at++) {
        symbols[at].id = symbols[at].initial;
        symbols[at].previous = at > 0 ? at - 1 : NO_SYMBOL;
        symbols[at].next = at + 1;
    }
    for (uint32_t at = 0; at < m->count; at++) rank_pair(m, at);
    while (m->queued > 0) {
        uint64_t entry = dequeue(m);
        uint32_t at = (uint32_t)entry;
        pl_merge_symbol *left = &symbols[at];
        if (left->rank != entry >> 32) continue;
        pl_merge_symbol *right = &symbols[left->next];
        right->rank = 0;
        left->id = left->merged;
        left->next = right->next;
        if (left->next < m->count) symbols[left->next].previous = at;
        rank_pair(m, at);
        if (left->previous != NO_SYMBOL) rank_pair(m, left->previous);
    }
}

/* Merges, releases the tokens that start before `end`, and keeps the symbols of the rest. */
static bool release_tokens(pl_merger *m, uint32_t end, pl_status *st) {
    merge_window(m);
    bool agrees = m->carried_size == 0 || m->carried_size == m->symbols[0].next;
    uint32_t at = 0;
    for (; at < end; at = m->symbols[at].next) pl_buffer_append(m->ids, &m->symbols[at].id, sizeof(int32_t));
    if (!agrees || (end < m->count && at == m->count))
        return pl_fail(st, PL_INVALID,
                       "the text has a word whose merges reach back over %u characters; break it up",
                       OVERLAP);
    m->carried_size = at < m->count ? m->symbols[at].next - at : 0;
    m->count -= at;
    for (uint32_t i = 0; i < m->count; i++) m->symbols[i].initial = m->symbols[at + i].initial;
    return !m->ids->failed || pl_fail_memory(st);
}

static bool grow(pl_merger *m, pl_status *st) {
    uint32_t capacity = m->capacity ? 2 * m->capacity : 64;
    pl_merge_symbol *symbols = realloc(m->symbols, capacity * sizeof *symbols);
    if (!symbols) return pl_fail_memory(st);
    m->symbols = symbols;
    free(m->queue);
    m->queue = malloc(sizeof *m->queue * QUEUE_PER_SYMBOL * capacity);
    if (!m->queue) return pl_fail_memory(st);
    m->capacity = capacity;
    return true;
}

bool pl_merger_push(pl_merger *m, int32_t id, pl_status *st) {
    if (m->count == PL_MERGE_WINDOW && !release_tokens(m, PL_MERGE_WINDOW - OVERLAP, st)) return false;
    if (m->count == m->capacity && !grow(m, st)) return false;
    m->symbols[m->count++].initial = id;
    return true;
}

bool pl_merger_end_word(pl_merger *m, pl_status *st) {
    return m->count == 0 || release_tokens(m, m->count, st);
}

void pl_merger_free(pl_merger *m) {
    free(m->symbols);
    free(m->queue);
}

size_t pl_merger_max_bytes(void) {
    return PL_MERGE_WINDOW * (2 * sizeof(pl_merge_symbol) + QUEUE_PER_SYMBOL * sizeof(uint64_t));
}
