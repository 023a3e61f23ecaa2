/* speller_state.h: what the files of this folder use of a speller: its memory of terms, its bound on work,
 * and its room. It is all one block, so nothing can fail to allocate once the speller exists. */
#pragma once

#include "coordinator/grammar/regex/syntax.h"

enum {
    PL_SPELLINGS = 2,
    PL_MEMO_BUCKETS = 512,
    PL_MEMO_WORDS = 128 << 10,
    PL_ASCII_CHARACTERS = 128,
};

/* A unit of work is some tens of nanoseconds. */
#define PL_SPELLER_WORK ((int64_t)4 << 20)

struct pl_speller {
    pl_terms *terms;
    int64_t work_left;
    pl_term ascii[PL_SPELLINGS][PL_ASCII_CHARACTERS]; /* PL_NOTHING until it is built */
    uint32_t buckets[PL_MEMO_BUCKETS];                /* where in `memo` each chain starts, or 0 */
    uint32_t memo_used;

    /* From here on it is not cleared, so that a small grammar touches few pages. */
    uint32_t memo[PL_MEMO_WORDS];
    pl_tree_room room;
};

/* False once the bound is passed. */
static inline bool pl_speller_spend(pl_speller *s, size_t work) {
    s->work_left -= (int64_t)work;
    return s->work_left >= 0;
}

typedef enum {
    PL_MEMO_SET,
    PL_MEMO_FREE_CHARACTER,
    PL_MEMO_REGEX,
    PL_MEMO_BUILTIN,
    PL_MEMO_NUMBERS,
    PL_MEMO_MULTIPLES,
} pl_memo_kind;

typedef struct {
    pl_memo_kind kind;
    uint32_t variant; /* under 2^16 */
    pl_slice bytes;
} pl_memo_key;

/* A memo that is full remembers nothing more, which costs only time. */
bool pl_speller_recall(const pl_speller *s, pl_memo_key key, pl_term *out);
pl_term pl_speller_remember(pl_speller *s, pl_memo_key key, pl_term term); /* returns `term` */

/* One character of the set. Surrogates are left out, since no text has them. */
pl_term pl_spell_set(pl_speller *s, pl_spelling spelling, pl_characters set);

/* An expression of our own, for a whole text. It is remembered by its address, so it must be static. It is
 * not held to the bound on work. */
pl_term pl_builtin_regex_term(pl_speller *s, const char *pattern, pl_spelling spelling);
