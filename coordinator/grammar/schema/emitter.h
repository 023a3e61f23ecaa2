/* emitter.h: makes terms of settled cases. values.c handles notations and recursion, and scalars.c, arrays.c
 * and objects.c one case of their types each. */
#pragma once

#include "coordinator/grammar/schema/places.h"
#include "coordinator/grammar/schema/schema.h"

typedef struct pl_spelled_value pl_spelled_value;
typedef struct pl_emitter pl_emitter;

/* What stands between the brackets of an array or an object. */
typedef struct {
    pl_term filled; /* at least one item or member */
    bool may_be_empty;
} pl_contents;

struct pl_emitter {
    pl_schema_job *job;
    pl_terms *t;
    const pl_schema_options *options;
    pl_spelling spelling; /* of the strings and keys in the notation */
    pl_term marker, space, separator, colon;
    pl_term bare_key;            /* PL_NOTHING until it is needed */
    pl_spelled_value **deferred; /* [deferred_count] */
    size_t deferred_count;
    /* Values and their contents are made of each other, so values.c is given these two. */
    pl_contents (*emit_items)(pl_emitter *e, const pl_case *c, const pl_draft_place *place);
    pl_contents (*emit_members)(pl_emitter *e, const pl_case *c, const pl_draft_place *place, bool tagged);
};

/* Alternatives, as they are gathered. */
typedef struct {
    pl_term *items; /* [count] */
    size_t count;
} pl_term_list;
void pl_term_list_add(pl_emitter *e, pl_term_list *list, pl_term term);

/* Refuses the schema, unless it is lenient. */
void pl_emit_obstacle(pl_emitter *e, const pl_site *keyword, const char *problem);
void pl_emit_failure(pl_emitter *e, const pl_site *keyword, const pl_status *cause);
void pl_emit_obstacles(pl_emitter *e, const pl_case *c);

/* values.c. A place is given only where strings are bare, and is NULL elsewhere. */
pl_emitter pl_emitter_start(pl_schema_job *j, const pl_schema_options *options);
pl_term pl_emit_outermost(pl_emitter *e, pl_formula *f, const pl_draft_place *place);
pl_term pl_emit_value(pl_emitter *e, pl_formula *f, const pl_draft_place *place);
/* `name` is the key's one text, or has no data if the key stands for many. */
pl_term pl_emit_member(pl_emitter *e, pl_term key, pl_slice name, pl_formula *value,
                       const pl_draft_place *place);
pl_term pl_emit_bare_key(pl_emitter *e); /* any that is not listed */
pl_term pl_emit_argument(pl_emitter *e, pl_term key, pl_formula *value, const pl_draft_place *place);
pl_term pl_emit_item(pl_emitter *e, pl_formula *f, const pl_draft_place *place);

/* scalars.c. Strings have no quotes yet, and only `any_escapes` ones may not be intersected or subtracted. */
pl_term pl_emit_scalar(pl_emitter *e, const pl_case *c, pl_value_type type); /* null, a boolean or a number */
pl_term pl_emit_string(pl_emitter *e, const pl_case *c, pl_spelling spelling, bool any_escapes);
bool pl_emit_pattern(pl_emitter *e, const pl_site *keyword, pl_slice pattern, pl_spelling spelling,
                     pl_reading reading, pl_term *term);
pl_term pl_emit_unless_empty(pl_emitter *e, pl_term regular); /* PL_NOTHING if it is proved to be */

/* arrays.c and objects.c */
pl_contents pl_emit_items(pl_emitter *e, const pl_case *c, const pl_draft_place *place);
pl_contents pl_emit_members(pl_emitter *e, const pl_case *c, const pl_draft_place *place, bool tagged);
