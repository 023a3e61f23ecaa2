#include "coordinator/checkpoint/keys.h"

#include <math.h>
#include <string.h>

#include "coordinator/util/json_number.h"

json_t *pl_key(const json_t *object, const char *key) {
    json_t *value = key ? json_object_get(object, key) : NULL;
    return json_is_null(value) ? NULL : value;
}

bool pl_fail_key_type(const char *key, const char *expected, pl_status *st) {
    return pl_fail(st, PL_INVALID, "\"%s\" must be %s; correct it", key, expected);
}

bool pl_fail_key_missing(const char *key, pl_status *st) {
    return pl_fail(st, PL_INVALID, "\"%s\" is missing; add it, or download the file again", key);
}

bool pl_is_whole(const json_t *value) {
    return json_is_number(value) && json_number_value(value) == floor(json_number_value(value));
}

bool pl_read_count(const json_t *object, const char *key, uint32_t least, uint32_t *out, pl_status *st) {
    const json_t *value = pl_key(object, key);
    if (!value) return true;
    if (!pl_is_whole(value) || json_number_value(value) < least || json_number_value(value) > UINT32_MAX)
        return pl_fail_key_type(
            key, least ? "a whole number from 1 to 4294967295" : "a whole number up to 4294967295", st);
    *out = (uint32_t)json_number_value(value);
    return true;
}

bool pl_read_number(const json_t *object, const char *key, double *out, pl_status *st) {
    const json_t *value = pl_key(object, key);
    if (!value) return true;
    double number = 0;
    if (!pl_json_real(value, &number) || !isfinite(number)) return pl_fail_key_type(key, "a number", st);
    *out = number;
    return true;
}

bool pl_read_flag(const json_t *object, const char *key, bool *out, pl_status *st) {
    const json_t *value = pl_key(object, key);
    if (!value) return true;
    if (!json_is_boolean(value)) return pl_fail_key_type(key, "true or false", st);
    *out = json_is_true(value);
    return true;
}

bool pl_fail_unsupported(const char *what, const char *name, pl_buffer *supported, pl_status *st) {
    pl_fail(st, PL_INVALID, "the %s \"%.100s\" is not supported; use a model with one of these: %s", what,
            name, pl_buffer_text(supported));
    pl_buffer_free(supported);
    return false;
}

bool pl_read_choice(const json_t *object, const char *key, const char *what, const pl_key_choice *choices,
                    int *out, pl_status *st) {
    const json_t *value = pl_key(object, key);
    if (!value) return true;
    if (!json_is_string(value)) return pl_fail_key_type(key, "a string", st);
    for (const pl_key_choice *c = choices; c->name; c++) {
        if (strcmp(c->name, json_string_value(value)) != 0) continue;
        *out = c->value;
        return true;
    }
    pl_buffer supported = {0};
    for (const pl_key_choice *c = choices; c->name; c++)
        pl_buffer_printf(&supported, "%s%s", c == choices ? "" : ", ", c->name);
    return pl_fail_unsupported(what, json_string_value(value), &supported, st);
}

bool pl_require_count(const json_t *object, const char *key, uint32_t *out, pl_status *st) {
    return pl_read_count(object, key, 1, out, st) && (!key || *out != 0 || pl_fail_key_missing(key, st));
}

bool pl_require_number(const json_t *object, const char *key, double *out, pl_status *st) {
    return pl_key(object, key) ? pl_read_number(object, key, out, st) : pl_fail_key_missing(key, st);
}
