/* outline.h: which types a schema allows at each place in a value. A parser of bare strings needs that to
 * tell "2" from 2. An outline comes from pl_schema_term, is one block that never changes, and borrows
 * nothing. pl_place days = pl_outline_property(outline, PL_OUTERMOST, name); if
 * (pl_outline_bare_type(outline, days, text) == PL_VALUE_STRING) quote(text); */
#pragma once

#include "common/base/slice.h"

typedef enum {
    PL_VALUE_NULL,
    PL_VALUE_BOOLEAN,
    PL_VALUE_NUMBER,
    PL_VALUE_STRING,
    PL_VALUE_ARRAY,
    PL_VALUE_OBJECT,
    PL_VALUE_TYPES,
} pl_value_type;

typedef struct pl_outline pl_outline;
typedef uint32_t pl_place;
#define PL_OUTERMOST ((pl_place)0)

/* A NULL outline allows every type everywhere. So does any outline below the outermost properties, unless it
 * was made for PL_NOTATION_ELEMENTS. */
pl_place pl_outline_property(const pl_outline *o, pl_place object, pl_slice name);
pl_place pl_outline_item(const pl_outline *o, pl_place array);
bool pl_outline_allows(const pl_outline *o, pl_place place, pl_value_type type);

/* What the grammar meant by a whole bare text, taken as it is, without trimming. It is a string unless the
 * place allows a type that it looks like: null, true, false, a JSON number, or one that starts with [ or {.
 * In PL_NOTATION_ELEMENTS, call this for an element without children: the empty text is then the first of
 * string, array and object that the place allows. One with children is an array if the place allows that and
 * the first child is <item>, and otherwise an object. */
pl_value_type pl_outline_bare_type(const pl_outline *o, pl_place place, pl_slice text);
#define PL_MAX_BARE_NUMBER_BYTES 64 /* Where a string is allowed too, a longer one is read as that. */

size_t pl_outline_bytes(const pl_outline *o); /* at most PL_MAX_OUTLINE_BYTES */
#define PL_MAX_OUTLINE_BYTES ((size_t)1 << 20)
void pl_outline_free(pl_outline *o);
