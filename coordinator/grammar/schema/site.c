#include "coordinator/grammar/schema/site.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/base/utf8.h"
#include "coordinator/util/json.h"

/* Sites */

static pl_draft draft_named(pl_slice uri) {
    static const struct {
        const char *part;
        pl_draft draft;
    } drafts[] = {
        {"json-schema.org/draft-03/", PL_DRAFT_3},         {"json-schema.org/draft-04/", PL_DRAFT_4},
        {"json-schema.org/draft-06/", PL_DRAFT_6},         {"json-schema.org/draft-07/", PL_DRAFT_7},
        {"json-schema.org/draft/2019-09/", PL_DRAFT_2019}, {"json-schema.org/draft/2020-12/", PL_DRAFT_2020},
    };
    /* Validators know a draft only by its exact URI, and take their newest for any other. */
    if (pl_slice_ends_with(uri, pl_slice_of("#"))) uri.size--;
    for (size_t i = 0; i < PL_COUNT(drafts); i++) {
        char exact[64];
        const char *scheme = drafts[i].draft < PL_DRAFT_2019 ? "http" : "https";
        snprintf(exact, sizeof exact, "%s://%sschema", scheme, drafts[i].part);
        if (pl_slice_is(uri, exact)) return drafts[i].draft;
    }
    return PL_DRAFT_UNSTATED;
}

static pl_slice id_of(const pl_site *s) {
    pl_slice id = pl_slice_of_json(json_object_get(s->json, s->draft <= PL_DRAFT_4 ? "id" : "$id"));
    if (id.size > 0 && s->draft <= PL_DRAFT_7 && json_object_get(s->json, "$ref")) id.size = 0;
    return id;
}

const pl_site *pl_site_child(pl_schema_job *j, const pl_site *parent, pl_slice key, const json_t *json) {
    pl_job_spend(j, 4);
    pl_site *s = PL_JOB_NEW(j, pl_site, 1);
    *s = (pl_site){.json = json,
                   .parent = parent,
                   .resource = parent ? parent->resource : s,
                   .key = key,
                   .draft = parent ? parent->draft : PL_DRAFT_UNSTATED};
    if (!json_is_object(json)) return s;
    const json_t *dialect = json_object_get(json, "$schema");
    pl_draft stated = json_is_string(dialect) ? draft_named(pl_slice_of_json(dialect)) : PL_DRAFT_UNSTATED;
    if (stated != PL_DRAFT_UNSTATED) s->draft = stated;
    pl_slice id = id_of(s);
    if (id.size > 0 && id.data[0] != '#') s->resource = s;
    return s;
}

const pl_site *pl_site_root(pl_schema_job *j, const json_t *document) {
    return pl_site_child(j, NULL, pl_slice_of(""), document);
}

const pl_site *pl_site_member(pl_schema_job *j, const pl_site *object, const char *key) {
    const json_t *json = json_object_get(object->json, key);
    return json ? pl_site_child(j, object, pl_slice_of(key), json) : NULL;
}

const pl_site *pl_site_element(pl_schema_job *j, const pl_site *array, size_t index) {
    const json_t *json = json_array_get(array->json, index);
    return json ? pl_site_child(j, array, (pl_slice){.size = index}, json) : NULL;
}

bool pl_site_next(pl_schema_job *j, pl_site_walk *w) {
    json_t *json = (json_t *)w->parent->json;
    if (!json_is_object(json)) return (w->child = pl_site_element(j, w->parent, w->visited++)) != NULL;
    w->iterator = w->visited++ ? json_object_iter_next(json, w->iterator) : json_object_iter(json);
    if (!w->iterator) return false;
    pl_slice key = {json_object_iter_key(w->iterator), json_object_iter_key_len(w->iterator)};
    w->child = pl_site_child(j, w->parent, key, json_object_iter_value(w->iterator));
    return true;
}

/* URIs, as in RFC 3986 */

static size_t span_without(pl_slice text, size_t from, const char *stops) {
    while (from < text.size && (text.data[from] == '\0' || !strchr(stops, text.data[from]))) from++;
    return from;
}

static size_t scheme_size(pl_slice uri) {
    size_t end = span_without(uri, 0, ":/?#");
    return end < uri.size && uri.data[end] == ':' ? end + 1 : 0;
}

static size_t path_start(pl_slice uri) {
    size_t start = scheme_size(uri);
    bool has_host = pl_slice_starts_with(pl_slice_between(uri, start, uri.size), pl_slice_of("//"));
    return has_host ? span_without(uri, start + 2, "/?") : start;
}

static pl_slice concatenate(pl_schema_job *j, pl_slice first, pl_slice second) {
    char *text = pl_job_take(j, first.size + second.size, 1);
    memcpy(text, first.data, first.size);
    memcpy(text + first.size, second.data, second.size);
    return (pl_slice){text, first.size + second.size};
}

static pl_slice without_dot_segments(pl_schema_job *j, pl_slice uri) {
    char *out = pl_job_copy(j, uri.data, uri.size);
    size_t start = path_start(uri);
    if (start < uri.size && uri.data[start] == '/') start++;
    size_t size = start;
    for (size_t at = start, end; at < uri.size; at = end) {
        end = PL_MIN(span_without(uri, at, "/") + 1, uri.size);
        pl_slice segment = pl_slice_between(uri, at, end);
        if (pl_slice_is(segment, "../")) {
            if (size > start) size--;
            while (size > start && out[size - 1] != '/') size--;
        } else if (!pl_slice_is(segment, "./")) {
            memcpy(out + size, segment.data, segment.size);
            size += segment.size;
        }
    }
    return (pl_slice){out, size};
}

/* The result has no fragment. */
static pl_slice join_uri(pl_schema_job *j, pl_slice base, pl_slice reference) {
    reference.size = span_without(reference, 0, "#");
    if (reference.size == 0) return base;
    size_t kept = span_without(base, 0, "?");
    if (scheme_size(reference) > 0) {
        kept = 0;
    } else if (pl_slice_starts_with(reference, pl_slice_of("//"))) {
        kept = scheme_size(base);
    } else if (reference.data[0] == '/') {
        kept = path_start(base);
    } else if (reference.data[0] != '?') {
        size_t start = path_start(base);
        if (kept == start && start > scheme_size(base))
            reference = concatenate(j, pl_slice_of("/"), reference);
        while (kept > start && base.data[kept - 1] != '/') kept--;
    }
    return without_dot_segments(j, concatenate(j, pl_slice_between(base, 0, kept), reference));
}

static pl_slice uri_of(pl_schema_job *j, const pl_site *resource) {
    pl_job_enter(j);
    pl_slice base = resource->parent ? uri_of(j, resource->parent->resource) : pl_slice_of("");
    pl_job_leave(j);
    return join_uri(j, base, id_of(resource));
}

/* The index of resources and anchors, which is made only if a reference is more than a pointer */

static const pl_site **entry_for(pl_schema_job *j, pl_slice uri, pl_slice anchor) {
    pl_slice key = concatenate(j, concatenate(j, uri, pl_slice_of("#")), anchor);
    return pl_job_note(j, PL_NOTE_URI, key.data, key.size, sizeof(const pl_site *));
}

static void enter_name(pl_schema_job *j, const pl_site *s, pl_slice anchor) {
    const pl_site **entry = entry_for(j, uri_of(j, s->resource), anchor);
    if (!*entry) *entry = s;
}

static bool is_among(pl_slice key, const char *const *names) {
    while (*names && !pl_slice_is(key, *names)) names++;
    return *names != NULL;
}

typedef struct {
    bool made;
    size_t resources;
} index_note;

static void index_schema(pl_schema_job *j, const pl_site *s, index_note *index) {
    static const char *const hold_schemas[] = {"additionalItems",
                                               "additionalProperties",
                                               "allOf",
                                               "anyOf",
                                               "contains",
                                               "else",
                                               "if",
                                               "items",
                                               "not",
                                               "oneOf",
                                               "prefixItems",
                                               "propertyNames",
                                               "then",
                                               "unevaluatedItems",
                                               "unevaluatedProperties",
                                               NULL};
    static const char *const name_schemas[] = {
        "$defs", "definitions", "dependencies", "dependentSchemas", "patternProperties", "properties", NULL};
    if (!json_is_object(s->json)) return;
    if (s->resource == s) {
        index->resources++;
        enter_name(j, s, pl_slice_of(""));
    }
    pl_slice id = id_of(s);
    if (id.size > 1 && id.data[0] == '#') enter_name(j, s, pl_slice_between(id, 1, id.size));
    pl_job_enter(j);
    for (pl_site_walk keyword = {.parent = s}; pl_site_next(j, &keyword);) {
        const pl_site *k = keyword.child;
        if (pl_slice_is(k->key, "$anchor") || pl_slice_is(k->key, "$dynamicAnchor")) {
            if (json_string_length(k->json) > 0) enter_name(j, s, pl_slice_of_json(k->json));
        } else if (is_among(k->key, hold_schemas) && !json_is_array(k->json)) {
            index_schema(j, k, index);
        } else if (is_among(k->key, hold_schemas) || is_among(k->key, name_schemas)) {
            for (pl_site_walk w = {.parent = k}; pl_site_next(j, &w);) index_schema(j, w.child, index);
        }
    }
    pl_job_leave(j);
}

static const index_note *index_document(pl_schema_job *j, const pl_site *any) {
    index_note *index = pl_job_note(j, PL_NOTE_RESOURCES, "", 0, sizeof *index);
    if (index->made) return index;
    index->made = true;
    while (any->parent) any = any->parent;
    index_schema(j, any, index);
    return index;
}

bool pl_site_has_inner_resources(pl_schema_job *j, const pl_site *any) {
    return index_document(j, any)->resources > 1;
}

/* References */

static pl_slice percent_decoded(pl_schema_job *j, pl_slice text) {
    char *out = pl_job_take(j, text.size, 1);
    size_t size = 0;
    for (size_t at = 0; at < text.size; at++) {
        const char *c = text.data + at;
        if (*c == '%' && at + 2 < text.size && isxdigit((uint8_t)c[1]) && isxdigit((uint8_t)c[2])) {
            out[size++] = (char)strtol((char[]){c[1], c[2], '\0'}, NULL, 16);
            at += 2;
        } else {
            out[size++] = *c;
        }
    }
    return (pl_slice){out, size};
}

static const pl_site *follow_segment(pl_schema_job *j, const pl_site *s, pl_slice segment) {
    char *key = pl_job_take(j, segment.size + 1, 1);
    size_t size = 0;
    for (size_t at = 0; at < segment.size; at++) {
        const char *c = segment.data + at;
        bool escape = *c == '~' && at + 1 < segment.size && (c[1] == '0' || c[1] == '1');
        key[size++] = (char)(escape && c[1] == '1' ? '/' : *c);
        at += escape;
    }
    if (json_is_array(s->json))
        return size > 0 && strspn(key, "0123456789") == size ? pl_site_element(j, s, strtoul(key, NULL, 10))
                                                             : NULL;
    const json_t *member = json_object_getn(s->json, key, size);
    return member ? pl_site_child(j, s, (pl_slice){key, size}, member) : NULL;
}

const pl_site *pl_site_resolve(pl_schema_job *j, const pl_site *reference) {
    if (!json_is_string(reference->json)) return NULL;
    pl_slice text = pl_slice_of_json(reference->json);
    size_t hash = span_without(text, 0, "#");
    pl_slice fragment = percent_decoded(j, pl_slice_between(text, PL_MIN(hash + 1, text.size), text.size));
    bool is_anchor = fragment.size > 0 && fragment.data[0] != '/';
    const pl_site *s = reference->resource;
    if (hash > 0 || is_anchor) {
        index_document(j, s);
        s = *entry_for(j, join_uri(j, uri_of(j, s), text), is_anchor ? fragment : pl_slice_of(""));
        if (is_anchor) return s;
    }
    for (size_t at = 0, end; s && at < fragment.size; at = end) {
        end = span_without(fragment, at + 1, "/");
        s = follow_segment(j, s, pl_slice_between(fragment, at + 1, end));
    }
    return s;
}

/* Messages */

enum { PATH_BYTES = 400, KEY_BYTES = 60 };

static int shown_size(pl_slice key) {
    return (int)pl_utf8_valid_size(pl_slice_between(key, 0, PL_MIN(key.size, (size_t)KEY_BYTES)));
}

/* Writes backwards, so that it is the start of a long path that is left out. */
static const char *path_of(const pl_site *s, char path[PATH_BYTES]) {
    char *start = path + PATH_BYTES - 1;
    *start = '\0';
    for (; s && s->parent && start - path > KEY_BYTES + 8; s = s->parent) {
        char segment[KEY_BYTES + 2];
        size_t size =
            (size_t)(s->key.data ? snprintf(segment, sizeof segment, "/%.*s", shown_size(s->key), s->key.data)
                                 : snprintf(segment, sizeof segment, "/%zu", s->key.size));
        start -= size;
        memcpy(start, segment, size);
    }
    pl_slice head = pl_slice_of(s && s->parent ? "#/..." : "#");
    return memcpy(start - head.size, head.data, head.size);
}

void pl_site_refuse(pl_schema_job *j, const pl_site *keyword, const char *problem) {
    char path[PATH_BYTES];
    if (keyword->parent && keyword->key.data)
        pl_fail(j->st, PL_INVALID, "\"%.*s\" at %s in the schema %s", shown_size(keyword->key),
                keyword->key.data, path_of(keyword->parent, path), problem);
    else
        pl_fail(j->st, PL_INVALID, "the value at %s in the schema %s", path_of(keyword, path), problem);
    pl_job_stop(j);
}
