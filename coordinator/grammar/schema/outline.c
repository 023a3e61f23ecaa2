#include "coordinator/grammar/schema/outline.h"

#include <ctype.h>
#include <stdlib.h>

#include "coordinator/grammar/schema/places.h"

/* Drafting */

static pl_draft_place *start_place(pl_schema_job *j, pl_draft_outline *draft, pl_draft_place *place,
                                   pl_formula *f) {
    const pl_cases *cases = pl_formula_expand(j, f);
    *place = (pl_draft_place){.formula = f, .number = (pl_place)draft->count};
    for (unsigned type = 0; type < PL_VALUE_TYPES; type++)
        place->types |= (cases->of[type].count > 0U) << type;
    PL_JOB_PUSH(j, draft->places, draft->count, place);
    return place;
}

static const pl_draft_place *place_of(pl_schema_job *j, pl_draft_outline *draft, pl_formula *f) {
    pl_draft_place *place = pl_job_note(j, PL_NOTE_PLACE, &f, sizeof(pl_formula *), sizeof *place);
    return place->number ? place : start_place(j, draft, place, f);
}

static pl_formula *any_unlisted(pl_schema_job *j, const pl_case *c) {
    pl_formula *all = NULL;
    for (const pl_condition *k = c->conditions; k; k = k->next) {
        if (k->kind != PL_RULES_UNLISTED) continue;
        pl_formula *any = k->formula;
        for (size_t i = 0; i < k->pattern_count; i++) any = pl_formula_either(j, any, k->patterns[i].value);
        if (!all || any == PL_NO_VALUE) all = any;
    }
    return all;
}

static void fill_place(pl_schema_job *j, pl_draft_outline *draft, pl_draft_place *place) {
    const pl_cases *cases = pl_formula_expand(j, place->formula);
    pl_case_list arrays = cases->of[PL_VALUE_ARRAY], objects = cases->of[PL_VALUE_OBJECT];
    pl_formula *item = PL_NO_VALUE, *unlisted = PL_NO_VALUE;
    for (size_t i = 0; i < arrays.count; i++)
        for (size_t n = 0; n <= arrays.items[i]->prefix_count && n < pl_case_max(arrays.items[i]); n++)
            item = pl_formula_either(j, item, pl_case_item(arrays.items[i], n));
    pl_property *names = NULL;
    for (size_t i = 0; i < objects.count; i++) {
        const pl_case *c = objects.items[i];
        unlisted = pl_formula_either(j, unlisted, any_unlisted(j, c));
        for (size_t n = 0; n < c->property_count; n++) {
            if (pl_case_listed(j, &place->names, &c->properties[n])) continue;
            PL_JOB_PUSH(j, names, place->names.property_count, pl_property_named(j, c->properties[n].name));
            place->names.properties = names;
        }
    }
    place->listed = PL_JOB_NEW(j, const pl_draft_place *, place->names.property_count);
    for (size_t n = 0; n < place->names.property_count; n++) {
        pl_formula *value = PL_NO_VALUE;
        for (size_t i = 0; i < objects.count; i++)
            value = pl_formula_either(j, value, pl_case_property(j, objects.items[i], &names[n]).value);
        place->listed[n] = place_of(j, draft, value);
    }
    place->item = place_of(j, draft, item);
    place->unlisted = place_of(j, draft, unlisted);
}

pl_draft_outline pl_outline_draft(pl_schema_job *j, pl_formula *root, unsigned root_types, bool nested) {
    pl_draft_outline draft = {.nested = nested};
    start_place(j, &draft, PL_JOB_NEW(j, pl_draft_place, 1), root)->types &= root_types;
    const pl_draft_place *anything = place_of(j, &draft, NULL);
    for (size_t i = 0; i < draft.count; i++) {
        pl_draft_place *place = draft.places[i];
        if (nested || i == PL_OUTERMOST)
            fill_place(j, &draft, place);
        else
            place->item = place->unlisted = anything;
    }
    return draft;
}

/* The finished outline */

typedef struct {
    unsigned types;
    pl_place unlisted, item;
    uint32_t first_name, name_count;
} place_row;

typedef struct {
    uint32_t start, size; /* in `text` */
    pl_place place;
} name_row;

struct pl_outline {
    size_t bytes;
    bool nested;
    name_row *names;
    char *text;
    place_row places[];
};

pl_outline *pl_outline_finish(pl_schema_job *j, const pl_draft_outline *draft) {
    size_t name_count = 0, text_bytes = 0;
    for (size_t i = 0; i < draft->count; i++) {
        const pl_case *names = &draft->places[i]->names;
        name_count += names->property_count;
        for (size_t n = 0; n < names->property_count; n++) text_bytes += names->properties[n].name.size;
    }
    size_t bytes =
        sizeof(pl_outline) + draft->count * sizeof(place_row) + name_count * sizeof(name_row) + text_bytes;
    if (bytes > PL_MAX_OUTLINE_BYTES) pl_job_too_large(j);
    pl_outline *o = malloc(bytes);
    if (!o) {
        pl_fail_memory(j->st);
        pl_job_stop(j);
    }
    *o = (pl_outline){
        .bytes = bytes, .nested = draft->nested, .names = (name_row *)(o->places + draft->count)};
    o->text = (char *)(o->names + name_count);
    uint32_t names_used = 0, text_used = 0;
    for (size_t i = 0; i < draft->count; i++) {
        const pl_draft_place *place = draft->places[i];
        o->places[i] = (place_row){.types = place->types,
                                   .unlisted = place->unlisted->number,
                                   .item = place->item->number,
                                   .first_name = names_used,
                                   .name_count = place->names.property_count};
        for (size_t n = 0; n < place->names.property_count; n++) {
            pl_slice name = place->names.properties[n].name;
            o->names[names_used++] = (name_row){
                .start = text_used, .size = (uint32_t)name.size, .place = place->listed[n]->number};
            memcpy(o->text + text_used, name.data, name.size);
            text_used += (uint32_t)name.size;
        }
    }
    return o;
}

pl_place pl_outline_property(const pl_outline *o, pl_place object, pl_slice name) {
    if (!o) return PL_OUTERMOST;
    const place_row *row = &o->places[object];
    for (const name_row *n = o->names + row->first_name, *end = n + row->name_count; n < end; n++)
        if (pl_slice_equal((pl_slice){o->text + n->start, n->size}, name)) return n->place;
    return row->unlisted;
}

pl_place pl_outline_item(const pl_outline *o, pl_place array) {
    return o ? o->places[array].item : PL_OUTERMOST;
}

bool pl_outline_allows(const pl_outline *o, pl_place place, pl_value_type type) {
    return !o || pl_types_have(o->places[place].types, type);
}

static bool skip_one(pl_slice text, size_t *at, const char *choices) {
    bool found = *at < text.size && text.data[*at] != '\0' && strchr(choices, text.data[*at]);
    *at += found;
    return found;
}

static bool skip_digits(pl_slice text, size_t *at) {
    size_t start = *at;
    while (*at < text.size && isdigit((uint8_t)text.data[*at])) ++*at;
    return *at > start;
}

static bool is_number(pl_slice text) {
    size_t at = 0;
    skip_one(text, &at, "-");
    if (!skip_one(text, &at, "0") && !skip_digits(text, &at)) return false;
    if (skip_one(text, &at, ".") && !skip_digits(text, &at)) return false;
    if (skip_one(text, &at, "eE")) {
        skip_one(text, &at, "+-");
        if (!skip_digits(text, &at)) return false;
    }
    return at == text.size;
}

pl_value_type pl_empty_element_type(unsigned types) {
    if (pl_types_have(types, PL_VALUE_STRING)) return PL_VALUE_STRING;
    if (pl_types_have(types, PL_VALUE_ARRAY)) return PL_VALUE_ARRAY;
    return pl_types_have(types, PL_VALUE_OBJECT) ? PL_VALUE_OBJECT : PL_VALUE_STRING;
}

pl_value_type pl_outline_bare_type(const pl_outline *o, pl_place place, pl_slice text) {
    bool nested = o && o->nested;
    if (text.size == 0) return nested ? pl_empty_element_type(o->places[place].types) : PL_VALUE_STRING;
    pl_value_type look = PL_VALUE_STRING;
    if (pl_slice_is(text, "null"))
        look = PL_VALUE_NULL;
    else if (pl_slice_is(text, "true") || pl_slice_is(text, "false"))
        look = PL_VALUE_BOOLEAN;
    else if (is_number(text) && (text.size <= PL_MAX_BARE_NUMBER_BYTES || !pl_outline_allows(o, place, look)))
        look = PL_VALUE_NUMBER;
    else if (!nested && text.data[0] == '[')
        look = PL_VALUE_ARRAY;
    else if (!nested && text.data[0] == '{')
        look = PL_VALUE_OBJECT;
    return pl_outline_allows(o, place, look) ? look : PL_VALUE_STRING;
}

size_t pl_outline_bytes(const pl_outline *o) {
    return o ? o->bytes : 0;
}

void pl_outline_free(pl_outline *o) {
    free(o);
}
