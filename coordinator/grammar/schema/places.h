/* places.h: the outline (outline.h) while it is being made. A place unites what all of a schema's
 * alternatives allow at one path, since a parser does not know which of them it is reading. */
#pragma once

#include "coordinator/grammar/schema/algebra.h"

typedef struct pl_draft_place pl_draft_place;
struct pl_draft_place {
    pl_formula *formula;
    pl_place number;
    unsigned types;                /* a bit for each pl_value_type */
    pl_case names;                 /* lists them, and asks nothing of them */
    const pl_draft_place **listed; /* [names.property_count] */
    const pl_draft_place *unlisted, *item;
};

typedef struct {
    pl_draft_place **places; /* [count]; the first is the outermost */
    size_t count;
    bool nested; /* Bare strings occur at any depth. If not, only the outermost properties are told apart. */
} pl_draft_outline;

pl_draft_outline pl_outline_draft(pl_schema_job *j, pl_formula *root, unsigned root_types, bool nested);
pl_outline *pl_outline_finish(pl_schema_job *j, const pl_draft_outline *draft);

/* The type of the empty text, among elements. */
pl_value_type pl_empty_element_type(unsigned types);

static inline bool pl_types_have(unsigned types, pl_value_type type) {
    return types >> type & 1;
}
