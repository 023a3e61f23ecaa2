/* parser.h: what the parser of statements (parser.c) takes from that of expressions (expressions.c). Both
 * descend recursively through Jinja's grammar, and leave through the sandbox at the first fault. */
#pragma once

#include "coordinator/text/jinja/lexer.h"
#include "coordinator/text/jinja/syntax.h"

typedef struct {
    pl_sandbox *sandbox;
    pl_lexer lexer;
    pl_lexeme current;
    unsigned open_ifs;
    bool in_loop;
} pl_parser;

pl_lexeme pl_parser_advance(pl_parser *p); /* returns the lexeme that it passed */
/* In these three, `text` is a name or a symbol. */
bool pl_parser_at(const pl_parser *p, const char *text);
bool pl_parser_accept(pl_parser *p, const char *text);
void pl_parser_expect(pl_parser *p, const char *text);
pl_slice pl_parser_name(pl_parser *p);
_Noreturn void pl_parser_reject(pl_parser *p, const char *wanted);
pl_syntax *pl_parser_node(pl_parser *p, pl_syntax node);

pl_syntax *pl_parse_primary(pl_parser *p);
pl_syntax *pl_parse_disjunction(pl_parser *p); /* an expression that stops at `if` */
pl_syntax *pl_parse_expression(pl_parser *p);
/* One item, or a tuple if there is a comma. */
pl_syntax *pl_parse_tuple(pl_parser *p, pl_syntax *(*parse_item)(pl_parser *));
pl_syntax *pl_parse_filter(pl_parser *p, pl_syntax *subject); /* after the | */
pl_syntax *pl_parse_arguments(pl_parser *p);                  /* after the ( */
