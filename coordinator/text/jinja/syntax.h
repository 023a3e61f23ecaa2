/* syntax.h: a parsed template. parser.c builds the tree and render.c walks it. */
#pragma once

#include "coordinator/text/jinja/builtins.h"
#include "coordinator/text/jinja/jinja.h"
#include "coordinator/text/jinja/operators.h"

/* With the fields that each kind uses. `items`, `body` and `otherwise` are lists, through `next`. */
typedef enum {
    PL_SYNTAX_LITERAL,   /* literal */
    PL_SYNTAX_NAME,      /* name */
    PL_SYNTAX_LIST,      /* items */
    PL_SYNTAX_TUPLE,     /* items */
    PL_SYNTAX_DICT,      /* items, each a PAIR */
    PL_SYNTAX_PAIR,      /* left: right, in a dict; left=right, as an argument or a parameter */
    PL_SYNTAX_STAR,      /* *left, as an argument */
    PL_SYNTAX_TWO_STARS, /* **left, likewise */
    PL_SYNTAX_ATTRIBUTE, /* left.name */
    PL_SYNTAX_SUBSCRIPT, /* left[right] */
    PL_SYNTAX_SLICE,     /* left[items], which are three */
    PL_SYNTAX_CALL,      /* left(items) */
    PL_SYNTAX_BUILTIN,   /* left | name(items), or left is name(items); `builtin` is NULL if there is none */
    PL_SYNTAX_SIGN,      /* left, times the literal */
    PL_SYNTAX_NOT,       /* left */
    PL_SYNTAX_AND,       /* left, right */
    PL_SYNTAX_OR,        /* left, right */
    PL_SYNTAX_OPERATOR,  /* left op right */
    PL_SYNTAX_COMPARE,   /* left, then the op and right of each of the items */
    PL_SYNTAX_CHOICE,    /* left if condition else right */
    PL_SYNTAX_CAPTURE,   /* the output of body */

    PL_SYNTAX_OUTPUT, /* left */
    PL_SYNTAX_IF,     /* condition, body, otherwise */
    PL_SYNTAX_FOR,    /* for left in right if condition: body, otherwise */
    PL_SYNTAX_SET,    /* left = right */
    PL_SYNTAX_MACRO,  /* name(items): body */
    PL_SYNTAX_BREAK,
    PL_SYNTAX_CONTINUE,
} pl_syntax_kind;

typedef struct pl_syntax pl_syntax;
struct pl_syntax {
    pl_syntax_kind kind;
    pl_operator op;
    unsigned line;
    pl_slice name;
    pl_value literal;
    const pl_builtin *builtin;
    pl_syntax *left, *right, *condition, *items, *body, *otherwise, *next;
};

struct pl_jinja {
    pl_sandbox memory;
    const pl_syntax *body;
};
