#include "coordinator/grammar/schema/constants.h"
#include "coordinator/grammar/schema/emitter.h"
#include "coordinator/grammar/schema/subtract.h"

enum {
    MOST_COUNTED = 3,    /* conditions of the kind PL_HAS_ITEMS on one array */
    MOST_POSITIONS = 64, /* that are told apart while counting */
    MOST_TALLIES = 64,   /* combinations of counts */
    MOST_UNIQUE_VALUES = 256,
};

/* At least one item, whatever the case's minimum. */
static pl_term plain_items(pl_emitter *e, const pl_case *c, const pl_draft_place *place) {
    pl_terms *t = e->t;
    uint32_t max = pl_case_max(c), listed = PL_MIN(PL_MAX(c->prefix_count, 1U), max);
    if (max == 0) return PL_NOTHING;
    pl_term tail = PL_EMPTY_TEXT;
    if (max > listed)
        tail = pl_term_repeat(t, PL_SEQUENCE(t, e->separator, pl_emit_item(e, c->rest, place)),
                              c->min - PL_MIN(c->min, listed), max == PL_UNBOUNDED ? max : max - listed);
    for (uint32_t i = listed; i-- > 0;) {
        pl_job_spend(e->job, 10);
        tail = PL_SEQUENCE(t, i > 0 ? e->separator : PL_EMPTY_TEXT,
                           pl_emit_item(e, pl_case_item(c, i), place), tail);
        if (i > 0 && i >= c->min) tail = pl_term_optional(t, tail);
    }
    return tail;
}

/* "uniqueItems" */

/* Adds a case for each value of `c` that is not yet in the list. False if they cannot be listed. */
static bool list_values(pl_schema_job *j, const pl_case *c, pl_value_type type, pl_case_list *values) {
    const json_t *constants[2] = {c->constant};
    if (!c->constant && type == PL_VALUE_NULL) constants[0] = json_null();
    if (!c->constant && type == PL_VALUE_BOOLEAN) constants[0] = json_true(), constants[1] = json_false();
    for (size_t i = 0; i < 2 && constants[i]; i++) {
        pl_case *value = pl_case_copy(j, c);
        value->constant = constants[i];
        pl_case_list_add(j, values, value);
    }
    return constants[0] && values->count <= MOST_UNIQUE_VALUES;
}

/* Items from a list of constants are like optional properties that come in any order. */
static bool unique_items(pl_emitter *e, const pl_case *c, const pl_draft_place *place, pl_term *term) {
    pl_schema_job *j = e->job;
    if (c->prefix_count > 0 || pl_case_find(e->job, c, PL_HAS_ITEMS)) return false;
    const pl_cases *cases = pl_formula_settle(j, c->rest);
    pl_term_list items = {0};
    for (pl_value_type type = 0; type < PL_VALUE_TYPES; type++) {
        pl_case_list values = {0};
        for (size_t i = 0; i < cases->of[type].count; i++)
            if (!list_values(j, cases->of[type].items[i], type, &values)) return false;
        /* Cases of equal values, such as 1 and 1.0, make one item. */
        for (size_t i = 0; i < values.count; i++) {
            if (!values.items[i]) continue;
            pl_cases *equal = PL_JOB_NEW(j, pl_cases, 1);
            const json_t *constant = values.items[i]->constant;
            for (size_t n = i; n < values.count; n++) {
                if (!values.items[n] || !pl_constants_equal(j, values.items[n]->constant, constant)) continue;
                pl_case_list_add(j, &equal->of[type], values.items[n]);
                values.items[n] = NULL;
            }
            pl_formula *item = PL_JOB_NEW(j, pl_formula, 1);
            item->expanded = item->settled = equal;
            pl_term_list_add(e, &items, pl_emit_item(e, item, place));
        }
    }
    *term = pl_term_members(e->t, &(pl_members){.listed = items.items,
                                                .required = PL_JOB_NEW(j, bool, items.count),
                                                .count = items.count,
                                                .separator = e->separator,
                                                .min = PL_MAX(c->min, 1U),
                                                .max = pl_case_max(c),
                                                .any_order = true});
    return true;
}

/* "contains": an automaton whose state is a position and a tally. A tally has one digit for each condition,
 * which counts up to its maximum, or if it has none, stays at its minimum. */
typedef struct {
    pl_emitter *e;
    const pl_case *array;
    const pl_draft_place *place;
    const pl_condition *conditions[MOST_COUNTED];
    uint32_t bases[MOST_COUNTED];
    size_t count;
    uint32_t tallies,
        last_position; /* If the array has no maximum, the last position stands for all later. */
} counter;

static bool is_complete(const counter *k, uint32_t tally) {
    for (size_t i = 0; i < k->count; tally /= k->bases[i++])
        if (tally % k->bases[i] < k->conditions[i]->min) return false;
    return true;
}

/* An item that is counted for just the conditions in the bit set `counted`, which it adds to the tally. */
static pl_term counted_item(const counter *k, uint32_t position, unsigned counted, uint32_t *tally) {
    pl_schema_job *j = k->e->job;
    pl_formula *item = pl_case_item(k->array, position);
    uint32_t unit = 1;
    for (size_t i = 0; i < k->count; unit *= k->bases[i++]) {
        const pl_condition *condition = k->conditions[i];
        if (counted >> i & 1) {
            if (position < condition->from || *tally / unit % k->bases[i] == k->bases[i] - 1)
                return PL_NOTHING;
            item = pl_formula_both(j, item, condition->formula);
            *tally += unit;
        } else if (position >= condition->from && condition->max != PL_UNBOUNDED) {
            item = pl_formula_both(j, item, pl_formula_not(j, condition->formula, condition->keyword));
        }
    }
    return PL_SEQUENCE(k->e->t, position > 0 ? k->e->separator : PL_EMPTY_TEXT,
                       pl_emit_item(k->e, item, k->place));
}

static pl_term run_counter(const counter *k) {
    pl_terms *t = k->e->t;
    pl_term rests[MOST_TALLIES] = {0}; /* what may follow each tally, at the next position */
    for (uint32_t position = k->last_position + 1; position-- > 0;) {
        bool last = position == k->last_position, loops = last && pl_case_max(k->array) == PL_UNBOUNDED;
        pl_term here[MOST_TALLIES] = {0};
        for (uint32_t tally = k->tallies; tally-- > 0;) {
            pl_term_list ways = {0};
            pl_term staying = PL_NOTHING;
            if (position >= PL_MAX(k->array->min, 1U) && is_complete(k, tally))
                pl_term_list_add(k->e, &ways, PL_EMPTY_TEXT);
            for (unsigned counted = 0; (loops || !last) && counted < 1U << k->count; counted++) {
                uint32_t next = tally;
                pl_term item = counted_item(k, position, counted, &next);
                if (loops && counted == 0)
                    staying = item;
                else
                    pl_term_list_add(k->e, &ways, PL_SEQUENCE(t, item, loops ? here[next] : rests[next]));
            }
            here[tally] = PL_SEQUENCE(t, pl_term_repeat(t, staying, 0, PL_UNBOUNDED),
                                      pl_term_any_of(t, ways.items, ways.count));
        }
        memcpy(rests, here, sizeof rests);
    }
    return rests[0];
}

static pl_contents counted_items(pl_emitter *e, const pl_case *c, const pl_draft_place *place) {
    counter k = {.e = e, .array = c, .place = place, .tallies = 1};
    k.last_position = PL_MAX(PL_MAX(c->prefix_count, c->min), 1U);
    if (pl_case_max(c) != PL_UNBOUNDED) k.last_position = pl_case_max(c);
    for (const pl_condition *condition = c->conditions; condition; condition = condition->next) {
        if (condition->kind != PL_HAS_ITEMS || (condition->min == 0 && condition->max == PL_UNBOUNDED))
            continue;
        uint32_t base = (condition->max == PL_UNBOUNDED ? condition->min : condition->max) + 1;
        uint32_t last_position = k.last_position;
        if (pl_case_max(c) == PL_UNBOUNDED) last_position = PL_MAX(last_position, condition->from);
        if (k.count == MOST_COUNTED || base > MOST_TALLIES / k.tallies || last_position > MOST_POSITIONS) {
            pl_emit_obstacle(e, condition->keyword,
                             "cannot be enforced, since there is too much to count; use smaller bounds");
            continue;
        }
        k.last_position = last_position;
        k.tallies *= base;
        k.bases[k.count] = base;
        k.conditions[k.count++] = condition;
    }
    return (pl_contents){.filled = k.count > 0 ? run_counter(&k) : plain_items(e, c, place),
                         .may_be_empty = c->min == 0 && is_complete(&k, 0)};
}

pl_contents pl_emit_items(pl_emitter *e, const pl_case *c, const pl_draft_place *place) {
    const pl_condition *unique = pl_case_find(e->job, c, PL_HAS_UNIQUE_ITEMS);
    if (unique && pl_case_max(c) > 1) {
        pl_contents contents = {.may_be_empty = c->min == 0};
        if (unique_items(e, c, place, &contents.filled)) return contents;
        pl_emit_obstacle(e, unique->keyword,
                         "can be enforced only where the items come from an \"enum\" of up to 256 strings or "
                         "numbers; remove it, and drop repeated items from the answer");
    }
    return counted_items(e, c, place);
}
