/* reach.c: everything here may answer less than the truth, at the cost of speed alone, since the tokens that
 * it does not vouch for are then tried one by one. */
#include "coordinator/grammar/reach.h"

#include "common/base/utf8.h"
#include "coordinator/grammar/plain.h"

enum { MAX_DEPTH = 12 };

static uint32_t larger(uint32_t a, uint32_t b) {
    return a > b ? a : b;
}

static uint32_t smaller(uint32_t a, uint32_t b) {
    return a < b ? a : b;
}

/* The only characters above ASCII that are not plain are E2 80 A8 and E2 80 A9. */
enum { BEFORE_SEPARATORS = 0xE280, LINE_SEPARATOR = 0xE280A8, PARAGRAPH_SEPARATOR = 0xE280A9 };

/* Whether every plain character that begins with the `size` bytes of `start` leads on to `target`. */
static bool tails_lead_to(pl_workspace *w, pl_state state, uint32_t start, uint32_t size, pl_state target) {
    uint8_t lead = (uint8_t)(start >> 8 * (size - 1));
    if (state == PL_DEAD_STATE) return false;
    if (size >= pl_utf8_size(lead)) return state == target;
    pl_state checked = PL_UNKNOWN_STATE;
    for (uint8_t byte = 0x80; byte < 0xC0; byte++) {
        uint32_t longer = start << 8 | byte;
        if (!pl_utf8_may_follow(lead, size, byte) || longer == LINE_SEPARATOR ||
            longer == PARAGRAPH_SEPARATOR)
            continue;
        pl_state next = pl_next_state(w, state, byte);
        if (next != checked && !tails_lead_to(w, next, longer, size + 1, target)) return false;
        if (longer != BEFORE_SEPARATORS) checked = next;
    }
    return true;
}

static bool starts_plain_character(unsigned byte) {
    return pl_is_plain_byte((uint8_t)byte) && pl_utf8_size((uint8_t)byte) > 0;
}

/* Whether every plain character takes one state to another. ASCII comes first, and mostly settles it. */
static bool plain_leads_to(pl_workspace *w, pl_state state, pl_state target, uint8_t *memo) {
    if (*memo != PL_UNASKED) return *memo == PL_YES;
    bool leads = true;
    for (unsigned lead = 0; lead <= UINT8_MAX && leads; lead++)
        if (starts_plain_character(lead))
            leads = tails_lead_to(w, pl_next_state(w, state, (uint8_t)lead), lead, 1, target);
    *memo = leads ? PL_YES : PL_NO;
    return leads;
}

/* Whether each plain character is exactly one of the repeated items. */
static bool repeats_characters(pl_workspace *w, const pl_node *repeat) {
    pl_state item = pl_state_of(w, repeat->a);
    return plain_leads_to(w, item, pl_state_of(w, PL_EMPTY_TEXT), &w->states[item].takes_plain);
}

/* Prose repeats bytes instead. */
static bool loops_on_characters(pl_workspace *w, pl_term term) {
    pl_state loop = pl_state_of(w, term);
    return plain_leads_to(w, loop, loop, &w->states[loop].loops_on_plain);
}

typedef enum { AS_PREFIX, AS_WHOLE } role;

/* A count such that each plain text of up to so many characters, but at least one, begins or is a text of the
 * term. */
static uint32_t least_reach(pl_workspace *w, pl_term term, role r, uint32_t depth) {
    pl_store *s = &w->store;
    const pl_node *node = pl_node_of(s, term);
    if (depth++ == MAX_DEPTH || !pl_store_spend(s, 1)) return 0;
    uint32_t reach = 0;
    switch ((pl_node_kind)node->kind) {
    case PL_REPEAT_NODE:
        if (r == AS_WHOLE && node->b > 1) return 0;
        if (repeats_characters(w, node)) return node->c;
        if (node->b == 0 && node->c == PL_UNBOUNDED && loops_on_characters(w, term)) return PL_UNBOUNDED;
        return node->b <= 1 ? least_reach(w, node->a, r, depth) : 0;
    case PL_CONCAT_NODE:
        if (r == AS_PREFIX || pl_has_flag(s, node->b, PL_NULLABLE)) reach = least_reach(w, node->a, r, depth);
        if (reach == PL_UNBOUNDED || !pl_has_flag(s, node->a, PL_NULLABLE)) return reach;
        return larger(reach, least_reach(w, node->b, r, depth));
    case PL_ANY_OF_NODE:
        for (uint32_t i = 0; i < node->b && reach < PL_UNBOUNDED; i++)
            reach = larger(reach, least_reach(w, pl_child_of(s, node, i), r, depth));
        return reach;
    case PL_BOTH_NODE:
        reach = least_reach(w, node->a, AS_WHOLE, depth);
        return reach == 0 ? 0 : smaller(reach, least_reach(w, node->b, AS_WHOLE, depth));
    case PL_EXCEPT_NODE:
        /* A text that can go on without end has more ways to end than a finite set can exclude. */
        if (r == AS_PREFIX && pl_has_flag(s, node->b, PL_FINITE) &&
            least_reach(w, node->a, r, depth) == PL_UNBOUNDED)
            return PL_UNBOUNDED;
        return pl_has_flag(s, node->b, PL_MARKUP) ? least_reach(w, node->a, AS_WHOLE, depth) : 0;
    case PL_RULE_NODE: return least_reach(w, node->a, r, depth);
    default: return 0;
    }
}

/* A count that no plain beginning of the term's texts passes. */
static uint32_t most_reach(pl_workspace *w, pl_term term, uint32_t depth) {
    const pl_node *node = pl_node_of(&w->store, term);
    if (depth++ == MAX_DEPTH) return PL_UNBOUNDED;
    switch ((pl_node_kind)node->kind) {
    case PL_REPEAT_NODE: return repeats_characters(w, node) ? node->c : PL_UNBOUNDED;
    case PL_BOTH_NODE: return smaller(most_reach(w, node->a, depth), most_reach(w, node->b, depth));
    case PL_EXCEPT_NODE: return most_reach(w, node->a, depth);
    default: return PL_UNBOUNDED;
    }
}

static bool may_start_plain(pl_workspace *w, pl_term term) {
    pl_state state = pl_state_of(w, term);
    for (unsigned byte = 0; byte <= UINT8_MAX; byte++)
        if (pl_is_plain_byte((uint8_t)byte) && pl_next_state(w, state, (uint8_t)byte) != PL_DEAD_STATE)
            return true;
    return false;
}

pl_reach pl_plain_reach(pl_workspace *w, pl_term term) {
    uint32_t characters = least_reach(w, term, AS_PREFIX, 0);
    if (characters == 0 || characters == PL_UNBOUNDED) return (pl_reach){.characters = characters};
    const pl_node *node = pl_node_of(&w->store, term);
    bool has_tail = node->kind == PL_CONCAT_NODE;
    return (pl_reach){.characters = characters,
                      .is_exact = most_reach(w, has_tail ? node->a : term, 0) == characters &&
                                  !(has_tail && may_start_plain(w, node->b))};
}
