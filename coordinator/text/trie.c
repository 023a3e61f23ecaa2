#include "coordinator/text/trie.h"

static uint32_t add_child(pl_trie *t, uint32_t parent, uint8_t byte) {
    size_t index = t->nodes.size / sizeof(pl_trie_node);
    if (index == UINT32_MAX) return 0;
    pl_trie_node node = {.sibling = pl_trie_at(t, parent)->child, .byte = byte};
    pl_buffer_append(&t->nodes, &node, sizeof node);
    if (t->nodes.failed) return 0;
    pl_trie_at(t, parent)->child = (uint32_t)index;
    if (parent == 0) t->roots[byte] = (uint32_t)index;
    return (uint32_t)index;
}

uint32_t pl_trie_insert(pl_trie *t, pl_slice string) {
    if (t->nodes.size == 0) pl_buffer_append(&t->nodes, &(pl_trie_node){0}, sizeof(pl_trie_node));
    if (t->nodes.failed) return 0;
    uint32_t node = 0;
    for (size_t i = 0; i < string.size; i++) {
        uint32_t child = pl_trie_child(t, node, (uint8_t)string.data[i]);
        node = child ? child : add_child(t, node, (uint8_t)string.data[i]);
        if (!node) return 0;
    }
    return node;
}

void pl_trie_free(pl_trie *t) {
    pl_buffer_free(&t->nodes);
}
