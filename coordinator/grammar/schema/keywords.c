#include "coordinator/grammar/schema/keywords.h"

#include <stdlib.h>

#include "coordinator/grammar/regex/string_formats.h"
#include "coordinator/grammar/schema/constants.h"
#include "coordinator/util/json.h"
#include "coordinator/util/json_number.h"

/* A schema is the intersection of its keywords. */
typedef struct {
    pl_schema_job *job;
    const pl_site *schema;
    pl_cases cases;
    bool has_read_properties;
} reader;

typedef enum {
    FIRST = -1, /* rules cases out before they multiply */
    AS_WRITTEN,
    CONDITIONAL, /* comes later, so that a branch does not reorder the properties that are listed beside it */
    LAST,        /* depends on what all the others have made */
} stage;

typedef struct keyword keyword;
struct keyword {
    const char *name;
    void (*read)(reader *r, const keyword *k, const pl_site *site);
    pl_value_type type; /* that it constrains, or EVERY_TYPE */
    pl_draft since;
    bool upper; /* for the keywords that come as a lower and an upper bound */
    stage stage;
};
#define EVERY_TYPE PL_VALUE_TYPES

static void require_cases(reader *r, const pl_cases *cases) {
    r->cases = pl_cases_both(r->job, &r->cases, cases);
}

static void require_list(reader *r, pl_value_type type, pl_case_list list) {
    r->cases.of[type] = pl_case_list_both(r->job, r->cases.of[type], list);
}

static void require_case(reader *r, pl_value_type type, const pl_case *c) {
    require_list(r, type, pl_case_list_of(r->job, pl_case_copy(r->job, c)));
}

static void require_condition(reader *r, pl_value_type type, pl_condition condition) {
    pl_case c = {0};
    pl_case_add(r->job, &c, condition);
    require_case(r, type, &c);
}

static void obstruct(reader *r, pl_value_type type, const pl_site *site, const char *problem) {
    pl_cases cases = pl_cases_obstacle(r->job, site, problem);
    if (type == EVERY_TYPE)
        require_cases(r, &cases);
    else
        require_list(r, type, cases.of[type]);
}

static const pl_cases *cases_at(reader *r, const pl_site *schema) {
    return schema ? pl_formula_expand(r->job, pl_formula_of_schema(r->job, schema)) : &pl_all_cases;
}

static pl_formula *formula_at(reader *r, const pl_site *schema) {
    return schema ? pl_formula_of_schema(r->job, schema) : NULL;
}

static const pl_site *sibling(reader *r, const char *name) {
    return pl_site_member(r->job, r->schema, name);
}

static bool is_array(const pl_site *site) {
    return pl_constant_type(site->json) == PL_VALUE_ARRAY;
}

/* Any type */

static bool allow_type(reader *r, pl_cases *allowed, const pl_site *site, pl_slice name) {
    static const char *const names[PL_VALUE_TYPES] = {"null",   "boolean", "number",
                                                      "string", "array",   "object"};
    for (size_t type = 0; type < PL_VALUE_TYPES; type++)
        if (pl_slice_is(name, names[type])) {
            allowed->of[type] = pl_all_cases.of[type];
            return true;
        }
    if (!pl_slice_is(name, "integer")) return false;
    pl_case *c = pl_case_copy(r->job, &pl_free_case);
    pl_case_add(r->job, c, (pl_condition){.kind = PL_IS_INTEGER, .keyword = site});
    if (allowed->of[PL_VALUE_NUMBER].count == 0) allowed->of[PL_VALUE_NUMBER] = pl_case_list_of(r->job, c);
    return true;
}

static void read_type(reader *r, const keyword *k, const pl_site *site) {
    pl_cases allowed = {0};
    bool known = is_array(site) || allow_type(r, &allowed, site, pl_slice_of_json(site->json));
    for (size_t i = 0; known && i < json_array_size(site->json); i++)
        known = allow_type(r, &allowed, site, pl_slice_of_json(json_array_get(site->json, i)));
    if (known)
        require_cases(r, &allowed);
    else
        obstruct(r, k->type, site, "must name null, boolean, integer, number, string, array or object");
}

static pl_cases read_constant(pl_schema_job *j, const pl_site *constant);

static pl_formula *formula_of_constant(pl_schema_job *j, const pl_site *constant) {
    pl_formula *f = PL_JOB_NEW(j, pl_formula, 1);
    *f = (pl_formula){.kind = PL_FORMULA_SITE, .site = constant, .read = read_constant};
    return f;
}

/* An array or an object is spelled out one level at a time, so that it meets other cases on equal terms. */
static void add_constant(pl_schema_job *j, pl_cases *cases, const pl_site *constant) {
    pl_value_type type = pl_constant_type(constant->json);
    if (type == PL_VALUE_NUMBER && !pl_constant_is_finite(constant->json)) return;
    pl_case *c = pl_case_copy(j, &pl_free_case);
    if (type == PL_VALUE_ARRAY) {
        pl_formula **items = PL_JOB_NEW(j, pl_formula *, json_array_size(constant->json));
        for (pl_site_walk w = {.parent = constant}; pl_site_next(j, &w);)
            items[c->prefix_count++] = formula_of_constant(j, w.child);
        c->prefix = items;
        pl_case_narrow(c, c->prefix_count, c->prefix_count);
        cases->overlapping[type] = true; /* Its prefix evaluates nothing. */
    } else if (type == PL_VALUE_OBJECT) {
        pl_property *properties = PL_JOB_NEW(j, pl_property, json_object_size(constant->json));
        for (pl_site_walk w = {.parent = constant}; pl_site_next(j, &w);) {
            pl_property *p = &properties[c->property_count++];
            *p = pl_property_named(j, w.child->key);
            p->required = p->placed = true;
            p->value = formula_of_constant(j, w.child);
        }
        c->properties = properties;
        pl_case_add(j, c,
                    (pl_condition){.kind = PL_RULES_UNLISTED, .keyword = constant, .formula = PL_NO_VALUE});
    } else {
        c->constant = constant->json;
    }
    pl_case_list_add(j, &cases->of[type], c);
}

static pl_cases read_constant(pl_schema_job *j, const pl_site *constant) {
    pl_cases cases = {0};
    add_constant(j, &cases, constant);
    return cases;
}

static void read_const(reader *r, const keyword *k, const pl_site *site) {
    (void)k;
    pl_cases cases = read_constant(r->job, site);
    require_cases(r, &cases);
}

static void read_enum(reader *r, const keyword *k, const pl_site *site) {
    /* A tool's list is often filled in at run time, and an empty one must not bar the call. */
    if (!is_array(site) || (r->job->lenient && json_array_size(site->json) == 0)) {
        obstruct(r, k->type, site, "must be an array");
        return;
    }
    pl_cases cases = {0};
    for (pl_site_walk w = {.parent = site}; pl_site_next(r->job, &w);) add_constant(r->job, &cases, w.child);
    require_cases(r, &cases);
}

/* OpenAPI's keyword is unknown to JSON Schema's validators, so only a lenient schema gains null from it. As
 * an obstacle, which such a schema ignores, null is allowed under a negation too. */
static void read_nullable(reader *r, const keyword *k, const pl_site *site) {
    if (!r->job->lenient || !json_is_true(site->json)) return;
    r->cases.of[k->type] = pl_all_cases.of[k->type];
    obstruct(r, k->type, site, "is not a keyword of JSON Schema");
}

static void read_ref(reader *r, const keyword *k, const pl_site *site) {
    const pl_site *target = pl_site_resolve(r->job, site);
    if (target)
        require_cases(r, cases_at(r, target));
    else
        obstruct(r, k->type, site,
                 "refers to nothing in it, and nothing is fetched; put the target in $defs");
}

/* With one resource there is no other scope to look in. */
static void read_dynamic_ref(reader *r, const keyword *k, const pl_site *site) {
    if (k->since == PL_DRAFT_2019 && site->draft != PL_DRAFT_2019) return;
    if (pl_site_has_inner_resources(r->job, site))
        obstruct(r, k->type, site, "cannot be enforced where subschemas have an $id; use $ref");
    else
        read_ref(r, k, site);
}

/* Combinations */

static bool has_branches(reader *r, const pl_site *site) {
    if (is_array(site) && json_array_size(site->json) > 0) return true;
    obstruct(r, EVERY_TYPE, site, "must be an array of at least one schema");
    return false;
}

static void read_all_of(reader *r, const keyword *k, const pl_site *site) {
    (void)k;
    if (!has_branches(r, site)) return;
    for (pl_site_walk w = {.parent = site}; pl_site_next(r->job, &w);) require_cases(r, cases_at(r, w.child));
}

static void read_any_of(reader *r, const keyword *k, const pl_site *site) {
    (void)k;
    if (!has_branches(r, site)) return;
    pl_cases sum = {0};
    for (pl_site_walk w = {.parent = site}; pl_site_next(r->job, &w);) {
        const pl_cases *branch = cases_at(r, w.child);
        for (size_t type = 0; type < PL_VALUE_TYPES; type++)
            sum.overlapping[type] |= sum.of[type].count > 0 && branch->of[type].count > 0;
        pl_cases_add(r->job, &sum, branch);
    }
    for (size_t type = 0; type < PL_VALUE_TYPES; type++)
        for (size_t i = 0; i < sum.of[type].count; i++)
            if (sum.of[type].items[i] == &pl_free_case) sum.of[type] = pl_all_cases.of[type];
    require_cases(r, &sum);
}

/* Each branch excludes the cases of all the others. */
static void read_one_of(reader *r, const keyword *k, const pl_site *site) {
    (void)k;
    if (!has_branches(r, site)) return;
    pl_schema_job *j = r->job;
    size_t count = json_array_size(site->json);
    const pl_cases **branches = PL_JOB_NEW(j, const pl_cases *, count);
    pl_cases sum = {0};
    for (size_t i = 0; i < count; i++) {
        branches[i] = cases_at(r, pl_site_element(j, site, i));
        pl_cases_add(j, &sum, branches[i]);
    }
    for (size_t type = 0; type < PL_VALUE_TYPES; type++) {
        /* Authors of tools mean "anyOf", and branches that overlap would bar the calls that they want. */
        pl_exclusion others = {.keyword = site, .cases = sum.of[type], .waived = j->lenient};
        sum.of[type] = (pl_case_list){0};
        for (size_t i = 0; i < count; i++) {
            pl_case_list own = branches[i]->of[type];
            others.spared_start = others.spared_end;
            others.spared_end += own.count;
            for (size_t n = 0; n < own.count; n++) {
                pl_case *c = pl_case_copy(j, own.items[n]);
                others.next = c->exclusions;
                if (own.count < others.cases.count) c->exclusions = pl_job_copy(j, &others, sizeof others);
                pl_case_list_add(j, &sum.of[type], c);
            }
        }
    }
    require_cases(r, &sum);
}

static void read_not(reader *r, const keyword *k, const pl_site *site) {
    (void)k;
    pl_cases others = pl_cases_not(r->job, cases_at(r, site), site);
    require_cases(r, &others);
}

static void read_if(reader *r, const keyword *k, const pl_site *site) {
    (void)k;
    pl_schema_job *j = r->job;
    /* A test does not say in which order properties come. */
    pl_cases test = *cases_at(r, site);
    pl_case_list objects = test.of[PL_VALUE_OBJECT];
    test.of[PL_VALUE_OBJECT] = (pl_case_list){0};
    for (size_t i = 0; i < objects.count; i++) {
        pl_case *c = pl_case_copy(j, objects.items[i]);
        pl_property *unplaced = pl_job_copy(j, c->properties, c->property_count * sizeof *unplaced);
        for (size_t n = 0; n < c->property_count; n++) unplaced[n].placed = false;
        c->properties = unplaced;
        pl_case_list_add(j, &test.of[PL_VALUE_OBJECT], c);
    }
    pl_cases failed = pl_cases_not(j, &test, site), sum = {0};
    pl_cases then = pl_cases_both(j, &test, cases_at(r, sibling(r, "then")));
    pl_cases otherwise = pl_cases_both(j, &failed, cases_at(r, sibling(r, "else")));
    pl_cases_add(j, &sum, &then);
    pl_cases_add(j, &sum, &otherwise);
    require_cases(r, &sum);
}

/* Numbers, strings and sizes */

static void read_bound(reader *r, const keyword *k, const pl_site *site, bool exclusive) {
    const char *infinity = pl_json_wide_text(site->json);
    if (infinity && strcmp(infinity, k->upper ? "Infinity" : "-Infinity") == 0) return;
    if (!pl_constant_is_finite(site->json)) {
        obstruct(r, k->type, site, "must be a number");
        return;
    }
    pl_condition_kind kind = k->upper != exclusive ? PL_IS_AT_MOST : PL_IS_AT_LEAST;
    require_condition(
        r, k->type, (pl_condition){.kind = kind, .negated = exclusive, .keyword = site, .value = site->json});
}

/* In draft 4 and OpenAPI 3.0, the exclusive keyword is a flag on the inclusive one. */
static void read_inclusive_bound(reader *r, const keyword *k, const pl_site *site) {
    const json_t *flag = json_object_get(r->schema->json, k->upper ? "exclusiveMaximum" : "exclusiveMinimum");
    read_bound(r, k, site, json_is_true(flag));
}

static void read_exclusive_bound(reader *r, const keyword *k, const pl_site *site) {
    if (json_is_boolean(site->json)) return;
    if (site->draft == PL_DRAFT_4)
        obstruct(r, k->type, site, "must be true or false in draft 4");
    else
        read_bound(r, k, site, true);
}

static void read_multiple_of(reader *r, const keyword *k, const pl_site *site) {
    double unit;
    if (pl_constant_is_finite(site->json) && pl_json_real(site->json, &unit) && unit > 0)
        require_condition(r, k->type,
                          (pl_condition){.kind = PL_IS_MULTIPLE, .keyword = site, .value = site->json});
    else
        obstruct(r, k->type, site, "must be a number above 0");
}

/* No answer comes near the largest count, so any larger one means the same. */
static bool read_count(reader *r, pl_value_type type, const pl_site *site, uint32_t *count) {
    enum { LARGEST_COUNT = 1 << 30 };
    double real;
    if (!pl_constant_is_finite(site->json) || !pl_constant_is_whole(site->json) ||
        !pl_json_real(site->json, &real) || real < 0) {
        obstruct(r, type, site, "must be a whole number, and not negative");
        return false;
    }
    *count = real < LARGEST_COUNT ? (uint32_t)real : LARGEST_COUNT;
    return true;
}

static void read_size(reader *r, const keyword *k, const pl_site *site) {
    uint32_t count;
    if (!read_count(r, k->type, site, &count)) return;
    pl_case c = {0};
    pl_case_narrow(&c, k->upper ? 0 : count, k->upper ? count : PL_UNBOUNDED);
    if (!k->upper) c.min_keyword = site;
    require_case(r, k->type, &c);
}

static void read_pattern(reader *r, const keyword *k, const pl_site *site) {
    if (json_is_string(site->json))
        require_condition(r, k->type,
                          (pl_condition){.kind = PL_HAS_PATTERN, .keyword = site, .value = site->json});
    else
        obstruct(r, k->type, site, "must be a string");
}

static void read_format(reader *r, const keyword *k, const pl_site *site) {
    pl_term unused;
    if (r->cases.of[k->type].count > 0 && pl_string_format_term(r->job->speller, pl_slice_of_json(site->json),
                                                                PL_SPELLING_JSON, &unused) == PL_FORMAT_BUILT)
        require_condition(r, k->type,
                          (pl_condition){.kind = PL_HAS_FORMAT, .keyword = site, .value = site->json});
}

/* Arrays */

static void require_items(reader *r, const pl_site *prefix, const pl_site *rest) {
    pl_case c = {.rest = formula_at(r, rest), .all_evaluated = rest != NULL};
    if (prefix) {
        pl_formula **items = PL_JOB_NEW(r->job, pl_formula *, json_array_size(prefix->json));
        for (pl_site_walk w = {.parent = prefix}; pl_site_next(r->job, &w);)
            items[c.prefix_count++] = formula_at(r, w.child);
        c.prefix = items;
    }
    if (c.rest == PL_NO_VALUE) pl_case_narrow(&c, 0, c.prefix_count);
    require_case(r, PL_VALUE_ARRAY, &c);
}

static void read_items(reader *r, const keyword *k, const pl_site *site) {
    (void)k;
    if (is_array(site))
        require_items(r, site, sibling(r, "additionalItems"));
    else if (site->draft < PL_DRAFT_2020 || !sibling(r, "prefixItems"))
        require_items(r, NULL, site);
}

static void read_prefix_items(reader *r, const keyword *k, const pl_site *site) {
    if (is_array(site))
        require_items(r, site, sibling(r, "items"));
    else
        obstruct(r, k->type, site, "must be an array of schemas");
}

static void read_contains(reader *r, const keyword *k, const pl_site *site) {
    pl_condition items = {
        .kind = PL_HAS_ITEMS, .keyword = site, .formula = formula_at(r, site), .min = 1, .max = PL_UNBOUNDED};
    if (site->draft >= PL_DRAFT_2019) {
        const pl_site *min = sibling(r, "minContains"), *max = sibling(r, "maxContains");
        if (min && !read_count(r, k->type, min, &items.min)) return;
        if (max && !read_count(r, k->type, max, &items.max)) return;
    }
    require_condition(r, k->type, items);
}

static void read_unique_items(reader *r, const keyword *k, const pl_site *site) {
    if (json_is_true(site->json))
        require_condition(r, k->type, (pl_condition){.kind = PL_HAS_UNIQUE_ITEMS, .keyword = site});
    else if (!json_is_false(site->json))
        obstruct(r, k->type, site, "must be true or false");
}

/* Objects */

static const pl_site *sibling_object(reader *r, const char *name, bool *well_formed) {
    const pl_site *site = sibling(r, name);
    if (!site || json_is_object(site->json)) return site;
    obstruct(r, PL_VALUE_OBJECT, site, "must be an object of schemas");
    *well_formed = false;
    return NULL;
}

/* Reads "properties", "patternProperties" and "additionalProperties" together, where the first one stands. */
static void read_properties(reader *r, const keyword *k, const pl_site *site) {
    pl_schema_job *j = r->job;
    if (r->has_read_properties) return;
    if (!pl_slice_is(site->key, "properties") && json_object_get(r->schema->json, "properties")) return;
    r->has_read_properties = true;
    bool well_formed = true;
    const pl_site *listed = sibling_object(r, "properties", &well_formed);
    const pl_site *patterned = sibling_object(r, "patternProperties", &well_formed);
    const pl_site *additional = well_formed ? sibling(r, "additionalProperties") : NULL;

    pl_condition rule = {.kind = PL_RULES_UNLISTED, .keyword = patterned ? patterned : additional};
    if (patterned) {
        pl_pattern_property *patterns = PL_JOB_NEW(j, pl_pattern_property, json_object_size(patterned->json));
        for (pl_site_walk w = {.parent = patterned}; pl_site_next(j, &w);)
            patterns[rule.pattern_count++] =
                (pl_pattern_property){.site = w.child, .value = formula_at(r, w.child)};
        rule.patterns = patterns;
    }
    pl_case c = {.all_evaluated = additional != NULL};
    if (listed) {
        pl_property *properties = PL_JOB_NEW(j, pl_property, json_object_size(listed->json));
        for (pl_site_walk w = {.parent = listed}; pl_site_next(j, &w);) {
            pl_property *p = &properties[c.property_count++];
            *p = pl_property_named(j, w.child->key);
            p->placed = p->evaluated = true;
            p->value = pl_formula_both(j, formula_at(r, w.child), pl_rule_for_name(j, &rule, p->name));
        }
        c.properties = properties;
    }
    rule.formula = formula_at(r, additional); /* only now, since it does not apply to those that are listed */
    if (rule.formula || rule.pattern_count > 0) pl_case_add(j, &c, rule);
    require_case(r, k->type, &c);
}

/* The case of the objects that have all the names, or one with an obstacle. */
static pl_case *case_of_names(pl_schema_job *j, const pl_site *names) {
    pl_case *c = pl_case_copy(j, &pl_free_case);
    pl_property *properties = PL_JOB_NEW(j, pl_property, json_array_size(names->json));
    c->properties = properties;
    bool well_formed = is_array(names);
    for (size_t i = 0; well_formed && i < json_array_size(names->json); i++) {
        const json_t *name = json_array_get(names->json, i);
        pl_property p = pl_property_named(j, pl_slice_of_json(name));
        p.required = true;
        well_formed = json_is_string(name);
        if (well_formed && !pl_case_listed(j, c, &p)) properties[c->property_count++] = p;
    }
    if (!well_formed) pl_case_add_obstacle(j, c, names, "must be an array of names");
    return c;
}

static void read_required(reader *r, const keyword *k, const pl_site *site) {
    require_list(r, k->type, pl_case_list_of(r->job, case_of_names(r->job, site)));
}

static void read_property_names(reader *r, const keyword *k, const pl_site *site) {
    pl_formula *names = formula_at(r, site);
    if (names)
        require_condition(r, k->type,
                          (pl_condition){.kind = PL_HAS_NAMES, .keyword = site, .formula = names});
}

/* Either the property is absent, or it is present and what depends on it holds. */
static pl_case_list dependency(reader *r, const pl_site *site) {
    pl_schema_job *j = r->job;
    pl_case_list then;
    if (is_array(site)) {
        then = pl_case_list_of(j, case_of_names(j, site));
    } else {
        const pl_cases *cases = cases_at(r, site);
        then = cases->of[PL_VALUE_OBJECT];
        r->cases.overlapping[PL_VALUE_OBJECT] |= cases->overlapping[PL_VALUE_OBJECT];
    }
    pl_property absent = pl_property_named(j, site->key), present = absent;
    absent.value = PL_NO_VALUE;
    present.required = true;
    pl_case_list either = pl_case_list_of(j, pl_case_with(j, &pl_free_case, &absent, 1));
    const pl_case *having = pl_case_with(j, &pl_free_case, &present, 1);
    for (size_t i = 0; i < then.count; i++)
        pl_case_list_add(j, &either, pl_case_both(j, having, then.items[i]));
    return either;
}

static void read_dependent(reader *r, const keyword *k, const pl_site *site) {
    if (!json_is_object(site->json))
        obstruct(r, k->type, site, "must be an object");
    else
        for (pl_site_walk w = {.parent = site}; pl_site_next(r->job, &w);)
            require_list(r, k->type, dependency(r, w.child));
}

/* Draft 2019-09 dropped this keyword. With no draft stated, the author means it and validators ignore it. */
static void read_dependencies(reader *r, const keyword *k, const pl_site *site) {
    if (site->draft == PL_DRAFT_2019 || site->draft == PL_DRAFT_2020) return;
    reader own = {.job = r->job, .schema = r->schema, .cases = pl_all_cases};
    read_dependent(&own, k, site);
    pl_cases either = {0};
    pl_cases_add(r->job, &either, &own.cases);
    if (site->draft == PL_DRAFT_UNSTATED && !r->job->lenient) {
        pl_case *ignored = pl_case_copy(r->job, &pl_free_case);
        pl_case_add(r->job, ignored, (pl_condition){.kind = PL_IS_DISPUTED, .keyword = site});
        pl_case_list_add(r->job, &either.of[k->type], ignored);
        either.overlapping[k->type] = true;
    }
    require_cases(r, &either);
}

/* What is unevaluated */

/* False if a required property is left with no value. */
static bool rule_unevaluated_properties(pl_schema_job *j, pl_case *c, const pl_site *site,
                                        pl_formula *value) {
    pl_condition rule = {.kind = PL_RULES_UNLISTED, .keyword = site, .formula = value};
    pl_pattern_property *patterns = NULL;
    for (const pl_condition *k = c->conditions; k; k = k->next)
        for (size_t i = 0; i < k->pattern_count; i++)
            PL_JOB_PUSH(j, patterns, rule.pattern_count, (pl_pattern_property){.site = k->patterns[i].site});
    rule.patterns = patterns;
    pl_property *properties = pl_job_copy(j, c->properties, c->property_count * sizeof *properties);
    for (pl_property *p = properties; p < properties + c->property_count; p++) {
        if (!p->evaluated) p->value = pl_formula_both(j, p->value, pl_rule_for_name(j, &rule, p->name));
        if (p->required && p->value == PL_NO_VALUE) return false;
    }
    c->properties = properties;
    pl_case_add(j, c, rule);
    return true;
}

static void read_unevaluated(reader *r, const keyword *k, const pl_site *site) {
    pl_schema_job *j = r->job;
    pl_formula *value = formula_at(r, site);
    pl_case_list before = r->cases.of[k->type], after = {0};
    for (size_t i = 0; i < before.count; i++) {
        pl_case *c = pl_case_copy(j, before.items[i]);
        if (value && !c->all_evaluated) {
            if (r->cases.overlapping[k->type] || pl_case_find(j, c, PL_HAS_ITEMS) ||
                pl_case_find(j, c, PL_IS_OBSTACLE))
                pl_case_add_obstacle(j, c, site,
                                     "cannot be enforced beside \"anyOf\" or \"contains\"; use "
                                     "\"additionalProperties\" or \"items\" in each branch");
            else if (k->type == PL_VALUE_ARRAY)
                c->rest = pl_formula_both(j, c->rest, value);
            else if (!rule_unevaluated_properties(j, c, site, value))
                continue;
        }
        c->all_evaluated = true;
        pl_case_list_add(j, &after, c);
    }
    r->cases.of[k->type] = after;
    r->cases.overlapping[k->type] = false;
}

/* Schemas */

/* In the order of strcmp. Keywords that only qualify another, such as "then", are read with that one. */
static const keyword keywords[] = {
    {"$dynamicRef", read_dynamic_ref, .type = EVERY_TYPE, .since = PL_DRAFT_2020},
    {"$recursiveRef", read_dynamic_ref, .type = EVERY_TYPE, .since = PL_DRAFT_2019},
    {"$ref", read_ref, .type = EVERY_TYPE},
    {"additionalProperties", read_properties, .type = PL_VALUE_OBJECT},
    {"allOf", read_all_of, .type = EVERY_TYPE},
    {"anyOf", read_any_of, .type = EVERY_TYPE, .stage = CONDITIONAL},
    {"const", read_const, .type = EVERY_TYPE, .since = PL_DRAFT_6},
    {"contains", read_contains, .type = PL_VALUE_ARRAY, .since = PL_DRAFT_6},
    {"dependencies", read_dependencies, .type = PL_VALUE_OBJECT, .stage = CONDITIONAL},
    {"dependentRequired", read_dependent, .type = PL_VALUE_OBJECT, .since = PL_DRAFT_2019,
     .stage = CONDITIONAL},
    {"dependentSchemas", read_dependent, .type = PL_VALUE_OBJECT, .since = PL_DRAFT_2019,
     .stage = CONDITIONAL},
    {"enum", read_enum, .type = EVERY_TYPE},
    {"exclusiveMaximum", read_exclusive_bound, .type = PL_VALUE_NUMBER, .upper = true},
    {"exclusiveMinimum", read_exclusive_bound, .type = PL_VALUE_NUMBER},
    {"format", read_format, .type = PL_VALUE_STRING},
    {"if", read_if, .type = EVERY_TYPE, .since = PL_DRAFT_7, .stage = CONDITIONAL},
    {"items", read_items, .type = PL_VALUE_ARRAY},
    {"maxItems", read_size, .type = PL_VALUE_ARRAY, .upper = true},
    {"maxLength", read_size, .type = PL_VALUE_STRING, .upper = true},
    {"maxProperties", read_size, .type = PL_VALUE_OBJECT, .upper = true},
    {"maximum", read_inclusive_bound, .type = PL_VALUE_NUMBER, .upper = true},
    {"minItems", read_size, .type = PL_VALUE_ARRAY},
    {"minLength", read_size, .type = PL_VALUE_STRING},
    {"minProperties", read_size, .type = PL_VALUE_OBJECT},
    {"minimum", read_inclusive_bound, .type = PL_VALUE_NUMBER},
    {"multipleOf", read_multiple_of, .type = PL_VALUE_NUMBER},
    {"not", read_not, .type = EVERY_TYPE},
    {"nullable", read_nullable, .type = PL_VALUE_NULL, .stage = LAST},
    {"oneOf", read_one_of, .type = EVERY_TYPE, .stage = CONDITIONAL},
    {"pattern", read_pattern, .type = PL_VALUE_STRING},
    {"patternProperties", read_properties, .type = PL_VALUE_OBJECT},
    {"prefixItems", read_prefix_items, .type = PL_VALUE_ARRAY, .since = PL_DRAFT_2020},
    {"properties", read_properties, .type = PL_VALUE_OBJECT},
    {"propertyNames", read_property_names, .type = PL_VALUE_OBJECT, .since = PL_DRAFT_6},
    {"required", read_required, .type = PL_VALUE_OBJECT, .stage = FIRST},
    {"type", read_type, .type = EVERY_TYPE, .stage = FIRST},
    {"unevaluatedItems", read_unevaluated, .type = PL_VALUE_ARRAY, .since = PL_DRAFT_2019, .stage = LAST},
    {"unevaluatedProperties", read_unevaluated, .type = PL_VALUE_OBJECT, .since = PL_DRAFT_2019,
     .stage = LAST},
    {"uniqueItems", read_unique_items, .type = PL_VALUE_ARRAY},
};

static int compare_names(const void *name, const void *k) {
    return strcmp(name, ((const keyword *)k)->name);
}

/* Lists the keywords that constrain, in the order in which they are written. All else is an annotation. */
static size_t list_keywords(pl_schema_job *j, const pl_site *schema,
                            const keyword *found[PL_COUNT(keywords)]) {
    json_t *json = (json_t *)schema->json;
    bool only_ref = schema->draft <= PL_DRAFT_7 && json_object_get(json, "$ref");
    size_t count = 0;
    for (void *at = json_object_iter(json); at; at = json_object_iter_next(json, at)) {
        pl_job_spend(j, 4);
        const char *name = json_object_iter_key(at);
        const keyword *k = bsearch(name, keywords, PL_COUNT(keywords), sizeof *k, compare_names);
        if (k && strlen(name) == json_object_iter_key_len(at) && schema->draft >= k->since &&
            (!only_ref || k->read == read_ref))
            found[count++] = k;
    }
    return count;
}

static pl_cases read_schema(pl_schema_job *j, const pl_site *schema) {
    if (!json_is_object(schema->json))
        return pl_cases_obstacle(j, schema, "must be an object, true or false");
    if (schema->draft == PL_DRAFT_3 && !j->lenient)
        return pl_cases_obstacle(j, schema,
                                 "follows draft 3, which is not supported; state a later \"$schema\"");
    const keyword *found[PL_COUNT(keywords)];
    size_t count = list_keywords(j, schema, found);
    reader r = {.job = j, .schema = schema, .cases = pl_all_cases};
    for (stage now = FIRST; now <= LAST; now++)
        for (size_t i = 0; i < count; i++)
            if (found[i]->stage == now) found[i]->read(&r, found[i], sibling(&r, found[i]->name));
    return r.cases;
}

/* A schema that is only a reference shares the formula of its target, and so its terms. */
pl_formula *pl_formula_of_schema(pl_schema_job *j, const pl_site *schema) {
    enum { MOST_HOPS = 16 };
    bool is_tag = false;
    for (unsigned hops = 0; json_is_object(schema->json) && hops < MOST_HOPS; hops++) {
        const keyword *found[PL_COUNT(keywords)];
        size_t count = list_keywords(j, schema, found);
        if (count == 0 && schema->draft != PL_DRAFT_3) return NULL;
        is_tag = true;
        for (size_t i = 0; i < count; i++)
            is_tag &=
                found[i]->read == read_type || found[i]->read == read_const || found[i]->read == read_enum;
        if (count != 1 || found[0]->read != read_ref) break;
        const pl_site *target = pl_site_resolve(j, pl_site_member(j, schema, "$ref"));
        if (!target) break;
        schema = target;
    }
    if (json_is_boolean(schema->json)) return json_is_true(schema->json) ? NULL : PL_NO_VALUE;
    pl_formula *f = pl_job_note(j, PL_NOTE_SCHEMA, &schema->json, sizeof(json_t *), sizeof *f);
    if (!f->site)
        *f = (pl_formula){.kind = PL_FORMULA_SITE, .site = schema, .read = read_schema, .is_tag = is_tag};
    return f;
}
