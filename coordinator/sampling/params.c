/* params.c: sets, checks and describes the fields of pl_sampling_params, by their rows in the table. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "common/base/size.h"
#include "coordinator/sampling/table.h"

const pl_sampling_option *pl_sampling_find(const char *name) {
    PL_EACH_SAMPLING_OPTION(o) {
        if (strcmp(o->name, name) == 0) return o;
    }
    return NULL;
}

/* Setting */

void *pl_sampling_field(pl_sampling_params *p, const pl_sampling_option *o) {
    return (char *)p + o->offset;
}

static void *given_field(pl_sampling_params *p, const pl_sampling_option *o, pl_sampling_kind kind) {
    PL_ASSERT(o->kind == kind);
    if (o->has_offset) *(bool *)((char *)p + o->has_offset) = true;
    return pl_sampling_field(p, o);
}

void pl_sampling_set_flag(pl_sampling_params *p, const pl_sampling_option *o, bool value) {
    *(bool *)given_field(p, o, PL_SAMPLING_FLAG) = value;
}

void pl_sampling_set_integer(pl_sampling_params *p, const pl_sampling_option *o, int64_t value) {
    *(int64_t *)given_field(p, o, PL_SAMPLING_INTEGER) = value;
}

void pl_sampling_set_real(pl_sampling_params *p, const pl_sampling_option *o, double value) {
    *(double *)given_field(p, o, PL_SAMPLING_REAL) = value;
}

bool pl_sampling_set_word(pl_sampling_params *p, const pl_sampling_option *o, pl_slice word, pl_status *st) {
    for (unsigned i = 0; i < PL_COUNT(o->words); i++) {
        if (!pl_slice_is(word, o->words[i])) continue;
        *(unsigned *)given_field(p, o, PL_SAMPLING_WORD) = i;
        return true;
    }
    return pl_fail(st, PL_INVALID, "%s must be %s", o->name, pl_sampling_range_text(o).text);
}

void pl_sampling_set_default(pl_sampling_params *p, const pl_sampling_option *o, double value) {
    void *field = pl_sampling_field(p, o);
    int64_t count = (int64_t)fmin(value, INT32_MAX); /* No vocabulary or context is larger. */
    if (field == &p->max_tokens) {
        p->default_max_tokens = (uint32_t)count;
        return;
    }
    switch (o->kind) {
    case PL_SAMPLING_FLAG: *(bool *)field = value != 0; break;
    case PL_SAMPLING_INTEGER: *(int64_t *)field = count; break;
    case PL_SAMPLING_REAL: *(double *)field = value; break;
    case PL_SAMPLING_WORD: *(unsigned *)field = (unsigned)count; break;
    default: PL_ASSERT(value == 0); /* Texts and lists start empty. */
    }
}

pl_sampling_params pl_sampling_params_default(void) {
    pl_sampling_params p = {0};
    PL_EACH_SAMPLING_OPTION(o) pl_sampling_set_default(&p, o, o->default_value);
    return p;
}

/* Describing */

static pl_sampling_phrase number_range_text(const pl_sampling_option *o) {
    pl_sampling_phrase range = {""};
    if (isfinite(o->high)) {
        snprintf(range.text, sizeof range.text, o->excludes_low ? "above %g and at most %g" : "from %g to %g",
                 o->low, o->high);
    } else if (isfinite(o->low)) {
        snprintf(range.text, sizeof range.text, o->excludes_low ? "above %g" : "%g or more", o->low);
    }
    return range;
}

pl_sampling_phrase pl_sampling_range_text(const pl_sampling_option *o) {
    pl_sampling_phrase range = {""};
    char *text = range.text;
    switch (o->kind) {
    case PL_SAMPLING_FLAG:
    case PL_SAMPLING_TEXT: break;
    case PL_SAMPLING_INTEGER:
    case PL_SAMPLING_REAL: return number_range_text(o);
    case PL_SAMPLING_WORD: snprintf(text, sizeof range.text, "%s or %s", o->words[0], o->words[1]); break;
    case PL_SAMPLING_STRINGS:
        snprintf(text, sizeof range.text, "up to %zu strings of %g to %g bytes", o->max_items, o->low,
                 o->high);
        break;
    case PL_SAMPLING_TOKENS: snprintf(text, sizeof range.text, "up to %zu token ids", o->max_items); break;
    case PL_SAMPLING_BIASES:
        snprintf(text, sizeof range.text, "up to %zu entries, from %g to %g", o->max_items, o->low, o->high);
        break;
    }
    return range;
}

pl_sampling_phrase pl_sampling_default_text(const pl_sampling_option *o) {
    pl_sampling_phrase phrase;
    const char *words = "none";
    if (o->default_text) {
        words = o->default_text;
    } else if (o->kind == PL_SAMPLING_FLAG) {
        words = o->default_value != 0 ? "true" : "false";
    } else if (o->kind == PL_SAMPLING_WORD) {
        words = o->words[(size_t)o->default_value];
    } else if (o->kind == PL_SAMPLING_INTEGER || o->kind == PL_SAMPLING_REAL) {
        snprintf(phrase.text, sizeof phrase.text, "%g", o->default_value);
        return phrase;
    }
    snprintf(phrase.text, sizeof phrase.text, "%s", words);
    return phrase;
}

/* Checking */

/* NaN fails every comparison, and so is out of range. */
bool pl_sampling_in_range(const pl_sampling_option *o, double value) {
    return (o->excludes_low ? value > o->low : value >= o->low) && value <= o->high;
}

static bool is_allowed(const pl_sampling_option *o, double value) {
    return value == o->default_value || pl_sampling_in_range(o, value);
}

static bool check_count(const pl_sampling_option *o, size_t count, pl_status *st) {
    return count <= o->max_items || pl_fail(st, PL_INVALID, "%s has %zu entries, but may have at most %zu",
                                            o->name, count, o->max_items);
}

static bool check_strings(const pl_sampling_option *o, const pl_sampling_strings *list, pl_status *st) {
    if (!check_count(o, list->count, st)) return false;
    for (size_t i = 0; i < list->count; i++)
        if (!pl_sampling_in_range(o, (double)list->items[i].size))
            return pl_fail(st, PL_INVALID, "a %s string has %zu bytes, but must have %s", o->name,
                           list->items[i].size, number_range_text(o).text);
    return true;
}

static bool check_biases(const pl_sampling_option *o, const pl_sampling_biases *list, pl_status *st) {
    if (!check_count(o, list->count, st)) return false;
    for (size_t i = 0; i < list->count; i++) {
        const pl_bias *bias = &list->items[i];
        if (!pl_sampling_in_range(o, bias->value))
            return pl_fail(st, PL_INVALID, "a value of %s is %g, but must be %s", o->name,
                           (double)bias->value, number_range_text(o).text);
        for (const pl_bias *earlier = list->items; earlier < bias; earlier++)
            if (earlier->token == bias->token)
                return pl_fail(st, PL_INVALID, "%s names token %d twice; give it one value", o->name,
                               bias->token);
    }
    return true;
}

static bool check_option(const pl_sampling_params *p, const pl_sampling_option *o, pl_status *st) {
    const void *field = (const char *)p + o->offset;
    if (o->has_offset && !*(const bool *)((const char *)p + o->has_offset)) return true;
    switch (o->kind) {
    case PL_SAMPLING_INTEGER:
        return is_allowed(o, (double)*(const int64_t *)field) ||
               pl_fail(st, PL_INVALID, "%s is %" PRId64 ", but must be %s", o->name, *(const int64_t *)field,
                       number_range_text(o).text);
    case PL_SAMPLING_REAL:
        return is_allowed(o, *(const double *)field) ||
               pl_fail(st, PL_INVALID, "%s is %g, but must be %s", o->name, *(const double *)field,
                       number_range_text(o).text);
    case PL_SAMPLING_STRINGS: return check_strings(o, field, st);
    case PL_SAMPLING_TOKENS: return check_count(o, ((const pl_sampling_tokens *)field)->count, st);
    case PL_SAMPLING_BIASES: return check_biases(o, field, st);
    default: return true;
    }
}

bool pl_sampling_check(const pl_sampling_params *p, pl_status *st) {
    PL_EACH_SAMPLING_OPTION(o) {
        if (!check_option(p, o, st)) return false;
    }
    if (p->has_max_tokens && p->min_tokens > p->max_tokens)
        return pl_fail(st, PL_INVALID, "min_tokens is %" PRId64 ", but must be at most max_tokens, %" PRId64,
                       p->min_tokens, p->max_tokens);
    if (p->best_of != 0 && p->best_of < p->n)
        return pl_fail(st, PL_INVALID, "best_of is %" PRId64 ", but must be from %" PRId64 " to %d",
                       p->best_of, p->n, PL_MAX_CHOICES);
    return true;
}
