/* regex.h: compiles a regular expression to a term. It reads the syntax of Python, Rust and ECMA-262, with
 * anchors, lookarounds and \b wherever a term can say exactly the same. Anything else, such as a
 * backreference, is refused by name. Depth, size and time are bounded.
 *     pl_regex r = {.pattern = pl_slice_of("^a|b$"), .use = PL_REGEX_SEARCH, .spelling = PL_SPELLING_JSON};
 *     pl_term inside;
 *     if (!pl_regex_term(s, &r, &inside, st)) return pl_while(st, "reading \"pattern\""); */
#pragma once

#include "coordinator/grammar/regex/speller.h"

typedef enum {
    PL_REGEX_WHOLE,  /* The whole text matches, as for Python's re.fullmatch. */
    PL_REGEX_SEARCH, /* Some part of it does, as for JSON Schema, under both re.search and ECMA-262. */
} pl_regex_use;

typedef struct {
    pl_slice pattern;
    pl_regex_use use;
    pl_spelling spelling;
    pl_reading reading;
} pl_regex;

/* Fails as PL_INVALID, naming the construct and its place. The speller and its terms stay usable after that,
 * unless pl_terms_check fails too. An expression that no text matches is not an error. Compiling the same
 * one again costs only a look-up. */
bool pl_regex_term(pl_speller *s, const pl_regex *regex, pl_term *out, pl_status *st);
