/* inference.c: from inputs to the engine's request. */
#include "coordinator/api/inference/inference.h"

#include <stdlib.h>

#include "common/base/json_request.h"
#include "coordinator/api/form.h"
#include "coordinator/text/folder.h"

#define VLLM_MAX_TOKENS 16
#define PIPELINE_MAX_TOKENS 256
#define NESTED_OPTIONS_BYTES PL_MIB

#define BIT(kind) (1U << (kind))

const char *const pl_output_names[PL_OUTPUT_KINDS] = {
    "text_output",     "finish_reason",    "cumulative_logprob", "logprobs",
    "prompt_logprobs", "cum_log_probs",    "output_log_probs",   "batch_index",
    "sequence_index",  "num_input_tokens", "num_output_tokens",  "output"};

pl_dialect pl_dialect_of_name(const char *model) {
    return strcmp(model, "ensemble") == 0 || strcmp(model, "tensorrt_llm_bls") == 0 ? PL_TENSORRT_DIALECT
                                                                                    : PL_VLLM_DIALECT;
}

static pl_dialect dialect_of(const pl_inputs *in) {
    if (json_object_get(in->tensors, "args") || json_object_get(in->tensors, "array_inputs"))
        return PL_MLSERVER_DIALECT;
    if (json_object_get(in->tensors, "sampling_parameters")) return PL_VLLM_DIALECT;
    return in->batched || json_object_get(in->tensors, "max_tokens") ? PL_TENSORRT_DIALECT
                                                                     : pl_dialect_of_name(in->model);
}

/* An option that holds further options, as an object or as its text, gives way to them. */
static bool unfold(json_t *options, const char *name, pl_status *st) {
    json_t *given = json_object_get(options, name);
    if (!given) return true;
    if (json_array_size(given) == 1) given = json_array_get(given, 0);
    pl_text text = pl_slice_of_json(given);
    bool empty = json_is_null(given) || (json_is_string(given) && text.size == 0);
    json_t *inner = text.size > 0
                        ? pl_json_parse_request(text.data, text.size, NESTED_OPTIONS_BYTES, name, st)
                        : json_incref(given);
    json_object_del(options, name);
    bool ok = inner &&
              (empty || json_is_object(inner) || pl_fail(st, PL_INVALID, "%s must be a JSON object", name)) &&
              (empty || json_object_update(options, inner) == 0 || pl_fail_memory(st));
    json_decref(inner);
    return ok;
}

static json_t *gather_options(const pl_inputs *in, pl_status *st) {
    json_t *options = json_copy(in->parameters);
    if (!options || json_object_update(options, in->tensors) != 0) pl_fail_memory(st);
    if (st->code == PL_OK && unfold(options, "sampling_parameters", st))
        unfold(options, "generate_kwargs", st);
    return options;
}

static void read_prompts(pl_inference *i, pl_form *f, pl_request *r) {
    const char *name = i->dialect != PL_MLSERVER_DIALECT    ? "text_input"
                       : json_object_get(f->unread, "args") ? "args"
                                                            : "array_inputs";
    const json_t *given = pl_form_value(f, name);
    if (!given) pl_form_refuse(f, "the input text_input (or MLServer's args or array_inputs)", "given");
    r->prompt_count = json_is_array(given) ? json_array_size(given) : 1;
    pl_prompt *prompts = pl_form_take(f, r->prompt_count, sizeof *prompts);
    r->prompts = prompts;
    for (size_t k = 0; prompts && k < r->prompt_count; k++) {
        const json_t *text = json_is_array(given) ? json_array_get(given, k) : given;
        if (!json_is_string(text)) pl_form_refuse(f, name, "a string or a list of strings");
        prompts[k] = (pl_prompt){.kind = PL_PROMPT_TEXT, .text = pl_slice_of_json(text)};
    }
    i->list_for_each_prompt = strcmp(name, "array_inputs") == 0 || r->prompt_count > 1;
}

/* TensorRT-LLM's -1 means that nothing ends the answer. */
static void read_end_token(pl_form *f, const char *name, pl_request *r) {
    int64_t token = 0;
    if (!pl_form_whole(f, name, &token)) return;
    r->ignore_eos |= token == -1;
    int32_t *tokens = token == -1 ? NULL : pl_form_take(f, r->stop_token_id_count + 1, sizeof *tokens);
    if (!tokens) return;
    for (size_t k = 0; k < r->stop_token_id_count; k++) tokens[k] = r->stop_token_ids[k];
    tokens[r->stop_token_id_count++] = (int32_t)PL_MAX(PL_MIN(token, INT32_MAX), INT32_MIN);
    r->stop_token_ids = tokens;
}

static bool asks_to_sample(const pl_form *f) {
    static const char *const names[] = {"temperature", "top_k", "top_p", "min_p"};
    for (size_t k = 0; k < PL_COUNT(names); k++)
        if (json_object_get(f->unread, names[k])) return true;
    return false;
}

static void read_sampling(const pl_inference *i, pl_form *f, pl_request *r) {
    bool samples = i->dialect == PL_VLLM_DIALECT || asks_to_sample(f);
    pl_form_flag(f, "do_sample", &samples);
    pl_form_sampling(f, r);
    if (!samples) r->temperature = 0;
    if (r->top_p == 0 && i->dialect == PL_TENSORRT_DIALECT) r->top_p = 1; /* its way of leaving it out */
    r->default_max_tokens = i->dialect == PL_MLSERVER_DIALECT ? PIPELINE_MAX_TOKENS : VLLM_MAX_TOKENS;
    r->has_max_tokens |= pl_form_whole(f, "max_new_tokens", &r->max_tokens);
    r->has_seed |= pl_form_whole(f, "random_seed", &r->seed);
    r->has_logprobs = pl_form_whole(f, "logprobs", &r->logprobs);
    pl_form_whole(f, "min_new_tokens", &r->min_tokens);
    pl_form_whole(f, "num_return_sequences", &r->n);
    pl_form_flag(f, "add_special_tokens", &r->add_special_tokens);
    pl_form_stops(f, "stop_words", r);
    pl_form_stops(f, "stop_sequence", r);
    pl_form_stops(f, "stop_strings", r);
    read_end_token(f, "end_id", r);
    read_end_token(f, "eos_token_id", r);
    /* The pipeline's min_length and max_length count the prompt too. */
    if (i->dialect != PL_MLSERVER_DIALECT) pl_form_whole(f, "min_length", &r->min_tokens);
}

static void read_manner(pl_inference *i, const pl_inputs *in, pl_form *f, pl_request *r) {
    pl_form_flag(f, "stream", &i->stream);
    pl_form_flag(f, "streaming", &i->stream);
    pl_form_flag(f, "triton_enable_empty_final_response", &i->ends_with_empty_reply);
    pl_form_flag(f, "binary_data_output", &i->binary_outputs);
    bool excludes = i->stream;
    pl_form_flag(f, "exclude_input_in_output", &excludes);
    r->echo = !excludes;
    pl_form_flag(f, "return_full_text", &r->echo);
    if (i->stream && i->dialect == PL_TENSORRT_DIALECT)
        r->echo = false; /* there it applies to whole answers */
    if (i->stream && r->echo) pl_form_refuse(f, "exclude_input_in_output", "true in a stream");
    if (i->stream && (!in->many_replies || i->dialect == PL_MLSERVER_DIALECT))
        pl_form_refuse(f, "stream", "false here; send text_input to ModelStreamInfer or /generate_stream");
    r->whole = !i->stream;
    i->reply_for_each_choice = i->dialect == PL_TENSORRT_DIALECT && in->many_replies;
}

static unsigned named_outputs(pl_form *f, const json_t *names) {
    unsigned named = 0;
    for (size_t k = 0; k < json_array_size(names) && pl_form_ok(f); k++) {
        pl_text name = pl_slice_of_json(json_array_get(names, k));
        pl_output_kind kind = 0;
        while (kind < PL_OUTPUT_KINDS && !pl_slice_is(name, pl_output_names[kind])) kind++;
        named |= BIT(kind);
        if (kind == PL_OUTPUT_KINDS)
            pl_fail(f->st, PL_INVALID, "there is no output \"%.*s\"; the model's metadata lists them",
                    PL_QUOTE(name));
    }
    return named;
}

static void choose_outputs(pl_inference *i, const pl_inputs *in, pl_form *f, pl_request *r) {
    static const struct {
        const char *name;
        unsigned outputs;
    } switches[] = {
        {"return_finish_reason", BIT(PL_FINISH_REASON_OUTPUT)},
        {"return_cumulative_logprob", BIT(PL_CUMULATIVE_LOGPROB_OUTPUT)},
        {"return_logprobs", BIT(PL_LOGPROBS_OUTPUT)},
        {"return_log_probs", BIT(PL_CUM_LOG_PROBS_OUTPUT) | BIT(PL_OUTPUT_LOG_PROBS_OUTPUT)},
        {"return_num_input_tokens", BIT(PL_INPUT_TOKENS_OUTPUT)},
        {"return_num_output_tokens", BIT(PL_OUTPUT_TOKENS_OUTPUT)},
    };
    i->wanted = BIT(i->dialect == PL_MLSERVER_DIALECT ? PL_PIPELINE_OUTPUT : PL_TEXT_OUTPUT);
    if (i->dialect == PL_TENSORRT_DIALECT)
        i->wanted |= BIT(PL_BATCH_INDEX_OUTPUT) | BIT(PL_SEQUENCE_INDEX_OUTPUT);
    if (r->has_logprobs) i->wanted |= BIT(PL_LOGPROBS_OUTPUT);
    if (r->has_prompt_logprobs) i->wanted |= BIT(PL_PROMPT_LOGPROBS_OUTPUT);
    for (size_t k = 0; k < PL_COUNT(switches); k++) {
        bool on = false;
        if (pl_form_flag(f, switches[k].name, &on) && on) i->wanted |= switches[k].outputs;
    }
    if (json_array_size(in->outputs) > 0) i->wanted = named_outputs(f, in->outputs);
    if (i->wanted & BIT(PL_PIPELINE_OUTPUT) && i->dialect != PL_MLSERVER_DIALECT)
        pl_form_refuse(f, "the prompt",
                       "in args or array_inputs for the output named output; text_input has text_output");
    i->lists_logprobs = r->has_logprobs;
    r->has_logprobs |= (i->wanted & (BIT(PL_CUMULATIVE_LOGPROB_OUTPUT) | BIT(PL_CUM_LOG_PROBS_OUTPUT) |
                                     BIT(PL_OUTPUT_LOG_PROBS_OUTPUT))) != 0;
}

static bool submit(pl_inference *i, pl_request *r, pl_wake *wake, void *context, pl_status *st) {
    i->n = (uint32_t)PL_MIN(PL_MAX(r->n, 1), PL_MAX_CHOICES); /* the engine refuses any other */
    i->choice_count = i->n * (uint32_t)PL_MIN(r->prompt_count, PL_MAX_PROMPTS);
    if (i->stream && !i->reply_for_each_choice && i->choice_count > PL_MAX_CHOICES)
        return pl_fail(st, PL_INVALID,
                       "each reply would list %u choices, but may list %d; send the prompts in parts",
                       i->choice_count, PL_MAX_CHOICES);
    size_t tracked = i->stream ? i->choice_count : 0;
    r->reader_bytes = PL_INFERENCE_ALLOWANCE_BYTES + tracked * sizeof *i->progress;
    i->call = pl_engine_submit(i->engine, r, wake, context, st);
    if (i->call && tracked > 0) i->progress = calloc(tracked, sizeof *i->progress);
    return i->call && (tracked == 0 || i->progress || pl_fail_memory(st));
}

bool pl_inference_start(pl_inference *i, pl_site *site, const pl_inputs *in, pl_scratch *scratch,
                        pl_wake *wake, void *context, pl_status *st) {
    if (!pl_engine_is_serving(site->engine, st)) return false;
    *i = (pl_inference){.engine = site->engine, .dialect = dialect_of(in)};
    pl_request r = pl_engine_defaults(site->engine);
    json_t *options = gather_options(in, st);
    pl_form f = pl_form_open(options, true, scratch, st);
    read_prompts(i, &f, &r);
    read_sampling(i, &f, &r);
    read_manner(i, in, &f, &r);
    choose_outputs(i, in, &f, &r);
    bool ok = pl_form_close(&f) && submit(i, &r, wake, context, st);
    json_decref(options);
    return ok;
}

void pl_inference_end(pl_inference *i) {
    pl_call_release(i->call);
    free(i->progress);
    i->call = NULL;
    i->progress = NULL;
}
