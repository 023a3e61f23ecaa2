/* constraint.c: each spelling of a constraint has a reader, and all of them end in `hold_to`. */
#include "coordinator/api/constraint.h"

#include "coordinator/util/json.h"

typedef struct {
    pl_constraint constraint;
    const char *field; /* the one that gave it, or NULL */
    pl_status *st;
} finding;

static void hold_to(finding *found, const char *field, pl_constraint_kind kind, pl_slice text) {
    if (found->field && found->st->code == PL_OK)
        pl_fail(found->st, PL_INVALID, "%s and %s both constrain the answer; send only one of them",
                found->field, field);
    found->constraint = (pl_constraint){.kind = kind, .text = text};
    found->field = field;
}

/* In each of these three, `value` is that of `field`, or NULL if that is absent. */

static void take_schema(pl_form *f, finding *found, const char *field, const json_t *value) {
    if (json_is_string(value)) {
        hold_to(found, field, PL_JSON_SCHEMA_ANSWER, pl_slice_of_json(value));
    } else if (json_is_object(value) || json_is_boolean(value)) {
        hold_to(found, field, PL_JSON_SCHEMA_ANSWER, pl_form_json_text(f, value));
    } else if (value) {
        pl_form_refuse(f, field, "a JSON schema, as an object or as its text");
    }
}

static void take_pattern(pl_form *f, finding *found, const char *field, const json_t *value) {
    if (value && (json_is_string(value) || pl_form_refuse(f, field, "a string")))
        hold_to(found, field, PL_REGEX_ANSWER, pl_slice_of_json(value));
}

static void take_choices(pl_form *f, finding *found, const char *field, const json_t *value) {
    bool has_strings = json_array_size(value) > 0;
    for (size_t i = 0; i < json_array_size(value); i++)
        has_strings &= json_is_string(json_array_get(value, i));
    if (value && (has_strings || pl_form_refuse(f, field, "a list of at least one string")))
        hold_to(found, field, PL_CHOICE_ANSWER, pl_form_json_text(f, value));
}

/* Opens a field's object, which may be NULL, as a form of its own. */
static pl_form open_members(pl_form *f, const char *field, json_t *value) {
    if (value && !json_is_object(value)) pl_form_refuse(f, field, "an object");
    return pl_form_open(value, f->lenient, f->scratch, f->st);
}

/* response_format */

/* A schema is always enforced, so `strict` changes nothing. Its name and description are only labels, since
 * the model is not shown the schema. */
static void read_named_schema(pl_form *format, finding *found) {
    json_t *given = pl_form_value(format, "json_schema");
    if (!given) pl_form_refuse(format, "response_format's json_schema", "given with the type json_schema");
    pl_form named = open_members(format, "response_format's json_schema", given);
    pl_form_text(&named, "name", &(pl_slice){0});
    pl_form_text(&named, "description", &(pl_slice){0});
    pl_form_flag(&named, "strict", &(bool){0});
    const json_t *schema = pl_form_value(&named, "schema");
    if (!schema) pl_form_refuse(&named, "response_format's schema", "given, as a member of its json_schema");
    take_schema(&named, found, "response_format's schema", schema);
    pl_form_close(&named);
}

/* llama.cpp's clients put a schema beside the type json_object. */
static void read_object_format(pl_form *format, finding *found) {
    const json_t *schema = pl_form_value(format, "schema");
    take_schema(format, found, "response_format's schema", schema);
    if (!schema) hold_to(found, "response_format", PL_JSON_OBJECT_ANSWER, pl_slice_of(""));
}

static void read_response_format(pl_form *f, finding *found) {
    json_t *given = pl_form_value(f, "response_format");
    if (!given || (json_is_object(given) && json_object_size(given) == 0)) return;
    pl_form format = open_members(f, "response_format", given);
    pl_slice type = pl_slice_of_json(pl_form_value(&format, "type"));
    if (pl_slice_is(type, "json_schema")) {
        read_named_schema(&format, found);
    } else if (pl_slice_is(type, "json_object")) {
        read_object_format(&format, found);
    } else if (!pl_slice_is(type, "text")) {
        pl_form_refuse(f, "response_format's type", "text, json_object or json_schema");
    }
    pl_form_close(&format);
}

/* vLLM's fields */

/* Its other members are in the table of unsupported options. */
static void read_structured_outputs(pl_form *f, finding *found) {
    json_t *given = pl_form_value(f, "structured_outputs");
    if (!given) return;
    pl_form members = open_members(f, "structured_outputs", given);
    take_schema(f, found, "structured_outputs' json", pl_form_value(&members, "json"));
    take_pattern(f, found, "structured_outputs' regex", pl_form_value(&members, "regex"));
    take_choices(f, found, "structured_outputs' choice", pl_form_value(&members, "choice"));
    bool any_object = false;
    pl_form_flag(&members, "json_object", &any_object);
    if (any_object) hold_to(found, "structured_outputs' json_object", PL_JSON_OBJECT_ANSWER, pl_slice_of(""));
    pl_form_close(&members);
}

/* Clients of the older fields send an empty string or list for none. */
static const json_t *older_field(pl_form *f, const char *name) {
    const json_t *value = pl_form_value(f, name);
    bool is_empty = json_is_array(value) ? json_array_size(value) == 0
                                         : json_is_string(value) && json_string_length(value) == 0;
    return is_empty ? NULL : value;
}

void pl_read_constraint(pl_form *f, pl_constraint *out) {
    finding found = {.st = f->st};
    read_response_format(f, &found);
    read_structured_outputs(f, &found);
    take_schema(f, &found, "guided_json", older_field(f, "guided_json"));
    take_pattern(f, &found, "guided_regex", older_field(f, "guided_regex"));
    take_choices(f, &found, "guided_choice", older_field(f, "guided_choice"));
    if (found.field && pl_form_ok(f)) *out = found.constraint;
}
