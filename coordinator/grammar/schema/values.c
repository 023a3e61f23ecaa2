/* values.c: spells values in each notation, and turns recursion into rules. */
#include "coordinator/grammar/regex/numbers.h"
#include "coordinator/grammar/regex/regex.h"
#include "coordinator/grammar/schema/emitter.h"
#include "coordinator/grammar/schema/subtract.h"

enum {
    MOST_CASES = 2048, /* of one array or object */
    MOST_UNORDERED_CASES = 512,
    MOST_INDENT = 64,  /* spaces or tabs after a line break */
    INLINE_DEPTH = 12, /* Deeper values become rules, which keeps both the stack and the terms shallow. */
};

typedef enum { UNSTARTED, STARTED, FINISHED } progress;

/* The terms of one formula at one place. */
struct pl_spelled_value {
    pl_formula *formula;
    const pl_draft_place *place;
    progress progress;
    pl_term typed[PL_VALUE_TYPES];
    pl_term rule; /* for the arrays and objects, if they were needed before they were finished */
};

/* Notations */

static bool has_elements(const pl_emitter *e) {
    return e->options->notation == PL_NOTATION_ELEMENTS;
}

pl_emitter pl_emitter_start(pl_schema_job *j, const pl_schema_options *options) {
    pl_terms *t = j->terms;
    pl_emitter e = {.job = j, .t = t, .options = options, .space = PL_EMPTY_TEXT, .separator = PL_EMPTY_TEXT};
    e.spelling = options->notation == PL_NOTATION_JSON ? PL_SPELLING_JSON : PL_SPELLING_RAW;
    e.colon = pl_term_literal(t, ":");
    if (options->notation == PL_NOTATION_JSON) {
        pl_term blank = pl_term_literal(t, " ");
        pl_term indent = pl_term_repeat(t, PL_ANY_OF(t, blank, pl_term_literal(t, "\t")), 0, MOST_INDENT);
        e.space = PL_ANY_OF(t, PL_EMPTY_TEXT, blank, PL_SEQUENCE(t, pl_term_literal(t, "\n"), indent));
        e.colon = PL_SEQUENCE(t, e.colon, pl_term_optional(t, blank));
    } else {
        e.marker = pl_term_marker(t, options->marker);
    }
    if (!has_elements(&e)) e.separator = PL_SEQUENCE(t, pl_term_literal(t, ","), e.space);
    return e;
}

static pl_term without_marker(pl_emitter *e, pl_term text) {
    return e->options->marker.size > 0 ? pl_term_avoiding(e->t, text, e->options->marker) : text;
}

static pl_term quoted(pl_emitter *e, pl_term text) {
    pl_term quote = e->options->notation == PL_NOTATION_JSON ? pl_term_literal(e->t, "\"") : e->marker;
    return PL_SEQUENCE(e->t, quote, without_marker(e, text), quote);
}

static pl_term element(pl_emitter *e, pl_term name, pl_term closing_name, pl_term content) {
    pl_terms *t = e->t;
    pl_term end = pl_term_literal(t, ">");
    return PL_SEQUENCE(t, e->marker, pl_term_literal(t, "<"), name, end, content, e->marker,
                       pl_term_literal(t, "</"), closing_name, end);
}

pl_term pl_emit_item(pl_emitter *e, pl_formula *f, const pl_draft_place *place) {
    pl_term value = pl_emit_value(e, f, place ? place->item : NULL);
    if (!has_elements(e)) return value;
    pl_term name = pl_term_literal(e->t, "item");
    return element(e, name, name, value);
}

#define RESERVED "<>\"{}\\[\\],:\\x00-\\x1f"

pl_term pl_emit_bare_key(pl_emitter *e) {
    /* 64 characters are at most PL_MAX_ELEMENT_KEY_BYTES. */
    const char *pattern = has_elements(e) ? "[^/ " RESERVED "]([^" RESERVED "]{0,62}[^ " RESERVED "])?"
                                          : "[^ " RESERVED "]([^" RESERVED "]*[^ " RESERVED "])?";
    if (e->bare_key == PL_NOTHING &&
        !pl_regex_term(e->job->speller, &(pl_regex){.pattern = pl_slice_of(pattern)}, &e->bare_key,
                       e->job->st))
        pl_job_stop(e->job);
    /* A marker that has a reserved character cannot occur in the key anyway. */
    pl_slice marker = e->options->marker;
    bool reserved =
        marker.size == 0 || memchr(marker.data, '<', marker.size) || memchr(marker.data, '>', marker.size);
    return reserved ? e->bare_key : without_marker(e, e->bare_key);
}

static bool fits_in_tag(pl_slice name) {
    return name.size > 0 && name.size <= PL_MAX_ELEMENT_KEY_BYTES && name.data[0] != '/' &&
           !memchr(name.data, '>', name.size);
}

pl_term pl_emit_member(pl_emitter *e, pl_term key, pl_slice name, pl_formula *value,
                       const pl_draft_place *place) {
    pl_term spelled = pl_emit_value(e, value, place);
    if (has_elements(e)) {
        if (!name.data) return element(e, key, pl_emit_bare_key(e), spelled);
        return fits_in_tag(name) ? element(e, key, key, spelled) : PL_NOTHING;
    }
    if (e->options->notation == PL_NOTATION_JSON ||
        (name.data && !pl_term_matches(e->t, pl_emit_bare_key(e), name)))
        key = quoted(e, key);
    return PL_SEQUENCE(e->t, key, e->colon, spelled);
}

/* Strings */

static pl_term strings_of(pl_emitter *e, pl_formula *f, pl_spelling spelling) {
    pl_case_list cases = pl_formula_settle(e->job, f)->of[PL_VALUE_STRING];
    pl_term_list strings = {0};
    for (size_t i = 0; i < cases.count; i++)
        pl_term_list_add(e, &strings, pl_emit_string(e, cases.items[i], spelling, true));
    return pl_term_any_of(e->t, strings.items, strings.count);
}

/* The texts that pl_outline_bare_type does not read as strings. */
static pl_term lookalikes(pl_emitter *e, unsigned types) {
    pl_terms *t = e->t;
    pl_term looks[PL_VALUE_TYPES] = {0};
    for (pl_value_type type = 0; type < PL_VALUE_TYPES; type++) {
        if (!pl_types_have(types, type) || type == PL_VALUE_STRING) continue;
        if (type == PL_VALUE_NUMBER) {
            looks[type] = pl_any_number_term(e->job->speller);
        } else if (type < PL_VALUE_STRING) {
            looks[type] = pl_emit_scalar(e, &pl_free_case, type);
        } else if (!has_elements(e)) {
            looks[type] =
                PL_SEQUENCE(t, pl_term_literal(t, type == PL_VALUE_ARRAY ? "[" : "{"), pl_term_any_text(t));
        }
    }
    return pl_term_any_of(t, looks, PL_VALUE_TYPES);
}

static pl_term bare_strings(pl_emitter *e, pl_formula *f, const pl_draft_place *place) {
    pl_term strings = strings_of(e, f, PL_SPELLING_RAW);
    pl_term misread = place && strings != PL_NOTHING ? lookalikes(e, place->types) : PL_NOTHING;
    if (misread != PL_NOTHING) strings = pl_emit_unless_empty(e, pl_term_except(e->t, strings, misread));
    return without_marker(e, strings);
}

static pl_term bare_numbers(pl_emitter *e, pl_term numbers, const pl_draft_place *place) {
    if (numbers == PL_NOTHING || !place || !pl_types_have(place->types, PL_VALUE_STRING)) return numbers;
    return pl_term_both(e->t, numbers,
                        pl_term_repeat(e->t, pl_term_range(e->t, '+', 'e'), 1, PL_MAX_BARE_NUMBER_BYTES));
}

/* Values */

static bool allows(const pl_draft_place *place, pl_value_type type) {
    return !place || pl_types_have(place->types, type);
}

/* The case without unlisted properties, unless the schema speaks of them or may need them. */
static const pl_case *only_listed(pl_schema_job *j, const pl_case *c) {
    bool lists_any = c->property_count > 0 && c->properties[0].placed;
    if (!lists_any || c->all_evaluated || c->conditions || c->min > c->property_count) return c;
    pl_case *closed = pl_case_copy(j, c);
    pl_case_add(j, closed, (pl_condition){.kind = PL_RULES_UNLISTED, .formula = PL_NO_VALUE});
    return closed;
}

static pl_contents contents_of(pl_emitter *e, pl_formula *f, const pl_draft_place *place, pl_value_type type,
                               bool outermost) {
    pl_case_list cases = pl_formula_settle(e->job, f)->of[type];
    /* A matcher follows all the cases at once, until the text tells them apart. */
    if (cases.count > (e->options->any_order ? MOST_UNORDERED_CASES : MOST_CASES)) pl_job_too_large(e->job);
    pl_term_list filled = {0};
    bool may_be_empty = false;
    for (size_t i = 0; i < cases.count && allows(place, type); i++) {
        const pl_case *c = cases.items[i];
        pl_emit_obstacles(e, c);
        if (outermost && e->options->only_listed) c = only_listed(e->job, c);
        pl_contents contents = type == PL_VALUE_ARRAY
                                   ? e->emit_items(e, c, place)
                                   : e->emit_members(e, c, place, outermost && e->options->tagged);
        pl_term_list_add(e, &filled, contents.filled);
        may_be_empty |= contents.may_be_empty;
    }
    return (pl_contents){.filled = pl_term_any_of(e->t, filled.items, filled.count),
                         .may_be_empty = may_be_empty};
}

/* Among elements this leaves out the empty array or object, which has no text, and so cannot be in a rule. */
static pl_term container(pl_emitter *e, pl_contents contents, pl_value_type type) {
    pl_terms *t = e->t;
    if (has_elements(e) || (contents.filled == PL_NOTHING && !contents.may_be_empty)) return contents.filled;
    pl_term open = pl_term_literal(t, type == PL_VALUE_ARRAY ? "[" : "{");
    pl_term close = pl_term_literal(t, type == PL_VALUE_ARRAY ? "]" : "}");
    pl_term inside = PL_SEQUENCE(t, contents.filled, e->space, close);
    return PL_SEQUENCE(t, open, e->space, contents.may_be_empty ? PL_ANY_OF(t, close, inside) : inside);
}

/* PL_EMPTY_TEXT if an element with nothing in it is read as an array or object of the formula. */
static pl_term empty_element(pl_emitter *e, pl_formula *f, const pl_draft_place *place, pl_value_type type) {
    if (!has_elements(e) || type == PL_VALUE_STRING || pl_empty_element_type(place->types) != type)
        return PL_NOTHING;
    pl_case_list cases = pl_formula_settle(e->job, f)->of[type];
    for (size_t i = 0; i < cases.count; i++)
        if (pl_case_allows_empty(e->job, cases.items[i])) return PL_EMPTY_TEXT;
    return PL_NOTHING;
}

static void spell_scalars(pl_emitter *e, pl_spelled_value *v) {
    const pl_cases *cases = pl_formula_settle(e->job, v->formula);
    for (pl_value_type type = 0; type < PL_VALUE_STRING; type++) {
        pl_term_list terms = {0};
        for (size_t i = 0; i < cases->of[type].count && allows(v->place, type); i++)
            pl_term_list_add(e, &terms, pl_emit_scalar(e, cases->of[type].items[i], type));
        if (terms.count > 0) v->typed[type] = pl_term_any_of(e->t, terms.items, terms.count);
    }
    if (has_elements(e)) v->typed[PL_VALUE_NUMBER] = bare_numbers(e, v->typed[PL_VALUE_NUMBER], v->place);
    if (e->options->notation == PL_NOTATION_MARKED && v->typed[PL_VALUE_NULL] != PL_NOTHING)
        v->typed[PL_VALUE_NULL] = PL_ANY_OF(e->t, v->typed[PL_VALUE_NULL], pl_term_literal(e->t, "None"));
    if (cases->of[PL_VALUE_STRING].count == 0 || !allows(v->place, PL_VALUE_STRING)) return;
    v->typed[PL_VALUE_STRING] = has_elements(e) ? bare_strings(e, v->formula, v->place)
                                                : quoted(e, strings_of(e, v->formula, e->spelling));
}

static void spell_containers(pl_emitter *e, pl_spelled_value *v) {
    pl_job_enter(e->job);
    for (pl_value_type type = PL_VALUE_ARRAY; type < PL_VALUE_TYPES; type++)
        v->typed[type] = container(e, contents_of(e, v->formula, v->place, type, false), type);
    if (v->rule) pl_term_define(e->t, v->rule, pl_term_any_of(e->t, v->typed + PL_VALUE_ARRAY, 2));
    v->progress = FINISHED;
    pl_job_leave(e->job);
}

static pl_spelled_value *spell(pl_emitter *e, pl_formula *f, const pl_draft_place *place) {
    const void *key[] = {f, place};
    pl_spelled_value *v = pl_job_note(e->job, PL_NOTE_VALUE, key, sizeof key, sizeof *v);
    if (v->progress != UNSTARTED) return v;
    *v = (pl_spelled_value){.formula = f, .place = place, .progress = STARTED};
    spell_scalars(e, v);
    const pl_cases *cases = pl_formula_settle(e->job, f);
    if (cases->of[PL_VALUE_ARRAY].count + cases->of[PL_VALUE_OBJECT].count == 0)
        v->progress = FINISHED;
    else if (e->job->depth < INLINE_DEPTH)
        spell_containers(e, v);
    else
        PL_JOB_PUSH(e->job, e->deferred, e->deferred_count, v);
    return v;
}

static void spell_deferred(pl_emitter *e) {
    while (e->deferred_count > 0) spell_containers(e, e->deferred[--e->deferred_count]);
}

pl_term pl_emit_value(pl_emitter *e, pl_formula *f, const pl_draft_place *place) {
    if (f == PL_NO_VALUE) return PL_NOTHING;
    pl_spelled_value *v = spell(e, f, place);
    if (v->progress != FINISHED && !v->rule) v->rule = pl_term_rule(e->t);
    pl_term terms[PL_VALUE_TYPES + 1];
    memcpy(terms, v->typed, sizeof v->typed);
    if (v->rule) terms[PL_VALUE_ARRAY] = terms[PL_VALUE_OBJECT] = v->rule;
    terms[PL_VALUE_TYPES] =
        place ? empty_element(e, f, place, pl_empty_element_type(place->types)) : PL_NOTHING;
    return pl_term_any_of(e->t, terms, PL_COUNT(terms));
}

pl_term pl_emit_argument(pl_emitter *e, pl_term key, pl_formula *value, const pl_draft_place *place) {
    const pl_tagged_arguments *tagged = e->options->tagged;
    if (value == PL_NO_VALUE) return PL_NOTHING;
    const pl_spelled_value *v = spell(e, value, has_elements(e) ? place : NULL);
    spell_deferred(e); /* Each type is wanted apart, which a rule does not give. */
    pl_argument argument = {.key = key};
    for (pl_value_type type = 0; type < PL_VALUE_TYPES; type++) {
        argument.outlined[type] = allows(place, type);
        if (!argument.outlined[type]) continue;
        argument.typed[type] = type == PL_VALUE_STRING
                                   ? bare_strings(e, value, tagged->states_type ? NULL : place)
                                   : PL_ANY_OF(e->t, v->typed[type], empty_element(e, value, place, type));
    }
    if (!tagged->states_type)
        argument.typed[PL_VALUE_NUMBER] = bare_numbers(e, argument.typed[PL_VALUE_NUMBER], place);
    argument.value = pl_term_any_of(e->t, argument.typed, PL_VALUE_TYPES);
    return argument.value == PL_NOTHING ? PL_NOTHING : tagged->spell(tagged->context, e->t, &argument);
}

pl_term pl_emit_outermost(pl_emitter *e, pl_formula *f, const pl_draft_place *place) {
    bool unbracketed = e->options->tagged || has_elements(e);
    if (!unbracketed) place = NULL;
    pl_term term;
    if (e->options->tagged || e->options->objects_only) {
        pl_contents contents = contents_of(e, f, place, PL_VALUE_OBJECT, true);
        if (!unbracketed)
            term = container(e, contents, PL_VALUE_OBJECT);
        else
            term = contents.may_be_empty ? pl_term_optional(e->t, contents.filled) : contents.filled;
    } else {
        term = pl_emit_value(e, f, place);
    }
    spell_deferred(e);
    return term;
}
