#include "coordinator/api/open_inference/metadata.h"

#include "coordinator/api/open_inference/inference.h"
#include "coordinator/util/json.h"

enum { VLLM = 1 << PL_VLLM_DIALECT, TENSORRT = 1 << PL_TENSORRT_DIALECT, BOTH = VLLM | TENSORRT };

typedef struct {
    const char *name, *datatype;
    unsigned dialects;
    int dims[2]; /* 0 ends them */
} tensor_row;

/* What each server's own model declares, as far as it is supported. Every name is accepted under any
 * model. */
static const tensor_row inputs[] = {
    {"text_input", "BYTES", BOTH, {1}},
    {"max_tokens", "INT32", TENSORRT, {1}},
    {"stream", "BOOL", BOTH, {1}},
    {"exclude_input_in_output", "BOOL", BOTH, {1}},
    {"sampling_parameters", "BYTES", VLLM, {1}},
    {"return_finish_reason", "BOOL", VLLM, {1}},
    {"return_cumulative_logprob", "BOOL", VLLM, {1}},
    {"return_logprobs", "BOOL", VLLM, {1}},
    {"return_log_probs", "BOOL", TENSORRT, {1}},
    {"return_num_input_tokens", "BOOL", BOTH, {1}},
    {"return_num_output_tokens", "BOOL", BOTH, {1}},
    {"stop_words", "BYTES", TENSORRT, {-1}},
    {"bad_words", "BYTES", TENSORRT, {-1}},
    {"temperature", "FP32", TENSORRT, {1}},
    {"top_p", "FP32", TENSORRT, {1}},
    {"top_k", "INT32", TENSORRT, {1}},
    {"repetition_penalty", "FP32", TENSORRT, {1}},
    {"presence_penalty", "FP32", TENSORRT, {1}},
    {"frequency_penalty", "FP32", TENSORRT, {1}},
    {"length_penalty", "FP32", TENSORRT, {1}},
    {"beam_width", "INT32", TENSORRT, {1}},
    {"num_return_sequences", "INT32", TENSORRT, {1}},
    {"end_id", "INT32", TENSORRT, {1}},
    {"pad_id", "INT32", TENSORRT, {1}},
    {"min_tokens", "INT32", TENSORRT, {1}},
    {"min_length", "INT32", TENSORRT, {1}},
    {"seed", "UINT64", TENSORRT, {1}},
    {"random_seed", "UINT64", TENSORRT, {1}},
    {0},
};

static const tensor_row outputs[] = {
    {"text_output", "BYTES", BOTH, {-1}},
    {"finish_reason", "BYTES", VLLM, {-1}},
    {"cumulative_logprob", "FP32", VLLM, {-1}},
    {"logprobs", "BYTES", VLLM, {-1}},
    {"prompt_logprobs", "BYTES", VLLM, {-1}},
    {"num_input_tokens", "UINT32", VLLM, {1}},
    {"num_output_tokens", "UINT32", VLLM, {-1}},
    {"cum_log_probs", "FP32", TENSORRT, {-1}},
    {"output_log_probs", "FP32", TENSORRT, {-1, -1}},
    {"batch_index", "INT32", TENSORRT, {1}},
    {"sequence_index", "INT32", TENSORRT, {1}},
    {"num_input_tokens", "INT32", TENSORRT, {1}},
    {"num_output_tokens", "INT32", TENSORRT, {1}},
    {0},
};

const char *pl_v2_find_model(const pl_frontend *frontend, pl_text name, pl_text version, pl_status *st) {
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

static json_t *configure(const tensor_row *t, bool is_input) {
    bool optional = strcmp(t->name, "text_input") != 0;
    return json_pack("{ss ss+ so so*}", "name", t->name, "data_type", "TYPE_",
                     strcmp(t->datatype, "BYTES") == 0 ? "STRING" : t->datatype, "dims", shape_of(t, false),
                     "optional", is_input ? json_boolean(optional) : NULL);
}

static json_t *describe(const tensor_row *rows, const char *model, bool as_config) {
    pl_dialect dialect = pl_dialect_of_name(model);
    json_t *list = json_array();
    for (const tensor_row *t = rows; t->name; t++) {
        if (!(t->dialects >> dialect & 1)) continue;
        pl_json_append(&list, as_config ? configure(t, rows == inputs)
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
                     "max_batch_size", pl_dialect_of_name(model) == PL_TENSORRT_DIALECT ? PL_MAX_PROMPTS : 0,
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
