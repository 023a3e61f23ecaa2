#include "coordinator/grammar/schema/schema.h"

#include "coordinator/grammar/schema/emitter.h"
#include "coordinator/grammar/schema/keywords.h"

typedef struct {
    pl_schema_job job;
    const json_t *schema;
    const pl_schema_options *options;
    pl_term term;
} compilation;

/* Some contradictions, such as a recursion with no way out, show only when a grammar is finished. The caller
 * would not notice them in one branch of a larger grammar. */
static bool allows_something(pl_emitter *e, pl_term term) {
    pl_status cause = {0};
    pl_grammar *trial = pl_terms_finish(e->t, term, &cause);
    if (!pl_terms_check(e->t, e->job->st)) pl_job_stop(e->job);
    if (!trial && cause.code != PL_INVALID) {
        *e->job->st = cause;
        pl_job_stop(e->job);
    }
    bool finished = trial != NULL;
    pl_grammar_free(trial);
    return finished;
}

static void compile(void *context) {
    compilation *c = context;
    pl_schema_job *j = &c->job;
    const pl_schema_options *options = c->options;
    bool nested = options->notation == PL_NOTATION_ELEMENTS,
         objects = options->objects_only || options->tagged;
    pl_formula *root = c->schema ? pl_formula_of_schema(j, pl_site_root(j, c->schema)) : NULL;
    pl_draft_outline outline = {0};
    if (nested || options->tagged || options->outline)
        outline = pl_outline_draft(j, root, objects ? 1U << PL_VALUE_OBJECT : ~0U, nested);

    pl_emitter e = pl_emitter_start(j, options);
    e.emit_items = pl_emit_items;
    e.emit_members = pl_emit_members;
    c->term = pl_emit_outermost(&e, root, outline.places ? outline.places[PL_OUTERMOST] : NULL);
    if (!pl_terms_check(j->terms, j->st)) pl_job_stop(j);
    if (!allows_something(&e, c->term)) {
        pl_fail(j->st, PL_INVALID,
                "the schema allows no %s; look for keywords that contradict each other, such as a required "
                "property that is not allowed, or branches of \"oneOf\" that are alike",
                objects ? "object" : "value");
        pl_job_stop(j);
    }
    if (options->outline) *options->outline = pl_outline_finish(j, &outline);
}

static bool attempt(pl_terms *t, const json_t *schema, const pl_schema_options *options, pl_term *term,
                    pl_status *st) {
    compilation c = {.job = {.terms = t, .speller = pl_speller_create(t, st), .lenient = options->lenient},
                     .schema = schema,
                     .options = options};
    bool ok = c.job.speller && pl_job_run(&c.job, compile, &c, st);
    pl_speller_free(c.job.speller);
    *term = ok ? c.term : PL_NOTHING;
    return ok;
}

bool pl_schema_term(pl_terms *t, const json_t *schema, const pl_schema_options *options, pl_term *term,
                    pl_status *st) {
    if (options->outline) *options->outline = NULL;
    if (!options->lenient || !schema) return attempt(t, schema, options, term, st);
    pl_status cause = {0};
    if (attempt(t, schema, options, term, &cause)) return true;
    if (cause.code != PL_INVALID || !pl_terms_check(t, &(pl_status){0}))
        return pl_fail(st, cause.code, "%s", cause.text);
    return attempt(t, NULL, options, term, st);
}

size_t pl_schema_host_bytes(uint32_t max_terms) {
    return (size_t)PL_JOB_BYTES_PER_TERM * max_terms + pl_speller_host_bytes();
}
