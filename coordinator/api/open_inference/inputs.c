/* inputs.c: checks each input tensor against its shape, and decodes MLServer's content types. */
#include "coordinator/api/open_inference/inputs.h"

#include <stdio.h>

#include "coordinator/api/frontend.h"
#include "coordinator/api/open_inference/dialects.h"
#include "coordinator/text/folder.h"
#include "coordinator/util/json_request.h"

#define NESTED_OPTIONS_BYTES PL_MIB

pl_v2_inputs pl_v2_inputs_open(pl_status *st) {
    pl_v2_inputs in = {.tensors = json_object(), .parameters = json_object(), .outputs = json_array()};
    if (!in.tensors || !in.parameters || !in.outputs) pl_fail_memory(st);
    return in;
}

void pl_v2_inputs_free(pl_v2_inputs *in) {
    json_decref(in->tensors);
    json_decref(in->parameters);
    json_decref(in->outputs);
}

bool pl_v2_inputs_set(json_t *object, pl_slice name, json_t *value, pl_status *st) {
    char key[128];
    snprintf(key, sizeof key, "%.*s", PL_QUOTE(name));
    if (json_object_get(object, key)) {
        pl_fail(st, PL_INVALID, "%s is given twice; give it once", key);
    } else if (json_object_size(object) == PL_MAX_FIELDS) {
        pl_fail(st, PL_INVALID, "the request has more than %d inputs or parameters; send fewer",
                PL_MAX_FIELDS);
    } else if (strlen(key) < name.size) {
        pl_fail(st, PL_INVALID, "\"%s...\" is not an option here; leave it out", key);
    } else {
        return json_object_set_new_nocheck(object, key, value) == 0 || pl_fail_memory(st);
    }
    json_decref(value);
    return false;
}

json_t *pl_v2_take_nested(json_t *options, const char *name, pl_status *st) {
    json_t *given = json_object_get(options, name);
    if (json_array_size(given) == 1) given = json_array_get(given, 0);
    pl_slice text = pl_slice_of_json(given);
    json_t *inner = NULL;
    if (text.size > 0) {
        inner = pl_json_parse_request(text.data, text.size, NESTED_OPTIONS_BYTES, name, st);
    } else if (!json_is_null(given) && !json_is_string(given)) {
        inner = json_incref(given);
    }
    json_object_del(options, name);
    if (inner && !json_is_object(inner)) pl_fail(st, PL_INVALID, "%s must be a JSON object", name);
    if (json_object_size(inner) > 0) return inner;
    json_decref(inner);
    return NULL;
}

bool pl_v2_inputs_begin(pl_v2_inputs *in, pl_slice name, const int64_t *shape, size_t rank, pl_status *st) {
    in->name = name;
    in->values = json_array();
    in->count = 1;
    for (size_t i = 0; i < rank; i++) {
        if (shape[i] < 0)
            return pl_fail(st, PL_INVALID, "its shape has a negative length; give the real one");
        in->count = pl_mul(in->count, (size_t)shape[i]);
    }
    in->rows = rank > 1 ? (size_t)shape[0] : 1;
    in->batched |= rank > 1 && pl_slice_is(name, "text_input");
    in->total_count = pl_add(in->total_count, in->count);
    if (in->total_count > PL_MAX_INPUT_ELEMENTS)
        return pl_fail(st, PL_INVALID, "the inputs have more than %zu elements; send them in parts",
                       PL_MAX_INPUT_ELEMENTS);
    return in->values || pl_fail_memory(st);
}

static bool holds_prompts(pl_slice name) {
    return pl_slice_is(name, "text_input") || pl_v2_is_pipeline_input(name);
}

/* An option has a row for each prompt of a batch, and the engine takes one set of options. MLServer's codecs
 * write a list of n values as [n, 1], so where `may_be_list`, rows that differ are kept. */
static bool keep_one_row(pl_v2_inputs *in, bool may_be_list, pl_status *st) {
    size_t width = in->count / in->rows;
    for (size_t i = width; i < in->count; i++)
        if (!json_equal(json_array_get(in->values, i), json_array_get(in->values, i % width)))
            return may_be_list ||
                   pl_fail(
                       st, PL_INVALID,
                       "it differs between the prompts of the batch; send those in requests of their own");
    for (size_t i = in->count; i-- > width;) json_array_remove(in->values, i);
    return true;
}

/* An element's tree may take only a little more memory than its string did, so the request stays bounded. */
static bool parse_elements(pl_v2_inputs *in, pl_status *st) {
    size_t spare_bytes = PL_MIB / 16;
    for (size_t i = 0; i < json_array_size(in->values); i++) {
        pl_slice text = pl_slice_of_json(json_array_get(in->values, i));
        size_t own_bytes = 3 * text.size + 256;
        pl_json_tree tree =
            pl_json_build_request(text.data, text.size, own_bytes + spare_bytes, "an element", st);
        if (!tree.root || json_array_set_new(in->values, i, tree.root) != 0) return false;
        spare_bytes = pl_sub(spare_bytes, pl_sub(tree.bytes, own_bytes));
    }
    return true;
}

/* What MLServer's codecs make of a tensor. */
typedef struct {
    const char *name;
    bool is_json, is_single;
} codec;

static const codec *find_codec(pl_slice content_type, pl_status *st) {
    static const codec codecs[] = {{.name = ""},
                                   {.name = "str"},
                                   {.name = "np"},
                                   {.name = "nplist"},
                                   {.name = "raw", .is_single = true},
                                   {.name = "hg_json", .is_json = true},
                                   {.name = "hg_jsonlist", .is_json = true}};
    for (size_t i = 0; i < PL_COUNT(codecs); i++)
        if (pl_slice_is(content_type, codecs[i].name)) return &codecs[i];
    pl_fail(
        st, PL_INVALID,
        "its content_type \"%.*s\" is not supported; use str, raw, np, hg_json or, for a chat, hg_jsonlist",
        PL_QUOTE(content_type));
    return NULL;
}

bool pl_v2_inputs_end(pl_v2_inputs *in, pl_slice content_type, pl_status *st) {
    size_t given = json_array_size(in->values);
    const codec *c = st->code == PL_OK ? find_codec(content_type, st) : NULL;
    bool has_rows = c && !c->is_json && in->rows > 1 && !holds_prompts(in->name);
    bool ok =
        c &&
        (given == in->count ||
         pl_fail(st, PL_INVALID, "its data has %zu elements, but its shape has %zu", given, in->count)) &&
        (!has_rows || keep_one_row(in, content_type.size > 0, st)) &&
        (!c->is_json || parse_elements(in, st)) &&
        pl_v2_inputs_set(in->tensors, in->name,
                         json_incref(c->is_single && given == 1 ? json_array_get(in->values, 0) : in->values),
                         st);
    json_decref(in->values);
    in->values = NULL;
    return ok || pl_while(st, "reading the input %.*s", PL_QUOTE(in->name));
}
