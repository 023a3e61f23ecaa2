/* strings.h: Python's operations on strings. A result is a part of its input wherever it can be. */
#pragma once

#include "coordinator/text/jinja/value.h"

bool pl_string_is_space(int32_t code); /* str.isspace */

typedef enum { PL_STRIP_LEFT = 1, PL_STRIP_RIGHT = 2, PL_STRIP_BOTH = 3 } pl_strip_sides;
/* Takes off the characters of a string, or white space if none is given. */
pl_slice pl_string_strip(pl_sandbox *s, pl_slice text, pl_value characters, pl_strip_sides sides);

/* The byte at which `part` first or last occurs, or SIZE_MAX. */
size_t pl_string_find(pl_sandbox *s, pl_slice text, pl_slice part, bool last);

/* A `limit` that is negative or not given means no limit. */
pl_slice pl_string_replace(pl_sandbox *s, pl_slice text, pl_slice from, pl_slice to, pl_value limit);
pl_value_list pl_string_split(pl_sandbox *s, pl_slice text, pl_value separator, pl_value limit,
                              bool from_end);
pl_value_list pl_string_lines(pl_sandbox *s, pl_slice text, bool keep_ends);
pl_slice pl_string_repeat(pl_sandbox *s, pl_slice text, int64_t times);

/* The % operator with %s, %d and %%, and str.format with {}, {0} and {name}. */
pl_slice pl_string_interpolate(pl_sandbox *s, pl_slice format, pl_value_list values);
pl_slice pl_string_format(pl_sandbox *s, pl_slice format, pl_value_list values, pl_value_dict named);
