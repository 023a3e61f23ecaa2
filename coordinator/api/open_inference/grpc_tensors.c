/* grpc_tensors.c: copies tensors and parameters between protobuf's typed or raw contents and ours. */
#include "coordinator/api/open_inference/grpc_tensors.h"

typedef Inference__ModelInferRequest__InferInputTensor input_tensor;
typedef Inference__ModelInferResponse__InferOutputTensor output_tensor;
#define CHOICE(name) INFERENCE__INFER_PARAMETER__PARAMETER_CHOICE_##name##_PARAM

static bool add(json_t *values, json_t *value, pl_status *st) {
    return json_array_append_new(values, value) == 0 || pl_fail_memory(st);
}

static bool read_parameter(pl_v2_inputs *in, pl_slice name, const Inference__InferParameter *p,
                           pl_status *st) {
    json_t *one = json_array();
    bool ok = true;
    switch (p ? p->parameter_choice_case : INFERENCE__INFER_PARAMETER__PARAMETER_CHOICE__NOT_SET) {
    case CHOICE(BOOL): ok = add(one, json_boolean(p->bool_param), st); break;
    case CHOICE(INT64): ok = add(one, json_integer(p->int64_param), st); break;
    case CHOICE(UINT64): ok = add(one, json_integer((json_int_t)p->uint64_param), st); break;
    case CHOICE(DOUBLE): ok = pl_v2_tensor_add_real(one, p->double_param, false, st); break;
    case CHOICE(STRING): ok = pl_v2_tensor_add_text(one, pl_field_text(p->string_param), st); break;
    default: ok = add(one, json_null(), st);
    }
    ok = ok && pl_v2_inputs_set(in->parameters, name, json_incref(json_array_get(one, 0)), st);
    json_decref(one);
    return ok || pl_while(st, "reading the parameter %.*s", PL_QUOTE(name));
}

/* Options are cast to their own types, so whichever list holds the elements will do. */
static bool read_contents(const Inference__InferTensorContents *c, pl_v2_inputs *in, pl_status *st) {
    size_t count = c->n_bool_contents + c->n_int_contents + c->n_int64_contents + c->n_uint_contents +
                   c->n_uint64_contents + c->n_fp32_contents + c->n_fp64_contents + c->n_bytes_contents;
    bool ok = count == in->count ||
              pl_fail(st, PL_INVALID, "its data has %zu elements, but its shape has %zu", count, in->count);
    json_t *v = in->values;
    for (size_t i = 0; ok && i < c->n_bool_contents; i++) ok = add(v, json_boolean(c->bool_contents[i]), st);
    for (size_t i = 0; ok && i < c->n_int_contents; i++) ok = add(v, json_integer(c->int_contents[i]), st);
    for (size_t i = 0; ok && i < c->n_int64_contents; i++)
        ok = add(v, json_integer(c->int64_contents[i]), st);
    for (size_t i = 0; ok && i < c->n_uint_contents; i++) ok = add(v, json_integer(c->uint_contents[i]), st);
    for (size_t i = 0; ok && i < c->n_uint64_contents; i++)
        ok = add(v, json_integer((json_int_t)c->uint64_contents[i]), st);
    for (size_t i = 0; ok && i < c->n_fp32_contents; i++)
        ok = pl_v2_tensor_add_real(v, c->fp32_contents[i], true, st);
    for (size_t i = 0; ok && i < c->n_fp64_contents; i++)
        ok = pl_v2_tensor_add_real(v, c->fp64_contents[i], false, st);
    for (size_t i = 0; ok && i < c->n_bytes_contents; i++)
        ok = pl_v2_tensor_add_text(v, pl_field_text(c->bytes_contents[i]), st);
    return ok;
}

static pl_slice content_type_of(const input_tensor *t) {
    for (size_t i = 0; i < t->n_parameters; i++) {
        const Inference__InferParameter *p = t->parameters[i]->value;
        if (pl_field_equals(t->parameters[i]->key, "content_type") && p &&
            p->parameter_choice_case == CHOICE(STRING))
            return pl_field_text(p->string_param);
    }
    return pl_slice_of("");
}

/* MLServer's codecs give a content type. A request that was put together by hand may have none, but then has
 * the pipeline's inputs in typed contents, which Triton's clients never use. */
bool pl_v2_is_from_mlserver(const Inference__ModelInferRequest *request) {
    for (size_t i = 0; i < request->n_parameters; i++)
        if (pl_field_equals(request->parameters[i]->key, "content_type")) return true;
    for (size_t i = 0; i < request->n_inputs; i++) {
        const input_tensor *t = request->inputs[i];
        if (content_type_of(t).size > 0 ||
            (request->n_raw_input_contents == 0 && pl_v2_is_pipeline_input(pl_field_text(t->name))))
            return true;
    }
    return false;
}

static bool read_tensor(const input_tensor *t, const ProtobufCBinaryData *raw, pl_v2_inputs *in,
                        pl_status *st) {
    pl_slice datatype = pl_field_text(t->datatype);
    if (pl_v2_inputs_begin(in, pl_field_text(t->name), t->shape, t->n_shape, st) &&
        pl_v2_tensor_check_datatype(datatype, st)) {
        if (raw && t->contents && protobuf_c_message_get_packed_size(&t->contents->base) > 0) {
            pl_fail(st, PL_INVALID, "it has contents beside raw_input_contents; use one or the other");
        } else if (raw) {
            pl_v2_tensor_decode(datatype, pl_field_text(*raw), in->count, in->values, st);
        } else if (t->contents) {
            read_contents(t->contents, in, st);
        }
    }
    return pl_v2_inputs_end(in, content_type_of(t), st);
}

bool pl_v2_read_inputs(const Inference__ModelInferRequest *request, pl_v2_inputs *in, pl_status *st) {
    size_t raw_count = request->n_raw_input_contents;
    if (raw_count > 0 && raw_count != request->n_inputs)
        return pl_fail(st, PL_INVALID, "raw_input_contents has %zu entries for %zu inputs; give one for each",
                       raw_count, request->n_inputs);
    if (request->n_outputs > PL_OUTPUT_KINDS)
        return pl_fail(st, PL_INVALID, "more outputs are asked for than there are; name each once");
    bool ok = true;
    for (size_t i = 0; ok && i < request->n_inputs; i++)
        ok = read_tensor(request->inputs[i], raw_count ? &request->raw_input_contents[i] : NULL, in, st);
    for (size_t i = 0; ok && i < request->n_parameters; i++)
        ok =
            read_parameter(in, pl_field_text(request->parameters[i]->key), request->parameters[i]->value, st);
    for (size_t i = 0; ok && i < request->n_outputs; i++) {
        for (size_t j = 0; j < request->outputs[i]->n_parameters; j++)
            if (pl_field_equals(request->outputs[i]->parameters[j]->key, "shared_memory_region"))
                return pl_fail(st, PL_INVALID, "shared memory is not supported; take outputs in the reply");
        ok = pl_v2_tensor_add_text(in->outputs, pl_field_text(request->outputs[i]->name), st);
    }
    return ok;
}

static bool write_content_type(pl_rpc *rpc, const char *content_type, output_tensor *out) {
    out->parameters = pl_rpc_take_messages(
        rpc, &inference__model_infer_response__infer_output_tensor__parameters_entry__descriptor, 1);
    Inference__InferParameter **value = pl_rpc_take_messages(rpc, &inference__infer_parameter__descriptor, 1);
    if (!out->parameters || !value) return false;
    value[0]->parameter_choice_case = CHOICE(STRING);
    value[0]->string_param = pl_string_field(content_type);
    out->parameters[0]->key = pl_string_field("content_type");
    out->parameters[0]->value = value[0];
    out->n_parameters = 1;
    return true;
}

static bool write_contents(pl_rpc *rpc, const pl_v2_tensor *t, output_tensor *out) {
    Inference__InferTensorContents **contents =
        pl_rpc_take_messages(rpc, &inference__infer_tensor_contents__descriptor, 1);
    if (!contents) return false;
    Inference__InferTensorContents *c = out->contents = contents[0];
    size_t count = pl_v2_tensor_element_count(t);
    if (strcmp(t->datatype, "FP32") == 0) {
        c->fp32_contents = (float *)t->raw.data;
        c->n_fp32_contents = count;
    } else if (strcmp(t->datatype, "INT32") == 0) {
        c->int_contents = (int32_t *)t->raw.data;
        c->n_int_contents = count;
    } else if (strcmp(t->datatype, "UINT32") == 0) {
        c->uint_contents = (uint32_t *)t->raw.data;
        c->n_uint_contents = count;
    } else {
        c->bytes_contents = pl_rpc_take(rpc, count, sizeof *c->bytes_contents);
        if (!c->bytes_contents) return false;
        for (pl_slice raw = pl_slice_of_buffer(&t->raw); raw.size > 0;)
            c->bytes_contents[c->n_bytes_contents++] = pl_text_field(pl_v2_tensor_next_text(&raw));
    }
    return true;
}

bool pl_v2_write_outputs(pl_rpc *rpc, const pl_v2_outputs *outputs, bool raw,
                         Inference__ModelInferResponse *out) {
    out->outputs = pl_rpc_take_messages(
        rpc, &inference__model_infer_response__infer_output_tensor__descriptor, outputs->count);
    out->raw_output_contents = pl_rpc_take(rpc, outputs->count, sizeof *out->raw_output_contents);
    if (!out->outputs || !out->raw_output_contents) return false;
    for (const pl_v2_tensor *t = outputs->tensors; t < outputs->tensors + outputs->count; t++) {
        output_tensor *tensor = out->outputs[out->n_outputs++];
        tensor->name = pl_string_field(t->name);
        tensor->datatype = pl_string_field(t->datatype);
        tensor->shape = (int64_t *)t->shape;
        tensor->n_shape = t->rank;
        if (raw)
            out->raw_output_contents[out->n_raw_output_contents++] =
                pl_text_field(pl_slice_of_buffer(&t->raw));
        if ((!raw && !write_contents(rpc, t, tensor)) ||
            (t->content_type && !write_content_type(rpc, t->content_type, tensor)))
            return false;
    }
    return true;
}
