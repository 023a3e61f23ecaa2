/* store.h: where terms live. A term names a node of a finished grammar or, with PL_LOCAL set, one of the
 * store's own, which may refer to the grammar's. Local nodes are interned, so that equal terms have equal
 * names. A builder is a store over a grammar of just the two constants. A workspace is a store whose grammar
 * changes from call to call, so each local node belongs to the grammar under which it was made.
 *     pl_term term = pl_store_intern(s, (pl_node){.kind = PL_CONCAT_NODE, .a = head, .b = tail, ...});
 * A store has a fixed size. When it is full, or a walk goes too deep or takes too long, `trouble` is set, and
 * every result from then on is to be thrown away. */
#pragma once

#include "common/base/arena.h"
#include "coordinator/grammar/terms.h"

#define PL_LOCAL (UINT32_C(1) << 31)

typedef enum {
    PL_NOTHING_NODE,
    PL_EMPTY_NODE,
    PL_TEXT_NODE,      /* the bytes of blob a, from position b up to c */
    PL_CONCAT_NODE,    /* a, and then b */
    PL_BOTH_NODE,      /* a and b */
    PL_EXCEPT_NODE,    /* a and not b */
    PL_REPEAT_NODE,    /* a, from b to c times */
    PL_RULE_NODE,      /* a is its body */
    PL_ORDERED_NODE,   /* what is left of group a, from listed member b on; members.c explains c */
    PL_UNORDERED_NODE, /* the same, where blob b has a bit for each listed member that has come */
    /* These have b words, at offset a. */
    PL_BYTES_NODE, /* a pl_byte_set */
    PL_BLOB_NODE,  /* data for another node */
    /* Their words are terms. */
    PL_ANY_OF_NODE,
    PL_GROUP_NODE, /* the description of some members */
} pl_node_kind;

enum {
    PL_NULLABLE = 1,   /* It matches the empty text. */
    PL_LIVE = 2,       /* It is known to match some text. Every node of a finished grammar but one is. */
    PL_DEAD = 4,       /* It is known to match none. */
    PL_FINITE = 8,     /* It is known to match only finitely many. */
    PL_MARKUP = 16,    /* Each of its texts is known to have a byte that is not plain (plain.h). */
    PL_UNIVERSAL = 32, /* It is known to match every text. */
};

typedef struct {
    uint8_t kind, flags;
    uint16_t shortest; /* an estimate of its shortest text's size, which guides searches */
    uint32_t a, b, c;
} pl_node;

struct pl_grammar {
    uint64_t serial; /* No two grammars of a process share one, even after the first is freed. */
    pl_term root;
    uint32_t node_count, word_count;
    const pl_node *nodes;
    const uint32_t *words;
};

typedef enum { PL_NO_TROUBLE, PL_STORE_FULL, PL_TOO_DEEP, PL_OUT_OF_FUEL } pl_trouble;

typedef struct {
    uint32_t nodes, words;
} pl_store_size;

static inline size_t pl_store_bytes(pl_store_size size) {
    return size.nodes * sizeof(pl_node) + size.words * sizeof(uint32_t);
}

/* A derivative that was costly to take. */
typedef struct {
    uint64_t owner;
    uint32_t generation;
    pl_term term, result;
    bool checked;
    pl_byte_set same;
} pl_memo;

enum { PL_MEMO_COUNT = 256 };

typedef struct {
    const pl_grammar *grammar;
    pl_store_size used, capacity;
    pl_node *nodes;
    uint32_t *words;
    uint64_t *owners; /* [nodes]: the serial of each one's grammar */
    uint32_t *slots;  /* a hash table of local terms, with linear probing; it spreads out as it fills */
    uint32_t slot_mask;

    pl_trouble trouble;
    int64_t fuel; /* the steps of work that are left */
    uint32_t depth;

    uint64_t *stack; /* [nodes]: shared by walks, each of which leaves it as it found it */
    uint32_t stack_size;
    uint32_t *marks; /* [nodes]: a walk's notes, valid where `stamps` has its stamp */
    uint32_t *stamps, stamp;
    pl_term *visited; /* [nodes]: a walk's list */
    pl_memo *memos;   /* [PL_MEMO_COUNT] */
    uint32_t generation;
} pl_store;

/* `capacity.nodes` is a power of two. Only the parts of the block that come into use are touched. */
void pl_store_carve(pl_arena *a, pl_store_size capacity, pl_store *s);
void pl_store_clear(pl_store *s); /* also before the first use */
/* Forgets the nodes that were made since `used` was as given. */
void pl_store_rewind(pl_store *s, pl_store_size used);

pl_term pl_store_intern(pl_store *s, pl_node node);
/* Returns room for a node's words, or NULL. Fill it, and then intern the node before making any other. */
uint32_t *pl_store_reserve(pl_store *s, size_t words);
pl_term pl_store_intern_reserved(pl_store *s, pl_node node); /* `node.b` is the number of words */
pl_term pl_store_blob(pl_store *s, const void *data, size_t bytes);

/* Starts a walk, in which no local node is marked yet. */
void pl_store_begin_walk(pl_store *s);

static inline bool pl_is_local(pl_term term) {
    return term & PL_LOCAL;
}

static inline uint32_t pl_index_of(pl_term term) {
    return term & ~PL_LOCAL;
}

static inline const pl_node *pl_node_of(const pl_store *s, pl_term term) {
    return (pl_is_local(term) ? s->nodes : s->grammar->nodes) + pl_index_of(term);
}

static inline const uint32_t *pl_words_of(const pl_store *s, const pl_node *node) {
    return (pl_is_local(node->a) ? s->words : s->grammar->words) + pl_index_of(node->a);
}

static inline const uint8_t *pl_text_of(const pl_store *s, const pl_node *text) {
    return (const uint8_t *)pl_words_of(s, pl_node_of(s, text->a));
}

static inline pl_byte_set pl_set_of(const pl_store *s, const pl_node *bytes) {
    pl_byte_set set;
    memcpy(&set, pl_words_of(s, bytes), sizeof set);
    return set;
}

static inline bool pl_has_flag(const pl_store *s, pl_term term, unsigned flag) {
    return pl_node_of(s, term)->flags & flag;
}

static inline bool pl_has_words(const pl_node *node) {
    return node->kind >= PL_BYTES_NODE;
}

static inline bool pl_is_list(const pl_node *node) {
    return node->kind >= PL_ANY_OF_NODE;
}

/* How many terms a node refers to. They are the words of a list, and otherwise a and then b. */
uint32_t pl_child_count(const pl_node *node);

static inline pl_term pl_child_of(const pl_store *s, const pl_node *node, uint32_t index) {
    return pl_is_list(node) ? pl_words_of(s, node)[index] : index == 0 ? node->a : node->b;
}

static inline bool pl_is_marked(const pl_store *s, pl_term local) {
    return s->stamps[pl_index_of(local)] == s->stamp;
}

static inline void pl_mark(pl_store *s, pl_term local, uint32_t note) {
    s->stamps[pl_index_of(local)] = s->stamp;
    s->marks[pl_index_of(local)] = note;
}

static inline pl_term pl_store_fail(pl_store *s, pl_trouble trouble) {
    if (!s->trouble) s->trouble = trouble;
    return PL_NOTHING;
}

/* Counts work, and returns false once there is trouble. */
static inline bool pl_store_spend(pl_store *s, int64_t steps) {
    if ((s->fuel -= steps) < 0) pl_store_fail(s, PL_OUT_OF_FUEL);
    return !s->trouble;
}

static inline bool pl_store_push(pl_store *s, uint64_t entry) {
    if (s->stack_size == s->capacity.nodes) return pl_store_fail(s, PL_STORE_FULL);
    s->stack[s->stack_size++] = entry;
    return true;
}
