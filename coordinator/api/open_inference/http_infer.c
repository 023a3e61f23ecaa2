/* http_infer.c: /infer, /generate and their streams. MLServer's generate routes take tensors, and
 * Triton's a flat object, so the body tells which is meant. */
#include <stdio.h>
#include <stdlib.h>

#include "coordinator/api/open_inference/metadata.h"
#include "coordinator/api/open_inference/routes.h"
#include "coordinator/text/folder.h"
#include "coordinator/util/json_number.h"

/* Says how much of a body is JSON, when raw tensors follow it. */
#define JSON_LENGTH_HEADER "Inference-Header-Content-Length"

/* The request */

static pl_slice member_text(const json_t *object, const char *name) {
    return pl_slice_of_json(json_object_get(object, name));
}

/* The depth of a request is bounded, and so is this recursion. */
static bool flatten(json_t *data, pl_v2_inputs *in, pl_status *st) {
    if (!json_is_array(data) || pl_json_wide_text(data))
        return (json_array_size(in->values) < in->count ||
                pl_fail(st, PL_INVALID, "its data has more elements than its shape's %zu", in->count)) &&
               (json_array_append(in->values, data) == 0 || pl_fail_memory(st));
    for (size_t i = 0; i < json_array_size(data); i++)
        if (!flatten(json_array_get(data, i), in, st)) return false;
    return true;
}

static bool read_data(const json_t *tensor, pl_v2_inputs *in, pl_slice *binary, pl_status *st) {
    const json_t *size = json_object_get(json_object_get(tensor, "parameters"), "binary_data_size");
    pl_slice datatype = member_text(tensor, "datatype");
    json_t *data = json_object_get(tensor, "data");
    if (!size)
        return pl_v2_tensor_check_datatype(datatype, st) &&
               (data ? flatten(data, in, st) : pl_fail(st, PL_INVALID, "it has no data"));
    size_t bytes = (size_t)json_integer_value(size);
    if (bytes > binary->size)
        return pl_fail(
            st, PL_INVALID,
            "its binary_data_size passes the end of the request; check that, and " JSON_LENGTH_HEADER);
    pl_slice raw = {binary->data, bytes};
    *binary = pl_slice_between(*binary, bytes, binary->size);
    return pl_v2_tensor_decode(datatype, raw, in->count, in->values, st);
}

/* MLServer's own examples give -1 for a list's length. */
static bool read_tensor(const json_t *tensor, pl_v2_inputs *in, pl_slice *binary, pl_status *st) {
    const json_t *lengths = json_object_get(tensor, "shape");
    int64_t shape[8];
    size_t rank = json_array_size(lengths);
    bool shaped = json_is_array(lengths) && rank <= PL_COUNT(shape);
    for (size_t i = 0; shaped && i < rank; i++) {
        shaped = json_is_integer(json_array_get(lengths, i));
        shape[i] = json_integer_value(json_array_get(lengths, i));
    }
    if (!shaped || member_text(tensor, "name").size == 0)
        return pl_fail(st, PL_INVALID,
                       "each of inputs must have a name, a datatype, and a shape of up to %zu whole numbers",
                       PL_COUNT(shape));
    if (rank > 0 && shape[0] == -1)
        shape[0] = (int64_t)PL_MAX(json_array_size(json_object_get(tensor, "data")), 1);
    if (pl_v2_inputs_begin(in, member_text(tensor, "name"), shape, rank, st))
        read_data(tensor, in, binary, st);
    return pl_v2_inputs_end(in, member_text(json_object_get(tensor, "parameters"), "content_type"), st);
}

static bool read_output(pl_http_inference *h, const json_t *output, pl_v2_inputs *in, pl_status *st) {
    const json_t *parameters = json_object_get(output, "parameters"),
                 *binary = json_object_get(parameters, "binary_data");
    if (json_object_get(parameters, "shared_memory_region"))
        return pl_fail(st, PL_INVALID, "shared memory is not supported; take outputs in the reply");
    for (pl_v2_output_kind kind = 0; binary && kind < PL_OUTPUT_KINDS; kind++)
        if (pl_slice_is(member_text(output, "name"), pl_v2_output_names[kind]))
            *(json_is_true(binary) ? &h->binary_outputs : &h->json_outputs) |= 1U << kind;
    return json_array_append(in->outputs, json_object_get(output, "name")) == 0 ||
           pl_fail(st, PL_INVALID, "each of outputs must have a name");
}

static bool read_tensors(pl_http_inference *h, const json_t *body, pl_slice binary, pl_v2_inputs *in,
                         pl_status *st) {
    const json_t *inputs = json_object_get(body, "inputs"), *outputs = json_object_get(body, "outputs");
    if (!json_is_array(inputs))
        return pl_fail(st, PL_INVALID, "inputs must be a list of tensors; a flat object goes to /generate");
    for (size_t i = 0; i < json_array_size(inputs); i++)
        if (!read_tensor(json_array_get(inputs, i), in, &binary, st)) return false;
    for (size_t i = 0; i < json_array_size(outputs); i++)
        if (!read_output(h, json_array_get(outputs, i), in, st)) return false;
    return binary.size == 0 ||
           pl_fail(st, PL_INVALID, "%zu bytes of the request belong to no input; check each binary_data_size",
                   binary.size);
}

static bool copy_members(json_t *from, const char *const *skipped_names, json_t *to, pl_status *st) {
    const char *name;
    size_t size;
    json_t *value;
    json_object_keylen_foreach(from, name, size, value) {
        pl_slice key = {name, size};
        const char *const *skipped = skipped_names;
        while (*skipped && !pl_slice_is(key, *skipped)) skipped++;
        if (!*skipped && !json_is_null(value) && !pl_v2_inputs_set(to, key, json_incref(value), st))
            return false;
    }
    return true;
}

static bool read_envelope(pl_http_inference *h, json_t *body, pl_v2_inputs *in, pl_status *st) {
    json_t *parameters = json_object_get(body, "parameters"), *id = json_object_get(body, "id");
    h->id_size = json_string_length(id);
    if (h->id_size > sizeof h->id || (id && !json_is_null(id) && !json_is_string(id)))
        return pl_fail(st, PL_INVALID, "id must be a string of up to %zu bytes", sizeof h->id);
    memcpy(h->id, pl_slice_of_json(id).data, h->id_size);
    if (parameters && !json_is_null(parameters) && !json_is_object(parameters))
        return pl_fail(st, PL_INVALID, "parameters must be an object");
    /* Beside tensors, any other member is most likely an option in the wrong place, so it counts as one. */
    return copy_members(parameters, (const char *[]){NULL}, in->parameters, st) &&
           copy_members(body, (const char *[]){"id", "parameters", "inputs", "outputs", NULL}, in->tensors,
                        st);
}

typedef struct {
    bool may_be_flat; /* The body may be Triton's flat object instead of a list of tensors. */
    bool events;
} route_kind;

static void receive(pl_exchange *x, route_kind route) {
    pl_http_inference *h = pl_exchange_state(x);
    h->model = pl_v2_model_in_path(x);
    pl_slice text = pl_exchange_body(x);
    const char *header = pl_exchange_header(x, JSON_LENGTH_HEADER);
    size_t json_bytes = header ? PL_MIN(strtoull(header, NULL, 10), text.size) : text.size;
    json_t *body = h->model ? pl_exchange_parse(x, (pl_slice){text.data, json_bytes}) : NULL;
    if (!body) return;
    h->flat = route.may_be_flat && !json_object_get(body, "inputs");
    h->events = route.events;

    pl_status st = {0};
    pl_v2_inputs in = pl_v2_inputs_open(&st);
    in.model = h->model;
    in.tenant = pl_exchange_tenant(x);
    in.many_replies = in.mlserver_stream = route.events;
    if (st.code == PL_OK && read_envelope(h, body, &in, &st) &&
        (h->flat || read_tensors(h, body, pl_slice_between(text, json_bytes, text.size), &in, &st)) &&
        pl_inference_start(&h->inference, pl_exchange_frontend(x), &in, pl_exchange_scratch(x),
                           pl_exchange_wake, x, &st)) {
        pl_exchange_set_allowance(x, PL_INFERENCE_ALLOWANCE_BYTES);
    } else {
        pl_exchange_fail(x, &st);
    }
    pl_v2_inputs_free(&in);
}

void pl_v2_infer(pl_exchange *x) {
    receive(x, (route_kind){0});
}

void pl_v2_infer_stream(pl_exchange *x) {
    receive(x, (route_kind){.events = true});
}

void pl_v2_generate(pl_exchange *x) {
    receive(x, (route_kind){.may_be_flat = true});
}

void pl_v2_generate_stream(pl_exchange *x) {
    receive(x, (route_kind){.may_be_flat = true, .events = true});
}

void pl_v2_release(pl_exchange *x) {
    pl_http_inference *h = pl_exchange_state(x);
    pl_inference_end(&h->inference);
}

/* The replies */

static bool is_binary(const pl_http_inference *h, const pl_v2_tensor *t) {
    unsigned bit = 1U << t->kind;
    if (h->flat || h->events || h->json_outputs & bit) return false;
    return h->inference.binary_outputs || h->binary_outputs & bit;
}

static void put_tensor(pl_json_writer *w, const pl_v2_tensor *t, bool binary) {
    pl_json_begin_object(w, NULL);
    pl_json_put_text(w, "name", t->name);
    pl_json_put_text(w, "datatype", t->datatype);
    pl_json_begin_array(w, "shape");
    for (size_t i = 0; i < t->rank; i++) pl_json_put_integer(w, NULL, t->shape[i]);
    pl_json_end_array(w);
    if (binary || t->content_type) {
        pl_json_begin_object(w, "parameters");
        if (binary) {
            pl_json_put_integer(w, "binary_data_size", (int64_t)t->raw.size);
        } else {
            pl_json_put_text(w, "content_type", t->content_type);
        }
        pl_json_end_object(w);
    }
    if (!binary) pl_v2_tensor_put(w, "data", t, false);
    pl_json_end_object(w);
}

static void put_reply(pl_json_writer *w, const pl_http_inference *h, const pl_v2_outputs *outputs) {
    const pl_v2_tensor *end = outputs->tensors + outputs->count;
    pl_json_begin_object(w, NULL);
    pl_json_put_text(w, "model_name", h->model);
    pl_json_put_text(w, "model_version", PL_MODEL_VERSION);
    if (h->id_size > 0) pl_json_put_string(w, "id", (pl_slice){h->id, h->id_size});
    if (h->flat) {
        for (const pl_v2_tensor *t = outputs->tensors; t < end; t++) pl_v2_tensor_put(w, t->name, t, true);
    } else {
        pl_json_begin_object(w, "parameters");
        pl_json_end_object(w);
        pl_json_begin_array(w, "outputs");
        for (const pl_v2_tensor *t = outputs->tensors; t < end; t++) put_tensor(w, t, is_binary(h, t));
        pl_json_end_array(w);
    }
    pl_json_end_object(w);
}

static void append_binary(pl_exchange *x, const pl_http_inference *h, const pl_v2_outputs *outputs,
                          size_t json_bytes) {
    char length[24];
    snprintf(length, sizeof length, "%zu", json_bytes);
    for (const pl_v2_tensor *t = outputs->tensors; t < outputs->tensors + outputs->count; t++) {
        if (!is_binary(h, t)) continue;
        pl_exchange_add_header(x, JSON_LENGTH_HEADER, length);
        pl_buffer_append(pl_exchange_respond(x, 200, "application/octet-stream"), t->raw.data, t->raw.size);
    }
}

pl_produce_state pl_v2_produce(pl_exchange *x) {
    pl_http_inference *h = pl_exchange_state(x);
    pl_v2_outputs outputs;
    pl_status st = {0};
    pl_call_state state = pl_inference_next(&h->inference, &outputs, &st);
    if (state == PL_CALL_FAILED) pl_exchange_fail(x, &st);
    if (state != PL_CALL_REPLY) return PL_MORE_LATER;

    pl_buffer *out = pl_exchange_respond(x, 200, h->events ? PL_EVENTS_TYPE : PL_JSON_TYPE);
    if (h->events) pl_buffer_append_text(out, "data: ");
    put_reply(&(pl_json_writer){.out = out}, h, &outputs);
    if (h->events) pl_buffer_append_text(out, "\n\n");
    append_binary(x, h, &outputs, out->size);
    pl_v2_outputs_free(&outputs);
    return outputs.last ? PL_NO_MORE : PL_MORE_NOW;
}
