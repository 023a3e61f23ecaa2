/* fields.h: reads the nested objects of a request, which form.h leaves as JSON.
 *     pl_form thinking = pl_subform(f, "thinking", pl_form_value(f, "thinking"));
 *     json_t *type = pl_form_kind(&thinking, "thinking", PL_WORDS("enabled", "disabled"));
 *     pl_form_close(&thinking);   // It shares its status with `f`. */
#pragma once

#include "coordinator/api/form.h"
#include "coordinator/util/json.h"

static inline pl_slice pl_member_text(const json_t *object, const char *name) {
    return pl_slice_of_json(json_object_get(object, name));
}

/* NULL if it is absent or null. */
static inline json_t *pl_member_value(const json_t *object, const char *name) {
    json_t *value = json_object_get(object, name);
    return json_is_null(value) ? NULL : value;
}

/* Fails the form unless the member is a string. `owner` names the object. */
json_t *pl_required_string(pl_form *f, const json_t *object, const char *owner, const char *name);
/* Opens a form over an object inside the request, which may be NULL. `name` says what it is. */
pl_form pl_subform(pl_form *f, const char *name, json_t *object);
/* A field that must be a list, if it is given. */
json_t *pl_form_list(pl_form *f, const char *name);
/* Refuses a field unless it is absent, false or an empty list. */
void pl_form_forbid(pl_form *f, const char *name, const char *reason);
/* Passes over fields that change nothing here. The list ends with NULL. */
void pl_form_accept(pl_form *f, const char *const *names);
/* These return the value if it is one of `words`, which end with NULL. Any other fails the form. */
json_t *pl_check_word(pl_form *f, const char *name, json_t *value, const char *const *words);
json_t *pl_form_word(pl_form *f, const char *name, const char *const *words);  /* It may be absent. */
json_t *pl_form_kind(pl_form *f, const char *owner, const char *const *words); /* the form's `type` */
#define PL_WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})
