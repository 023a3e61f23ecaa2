/* parser.c: Jinja's grammar of statements, and the compilation of a template. */
#include "coordinator/text/jinja/parser.h"

#include <stdlib.h>

#include "common/base/utf8.h"

/* No byte of source makes more than two nodes, with room to spare for copies of the text. */
#define BYTES_PER_SOURCE_BYTE (3 * sizeof(pl_syntax))

static pl_syntax *parse_statement(pl_parser *p);

/* Stops on the word that opens one of the tags `enders`, or at the end of the template if there are none. */
static pl_syntax *parse_body(pl_parser *p, const char *enders) {
    pl_sandbox_enter(p->sandbox);
    pl_syntax *first = NULL;
    for (pl_syntax **end = &first; p->current.kind != PL_LEXEME_END; end = &(*end)->next) {
        if (pl_parser_accept(p, "{%")) {
            if (p->current.kind == PL_LEXEME_NAME && pl_word_index(enders, p->current.text) != SIZE_MAX)
                break;
            *end = parse_statement(p);
            pl_parser_expect(p, "%}");
            continue;
        }
        *end = pl_parser_node(p, (pl_syntax){.kind = PL_SYNTAX_OUTPUT});
        if (pl_parser_accept(p, "{{")) {
            (*end)->left = pl_parse_tuple(p, pl_parse_expression);
            pl_parser_expect(p, "}}");
        } else {
            pl_slice source = pl_parser_advance(p).text;
            size_t start = p->sandbox->text_end;
            pl_sandbox_write(p->sandbox, source);
            pl_value text = pl_value_string(pl_sandbox_written(p->sandbox, start));
            (*end)->left = pl_parser_node(p, (pl_syntax){.kind = PL_SYNTAX_LITERAL, .literal = text});
        }
    }
    pl_sandbox_leave(p->sandbox);
    return first;
}

static pl_syntax *parse_block(pl_parser *p, const char *enders, bool in_loop) {
    bool was_in_loop = p->in_loop;
    p->in_loop = in_loop;
    pl_parser_accept(p, ":");
    pl_parser_expect(p, "%}");
    pl_syntax *body = parse_body(p, enders);
    p->in_loop = was_in_loop;
    return body;
}

static void parse_capture(pl_parser *p, pl_syntax *capture, const char *ender) {
    capture->body = parse_block(p, ender, false);
    pl_parser_expect(p, ender);
}

static void parse_if(pl_parser *p, pl_syntax *node) {
    p->open_ifs++;
    for (;; node = node->otherwise) {
        node->kind = PL_SYNTAX_IF;
        node->condition = pl_parse_tuple(p, pl_parse_disjunction);
        node->body = parse_block(p, "elif else endif", p->in_loop);
        if (!pl_parser_accept(p, "elif")) break;
        node->otherwise = pl_parser_node(p, (pl_syntax){0});
    }
    if (pl_parser_accept(p, "else")) node->otherwise = parse_block(p, "endif", p->in_loop);
    pl_parser_expect(p, "endif");
    p->open_ifs--;
}

static void check_target(pl_parser *p, const pl_syntax *target) {
    if (target->kind != PL_SYNTAX_NAME && target->kind != PL_SYNTAX_TUPLE)
        pl_sandbox_fail(p->sandbox, "only names can be assigned to");
    for (const pl_syntax *item = target->items; item; item = item->next) check_target(p, item);
}

static pl_syntax *parse_target(pl_parser *p) {
    pl_syntax *target = pl_parse_primary(p);
    check_target(p, target);
    return target;
}

static pl_syntax *parse_target_or_attribute(pl_parser *p) {
    pl_syntax *target = parse_target(p);
    if (target->kind != PL_SYNTAX_NAME || !pl_parser_accept(p, ".")) return target;
    return pl_parser_node(
        p, (pl_syntax){.kind = PL_SYNTAX_ATTRIBUTE, .left = target, .name = pl_parser_name(p)});
}

static void parse_for(pl_parser *p, pl_syntax *node) {
    node->kind = PL_SYNTAX_FOR;
    node->left = pl_parse_tuple(p, parse_target);
    pl_parser_expect(p, "in");
    node->right = pl_parse_tuple(p, pl_parse_disjunction);
    if (pl_parser_accept(p, "if")) node->condition = pl_parse_expression(p);
    if (pl_parser_at(p, "recursive")) pl_sandbox_fail(p->sandbox, "a recursive loop is not supported");
    node->body = parse_block(p, "else endfor", true);
    if (pl_parser_accept(p, "else")) node->otherwise = parse_block(p, "endfor", p->in_loop);
    pl_parser_expect(p, "endfor");
}

static pl_syntax *parse_filters(pl_parser *p, pl_syntax *subject) {
    while (pl_parser_accept(p, "|")) subject = pl_parse_filter(p, subject);
    return subject;
}

static void parse_set(pl_parser *p, pl_syntax *node) {
    node->kind = PL_SYNTAX_SET;
    node->left = pl_parse_tuple(p, parse_target_or_attribute);
    if (pl_parser_accept(p, "=")) {
        node->right = pl_parse_tuple(p, pl_parse_expression);
        return;
    }
    pl_syntax *capture = pl_parser_node(p, (pl_syntax){.kind = PL_SYNTAX_CAPTURE});
    node->right = parse_filters(p, capture);
    parse_capture(p, capture, "endset");
}

static void parse_filter_block(pl_parser *p, pl_syntax *node) {
    pl_syntax *capture = pl_parser_node(p, (pl_syntax){.kind = PL_SYNTAX_CAPTURE});
    node->kind = PL_SYNTAX_OUTPUT;
    node->left = parse_filters(p, pl_parse_filter(p, capture));
    parse_capture(p, capture, "endfilter");
}

/* transformers puts this tag around the assistant's text. It matters only in training. */
static void parse_generation(pl_parser *p, pl_syntax *node) {
    node->kind = PL_SYNTAX_OUTPUT;
    node->left = pl_parser_node(p, (pl_syntax){.kind = PL_SYNTAX_CAPTURE});
    parse_capture(p, node->left, "endgeneration");
}

static void parse_macro(pl_parser *p, pl_syntax *node) {
    node->kind = PL_SYNTAX_MACRO;
    node->name = pl_parser_name(p);
    pl_parser_expect(p, "(");
    node->items = pl_parse_arguments(p);
    for (pl_syntax *parameter = node->items; parameter; parameter = parameter->next) {
        if (parameter->kind == PL_SYNTAX_PAIR)
            parameter->name = parameter->left->literal.text;
        else if (parameter->kind != PL_SYNTAX_NAME)
            pl_sandbox_fail(p->sandbox, "a macro's parameter is not a name");
    }
    parse_capture(p, node, "endmacro");
}

static pl_syntax *parse_statement(pl_parser *p) {
    static const struct {
        const char *word;
        void (*parse)(pl_parser *p, pl_syntax *node);
    } statements[] = {
        {"if", parse_if},
        {"for", parse_for},
        {"set", parse_set},
        {"macro", parse_macro},
        {"filter", parse_filter_block},
        {"generation", parse_generation},
    };
    pl_syntax *node = pl_parser_node(p, (pl_syntax){0});
    pl_slice word = pl_parser_name(p);
    for (size_t i = 0; i < PL_COUNT(statements); i++) {
        if (!pl_slice_is(word, statements[i].word)) continue;
        statements[i].parse(p, node);
        return node;
    }
    if (pl_word_index("break continue elif else endif endfor endset endmacro endfilter", word) == SIZE_MAX)
        pl_sandbox_fail(p->sandbox, "the tag '%.*s' is not supported", PL_EXCERPT(word));
    if (!p->in_loop || pl_word_index("break continue", word) == SIZE_MAX)
        pl_sandbox_fail(p->sandbox, "'%.*s' is out of place", PL_EXCERPT(word));
    node->kind = pl_slice_is(word, "break") ? PL_SYNTAX_BREAK : PL_SYNTAX_CONTINUE;
    return node;
}

typedef struct {
    pl_jinja *result;
    pl_slice source;
} compilation;

static void compile(void *context) {
    compilation *c = context;
    pl_parser p = {.sandbox = &c->result->memory, .lexer = pl_lexer_start(&c->result->memory, c->source)};
    pl_parser_advance(&p);
    c->result->body = parse_body(&p, "");
}

static bool check_source(pl_slice source, pl_status *st) {
    if (source.size > PL_JINJA_MAX_SOURCE_BYTES)
        return pl_fail(st, PL_INVALID, "the chat template is over the limit of %s",
                       pl_size_text(PL_JINJA_MAX_SOURCE_BYTES).text);
    size_t valid = pl_utf8_valid_size(source);
    return valid == source.size ||
           pl_fail(st, PL_INVALID, "the chat template is not valid UTF-8 at byte %zu; save it as UTF-8",
                   valid);
}

pl_jinja *pl_jinja_compile(pl_slice source, pl_status *st) {
    if (!check_source(source, st)) return NULL;
    pl_jinja *t = calloc(1, sizeof *t);
    if (!t) pl_fail_memory(st);
    if (t && pl_sandbox_open(&t->memory, (source.size + 1) * BYTES_PER_SOURCE_BYTE, SIZE_MAX, st) &&
        pl_sandbox_run(&t->memory, compile, &(compilation){t, source}, st))
        return t;
    pl_jinja_free(t);
    return NULL;
}

pl_slice pl_jinja_literal_text(const pl_jinja *t) {
    return pl_sandbox_written(&t->memory, 0);
}

void pl_jinja_free(pl_jinja *t) {
    if (!t) return;
    pl_sandbox_close(&t->memory);
    free(t);
}
