/* string_formats.h: the values of JSON Schema's keyword "format", as terms.
 *     pl_term inside;
 *     if (pl_string_format_term(s, pl_slice_of("date"), PL_SPELLING_JSON, &inside) == PL_FORMAT_BUILT) ... */
#pragma once

#include "coordinator/grammar/regex/speller.h"

typedef enum {
    PL_FORMAT_UNKNOWN, /* No standard defines it for strings, so it is an annotation, as "int32" is. */
    PL_FORMAT_BUILT,
} pl_format_result;

/* The term is narrow: every text of it has the format, but a rare text that has the format, such as a leap
 * second, may be missing. So it must not be subtracted. It is built once for each speller. */
pl_format_result pl_string_format_term(pl_speller *s, pl_slice name, pl_spelling spelling, pl_term *out);
