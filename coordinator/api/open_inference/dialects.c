/* dialects.c: tells which server a request was written for, and reads its options as that server would. */
#include "coordinator/api/open_inference/dialects.h"

#include "coordinator/text/folder.h"

#define VLLM_MAX_TOKENS 16
#define PIPELINE_MAX_TOKENS 256
#define PIPELINE_TOP_K 50

/* Which dialect */

static const char *const pipeline_inputs[] = {"args", "array_inputs", "text_inputs"};

bool pl_v2_is_pipeline_input(pl_slice name) {
    for (size_t i = 0; i < PL_COUNT(pipeline_inputs); i++)
        if (pl_slice_is(name, pipeline_inputs[i])) return true;
    return false;
}

const char *pl_v2_find_pipeline_input(const json_t *options) {
    for (size_t i = 0; i < PL_COUNT(pipeline_inputs); i++)
        if (json_object_get(options, pipeline_inputs[i])) return pipeline_inputs[i];
    return NULL;
}

pl_v2_dialect pl_v2_dialect_of_name(const char *model) {
    return strcmp(model, "ensemble") == 0 || strcmp(model, "tensorrt_llm_bls") == 0 ? PL_TENSORRT_DIALECT
                                                                                    : PL_VLLM_DIALECT;
}

/* Triton's generate routes take vLLM's options beside the prompt too, so a max_tokens input means
 * TensorRT-LLM only if the model's name is not the one from vLLM's examples. */
pl_v2_dialect pl_v2_dialect_of_request(const pl_v2_inputs *in, const json_t *options) {
    if (pl_v2_find_pipeline_input(options)) return PL_MLSERVER_DIALECT;
    if (json_object_get(in->tensors, "sampling_parameters")) return PL_VLLM_DIALECT;
    if (in->batched) return PL_TENSORRT_DIALECT;
    if (strcmp(in->model, "vllm_model") == 0) return PL_VLLM_DIALECT;
    return json_object_get(in->tensors, "max_tokens") ? PL_TENSORRT_DIALECT
                                                      : pl_v2_dialect_of_name(in->model);
}

/* Options */

static pl_request dialect_defaults(pl_v2_dialect dialect, pl_engine *engine) {
    pl_request r = pl_engine_defaults(engine);
    if (r.sampling.default_max_tokens == 0)
        r.sampling.default_max_tokens =
            dialect == PL_MLSERVER_DIALECT ? PIPELINE_MAX_TOKENS : VLLM_MAX_TOKENS;
    /* A filter is what makes TensorRT-LLM sample, so only the request may set one. To it, 0 means unset. */
    if (dialect == PL_TENSORRT_DIALECT) {
        r.sampling.top_k = 0;
        r.sampling.top_p = r.sampling.min_p = 0;
    }
    if (dialect == PL_MLSERVER_DIALECT && r.sampling.top_k == 0) r.sampling.top_k = PIPELINE_TOP_K;
    /* TensorRT-LLM and MLServer decide by their own rules whether to sample, even if the model is greedy. */
    if (dialect != PL_VLLM_DIALECT && r.sampling.temperature == 0) r.sampling.temperature = 1;
    r.echoes_uncut = true;
    return r;
}

/* TensorRT-LLM samples only with a filter, whatever the temperature, and transformers only with do_sample. */
static void choose_sampling(pl_v2_dialect dialect, pl_engine *engine, pl_form *f, pl_request *r) {
    bool has_filter = r->sampling.top_k != 0 || r->sampling.top_p != 0 || r->sampling.min_p != 0;
    bool samples = dialect == PL_TENSORRT_DIALECT   ? has_filter && r->sampling.top_k != 1
                   : dialect == PL_MLSERVER_DIALECT ? pl_engine_do_sample(engine)
                                                    : true;
    pl_form_flag(f, "do_sample", &samples);
    /* A negative temperature is left for the engine to refuse. */
    if (!samples && r->sampling.temperature > 0) r->sampling.temperature = 0;
    if (dialect == PL_TENSORRT_DIALECT && r->sampling.top_p == 0) r->sampling.top_p = 1;
}

/* The tokens given replace the model's own end tokens. TensorRT-LLM's -1 means that there is none. */
static void read_end_tokens(pl_form *f, const char *name, pl_request *r) {
    const int32_t *given = NULL;
    size_t count = 0;
    int64_t only = 0;
    int32_t narrowed = 0;
    if (json_array_size(json_object_get(f->unread, name)) > 1) {
        if (!pl_form_tokens(f, name, pl_form_value(f, name), &given, &count)) return;
    } else {
        if (!pl_form_integer(f, name, &only)) return;
        narrowed = (int32_t)PL_MAX(PL_MIN(only, INT32_MAX), INT32_MIN);
        given = &narrowed;
        count = only != -1;
    }
    int32_t *tokens = pl_form_take(f, r->sampling.stop_token_ids.count + count, sizeof *tokens);
    if (!tokens) return;
    for (size_t i = 0; i < r->sampling.stop_token_ids.count; i++)
        tokens[i] = r->sampling.stop_token_ids.items[i];
    for (size_t i = 0; i < count; i++) tokens[r->sampling.stop_token_ids.count++] = given[i];
    r->sampling.stop_token_ids.items = tokens;
    r->sampling.ignore_eos = true;
}

/* transformers counts the prompt in min_length, and TensorRT-LLM does not. min_new_tokens overrides it. */
static void read_lengths(pl_v2_dialect dialect, pl_form *f, bool has_min_new_tokens, pl_request *r) {
    pl_form_integer(f, "max_length", &r->max_length);
    int64_t min_length = 0;
    if (!pl_form_integer(f, "min_length", &min_length) || has_min_new_tokens) return;
    if (dialect == PL_MLSERVER_DIALECT) {
        r->min_length = min_length;
    } else {
        r->sampling.min_tokens = min_length;
    }
}

/* The pipeline's two ways to shorten a prompt. Its tokenizer cuts the end, to max_length if that is given. */
static void read_truncation(pl_form *f, pl_request *r) {
    bool truncates = false;
    if (pl_form_flag(f, "truncation", &truncates) && truncates) {
        r->sampling.truncate_prompt_tokens = r->max_length > 0 ? r->max_length : -1;
        r->sampling.truncation_side = PL_TRUNCATE_RIGHT;
    }
    pl_slice method;
    if (!pl_form_text(f, "handle_long_generation", &method)) return;
    if (!pl_slice_is(method, "hole") || truncates)
        pl_form_refuse(f, "handle_long_generation", "\"hole\", and come without truncation");
    r->sampling.truncate_prompt_tokens = -1;
    r->sampling.truncation_side = PL_TRUNCATE_LEFT;
}

pl_request pl_v2_read_options(pl_v2_dialect dialect, pl_engine *engine, pl_form *f) {
    pl_request r = dialect_defaults(dialect, engine);
    /* Unless the request says otherwise, the pipeline drops an end token only for being special. */
    r.keeps_end_token = dialect == PL_MLSERVER_DIALECT && !pl_form_has(f, "include_stop_str_in_output");
    bool has_min_new_tokens = pl_form_has(f, "min_new_tokens");
    pl_form_sampling(f, PL_OPEN_INFERENCE_API, &r.sampling);
    choose_sampling(dialect, engine, f, &r);
    read_lengths(dialect, f, has_min_new_tokens, &r);
    read_truncation(f, &r);
    read_end_tokens(f, "end_id", &r);
    read_end_tokens(f, "eos_token_id", &r);
    if (dialect == PL_TENSORRT_DIALECT && r.sampling.n == 0) r.sampling.n = 1; /* To it, 0 means unset. */
    pl_form_flag(f, "add_special_tokens", &r.add_special_tokens);
    return r;
}
