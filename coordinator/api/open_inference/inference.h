/* inference.h: runs one Open Inference request, whichever transport carried it. The inputs of TensorRT-LLM's
 * ensemble, of Triton's vLLM back end and of MLServer's HuggingFace runtime are all understood, in any mix.
 * Which of the three a request resembles decides its defaults and the form of its outputs.
 *     pl_inference i = {0};
 *     if (pl_inference_start(&i, frontend, &inputs, &scratch, wake, context, st))
 *         for (; pl_inference_next(&i, &outputs, st) == PL_CALL_REPLY; pl_outputs_free(&outputs))
 *             send(&outputs);
 *     pl_inference_end(&i); */
#pragma once

#include "coordinator/api/frontend.h"
#include "coordinator/api/open_inference/dialects.h"

/* What a streamed reply may take beyond a small message. The engine's queue is charged for it. */
#define PL_INFERENCE_ALLOWANCE_BYTES (16 * PL_KIB)

typedef enum {
    PL_TEXT_OUTPUT,
    PL_FINISH_REASON_OUTPUT,
    PL_CUMULATIVE_LOGPROB_OUTPUT,
    PL_LOGPROBS_OUTPUT,
    PL_PROMPT_LOGPROBS_OUTPUT,
    PL_CUM_LOG_PROBS_OUTPUT,
    PL_OUTPUT_LOG_PROBS_OUTPUT,
    PL_BATCH_INDEX_OUTPUT,
    PL_SEQUENCE_INDEX_OUTPUT,
    PL_INPUT_TOKENS_OUTPUT,
    PL_OUTPUT_TOKENS_OUTPUT,
    PL_PIPELINE_OUTPUT,
    PL_OUTPUT_KINDS,
} pl_output_kind;

extern const char *const pl_output_names[PL_OUTPUT_KINDS];

typedef struct {
    pl_out_tensor tensors[PL_OUTPUT_KINDS];
    size_t count;
    bool last; /* of the request's replies */
} pl_outputs;

/* Of one choice of a stream. */
typedef struct {
    double logprob_sum;
    pl_finish finish;
} pl_choice_progress;

typedef struct {
    pl_engine *engine;
    pl_call *call;
    pl_dialect dialect;
    unsigned wanted; /* a bit for each pl_output_kind */
    bool stream, lists_logprobs;
    bool reply_for_each_choice;
    bool list_for_each_prompt;                  /* MLServer's, for a list of prompts */
    bool ends_with_empty_reply, binary_outputs; /* what Triton's parameters ask of the transport */
    uint32_t n, choice_count, choices_done;
    pl_choice_progress *progress; /* [choice_count], in a stream */
    pl_buffer history;            /* the JSON of a pipeline's chat, up to the answer's text */
} pl_inference;

bool pl_inference_start(pl_inference *i, pl_frontend *frontend, const pl_inputs *in, pl_scratch *scratch,
                        pl_wake *wake, void *context, pl_status *st);
/* prompts.c, for pl_inference_start, which frees `chat_text`. It comes after `echo` and `stream` are set. */
void pl_inference_read_prompts(pl_inference *i, pl_form *f, pl_request *r, pl_buffer *chat_text);
/* outputs.c. It does not give PL_CALL_DONE: the last reply says so. */
pl_call_state pl_inference_next(pl_inference *i, pl_outputs *out, pl_status *st);
void pl_outputs_free(pl_outputs *out);
void pl_inference_end(pl_inference *i); /* cancels what is unfinished; a zeroed one is fine */

/* The most that reading one request's inputs, and making one reply, take for a moment. */
#define PL_INFERENCE_WORK_BYTES (PL_MAX_INPUT_ELEMENTS * 128 + 4 * PL_MAX_REPLY_BYTES)
