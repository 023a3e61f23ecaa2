/* inference.h: runs one Open Inference request, whichever transport carried it. The inputs of TensorRT-LLM's
 * ensemble, of Triton's vLLM back end and of MLServer's HuggingFace runtime are all understood, in any mix.
 * Which of the three a request resembles is its dialect, which decides its defaults and the form of its
 * outputs. Names in this folder start with pl_v2, since the protocol is also known as KServe's V2.
 *     pl_inference inference = {0};
 *     if (pl_inference_start(&inference, frontend, &inputs, &scratch, wake, context, st))
 *         while (pl_inference_next(&inference, &outputs, st) == PL_CALL_REPLY) send_and_free(&outputs);
 *     pl_inference_end(&inference); */
#pragma once

#include "coordinator/api/frontend.h"
#include "coordinator/api/open_inference/dialects.h"
#include "coordinator/util/json_tree.h"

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
} pl_v2_output_kind;

extern const char *const pl_v2_output_names[PL_OUTPUT_KINDS];

typedef struct {
    pl_v2_tensor tensors[PL_OUTPUT_KINDS];
    size_t count;
    bool last; /* of the request's replies */
} pl_v2_outputs;

/* What a stream remembers of a choice between replies. */
typedef struct {
    double logprob_sum;
    pl_finish finish;
} pl_v2_choice_state;

/* MLServer's pipeline answers a chat with the whole conversation. This is that result as JSON, as far as the
 * answer's text, with the state of the writer at that point. It is empty for any other request. */
typedef struct {
    pl_buffer json;
    pl_json_writer writer;
} pl_v2_history;

typedef struct {
    pl_engine *engine;
    pl_call *call;
    pl_v2_dialect dialect;
    unsigned wanted; /* a bit for each pl_v2_output_kind */
    bool stream;
    bool lists_logprobs;        /* The request itself asked for logprobs, and not just for their sum. */
    bool reply_for_each_choice; /* as TensorRT-LLM replies; otherwise each reply covers every choice */
    bool list_for_each_prompt;  /* as MLServer answers a list of prompts */
    bool ends_with_empty_reply, binary_outputs; /* what Triton's parameters ask of the transport */
    uint32_t n, choice_count, choices_done;
    pl_v2_choice_state *choices; /* [choice_count], in a stream */
    pl_v2_history history;
} pl_inference;

bool pl_inference_start(pl_inference *inference, pl_frontend *frontend, const pl_v2_inputs *in,
                        pl_scratch *scratch, pl_wake *wake, void *context, pl_status *st);
/* It never gives PL_CALL_DONE, since the last reply says that it is the last. */
pl_call_state pl_inference_next(pl_inference *inference, pl_v2_outputs *out, pl_status *st);
void pl_v2_outputs_free(pl_v2_outputs *out);
void pl_inference_end(pl_inference *inference); /* It cancels what is unfinished. A zeroed one is fine. */

/* The most that reading one request's inputs, and making one reply, take for a moment. */
#define PL_INFERENCE_WORK_BYTES (PL_MAX_INPUT_ELEMENTS * PL_JSON_BYTES_PER_ELEMENT + 4 * PL_MAX_REPLY_BYTES)
