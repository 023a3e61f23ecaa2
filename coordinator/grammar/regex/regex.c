/* regex.c: turns a tree into a term. A part without assertions is a term as it stands. An assertion depends
 * on the text around it, so the rest is built from right to left:
 *   - What comes after is known, as the term for the rest of the text. A lookahead intersects with that or
 *     subtracts from it, and $ keeps only its empty text.
 *   - What comes before is not known yet. So there is one such term for each *context*, which is either the
 *     start of the text or the class of the last character. Two characters are in one class if no lookbehind
 *     tells them apart. A lookbehind, or ^, strikes out the contexts in which it fails. */
#include "coordinator/grammar/regex/regex.h"

#include "coordinator/grammar/regex/speller_state.h"

enum {
    MOST_LOOKBEHINDS = 4, /* that differ; \b takes two */
    AT_START = 0,         /* The other contexts are the classes. */
    FIRST_CLASS = 1,
    MOST_CONTEXTS = FIRST_CLASS + (1 << MOST_LOOKBEHINDS),
    MOST_UNROLLED = 256,
    MOST_SIGHT = 64,
    WORK_PER_CONTEXT = 8,
};

/* What the rest of the text must match, in each context. */
typedef struct {
    pl_term in[MOST_CONTEXTS];
} rest;

/* What must follow a node: if it took no character, and if it took some. */
typedef struct {
    rest if_empty, if_taken;
} sequel;

typedef struct {
    pl_speller *speller;
    pl_terms *terms;
    const pl_regex *regex;
    pl_status *status;
    bool failed;
    pl_characters lookbehinds[MOST_LOOKBEHINDS];
    uint32_t lookbehind_count;
    uint32_t context_count;
    uint8_t class_of[1 << MOST_LOOKBEHINDS]; /* by a bit for each lookbehind that has the character */
    uint32_t example[MOST_CONTEXTS];         /* a character of each class */
} builder;

static rest follow(builder *b, pl_regex_node *node, const sequel *next);

static void refuse(builder *b, const pl_regex_node *node, const char *what, const char *why) {
    if (!b->failed) pl_regex_refuse(b->regex, node->offset, what, why, b->status);
    b->failed = true;
}

static bool spend(builder *b, size_t work) {
    if (!b->failed && !pl_speller_spend(b->speller, work)) b->failed = !pl_regex_refuse_size(b->status);
    return !b->failed;
}

static pl_term anything(const builder *b) {
    return pl_term_repeat(b->terms, pl_spell_any_character(b->speller, b->regex->spelling), 0, PL_UNBOUNDED);
}

/* ---- Preparing the tree ---- */

static bool is_void(const pl_regex_node *node) {
    return node->kind == PL_NODE_SEQUENCE && node->count == 0;
}

/* Where any text may come beside it, a repeat need only reach its minimum: to search for .*a+ is to search
 * for a. The term that is left is smaller, and its masks are quicker. */
static void trim(pl_regex_node *node, bool at_end) {
    if (node->kind == PL_NODE_REPEAT) {
        node->max = node->min;
        if (node->min == 1) trim(node->children[0], at_end);
        if (node->min == 0 || is_void(node->children[0]))
            *node = (pl_regex_node){.kind = PL_NODE_SEQUENCE, .children = node->children};
    } else if (node->kind == PL_NODE_CHOICE) {
        for (uint32_t i = 0; i < node->count; i++) {
            trim(node->children[i], at_end);
            if (is_void(node->children[i])) *node = *node->children[i];
        }
    } else if (node->kind == PL_NODE_SEQUENCE) {
        for (; node->count > 0; node->count--, node->children += !at_end) {
            pl_regex_node *outermost = node->children[at_end ? node->count - 1 : 0];
            trim(outermost, at_end);
            if (!is_void(outermost)) break;
        }
    }
}

static void note_lookbehind(builder *b, const pl_regex_node *lookbehind, const pl_regex_node *part) {
    if (part->kind == PL_NODE_CHOICE) {
        for (uint32_t i = 0; i < part->count; i++) note_lookbehind(b, lookbehind, part->children[i]);
    } else if (part->kind == PL_NODE_SET) {
        for (uint32_t i = 0; i < b->lookbehind_count; i++)
            if (pl_characters_equal(b->lookbehinds[i], pl_node_characters(part))) return;
        if (b->lookbehind_count < MOST_LOOKBEHINDS)
            b->lookbehinds[b->lookbehind_count++] = pl_node_characters(part);
        else
            refuse(b, lookbehind, "the lookbehind",
                   "is one too many; four may differ, and \\b counts as two");
    } else if (part->kind != PL_NODE_START) {
        refuse(b, lookbehind, "the lookbehind",
               "is not of one character, so it is not supported; use a lookahead");
    }
}

/* The most characters that the node takes or looks at, or some number above MOST_SIGHT. */
static uint64_t sight_of(const pl_regex_node *node) {
    if (node->kind == PL_NODE_SET) return 1;
    uint64_t sight = 0;
    for (uint32_t i = 0; i < node->count; i++) {
        uint64_t part = sight_of(node->children[i]);
        sight = node->kind == PL_NODE_CHOICE ? PL_MAX(sight, part) : sight + part;
    }
    return PL_MIN(node->kind == PL_NODE_REPEAT ? sight * node->max : sight, MOST_SIGHT + 1U);
}

/* The matcher follows every lookahead that is not settled yet, and a loop starts one at each turn. */
static void survey(builder *b, pl_regex_node *node, bool in_loop) {
    if (node->kind == PL_NODE_SET) return;
    if (node->kind == PL_NODE_AHEAD) trim(node->children[0], true);
    if (node->kind == PL_NODE_AHEAD && in_loop && sight_of(node) > MOST_SIGHT)
        refuse(b, node, "the lookahead",
               "is repeated and sees more than 64 characters; bound it, or move it out of the repeat");
    if (node->kind == PL_NODE_BEHIND) note_lookbehind(b, node, node->children[0]);
    bool any_empty = false, all_empty = true, is_assertion = node->kind >= PL_NODE_START;
    node->asserts = is_assertion;
    for (uint32_t i = 0; i < node->count; i++) {
        pl_regex_node *child = node->children[i];
        survey(b, child, in_loop || (node->kind == PL_NODE_REPEAT && node->max > MOST_SIGHT));
        node->asserts |= child->asserts;
        any_empty |= child->may_be_empty;
        all_empty &= child->may_be_empty;
    }
    node->may_be_empty = is_assertion || (node->kind == PL_NODE_REPEAT && node->min == 0) ||
                         (node->kind == PL_NODE_CHOICE ? any_empty : all_empty);
}

/* Which lookbehinds have `code`. The same goes for every code point from there to `*run_last`. */
static unsigned membership(const builder *b, uint32_t code, uint32_t *run_last) {
    unsigned bits = 0;
    *run_last = PL_LAST_CODE_POINT;
    for (uint32_t i = 0; i < b->lookbehind_count; i++) {
        uint32_t last;
        bits |= (unsigned)pl_characters_have(b->lookbehinds[i], code, &last) << i;
        if (last < *run_last) *run_last = last;
    }
    return bits;
}

static void find_classes(builder *b) {
    b->context_count = FIRST_CLASS;
    for (uint32_t code = 0, run_last; code <= PL_LAST_CODE_POINT; code = run_last + 1) {
        unsigned bits = membership(b, code, &run_last);
        pl_speller_spend(b->speller, b->lookbehind_count);
        if (b->class_of[bits] >= FIRST_CLASS) continue;
        b->example[b->context_count] = code;
        b->class_of[bits] = (uint8_t)b->context_count++;
    }
}

/* ---- Parts without assertions ---- */

static pl_term plain_term(builder *b, pl_regex_node *node);

static const pl_term *plain_terms(builder *b, pl_regex_node **nodes, uint32_t count) {
    pl_term *terms = b->speller->room.terms + (nodes - b->speller->room.children);
    for (uint32_t i = 0; i < count; i++) terms[i] = plain_term(b, nodes[i]);
    return terms;
}

static pl_term plain_term(builder *b, pl_regex_node *node) {
    if (!spend(b, 1) || node->has_term) return node->term;
    if (node->kind == PL_NODE_SET)
        node->term = pl_spell_set(b->speller, b->regex->spelling, pl_node_characters(node));
    else if (node->kind == PL_NODE_REPEAT)
        node->term = pl_term_repeat(b->terms, plain_term(b, node->children[0]), node->min, node->max);
    else if (node->kind == PL_NODE_CHOICE)
        node->term = pl_term_any_of(b->terms, plain_terms(b, node->children, node->count), node->count);
    else
        node->term = pl_term_sequence(b->terms, plain_terms(b, node->children, node->count), node->count);
    node->has_term = true;
    return node->term;
}

/* ---- Rests ---- */

static rest everywhere(const builder *b, pl_term term) {
    rest r = {0};
    for (uint32_t c = 0; c < b->context_count; c++) r.in[c] = term;
    return r;
}

static sequel either_way(rest r) {
    return (sequel){.if_empty = r, .if_taken = r};
}

static rest either(builder *b, rest first, rest second) {
    for (uint32_t c = 0; c < b->context_count; c++)
        first.in[c] = PL_ANY_OF(b->terms, first.in[c], second.in[c]);
    return first;
}

static bool is_same_from(const builder *b, const rest *r, uint32_t first_context, pl_term term) {
    for (uint32_t c = first_context; c < b->context_count; c++)
        if (r->in[c] != term) return false;
    return true;
}

/* Whether the same text must follow the node whatever it matches, so that its term can simply go first. */
static bool is_independent(const builder *b, const pl_regex_node *node, const sequel *next) {
    pl_term after = next->if_taken.in[FIRST_CLASS];
    return !node->asserts && is_same_from(b, &next->if_taken, FIRST_CLASS, after) &&
           (!node->may_be_empty || is_same_from(b, &next->if_empty, AT_START, after));
}

/* What must follow the node that comes before this one. */
static sequel step_back(builder *b, pl_regex_node *node, const sequel *next) {
    sequel before = either_way(follow(b, node, next));
    if (node->may_be_empty && memcmp(&next->if_empty, &next->if_taken, sizeof(rest)) != 0) {
        sequel taken = either_way(next->if_taken);
        before.if_taken = follow(b, node, &taken);
    }
    return before;
}

/* The node's matches that take a character, each followed by `after`. */
static rest follow_taking(builder *b, pl_regex_node *node, rest after) {
    return follow(b, node, &(sequel){.if_taken = after});
}

/* ---- Each kind of node ---- */

/* The characters of the set after which the rest is `term`. */
static pl_term characters_leading_to(builder *b, const pl_regex_node *node, const rest *after, pl_term term) {
    pl_character_set *part = &b->speller->room.set;
    pl_set_clear(part);
    for (uint32_t i = 0; i < node->count; i++) {
        pl_code_range range = node->ranges[i];
        for (uint32_t code = range.first, last; code <= range.last && spend(b, b->lookbehind_count);
             code = last + 1) {
            uint8_t class = b->class_of[membership(b, code, &last)];
            if (after->in[class] == term) pl_set_add(part, code, last < range.last ? last : range.last);
        }
    }
    if (part->overflowed) refuse(b, node, "the class", "has too many ranges; merge some of them");
    return pl_spell_set(b->speller, b->regex->spelling, pl_set_view(part));
}

static rest follow_set(builder *b, const pl_regex_node *node, const rest *after) {
    pl_term ways[MOST_CONTEXTS];
    size_t count = 0;
    for (uint32_t c = FIRST_CLASS; c < b->context_count; c++) {
        bool is_new = after->in[c] != PL_NOTHING;
        for (uint32_t earlier = FIRST_CLASS; earlier < c; earlier++)
            is_new &= after->in[earlier] != after->in[c];
        if (is_new)
            ways[count++] =
                PL_SEQUENCE(b->terms, characters_leading_to(b, node, after, after->in[c]), after->in[c]);
    }
    return everywhere(b, pl_term_any_of(b->terms, ways, count));
}

static rest follow_sequence(builder *b, const pl_regex_node *node, sequel next) {
    for (uint32_t end = node->count; end > 0 && !b->failed;) {
        if (!is_independent(b, node->children[end - 1], &next)) {
            next = step_back(b, node->children[--end], &next);
            continue;
        }
        uint32_t start = end - 1;
        while (start > 0 && !node->children[start - 1]->asserts) start--;
        pl_term run =
            pl_term_sequence(b->terms, plain_terms(b, node->children + start, end - start), end - start);
        next = either_way(everywhere(b, PL_SEQUENCE(b->terms, run, next.if_taken.in[FIRST_CLASS])));
        end = start;
    }
    return next.if_empty;
}

/* By halves, since adding one alternative at a time would take quadratic room. */
static rest follow_choice(builder *b, pl_regex_node **alternatives, uint32_t count, const sequel *next) {
    if (count == 1) return follow(b, alternatives[0], next);
    rest first = follow_choice(b, alternatives, count / 2, next);
    return either(b, first, follow_choice(b, alternatives + count / 2, count - count / 2, next));
}

/* Only the last turn that takes a character decides the context. */
static rest follow_plain_repeat(builder *b, const pl_regex_node *node, const sequel *next) {
    if (node->max == 0) return next->if_empty;
    pl_regex_node *body = node->children[0];
    uint32_t min = node->may_be_empty ? 1 : node->min;
    pl_term after = next->if_taken.in[FIRST_CLASS], turns;
    if (!body->may_be_empty && is_same_from(b, &next->if_taken, FIRST_CLASS, after)) {
        turns = pl_term_repeat(b->terms, plain_term(b, body), min, node->max);
    } else {
        turns =
            pl_term_repeat(b->terms, plain_term(b, body), min - 1, node->max - (node->max != PL_UNBOUNDED));
        after = follow_taking(b, body, next->if_taken).in[FIRST_CLASS];
    }
    rest taking = everywhere(b, PL_SEQUENCE(b->terms, turns, after));
    return node->may_be_empty ? either(b, taking, next->if_empty) : taking;
}

/* Any number of turns that each take a character, and at least one. */
static rest follow_loop(builder *b, pl_regex_node *body, rest after) {
    rest rules = {0};
    for (uint32_t c = FIRST_CLASS; c < b->context_count; c++) rules.in[c] = pl_term_rule(b->terms);
    rest turn = follow_taking(b, body, either(b, after, rules));
    for (uint32_t c = FIRST_CLASS; c < b->context_count; c++)
        pl_term_define(b->terms, rules.in[c], turn.in[c]);
    return turn;
}

/* A turn beyond the minimum that takes no character could only rule texts out, so there need be none. */
static rest follow_repeat(builder *b, const pl_regex_node *node, const sequel *next) {
    pl_regex_node *body = node->children[0];
    if ((node->max == PL_UNBOUNDED ? node->min : node->max) > MOST_UNROLLED) {
        refuse(b, node, "the quantifier",
               "repeats an anchor or lookaround more than 256 times; move that out of it");
        return (rest){0};
    }
    rest more = {0};
    if (node->max == PL_UNBOUNDED)
        more = follow_loop(b, body, next->if_taken);
    else
        for (uint32_t i = node->min; i < node->max; i++)
            more = follow_taking(b, body, either(b, next->if_taken, more));
    sequel before = {.if_empty = either(b, next->if_empty, more),
                     .if_taken = either(b, next->if_taken, more)};
    for (uint32_t i = 0; i < node->min; i++) before = step_back(b, body, &before);
    return before.if_empty;
}

/* Any bytes may follow what a lookahead sees. The matcher knows that term, and so drops the lookahead as soon
 * as it is settled. */
static rest follow_lookahead(builder *b, const pl_regex_node *node, rest after) {
    sequel unconstrained = either_way(everywhere(b, pl_term_any_bytes(b->terms)));
    rest seen = follow(b, node->children[0], &unconstrained);
    for (uint32_t c = 0; c < b->context_count; c++)
        after.in[c] = (node->negated ? pl_term_except : pl_term_both)(b->terms, after.in[c], seen.in[c]);
    return after;
}

static bool is_behind(builder *b, const pl_regex_node *part, uint32_t context) {
    uint32_t run_last;
    if (!spend(b, 1)) return false;
    if (part->kind == PL_NODE_START) return context == AT_START;
    if (part->kind == PL_NODE_SET)
        return context != AT_START &&
               pl_characters_have(pl_node_characters(part), b->example[context], &run_last);
    for (uint32_t i = 0; i < part->count; i++)
        if (is_behind(b, part->children[i], context)) return true;
    return false;
}

static rest follow_lookbehind(builder *b, const pl_regex_node *part, bool negated, rest after) {
    for (uint32_t c = 0; c < b->context_count; c++)
        if (is_behind(b, part, c) == negated) after.in[c] = PL_NOTHING;
    return after;
}

static rest follow_end(builder *b, rest after) {
    for (uint32_t c = 0; c < b->context_count; c++)
        after.in[c] = pl_term_both(b->terms, after.in[c], PL_EMPTY_TEXT);
    return after;
}

/* What the text must match from the node's start to its own end. */
static rest follow(builder *b, pl_regex_node *node, const sequel *next) {
    if (!spend(b, (size_t)WORK_PER_CONTEXT * b->context_count)) return (rest){0};
    if (is_independent(b, node, next))
        return everywhere(b, PL_SEQUENCE(b->terms, plain_term(b, node), next->if_taken.in[FIRST_CLASS]));
    switch (node->kind) {
    case PL_NODE_SET: return follow_set(b, node, &next->if_taken);
    case PL_NODE_SEQUENCE: return follow_sequence(b, node, *next);
    case PL_NODE_CHOICE: return follow_choice(b, node->children, node->count, next);
    case PL_NODE_REPEAT:
        return node->asserts ? follow_repeat(b, node, next) : follow_plain_repeat(b, node, next);
    case PL_NODE_START: return follow_lookbehind(b, node, false, next->if_empty);
    case PL_NODE_END: return follow_end(b, next->if_empty);
    case PL_NODE_AHEAD: return follow_lookahead(b, node, next->if_empty);
    case PL_NODE_BEHIND: return follow_lookbehind(b, node->children[0], node->negated, next->if_empty);
    }
    return (rest){0};
}

/* ---- The whole expression ---- */

/* Any text may come before a match that is searched for. */
static pl_term after_anything(builder *b, rest match) {
    static const pl_code_range all = {.first = 0, .last = PL_LAST_CODE_POINT};
    if (match.in[AT_START] == anything(b)) return match.in[AT_START];
    pl_regex_node character = {.kind = PL_NODE_SET, .ranges = &all, .count = 1}, *body = &character;
    pl_regex_node skipped = {
        .kind = PL_NODE_REPEAT, .children = &body, .count = 1, .max = PL_UNBOUNDED, .may_be_empty = true};
    sequel next = either_way(match);
    return follow(b, &skipped, &next).in[AT_START];
}

static bool compile(pl_speller *s, const pl_regex *regex, pl_term *out, pl_status *st) {
    pl_regex_node *root = pl_regex_parse(s, regex, st);
    if (!root) return false;
    bool search = regex->use == PL_REGEX_SEARCH;
    if (search) {
        trim(root, false);
        trim(root, true);
    }
    builder b = {.speller = s, .terms = s->terms, .regex = regex, .status = st};
    survey(&b, root, false);
    find_classes(&b);
    sequel end = either_way(everywhere(&b, search ? anything(&b) : PL_EMPTY_TEXT));
    rest match = follow(&b, root, &end);
    *out = search ? after_anything(&b, match) : match.in[AT_START];
    return !b.failed;
}

bool pl_regex_term(pl_speller *s, const pl_regex *regex, pl_term *out, pl_status *st) {
    pl_memo_key key = {.kind = PL_MEMO_REGEX,
                       .variant = regex->use << 8 | regex->spelling << 4 | regex->reading,
                       .bytes = regex->pattern};
    if (pl_speller_recall(s, key, out)) return true;
    if (!compile(s, regex, out, st) || !pl_terms_check(s->terms, st)) return false;
    pl_speller_remember(s, key, *out);
    return true;
}

pl_term pl_builtin_regex_term(pl_speller *s, const char *pattern, pl_spelling spelling) {
    pl_memo_key key = {.kind = PL_MEMO_BUILTIN,
                       .variant = spelling,
                       .bytes = {.data = (const char *)&pattern, .size = sizeof pattern}};
    pl_term term = PL_NOTHING;
    if (pl_speller_recall(s, key, &term)) return term;
    pl_regex regex = {.pattern = pl_slice_of(pattern), .use = PL_REGEX_WHOLE, .spelling = spelling};
    int64_t work_left = s->work_left;
    s->work_left = PL_SPELLER_WORK;
    pl_status st = {0};
    bool compiled = compile(s, &regex, &term, &st);
    PL_ASSERT(compiled);
    s->work_left = work_left;
    return pl_speller_remember(s, key, term);
}
