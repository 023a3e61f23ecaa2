/* probe.c: compiles schemas for tools/schema_probe.py, with a line of JSON each way. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "common/base/utf8.h"
#include "coordinator/grammar/schema/schema.h"
#include "coordinator/util/json.h"
#include "coordinator/util/json_request.h"
#include "tests/coordinator/grammar/schema/walk.h"

typedef struct {
    const json_t *request;
    pl_workspace *workspace;
    pl_outline *outline;
    bool exhausted;
    pl_status st;
} probe;

static const json_t *field(const probe *p, const char *name) {
    return json_object_get(p->request, name);
}

static double microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static const char *const type_names[PL_VALUE_TYPES] = {"null",   "boolean", "number",
                                                       "string", "array",   "object"};

/* <KEY>VALUE@, or with its type stated, <KEY:TYPE>VALUE@. The request's marker must be @. */
static pl_term spell_argument(void *context, pl_terms *t, const pl_argument *argument) {
    const pl_tagged_arguments *tagged = context;
    pl_term close = pl_term_literal(t, ">"), rest = PL_SEQUENCE(t, close, argument->value);
    if (tagged->states_type) {
        pl_term typed[PL_VALUE_TYPES];
        for (size_t i = 0; i < PL_VALUE_TYPES; i++)
            typed[i] = PL_SEQUENCE(t, pl_term_literal(t, ":"), pl_term_literal(t, type_names[i]), close,
                                   argument->typed[i]);
        rest = pl_term_any_of(t, typed, PL_VALUE_TYPES);
    }
    return PL_SEQUENCE(t, pl_term_literal(t, "<"), argument->key, rest, pl_term_literal(t, "@"));
}

static pl_grammar *compile(probe *p) {
    pl_slice text = pl_slice_of_json(field(p, "schema")), notation = pl_slice_of_json(field(p, "notation"));
    pl_tagged_arguments tagged = {.spell = spell_argument,
                                  .context = &tagged,
                                  .separator = PL_EMPTY_TEXT,
                                  .states_type = pl_slice_is(notation, "typed")};
    pl_schema_options options = {.lenient = json_is_true(field(p, "lenient")),
                                 .any_order = json_is_true(field(p, "any_order")),
                                 .objects_only = json_is_true(field(p, "objects_only")),
                                 .only_listed = json_is_true(field(p, "only_listed")),
                                 .marker = pl_slice_of_json(field(p, "marker"))};
    if (pl_slice_is(notation, "marked")) options.notation = PL_NOTATION_MARKED;
    if (pl_slice_is(notation, "elements")) options.notation = PL_NOTATION_ELEMENTS;
    if (pl_slice_is(notation, "tagged") || tagged.states_type) options.tagged = &tagged;
    if (notation.size > 0) options.outline = &p->outline;

    json_t *schema = pl_json_parse_request(text.data, text.size, 256 * PL_MIB, "the schema", &p->st);
    uint32_t max_terms = (uint32_t)json_integer_value(field(p, "max_terms"));
    pl_terms *t = schema ? pl_terms_create_sized(NULL, max_terms ? max_terms : PL_MAX_TERMS, &p->st) : NULL;
    pl_term term;
    pl_grammar *g =
        t && pl_schema_term(t, schema, &options, &term, &p->st) ? pl_terms_finish(t, term, &p->st) : NULL;
    p->exhausted = t && pl_terms_are_exhausted(t);
    pl_terms_free(t);
    json_decref(schema);
    return g;
}

static json_t *match_texts(probe *p, const pl_grammar *g) {
    json_t *verdicts = json_array();
    void *block = malloc(pl_matcher_bytes(g));
    PL_ASSERT(block);
    for (size_t i = 0; i < json_array_size(field(p, "texts")); i++) {
        pl_matcher *m = pl_matcher_start(block, g);
        pl_match match =
            pl_matcher_accept_text(m, p->workspace, pl_slice_of_json(json_array_get(field(p, "texts"), i)));
        pl_json_append(&verdicts, json_boolean(match == PL_MATCH_OK && pl_matcher_may_end(m)));
    }
    free(block);
    return verdicts;
}

static json_t *take_walks(probe *p, const pl_grammar *g) {
    json_t *texts = json_array();
    pl_random dice = {.key = (uint64_t)json_integer_value(field(p, "seed"))};
    for (json_int_t i = 0; i < json_integer_value(field(p, "walks")); i++) {
        pl_buffer text = {0};
        walk_result result =
            walk_grammar(g, p->workspace, &dice, pl_slice_of_json(field(p, "schema")), &text);
        pl_slice written = pl_slice_of_buffer(&text);
        if (result == WALK_STUCK) fprintf(stderr, "stuck after: %s\n", written.data);
        PL_ASSERT(result != WALK_STUCK);
        PL_ASSERT(result != WALK_ENDED || pl_utf8_valid_size(written) == written.size);
        if (result == WALK_ENDED) pl_json_append(&texts, json_stringn(written.data, written.size));
        pl_buffer_free(&text);
    }
    return texts;
}

/* Asks the outline of the last schema about a bare text, at a path of names, in which null is an item. */
static json_t *read_bare_text(const probe *p) {
    pl_place place = PL_OUTERMOST;
    for (size_t i = 0; i < json_array_size(field(p, "path")); i++) {
        const json_t *name = json_array_get(field(p, "path"), i);
        place = json_is_null(name) ? pl_outline_item(p->outline, place)
                                   : pl_outline_property(p->outline, place, pl_slice_of_json(name));
    }
    pl_value_type type = pl_outline_bare_type(p->outline, place, pl_slice_of_json(field(p, "text")));
    return json_pack("{s:s, s:b}", "type", type_names[type], "allows_array",
                     pl_outline_allows(p->outline, place, PL_VALUE_ARRAY));
}

static json_t *answer(probe *p) {
    if (field(p, "path")) return read_bare_text(p);
    pl_outline_free(p->outline);
    p->outline = NULL;
    double start = microseconds();
    pl_grammar *g = compile(p);
    json_t *reply =
        json_pack("{s:f, s:b}", "microseconds", microseconds() - start, "exhausted", p->exhausted);
    if (g) {
        json_object_set_new(reply, "accepted", match_texts(p, g));
        json_object_set_new(reply, "walks", take_walks(p, g));
    } else {
        PL_ASSERT(p->st.code == PL_INVALID);
        PL_ASSERT(json_object_set_new(reply, "refusal", json_string(p->st.text)) == 0);
    }
    pl_grammar_free(g);
    return reply;
}

int main(void) {
    probe p = {0};
    p.workspace = pl_workspace_create(NULL, 1, &p.st);
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t size; (size = getline(&line, &capacity, stdin)) > 0;) {
        p.st = (pl_status){0};
        json_t *request = pl_json_parse_object(line, (size_t)size, "the request", &p.st);
        PL_ASSERT(request && p.workspace);
        p.request = request;
        json_t *reply = answer(&p);
        json_dumpf(reply, stdout, JSON_COMPACT);
        puts("");
        fflush(stdout);
        json_decref(reply);
        json_decref(request);
    }
    free(line);
    pl_outline_free(p.outline);
    pl_workspace_free(p.workspace);
    return 0;
}
