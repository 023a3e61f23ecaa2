/* inference.c: from inputs to the engine's request. */
#include "coordinator/api/open_inference/inference.h"

#include <stdlib.h>

#include "coordinator/api/open_inference/guides.h"
#include "coordinator/api/open_inference/prompts.h"
#include "coordinator/text/folder.h"

#define BIT(kind) (1U << (kind))

/* Replaces an option that holds further options with those options. */
static bool expand_nested(json_t *options, const char *name, pl_status *st) {
    json_t *inner = pl_v2_take_nested(options, name, st);
    if (inner && json_object_update(options, inner) != 0) pl_fail_memory(st);
    json_decref(inner);
    return st->code == PL_OK;
}

static json_t *gather_options(const pl_v2_inputs *in, pl_status *st) {
    json_t *options = json_copy(in->parameters);
    if (!options || json_object_update(options, in->tensors) != 0) pl_fail_memory(st);
    /* MLServer's `extra` may hold the pipeline's generate_kwargs. */
    if (st->code == PL_OK && expand_nested(options, "sampling_parameters", st) &&
        expand_nested(options, "extra", st) && expand_nested(options, "generate_kwargs", st))
        pl_v2_unpack_guides(options, st);
    return options;
}

/* To MLServer, the route says whether to stream, and a stream's pieces add up to the unstreamed answer, which
 * starts with the prompt. To Triton, an input says whether to stream, and a stream never holds the prompt. */
static void read_delivery(pl_inference *inference, const pl_v2_inputs *in, pl_form *f, pl_request *r) {
    bool is_mlserver = inference->dialect == PL_MLSERVER_DIALECT;
    inference->stream = is_mlserver && in->mlserver_stream;
    pl_form_flag(f, "stream", &inference->stream);
    pl_form_flag(f, "streaming", &inference->stream);
    pl_form_flag(f, "triton_enable_empty_final_response", &inference->ends_with_empty_reply);
    pl_form_flag(f, "binary_data_output", &inference->binary_outputs);
    bool excludes = inference->stream && !is_mlserver;
    pl_form_flag(f, "exclude_input_in_output", &excludes);
    r->echo = !excludes;
    pl_form_flag(f, "return_full_text", &r->echo);
    /* TensorRT-LLM applies exclude_input_in_output only to unstreamed answers. */
    if (inference->stream && inference->dialect == PL_TENSORRT_DIALECT) r->echo = false;
    if (inference->stream && r->echo && !is_mlserver)
        pl_form_refuse(f, "exclude_input_in_output", "true in a stream");
    if (inference->stream && !in->many_replies)
        pl_form_refuse(f, "stream", "false here; call ModelStreamInfer, /generate_stream or /infer_stream");
    r->unstreamed = !inference->stream;
    inference->reply_for_each_choice = inference->dialect == PL_TENSORRT_DIALECT && in->many_replies;
}

static unsigned named_outputs(pl_form *f, const json_t *names) {
    unsigned named = 0;
    for (size_t k = 0; k < json_array_size(names) && pl_form_ok(f); k++) {
        pl_slice name = pl_slice_of_json(json_array_get(names, k));
        pl_v2_output_kind kind = 0;
        while (kind < PL_OUTPUT_KINDS && !pl_slice_is(name, pl_v2_output_names[kind])) kind++;
        named |= BIT(kind);
        if (kind == PL_OUTPUT_KINDS)
            pl_fail(f->st, PL_INVALID, "there is no output \"%.*s\"; the model's metadata lists them",
                    PL_QUOTE(name));
    }
    return named;
}

static void choose_outputs(pl_inference *inference, const pl_v2_inputs *in, pl_form *f, pl_request *r) {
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
    inference->wanted = BIT(inference->dialect == PL_MLSERVER_DIALECT ? PL_PIPELINE_OUTPUT : PL_TEXT_OUTPUT);
    if (inference->dialect == PL_TENSORRT_DIALECT)
        inference->wanted |= BIT(PL_BATCH_INDEX_OUTPUT) | BIT(PL_SEQUENCE_INDEX_OUTPUT);
    if (r->sampling.has_logprobs) inference->wanted |= BIT(PL_LOGPROBS_OUTPUT);
    if (r->sampling.has_prompt_logprobs) inference->wanted |= BIT(PL_PROMPT_LOGPROBS_OUTPUT);
    for (size_t k = 0; k < PL_COUNT(switches); k++) {
        bool on = false;
        if (pl_form_flag(f, switches[k].name, &on) && on) inference->wanted |= switches[k].outputs;
    }
    if (json_array_size(in->outputs) > 0) inference->wanted = named_outputs(f, in->outputs);
    if (inference->wanted & BIT(PL_PIPELINE_OUTPUT) && inference->dialect != PL_MLSERVER_DIALECT)
        pl_form_refuse(
            f, "the prompt",
            "in args, array_inputs or text_inputs for the output named output; text_input has text_output");
    inference->lists_logprobs = r->sampling.has_logprobs;
    r->sampling.has_logprobs |=
        (inference->wanted & (BIT(PL_CUMULATIVE_LOGPROB_OUTPUT) | BIT(PL_CUM_LOG_PROBS_OUTPUT) |
                              BIT(PL_OUTPUT_LOG_PROBS_OUTPUT))) != 0;
}

static bool submit(pl_inference *inference, pl_request *r, pl_wake *wake, void *context, pl_status *st) {
    inference->n =
        (uint32_t)PL_MIN(PL_MAX(r->sampling.n, 1), PL_MAX_CHOICES); /* The engine refuses any other n. */
    inference->choice_count = inference->n * (uint32_t)PL_MIN(r->prompt_count, PL_MAX_PROMPTS);
    if (inference->stream && !inference->reply_for_each_choice && inference->choice_count > PL_MAX_CHOICES)
        return pl_fail(st, PL_INVALID,
                       "each reply would list %u choices, but may list %d; send the prompts in parts",
                       inference->choice_count, PL_MAX_CHOICES);
    size_t tracked = inference->stream ? inference->choice_count : 0;
    r->reader_bytes = PL_INFERENCE_ALLOWANCE_BYTES + tracked * sizeof *inference->choices +
                      inference->history.json.capacity;
    inference->call = pl_engine_submit(inference->engine, r, wake, context, st);
    if (inference->call && tracked > 0) inference->choices = calloc(tracked, sizeof *inference->choices);
    return inference->call && (tracked == 0 || inference->choices || pl_fail_memory(st));
}

bool pl_inference_start(pl_inference *inference, pl_frontend *frontend, const pl_v2_inputs *in,
                        pl_scratch *scratch, pl_wake *wake, void *context, pl_status *st) {
    if (!pl_engine_is_serving(frontend->engine, st)) return false;
    json_t *options = gather_options(in, st);
    *inference = (pl_inference){.engine = frontend->engine, .dialect = pl_v2_dialect_of_request(in, options)};
    pl_form f = pl_form_open(options, true, scratch, st);
    pl_request r = pl_v2_read_options(inference->dialect, inference->engine, &f);
    r.tenant = in->tenant;
    pl_buffer chat_text = {0};
    read_delivery(inference, in, &f, &r);
    pl_v2_read_prompts(inference, &f, &r, &chat_text);
    pl_v2_read_guide(&f, &r.constraint);
    choose_outputs(inference, in, &f, &r);
    bool ok = pl_form_close(&f) && submit(inference, &r, wake, context, st);
    pl_buffer_free(&chat_text);
    json_decref(options);
    return ok;
}

void pl_inference_end(pl_inference *inference) {
    pl_call_release(inference->call);
    free(inference->choices);
    pl_buffer_free(&inference->history.json);
    inference->call = NULL;
    inference->choices = NULL;
}
