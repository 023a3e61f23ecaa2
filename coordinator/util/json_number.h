/* json_number.h: the numbers that Python writes and that jansson has no value for: NaN, the infinities, and
 * integers outside 64 signed bits. A tree keeps such a *wide number* as it was written, inside a special
 * array that no JSON text can produce. Code that does not use these functions therefore refuses it as a value
 * of the wrong type, and never mistakes it for another number.
 *     double maximum;
 *     if (pl_json_real(value, &maximum)) use(maximum);   // any number, wide or not */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <stdint.h>

/* The value for a number in JSON's syntax, or for NaN, Infinity or -Infinity. NULL if there is no memory. */
json_t *pl_json_number(const char *text);

/* A wide number as it was written, or NULL for any other value. */
const char *pl_json_wide_text(const json_t *value);
bool pl_json_is_wide_integer(const json_t *value);

/* These return false, and leave `out` alone, if the value is not such a number. */
bool pl_json_real(const json_t *value, double *out); /* the nearest double, which need not be finite */
bool pl_json_unsigned(const json_t *value, uint64_t *out);
