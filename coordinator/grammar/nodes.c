#include "coordinator/grammar/nodes.h"

#include "common/base/size.h"
#include "coordinator/grammar/plain.h"

/* Alternatives that begin alike are merged to this depth. Past it, the next derivatives merge the rest. */
enum { MAX_MERGE_DEPTH = 32 };
/* An alternative is compared with at most so many others, in search of counts to unite. */
enum { MAX_COMPARED_COUNTS = 64 };

static uint16_t saturated(uint64_t size) {
    return (uint16_t)PL_MIN(size, (uint64_t)UINT16_MAX);
}

static bool has_plain_byte(pl_byte_set set) {
    for (int byte; (byte = pl_byte_set_lowest(&set)) >= 0; pl_byte_set_remove(&set, (uint8_t)byte))
        if (pl_is_plain_byte((uint8_t)byte)) return true;
    return false;
}

pl_term pl_make_bytes(pl_store *s, pl_byte_set set) {
    enum { WORDS = sizeof set / sizeof(uint32_t) };
    uint32_t *words = pl_store_reserve(s, WORDS);
    if (!words || pl_byte_set_lowest(&set) < 0) return PL_NOTHING;
    memcpy(words, &set, sizeof set);
    unsigned flags = PL_LIVE | PL_FINITE | (has_plain_byte(set) ? 0 : PL_MARKUP);
    return pl_store_intern_reserved(
        s, (pl_node){.kind = PL_BYTES_NODE, .flags = (uint8_t)flags, .shortest = 1, .b = WORDS});
}

pl_term pl_make_text(pl_store *s, pl_term blob, uint32_t start, uint32_t end) {
    if (s->trouble) return PL_NOTHING;
    if (start == end) return PL_EMPTY_TEXT;
    pl_node node = {.kind = PL_TEXT_NODE,
                    .flags = PL_LIVE | PL_FINITE,
                    .shortest = saturated(end - start),
                    .a = blob,
                    .b = start,
                    .c = end};
    if (!pl_is_plain_byte(pl_text_of(s, &node)[end - 1])) node.flags |= PL_MARKUP;
    return pl_store_intern(s, node);
}

pl_term pl_make_concat(pl_store *s, pl_term head, pl_term tail) {
    if (head == PL_NOTHING || tail == PL_NOTHING) return PL_NOTHING;
    if (head == PL_EMPTY_TEXT) return tail;
    if (tail == PL_EMPTY_TEXT) return head;
    const pl_node *x = pl_node_of(s, head), *y = pl_node_of(s, tail);
    unsigned flags =
        (x->flags & y->flags & (PL_NULLABLE | PL_LIVE | PL_FINITE)) | ((x->flags | y->flags) & PL_MARKUP);
    if (flags & PL_NULLABLE) flags |= (x->flags | y->flags) & PL_UNIVERSAL;
    return pl_store_intern(s, (pl_node){.kind = PL_CONCAT_NODE,
                                        .flags = (uint8_t)flags,
                                        .shortest = saturated((uint64_t)x->shortest + y->shortest),
                                        .a = head,
                                        .b = tail});
}

pl_term pl_make_stacked(pl_store *s, pl_term head, pl_term tail) {
    if (head == PL_EMPTY_TEXT) {
        const pl_node *node = pl_node_of(s, tail);
        if (node->kind != PL_CONCAT_NODE || pl_node_of(s, node->a)->kind != PL_CONCAT_NODE) return tail;
        head = node->a;
        tail = node->b;
    }
    for (const pl_node *node; (node = pl_node_of(s, head))->kind == PL_CONCAT_NODE; head = node->a) {
        if (!pl_store_spend(s, 1)) return PL_NOTHING;
        tail = pl_make_concat(s, node->b, tail);
    }
    return pl_make_concat(s, head, tail);
}

pl_term pl_make_both(pl_store *s, pl_term first, pl_term second) {
    if (first == PL_NOTHING || second == PL_NOTHING) return PL_NOTHING;
    if (first == second || pl_has_flag(s, second, PL_UNIVERSAL)) return first;
    if (pl_has_flag(s, first, PL_UNIVERSAL)) return second;
    const pl_node *x = pl_node_of(s, first), *y = pl_node_of(s, second);
    unsigned flags = (x->flags & y->flags & PL_NULLABLE) | ((x->flags | y->flags) & (PL_FINITE | PL_MARKUP));
    if (first == PL_EMPTY_TEXT || second == PL_EMPTY_TEXT)
        return flags & PL_NULLABLE ? PL_EMPTY_TEXT : PL_NOTHING;
    return pl_store_intern(s, (pl_node){.kind = PL_BOTH_NODE,
                                        .flags = (uint8_t)flags,
                                        .shortest = PL_MAX(x->shortest, y->shortest),
                                        .a = first,
                                        .b = second});
}

pl_term pl_make_except(pl_store *s, pl_term term, pl_term excluded) {
    if (term == PL_NOTHING || term == excluded || pl_has_flag(s, excluded, PL_UNIVERSAL)) return PL_NOTHING;
    if (excluded == PL_NOTHING) return term;
    const pl_node *x = pl_node_of(s, term), *y = pl_node_of(s, excluded);
    /* A lookahead in a loop excludes something more at every turn, and would otherwise nest without end. A
     * finite set runs out by itself, and reach.c needs to see it apart. */
    if (x->kind == PL_EXCEPT_NODE && !(y->flags & PL_FINITE)) {
        uint32_t base = s->stack_size;
        pl_add_alternative(s, x->b);
        pl_add_alternative(s, excluded);
        return pl_make_except(s, x->a, pl_make_any_of(s, base));
    }
    unsigned flags = (x->flags & ~y->flags & PL_NULLABLE) | (x->flags & (PL_FINITE | PL_MARKUP));
    if (term == PL_EMPTY_TEXT) return flags & PL_NULLABLE ? PL_EMPTY_TEXT : PL_NOTHING;
    return pl_store_intern(s, (pl_node){.kind = PL_EXCEPT_NODE,
                                        .flags = (uint8_t)flags,
                                        .shortest = x->shortest,
                                        .a = term,
                                        .b = excluded});
}

static bool is_any_byte(const pl_store *s, const pl_node *node) {
    return node->kind == PL_BYTES_NODE &&
           memcmp(pl_words_of(s, node), &PL_ALL_BYTES, sizeof(pl_byte_set)) == 0;
}

pl_term pl_make_repeat(pl_store *s, pl_term term, uint32_t min, uint32_t max) {
    if (min > max) return PL_NOTHING;
    if (max == 0 || term == PL_EMPTY_TEXT) return PL_EMPTY_TEXT;
    if (term == PL_NOTHING) return min == 0 ? PL_EMPTY_TEXT : PL_NOTHING;
    const pl_node *x = pl_node_of(s, term);
    if (x->flags & PL_NULLABLE) min = 0;
    if (max == 1 && (min == 1 || x->flags & PL_NULLABLE)) return term;
    if (x->kind == PL_REPEAT_NODE && x->b == 0 && x->c == PL_UNBOUNDED) return term;
    unsigned flags = (min == 0 ? PL_NULLABLE : x->flags & (PL_LIVE | PL_MARKUP)) |
                     (max == PL_UNBOUNDED ? 0 : x->flags & PL_FINITE);
    if (min == 0 && max == PL_UNBOUNDED && is_any_byte(s, x)) flags |= PL_UNIVERSAL;
    return pl_store_intern(s, (pl_node){.kind = PL_REPEAT_NODE,
                                        .flags = (uint8_t)flags,
                                        .shortest = saturated((uint64_t)x->shortest * min),
                                        .a = term,
                                        .b = min,
                                        .c = max});
}

/* An alternative waits on the stack with its head in the upper half, so that sorting brings together those
 * that begin alike. */
static uint64_t entry_of(const pl_store *s, pl_term term) {
    const pl_node *node = pl_node_of(s, term);
    return (uint64_t)(node->kind == PL_CONCAT_NODE ? node->a : term) << 32 | term;
}

static pl_term head_of(uint64_t entry) {
    return (pl_term)(entry >> 32);
}

static pl_term tail_of(const pl_store *s, uint64_t entry) {
    return head_of(entry) == (pl_term)entry ? PL_EMPTY_TEXT : pl_node_of(s, (pl_term)entry)->b;
}

static void push_alternative(pl_store *s, pl_term term) {
    if (term != PL_NOTHING) pl_store_push(s, entry_of(s, term));
}

void pl_add_alternative(pl_store *s, pl_term term) {
    const pl_node *node = pl_node_of(s, term);
    if (node->kind != PL_ANY_OF_NODE) {
        push_alternative(s, term);
    } else if (pl_store_spend(s, node->b)) {
        for (uint32_t i = 0; i < node->b; i++) push_alternative(s, pl_words_of(s, node)[i]);
    }
}

/* This is Shell's sort, since the C library's allocates, and most lists are short or already in order. */
static void sort(uint64_t *entries, uint32_t count) {
    uint32_t gap = 1;
    while (gap < count / 9) gap = 3 * gap + 1;
    for (; gap > 0; gap /= 3) {
        for (uint32_t i = gap; i < count; i++) {
            uint64_t entry = entries[i];
            uint32_t at = i;
            for (; at >= gap && entries[at - gap] > entry; at -= gap) entries[at] = entries[at - gap];
            entries[at] = entry;
        }
    }
}

static pl_term make_list(pl_store *s, const uint64_t *entries, uint32_t count) {
    uint32_t *words = pl_store_reserve(s, count);
    if (!words) return PL_NOTHING;
    unsigned in_any = 0, in_all = PL_FINITE | PL_MARKUP;
    uint16_t shortest = UINT16_MAX;
    for (uint32_t i = 0; i < count; i++) {
        const pl_node *node = pl_node_of(s, words[i] = (pl_term)entries[i]);
        in_any |= node->flags & (PL_NULLABLE | PL_LIVE | PL_UNIVERSAL);
        in_all &= node->flags;
        shortest = PL_MIN(shortest, node->shortest);
    }
    return pl_store_intern_reserved(s, (pl_node){.kind = PL_ANY_OF_NODE,
                                                 .flags = (uint8_t)(in_any | in_all),
                                                 .shortest = shortest,
                                                 .b = count});
}

/* Both heads are repeats. If x{a,b}t | x{c,d}t has no gap between its counts, `into` becomes all of it. */
static bool unite(pl_store *s, uint64_t *into, uint64_t entry) {
    const pl_node *x = pl_node_of(s, head_of(*into)), *y = pl_node_of(s, head_of(entry));
    if (x->a != y->a || PL_MAX(x->b, y->b) > (uint64_t)PL_MIN(x->c, y->c) + 1) return false;
    pl_term tail = tail_of(s, entry);
    if (tail != tail_of(s, *into)) return false;
    pl_term head = pl_make_repeat(s, x->a, PL_MIN(x->b, y->b), PL_MAX(x->c, y->c));
    *into = entry_of(s, pl_make_concat(s, head, tail));
    return true;
}

/* In ([a-z]+ ?){1,100}, any letter may begin a word. Each count that the text so far can have would be an
 * alternative of its own, and nearly every token would lead to a new state. Returns the list's new end. */
static uint32_t unite_counts(pl_store *s, uint32_t base, uint32_t end) {
    uint32_t places[MAX_COMPARED_COUNTS], count = 0, kept = base;
    for (uint32_t i = base; i < end; i++) {
        uint64_t entry = s->stack[i];
        const pl_node *head = pl_node_of(s, head_of(entry));
        if (head->kind == PL_REPEAT_NODE && head->a != PL_NOTHING && pl_store_spend(s, count / 4)) {
            uint32_t other = 0;
            while (other < count && !unite(s, &s->stack[places[other]], entry)) other++;
            if (other < count) continue;
            if (count < MAX_COMPARED_COUNTS) places[count++] = kept;
        }
        s->stack[kept++] = entry;
    }
    return kept;
}

static pl_term make_any_of(pl_store *s, uint32_t base, uint32_t depth);

/* hx | hy becomes h(x | y). A value that several alternatives share is then followed once, and not once for
 * each of them, which under recursion would double the work at every level. */
static pl_term merge(pl_store *s, uint32_t first, uint32_t end, uint32_t depth) {
    pl_term head = head_of(s->stack[first]);
    uint32_t base = s->stack_size;
    for (uint32_t i = first; i < end; i++) pl_add_alternative(s, tail_of(s, s->stack[i]));
    return pl_make_concat(s, head, make_any_of(s, base, depth + 1));
}

static pl_term make_any_of(pl_store *s, uint32_t base, uint32_t depth) {
    uint32_t end = s->stack_size, kept = base;
    end = pl_store_spend(s, end - base) ? unite_counts(s, base, end) : base;
    sort(s->stack + base, end - base);
    for (uint32_t first = base, next; first < end; first = next) {
        uint64_t entry = s->stack[first];
        unsigned ignored_bits = depth < MAX_MERGE_DEPTH ? 32 : 0;
        next = first + 1;
        while (next < end && s->stack[next] >> ignored_bits == entry >> ignored_bits) next++;
        s->stack[kept++] = s->stack[next - 1] == entry ? entry : merge(s, first, next, depth);
    }
    s->stack_size = base;
    if (kept == base) return PL_NOTHING;
    return kept == base + 1 ? (pl_term)s->stack[base] : make_list(s, s->stack + base, kept - base);
}

pl_term pl_make_any_of(pl_store *s, uint32_t base) {
    if (s->stack_size == base) return PL_NOTHING;
    return s->stack_size == base + 1 ? (pl_term)s->stack[--s->stack_size] : make_any_of(s, base, 0);
}
