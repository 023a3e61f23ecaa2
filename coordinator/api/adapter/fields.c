#include "coordinator/api/adapter/fields.h"

#include <stdio.h>

json_t *pl_required_string(pl_form *f, const json_t *object, const char *owner, const char *name) {
    json_t *value = json_object_get(object, name);
    if (json_is_string(value)) return value;
    if (pl_form_ok(f)) pl_fail(f->st, PL_INVALID, "%s must have a string in \"%s\"", owner, name);
    return NULL;
}

pl_form pl_subform(pl_form *f, const char *name, json_t *object) {
    if (object && !json_is_object(object)) pl_form_refuse(f, name, "an object");
    return pl_form_open(object, false, f->scratch, f->st);
}

json_t *pl_form_list(pl_form *f, const char *name) {
    json_t *list = pl_form_value(f, name);
    return !list || json_is_array(list) || pl_form_refuse(f, name, "a list") ? list : NULL;
}

void pl_form_forbid(pl_form *f, const char *name, const char *reason) {
    const json_t *value = pl_form_value(f, name);
    if (!value || json_is_false(value) || (json_is_array(value) && json_array_size(value) == 0)) return;
    pl_fail(f->st, PL_INVALID, "%s is not supported: %s", name, reason);
}

void pl_form_accept(pl_form *f, const char *const *names) {
    while (*names) pl_form_value(f, *names++);
}

json_t *pl_check_word(pl_form *f, const char *name, json_t *value, const char *const *words) {
    for (size_t i = 0; words[i]; i++)
        if (pl_slice_is(pl_slice_of_json(value), words[i])) return value;
    pl_buffer expected = {0};
    for (size_t i = 0; words[i]; i++)
        pl_buffer_printf(&expected, "%s\"%s\"", i == 0 ? "" : words[i + 1] ? ", " : " or ", words[i]);
    pl_form_refuse(f, name, pl_buffer_text(&expected));
    pl_buffer_free(&expected);
    return NULL;
}

json_t *pl_form_word(pl_form *f, const char *name, const char *const *words) {
    json_t *value = pl_form_value(f, name);
    return value ? pl_check_word(f, name, value, words) : NULL;
}

json_t *pl_form_kind(pl_form *f, const char *owner, const char *const *words) {
    char name[64];
    snprintf(name, sizeof name, "the type of %s", owner);
    return pl_check_word(f, name, pl_form_value(f, "type"), words);
}
