/* terms.h: builds a grammar, which is a set of texts, out of terms. A term is a regular expression over bytes
 * that may also intersect, subtract and recurse. Equal terms are stored once, so reusing one costs nothing.
 *     pl_terms *t = pl_terms_create(vocabulary, st);
 *     pl_term digits = pl_term_repeat(t, pl_term_range(t, '0', '9'), 1, PL_UNBOUNDED);
 *     pl_grammar *g = pl_terms_finish(t, PL_SEQUENCE(t, pl_term_literal(t, "#"), digits), st);
 *     pl_terms_free(t);
 * No constructor fails. Once a bound is passed they all give PL_NOTHING, and pl_terms_check says why. */
#pragma once

#include "common/base/slice.h"
#include "common/base/status.h"
#include "coordinator/grammar/byte_set.h"

typedef struct pl_terms pl_terms;
typedef struct pl_grammar pl_grammar;
typedef struct pl_vocabulary pl_vocabulary;
typedef uint32_t pl_term;

#define PL_NOTHING ((pl_term)0)    /* matches no text */
#define PL_EMPTY_TEXT ((pl_term)1) /* matches only "" */
#define PL_UNBOUNDED UINT32_MAX

#define PL_MAX_TERMS (UINT32_C(1) << 17)

/* The vocabulary says which parts of a marker are control tokens. If it is NULL, none are. `max_terms` is a
 * power of two from 1,024 to PL_MAX_TERMS, and the bounds on text and on work are in proportion to it. */
pl_terms *pl_terms_create_sized(const pl_vocabulary *vocabulary, uint32_t max_terms, pl_status *st);
void pl_terms_free(pl_terms *t);

static inline pl_terms *pl_terms_create(const pl_vocabulary *vocabulary, pl_status *st) {
    return pl_terms_create_sized(vocabulary, PL_MAX_TERMS, st);
}

/* For the plan: the most memory that one pl_terms takes, with the grammar that it is finishing. */
size_t pl_terms_host_bytes(uint32_t max_terms);
uint32_t pl_terms_max(const pl_terms *t);
/* Counts work that the caller does, in steps of some ten nanoseconds. UINT32_MAX exhausts any terms. */
void pl_terms_spend(pl_terms *t, uint32_t steps);
/* Whether it has passed a bound that a larger `max_terms` would raise. */
bool pl_terms_are_exhausted(const pl_terms *t);
/* Fails, as PL_INVALID, once the grammar is too large or too deep. It is cheap, so that loops can ask. */
bool pl_terms_check(const pl_terms *t, pl_status *st);

/* One byte. 0xFF, which no UTF-8 has, is kept for control tokens and is left out of the set. */
pl_term pl_term_bytes(pl_terms *t, pl_byte_set set);
pl_term pl_term_range(pl_terms *t, uint8_t first, uint8_t last);
pl_term pl_term_text(pl_terms *t, pl_slice text);
pl_term pl_term_sequence(pl_terms *t, const pl_term *parts, size_t count);
pl_term pl_term_any_of(pl_terms *t, const pl_term *alternatives, size_t count);
pl_term pl_term_repeat(pl_terms *t, pl_term term, uint32_t min, uint32_t max); /* Counts cost no memory. */

#define PL_TERM_LIST(...) (const pl_term[]){__VA_ARGS__}, sizeof((pl_term[]){__VA_ARGS__}) / sizeof(pl_term)
#define PL_SEQUENCE(t, ...) pl_term_sequence(t, PL_TERM_LIST(__VA_ARGS__))
#define PL_ANY_OF(t, ...) pl_term_any_of(t, PL_TERM_LIST(__VA_ARGS__))

static inline pl_term pl_term_literal(pl_terms *t, const char *text) {
    return pl_term_text(t, pl_slice_of(text));
}

static inline pl_term pl_term_optional(pl_terms *t, pl_term term) {
    return pl_term_repeat(t, term, 0, 1);
}

/* The texts that are in both, and those of `term` that are not in `excluded`. A byte is allowed only if a
 * search finds a way to finish, so the operands must be regular: a rule in them may recur only at its end.
 * The first may nest too, if the second is settled within some bytes and ends in pl_term_any_bytes. */
pl_term pl_term_both(pl_terms *t, pl_term first, pl_term second);
pl_term pl_term_except(pl_terms *t, pl_term term, pl_term excluded);
/* Anything at all, control tokens too. It is for the end of a second operand, as in a lookahead. */
pl_term pl_term_any_bytes(pl_terms *t);

/* A rule is a term that can be used before it is defined, and so inside itself. Its body must not match the
 * empty text, or reach the rule again without a byte in between. One that is never defined matches nothing.
 */
pl_term pl_term_rule(pl_terms *t);
pl_term pl_term_rule_of_size(pl_terms *t,
                             uint16_t shortest); /* The size of its shortest text guides searches. */
void pl_term_define(pl_terms *t, pl_term rule, pl_term body);

/* The members of an object, or the arguments of a call, with a separator between each two. No member may
 * match the empty text. */
typedef struct {
    const pl_term *listed; /* [count]; each comes at most once */
    const bool *required;  /* [count] */
    size_t count;
    pl_term other;     /* comes any number of times; PL_NOTHING if there is none */
    pl_term separator; /* may be PL_EMPTY_TEXT */
    uint32_t min, max; /* of all members together */
    bool any_order;    /* If not, the listed ones keep their order, and the others follow them. */
} pl_members;
pl_term pl_term_members(pl_terms *t, const pl_members *members);

/* A control token (vocabulary.h) is allowed only by a marker or by prose, whatever its text is. A marker is
 * a text in which each control token that it spells must be that very token. */
pl_term pl_term_marker(pl_terms *t, pl_slice text);
/* The same, but each such token may also be spelled out by ordinary ones. */
pl_term pl_term_marker_or_text(pl_terms *t, pl_slice text);
/* Any tokens at all, even of broken UTF-8, in whose text none of the markers occurs. */
pl_term pl_term_prose(pl_terms *t, const pl_slice *markers, size_t count);
/* The texts of `term` in which the marker does not occur. Masks are quickest if the marker ends in '>'. */
pl_term pl_term_avoiding(pl_terms *t, pl_term term, pl_slice marker);
/* Any text of whole UTF-8 characters. */
pl_term pl_term_any_text(pl_terms *t);

/* These two need every rule that the term reaches to be defined. The first is for regular terms, and is true
 * only if a bounded search proves it. */
bool pl_term_is_empty(pl_terms *t, pl_term term);
bool pl_term_matches(pl_terms *t, pl_term term, pl_slice text);

/* Copies what `root` reaches, less every branch that cannot be finished. It fails, as PL_INVALID, if that
 * leaves no text at all. A grammar never changes, so any number of threads and matchers may use it. */
pl_grammar *pl_terms_finish(pl_terms *t, pl_term root, pl_status *st);
size_t pl_grammar_bytes(const pl_grammar *g);
void pl_grammar_free(pl_grammar *g);
