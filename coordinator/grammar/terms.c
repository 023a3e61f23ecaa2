#include "coordinator/grammar/terms.h"

#include <stdlib.h>

#include "common/base/size.h"
#include "coordinator/grammar/builder.h"
#include "coordinator/grammar/derivative.h"
#include "coordinator/grammar/members.h"
#include "coordinator/grammar/nodes.h"
#include "coordinator/grammar/plain.h"

enum {
    WORDS_PER_TERM = 4,
    FUEL_PER_TERM = 128,   /* steps, of some ten nanoseconds each */
    QUESTION_FUEL = 50000, /* for one call of pl_term_is_empty */
};

static const pl_node constants[PL_CONSTANT_TERMS] = {
    [PL_NOTHING] = {.kind = PL_NOTHING_NODE,
                    .flags = PL_DEAD | PL_FINITE | PL_MARKUP,
                    .shortest = UINT16_MAX},
    [PL_EMPTY_TEXT] = {.kind = PL_EMPTY_NODE, .flags = PL_NULLABLE | PL_LIVE | PL_FINITE},
};
static const pl_grammar only_constants = {.node_count = PL_CONSTANT_TERMS, .nodes = constants};

static pl_store_size capacity_for(uint32_t max_terms) {
    return (pl_store_size){.nodes = max_terms, .words = WORDS_PER_TERM * max_terms};
}

static size_t lay_out(void *block, size_t size, uint32_t max_terms, pl_store *s) {
    pl_arena a = {.base = block, .size = size};
    pl_take(&a, 1, sizeof(pl_terms));
    pl_store_carve(&a, capacity_for(max_terms), s);
    return a.used;
}

static size_t block_bytes(uint32_t max_terms) {
    return lay_out(NULL, 0, max_terms, &(pl_store){0});
}

size_t pl_terms_host_bytes(uint32_t max_terms) {
    return block_bytes(max_terms) + sizeof(pl_grammar) + sizeof constants +
           pl_store_bytes(capacity_for(max_terms));
}

pl_terms *pl_terms_create_sized(const pl_vocabulary *vocabulary, uint32_t max_terms, pl_status *st) {
    size_t bytes = block_bytes(max_terms);
    pl_terms *t = aligned_alloc(PL_ARENA_ALIGN, bytes);
    if (!t) {
        pl_fail_memory(st);
        return NULL;
    }
    lay_out(t, bytes, max_terms, &t->store);
    pl_store_clear(&t->store);
    t->store.grammar = &only_constants;
    t->store.fuel = (int64_t)FUEL_PER_TERM * max_terms;
    t->vocabulary = vocabulary;
    return t;
}

void pl_terms_free(pl_terms *t) {
    if (!t) return;
    pl_arena_forget(t, block_bytes(t->store.capacity.nodes));
    free(t);
}

uint32_t pl_terms_max(const pl_terms *t) {
    return t->store.capacity.nodes;
}

void pl_terms_spend(pl_terms *t, uint32_t steps) {
    pl_store_spend(&t->store, steps);
}

bool pl_terms_are_exhausted(const pl_terms *t) {
    return t->store.trouble == PL_STORE_FULL || t->store.trouble == PL_OUT_OF_FUEL;
}

bool pl_terms_check(const pl_terms *t, pl_status *st) {
    switch (t->store.trouble) {
    case PL_NO_TROUBLE: break;
    case PL_STORE_FULL:
        return pl_fail(st, PL_INVALID,
                       "the constraint is too large; use fewer or shorter names, values and patterns");
    case PL_TOO_DEEP: return pl_fail(st, PL_INVALID, "the constraint is nested too deeply; flatten it");
    case PL_OUT_OF_FUEL:
        return pl_fail(
            st, PL_INVALID,
            "the constraint is too complex to compile; put fewer patterns and bounds on the same text");
    }
    return true;
}

pl_term pl_term_bytes(pl_terms *t, pl_byte_set set) {
    pl_byte_set_remove(&set, PL_CONTROL_BYTE);
    return pl_make_bytes(&t->store, set);
}

pl_term pl_term_range(pl_terms *t, uint8_t first, uint8_t last) {
    pl_byte_set set = {0};
    pl_byte_set_add_range(&set, first, last);
    return pl_term_bytes(t, set);
}

pl_term pl_term_text(pl_terms *t, pl_slice text) {
    if (text.size == 0) return PL_EMPTY_TEXT;
    if (memchr(text.data, PL_CONTROL_BYTE, text.size)) return PL_NOTHING;
    return pl_make_text(&t->store, pl_store_blob(&t->store, text.data, text.size), 0, (uint32_t)text.size);
}

pl_term pl_term_sequence(pl_terms *t, const pl_term *parts, size_t count) {
    pl_term rest = PL_EMPTY_TEXT;
    while (count > 0) rest = pl_make_concat(&t->store, parts[--count], rest);
    return rest;
}

pl_term pl_term_any_of(pl_terms *t, const pl_term *alternatives, size_t count) {
    uint32_t base = t->store.stack_size;
    for (size_t i = 0; i < count; i++) pl_add_alternative(&t->store, alternatives[i]);
    return pl_make_any_of(&t->store, base);
}

pl_term pl_term_repeat(pl_terms *t, pl_term term, uint32_t min, uint32_t max) {
    return pl_make_repeat(&t->store, term, min, max);
}

pl_term pl_term_both(pl_terms *t, pl_term first, pl_term second) {
    return pl_make_both(&t->store, first, second);
}

pl_term pl_term_except(pl_terms *t, pl_term term, pl_term excluded) {
    return pl_make_except(&t->store, term, excluded);
}

pl_term pl_term_rule_of_size(pl_terms *t, uint16_t shortest) {
    return pl_store_intern(&t->store, (pl_node){.kind = PL_RULE_NODE, .shortest = shortest, .a = PL_NOTHING});
}

pl_term pl_term_rule(pl_terms *t) {
    return pl_term_rule_of_size(t, 1);
}

void pl_term_define(pl_terms *t, pl_term rule, pl_term body) {
    pl_store *s = &t->store;
    if (s->trouble) return;
    PL_ASSERT(pl_node_of(s, rule)->kind == PL_RULE_NODE && !pl_has_flag(s, body, PL_NULLABLE));
    s->nodes[pl_index_of(rule)].a = body;
}

pl_term pl_term_members(pl_terms *t, const pl_members *members) {
    return pl_make_members(&t->store, members);
}

/* A question leaves no nodes behind, and one that takes too long does not spoil the grammar. One that
 * finds the store full does, so that no answer depends on the store's size. */
bool pl_term_is_empty(pl_terms *t, pl_term term) {
    pl_store *s = &t->store;
    if (s->trouble) return false;
    pl_store_size used = s->used;
    int64_t kept_fuel = PL_MAX(s->fuel - QUESTION_FUEL, (int64_t)0);
    s->fuel -= kept_fuel;
    bool is_empty = !pl_is_live(s, term) && !s->trouble;
    s->fuel += kept_fuel;
    if (s->trouble != PL_STORE_FULL && kept_fuel > 0) s->trouble = PL_NO_TROUBLE;
    pl_store_rewind(s, used);
    return is_empty;
}

bool pl_term_matches(pl_terms *t, pl_term term, pl_slice text) {
    pl_store *s = &t->store;
    pl_store_size used = s->used;
    for (size_t i = 0; i < text.size && term != PL_NOTHING; i++)
        term = pl_derive(s, term, pl_ordinary_byte(text.data[i]), PL_UNPRUNED, &(pl_byte_set){0});
    bool matches = !s->trouble && pl_has_flag(s, term, PL_NULLABLE);
    pl_store_rewind(s, used);
    return matches;
}
