#include "coordinator/reply/rules.h"

#include <stdlib.h>

#include "common/base/size.h"
#include "common/base/utf8.h"
#include "coordinator/grammar/regex/regex.h"
#include "coordinator/reply/grammar.h"
#include "coordinator/reply/reading.h"
#include "coordinator/util/json.h"
#include "coordinator/util/json_request.h"

/* The other bounds are in proportion to that on terms. */
#define TREE_BYTES_PER_TERM 128 /* for the one JSON text that is in hand */
#define TOOL_BYTES_PER_TERM 64  /* for all names and outlines, and the lists that they are in */

#define SHOWN_NAME_BYTES 64
#define SHOWN(name) (int)PL_MIN((name).size, (size_t)SHOWN_NAME_BYTES), (name).data

/* Its name and the spelling of that, its place in the rules, and three terms. */
static size_t tool_bytes(pl_slice name) {
    return name.size + PL_MIN(name.size * PL_PARSER_GROWTH, (size_t)PL_MAX_TOOL_NAME_BYTES) +
           sizeof(pl_offered_tool) + 3 * sizeof(pl_term);
}

/* One attempt to compile. */
typedef struct {
    const pl_reply_terms *request;
    uint32_t max_terms;
    bool drops_lenient_schemas;
    pl_terms *t;
    pl_reply_rules *rules;
    bool too_large; /* It failed for a bound that grows with `max_terms`. */
    bool too_deep;  /* or for the one on the depth of terms, which does not */
    pl_status st;
} compilation;

static bool count_bytes(compilation *c, size_t bytes) {
    c->rules->bytes += bytes;
    c->too_large = c->rules->bytes > (size_t)c->max_terms * TOOL_BYTES_PER_TERM;
    return !c->too_large || pl_fail(&c->st, PL_INVALID, "the tools are too large; offer fewer of them");
}

static json_t *parse(compilation *c, pl_slice text, const char *name) {
    pl_json_tree tree =
        pl_json_build_request(text.data, text.size, (size_t)c->max_terms * TREE_BYTES_PER_TERM, name, &c->st);
    c->too_large = tree.outcome == PL_JSON_TOO_LARGE;
    return tree.root;
}

/* Content */

static bool schema_content(compilation *c, pl_slice text, pl_term *content) {
    json_t *schema = parse(c, text, "the schema");
    bool ok = schema && pl_schema_term(c->t, schema, &(pl_schema_options){0}, content, &c->st);
    json_decref(schema);
    return ok;
}

static bool regex_content(compilation *c, pl_slice pattern, pl_term *content) {
    pl_speller *speller = pl_speller_create(c->t, &c->st);
    pl_regex regex = {
        .pattern = pattern, .use = PL_REGEX_WHOLE, .spelling = PL_SPELLING_RAW, .reading = PL_NARROW};
    bool ok = speller && pl_regex_term(speller, &regex, content, &c->st);
    pl_speller_free(speller);
    return ok;
}

/* The list of terms is far smaller than the tree, and takes the room that a schema would have had. */
static bool choice_content(compilation *c, pl_slice text, pl_term *content) {
    json_t *choices = parse(c, text, "the list of choices");
    if (!choices) return false;
    size_t count = json_array_size(choices), strings = 0;
    pl_term *terms = malloc((count + 1) * sizeof *terms);
    for (; terms && json_is_string(json_array_get(choices, strings)); strings++)
        terms[strings] = pl_term_text(c->t, pl_slice_of_json(json_array_get(choices, strings)));
    bool ok = (terms || pl_fail_memory(&c->st)) &&
              ((count > 0 && strings == count) ||
               pl_fail(&c->st, PL_INVALID, "the choices must be a list of one or more strings"));
    if (ok) *content = pl_term_any_of(c->t, terms, count);
    free(terms);
    json_decref(choices);
    return ok;
}

static bool compile_content(compilation *c, pl_term *content) {
    pl_slice text = c->request->constraint.text;
    switch (c->request->constraint.kind) {
    case PL_JSON_OBJECT_ANSWER:
        return pl_schema_term(c->t, NULL, &(pl_schema_options){.objects_only = true}, content, &c->st);
    case PL_JSON_SCHEMA_ANSWER: return schema_content(c, text, content);
    case PL_REGEX_ANSWER: return regex_content(c, text, content);
    case PL_CHOICE_ANSWER: return choice_content(c, text, content);
    default: return true;
    }
}

/* Tools */

/* Copies the name and its spelling to `*room`, and moves that on. */
static bool name_tool(compilation *c, pl_slice name, pl_offered_tool *tool, char **room) {
    bool is_quoted = strchr(c->request->format.calls->head, PL_SYMBOL_QUOTED_NAME) != NULL;
    if (name.size == 0) return pl_fail(&c->st, PL_INVALID, "a tool has no name; give it one");
    if (pl_utf8_valid_size(name) < name.size)
        return pl_fail(&c->st, PL_INVALID, "a tool's name is not valid UTF-8; convert it to UTF-8");
    char *spelling = *room + name.size;
    size_t size = 0;
    for (size_t i = 0; i < name.size; i++) {
        char escaped[7] = {name.data[i]};
        size_t escaped_size = is_quoted ? pl_escape_byte(name.data[i], escaped) : 1;
        if (size + escaped_size > PL_MAX_TOOL_NAME_BYTES)
            return pl_fail(&c->st, PL_INVALID, "the name of the tool '%.*s' is too long; keep it to %d bytes",
                           SHOWN(name), PL_MAX_TOOL_NAME_BYTES);
        if (!is_quoted && !pl_may_be_in_name(name.data[i]))
            return pl_fail(
                &c->st, PL_INVALID,
                "this model cannot write the name of the tool '%.*s' in a call; give it one without "
                "white space or any of <>\"[{",
                SHOWN(name));
        memcpy(spelling + size, escaped, escaped_size);
        size += escaped_size;
    }
    *tool = (pl_offered_tool){.name = {memcpy(*room, name.data, name.size), name.size},
                              .spelling = {spelling, size}};
    *room = spelling + size;
    return true;
}

static bool compile_arguments(compilation *c, const pl_tool *tool, pl_term *term, pl_outline **outline) {
    json_t *schema = NULL;
    if (tool->strict || !c->drops_lenient_schemas) {
        pl_slice text =
            tool->parameters.size ? tool->parameters : pl_slice_of("{\"additionalProperties\":false}");
        schema = parse(c, text, "the schema");
        if (!schema) return false;
    }
    bool ok = pl_arguments_term(c->t, c->request->format.calls, schema, tool->strict, term, outline, &c->st);
    json_decref(schema);
    return ok && (!*outline || count_bytes(c, pl_outline_bytes(*outline)));
}

static bool is_offered(const pl_reply_rules *rules, pl_slice name) {
    for (size_t i = 0; i < rules->tool_count; i++)
        if (pl_slice_equal(rules->tools[i].name, name)) return true;
    return false;
}

/* Of two tools with one name, the first counts. */
static bool compile_tools(compilation *c, pl_term *names, pl_term *arguments) {
    pl_reply_rules *rules = c->rules;
    char *room = rules->names;
    for (size_t i = 0; i < c->request->tool_use.count; i++) {
        const pl_tool *tool = &c->request->tool_use.tools[i];
        if (is_offered(rules, tool->name)) continue;
        size_t at = rules->tool_count++;
        if (!name_tool(c, tool->name, &rules->tools[at], &room)) return false;
        names[at] = pl_term_text(c->t, rules->tools[at].spelling);
        if (!compile_arguments(c, tool, &arguments[at], &rules->tools[at].outline))
            return pl_while(&c->st, "reading the parameters of the tool '%.*s'", SHOWN(tool->name));
    }
    return true;
}

/* Compiling */

static bool create_rules(compilation *c) {
    pl_tool_use use = c->request->tool_use;
    if (use.count > 0 && !c->request->format.calls)
        return pl_fail(
            &c->st, PL_INVALID,
            "tools are not supported with this model, whose chat template shows no known format for "
            "calls; leave them out, or start the server with --chat-template and --tool-call-parser");
    size_t bytes = 0;
    for (size_t i = 0; i < use.count; i++) bytes += tool_bytes(use.tools[i].name);
    c->too_large = use.count > PL_MAX_TOOLS || bytes > (size_t)c->max_terms * TOOL_BYTES_PER_TERM;
    if (c->too_large)
        return pl_fail(&c->st, PL_INVALID, "there are too many tools; offer at most %d", PL_MAX_TOOLS);
    c->rules = calloc(1, sizeof *c->rules + bytes);
    if (!c->rules) return pl_fail_memory(&c->st);
    c->rules->bytes = sizeof *c->rules + bytes;
    c->rules->names = (char *)&c->rules->tools[use.count];
    c->rules->constrains_content = c->request->constraint.kind != PL_ANY_ANSWER;
    return true;
}

static bool compile_grammar(compilation *c) {
    size_t count = c->request->tool_use.count;
    pl_term content = PL_NOTHING, *terms = calloc(3 * count + 1, sizeof *terms);
    if (!terms) return pl_fail_memory(&c->st);
    if (compile_content(c, &content) && compile_tools(c, terms, terms + count)) {
        pl_markup_fillers tools = {.names = terms,
                                   .arguments = terms + count,
                                   .scratch = terms + 2 * count,
                                   .tool_count = c->rules->tool_count};
        c->rules->grammar = pl_terms_finish(c->t, pl_reply_term(c->t, c->request, tools, content), &c->st);
    }
    free(terms);
    if (c->rules->grammar) c->rules->bytes += pl_grammar_bytes(c->rules->grammar);
    return c->rules->grammar != NULL;
}

static bool attempt(compilation *c, const pl_vocabulary *vocabulary) {
    c->t = pl_terms_create_sized(vocabulary, c->max_terms, &c->st);
    bool ok = c->t && create_rules(c) && compile_grammar(c);
    c->too_large |= c->t && pl_terms_are_exhausted(c->t);
    c->too_deep = c->t && !c->too_large && !pl_terms_check(c->t, &(pl_status){0});
    pl_terms_free(c->t);
    if (!ok) pl_reply_rules_free(c->rules);
    return ok;
}

static bool has_lenient_tool(pl_tool_use use) {
    for (size_t i = 0; i < use.count; i++)
        if (!use.tools[i].strict) return true;
    return false;
}

/* Tools that are not strict are served whatever their schemas, if need be with any object for arguments. */
pl_reply_rules *pl_reply_rules_compile(const pl_reply_terms *terms, const pl_vocabulary *vocabulary,
                                       pl_status *st) {
    const compilation fresh = {.request = terms,
                               .max_terms = terms->max_terms ? terms->max_terms : PL_MAX_TERMS};
    compilation c = fresh;
    if (attempt(&c, vocabulary)) return c.rules;
    if (c.too_large && c.max_terms < PL_MAX_TERMS) {
        c.st.code = PL_EXHAUSTED;
    } else if ((c.too_large || c.too_deep) && has_lenient_tool(terms->tool_use)) {
        c = fresh;
        c.drops_lenient_schemas = true;
        if (attempt(&c, vocabulary)) return c.rules;
    }
    pl_fail(st, c.st.code, "%s", c.st.text);
    return NULL;
}

void pl_reply_rules_free(pl_reply_rules *rules) {
    if (!rules) return;
    for (size_t i = 0; i < rules->tool_count; i++) pl_outline_free(rules->tools[i].outline);
    pl_grammar_free(rules->grammar);
    free(rules);
}

const pl_grammar *pl_reply_rules_grammar(const pl_reply_rules *rules) {
    return rules->grammar;
}

size_t pl_reply_rules_bytes(const pl_reply_rules *rules) {
    return rules->bytes;
}

/* An outline is counted only once it has been made, so one more may exist. Only a regex needs a speller. */
size_t pl_reply_rules_host_bytes(uint32_t max_terms) {
    return pl_terms_host_bytes(max_terms) + (size_t)max_terms * (TREE_BYTES_PER_TERM + TOOL_BYTES_PER_TERM) +
           PL_MAX(pl_schema_host_bytes(max_terms) + PL_MAX_OUTLINE_BYTES, pl_speller_host_bytes());
}
