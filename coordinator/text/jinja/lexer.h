/* lexer.h: cuts a template into lexemes, and deals with comments, `raw` and the control of white space.
 *     pl_lexer lexer = pl_lexer_start(s, source);
 *     for (pl_lexeme l; (l = pl_lexer_next(&lexer)).kind != PL_LEXEME_END;) use(l);
 * A copy of a lexer reads ahead without moving the original. */
#pragma once

#include "coordinator/text/jinja/value.h"

typedef enum {
    PL_LEXEME_END,
    PL_LEXEME_TEXT,
    PL_LEXEME_NAME,
    PL_LEXEME_LITERAL,
    PL_LEXEME_SYMBOL, /* an operator, a bracket, or one of {{ }} {% %} */
} pl_lexeme_kind;

typedef struct {
    pl_lexeme_kind kind;
    unsigned line;
    pl_slice text;
    pl_value literal;
} pl_lexeme;

typedef struct { /* private */
    pl_sandbox *sandbox;
    pl_slice source; /* followed by a NUL */
    size_t at, counted;
    unsigned line;
    char closer; /* the first character of what ends this tag, or 0 outside a tag */
    unsigned open_brackets;
} pl_lexer;

/* Copies the source, which is valid UTF-8, into the sandbox. */
pl_lexer pl_lexer_start(pl_sandbox *s, pl_slice source);
pl_lexeme pl_lexer_next(pl_lexer *l);
