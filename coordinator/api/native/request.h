/* request.h: reads the fields that several of plimsoll.v1's requests have: the model's name and prompts. The
 * engine validates what they hold, and this checks only what the schema cannot say. */
#pragma once

#include "coordinator/api/grpc/service.h"
#include "proto/plimsoll.pb-c.h"

/* Whether a request set a field that is declared `optional`. */
#define PL_HAS(request, name) ((request)->optional_##name##_case != 0)

/* The text and messages of a request that has them as fields of its own, as the initialiser of a Prompt. */
#define PL_PROMPT_FIELDS(request)                                                                            \
    {.optional_prompt_case = PL_HAS(request, prompt) ? PLIMSOLL__V1__PROMPT__OPTIONAL_PROMPT_PROMPT          \
                                                     : PLIMSOLL__V1__PROMPT__OPTIONAL_PROMPT__NOT_SET,       \
     .prompt = (request)->prompt,                                                                            \
     .messages = (request)->messages,                                                                        \
     .n_messages = (request)->n_messages}

/* The prompts of a request, as it gives them. */
typedef struct {
    Plimsoll__V1__Prompt *const *items;
    size_t count;
    const Plimsoll__V1__ChatOptions *chat_options; /* may be NULL */
    const char *choices;                           /* names the fields that hold a prompt, for an error */
} pl_native_prompts;

/* These fail the call if they return false or NULL. */
bool pl_native_check_model(pl_rpc *rpc, ProtobufCBinaryData name);
const pl_plan *pl_native_loaded_plan(pl_rpc *rpc);
/* Sets the request's prompts, and all that follows from their being conversations. The request borrows from
 * `given`, from the call's scratch and from `*held`, which the caller releases even after a failure. */
bool pl_native_read_prompts(pl_rpc *rpc, pl_native_prompts given, pl_request *request, json_t **held);
