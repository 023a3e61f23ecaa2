#include "coordinator/grammar/schema/algebra.h"

#include "coordinator/grammar/schema/constants.h"

static const pl_cases no_cases;
pl_formula pl_no_value = {.kind = PL_FORMULA_CASES, .expanded = &no_cases, .settled = &no_cases};

const pl_case pl_free_case;
static const pl_case *only_free[] = {&pl_free_case};
#define FREE {only_free, 1}
const pl_cases pl_all_cases = {.of = {FREE, FREE, FREE, FREE, FREE, FREE}};

/* Formulas */

static bool has_part(pl_formula *const *parts, size_t count, const pl_formula *f) {
    for (size_t i = 0; i < count; i++)
        if (parts[i] == f) return true;
    return false;
}

/* Tags that differ end a case at once. A list of "if" on one tag would otherwise double the cases each time.
 */
static bool tags_differ(pl_schema_job *j, const pl_formula *f) {
    pl_cases common = pl_all_cases;
    for (size_t i = 0; i < f->part_count; i++)
        if (f->parts[i]->is_tag) common = pl_cases_both(j, &common, pl_formula_expand(j, f->parts[i]));
    for (size_t type = 0; type < PL_VALUE_TYPES; type++)
        if (common.of[type].count > 0) return false;
    return true;
}

/* Flattening, and dropping repeats, keeps the formulas of a recursive schema finite in number. */
static pl_formula *combine(pl_schema_job *j, pl_formula_kind kind, pl_formula *a, pl_formula *b) {
    size_t count = a->kind == kind ? a->part_count : 1, more = b->kind == kind ? b->part_count : 1;
    pl_job_spend(j, count * more);
    pl_formula **parts = PL_JOB_NEW(j, pl_formula *, count + more);
    for (size_t i = 0; i < count; i++) parts[i] = a->kind == kind ? a->parts[i] : a;
    for (size_t i = 0; i < more; i++) {
        pl_formula *part = b->kind == kind ? b->parts[i] : b;
        if (kind == PL_FORMULA_ALL_OF && has_part(parts, count, part->negation)) return PL_NO_VALUE;
        if (!has_part(parts, count, part)) parts[count++] = part;
    }
    pl_note_topic topic = kind == PL_FORMULA_ALL_OF ? PL_NOTE_ALL_OF : PL_NOTE_ANY_OF;
    pl_formula *f = pl_job_note(j, topic, parts, count * sizeof(pl_formula *), sizeof *f);
    if (!f->parts) {
        *f = (pl_formula){.kind = kind, .parts = parts, .part_count = count};
        if (kind == PL_FORMULA_ALL_OF && tags_differ(j, f)) f->expanded = &no_cases;
    }
    return f->expanded == &no_cases ? PL_NO_VALUE : f;
}

pl_formula *pl_formula_both(pl_schema_job *j, pl_formula *a, pl_formula *b) {
    if (!a || a == b || b == PL_NO_VALUE) return b;
    if (!b || a == PL_NO_VALUE) return a;
    return combine(j, PL_FORMULA_ALL_OF, a, b);
}

pl_formula *pl_formula_either(pl_schema_job *j, pl_formula *a, pl_formula *b) {
    if (!a || a == b || b == PL_NO_VALUE) return a;
    if (!b || a == PL_NO_VALUE) return b;
    return combine(j, PL_FORMULA_ANY_OF, a, b);
}

pl_formula *pl_formula_not(pl_schema_job *j, pl_formula *f, const pl_site *keyword) {
    if (!f) return PL_NO_VALUE;
    if (f == PL_NO_VALUE) return NULL;
    if (!f->negation) {
        f->negation = PL_JOB_NEW(j, pl_formula, 1);
        *f->negation = (pl_formula){.kind = PL_FORMULA_NOT, .site = keyword, .negation = f};
    }
    return f->negation;
}

static pl_cases expand(pl_schema_job *j, const pl_formula *f) {
    if (f->kind == PL_FORMULA_SITE) return f->read(j, f->site);
    if (f->kind == PL_FORMULA_NOT) return pl_cases_not(j, pl_formula_expand(j, f->negation), f->site);
    pl_cases cases = f->kind == PL_FORMULA_ALL_OF ? pl_all_cases : no_cases;
    for (size_t i = 0; i < f->part_count; i++) {
        const pl_cases *part = pl_formula_expand(j, f->parts[i]);
        if (f->kind == PL_FORMULA_ALL_OF)
            cases = pl_cases_both(j, &cases, part);
        else
            pl_cases_add(j, &cases, part);
    }
    return cases;
}

const pl_cases *pl_formula_expand(pl_schema_job *j, pl_formula *f) {
    if (!f) return &pl_all_cases;
    if (f->expanded) return f->expanded;
    pl_cases *cases = PL_JOB_NEW(j, pl_cases, 1);
    if (f->expanding) {
        *cases = pl_cases_obstacle(
            j, f->site, "leads back to itself through $ref; recur only inside a property or an item");
        return cases;
    }
    pl_job_enter(j);
    f->expanding = true;
    *cases = expand(j, f);
    pl_job_leave(j);
    return f->expanded = cases;
}

/* Unions of cases */

void pl_case_list_add(pl_schema_job *j, pl_case_list *list, const pl_case *c) {
    pl_job_spend(j, 1);
    if (c) PL_JOB_PUSH(j, list->items, list->count, c);
}

pl_case_list pl_case_list_of(pl_schema_job *j, const pl_case *c) {
    pl_case_list list = {0};
    pl_case_list_add(j, &list, c);
    return list;
}

static bool is_free(pl_case_list list) {
    return list.count == 1 && list.items[0] == &pl_free_case;
}

pl_case_list pl_case_list_both(pl_schema_job *j, pl_case_list a, pl_case_list b) {
    if (is_free(a)) return b;
    if (is_free(b)) return a;
    pl_case_list both = {0};
    for (size_t x = 0; x < a.count; x++)
        for (size_t y = 0; y < b.count; y++)
            pl_case_list_add(j, &both, pl_case_both(j, a.items[x], b.items[y]));
    return both;
}

pl_cases pl_cases_both(pl_schema_job *j, const pl_cases *a, const pl_cases *b) {
    pl_cases both;
    for (size_t type = 0; type < PL_VALUE_TYPES; type++) {
        both.of[type] = pl_case_list_both(j, a->of[type], b->of[type]);
        both.overlapping[type] = a->overlapping[type] || b->overlapping[type];
    }
    return both;
}

void pl_cases_add(pl_schema_job *j, pl_cases *sum, const pl_cases *more) {
    for (size_t type = 0; type < PL_VALUE_TYPES; type++) {
        for (size_t i = 0; i < more->of[type].count; i++)
            pl_case_list_add(j, &sum->of[type], more->of[type].items[i]);
        sum->overlapping[type] |= more->overlapping[type];
    }
}

pl_cases pl_cases_not(pl_schema_job *j, const pl_cases *cases, const pl_site *keyword) {
    pl_cases others = pl_all_cases;
    for (size_t type = 0; type < PL_VALUE_TYPES; type++) {
        if (cases->of[type].count == 0) continue;
        pl_exclusion exclusion = {.keyword = keyword, .cases = cases->of[type]};
        pl_case c = {.exclusions = pl_job_copy(j, &exclusion, sizeof exclusion)};
        others.of[type] = pl_case_list_of(j, is_free(cases->of[type]) ? NULL : pl_case_copy(j, &c));
    }
    return others;
}

pl_cases pl_cases_obstacle(pl_schema_job *j, const pl_site *keyword, const char *problem) {
    pl_case *c = pl_case_copy(j, &pl_free_case);
    pl_case_add_obstacle(j, c, keyword, problem);
    pl_cases cases = {0};
    pl_case_list list = pl_case_list_of(j, c);
    for (size_t type = 0; type < PL_VALUE_TYPES; type++) cases.of[type] = list;
    return cases;
}

/* Cases */

pl_case *pl_case_copy(pl_schema_job *j, const pl_case *c) {
    return pl_job_copy(j, c, sizeof *c);
}

void pl_case_add(pl_schema_job *j, pl_case *c, pl_condition condition) {
    condition.next = c->conditions;
    c->conditions = pl_job_copy(j, &condition, sizeof condition);
}

void pl_case_add_obstacle(pl_schema_job *j, pl_case *c, const pl_site *keyword, const char *problem) {
    pl_case_add(j, c, (pl_condition){.kind = PL_IS_OBSTACLE, .keyword = keyword, .problem = problem});
}

const pl_condition *pl_case_find(pl_schema_job *j, const pl_case *c, pl_condition_kind kind) {
    const pl_condition *k = c->conditions;
    for (; k && k->kind != kind; k = k->next) pl_job_spend(j, 1);
    return k;
}

bool pl_case_allows_empty(pl_schema_job *j, const pl_case *c) {
    pl_job_spend(j, 1 + c->property_count / 8);
    if (pl_case_find(j, c, PL_HAS_UNLISTED)) return false;
    for (const pl_condition *k = c->conditions; k; k = k->next)
        if (k->kind == PL_HAS_ITEMS && k->min > 0) return false;
    for (size_t i = 0; i < c->property_count; i++)
        if (c->properties[i].required) return false;
    return c->min == 0;
}

static void merge_items(pl_schema_job *j, pl_case *both, const pl_case *a, const pl_case *b) {
    both->prefix_count = PL_MAX(a->prefix_count, b->prefix_count);
    pl_formula **prefix = PL_JOB_NEW(j, pl_formula *, both->prefix_count);
    for (size_t i = 0; i < both->prefix_count; i++)
        prefix[i] = pl_formula_both(j, pl_case_item(a, i), pl_case_item(b, i));
    both->prefix = prefix;
    both->rest = pl_formula_both(j, a->rest, b->rest);
}

/* False if a required property can have no value. */
static bool merge_properties(pl_schema_job *j, pl_case *both, const pl_case *a, const pl_case *b) {
    pl_property *merged = PL_JOB_NEW(j, pl_property, (size_t)a->property_count + b->property_count);
    both->properties = merged;
    both->property_count = 0;
    /* Four passes give the order: those that `a` places, those that `b` places, and the rest of each. */
    for (unsigned pass = 0; pass < 4; pass++) {
        const pl_case *own = pass % 2 ? b : a, *other = pass % 2 ? a : b;
        for (size_t i = 0; i < own->property_count; i++) {
            pl_property p = own->properties[i];
            if (p.placed != (pass < 2) || (pass > 0 && pl_case_listed(j, both, &p))) continue;
            pl_property q = pl_case_property(j, other, &p);
            p.value = own == a ? pl_formula_both(j, p.value, q.value) : pl_formula_both(j, q.value, p.value);
            p.required |= q.required;
            p.evaluated |= q.evaluated;
            if (p.required && p.value == PL_NO_VALUE) return false;
            merged[both->property_count++] = p;
        }
    }
    return true;
}

const pl_case *pl_case_both(pl_schema_job *j, const pl_case *a, const pl_case *b) {
    if (a == &pl_free_case || a == b) return b;
    if (b == &pl_free_case) return a;
    if (a->constant && b->constant && !pl_constants_equal(j, a->constant, b->constant)) return NULL;
    pl_case both = *a;
    pl_case_narrow(&both, b->min, pl_case_max(b));
    if (both.min > pl_case_max(&both) || !merge_properties(j, &both, a, b)) return NULL;
    merge_items(j, &both, a, b);
    if (b->min > a->min) both.min_keyword = b->min_keyword;
    if (!both.constant) both.constant = b->constant;
    both.all_evaluated |= b->all_evaluated;
    for (const pl_condition *k = b->conditions; k; k = k->next) pl_case_add(j, &both, *k);
    for (const pl_exclusion *e = b->exclusions; e; e = e->next) {
        pl_exclusion *copy = pl_job_copy(j, e, sizeof *e);
        copy->next = both.exclusions;
        both.exclusions = copy;
    }
    return pl_case_copy(j, &both);
}

/* Properties */

pl_property pl_property_named(pl_schema_job *j, pl_slice name) {
    return (pl_property){.name = name, .hash = pl_job_hash(j, name)};
}

const pl_property *pl_case_listed(pl_schema_job *j, const pl_case *c, const pl_property *named) {
    pl_job_spend(j, 1 + c->property_count / 16 + named->name.size / 256);
    for (size_t i = 0; i < c->property_count; i++)
        if (c->properties[i].hash == named->hash && pl_slice_equal(c->properties[i].name, named->name))
            return &c->properties[i];
    return NULL;
}

pl_formula *pl_rule_for_name(pl_schema_job *j, const pl_condition *rule, pl_slice name) {
    pl_formula *value = NULL;
    bool matched = false;
    for (size_t i = 0; i < rule->pattern_count; i++) {
        const pl_pattern_property *p = &rule->patterns[i];
        pl_verdict verdict = pl_text_has_pattern(j, name, p->site->key);
        if (verdict == PL_VERDICT_NO) continue;
        matched = true;
        pl_formula *asked = p->value;
        if (verdict == PL_VERDICT_UNSURE) {
            pl_cases cases = pl_cases_obstacle(j, p->site->parent,
                                               "cannot be enforced, since validators may differ on whether a "
                                               "listed name has one of its patterns; simplify the pattern");
            asked = PL_JOB_NEW(j, pl_formula, 1);
            asked->expanded = pl_job_copy(j, &cases, sizeof cases);
        }
        value = pl_formula_both(j, value, asked);
    }
    return matched ? value : rule->formula;
}

bool pl_rule_closes(const pl_condition *rule) {
    return rule->kind == PL_RULES_UNLISTED && rule->pattern_count == 0 && rule->formula == PL_NO_VALUE;
}

pl_property pl_case_property(pl_schema_job *j, const pl_case *c, const pl_property *named) {
    const pl_property *listed = pl_case_listed(j, c, named);
    if (listed) return *listed;
    pl_property p = {.name = named->name, .hash = named->hash};
    for (const pl_condition *k = c->conditions; k; k = k->next) {
        pl_job_spend(j, 1);
        if (k->kind == PL_RULES_UNLISTED)
            p.value = pl_formula_both(j, p.value, pl_rule_for_name(j, k, p.name));
    }
    return p;
}

const pl_case *pl_case_with(pl_schema_job *j, const pl_case *c, const pl_property *properties, size_t count) {
    pl_case more = {.properties = properties, .property_count = (uint32_t)count}, both = *c;
    return merge_properties(j, &both, c, &more) ? pl_case_copy(j, &both) : NULL;
}
