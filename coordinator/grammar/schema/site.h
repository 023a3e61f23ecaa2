/* site.h: a value in the schema's document, with what surrounds it: its path, its draft, and the resource
 * against which its references are resolved. Sites are made as the work reaches them.
 *     const pl_site *target = pl_site_resolve(j, pl_site_member(j, schema, "$ref")); */
#pragma once

#include <jansson.h>

#include "coordinator/grammar/schema/job.h"

typedef enum {
    PL_DRAFT_3, /* and older, which are not supported */
    PL_DRAFT_4,
    PL_DRAFT_6,
    PL_DRAFT_7,
    PL_DRAFT_2019,
    PL_DRAFT_2020,
    PL_DRAFT_UNSTATED, /* 2020-12, together with the older spellings that do not conflict with it */
} pl_draft;

typedef struct pl_site pl_site;
struct pl_site {
    const json_t *json;
    const pl_site *parent;   /* NULL for the whole document */
    const pl_site *resource; /* the nearest schema that has an $id, or else the document */
    pl_slice key;            /* In an array, `data` is NULL and `size` is the index. */
    pl_draft draft;
};

const pl_site *pl_site_root(pl_schema_job *j, const json_t *document);
const pl_site *pl_site_child(pl_schema_job *j, const pl_site *parent, pl_slice key, const json_t *json);
const pl_site *pl_site_member(pl_schema_job *j, const pl_site *object,
                              const char *key); /* NULL if it has none */
const pl_site *pl_site_element(pl_schema_job *j, const pl_site *array, size_t index);

/* for (pl_site_walk w = {.parent = site}; pl_site_next(j, &w);) use(w.child);
 * It visits an object's members or an array's elements, in order. Other values have none. */
typedef struct {
    const pl_site *parent, *child;
    void *iterator;
    size_t visited;
} pl_site_walk;
bool pl_site_next(pl_schema_job *j, pl_site_walk *w);

/* What the string at `reference` refers to, or NULL if that is not in the document. */
const pl_site *pl_site_resolve(pl_schema_job *j, const pl_site *reference);
bool pl_site_has_inner_resources(pl_schema_job *j, const pl_site *any);

/* Fails the job with a message that names the keyword and its path. */
_Noreturn void pl_site_refuse(pl_schema_job *j, const pl_site *keyword, const char *problem);
