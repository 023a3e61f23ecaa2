/* parser.h: what the two halves of the parser share. parser.c reads groups, choices and repeats, and
 * classes.c reads whatever stands for one character. */
#pragma once

#include "coordinator/grammar/regex/speller_state.h"

enum {
    PL_IGNORE_CASE = 1 << 0,
    PL_MULTILINE = 1 << 1,
    PL_DOT_ALL = 1 << 2,
    PL_VERBOSE = 1 << 3,
    PL_ASCII_ONLY = 1 << 4,
};

typedef struct {
    pl_speller *speller;
    const pl_regex *regex;
    pl_status *status;
    pl_slice text; /* the pattern, or the expansion of something in it */
    size_t at;
    size_t expanded_from; /* where in the pattern that something is, or SIZE_MAX */
    unsigned flags;
    pl_reading reading;
    uint32_t depth;
    uint32_t node_count, child_count, pending_count, range_count;
    pl_characters large_sets[16]; /* These are stored once, however often they occur. */
    uint32_t large_count;
} pl_parser;

static inline pl_reading pl_opposite(pl_reading reading) {
    return reading == PL_NARROW ? PL_WIDE : PL_NARROW;
}

/* The byte so far ahead, or -1 past the end. */
static inline int pl_peek(const pl_parser *p, size_t ahead) {
    return p->at + ahead < p->text.size ? (uint8_t)p->text.data[p->at + ahead] : -1;
}

static inline bool pl_looking_at(const pl_parser *p, const char *text) {
    return pl_slice_starts_with(pl_slice_between(p->text, p->at, p->text.size), pl_slice_of(text));
}

static inline bool pl_skip(pl_parser *p, const char *text) {
    if (!pl_looking_at(p, text)) return false;
    p->at += strlen(text);
    return true;
}

static inline bool pl_parser_refuse(pl_parser *p, size_t offset, const char *what, const char *why) {
    return pl_regex_refuse(p->regex, offset, what, why, p->status);
}

/* Reads a character, a dot, an escape or a class, and leaves its characters in the room's `set`. */
bool pl_parse_characters(pl_parser *p);
