/* schema.h: turns a JSON Schema, of draft 4 to 2020-12, into a term. Every text of the term spells a value
 * that the schema allows. docs/structured-outputs.md lists the keywords.
 *     pl_term answer;
 *     if (!pl_schema_term(t, schema, &(pl_schema_options){0}, &answer, st)) return false;
 * It keeps nothing of the schema, and has freed its own memory when it returns. */
#pragma once

#include <jansson.h>

#include "coordinator/grammar/schema/outline.h"
#include "coordinator/grammar/terms.h"

/* How values are spelled. Numbers, true, false and null are always as in JSON. No string or key contains
 * the marker, if one is given, and the marker is a pl_term_marker wherever the notation uses it. */
typedef enum {
    PL_NOTATION_JSON,     /* {"a": ["x", 1]}, with bounded white space inside the value and none around it */
    PL_NOTATION_MARKED,   /* {a:[MxM,1]}, where M is the marker. Strings are raw, and keys are bare. */
    PL_NOTATION_ELEMENTS, /* M<a>M<item>xM</item>M<item>1M</item>M</a>. Strings are raw and bare. */
} pl_notation;
/* A key that is bare, or in a tag, has none of <>"{}[],: or control characters, and no space at either end,
 * unless the schema lists it. In MARKED such a listed key stands between markers, and null may also be None.
 * In ELEMENTS no key has a > or starts with /, and the closing tag of one that is not listed may have any
 * name. */
#define PL_MAX_ELEMENT_KEY_BYTES 256

/* One argument of a call, for a format that spells each between tags of its own. */
typedef struct {
    pl_term key;                   /* raw: one name, or all those that the schema does not list */
    pl_term value;                 /* of any type */
    pl_term typed[PL_VALUE_TYPES]; /* the same by pl_value_type; PL_NOTHING for a type that is not allowed */
    bool outlined[PL_VALUE_TYPES]; /* what pl_outline_allows says of its place */
} pl_argument;

/* A string that is itself an argument is raw and bare, and may be empty. Other values are in the notation. */
typedef struct {
    pl_term (*spell)(void *context, pl_terms *t, const pl_argument *argument); /* with its tags */
    void *context;
    pl_term separator; /* may be PL_EMPTY_TEXT */
    bool states_type;  /* If not, strings that pl_outline_bare_type would misread are left out. */
} pl_tagged_arguments;

typedef struct {
    /* Relaxes what cannot be enforced, and ignores what is malformed. A schema that is too large, or allows
     * nothing, is taken to allow anything. It then fails only if memory or `t` runs out. */
    bool lenient;
    bool any_order;    /* of properties; otherwise they come as the schema lists them, and others follow */
    bool objects_only; /* for a tool's arguments, or with no schema for `json_object` */
    /* For a tool, whose function would fail on an argument that it does not know: if the outermost object
     * lists properties and says nothing of others, there are none. */
    bool only_listed;
    pl_notation notation;
    pl_slice marker;
    /* If set, the term is only the members of the outermost object, and may match the empty text. */
    const pl_tagged_arguments *tagged;
    pl_outline **outline; /* If set, it receives the schema's outline, which the caller frees. */
} pl_schema_options;

/* A NULL schema allows any value. A schema that is malformed, too large, allows nothing or has a keyword that
 * cannot be enforced is PL_INVALID, and the message names the keyword and its path. */
bool pl_schema_term(pl_terms *t, const json_t *schema, const pl_schema_options *options, pl_term *term,
                    pl_status *st);

/* For the plan: the most memory that one call takes, apart from `t`, the schema and the outline. Like its
 * work, that is in proportion to the size of `t`. Below PL_MAX_TERMS, running out of either exhausts `t`. */
size_t pl_schema_host_bytes(uint32_t max_terms);
