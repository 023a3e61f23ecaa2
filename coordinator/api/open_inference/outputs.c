/* outputs.c: from the engine's replies to tensors. Each output has a row for each choice that a reply
 * covers. */
#include "coordinator/api/open_inference/inference.h"
#include "coordinator/api/json_text.h"

/* One choice's part of a reply. */
typedef struct {
    uint32_t index, prompt_tokens, tokens;
    pl_choice_progress progress;
    pl_buffer text, logprobs, prompt_logprobs; /* the lists are JSON, without their brackets */
    size_t listed, prompt_listed;
} row;

typedef struct {
    pl_inference *inference;
    pl_buffer raw[PL_OUTPUT_KINDS];
    pl_buffer logprobs, lengths; /* float and uint32_t: output_log_probs, before its rows are padded */
    pl_buffer results;           /* the pipeline's, for the prompt in hand */
    uint32_t rows, longest;
    size_t bytes;
} builder;

static bool wants(const builder *b, pl_output_kind kind) {
    return b->inference->wanted >> kind & 1;
}

static void take_reply(builder *b, row *r, const pl_reply *reply) {
    const pl_inference *i = b->inference;
    pl_buffer_append_slice(&r->text, reply->text);
    for (size_t k = 0; k < reply->prompt_logprob_count && wants(b, PL_PROMPT_LOGPROBS_OUTPUT); k++) {
        pl_put_separator(&r->prompt_logprobs, &r->prompt_listed);
        pl_put_ranked_logprobs(&r->prompt_logprobs, i->engine, &reply->prompt_logprobs[k],
                               reply->prompt_logprob_alternatives);
    }
    for (size_t k = 0; reply->logprobs && k < reply->token_count; k++) {
        r->progress.logprob_sum += reply->logprobs[k].logprob;
        if (wants(b, PL_OUTPUT_LOG_PROBS_OUTPUT))
            pl_buffer_append(&b->logprobs, &reply->logprobs[k].logprob, sizeof(float));
        if (!wants(b, PL_LOGPROBS_OUTPUT) || !i->lists_logprobs) continue;
        pl_put_separator(&r->logprobs, &r->listed);
        pl_put_ranked_logprobs(&r->logprobs, i->engine, &reply->logprobs[k], reply->logprob_alternatives);
    }
    r->prompt_tokens = reply->prompt_tokens;
    r->tokens += (uint32_t)reply->token_count;
    r->progress.finish = reply->finish;
}

static void append_list(pl_buffer *raw, const pl_buffer *items, bool present) {
    if (!present) {
        pl_tensor_append_text(raw, pl_slice_of("null"));
        return;
    }
    pl_buffer_append(raw, &(uint32_t){(uint32_t)items->size + 2}, sizeof(uint32_t));
    pl_buffer_append_text(raw, "[");
    pl_buffer_append_slice(raw, pl_slice_of_buffer(items));
    pl_buffer_append_text(raw, "]");
    raw->failed |= items->failed;
}

/* A single prompt's results are elements of their own; those of a list of prompts are listed by prompt. */
static void append_result(builder *b, const row *r) {
    const pl_inference *i = b->inference;
    pl_buffer_printf(&b->results, "%s{\"generated_text\": ", b->results.size > 0 ? ", " : "");
    bool is_chat = i->history.size > 0;
    pl_buffer_append_slice(&b->results, is_chat ? pl_slice_of_buffer(&i->history) : pl_slice_of("\""));
    pl_put_escaped(&b->results, pl_slice_of_buffer(&r->text));
    pl_buffer_append_text(&b->results, is_chat ? "\"}]}" : "\"}");
    if (!i->list_for_each_prompt) {
        pl_tensor_append_text(&b->raw[PL_PIPELINE_OUTPUT], pl_slice_of_buffer(&b->results));
    } else if (r->index % i->n == i->n - 1) {
        append_list(&b->raw[PL_PIPELINE_OUTPUT], &b->results, true);
    } else {
        return;
    }
    pl_buffer_truncate(&b->results, 0);
}

static void append_count(pl_buffer *raw, uint32_t count) {
    pl_buffer_append(raw, &count, sizeof count);
}

static void append_value(builder *b, pl_output_kind kind, const row *r) {
    const pl_inference *i = b->inference;
    pl_buffer *raw = &b->raw[kind];
    pl_finish finish = r->progress.finish;
    switch (kind) {
    case PL_TEXT_OUTPUT: pl_tensor_append_text(raw, pl_slice_of_buffer(&r->text)); break;
    case PL_FINISH_REASON_OUTPUT:
        pl_tensor_append_text(raw, pl_slice_of(finish ? pl_finish_name(finish) : "None"));
        break;
    case PL_CUMULATIVE_LOGPROB_OUTPUT:
    case PL_CUM_LOG_PROBS_OUTPUT:
        pl_buffer_append(raw, &(float){(float)r->progress.logprob_sum}, sizeof(float));
        break;
    case PL_LOGPROBS_OUTPUT: append_list(raw, &r->logprobs, i->lists_logprobs); break;
    case PL_PROMPT_LOGPROBS_OUTPUT: append_list(raw, &r->prompt_logprobs, r->prompt_listed > 0); break;
    case PL_OUTPUT_LOG_PROBS_OUTPUT: append_count(&b->lengths, r->tokens); break;
    case PL_BATCH_INDEX_OUTPUT: append_count(raw, r->index / i->n); break;
    case PL_SEQUENCE_INDEX_OUTPUT: append_count(raw, r->index % i->n); break;
    case PL_INPUT_TOKENS_OUTPUT: /* one for each prompt; in a stream, for the one that has news */
        if (i->reply_for_each_choice || (i->stream ? r->prompt_tokens > 0 : r->index % i->n == 0))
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
    b->bytes =
        b->results.size + (wants(b, PL_OUTPUT_LOG_PROBS_OUTPUT) ? sizeof(float) * b->rows * b->longest : 0);
    for (pl_output_kind kind = 0; kind < PL_OUTPUT_KINDS; kind++) {
        if (wants(b, kind)) append_value(b, kind, r);
        b->raw[kind].failed |= r->text.failed;
        b->bytes += b->raw[kind].size;
    }
    pl_buffer_free(&r->text);
    pl_buffer_free(&r->logprobs);
    pl_buffer_free(&r->prompt_logprobs);
}

static bool check_size(size_t bytes, pl_status *st) {
    return bytes < PL_MAX_REPLY_BYTES - PL_SMALL_MESSAGE_BYTES ||
           pl_fail(st, PL_INVALID,
                   "the answer would pass the %s of one reply; set stream, or send the prompts in parts",
                   pl_size_text(PL_MAX_REPLY_BYTES).text);
}

static bool append_whole_choice(builder *b, uint32_t index, pl_status *st) {
    row r = {.index = index};
    pl_reply reply;
    pl_call_seek(b->inference->call, index);
    while (check_size(b->bytes + r.text.size + r.logprobs.size + r.prompt_logprobs.size, st) &&
           pl_call_next(b->inference->call, &reply, st) == PL_CALL_REPLY)
        take_reply(b, &r, &reply);
    append_row(b, &r);
    return st->code == PL_OK && check_size(b->bytes, st);
}

/* vLLM's form lists every choice, with nothing new for all but one. */
static void append_increment(builder *b, const pl_reply *reply) {
    pl_inference *i = b->inference;
    uint32_t first = i->reply_for_each_choice ? reply->index : 0,
             end = i->reply_for_each_choice ? first + 1 : i->choice_count;
    for (uint32_t index = first; index < end; index++) {
        row r = {.index = index, .progress = i->progress[index]};
        if (index == reply->index) take_reply(b, &r, reply);
        i->progress[index] = r.progress;
        append_row(b, &r);
    }
    i->choices_done += reply->finish != PL_UNFINISHED;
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
static pl_out_tensor describe(const builder *b, pl_output_kind kind) {
    const pl_inference *i = b->inference;
    int64_t rows = b->rows, counts = (int64_t)(b->raw[kind].size / sizeof(uint32_t));
    const char *name = pl_output_names[kind];
    switch (kind) {
    case PL_CUMULATIVE_LOGPROB_OUTPUT: return (pl_out_tensor){name, "FP32", .shape = {rows}, 1};
    case PL_CUM_LOG_PROBS_OUTPUT: return (pl_out_tensor){name, "FP32", .shape = {rows, 1}, 2};
    case PL_OUTPUT_LOG_PROBS_OUTPUT: return (pl_out_tensor){name, "FP32", .shape = {rows, 1, b->longest}, 3};
    case PL_BATCH_INDEX_OUTPUT:
    case PL_SEQUENCE_INDEX_OUTPUT: return (pl_out_tensor){name, "INT32", .shape = {rows, 1}, 2};
    case PL_INPUT_TOKENS_OUTPUT:
    case PL_OUTPUT_TOKENS_OUTPUT:
        return i->dialect == PL_TENSORRT_DIALECT ? (pl_out_tensor){name, "INT32", .shape = {counts, 1}, 2}
                                                 : (pl_out_tensor){name, "UINT32", .shape = {counts}, 1};
    case PL_PIPELINE_OUTPUT:
        return (pl_out_tensor){name, "BYTES", "hg_jsonlist",
                               .shape = {i->list_for_each_prompt ? rows / i->n : rows, 1}, 2};
    default: return (pl_out_tensor){name, "BYTES", .shape = {rows}, 1};
    }
}

static bool finish(builder *b, pl_outputs *out, pl_status *st) {
    if (wants(b, PL_OUTPUT_LOG_PROBS_OUTPUT) && st->code == PL_OK) pad_logprobs(b);
    bool failed = b->results.failed;
    for (pl_output_kind kind = 0; kind < PL_OUTPUT_KINDS; kind++) {
        if (!wants(b, kind)) continue;
        out->tensors[out->count] = describe(b, kind);
        out->tensors[out->count].kind = kind;
        out->tensors[out->count++].raw = b->raw[kind];
        failed |= b->raw[kind].failed;
    }
    out->last = b->inference->choices_done == b->inference->choice_count;
    pl_buffer_free(&b->logprobs);
    pl_buffer_free(&b->lengths);
    pl_buffer_free(&b->results);
    if (failed && st->code == PL_OK) pl_fail_memory(st);
    if (st->code != PL_OK) pl_outputs_free(out);
    return st->code == PL_OK;
}

pl_call_state pl_inference_next(pl_inference *i, pl_outputs *out, pl_status *st) {
    *out = (pl_outputs){0};
    pl_reply reply;
    pl_call_state state = pl_call_next(i->call, &reply, st);
    if (state == PL_CALL_WAIT || state == PL_CALL_FAILED) return state;
    builder b = {.inference = i};
    if (i->stream) {
        append_increment(&b, &reply);
    } else {
        uint32_t end = i->reply_for_each_choice ? i->choices_done + 1 : i->choice_count;
        while (i->choices_done < end && append_whole_choice(&b, i->choices_done, st)) i->choices_done++;
    }
    return finish(&b, out, st) ? PL_CALL_REPLY : PL_CALL_FAILED;
}

void pl_outputs_free(pl_outputs *out) {
    while (out->count > 0) pl_buffer_free(&out->tensors[--out->count].raw);
}
