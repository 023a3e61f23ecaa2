/* expressions.c: the parser's primitives, and Jinja's grammar of expressions. */
#include "coordinator/text/jinja/parser.h"

pl_lexeme pl_parser_advance(pl_parser *p) {
    pl_lexeme passed = p->current;
    p->current = pl_lexer_next(&p->lexer);
    return passed;
}

static bool spells(pl_lexeme lexeme, const char *text) {
    return (lexeme.kind == PL_LEXEME_NAME || lexeme.kind == PL_LEXEME_SYMBOL) &&
           pl_slice_is(lexeme.text, text);
}

bool pl_parser_at(const pl_parser *p, const char *text) {
    return spells(p->current, text);
}

static bool is_followed_by(const pl_parser *p, const char *text) {
    pl_lexer ahead = p->lexer;
    return spells(pl_lexer_next(&ahead), text);
}

bool pl_parser_accept(pl_parser *p, const char *text) {
    bool found = pl_parser_at(p, text);
    if (found) pl_parser_advance(p);
    return found;
}

void pl_parser_reject(pl_parser *p, const char *wanted) {
    if (p->current.kind == PL_LEXEME_END) pl_sandbox_fail(p->sandbox, "expected %s before the end", wanted);
    pl_sandbox_fail(p->sandbox, "expected %s, not '%.*s'", wanted, PL_EXCERPT(p->current.text));
}

void pl_parser_expect(pl_parser *p, const char *text) {
    if (!pl_parser_accept(p, text)) pl_parser_reject(p, text);
}

pl_slice pl_parser_name(pl_parser *p) {
    if (p->current.kind != PL_LEXEME_NAME) pl_parser_reject(p, "a name");
    return pl_parser_advance(p).text;
}

pl_syntax *pl_parser_node(pl_parser *p, pl_syntax node) {
    pl_syntax *kept = pl_sandbox_take(p->sandbox, 1, sizeof *kept);
    *kept = node;
    kept->line = p->current.line;
    return kept;
}

static pl_syntax *literal(pl_parser *p, pl_value value) {
    return pl_parser_node(p, (pl_syntax){.kind = PL_SYNTAX_LITERAL, .literal = value});
}

static pl_syntax *joined(pl_parser *p, pl_syntax_kind kind, pl_syntax *left, pl_syntax *right) {
    return pl_parser_node(p, (pl_syntax){.kind = kind, .left = left, .right = right});
}

/* Every recursion of the grammar passes through here, so this limits the depth of them all. */
static pl_syntax *nested(pl_parser *p, pl_syntax *(*parse)(pl_parser *)) {
    pl_sandbox_enter(p->sandbox);
    pl_syntax *node = parse(p);
    pl_sandbox_leave(p->sandbox);
    return node;
}

/* Items up to a closing bracket, with commas between them and perhaps after. */
static pl_syntax *parse_items(pl_parser *p, pl_syntax *(*parse_item)(pl_parser *), const char *closer) {
    pl_syntax *first = NULL;
    for (pl_syntax **end = &first; !pl_parser_at(p, closer); end = &(*end)->next) {
        *end = parse_item(p);
        if (!pl_parser_accept(p, ",")) break;
    }
    pl_parser_expect(p, closer);
    return first;
}

static pl_syntax *parse_entry(pl_parser *p) {
    pl_syntax *key = pl_parse_expression(p);
    pl_parser_expect(p, ":");
    return joined(p, PL_SYNTAX_PAIR, key, pl_parse_expression(p));
}

static pl_syntax *parse_argument(pl_parser *p) {
    if (pl_parser_accept(p, "*")) return joined(p, PL_SYNTAX_STAR, pl_parse_expression(p), NULL);
    if (pl_parser_accept(p, "**")) return joined(p, PL_SYNTAX_TWO_STARS, pl_parse_expression(p), NULL);
    if (p->current.kind != PL_LEXEME_NAME || !is_followed_by(p, "=")) return pl_parse_expression(p);
    pl_syntax *name = literal(p, pl_value_string(pl_parser_name(p)));
    pl_parser_advance(p);
    return joined(p, PL_SYNTAX_PAIR, name, pl_parse_expression(p));
}

pl_syntax *pl_parse_arguments(pl_parser *p) {
    return parse_items(p, parse_argument, ")");
}

pl_syntax *pl_parse_tuple(pl_parser *p, pl_syntax *(*parse_item)(pl_parser *)) {
    pl_syntax *first = parse_item(p);
    if (!pl_parser_at(p, ",")) return first;
    for (pl_syntax *last = first; pl_parser_accept(p, ","); last = last->next) {
        if (pl_parser_at(p, ")") || pl_parser_at(p, "}}") || pl_parser_at(p, "%}")) break;
        last->next = parse_item(p);
    }
    return pl_parser_node(p, (pl_syntax){.kind = PL_SYNTAX_TUPLE, .items = first});
}

static pl_syntax *parse_literal(pl_parser *p) {
    pl_value value = pl_parser_advance(p).literal;
    while (value.kind == PL_VALUE_STRING && p->current.literal.kind == PL_VALUE_STRING)
        value.text = pl_sandbox_join(p->sandbox, value.text, pl_parser_advance(p).literal.text);
    return literal(p, value);
}

pl_syntax *pl_parse_primary(pl_parser *p) {
    if (p->current.kind == PL_LEXEME_LITERAL) return parse_literal(p);
    if (pl_parser_accept(p, "true") || pl_parser_accept(p, "True")) return literal(p, pl_value_boolean(true));
    if (pl_parser_accept(p, "false") || pl_parser_accept(p, "False"))
        return literal(p, pl_value_boolean(false));
    if (pl_parser_accept(p, "none") || pl_parser_accept(p, "None")) return literal(p, pl_value_none());
    if (p->current.kind == PL_LEXEME_NAME)
        return pl_parser_node(p, (pl_syntax){.kind = PL_SYNTAX_NAME, .name = pl_parser_name(p)});
    if (pl_parser_accept(p, "["))
        return pl_parser_node(
            p, (pl_syntax){.kind = PL_SYNTAX_LIST, .items = parse_items(p, pl_parse_expression, "]")});
    if (pl_parser_accept(p, "{"))
        return pl_parser_node(p,
                              (pl_syntax){.kind = PL_SYNTAX_DICT, .items = parse_items(p, parse_entry, "}")});
    if (!pl_parser_accept(p, "(")) pl_parser_reject(p, "an expression");
    pl_syntax *inner = pl_parser_at(p, ")") ? pl_parser_node(p, (pl_syntax){.kind = PL_SYNTAX_TUPLE})
                                            : pl_parse_tuple(p, pl_parse_expression);
    pl_parser_expect(p, ")");
    return inner;
}

static pl_syntax *parse_bound(pl_parser *p) {
    return pl_parser_at(p, ":") || pl_parser_at(p, "]") ? literal(p, pl_value_none())
                                                        : pl_parse_expression(p);
}

static pl_syntax *parse_subscript(pl_parser *p, pl_syntax *subject) {
    pl_syntax *first = parse_bound(p);
    if (pl_parser_accept(p, "]")) return joined(p, PL_SYNTAX_SUBSCRIPT, subject, first);
    if (!pl_parser_accept(p, ":")) pl_parser_reject(p, "]");
    first->next = parse_bound(p);
    first->next->next = pl_parser_accept(p, ":") ? parse_bound(p) : literal(p, pl_value_none());
    pl_parser_expect(p, "]");
    return pl_parser_node(p, (pl_syntax){.kind = PL_SYNTAX_SLICE, .left = subject, .items = first});
}

static pl_syntax *parse_postfix(pl_parser *p, pl_syntax *node) {
    for (;;) {
        if (pl_parser_accept(p, "["))
            node = parse_subscript(p, node);
        else if (pl_parser_accept(p, "("))
            node = pl_parser_node(
                p, (pl_syntax){.kind = PL_SYNTAX_CALL, .left = node, .items = pl_parse_arguments(p)});
        else if (!pl_parser_accept(p, "."))
            return node;
        else if (p->current.literal.kind == PL_VALUE_INTEGER)
            node = joined(p, PL_SYNTAX_SUBSCRIPT, node, parse_literal(p));
        else
            node = pl_parser_node(
                p, (pl_syntax){.kind = PL_SYNTAX_ATTRIBUTE, .left = node, .name = pl_parser_name(p)});
    }
}

/* As in Jinja, an unknown filter or test under an `if` fails only when it is reached. */
static pl_syntax *parse_builtin(pl_parser *p, pl_syntax *subject, bool is_test) {
    pl_slice name = pl_parser_name(p);
    const pl_builtin *builtin = is_test ? pl_builtin_test(name) : pl_builtin_filter(name);
    if (!builtin && p->open_ifs == 0)
        pl_sandbox_fail(p->sandbox, "the %s '%.*s' is not supported", is_test ? "test" : "filter",
                        PL_EXCERPT(name));
    return pl_parser_node(
        p, (pl_syntax){.kind = PL_SYNTAX_BUILTIN, .left = subject, .name = name, .builtin = builtin});
}

pl_syntax *pl_parse_filter(pl_parser *p, pl_syntax *subject) {
    pl_syntax *filter = parse_builtin(p, subject, false);
    if (pl_parser_accept(p, "(")) filter->items = pl_parse_arguments(p);
    return filter;
}

static bool is_at_bare_argument(const pl_parser *p) {
    if (p->current.kind == PL_LEXEME_NAME) return pl_word_index("else or and", p->current.text) == SIZE_MAX;
    return p->current.kind == PL_LEXEME_LITERAL || pl_parser_at(p, "[") || pl_parser_at(p, "{");
}

static pl_syntax *parse_test(pl_parser *p, pl_syntax *subject) {
    bool negated = pl_parser_accept(p, "not");
    pl_syntax *test = parse_builtin(p, subject, true);
    if (pl_parser_accept(p, "("))
        test->items = pl_parse_arguments(p);
    else if (is_at_bare_argument(p))
        test->items = parse_postfix(p, pl_parse_primary(p));
    return negated ? joined(p, PL_SYNTAX_NOT, test, NULL) : test;
}

static pl_syntax *parse_signed(pl_parser *p) {
    if (!pl_parser_at(p, "-") && !pl_parser_at(p, "+")) return parse_postfix(p, pl_parse_primary(p));
    pl_value sign = pl_value_integer(spells(pl_parser_advance(p), "-") ? -1 : 1);
    return pl_parser_node(
        p, (pl_syntax){.kind = PL_SYNTAX_SIGN, .literal = sign, .left = nested(p, parse_signed)});
}

static pl_syntax *parse_filtered(pl_parser *p) {
    for (pl_syntax *node = parse_signed(p);;) {
        if (pl_parser_accept(p, "|"))
            node = pl_parse_filter(p, node);
        else if (pl_parser_accept(p, "is"))
            node = parse_test(p, node);
        else
            return node;
    }
}

/* Levels of precedence. A higher one binds more tightly. */
enum { COMPARISON = 0, SUM = 1, CONCATENATION = 2, PRODUCT = 3, POWER = 4, OPERAND = 5 };

static bool accept_operator(pl_parser *p, int level, pl_operator *op) {
    static const struct {
        const char *symbol;
        int level;
    } operators[] = {
        [PL_OPERATOR_ADD] = {"+", SUM},
        [PL_OPERATOR_SUBTRACT] = {"-", SUM},
        [PL_OPERATOR_MULTIPLY] = {"*", PRODUCT},
        [PL_OPERATOR_DIVIDE] = {"/", PRODUCT},
        [PL_OPERATOR_FLOOR_DIVIDE] = {"//", PRODUCT},
        [PL_OPERATOR_REMAINDER] = {"%", PRODUCT},
        [PL_OPERATOR_POWER] = {"**", POWER},
        [PL_OPERATOR_CONCATENATE] = {"~", CONCATENATION},
        [PL_OPERATOR_EQUAL] = {"==", COMPARISON},
        [PL_OPERATOR_UNEQUAL] = {"!=", COMPARISON},
        [PL_OPERATOR_LESS] = {"<", COMPARISON},
        [PL_OPERATOR_AT_MOST] = {"<=", COMPARISON},
        [PL_OPERATOR_GREATER] = {">", COMPARISON},
        [PL_OPERATOR_AT_LEAST] = {">=", COMPARISON},
        [PL_OPERATOR_IN] = {"in", COMPARISON},
        [PL_OPERATOR_NOT_IN] = {"not", COMPARISON},
    };
    for (size_t i = 0; i < PL_COUNT(operators); i++) {
        if (operators[i].level != level || !pl_parser_accept(p, operators[i].symbol)) continue;
        *op = (pl_operator)i;
        if (*op == PL_OPERATOR_NOT_IN) pl_parser_expect(p, "in");
        return true;
    }
    return false;
}

/* In Jinja all of these are left-associative, even the power. */
static pl_syntax *parse_arithmetic(pl_parser *p, int level) {
    if (level == OPERAND) return parse_filtered(p);
    pl_syntax *node = parse_arithmetic(p, level + 1);
    for (pl_operator op; accept_operator(p, level, &op);) {
        node = joined(p, PL_SYNTAX_OPERATOR, node, parse_arithmetic(p, level + 1));
        node->op = op;
    }
    return node;
}

static pl_syntax *parse_comparison(pl_parser *p) {
    pl_syntax *left = parse_arithmetic(p, SUM), *links = NULL, **end = &links;
    for (pl_operator op; accept_operator(p, COMPARISON, &op); end = &(*end)->next)
        *end = pl_parser_node(
            p, (pl_syntax){.kind = PL_SYNTAX_OPERATOR, .op = op, .right = parse_arithmetic(p, SUM)});
    return links ? pl_parser_node(p, (pl_syntax){.kind = PL_SYNTAX_COMPARE, .left = left, .items = links})
                 : left;
}

static pl_syntax *parse_negation(pl_parser *p) {
    return pl_parser_accept(p, "not") ? joined(p, PL_SYNTAX_NOT, nested(p, parse_negation), NULL)
                                      : parse_comparison(p);
}

static pl_syntax *parse_conjunction(pl_parser *p) {
    pl_syntax *node = parse_negation(p);
    while (pl_parser_accept(p, "and")) node = joined(p, PL_SYNTAX_AND, node, parse_negation(p));
    return node;
}

pl_syntax *pl_parse_disjunction(pl_parser *p) {
    pl_syntax *node = parse_conjunction(p);
    while (pl_parser_accept(p, "or")) node = joined(p, PL_SYNTAX_OR, node, parse_conjunction(p));
    return node;
}

static pl_syntax *parse_choice(pl_parser *p) {
    pl_syntax *node = pl_parse_disjunction(p);
    while (pl_parser_accept(p, "if")) {
        node = joined(p, PL_SYNTAX_CHOICE, node, NULL);
        node->condition = pl_parse_disjunction(p);
        node->right = pl_parser_accept(p, "else") ? pl_parse_expression(p)
                                                  : literal(p, pl_value_undefined(pl_slice_of("")));
    }
    return node;
}

pl_syntax *pl_parse_expression(pl_parser *p) {
    return nested(p, parse_choice);
}
