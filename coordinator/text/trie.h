/* trie.h: a set of byte strings, as numbered nodes. Node 0 is the root and nobody's child, so 0 also means
 * "no such child". A zeroed trie is empty.
 *     uint32_t end = pl_trie_insert(&trie, word);      // 0: out of memory
 *     for (node = 0; (node = pl_trie_child(&trie, node, *text++));) ... */
#pragma once

#include "common/base/slice.h"

typedef struct {
    uint32_t child, sibling;
    uint32_t value; /* for the caller's use; starts as 0 */
    uint8_t byte;
} pl_trie_node;

typedef struct {
    uint32_t roots[256]; /* the root's children, since most bytes begin no string */
    pl_buffer nodes;     /* pl_trie_node */
} pl_trie;

static inline pl_trie_node *pl_trie_at(const pl_trie *t, uint32_t node) {
    return (pl_trie_node *)t->nodes.data + node;
}

static inline uint32_t pl_trie_child(const pl_trie *t, uint32_t node, uint8_t byte) {
    if (node == 0) return t->roots[byte];
    uint32_t child = pl_trie_at(t, node)->child;
    while (child && pl_trie_at(t, child)->byte != byte) child = pl_trie_at(t, child)->sibling;
    return child;
}

/* Returns the node at which a string, which is not empty, ends. */
uint32_t pl_trie_insert(pl_trie *t, pl_slice string);
void pl_trie_free(pl_trie *t);
