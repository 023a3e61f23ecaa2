/* inference.c: from inputs to the engine's request. */
#include "coordinator/api/open_inference/inference.h"

#include <stdlib.h>

#include "coordinator/text/folder.h"
#include "coordinator/util/json_request.h"

#define NESTED_OPTIONS_BYTES PL_MIB

#define BIT(kind) (1U << (kind))

const char *const pl_output_names[PL_OUTPUT_KINDS] = {
    "text_output",     "finish_reason",    "cumulative_logprob", "logprobs",
    "prompt_logprobs", "cum_log_probs",    "output_log_probs",   "batch_index",
    "sequence_index",  "num_input_tokens", "num_output_tokens",  "output"};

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
    /* MLServer's `extra` may hold the pipeline's generate_kwargs. */
    if (st->code == PL_OK && unfold(options, "sampling_parameters", st) && unfold(options, "extra", st))
        unfold(options, "generate_kwargs", st);
    return options;
}

/* MLServer streams by the route, and its pieces join up to the whole answer, which starts with the prompt.
 * Triton streams by an input, and never sends the prompt in a stream. */
static void read_manner(pl_inference *i, const pl_inputs *in, pl_form *f, pl_request *r) {
    bool is_mlserver = i->dialect == PL_MLSERVER_DIALECT;
    i->stream = is_mlserver && in->mlserver_stream;
    pl_form_flag(f, "stream", &i->stream);
    pl_form_flag(f, "streaming", &i->stream);
    pl_form_flag(f, "triton_enable_empty_final_response", &i->ends_with_empty_reply);
    pl_form_flag(f, "binary_data_output", &i->binary_outputs);
    bool excludes = i->stream && !is_mlserver;
    pl_form_flag(f, "exclude_input_in_output", &excludes);
    r->echo = !excludes;
    pl_form_flag(f, "return_full_text", &r->echo);
    if (i->stream && i->dialect == PL_TENSORRT_DIALECT)
        r->echo = false; /* there it applies to whole answers */
    if (i->stream && r->echo && !is_mlserver)
        pl_form_refuse(f, "exclude_input_in_output", "true in a stream");
    if (i->stream && !in->many_replies)
        pl_form_refuse(f, "stream", "false here; call ModelStreamInfer, /generate_stream or /infer_stream");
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
    if (r->sampling.has_logprobs) i->wanted |= BIT(PL_LOGPROBS_OUTPUT);
    if (r->sampling.has_prompt_logprobs) i->wanted |= BIT(PL_PROMPT_LOGPROBS_OUTPUT);
    for (size_t k = 0; k < PL_COUNT(switches); k++) {
        bool on = false;
        if (pl_form_flag(f, switches[k].name, &on) && on) i->wanted |= switches[k].outputs;
    }
    if (json_array_size(in->outputs) > 0) i->wanted = named_outputs(f, in->outputs);
    if (i->wanted & BIT(PL_PIPELINE_OUTPUT) && i->dialect != PL_MLSERVER_DIALECT)
        pl_form_refuse(
            f, "the prompt",
            "in args, array_inputs or text_inputs for the output named output; text_input has text_output");
    i->lists_logprobs = r->sampling.has_logprobs;
    r->sampling.has_logprobs |=
        (i->wanted & (BIT(PL_CUMULATIVE_LOGPROB_OUTPUT) | BIT(PL_CUM_LOG_PROBS_OUTPUT) |
                      BIT(PL_OUTPUT_LOG_PROBS_OUTPUT))) != 0;
}

static bool submit(pl_inference *i, pl_request *r, pl_wake *wake, void *context, pl_status *st) {
    i->n = (uint32_t)PL_MIN(PL_MAX(r->sampling.n, 1), PL_MAX_CHOICES); /* the engine refuses any other */
    i->choice_count = i->n * (uint32_t)PL_MIN(r->prompt_count, PL_MAX_PROMPTS);
    if (i->stream && !i->reply_for_each_choice && i->choice_count > PL_MAX_CHOICES)
        return pl_fail(st, PL_INVALID,
                       "each reply would list %u choices, but may list %d; send the prompts in parts",
                       i->choice_count, PL_MAX_CHOICES);
    size_t tracked = i->stream ? i->choice_count : 0;
    r->reader_bytes = PL_INFERENCE_ALLOWANCE_BYTES + tracked * sizeof *i->progress + i->history.capacity;
    i->call = pl_engine_submit(i->engine, r, wake, context, st);
    if (i->call && tracked > 0) i->progress = calloc(tracked, sizeof *i->progress);
    return i->call && (tracked == 0 || i->progress || pl_fail_memory(st));
}

bool pl_inference_start(pl_inference *i, pl_frontend *frontend, const pl_inputs *in, pl_scratch *scratch,
                        pl_wake *wake, void *context, pl_status *st) {
    if (!pl_engine_is_serving(frontend->engine, st)) return false;
    json_t *options = gather_options(in, st);
    *i = (pl_inference){.engine = frontend->engine, .dialect = pl_dialect_of_request(in, options)};
    pl_form f = pl_form_open(options, true, scratch, st);
    pl_request r = pl_read_dialect_options(i->dialect, i->engine, &f);
    r.tenant = in->tenant;
    pl_buffer chat_text = {0};
    read_manner(i, in, &f, &r);
    pl_inference_read_prompts(i, &f, &r, &chat_text);
    choose_outputs(i, in, &f, &r);
    bool ok = pl_form_close(&f) && submit(i, &r, wake, context, st);
    pl_buffer_free(&chat_text);
    json_decref(options);
    return ok;
}

void pl_inference_end(pl_inference *i) {
    pl_call_release(i->call);
    free(i->progress);
    pl_buffer_free(&i->history);
    i->call = NULL;
    i->progress = NULL;
}
