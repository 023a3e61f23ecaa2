#include "coordinator/grammar/store.h"

#include "common/base/size.h"

enum { FIRST_SLOTS = 1024 };

#define HASH_FACTOR UINT64_C(0x9E3779B97F4A7C15)

void pl_store_carve(pl_arena *a, pl_store_size capacity, pl_store *s) {
    *s = (pl_store){.capacity = capacity};
    s->memos = pl_take(a, PL_MEMO_COUNT, sizeof *s->memos);
    s->nodes = pl_take(a, capacity.nodes, sizeof *s->nodes);
    s->words = pl_take(a, capacity.words, sizeof *s->words);
    s->owners = pl_take(a, capacity.nodes, sizeof *s->owners);
    s->slots = pl_take(a, 2 * (size_t)capacity.nodes, sizeof *s->slots);
    s->stack = pl_take(a, capacity.nodes, sizeof *s->stack);
    s->marks = pl_take(a, capacity.nodes, sizeof *s->marks);
    s->stamps = pl_take(a, capacity.nodes, sizeof *s->stamps);
    s->visited = pl_take(a, capacity.nodes, sizeof *s->visited);
}

/* The table keeps the size that it has reached, so that a busy workspace does not spread it out again. */
void pl_store_clear(pl_store *s) {
    s->slot_mask |= FIRST_SLOTS - 1;
    memset(s->slots, 0, (s->slot_mask + (size_t)1) * sizeof *s->slots);
    memset(s->memos, 0, PL_MEMO_COUNT * sizeof *s->memos);
    s->used = (pl_store_size){0};
    s->trouble = PL_NO_TROUBLE;
    s->stack_size = s->depth = s->stamp = 0;
    s->generation = 1;
}

static inline uint64_t mix(uint64_t hash, uint64_t value) {
    hash = (hash ^ value) * HASH_FACTOR;
    return hash ^ hash >> 32;
}

static inline uint32_t hash_of(const pl_store *s, const pl_node *node, uint64_t owner) {
    uint64_t hash = mix(owner << 8 | node->kind, (uint64_t)node->c << 32 | node->b);
    if (!pl_has_words(node)) return (uint32_t)mix(hash, (uint64_t)node->a << 16);
    const uint32_t *words = pl_words_of(s, node);
    for (uint32_t i = 0; i < node->b; i++) hash = mix(hash, words[i]);
    return (uint32_t)hash;
}

static inline bool is_same(const pl_store *s, const pl_node *node, pl_term term) {
    const pl_node *other = &s->nodes[pl_index_of(term)];
    if (other->kind != node->kind || other->b != node->b || other->c != node->c) return false;
    bool same_a = pl_has_words(node)
                      ? memcmp(pl_words_of(s, node), pl_words_of(s, other), node->b * sizeof(uint32_t)) == 0
                      : other->a == node->a;
    return same_a && s->owners[pl_index_of(term)] == s->grammar->serial;
}

/* Returns the first slot on the way to the node at `index` that holds `content`. */
static uint32_t *slot_holding(const pl_store *s, uint32_t index, uint32_t content) {
    uint32_t at = hash_of(s, &s->nodes[index], s->owners[index]);
    while (s->slots[at & s->slot_mask] != content) at++;
    return &s->slots[at & s->slot_mask];
}

/* A rule is not in the table, since it equals no other, and changes when it is defined. */
static void spread_out(pl_store *s) {
    s->slot_mask = 2 * s->slot_mask + 1;
    memset(s->slots, 0, (s->slot_mask + (size_t)1) * sizeof *s->slots);
    for (uint32_t i = 0; i < s->used.nodes; i++)
        if (s->nodes[i].kind != PL_RULE_NODE) *slot_holding(s, i, 0) = PL_LOCAL | i;
}

/* With linear probing, the newest entry can simply be erased, since no other had to step over it. */
void pl_store_rewind(pl_store *s, pl_store_size used) {
    for (uint32_t i = s->used.nodes; i-- > used.nodes;) *slot_holding(s, i, PL_LOCAL | i) = 0;
    s->used = used;
    s->generation++;
}

static pl_term append(pl_store *s, pl_node node) {
    if (s->used.nodes == s->capacity.nodes) return pl_store_fail(s, PL_STORE_FULL);
    uint32_t index = s->used.nodes++;
    s->nodes[index] = node;
    s->owners[index] = s->grammar->serial;
    s->stamps[index] = 0;
    if (pl_has_words(&node)) s->used.words += node.b;
    return PL_LOCAL | index;
}

pl_term pl_store_intern(pl_store *s, pl_node node) {
    if (s->trouble) return PL_NOTHING;
    if (s->used.nodes > s->slot_mask / 2 && s->used.nodes < s->capacity.nodes) spread_out(s);
    if (node.flags & PL_NULLABLE) node.flags |= PL_LIVE;
    if (node.kind == PL_RULE_NODE) return append(s, node);
    for (uint32_t at = hash_of(s, &node, s->grammar->serial);; at++) {
        uint32_t *slot = &s->slots[at & s->slot_mask];
        if (*slot == 0) return *slot = append(s, node);
        if (is_same(s, &node, *slot)) return *slot;
    }
}

uint32_t *pl_store_reserve(pl_store *s, size_t words) {
    if (words > s->capacity.words - s->used.words) pl_store_fail(s, PL_STORE_FULL);
    return s->trouble ? NULL : s->words + s->used.words;
}

pl_term pl_store_intern_reserved(pl_store *s, pl_node node) {
    node.a = PL_LOCAL | s->used.words;
    return pl_store_intern(s, node);
}

pl_term pl_store_blob(pl_store *s, const void *data, size_t bytes) {
    size_t count = pl_ceil_div(bytes, sizeof(uint32_t));
    uint32_t *words = pl_store_reserve(s, count);
    if (!words) return PL_NOTHING;
    words[count - 1] = 0;
    memcpy(words, data, bytes);
    return pl_store_intern_reserved(s,
                                    (pl_node){.kind = PL_BLOB_NODE, .flags = PL_LIVE, .b = (uint32_t)count});
}

void pl_store_begin_walk(pl_store *s) {
    if (++s->stamp != 0) return;
    memset(s->stamps, 0, s->used.nodes * sizeof *s->stamps);
    s->stamp = 1;
}

uint32_t pl_child_count(const pl_node *node) {
    switch ((pl_node_kind)node->kind) {
    case PL_NOTHING_NODE:
    case PL_EMPTY_NODE:
    case PL_BYTES_NODE:
    case PL_BLOB_NODE: break;
    case PL_TEXT_NODE:
    case PL_REPEAT_NODE:
    case PL_RULE_NODE:
    case PL_ORDERED_NODE: return 1;
    case PL_CONCAT_NODE:
    case PL_BOTH_NODE:
    case PL_EXCEPT_NODE:
    case PL_UNORDERED_NODE: return 2;
    case PL_ANY_OF_NODE:
    case PL_GROUP_NODE: return node->b;
    }
    return 0;
}
