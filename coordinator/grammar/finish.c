/* finish.c: turns a builder's terms into a grammar in which every branch can be finished, so that a model is
 * never led into a dead end. */
#include <stdatomic.h>
#include <stdlib.h>

#include "coordinator/grammar/builder.h"
#include "coordinator/grammar/derivative.h"
#include "coordinator/grammar/image.h"
#include "coordinator/grammar/members.h"

static bool follows_from_children(const pl_store *s, const pl_node *node) {
    switch ((pl_node_kind)node->kind) {
    case PL_CONCAT_NODE: return pl_has_flag(s, node->a, PL_LIVE) && pl_has_flag(s, node->b, PL_LIVE);
    case PL_REPEAT_NODE:
    case PL_RULE_NODE: return pl_has_flag(s, node->a, PL_LIVE);
    case PL_ANY_OF_NODE:
        for (uint32_t i = 0; i < node->b; i++)
            if (pl_has_flag(s, pl_child_of(s, node, i), PL_LIVE)) return true;
        return false;
    case PL_ORDERED_NODE:
    case PL_UNORDERED_NODE: return pl_members_are_live(s, node);
    default: return false;
    }
}

/* Children come first, so only recursion needs more than one pass. A rule that is never found live, such as
 * an object that requires itself, has no finite text. */
static void spread_liveness(pl_store *s, pl_term root) {
    uint32_t count = pl_image_collect(s, root, PL_EVERY_TERM).nodes;
    for (uint32_t before = 0; count != before && !s->trouble;) {
        before = count;
        count = 0;
        for (uint32_t i = 0; i < before; i++) {
            pl_node *node = &s->nodes[pl_index_of(s->visited[i])];
            if (node->flags & PL_LIVE) continue;
            bool has_group = node->kind == PL_ORDERED_NODE || node->kind == PL_UNORDERED_NODE;
            pl_store_spend(s, 1 + pl_child_count(has_group ? pl_node_of(s, node->a) : node));
            if (follows_from_children(s, node)) {
                node->flags |= PL_LIVE;
            } else {
                s->visited[count++] = s->visited[i];
            }
        }
    }
}

static bool is_ready_for_search(const pl_store *s, const pl_node *node) {
    if (node->flags & (PL_LIVE | PL_DEAD) || (node->kind != PL_BOTH_NODE && node->kind != PL_EXCEPT_NODE))
        return false;
    return pl_has_flag(s, node->a, PL_LIVE) &&
           (node->kind == PL_EXCEPT_NODE || pl_has_flag(s, node->b, PL_LIVE));
}

/* Searches the intersections and differences whose operands are live, and returns whether there were any. A
 * search needs the store's list, so they move to the stack first. */
static bool search_booleans(pl_store *s, pl_term root) {
    uint32_t count = pl_image_collect(s, root, PL_EVERY_TERM).nodes;
    for (uint32_t i = 0; i < count; i++)
        if (is_ready_for_search(s, pl_node_of(s, s->visited[i]))) pl_store_push(s, s->visited[i]);
    bool has_any = s->stack_size > 0;
    while (s->stack_size > 0) {
        pl_store_size used = s->used;
        pl_is_live(s, (pl_term)s->stack[--s->stack_size]);
        pl_store_rewind(s, used);
    }
    return has_any && pl_store_spend(s, count);
}

static size_t bytes_of(pl_store_size size) {
    return sizeof(pl_grammar) + pl_store_bytes(size);
}

static pl_grammar *copy_live_terms(pl_store *s, pl_term root) {
    static atomic_uint_fast64_t grammars_ever;
    pl_store_size size = pl_image_collect(s, root, PL_LIVE_TERMS);
    uint32_t node_count = PL_CONSTANT_TERMS + size.nodes;
    pl_grammar *g = malloc(bytes_of((pl_store_size){.nodes = node_count, .words = size.words}));
    if (!g) return NULL;
    pl_node *nodes = (pl_node *)(g + 1);
    uint32_t *words = (uint32_t *)(nodes + node_count);
    memcpy(nodes, s->grammar->nodes, PL_CONSTANT_TERMS * sizeof *nodes);
    *g = (pl_grammar){
        .serial = ++grammars_ever,
        .root = pl_image_write(s, root, size.nodes, PL_CONSTANT_TERMS, nodes + PL_CONSTANT_TERMS, words),
        .node_count = node_count,
        .word_count = size.words,
        .nodes = nodes,
        .words = words};
    return g;
}

pl_grammar *pl_terms_finish(pl_terms *t, pl_term root, pl_status *st) {
    pl_store *s = &t->store;
    do {
        spread_liveness(s, root);
    } while (search_booleans(s, root));
    if (!pl_terms_check(t, st)) return NULL;
    if (!pl_has_flag(s, root, PL_LIVE)) {
        pl_fail(st, PL_INVALID,
                "no answer can satisfy the constraint; look for requirements that contradict each other, or "
                "for a value that must contain itself");
        return NULL;
    }
    pl_grammar *g = copy_live_terms(s, root);
    if (!g) pl_fail_memory(st);
    return g;
}

size_t pl_grammar_bytes(const pl_grammar *g) {
    return bytes_of((pl_store_size){.nodes = g->node_count, .words = g->word_count});
}

void pl_grammar_free(pl_grammar *g) {
    free(g);
}
