/* syntax.h: a regular expression as a tree. The parser settles all that depends on the dialect, the flags and
 * the reading, so the tree has one meaning. Inside a negation it uses the opposite reading. */
#pragma once

#include "coordinator/grammar/regex/character_set.h"
#include "coordinator/grammar/regex/regex.h"

enum {
    PL_MAX_PATTERN_BYTES = 64 << 10,
    PL_MAX_TREE_NODES = 32 << 10,
    PL_MAX_TREE_RANGES = 64 << 10,
};

typedef enum {
    PL_NODE_SET, /* one character */
    PL_NODE_SEQUENCE,
    PL_NODE_CHOICE,
    PL_NODE_REPEAT,
    /* The rest are assertions, which match no text. */
    PL_NODE_START,
    PL_NODE_END,
    PL_NODE_AHEAD,
    PL_NODE_BEHIND,
} pl_regex_node_kind;

typedef struct pl_regex_node pl_regex_node;
struct pl_regex_node {
    union {
        const pl_code_range *ranges; /* [count] of a set */
        pl_regex_node **children;    /* [count]; a repeat and a lookaround have one */
    };
    uint32_t count;
    pl_regex_node_kind kind;
    uint32_t min, max; /* of a repeat */
    uint32_t offset;   /* where it is in the pattern */
    bool negated;      /* of a lookaround */

    /* The parser leaves these zero. */
    bool asserts;      /* There is an assertion in it. */
    bool may_be_empty; /* It can match without taking a character, if its assertions hold. */
    bool has_term;
    pl_term term;
};

static inline pl_characters pl_node_characters(const pl_regex_node *set) {
    return (pl_characters){.ranges = set->ranges, .count = set->count};
}

/* Room for one tree at a time. It need not be cleared. */
typedef struct {
    pl_regex_node nodes[PL_MAX_TREE_NODES];
    pl_regex_node *children[PL_MAX_TREE_NODES];
    pl_regex_node *pending[PL_MAX_TREE_NODES]; /* the children of the groups that are still open */
    pl_term terms[PL_MAX_TREE_NODES];          /* one for each entry of `children` */
    pl_code_range ranges[PL_MAX_TREE_RANGES];
    pl_character_set set, member, property; /* a class, one of its escapes, and that before case is ignored */
} pl_tree_room;

/* The tree is in the speller's room, and lasts until the next call. */
pl_regex_node *pl_regex_parse(pl_speller *s, const pl_regex *regex, pl_status *st);

/* Fails with "WHAT at character N of the expression WHY". */
bool pl_regex_refuse(const pl_regex *regex, size_t offset, const char *what, const char *why, pl_status *st);
bool pl_regex_refuse_size(pl_status *st);
