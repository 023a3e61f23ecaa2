/* metadata.c: the inputs and outputs that the model declares, and the server's other descriptions. */
#include "coordinator/api/open_inference/metadata.h"

#include "coordinator/api/open_inference/inference.h"
#include "coordinator/util/json.h"

enum { VLLM = 1 << PL_VLLM_DIALECT, TENSORRT = 1 << PL_TENSORRT_DIALECT, BOTH = VLLM | TENSORRT };

typedef struct {
    const char *name, *datatype;
    unsigned dialects;
    int dims[2]; /* A 0 ends them. */
} tensor_row;

/* What each server's own model declares, as far as it is supported. Every name is accepted under any
 * model. */
static const tensor_row inputs[] = {
    {.name = "text_input", .datatype = "BYTES", .dialects = BOTH, .dims = {1}},
    {.name = "max_tokens", .datatype = "INT32", .dialects = TENSORRT, .dims = {1}},
    {.name = "stream", .datatype = "BOOL", .dialects = BOTH, .dims = {1}},
    {.name = "exclude_input_in_output", .datatype = "BOOL", .dialects = BOTH, .dims = {1}},
    {.name = "sampling_parameters", .datatype = "BYTES", .dialects = VLLM, .dims = {1}},
    {.name = "return_finish_reason", .datatype = "BOOL", .dialects = VLLM, .dims = {1}},
    {.name = "return_cumulative_logprob", .datatype = "BOOL", .dialects = VLLM, .dims = {1}},
    {.name = "return_logprobs", .datatype = "BOOL", .dialects = VLLM, .dims = {1}},
    {.name = "return_log_probs", .datatype = "BOOL", .dialects = TENSORRT, .dims = {1}},
    {.name = "return_num_input_tokens", .datatype = "BOOL", .dialects = BOTH, .dims = {1}},
    {.name = "return_num_output_tokens", .datatype = "BOOL", .dialects = BOTH, .dims = {1}},
    {.name = "stop_words", .datatype = "BYTES", .dialects = TENSORRT, .dims = {-1}},
    {.name = "bad_words", .datatype = "BYTES", .dialects = TENSORRT, .dims = {-1}},
    {.name = "temperature", .datatype = "FP32", .dialects = TENSORRT, .dims = {1}},
    {.name = "top_p", .datatype = "FP32", .dialects = TENSORRT, .dims = {1}},
    {.name = "top_k", .datatype = "INT32", .dialects = TENSORRT, .dims = {1}},
    {.name = "repetition_penalty", .datatype = "FP32", .dialects = TENSORRT, .dims = {1}},
    {.name = "presence_penalty", .datatype = "FP32", .dialects = TENSORRT, .dims = {1}},
    {.name = "frequency_penalty", .datatype = "FP32", .dialects = TENSORRT, .dims = {1}},
    {.name = "length_penalty", .datatype = "FP32", .dialects = TENSORRT, .dims = {1}},
    {.name = "beam_width", .datatype = "INT32", .dialects = TENSORRT, .dims = {1}},
    {.name = "num_return_sequences", .datatype = "INT32", .dialects = TENSORRT, .dims = {1}},
    {.name = "end_id", .datatype = "INT32", .dialects = TENSORRT, .dims = {1}},
    {.name = "pad_id", .datatype = "INT32", .dialects = TENSORRT, .dims = {1}},
    {.name = "min_tokens", .datatype = "INT32", .dialects = TENSORRT, .dims = {1}},
    {.name = "min_length", .datatype = "INT32", .dialects = TENSORRT, .dims = {1}},
    {.name = "seed", .datatype = "UINT64", .dialects = TENSORRT, .dims = {1}},
    {.name = "random_seed", .datatype = "UINT64", .dialects = TENSORRT, .dims = {1}},
    {.name = "guided_decoding_guide_type", .datatype = "BYTES", .dialects = TENSORRT, .dims = {1}},
    {.name = "guided_decoding_guide", .datatype = "BYTES", .dialects = TENSORRT, .dims = {1}},
    {0},
};

static const tensor_row outputs[] = {
    {.name = "text_output", .datatype = "BYTES", .dialects = BOTH, .dims = {-1}},
    {.name = "finish_reason", .datatype = "BYTES", .dialects = VLLM, .dims = {-1}},
    {.name = "cumulative_logprob", .datatype = "FP32", .dialects = VLLM, .dims = {-1}},
    {.name = "logprobs", .datatype = "BYTES", .dialects = VLLM, .dims = {-1}},
    {.name = "prompt_logprobs", .datatype = "BYTES", .dialects = VLLM, .dims = {-1}},
    {.name = "num_input_tokens", .datatype = "UINT32", .dialects = VLLM, .dims = {1}},
    {.name = "num_output_tokens", .datatype = "UINT32", .dialects = VLLM, .dims = {-1}},
    {.name = "cum_log_probs", .datatype = "FP32", .dialects = TENSORRT, .dims = {-1}},
    {.name = "output_log_probs", .datatype = "FP32", .dialects = TENSORRT, .dims = {-1, -1}},
    {.name = "batch_index", .datatype = "INT32", .dialects = TENSORRT, .dims = {1}},
    {.name = "sequence_index", .datatype = "INT32", .dialects = TENSORRT, .dims = {1}},
    {.name = "num_input_tokens", .datatype = "INT32", .dialects = TENSORRT, .dims = {1}},
    {.name = "num_output_tokens", .datatype = "INT32", .dialects = TENSORRT, .dims = {1}},
    {0},
};

const char *pl_v2_find_model(const pl_frontend *frontend, pl_slice name, pl_slice version, pl_status *st) {
    if (version.size == 0 || pl_slice_is(version, PL_MODEL_VERSION))
        return pl_frontend_find_model(frontend, name, st);
    pl_fail(st, PL_INVALID, "there is no version \"%.*s\"; ask for version " PL_MODEL_VERSION ", or for none",
            PL_QUOTE(version));
    return NULL;
}

json_t *pl_v2_server_metadata(void) {
    return json_pack("{ss ss s[ssss]}", "name", "plimsoll", "version", PL_VERSION, "extensions",
                     "binary_tensor_data", "model_configuration", "parameters", "statistics");
}

static json_t *shape_of(const tensor_row *t, bool with_batch) {
    json_t *shape = with_batch ? json_pack("[i]", -1) : json_array();
    for (size_t i = 0; i < PL_COUNT(t->dims) && t->dims[i]; i++)
        pl_json_append(&shape, json_integer(t->dims[i]));
    return shape;
}

static json_t *config_entry(const tensor_row *t, bool is_input) {
    bool optional = strcmp(t->name, "text_input") != 0;
    return json_pack("{ss ss+ so so*}", "name", t->name, "data_type", "TYPE_",
                     strcmp(t->datatype, "BYTES") == 0 ? "STRING" : t->datatype, "dims", shape_of(t, false),
                     "optional", is_input ? json_boolean(optional) : NULL);
}

static json_t *describe(const tensor_row *rows, const char *model, bool as_config) {
    pl_v2_dialect dialect = pl_v2_dialect_of_name(model);
    json_t *list = json_array();
    for (const tensor_row *t = rows; t->name; t++) {
        if (!(t->dialects >> dialect & 1)) continue;
        pl_json_append(&list, as_config ? config_entry(t, rows == inputs)
                                        : json_pack("{ss ss so}", "name", t->name, "datatype", t->datatype,
                                                    "shape", shape_of(t, dialect == PL_TENSORRT_DIALECT)));
    }
    return list;
}

json_t *pl_v2_model_metadata(const char *model) {
    return json_pack("{ss s[s] ss so so}", "name", model, "versions", PL_MODEL_VERSION, "platform",
                     "plimsoll", "inputs", describe(inputs, model, false), "outputs",
                     describe(outputs, model, false));
}

json_t *pl_v2_model_config(const char *model) {
    /* clang-format off */
    return json_pack("{ss ss ss si so so s{sb}}",
                     "name", model,
                     "platform", "plimsoll",
                     "backend", "plimsoll",
                     "max_batch_size", pl_v2_dialect_of_name(model) == PL_TENSORRT_DIALECT ? PL_MAX_PROMPTS : 0,
                     "input", describe(inputs, model, true),
                     "output", describe(outputs, model, true),
                     "model_transaction_policy", "decoupled", true);
    /* clang-format on */
}

json_t *pl_v2_statistics(pl_frontend *frontend, const char *model) {
    pl_engine_stats s = pl_engine_statistics(frontend->engine);
    json_int_t completed = (json_int_t)s.requests[PL_COMPLETED];
    /* clang-format off */
    return json_pack("{s[{ss ss sI sI s{s{sI sI} s{sI}}}]}", "model_stats",
                     "name", model,
                     "version", PL_MODEL_VERSION,
                     "inference_count", completed,
                     "execution_count", (json_int_t)s.steps,
                     "inference_stats",
                     "success", "count", completed, "ns", (json_int_t)(s.duration.sum_seconds * 1e9),
                     "fail", "count", (json_int_t)s.requests[PL_REFUSED] + (json_int_t)s.requests[PL_FAILED]);
    /* clang-format on */
}

json_t *pl_v2_index(pl_frontend *frontend, bool only_ready) {
    bool ready = pl_frontend_ready(frontend, &(pl_status){0});
    const char *state = ready                              ? "READY"
                        : frontend->stopping               ? "UNLOADING"
                        : pl_engine_plan(frontend->engine) ? "UNAVAILABLE"
                                                           : "LOADING";
    json_t *models = json_array();
    for (size_t i = 0; i < frontend->config.model_name_count && (ready || !only_ready); i++)
        pl_json_append(&models, json_pack("{ss ss ss ss}", "name", frontend->config.model_names[i], "version",
                                          PL_MODEL_VERSION, "state", state, "reason", ""));
    return models;
}
