/* markup.h: the little language in which table.c writes markup. A pattern is a C string of literal text and
 * of the symbols below. markup.c finds patterns in text and markup_terms.c turns them into terms, so the
 * parser and the grammar cannot disagree. No pattern matches more than PL_MAX_MARKUP_BYTES.
 *     pl_markup m = pl_markup_match(PL_PATTERNS(GAP, "<function=" NAME ">"), text); */
#pragma once

#include "common/base/slice.h"

#define GAP "\1"         /* white space, or none */
#define NAME "\2"        /* a tool's name */
#define QUOTED_NAME "\3" /* the same, as the inside of a JSON string */
#define KEY "\4"         /* an argument's name, which lacks the byte that follows this symbol */
#define TYPE "\5"        /* the word for an argument's type */
#define NUMBER "\6"      /* a few digits */
#define ID "\7"          /* a few letters and digits */
#define EITHER(first, second) "\16" first "\17" second "\20"
#define MAYBE(pattern) EITHER(pattern, "")
#define AHEAD "\21" /* The rest must follow, but belongs to whatever comes next. */
/* The literal text that a pattern starts with is its marker: once prose has spelled that, the rest must
 * follow. This symbol matches no text, and only ends a marker early. */
#define THEN "\22"

typedef enum {
    PL_SYMBOL_GAP = 1,
    PL_SYMBOL_NAME,
    PL_SYMBOL_QUOTED_NAME,
    PL_SYMBOL_KEY,
    PL_SYMBOL_TYPE,
    PL_SYMBOL_NUMBER,
    PL_SYMBOL_ID,
    PL_SYMBOL_EITHER = 016,
    PL_SYMBOL_OR,
    PL_SYMBOL_END_EITHER,
    PL_SYMBOL_AHEAD,
    PL_SYMBOL_THEN,
} pl_symbol;

#define PL_GAP_CHARACTERS " \t\n\r"
#define PL_MAX_GAP_BYTES 12
#define PL_MAX_KEY_BYTES 256
#define PL_MAX_NUMBER_BYTES 6
#define PL_MAX_WORD_BYTES 32 /* of an ID or a TYPE */
#define PL_MAX_MARKUP_BYTES 512

/* Patterns that follow each other. NULL ends the list. */
typedef const char *const *pl_patterns;
#define PL_PATTERNS(...) ((const char *const[]){__VA_ARGS__, NULL})

typedef enum {
    PL_MARKUP_ABSENT,
    PL_MARKUP_POSSIBLE, /* The text ends too soon to tell. */
    PL_MARKUP_FOUND,
} pl_markup_outcome;

typedef struct {
    pl_markup_outcome outcome;
    size_t size;
    pl_slice name, type; /* as the text spells them; the first is a tool's name or a key */
} pl_markup;

/* Looks at the start of the text. */
pl_markup pl_markup_match(pl_patterns patterns, pl_slice text);

pl_slice pl_markup_marker(const char *pattern);

static inline bool pl_is_gap(char c) {
    return c != '\0' && strchr(PL_GAP_CHARACTERS, c);
}

/* The end of every pattern that has a NAME is made of bytes that this refuses. */
static inline bool pl_may_be_in_name(char c) {
    return (uint8_t)c > ' ' && !strchr("<>\"[{", c);
}

/* Given the place after an EITHER's or an OR's symbol, returns the place after the end of that branch. */
const char *pl_markup_skip_branch(const char *pattern);
