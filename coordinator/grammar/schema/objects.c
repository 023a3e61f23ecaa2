#include "coordinator/grammar/schema/emitter.h"
#include "coordinator/grammar/schema/subtract.h"

enum { MOST_REGIONS = 96, MOST_PATTERNS = 64 };

typedef struct {
    pl_emitter *e;
    const pl_case *object;
    const pl_draft_place *place;
    bool tagged;
    pl_spelling spelling; /* of keys */
} builder;

static pl_term member(const builder *b, pl_term key, const pl_property *listed, pl_formula *value) {
    const pl_draft_place *place = NULL;
    if (value == PL_NO_VALUE) return PL_NOTHING;
    if (b->place) {
        const pl_property *known = listed ? pl_case_listed(b->e->job, &b->place->names, listed) : NULL;
        place = known ? b->place->listed[known - b->place->names.properties] : b->place->unlisted;
    }
    if (b->tagged) return pl_emit_argument(b->e, key, value, place);
    return pl_emit_member(b->e, key, listed ? listed->name : (pl_slice){0}, value, place);
}

/* Keys */

/* What "propertyNames" allows. False if the case has no such keyword. */
static bool allowed_names(const builder *b, pl_spelling spelling, pl_term *names) {
    pl_emitter *e = b->e;
    pl_formula *all = NULL;
    for (const pl_condition *k = b->object->conditions; k; k = k->next)
        if (k->kind == PL_HAS_NAMES) all = pl_formula_both(e->job, all, k->formula);
    if (!all) return false;
    pl_case_list cases = pl_formula_settle(e->job, all)->of[PL_VALUE_STRING];
    pl_term_list terms = {0};
    for (size_t i = 0; i < cases.count; i++)
        pl_term_list_add(e, &terms, pl_emit_string(e, cases.items[i], spelling, false));
    *names = pl_term_any_of(e->t, terms.items, terms.count);
    return true;
}

/* Unlisted properties. Patterns cut their keys into regions, in each of which one formula rules the value. */

typedef struct {
    pl_term keys;
    pl_formula *value;
} region;

typedef struct {
    const builder *b;
    region *regions; /* [count] */
    size_t count;
} partition;

/* Goes on from pattern `index` of `rule`. `matched` says whether the keys have an earlier one of them. */
static void cut_keys(partition *p, pl_term keys, pl_formula *value, const pl_condition *rule, size_t index,
                     bool matched) {
    pl_emitter *e = p->b->e;
    pl_schema_job *j = e->job;
    for (; rule && index == rule->pattern_count; rule = rule->next, index = 0, matched = false) {
        pl_job_spend(j, 1);
        if (rule->kind == PL_RULES_UNLISTED && !matched) value = pl_formula_both(j, value, rule->formula);
    }
    if (keys == PL_NOTHING || p->count > MOST_REGIONS) return;
    if (!rule || value == PL_NO_VALUE) {
        PL_JOB_PUSH(j, p->regions, p->count, ((region){.keys = keys, .value = value}));
        return;
    }
    const pl_pattern_property *pattern = &rule->patterns[index];
    const pl_site *keyword = pattern->site->parent;
    pl_term narrow, wide;
    pl_job_enter(j);
    if (pl_emit_pattern(e, keyword, pattern->site->key, p->b->spelling, PL_NARROW, &narrow) &&
        pl_emit_pattern(e, keyword, pattern->site->key, p->b->spelling, PL_WIDE, &wide)) {
        pl_term inside = pl_emit_unless_empty(e, pl_term_both(e->t, keys, narrow));
        cut_keys(p, inside, pl_formula_both(j, value, pattern->value), rule, index + 1, true);
        /* Keys on which validators differ are left out. */
        pl_term outside = pl_emit_unless_empty(e, pl_term_except(e->t, keys, wide));
        cut_keys(p, outside, value, rule, index + 1, matched);
    } else {
        cut_keys(p, keys, value, rule, index + 1, true);
    }
    pl_job_leave(j);
}

static partition partition_keys(const builder *b, pl_term keys, const pl_condition *rules) {
    const pl_site *patterned = NULL;
    size_t patterns = 0;
    for (const pl_condition *k = rules; k; k = k->next) {
        if (k->pattern_count > 0) patterned = k->keyword;
        patterns += k->pattern_count;
    }
    partition p = {.b = b};
    if (patterns <= MOST_PATTERNS) cut_keys(&p, keys, NULL, rules, 0, false);
    if (patterns <= MOST_PATTERNS && p.count <= MOST_REGIONS) return p;
    pl_emit_obstacle(
        b->e, patterned,
        "cannot be enforced, since its patterns are too many or overlap in too many ways; anchor "
        "them with ^ and $");
    return (partition){.regions = pl_job_copy(b->e->job, &(region){.keys = keys}, sizeof(region)),
                       .count = 1};
}

static partition unlisted_regions(const builder *b, const pl_term *listed_keys) {
    pl_emitter *e = b->e;
    const pl_case *c = b->object;
    for (const pl_condition *k = c->conditions; k; k = k->next)
        if (pl_rule_closes(k)) return (partition){0};
    bool is_json = b->spelling == PL_SPELLING_JSON;
    pl_term keys = is_json ? pl_emit_string(e, &pl_free_case, b->spelling, false) : pl_emit_bare_key(e),
            names;
    bool has_names = allowed_names(b, b->spelling, &names);
    if (has_names) keys = is_json ? names : pl_term_both(e->t, keys, names);
    /* A key has one spelling, so a listed property cannot come again in another. */
    if (c->property_count > 0)
        keys = pl_term_except(e->t, keys, pl_term_any_of(e->t, listed_keys, c->property_count));
    return partition_keys(b, has_names ? pl_emit_unless_empty(e, keys) : keys, c->conditions);
}

/* Any unlisted member, or if `broken` is given, any that breaks that rule. */
static pl_term unlisted_member(const builder *b, partition unlisted, const pl_condition *broken) {
    pl_schema_job *j = b->e->job;
    pl_condition rule = broken ? *broken : (pl_condition){.kind = PL_RULES_UNLISTED, .formula = PL_NO_VALUE};
    rule.next = NULL;
    pl_term_list members = {0};
    for (size_t i = 0; i < unlisted.count; i++) {
        if (unlisted.regions[i].value == PL_NO_VALUE) continue;
        partition ruled = partition_keys(b, unlisted.regions[i].keys, &rule);
        for (size_t n = 0; n < ruled.count; n++) {
            pl_formula *breaking = pl_formula_not(j, ruled.regions[n].value, rule.keyword);
            pl_formula *value = pl_formula_both(j, unlisted.regions[i].value, breaking);
            pl_term_list_add(b->e, &members, member(b, ruled.regions[n].keys, NULL, value));
        }
    }
    return pl_term_any_of(b->e->t, members.items, members.count);
}

/* The unlisted members that must come. Any of them breaks a rule that closes the object. */
static pl_term_list witnesses(const builder *b, partition unlisted) {
    pl_term_list list = {0};
    bool needs_any = false;
    for (const pl_condition *k = b->object->conditions; k; k = k->next) {
        if (k->kind != PL_HAS_UNLISTED) continue;
        if (pl_rule_closes(k->broken))
            needs_any = true;
        else
            PL_JOB_PUSH(b->e->job, list.items, list.count, unlisted_member(b, unlisted, k->broken));
    }
    if (needs_any && list.count == 0)
        PL_JOB_PUSH(b->e->job, list.items, list.count, unlisted_member(b, unlisted, NULL));
    return list;
}

/* Objects */

/* A parser finds a bare value's type by its name, so the object must list every name that the place does. */
static const pl_case *as_parsed(pl_emitter *e, const pl_case *c, const pl_draft_place *place) {
    pl_schema_job *j = e->job;
    c = pl_case_with(j, c, place->names.properties, place->names.property_count);
    if (!c || e->options->notation != PL_NOTATION_ELEMENTS || !pl_types_have(place->types, PL_VALUE_ARRAY))
        return c;
    pl_property item = pl_property_named(j, pl_slice_of("item"));
    item.value = PL_NO_VALUE;
    return pl_case_with(j, c, &item, 1);
}

pl_contents pl_emit_members(pl_emitter *e, const pl_case *c, const pl_draft_place *place, bool tagged) {
    pl_schema_job *j = e->job;
    if (place && !(c = as_parsed(e, c, place))) return (pl_contents){0};
    builder b = {.e = e,
                 .object = c,
                 .place = place,
                 .tagged = tagged,
                 .spelling = tagged ? PL_SPELLING_RAW : e->spelling};
    pl_term *keys = PL_JOB_NEW(j, pl_term, c->property_count);
    for (size_t i = 0; i < c->property_count; i++) {
        pl_job_spend(j, 20 + c->properties[i].name.size);
        keys[i] = pl_spell_text(j->speller, b.spelling, c->properties[i].name);
    }
    partition unlisted = unlisted_regions(&b, keys);
    pl_term_list needed = witnesses(&b, unlisted);
    pl_term *listed = PL_JOB_NEW(j, pl_term, c->property_count + needed.count);
    bool *required = PL_JOB_NEW(j, bool, c->property_count + needed.count);
    pl_members members = {.listed = listed,
                          .required = required,
                          .other = unlisted_member(&b, unlisted, NULL),
                          .separator = tagged ? e->options->tagged->separator : e->separator,
                          .min = PL_MAX(c->min, 1U),
                          .max = pl_case_max(c),
                          .any_order = e->options->any_order};
    pl_term names;
    bool has_names = allowed_names(&b, PL_SPELLING_RAW, &names);
    size_t required_count = 0;
    for (size_t i = 0; i < c->property_count; i++) {
        const pl_property *p = &c->properties[i];
        pl_term term = has_names && !pl_term_matches(e->t, names, p->name) ? PL_NOTHING
                                                                           : member(&b, keys[i], p, p->value);
        if (term == PL_NOTHING && p->required) return (pl_contents){0};
        if (term == PL_NOTHING) continue;
        required_count += p->required;
        required[members.count] = p->required;
        listed[members.count++] = term;
    }
    if (needed.count > 1 && members.max != PL_UNBOUNDED)
        pl_emit_obstacle(
            e, pl_case_find(j, c, PL_HAS_UNLISTED)->keyword,
            "cannot be enforced together with \"maxProperties\" where keys are free; list the properties");
    for (size_t i = 0; i < needed.count; i++) {
        if (needed.items[i] == PL_NOTHING) return (pl_contents){0};
        required[members.count] = true;
        listed[members.count++] = needed.items[i];
    }
    /* Nothing stops an unlisted key from being repeated, so all of them together may count for only one. */
    if (members.other != PL_NOTHING && c->min > required_count + 1)
        pl_emit_obstacle(e, c->min_keyword,
                         "cannot be enforced where keys are free, since one could be repeated; list the "
                         "properties and set \"additionalProperties\" to false");
    return (pl_contents){.filled = members.max > 0 ? pl_term_members(e->t, &members) : PL_NOTHING,
                         .may_be_empty = pl_case_allows_empty(e->job, c)};
}
