#include "coordinator/grammar/mask.h"

#include "coordinator/grammar/reach.h"
#include "coordinator/grammar/tries.h"

/* A mask that took fewer nodes than this is as quick to make again as to keep. */
enum { LEAST_KEPT_NODES = 512 };

/* Walks the nodes from `at` to `end`. `path` has the state before each depth. Returns how many it allowed. */
static size_t walk_nodes(pl_workspace *w, const pl_token_node *at, const pl_token_node *end, pl_state *path,
                         uint32_t *restrict mask) {
    pl_state(*rows)[256] = w->rows;
    size_t allowed = 0;
    while (at < end) {
        pl_token_node node = *at;
        pl_state next = rows[path[node.depth]][node.byte];
        if (__builtin_expect(next == PL_UNKNOWN_STATE, 0))
            next = pl_learn_next_state(w, path[node.depth], node.byte);
        if (next == PL_DEAD_STATE) {
            at += node.size;
            continue;
        }
        path[node.depth + 1] = next;
        mask[node.token / 32] |= (uint32_t)node.ends_token << node.token % 32;
        allowed++;
        at++;
    }
    return allowed;
}

/* Most states allow few first bytes, and asking the row first saves a cache miss for each of the others. */
static size_t walk_trie(pl_workspace *w, const pl_token_trie *trie, pl_state state, uint32_t *mask) {
    pl_state path[PL_MAX_TRIE_DEPTH + 1];
    path[0] = state;
    size_t allowed = 0;
    for (unsigned byte = 0; byte <= UINT8_MAX; byte++)
        if (w->rows[state][byte] != PL_DEAD_STATE)
            allowed += walk_nodes(w, trie->nodes + trie->starts[byte], trie->nodes + trie->starts[byte + 1],
                                  path, mask);
    return allowed;
}

static uint32_t *kept_mask(const pl_workspace *w, uint32_t index) {
    return w->masks + (size_t)index * w->vocabulary->mask_words;
}

void pl_mask_of_state(pl_workspace *w, pl_state state, uint32_t *mask) {
    const pl_vocabulary *v = w->vocabulary;
    size_t bytes = v->mask_words * sizeof *mask;
    pl_state_info *info = &w->states[state];
    if (w->mask_states[info->mask] == state) {
        memcpy(mask, kept_mask(w, info->mask), bytes);
        return;
    }
    pl_reach reach = pl_plain_reach(w, info->term);
    pl_vocabulary_plain_mask(v, reach.characters, mask);
    size_t nodes = walk_trie(w, &v->others, state, mask);
    if (!reach.is_exact && reach.characters < v->longest_plain) nodes += walk_trie(w, &v->plain, state, mask);
    if (nodes < LEAST_KEPT_NODES) return;
    info->mask = (uint16_t)(w->next_mask++ % w->max_masks);
    w->mask_states[info->mask] = state;
    memcpy(kept_mask(w, info->mask), mask, bytes);
}
