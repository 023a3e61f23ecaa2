/* algebra.h: what a schema means, in a form that can be intersected and negated exactly.
 *
 * A *formula* stands for a set of JSON values, and is lazy, which is how recursion ends. Expanding one gives,
 * for each type, a union of *cases*. A case constrains one level of a value, and leaves its items and
 * properties to further formulas. Expansion loses nothing: what is to be negated waits in a case as an
 * *exclusion*, and what cannot be enforced as an *obstacle*. subtract.h then works the exclusions into the
 * cases, and an obstacle is refused or ignored only when a term is made. So ignoring one always relaxes the
 * schema, under any number of negations, and one that no value can reach does no harm.
 *
 * Nothing here changes once it is made, apart from the caches in a formula. */
#pragma once

#include "coordinator/grammar/schema/outline.h"
#include "coordinator/grammar/schema/site.h"

/* A NULL formula allows every value, so that a zeroed case allows every value of its type. */
typedef struct pl_formula pl_formula;
extern pl_formula pl_no_value;
#define PL_NO_VALUE (&pl_no_value)

typedef struct {
    const pl_site *site; /* Its key is the pattern. */
    pl_formula *value;
} pl_pattern_property;

typedef enum {
    PL_IS_OBSTACLE, /* `problem` ends a sentence about the keyword */
    PL_IS_DISPUTED, /* Only some validators allow the case, so neither it nor its negation is written. */
    PL_IS_EQUAL,    /* to `value`; only ever negated */
    PL_IS_INTEGER,
    PL_IS_AT_LEAST, /* `value`; negated, it is below */
    PL_IS_AT_MOST,  /* `value`; negated, it is above */
    PL_IS_MULTIPLE, /* of `value` */
    PL_HAS_PATTERN, /* `value` */
    PL_HAS_FORMAT,  /* `value` */
    PL_HAS_UNIQUE_ITEMS,
    PL_HAS_ITEMS,      /* From index `from` on, between `min` and `max` of them meet `formula`. */
    PL_HAS_NAMES,      /* that all meet `formula` */
    PL_HAS_UNLISTED,   /* at least one property that the case does not list, and that breaks `broken` */
    PL_RULES_UNLISTED, /* Each of those meets the `patterns` that its name has, or else `formula`. */
} pl_condition_kind;

typedef struct pl_condition pl_condition;
struct pl_condition {
    const pl_condition *next;
    pl_condition_kind kind;
    bool negated;
    const pl_site *keyword;
    const char *problem;
    const json_t *value;
    pl_formula *formula;
    uint32_t from, min, max;
    const pl_pattern_property *patterns; /* [pattern_count] */
    size_t pattern_count;
    const pl_condition *broken;
};

typedef struct {
    pl_slice name;
    uint32_t hash;
    bool required;
    bool placed; /* "properties" has given it its place in the order. Those that are not placed come last. */
    bool evaluated;    /* as "unevaluatedProperties" means it */
    pl_formula *value; /* all that the case asks of it: the rules for unlisted properties do not apply */
} pl_property;

typedef struct pl_case pl_case;
typedef struct {
    const pl_case **items; /* [count] */
    size_t count;
} pl_case_list;

/* The value is in none of the cases, apart from those in [spared_start, spared_end). */
typedef struct pl_exclusion pl_exclusion;
struct pl_exclusion {
    const pl_exclusion *next;
    const pl_site *keyword;
    pl_case_list cases;
    size_t spared_start, spared_end;
    bool waived; /* It counts only where that relaxes the schema, which is under a negation. */
};

struct pl_case {
    const json_t *constant;     /* of a type that holds no other values, or NULL */
    uint32_t min, size_limit;   /* of characters, items or properties; see pl_case_max */
    const pl_site *min_keyword; /* for a message */
    const pl_condition *conditions;
    const pl_exclusion *exclusions;
    const pl_property *properties; /* [property_count] */
    pl_formula *const *prefix;     /* [prefix_count] */
    pl_formula *rest;              /* the items after the prefix */
    uint32_t property_count, prefix_count;
    bool all_evaluated; /* If not, the items in the prefix are. */
};
extern const pl_case pl_free_case;

/* The limit is stored as one more than the most, so that zero is none. */
static inline uint32_t pl_case_max(const pl_case *c) {
    return c->size_limit - 1;
}

static inline void pl_case_narrow(pl_case *c, uint32_t min, uint32_t max) {
    c->min = PL_MAX(c->min, min);
    c->size_limit = PL_MIN(pl_case_max(c), max) + 1;
}

static inline pl_formula *pl_case_item(const pl_case *c, size_t index) {
    return index < c->prefix_count ? c->prefix[index] : c->rest;
}

typedef struct {
    pl_case_list of[PL_VALUE_TYPES];
    bool overlapping[PL_VALUE_TYPES]; /* A value may be in two cases, which together say what is evaluated. */
} pl_cases;
extern const pl_cases pl_all_cases;

typedef enum {
    PL_FORMULA_CASES, /* It was made expanded. */
    PL_FORMULA_SITE,  /* a schema or a constant */
    PL_FORMULA_NOT,
    PL_FORMULA_ALL_OF,
    PL_FORMULA_ANY_OF,
} pl_formula_kind;

struct pl_formula {
    pl_formula_kind kind;
    const pl_site *site; /* of the schema or the constant, or of the keyword that negates */
    pl_cases (*read)(pl_schema_job *j, const pl_site *site); /* expands a schema or a constant */
    pl_formula **parts;                                      /* [part_count] */
    size_t part_count;
    bool is_tag; /* It has only "type", "const" and "enum", so expanding it expands nothing else. */

    pl_formula *negation;
    const pl_cases *expanded;
    const pl_cases *settled; /* by subtract.h */
    bool expanding, settling;
};

/* Formulas. Equal ones are made once. The order of parts is kept, since that of properties follows it. */
pl_formula *pl_formula_both(pl_schema_job *j, pl_formula *a, pl_formula *b);
pl_formula *pl_formula_either(pl_schema_job *j, pl_formula *a, pl_formula *b);
pl_formula *pl_formula_not(pl_schema_job *j, pl_formula *f, const pl_site *keyword);
const pl_cases *pl_formula_expand(pl_schema_job *j, pl_formula *f);

/* Unions of cases */
void pl_case_list_add(pl_schema_job *j, pl_case_list *list, const pl_case *c); /* NULL adds nothing */
pl_case_list pl_case_list_of(pl_schema_job *j, const pl_case *c);
pl_case_list pl_case_list_both(pl_schema_job *j, pl_case_list a, pl_case_list b);
pl_cases pl_cases_both(pl_schema_job *j, const pl_cases *a, const pl_cases *b);
void pl_cases_add(pl_schema_job *j, pl_cases *sum, const pl_cases *more); /* `sum` starts zeroed */
pl_cases pl_cases_not(pl_schema_job *j, const pl_cases *cases, const pl_site *keyword);
pl_cases pl_cases_obstacle(pl_schema_job *j, const pl_site *keyword, const char *problem);

/* Cases. NULL stands for one that plainly allows nothing. */
pl_case *pl_case_copy(pl_schema_job *j, const pl_case *c);
const pl_case *pl_case_both(pl_schema_job *j, const pl_case *a, const pl_case *b);
void pl_case_add(pl_schema_job *j, pl_case *c, pl_condition condition);
void pl_case_add_obstacle(pl_schema_job *j, pl_case *c, const pl_site *keyword, const char *problem);
const pl_condition *pl_case_find(pl_schema_job *j, const pl_case *c, pl_condition_kind kind);
bool pl_case_allows_empty(pl_schema_job *j, const pl_case *c); /* the array or object with nothing in it */

/* Properties */
pl_property pl_property_named(pl_schema_job *j, pl_slice name);
const pl_property *pl_case_listed(pl_schema_job *j, const pl_case *c, const pl_property *named); /* or NULL */
/* What the case asks of the property of that name, whether it lists it or not. */
pl_property pl_case_property(pl_schema_job *j, const pl_case *c, const pl_property *named);
/* The case, with what is asked of these properties added to it. */
const pl_case *pl_case_with(pl_schema_job *j, const pl_case *c, const pl_property *properties, size_t count);
/* What a condition of the kind PL_RULES_UNLISTED asks of the property of that name. */
pl_formula *pl_rule_for_name(pl_schema_job *j, const pl_condition *rule, pl_slice name);
bool pl_rule_closes(const pl_condition *rule); /* It allows no property at all. */
