#include "coordinator/grammar/derivative.h"

#include "coordinator/grammar/members.h"
#include "coordinator/grammar/nodes.h"

enum {
    MAX_DEPTH = 1000,    /* of the C stack, at some hundreds of bytes for each level */
    LEAST_MEMO_LIST = 8, /* alternatives */
};

typedef struct {
    pl_store *store;
    uint8_t byte;
    pl_pruning pruning;
    pl_byte_set same; /* the bytes that have passed and failed the same tests as `byte` so far */
} derivation;

static pl_term derive(derivation *d, pl_term term);

static pl_term derive_bytes(derivation *d, const pl_node *node) {
    pl_byte_set set = pl_set_of(d->store, node);
    bool matches = pl_byte_set_has(&set, d->byte);
    d->same = matches ? pl_byte_set_intersection(d->same, set) : pl_byte_set_difference(d->same, set);
    return matches ? PL_EMPTY_TEXT : PL_NOTHING;
}

static pl_term derive_text(derivation *d, const pl_node *node) {
    uint8_t first = pl_text_of(d->store, node)[node->b];
    if (first != d->byte) {
        pl_byte_set_remove(&d->same, first);
        return PL_NOTHING;
    }
    d->same = (pl_byte_set){0};
    pl_byte_set_add(&d->same, first);
    return pl_make_text(d->store, node->a, node->b + 1, node->c);
}

static pl_term followed_by(pl_store *s, pl_term derivative, pl_term tail) {
    return derivative == PL_NOTHING ? PL_NOTHING : pl_make_stacked(s, derivative, tail);
}

/* The byte may belong to any part up to the first that cannot be empty. */
static pl_term derive_concat(derivation *d, const pl_node *node) {
    pl_store *s = d->store;
    if (!pl_has_flag(s, node->a, PL_NULLABLE)) return followed_by(s, derive(d, node->a), node->b);
    uint32_t base = s->stack_size;
    pl_term rest;
    do {
        rest = node->b;
        pl_add_alternative(s, followed_by(s, derive(d, node->a), rest));
        node = pl_node_of(s, rest);
    } while (node->kind == PL_CONCAT_NODE && pl_has_flag(s, node->a, PL_NULLABLE) && !s->trouble);
    pl_add_alternative(s, derive(d, rest));
    return pl_make_any_of(s, base);
}

static pl_term derive_any_of(derivation *d, const pl_node *node) {
    pl_store *s = d->store;
    uint32_t base = s->stack_size;
    const uint32_t *alternatives = pl_words_of(s, node);
    for (uint32_t i = 0; i < node->b; i++) {
        pl_term derivative = derive(d, alternatives[i]);
        if (derivative != PL_NOTHING) pl_add_alternative(s, derivative);
    }
    return pl_make_any_of(s, base);
}

static pl_term derive_repeat(derivation *d, pl_term term, const pl_node *node) {
    pl_term derivative = derive(d, node->a);
    if (derivative == PL_NOTHING) return PL_NOTHING;
    bool is_unbounded = node->c == PL_UNBOUNDED;
    if (node->b > 0 || !is_unbounded)
        term = pl_make_repeat(d->store, node->a, node->b - (node->b > 0), node->c - !is_unbounded);
    return pl_make_stacked(d->store, derivative, term);
}

static pl_term derive_members(derivation *d, const pl_node *node) {
    pl_store *s = d->store;
    pl_term rest, separator = pl_members_separator(s, node, &rest);
    if (separator != PL_EMPTY_TEXT) return derive(d, pl_make_concat(s, separator, rest));
    uint32_t base = s->stack_size;
    for (pl_member_scan scan = pl_members_scan(s, node); pl_members_next(&scan);) {
        pl_term derivative = derive(d, scan.member);
        if (derivative != PL_NOTHING)
            pl_add_alternative(s, pl_make_stacked(s, derivative, pl_members_after(&scan)));
    }
    return pl_make_any_of(s, base);
}

/* These two are the only kinds whose derivative can match nothing although its parts match something. What is
 * excluded is never generated, so it needs no pruning. */
static pl_term derive_boolean(derivation *d, const pl_node *node) {
    pl_store *s = d->store;
    pl_term first = derive(d, node->a), result;
    if (first == PL_NOTHING) return PL_NOTHING;
    pl_pruning pruning = d->pruning;
    if (node->kind == PL_BOTH_NODE) {
        result = pl_make_both(s, first, derive(d, node->b));
    } else {
        d->pruning = PL_UNPRUNED;
        result = pl_make_except(s, first, derive(d, node->b));
        d->pruning = pruning;
    }
    return pruning == PL_UNPRUNED || pl_is_live(s, result) ? result : PL_NOTHING;
}

/* Many states end in the same long list: each count of the spaces before a key does, for one. */
static pl_term derive_with_memo(derivation *d, pl_term term, pl_term (*take)(derivation *, const pl_node *)) {
    pl_store *s = d->store;
    pl_memo *memo = &s->memos[(term * 37 + d->byte) % PL_MEMO_COUNT];
    bool checked = d->pruning == PL_PRUNED;
    pl_byte_set outer = d->same;
    if (memo->term != term || memo->owner != s->grammar->serial || memo->generation != s->generation ||
        memo->checked != checked || !pl_byte_set_has(&memo->same, d->byte)) {
        d->same = PL_ALL_BYTES;
        pl_term result = take(d, pl_node_of(s, term));
        *memo = (pl_memo){.owner = s->grammar->serial,
                          .generation = s->generation,
                          .term = term,
                          .result = result,
                          .checked = checked,
                          .same = d->same};
    }
    d->same = pl_byte_set_intersection(outer, memo->same);
    return memo->result;
}

static pl_term derive_compound(derivation *d, pl_term term, const pl_node *node) {
    switch ((pl_node_kind)node->kind) {
    case PL_CONCAT_NODE: return derive_concat(d, node);
    case PL_REPEAT_NODE: return derive_repeat(d, term, node);
    case PL_RULE_NODE: return derive(d, node->a);
    case PL_ANY_OF_NODE:
        return node->b < LEAST_MEMO_LIST ? derive_any_of(d, node) : derive_with_memo(d, term, derive_any_of);
    case PL_BOTH_NODE:
    case PL_EXCEPT_NODE: return derive_with_memo(d, term, derive_boolean);
    case PL_ORDERED_NODE:
    case PL_UNORDERED_NODE: return derive_with_memo(d, term, derive_members);
    default: return PL_NOTHING;
    }
}

static pl_term derive(derivation *d, pl_term term) {
    pl_store *s = d->store;
    const pl_node *node = pl_node_of(s, term);
    if (!pl_store_spend(s, 1)) return PL_NOTHING;
    if (node->kind == PL_TEXT_NODE) return derive_text(d, node);
    if (node->kind == PL_BYTES_NODE) return derive_bytes(d, node);
    if (s->depth == MAX_DEPTH) return pl_store_fail(s, PL_TOO_DEEP);
    s->depth++;
    pl_term result = derive_compound(d, term, node);
    s->depth--;
    return result;
}

pl_term pl_derive(pl_store *s, pl_term term, uint8_t byte, pl_pruning pruning, pl_byte_set *same) {
    derivation d = {.store = s, .byte = byte, .pruning = pruning, .same = PL_ALL_BYTES};
    pl_term result = derive(&d, term);
    *same = d.same;
    return result;
}

/* The search
 *
 * It takes the derivative with the shortest texts first, and the oldest among equals, so that it heads for an
 * end and does not wander down a long count. `visited` lists the terms that it has met, and each one's mark
 * is the place in that list of the one that led to it. The open ones are in a binary heap on top of the
 * stack. */

static void open_term(pl_store *s, uint32_t base, uint64_t entry) {
    if (!pl_store_push(s, entry)) return;
    uint64_t *heap = s->stack + base;
    uint32_t at = s->stack_size - base - 1;
    for (; at > 0 && heap[(at - 1) / 2] > entry; at = (at - 1) / 2) heap[at] = heap[(at - 1) / 2];
    heap[at] = entry;
}

static uint32_t take_best(pl_store *s, uint32_t base) {
    uint64_t *heap = s->stack + base, best = heap[0], last = s->stack[--s->stack_size];
    uint32_t size = s->stack_size - base, at = 0;
    for (uint32_t child; (child = 2 * at + 1) < size; at = child) {
        child += child + 1 < size && heap[child + 1] < heap[child];
        if (heap[child] >= last) break;
        heap[at] = heap[child];
    }
    heap[at] = last;
    return (uint32_t)best;
}

static void visit(pl_store *s, uint32_t base, uint32_t *count, pl_term term, uint32_t from) {
    pl_mark(s, term, from);
    s->visited[*count] = term;
    open_term(s, base, (uint64_t)pl_node_of(s, term)->shortest << 32 | (*count)++);
}

/* Returns true as soon as one of the derivatives is live. */
static bool expand(pl_store *s, uint32_t base, uint32_t *count, uint32_t from) {
    pl_byte_set left = PL_ALL_BYTES, same;
    for (int byte; (byte = pl_byte_set_lowest(&left)) >= 0; left = pl_byte_set_difference(left, same)) {
        pl_term next = pl_derive(s, s->visited[from], (uint8_t)byte, PL_UNPRUNED, &same);
        if (s->trouble) return false;
        if (pl_has_flag(s, next, PL_LIVE)) return true;
        if (!pl_has_flag(s, next, PL_DEAD) && !pl_is_marked(s, next)) visit(s, base, count, next, from);
    }
    return false;
}

bool pl_is_live(pl_store *s, pl_term term) {
    if (s->trouble || pl_has_flag(s, term, PL_DEAD)) return false;
    if (pl_has_flag(s, term, PL_LIVE)) return true;
    uint32_t base = s->stack_size, count = 0, at = 0;
    pl_store_begin_walk(s);
    visit(s, base, &count, term, UINT32_MAX);
    bool found = false;
    while (!found && !s->trouble && s->stack_size > base) {
        at = take_best(s, base);
        found = expand(s, base, &count, at);
    }
    s->stack_size = base;
    if (s->trouble) return false;
    for (; found && at != UINT32_MAX; at = s->marks[pl_index_of(s->visited[at])])
        s->nodes[pl_index_of(s->visited[at])].flags |= PL_LIVE;
    for (uint32_t i = 0; !found && i < count; i++) s->nodes[pl_index_of(s->visited[i])].flags |= PL_DEAD;
    return found;
}
