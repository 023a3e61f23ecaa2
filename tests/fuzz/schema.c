/* schema.c: a line of options, and a JSON Schema. Random texts of its grammar must end, and be JSON. */
#include "coordinator/grammar/schema/schema.h"
#include "coordinator/util/json_request.h"
#include "tests/coordinator/grammar/schema/walk.h"
#include "tests/fuzz/fuzz.h"

enum { MAX_TERMS = 1 << 14, WALKS = 2 };

static pl_term spell_argument(void *context, pl_terms *t, const pl_argument *argument) {
    (void)context;
    return PL_SEQUENCE(t, argument->key, pl_term_literal(t, ">"), argument->value, pl_term_literal(t, "@"));
}

static bool has(pl_slice line, char letter) {
    return line.size > 0 && memchr(line.data, letter, line.size) != NULL;
}

static void walk(const pl_grammar *g, pl_slice hints, bool is_json) {
    static pl_workspace *workspace;
    if (!workspace) workspace = pl_workspace_create(NULL, 1, &(pl_status){0});
    pl_random dice = {.key = hints.size};
    for (unsigned i = 0; i < WALKS; i++) {
        pl_buffer text = {0};
        walk_result result = walk_grammar(g, workspace, &dice, hints, &text);
        PL_ASSERT(result != WALK_STUCK);
        if (result == WALK_ENDED && is_json) {
            pl_json_limits limits = {.max_depth = PL_JSON_TREE_DEPTH, .max_bytes = 16 * PL_MIB};
            pl_json_tree tree = pl_json_build(pl_buffer_text(&text), text.size, limits);
            PL_ASSERT(tree.outcome != PL_JSON_MALFORMED);
            json_decref(tree.root);
        }
        pl_buffer_free(&text);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const pl_tagged_arguments tagged = {.spell = spell_argument, .separator = PL_EMPTY_TEXT};
    pl_slice text = {(const char *)data, size}, line = fuzz_take_line(&text);
    pl_outline *outline = NULL;
    pl_schema_options options = {.lenient = has(line, 'l'),
                                 .any_order = has(line, 'a'),
                                 .objects_only = has(line, 'o'),
                                 .notation = has(line, 'm')   ? PL_NOTATION_MARKED
                                             : has(line, 'e') ? PL_NOTATION_ELEMENTS
                                                              : PL_NOTATION_JSON,
                                 .tagged = has(line, 't') ? &tagged : NULL,
                                 .outline = &outline};
    bool is_json = options.notation == PL_NOTATION_JSON && !options.tagged;
    options.marker = pl_slice_of(is_json ? "" : "@");

    pl_status st = {0};
    json_t *schema = pl_json_parse_request(text.data, text.size, 16 * PL_MIB, "the schema", &st);
    pl_terms *t = schema ? pl_terms_create_sized(NULL, MAX_TERMS, &st) : NULL;
    pl_term term;
    pl_grammar *g =
        t && pl_schema_term(t, schema, &options, &term, &st) ? pl_terms_finish(t, term, &st) : NULL;
    /* Only a bound of the terms may stop a lenient schema. */
    PL_ASSERT(g || !t || !options.lenient || !pl_terms_check(t, &(pl_status){0}));
    fuzz_check_verdict(g != NULL, &st);
    if (g) walk(g, text, is_json);
    pl_grammar_free(g);
    pl_outline_free(outline);
    pl_terms_free(t);
    json_decref(schema);
    return 0;
}
