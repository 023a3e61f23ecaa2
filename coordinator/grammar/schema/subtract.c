#include "coordinator/grammar/schema/subtract.h"

#include "coordinator/grammar/regex/regex.h"
#include "coordinator/grammar/schema/constants.h"
#include "coordinator/util/json.h"

enum {
    PROOF_LEVELS = 3, /* how far inside two values to look for a difference */
    PROBE_DEPTH = 80, /* of the job, beyond which no formula is settled just to see if it is empty */
    MOST_PIECES = 48, /* of one case; a matcher may have to follow them all at once */
    SEARCH_STEPS = 2000,
};

/* Proofs that two cases share no value, under any validator. They leave exclusions aside. */

static bool cases_disjoint(pl_schema_job *j, const pl_case *a, const pl_case *b, unsigned levels);

static bool formulas_disjoint(pl_schema_job *j, pl_formula *f, pl_formula *g, unsigned levels) {
    if (f == PL_NO_VALUE || g == PL_NO_VALUE || (f && g && f->negation == g)) return true;
    if (!f || !g || f == g || levels == 0) return false;
    const pl_cases *a = pl_formula_expand(j, f), *b = pl_formula_expand(j, g);
    for (size_t type = 0; type < PL_VALUE_TYPES; type++)
        for (size_t x = 0; x < a->of[type].count; x++)
            for (size_t y = 0; y < b->of[type].count; y++)
                if (!cases_disjoint(j, a->of[type].items[x], b->of[type].items[y], levels - 1)) return false;
    return true;
}

static bool is_lower_bound(const pl_condition *k) {
    return k->kind == (k->negated ? PL_IS_AT_MOST : PL_IS_AT_LEAST);
}

static bool is_upper_bound(const pl_condition *k) {
    return k->kind == (k->negated ? PL_IS_AT_LEAST : PL_IS_AT_MOST);
}

static bool bounds_cross(pl_schema_job *j, const pl_condition *lower, const pl_condition *upper) {
    if (!is_lower_bound(lower) || !is_upper_bound(upper)) return false;
    int order = pl_compare_numbers(j, lower->value, upper->value);
    return order > 0 || (order == 0 && (lower->negated || upper->negated));
}

static bool patterns_disjoint(pl_schema_job *j, const json_t *a, const json_t *b) {
    pl_term terms[2];
    for (size_t i = 0; i < 2; i++) {
        pl_regex regex = {.pattern = pl_slice_of_json(i ? b : a), .use = PL_REGEX_SEARCH, .reading = PL_WIDE};
        if (!pl_regex_term(j->speller, &regex, &terms[i], &(pl_status){0})) return false;
    }
    pl_job_spend(j, SEARCH_STEPS);
    bool empty = pl_term_is_empty(j->terms, pl_term_both(j->terms, terms[0], terms[1]));
    if (!pl_terms_check(j->terms, j->st)) pl_job_stop(j);
    return empty;
}

static bool conditions_conflict(pl_schema_job *j, const pl_condition *a, const pl_condition *b) {
    pl_job_spend(j, 1);
    if (bounds_cross(j, a, b) || bounds_cross(j, b, a)) return true;
    if (a->kind != b->kind) return false;
    if (a->kind == PL_IS_INTEGER) return a->negated != b->negated;
    if (a->kind != PL_IS_MULTIPLE && a->kind != PL_HAS_PATTERN) return false;
    if (pl_constants_equal(j, a->value, b->value)) return a->negated != b->negated;
    return a->kind == PL_HAS_PATTERN && !a->negated && !b->negated &&
           patterns_disjoint(j, a->value, b->value);
}

static bool requires_what_differs(pl_schema_job *j, const pl_case *a, const pl_case *b, unsigned levels) {
    pl_job_spend(j, a->property_count / 8);
    for (const pl_property *p = a->properties; p && p < a->properties + a->property_count; p++)
        if (p->required && formulas_disjoint(j, p->value, pl_case_property(j, b, p).value, levels))
            return true;
    return false;
}

static bool cases_disjoint(pl_schema_job *j, const pl_case *a, const pl_case *b, unsigned levels) {
    pl_job_spend(j, 1);
    const json_t *constant = a->constant ? a->constant : b->constant;
    if (constant)
        return pl_case_admits(j, b, constant) == PL_VERDICT_NO ||
               pl_case_admits(j, a, constant) == PL_VERDICT_NO;
    uint32_t min = PL_MAX(a->min, b->min);
    if (min > PL_MIN(pl_case_max(a), pl_case_max(b))) return true;
    for (const pl_condition *x = a->conditions; x; x = x->next)
        for (const pl_condition *y = b->conditions; y; y = y->next)
            if (conditions_conflict(j, x, y)) return true;
    for (size_t i = 0; i < min && i <= PL_MAX(a->prefix_count, b->prefix_count); i++)
        if (formulas_disjoint(j, pl_case_item(a, i), pl_case_item(b, i), levels)) return true;
    return requires_what_differs(j, a, b, levels) || requires_what_differs(j, b, a, levels);
}

/* The ways in which a value of `kept` can break `excluded` */

typedef struct {
    pl_schema_job *job;
    const pl_site *keyword; /* that excludes */
    const pl_case *kept;    /* shrinks as pieces are cut from it, and is NULL when nothing is left */
    const pl_case *excluded;
    pl_case_list *pieces;
    bool only_omit;
} subtraction;

static void add_piece(subtraction *s, const pl_case *piece) {
    if (piece && piece->min <= pl_case_max(piece)) pl_case_list_add(s->job, s->pieces, piece);
}

static void add_sized(subtraction *s, uint32_t min, uint32_t max) {
    pl_case *piece = pl_case_copy(s->job, s->kept);
    if (min > piece->min) piece->min_keyword = s->keyword;
    pl_case_narrow(piece, min, max);
    if (!piece->constant || pl_case_admits(s->job, piece, piece->constant) != PL_VERDICT_NO)
        add_piece(s, piece);
}

static void add_with(subtraction *s, const pl_case *base, pl_condition condition) {
    const json_t *constant = base->constant;
    if (constant && pl_condition_admits(s->job, &condition, constant) == PL_VERDICT_NO) return;
    for (const pl_condition *k = base->conditions; k; k = k->next)
        if (conditions_conflict(s->job, k, &condition)) return;
    pl_case *piece = pl_case_copy(s->job, base);
    pl_case_add(s->job, piece, condition);
    add_piece(s, piece);
}

static void add_obstacle(subtraction *s, const pl_site *keyword) {
    const char *problem =
        "cannot be enforced where a value must break it, as under \"not\", \"if\" or a "
        "\"oneOf\" whose branches overlap; use \"anyOf\", or give each branch its own constant";
    add_with(s, s->kept, (pl_condition){.kind = PL_IS_OBSTACLE, .keyword = keyword, .problem = problem});
}

/* The values of `kept` that are not in `excluded`, or PL_NO_VALUE if there are plainly none. */
static pl_formula *difference(subtraction *s, pl_formula *kept, pl_formula *excluded) {
    pl_schema_job *j = s->job;
    if (excluded && formulas_disjoint(j, kept, excluded, PROOF_LEVELS)) return kept;
    pl_formula *f = pl_formula_both(j, kept, pl_formula_not(j, excluded, s->keyword));
    if (!f || (!f->settled && (f->settling || j->depth > PROBE_DEPTH))) return f;
    const pl_cases *cases = pl_formula_settle(j, f);
    for (size_t type = 0; type < PL_VALUE_TYPES; type++)
        if (cases->of[type].count > 0) return f;
    return PL_NO_VALUE;
}

static void break_items(subtraction *s) {
    pl_schema_job *j = s->job;
    const pl_case *kept = s->kept, *excluded = s->excluded;
    uint32_t listed = PL_MAX(kept->prefix_count, excluded->prefix_count);
    for (uint32_t i = 0; i < listed && i < pl_case_max(kept) && s->pieces->count <= MOST_PIECES; i++) {
        pl_formula *item = difference(s, pl_case_item(kept, i), pl_case_item(excluded, i));
        if (item == PL_NO_VALUE) continue;
        pl_formula **prefix = PL_JOB_NEW(j, pl_formula *, (size_t)i + 1);
        prefix[i] = item;
        add_piece(s, pl_case_both(
                         j, kept,
                         pl_case_copy(j, &(pl_case){.min = i + 1, .prefix = prefix, .prefix_count = i + 1})));
    }
    if (!excluded->rest || listed >= pl_case_max(kept)) return;
    pl_formula *item = difference(s, kept->rest, excluded->rest);
    if (item == PL_NO_VALUE) return;
    pl_condition some = {.kind = PL_HAS_ITEMS,
                         .keyword = s->keyword,
                         .formula = item,
                         .from = listed,
                         .min = 1,
                         .max = PL_UNBOUNDED};
    if (item == kept->rest)
        add_sized(s, listed + 1, PL_UNBOUNDED);
    else
        add_with(s, kept, some);
}

static void break_property(subtraction *s, const pl_property *named) {
    pl_schema_job *j = s->job;
    if (!s->kept || s->pieces->count > MOST_PIECES) return;
    pl_property own = pl_case_property(j, s->kept, named), other = pl_case_property(j, s->excluded, named);
    pl_property broken = {.name = own.name, .hash = own.hash, .required = own.required || !other.required};
    broken.value = difference(s, own.value, other.value);
    if (broken.required && broken.value == PL_NO_VALUE) return;
    add_piece(s, pl_case_with(j, s->kept, &broken, 1));
    /* Later pieces leave this property unbroken. If they do not overlap, they stay few. */
    pl_property unbroken = {.name = own.name, .hash = own.hash, .required = other.required};
    unbroken.value = own.value && broken.value == own.value ? PL_NO_VALUE : other.value;
    s->kept = pl_case_with(j, s->kept, &unbroken, 1);
}

static bool is_same_rule(pl_schema_job *j, const pl_condition *a, const pl_condition *b) {
    pl_job_spend(j, a->pattern_count);
    if (a->kind != b->kind || a->formula != b->formula || a->pattern_count != b->pattern_count) return false;
    for (size_t i = 0; i < a->pattern_count; i++)
        if (a->patterns[i].value != b->patterns[i].value ||
            !pl_slice_equal(a->patterns[i].site->key, b->patterns[i].site->key))
            return false;
    return true;
}

typedef enum {
    NEVER_BREAKS,
    BREAKS_BY_NAME, /* The name alone decides whether a property breaks the rule. */
    BREAKS_BY_VALUE,
} breach;

/* How an unlisted property that `own` allows may break `rule`. */
static breach breach_of(subtraction *s, const pl_condition *own, const pl_condition *rule) {
    breach worst = NEVER_BREAKS;
    if (is_same_rule(s->job, own, rule)) return worst;
    for (size_t x = 0; x <= own->pattern_count; x++)
        for (size_t y = 0; y <= rule->pattern_count; y++) {
            pl_job_spend(s->job, 1);
            pl_formula *allowed = x < own->pattern_count ? own->patterns[x].value : own->formula;
            pl_formula *asked = y < rule->pattern_count ? rule->patterns[y].value : rule->formula;
            pl_formula *breaking = difference(s, allowed, asked);
            if (breaking == PL_NO_VALUE) continue;
            if (breaking != allowed) return BREAKS_BY_VALUE;
            worst = BREAKS_BY_NAME;
        }
    return worst;
}

/* A property that neither case lists breaks the rule. That can be enforced only if its name decides, since a
 * key may come again with another value. */
static void break_rule(subtraction *s, const pl_condition *rule) {
    pl_schema_job *j = s->job;
    breach least = breach_of(s, &(pl_condition){.kind = PL_RULES_UNLISTED}, rule);
    for (const pl_condition *k = s->kept->conditions; k; k = k->next) {
        breach own = k->kind == PL_RULES_UNLISTED ? breach_of(s, k, rule) : least;
        least = PL_MIN(least, own);
    }
    if (least == NEVER_BREAKS) return;
    if (least == BREAKS_BY_VALUE || j->lenient) {
        add_obstacle(s, rule->keyword);
        return;
    }
    pl_property *names = PL_JOB_NEW(j, pl_property, s->excluded->property_count);
    for (size_t i = 0; i < s->excluded->property_count; i++)
        names[i] = pl_property_named(j, s->excluded->properties[i].name);
    const pl_case *listing = pl_case_with(j, s->kept, names, s->excluded->property_count);
    if (listing)
        add_with(s, listing, (pl_condition){.kind = PL_HAS_UNLISTED, .keyword = s->keyword, .broken = rule});
}

/* A condition that the two cases both have cannot be broken. */
static bool is_shared(const subtraction *s, const pl_condition *k) {
    for (const pl_condition *own = s->kept->conditions; own; own = own->next) {
        pl_job_spend(s->job, 1);
        if (own->kind == k->kind && own->formula == k->formula &&
            (!k->value || json_equal(own->value, k->value)))
            return true;
    }
    return false;
}

static void break_condition(subtraction *s, const pl_condition *k) {
    pl_condition broken = *k;
    switch (k->kind) {
    case PL_IS_DISPUTED:
    case PL_HAS_UNLISTED: break;
    case PL_IS_OBSTACLE: add_with(s, s->kept, broken); break;
    case PL_RULES_UNLISTED: break_rule(s, k); break;
    case PL_HAS_FORMAT:
        if (is_shared(s, k)) break;
        if (!s->kept->constant || pl_condition_admits(s->job, k, s->kept->constant) != PL_VERDICT_YES)
            add_obstacle(s, k->keyword);
        break;
    case PL_HAS_UNIQUE_ITEMS:
        if (pl_case_max(s->kept) > 1 && !is_shared(s, k)) add_obstacle(s, k->keyword);
        break;
    case PL_HAS_NAMES:
        if (!is_shared(s, k)) add_obstacle(s, k->keyword);
        break;
    case PL_HAS_ITEMS:
        broken.min = 0;
        broken.max = k->min - 1;
        if (k->min > 0) add_with(s, s->kept, broken);
        broken.min = k->max + 1;
        broken.max = PL_UNBOUNDED;
        if (k->max != PL_UNBOUNDED) add_with(s, s->kept, broken);
        break;
    case PL_IS_EQUAL:
    case PL_IS_INTEGER:
    case PL_IS_AT_LEAST:
    case PL_IS_AT_MOST:
    case PL_IS_MULTIPLE:
    case PL_HAS_PATTERN:
        broken.negated = !k->negated;
        add_with(s, s->kept, broken);
        break;
    }
}

static void settle_case(pl_schema_job *j, const pl_case *c, pl_case_list *out);

/* Goes over the cases that a case excludes. */
typedef struct {
    const pl_exclusion *exclusion;
    size_t next;
    const pl_case *excluded;
} exclusion_walk;

static bool next_excluded(pl_schema_job *j, exclusion_walk *w, bool with_waived) {
    for (; w->exclusion; w->exclusion = w->exclusion->next, w->next = 0) {
        pl_job_spend(j, 1);
        if (w->next == w->exclusion->spared_start) w->next = w->exclusion->spared_end;
        if (w->next < w->exclusion->cases.count && (with_waived || !w->exclusion->waived)) {
            w->excluded = w->exclusion->cases.items[w->next++];
            return true;
        }
    }
    return false;
}

/* Leaves out a property that only the excluded case lists and that it requires, if there is one. */
static bool omit_foreign_property(subtraction *s) {
    for (size_t i = 0; i < s->excluded->property_count; i++) {
        const pl_property *p = &s->excluded->properties[i];
        if (!p->required || pl_case_listed(s->job, s->kept, p)) continue;
        pl_property absent = {.name = p->name, .hash = p->hash, .value = PL_NO_VALUE};
        add_piece(s, pl_case_with(s->job, s->kept, &absent, 1));
        return true;
    }
    return false;
}

static void subtract(subtraction *s) {
    pl_schema_job *j = s->job;
    const pl_case *kept = s->kept, *excluded = s->excluded;
    if (cases_disjoint(j, kept, excluded, PROOF_LEVELS)) {
        add_piece(s, kept);
        return;
    }
    if (s->only_omit && omit_foreign_property(s)) return;
    if (excluded->constant && !kept->constant) {
        pl_case *piece = pl_case_copy(j, kept);
        pl_case_add(
            j, piece,
            (pl_condition){
                .kind = PL_IS_EQUAL, .negated = true, .keyword = s->keyword, .value = excluded->constant});
        add_piece(s, piece);
        /* What is left to subtract from is that one value. */
        piece = pl_case_copy(j, kept);
        piece->constant = excluded->constant;
        s->kept = kept = piece;
    }
    if (excluded->min > kept->min) add_sized(s, 0, excluded->min - 1);
    if (pl_case_max(excluded) < pl_case_max(kept)) add_sized(s, pl_case_max(excluded) + 1, PL_UNBOUNDED);
    break_items(s);
    for (size_t i = 0; i < kept->property_count; i++) break_property(s, &kept->properties[i]);
    for (size_t i = 0; i < excluded->property_count; i++)
        if (!pl_case_listed(j, kept, &excluded->properties[i])) break_property(s, &excluded->properties[i]);
    for (const pl_condition *k = excluded->conditions; k && s->kept; k = k->next) break_condition(s, k);
    /* A value also escapes the case by being in one that it excludes in turn. */
    exclusion_walk w = {.exclusion = excluded->exclusions};
    while (s->kept && s->pieces->count <= MOST_PIECES && next_excluded(j, &w, true))
        if (!cases_disjoint(j, s->kept, w.excluded, PROOF_LEVELS))
            settle_case(j, pl_case_both(j, s->kept, w.excluded), s->pieces);
}

/* Settling */

static bool has_obstacle(pl_schema_job *j, pl_case_list list) {
    for (size_t i = 0; i < list.count; i++)
        if (pl_case_find(j, list.items[i], PL_IS_OBSTACLE)) return true;
    return false;
}

/* Returns the keyword that makes too many pieces, or NULL. */
static const pl_site *cut_up(pl_schema_job *j, const pl_case *c, bool only_omit, pl_case_list *pieces) {
    pl_case *whole = pl_case_copy(j, c);
    whole->exclusions = NULL;
    *pieces = pl_case_list_of(j, whole);
    for (exclusion_walk w = {.exclusion = c->exclusions}; next_excluded(j, &w, false);) {
        if (cases_disjoint(j, whole, w.excluded, PROOF_LEVELS)) continue;
        pl_case_list before = *pieces;
        *pieces = (pl_case_list){0};
        for (size_t i = 0; i < before.count; i++) {
            subtract(&(subtraction){.job = j,
                                    .keyword = w.exclusion->keyword,
                                    .kept = before.items[i],
                                    .excluded = w.excluded,
                                    .pieces = pieces,
                                    .only_omit = only_omit});
            if (pieces->count > MOST_PIECES) return w.exclusion->keyword;
        }
    }
    return NULL;
}

static void settle_case(pl_schema_job *j, const pl_case *c, pl_case_list *out) {
    if (!c || pl_case_find(j, c, PL_IS_DISPUTED)) return;
    if (c->constant && pl_case_admits(j, c, c->constant) == PL_VERDICT_NO) return;
    if (!c->exclusions) {
        pl_case_list_add(j, out, c);
        return;
    }
    pl_job_enter(j);
    pl_case_list pieces;
    const pl_site *too_many = cut_up(j, c, false, &pieces);
    /* Open objects overlap in many ways. It is enough that one lacks the properties that mark the others. */
    if (!j->lenient && (too_many || has_obstacle(j, pieces))) too_many = cut_up(j, c, true, &pieces);
    if (too_many) {
        pl_case *whole = pl_case_copy(j, c);
        whole->exclusions = NULL;
        pl_case_add_obstacle(j, whole, too_many,
                             "cannot be enforced, since its alternatives overlap in too many ways; use "
                             "\"anyOf\", or give each branch its own constant");
        pieces = pl_case_list_of(j, whole);
    }
    for (size_t i = 0; i < pieces.count; i++) pl_case_list_add(j, out, pieces.items[i]);
    pl_job_leave(j);
}

const pl_cases *pl_formula_settle(pl_schema_job *j, pl_formula *f) {
    if (!f) return &pl_all_cases;
    if (f->settled) return f->settled;
    f->settling = true;
    const pl_cases *expanded = pl_formula_expand(j, f);
    pl_cases *settled = PL_JOB_NEW(j, pl_cases, 1);
    for (size_t type = 0; type < PL_VALUE_TYPES; type++)
        for (size_t i = 0; i < expanded->of[type].count; i++)
            settle_case(j, expanded->of[type].items[i], &settled->of[type]);
    return f->settled = settled;
}
