#include "coordinator/util/json_number.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A wide number is the array [mark, text]. The mark is a null that differs from jansson's own only by its
 * address. Like that one, it has no reference count and is never freed. */
static json_t mark = {.type = JSON_NULL, .refcount = (size_t)-1};

static json_t *wide_number(const char *text) {
    return json_pack("[Os]", &mark, text);
}

static bool spells_integer(const char *text) {
    return text[strspn(text, "-0123456789")] == '\0';
}

json_t *pl_json_number(const char *text) {
    if (spells_integer(text)) {
        errno = 0;
        json_int_t integer = strtoll(text, NULL, 10);
        return errno == 0 ? json_integer(integer) : wide_number(text);
    }
    double real = strtod(text, NULL);
    if (isfinite(real)) return json_real(real);
    return wide_number(isnan(real) ? "NaN" : real > 0 ? "Infinity" : "-Infinity");
}

const char *pl_json_wide_text(const json_t *value) {
    return json_array_get(value, 0) == &mark ? json_string_value(json_array_get(value, 1)) : NULL;
}

bool pl_json_is_wide_integer(const json_t *value) {
    const char *text = pl_json_wide_text(value);
    return text && spells_integer(text);
}

bool pl_json_real(const json_t *value, double *out) {
    const char *text = pl_json_wide_text(value);
    if (!text && !json_is_number(value)) return false;
    *out = text ? strtod(text, NULL) : json_number_value(value);
    return true;
}

bool pl_json_unsigned(const json_t *value, uint64_t *out) {
    if (json_is_integer(value) && json_integer_value(value) >= 0) {
        *out = (uint64_t)json_integer_value(value);
        return true;
    }
    if (!pl_json_is_wide_integer(value) || pl_json_wide_text(value)[0] == '-') return false;
    errno = 0;
    uint64_t integer = strtoull(pl_json_wide_text(value), NULL, 10);
    if (errno == 0) *out = integer;
    return errno == 0;
}
