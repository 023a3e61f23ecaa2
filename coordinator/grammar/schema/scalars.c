#include "coordinator/grammar/regex/numbers.h"
#include "coordinator/grammar/regex/regex.h"
#include "coordinator/grammar/regex/string_formats.h"
#include "coordinator/grammar/schema/constants.h"
#include "coordinator/grammar/schema/emitter.h"
#include "coordinator/util/json.h"

enum { SEARCH_STEPS = 500, NUMBER_STEPS = 200 };

pl_term pl_emit_unless_empty(pl_emitter *e, pl_term regular) {
    pl_job_spend(e->job, SEARCH_STEPS);
    return pl_term_is_empty(e->t, regular) ? PL_NOTHING : regular;
}

bool pl_emit_pattern(pl_emitter *e, const pl_site *keyword, pl_slice pattern, pl_spelling spelling,
                     pl_reading reading, pl_term *term) {
    pl_regex regex = {.pattern = pattern, .use = PL_REGEX_SEARCH, .spelling = spelling, .reading = reading};
    pl_status cause = {0};
    pl_job_spend(e->job, 50 + pattern.size / 8);
    if (pl_regex_term(e->job->speller, &regex, term, &cause)) return true;
    pl_emit_failure(e, keyword, &cause);
    return false;
}

/* A constant on which validators may differ is left out, unless the schema is lenient. */
static bool admits(pl_emitter *e, const pl_case *c, const json_t *constant) {
    pl_verdict verdict = pl_case_admits(e->job, c, constant);
    if (verdict != PL_VERDICT_UNSURE || e->job->lenient) return verdict != PL_VERDICT_NO;
    /* If the doubt comes from a keyword that cannot be compiled, say so. */
    for (const pl_condition *k = c->conditions; k; k = k->next) {
        pl_term unused;
        pl_status cause = {0};
        if (k->kind == PL_HAS_PATTERN)
            pl_emit_pattern(e, k->keyword, pl_slice_of_json(k->value), PL_SPELLING_RAW, PL_NARROW, &unused);
        pl_numbers multiples = {
            .minimum = constant, .maximum = constant, .multiple_of = &k->value, .multiple_count = 1};
        if (k->kind == PL_IS_MULTIPLE && !pl_numbers_term(e->job->speller, &multiples, &unused, &cause))
            pl_emit_failure(e, k->keyword, &cause);
    }
    return false;
}

/* Numbers */

static pl_term constant_number(pl_emitter *e, const pl_case *c) {
    pl_slice text = pl_number_text(e->job, c->constant);
    pl_term term = pl_term_text(e->t, text);
    bool has_exponent = memchr(text.data, 'e', text.size) != NULL;
    if (!json_is_real(c->constant) || !pl_constant_is_whole(c->constant)) return term;
    if (!pl_case_find(e->job, c, PL_IS_INTEGER))
        return has_exponent ? term
                            : PL_SEQUENCE(e->t, term, pl_term_optional(e->t, pl_term_literal(e->t, ".0")));
    return has_exponent ? PL_NOTHING : term; /* In draft 4 an integer has neither a point nor an exponent. */
}

static void tighten(pl_emitter *e, const json_t **bound, const json_t *value, int direction) {
    if (!*bound || pl_compare_numbers(e->job, value, *bound) == direction) *bound = value;
}

static bool numbers_term(pl_emitter *e, const pl_site *keyword, const pl_numbers *numbers, pl_term *term) {
    pl_status cause = {0};
    pl_job_spend(e->job, NUMBER_STEPS);
    if (pl_numbers_term(e->job->speller, numbers, term, &cause)) return true;
    if (!keyword) {
        *e->job->st = cause;
        pl_job_stop(e->job);
    }
    pl_emit_failure(e, keyword, &cause);
    return false;
}

static pl_term numbers_of(pl_emitter *e, const pl_case *c) {
    pl_schema_job *j = e->job;
    pl_numbers n = {.divides_exactly = j->lenient};
    const json_t **multiples = NULL, **non_multiples = NULL;
    const pl_site *bound = NULL, *multiple = NULL;
    pl_term_list excluded = {0};
    for (const pl_condition *k = c->conditions; k; k = k->next) {
        if (k->kind == PL_IS_INTEGER) {
            pl_number_kind kind = k->negated ? PL_NON_INTEGERS : PL_INTEGERS;
            if (n.kind != PL_ALL_NUMBERS && n.kind != kind) return PL_NOTHING;
            n.kind = kind;
        } else if (k->kind == PL_IS_AT_LEAST) {
            tighten(e, k->negated ? &n.exclusive_maximum : &n.minimum, k->value, k->negated ? -1 : 1);
            bound = k->keyword;
        } else if (k->kind == PL_IS_AT_MOST) {
            tighten(e, k->negated ? &n.exclusive_minimum : &n.maximum, k->value, k->negated ? 1 : -1);
            bound = k->keyword;
        } else if (k->kind == PL_IS_MULTIPLE) {
            if (k->negated)
                PL_JOB_PUSH(j, non_multiples, n.not_multiple_count, k->value);
            else
                PL_JOB_PUSH(j, multiples, n.multiple_count, k->value);
            multiple = k->keyword;
        } else if (k->kind == PL_IS_EQUAL) {
            pl_term below, above;
            if (numbers_term(e, k->keyword, &(pl_numbers){.exclusive_maximum = k->value}, &below) &&
                numbers_term(e, k->keyword, &(pl_numbers){.exclusive_minimum = k->value}, &above))
                pl_term_list_add(e, &excluded, PL_ANY_OF(e->t, below, above));
        }
    }
    n.multiple_of = multiples;
    n.not_multiple_of = non_multiples;
    /* A lenient schema gives up its multiples first, and then its bounds. */
    pl_term term = PL_NOTHING;
    if (!multiple || !numbers_term(e, multiple, &n, &term)) {
        n.multiple_count = n.not_multiple_count = 0;
        if (!numbers_term(e, bound, &n, &term)) numbers_term(e, NULL, &(pl_numbers){.kind = n.kind}, &term);
    }
    for (size_t i = 0; i < excluded.count; i++) term = pl_term_both(e->t, term, excluded.items[i]);
    return multiple || excluded.count > 0 ? pl_emit_unless_empty(e, term) : term;
}

static pl_term word_if_admitted(pl_emitter *e, const pl_case *c, const json_t *value, const char *word) {
    return admits(e, c, value) ? pl_term_literal(e->t, word) : PL_NOTHING;
}

pl_term pl_emit_scalar(pl_emitter *e, const pl_case *c, pl_value_type type) {
    pl_emit_obstacles(e, c);
    if (type == PL_VALUE_NULL) return word_if_admitted(e, c, json_null(), "null");
    if (type == PL_VALUE_BOOLEAN) {
        pl_term yes = word_if_admitted(e, c, json_true(), "true");
        return PL_ANY_OF(e->t, yes, word_if_admitted(e, c, json_false(), "false"));
    }
    if (!c->constant) return numbers_of(e, c);
    return admits(e, c, c->constant) ? constant_number(e, c) : PL_NOTHING;
}

/* Strings */

pl_term pl_emit_string(pl_emitter *e, const pl_case *c, pl_spelling spelling, bool any_escapes) {
    pl_terms *t = e->t;
    pl_speller *speller = e->job->speller;
    pl_emit_obstacles(e, c);
    if (c->constant) {
        pl_job_spend(e->job, json_string_length(c->constant));
        return admits(e, c, c->constant) ? pl_spell_text(speller, spelling, pl_slice_of_json(c->constant))
                                         : PL_NOTHING;
    }
    if (!c->conditions && any_escapes && spelling == PL_SPELLING_JSON)
        return pl_term_repeat(t, pl_spell_free_json_character(speller), c->min, pl_case_max(c));

    pl_term term = pl_term_repeat(t, pl_spell_any_character(speller, spelling), c->min, pl_case_max(c));
    size_t operands = c->min > 0 || c->size_limit > 0;
    pl_term_list excluded = {0};
    for (const pl_condition *k = c->conditions; k; k = k->next) {
        pl_slice text = pl_slice_of_json(k->value);
        pl_term part;
        if (k->kind == PL_IS_EQUAL)
            part = pl_spell_text(speller, spelling, text);
        else if (k->kind == PL_HAS_FORMAT)
            pl_string_format_term(speller, text, spelling, &part);
        else if (k->kind != PL_HAS_PATTERN ||
                 !pl_emit_pattern(e, k->keyword, text, spelling, k->negated ? PL_WIDE : PL_NARROW, &part))
            continue;
        if (k->negated)
            pl_term_list_add(e, &excluded, part);
        else
            term = operands++ ? pl_term_both(t, term, part) : part;
    }
    if (excluded.count > 0) term = pl_term_except(t, term, pl_term_any_of(t, excluded.items, excluded.count));
    return operands > 1 || excluded.count > 0 ? pl_emit_unless_empty(e, term) : term;
}
