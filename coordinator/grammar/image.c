#include "coordinator/grammar/image.h"

static void enter(pl_store *s, pl_term term, pl_image_content content) {
    if (!pl_is_local(term) || pl_is_marked(s, term)) return;
    if (content == PL_LIVE_TERMS && !pl_has_flag(s, term, PL_LIVE)) return;
    pl_mark(s, term, 0);
    pl_store_push(s, term);
}

/* An entry of the stack has a term, and above it the number of its children that have been entered. A term's
 * mark becomes its place in the list. */
pl_store_size pl_image_collect(pl_store *s, pl_term root, pl_image_content content) {
    pl_store_size size = {0};
    uint32_t base = s->stack_size;
    pl_store_begin_walk(s);
    enter(s, root, content);
    while (s->stack_size > base) {
        uint64_t *top = &s->stack[s->stack_size - 1];
        pl_term term = (pl_term)*top;
        uint32_t entered = (uint32_t)(*top >> 32);
        const pl_node *node = pl_node_of(s, term);
        if (entered < pl_child_count(node)) {
            *top += UINT64_C(1) << 32;
            enter(s, pl_child_of(s, node, entered), content);
        } else {
            s->stack_size--;
            pl_mark(s, term, size.nodes);
            s->visited[size.nodes++] = term;
            if (pl_has_words(node)) size.words += node->b;
        }
    }
    return size;
}

static pl_term *child_slot(pl_node *node, uint32_t *words, uint32_t index) {
    return pl_is_list(node) ? &words[index] : index == 0 ? &node->a : &node->b;
}

static pl_term written_name(const pl_store *s, pl_term term, pl_term first) {
    if (!pl_is_local(term)) return term;
    return pl_is_marked(s, term) ? first + s->marks[pl_index_of(term)] : PL_NOTHING;
}

pl_term pl_image_write(const pl_store *s, pl_term root, uint32_t count, pl_term first, pl_node *nodes,
                       uint32_t *words) {
    uint32_t offset = 0;
    for (uint32_t i = 0; i < count; i++) {
        pl_node *node = &nodes[i];
        uint32_t *own_words = words + offset;
        *node = *pl_node_of(s, s->visited[i]);
        if (pl_has_words(node)) {
            memcpy(own_words, pl_words_of(s, node), node->b * sizeof *words);
            node->a = offset;
            offset += node->b;
        }
        for (uint32_t j = 0, children = pl_child_count(node); j < children; j++) {
            pl_term *child = child_slot(node, own_words, j);
            *child = written_name(s, *child, first);
        }
    }
    return written_name(s, root, first);
}

static pl_term read_name(const pl_store *s, pl_term term) {
    return pl_is_local(term) ? s->visited[pl_index_of(term)] : term;
}

pl_term pl_image_read(pl_store *s, pl_term root, uint32_t count, const pl_node *nodes,
                      const uint32_t *words) {
    for (uint32_t i = 0; i < count; i++) {
        pl_node node = nodes[i];
        uint32_t *own_words = pl_store_reserve(s, pl_has_words(&node) ? node.b : 0);
        if (!own_words) return PL_NOTHING;
        if (pl_has_words(&node)) memcpy(own_words, words + node.a, node.b * sizeof *words);
        for (uint32_t j = 0, children = pl_child_count(&node); j < children; j++) {
            pl_term *child = child_slot(&node, own_words, j);
            *child = read_name(s, *child);
        }
        s->visited[i] = pl_has_words(&node) ? pl_store_intern_reserved(s, node) : pl_store_intern(s, node);
    }
    return read_name(s, root);
}
