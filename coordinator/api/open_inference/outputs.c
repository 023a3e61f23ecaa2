/* outputs.c: from the engine's replies to tensors. Each output has a row for each choice that a reply
 * covers. */
#include "coordinator/api/logprobs.h"
#include "coordinator/api/open_inference/prompts.h"

const char *const pl_v2_output_names[PL_OUTPUT_KINDS] = {
    [PL_TEXT_OUTPUT] = "text_output",
    [PL_FINISH_REASON_OUTPUT] = "finish_reason",
    [PL_CUMULATIVE_LOGPROB_OUTPUT] = "cumulative_logprob",
    [PL_LOGPROBS_OUTPUT] = "logprobs",
    [PL_PROMPT_LOGPROBS_OUTPUT] = "prompt_logprobs",
    [PL_CUM_LOG_PROBS_OUTPUT] = "cum_log_probs",
    [PL_OUTPUT_LOG_PROBS_OUTPUT] = "output_log_probs",
    [PL_BATCH_INDEX_OUTPUT] = "batch_index",
    [PL_SEQUENCE_INDEX_OUTPUT] = "sequence_index",
    [PL_INPUT_TOKENS_OUTPUT] = "num_input_tokens",
    [PL_OUTPUT_TOKENS_OUTPUT] = "num_output_tokens",
    [PL_PIPELINE_OUTPUT] = "output",
};

/* JSON text that becomes one element of a BYTES tensor. A zeroed one is empty. */
typedef struct {
    pl_buffer text;
    pl_json_writer writer;
} json_element;

/* One choice's part of a reply. */
typedef struct {
    uint32_t index, prompt_tokens, tokens;
    pl_v2_choice_state state;
    pl_buffer text;
    json_element logprobs, prompt_logprobs;
} row;

typedef struct {
    pl_inference *inference;
    pl_buffer raw[PL_OUTPUT_KINDS];
    pl_buffer logprobs, lengths; /* float and uint32_t: output_log_probs, before its rows are padded */
    json_element results;        /* the pipeline's, for the current prompt */
    uint32_t rows, longest;
    size_t bytes;
} builder;

static bool wants(const builder *b, pl_v2_output_kind kind) {
    return b->inference->wanted >> kind & 1;
}

/* The writer of an element that is a list. The list begins when this is first called. */
static pl_json_writer *list_writer(json_element *list) {
    list->writer.out = &list->text;
    if (list->writer.depth == 0) pl_json_begin_array(&list->writer, NULL);
    return &list->writer;
}

static void take_reply(builder *b, row *r, const pl_reply *reply) {
    const pl_inference *inference = b->inference;
    pl_buffer_append_slice(&r->text, reply->text);
    for (size_t k = 0; k < reply->prompt_logprob_count && wants(b, PL_PROMPT_LOGPROBS_OUTPUT); k++)
        pl_put_ranked_logprobs(list_writer(&r->prompt_logprobs), inference->engine,
                               &reply->prompt_logprobs[k], reply->prompt_logprob_alternatives);
    for (size_t k = 0; reply->logprobs && k < reply->token_count; k++) {
        const pl_score *score = &reply->logprobs[k];
        r->state.logprob_sum += score->logprob;
        if (wants(b, PL_OUTPUT_LOG_PROBS_OUTPUT))
            pl_buffer_append(&b->logprobs, &score->logprob, sizeof(float));
        if (wants(b, PL_LOGPROBS_OUTPUT) && inference->lists_logprobs)
            pl_put_ranked_logprobs(list_writer(&r->logprobs), inference->engine, score,
                                   reply->logprob_alternatives);
    }
    r->prompt_tokens = reply->prompt_tokens;
    r->tokens += (uint32_t)reply->token_count;
    r->state.finish = reply->finish;
}

/* Moves the element to the end of the tensor, and leaves it empty. */
static void append_element(pl_buffer *raw, json_element *element) {
    pl_v2_tensor_append_text(raw, pl_slice_of_buffer(&element->text));
    raw->failed |= element->text.failed;
    pl_buffer_truncate(&element->text, 0);
}

static void append_list(pl_buffer *raw, json_element *list, bool present) {
    if (present) {
        pl_json_end_array(list_writer(list));
        append_element(raw, list);
    } else {
        pl_v2_tensor_append_text(raw, pl_slice_of("null"));
    }
}

static void put_result(pl_json_writer *w, pl_slice text) {
    pl_json_begin_object(w, NULL);
    pl_json_put_string(w, "generated_text", text);
    pl_json_end_object(w);
}

/* For a single prompt, each result is an element. For a list of prompts, each prompt's results are one. */
static void append_result(builder *b, const row *r) {
    const pl_inference *inference = b->inference;
    pl_buffer *raw = &b->raw[PL_PIPELINE_OUTPUT];
    pl_slice text = pl_slice_of_buffer(&r->text);
    if (inference->list_for_each_prompt) {
        put_result(list_writer(&b->results), text);
        if (r->index % inference->n == inference->n - 1) append_list(raw, &b->results, true);
        return;
    }
    if (inference->history.json.size > 0) {
        pl_v2_history_complete(&inference->history, text, &b->results.text);
    } else {
        put_result(&b->results.writer, text);
    }
    append_element(raw, &b->results);
}

static void append_count(pl_buffer *raw, uint32_t count) {
    pl_buffer_append(raw, &count, sizeof count);
}

static void append_value(builder *b, pl_v2_output_kind kind, row *r) {
    const pl_inference *inference = b->inference;
    pl_buffer *raw = &b->raw[kind];
    pl_finish finish = r->state.finish;
    switch (kind) {
    case PL_TEXT_OUTPUT: pl_v2_tensor_append_text(raw, pl_slice_of_buffer(&r->text)); break;
    case PL_FINISH_REASON_OUTPUT:
        pl_v2_tensor_append_text(raw, pl_slice_of(finish == PL_UNFINISHED ? "None" : pl_finish_name(finish)));
        break;
    case PL_CUMULATIVE_LOGPROB_OUTPUT:
    case PL_CUM_LOG_PROBS_OUTPUT:
        pl_buffer_append(raw, &(float){(float)r->state.logprob_sum}, sizeof(float));
        break;
    case PL_LOGPROBS_OUTPUT: append_list(raw, &r->logprobs, inference->lists_logprobs); break;
    case PL_PROMPT_LOGPROBS_OUTPUT:
        append_list(raw, &r->prompt_logprobs, r->prompt_logprobs.writer.depth > 0);
        break;
    case PL_OUTPUT_LOG_PROBS_OUTPUT: append_count(&b->lengths, r->tokens); break;
    case PL_BATCH_INDEX_OUTPUT: append_count(raw, r->index / inference->n); break;
    case PL_SEQUENCE_INDEX_OUTPUT: append_count(raw, r->index % inference->n); break;
    case PL_INPUT_TOKENS_OUTPUT:
        /* This has a count for each prompt, or in a stream only for the prompt that advanced. */
        if (inference->reply_for_each_choice ||
            (inference->stream ? r->prompt_tokens > 0 : r->index % inference->n == 0))
            append_count(raw, r->prompt_tokens);
        break;
    case PL_OUTPUT_TOKENS_OUTPUT: append_count(raw, r->tokens); break;
    case PL_PIPELINE_OUTPUT: append_result(b, r); break;
    case PL_OUTPUT_KINDS: break;
    }
}

/* Frees the row. */
static void append_row(builder *b, row *r) {
    b->rows++;
    b->longest = PL_MAX(b->longest, r->tokens);
    b->bytes = b->results.text.size +
               (wants(b, PL_OUTPUT_LOG_PROBS_OUTPUT) ? sizeof(float) * b->rows * b->longest : 0);
    for (pl_v2_output_kind kind = 0; kind < PL_OUTPUT_KINDS; kind++) {
        if (wants(b, kind)) append_value(b, kind, r);
        b->raw[kind].failed |= r->text.failed;
        b->bytes += b->raw[kind].size;
    }
    pl_buffer_free(&r->text);
    pl_buffer_free(&r->logprobs.text);
    pl_buffer_free(&r->prompt_logprobs.text);
}

static bool check_size(size_t bytes, pl_status *st) {
    return bytes < PL_MAX_REPLY_BYTES - PL_SMALL_MESSAGE_BYTES ||
           pl_fail(st, PL_INVALID,
                   "the answer would pass the %s of one reply; set stream, or send the prompts in parts",
                   pl_size_text(PL_MAX_REPLY_BYTES).text);
}

static bool append_complete_choice(builder *b, uint32_t index, pl_status *st) {
    row r = {.index = index};
    pl_reply reply;
    pl_call_seek(b->inference->call, index);
    while (check_size(b->bytes + r.text.size + r.logprobs.text.size + r.prompt_logprobs.text.size, st) &&
           pl_call_next(b->inference->call, &reply, st) == PL_CALL_REPLY)
        take_reply(b, &r, &reply);
    append_row(b, &r);
    return st->code == PL_OK && check_size(b->bytes, st);
}

/* vLLM's form lists every choice, with nothing new for all but one. */
static void append_increment(builder *b, const pl_reply *reply) {
    pl_inference *inference = b->inference;
    uint32_t first = inference->reply_for_each_choice ? reply->index : 0,
             end = inference->reply_for_each_choice ? first + 1 : inference->choice_count;
    for (uint32_t index = first; index < end; index++) {
        row r = {.index = index, .state = inference->choices[index]};
        if (index == reply->index) take_reply(b, &r, reply);
        inference->choices[index] = r.state;
        append_row(b, &r);
    }
    inference->choices_done += reply->finish != PL_UNFINISHED;
}

static void pad_logprobs(builder *b) {
    pl_buffer *raw = &b->raw[PL_OUTPUT_LOG_PROBS_OUTPUT];
    raw->failed |= b->logprobs.failed || b->lengths.failed;
    const float *next = (const float *)b->logprobs.data;
    for (uint32_t r = 0; r < b->rows && !raw->failed; r++)
        for (uint32_t k = 0; k < b->longest; k++)
            pl_buffer_append(raw, k < ((const uint32_t *)b->lengths.data)[r] ? next++ : &(float){0},
                             sizeof(float));
}

/* The shapes are those that the three servers send, which their clients index. */
static pl_v2_tensor describe(const builder *b, pl_v2_output_kind kind) {
    const pl_inference *inference = b->inference;
    int64_t rows = b->rows, counts = (int64_t)(b->raw[kind].size / sizeof(uint32_t));
    switch (kind) {
    case PL_CUMULATIVE_LOGPROB_OUTPUT: return (pl_v2_tensor){.datatype = "FP32", .shape = {rows}, .rank = 1};
    case PL_CUM_LOG_PROBS_OUTPUT: return (pl_v2_tensor){.datatype = "FP32", .shape = {rows, 1}, .rank = 2};
    case PL_OUTPUT_LOG_PROBS_OUTPUT:
        return (pl_v2_tensor){.datatype = "FP32", .shape = {rows, 1, b->longest}, .rank = 3};
    case PL_BATCH_INDEX_OUTPUT:
    case PL_SEQUENCE_INDEX_OUTPUT: return (pl_v2_tensor){.datatype = "INT32", .shape = {rows, 1}, .rank = 2};
    case PL_INPUT_TOKENS_OUTPUT:
    case PL_OUTPUT_TOKENS_OUTPUT:
        if (inference->dialect == PL_TENSORRT_DIALECT)
            return (pl_v2_tensor){.datatype = "INT32", .shape = {counts, 1}, .rank = 2};
        return (pl_v2_tensor){.datatype = "UINT32", .shape = {counts}, .rank = 1};
    case PL_PIPELINE_OUTPUT:
        return (pl_v2_tensor){.datatype = "BYTES",
                              .content_type = "hg_jsonlist",
                              .shape = {inference->list_for_each_prompt ? rows / inference->n : rows, 1},
                              .rank = 2};
    default: return (pl_v2_tensor){.datatype = "BYTES", .shape = {rows}, .rank = 1};
    }
}

static bool finish(builder *b, pl_v2_outputs *out, pl_status *st) {
    if (wants(b, PL_OUTPUT_LOG_PROBS_OUTPUT) && st->code == PL_OK) pad_logprobs(b);
    bool failed = b->results.text.failed;
    for (pl_v2_output_kind kind = 0; kind < PL_OUTPUT_KINDS; kind++) {
        if (!wants(b, kind)) continue;
        pl_v2_tensor *t = &out->tensors[out->count++];
        *t = describe(b, kind);
        t->name = pl_v2_output_names[kind];
        t->kind = kind;
        t->raw = b->raw[kind];
        failed |= b->raw[kind].failed;
    }
    out->last = b->inference->choices_done == b->inference->choice_count;
    pl_buffer_free(&b->logprobs);
    pl_buffer_free(&b->lengths);
    pl_buffer_free(&b->results.text);
    if (failed && st->code == PL_OK) pl_fail_memory(st);
    if (st->code != PL_OK) pl_v2_outputs_free(out);
    return st->code == PL_OK;
}

pl_call_state pl_inference_next(pl_inference *inference, pl_v2_outputs *out, pl_status *st) {
    *out = (pl_v2_outputs){0};
    pl_reply reply;
    pl_call_state state = pl_call_next(inference->call, &reply, st);
    if (state == PL_CALL_WAIT || state == PL_CALL_FAILED) return state;
    builder b = {.inference = inference, .results.writer = {.out = &b.results.text, .spaced = true}};
    if (inference->stream) {
        append_increment(&b, &reply);
    } else {
        uint32_t end =
            inference->reply_for_each_choice ? inference->choices_done + 1 : inference->choice_count;
        while (inference->choices_done < end && append_complete_choice(&b, inference->choices_done, st))
            inference->choices_done++;
    }
    return finish(&b, out, st) ? PL_CALL_REPLY : PL_CALL_FAILED;
}

void pl_v2_outputs_free(pl_v2_outputs *out) {
    while (out->count > 0) pl_buffer_free(&out->tensors[--out->count].raw);
}
