/* request.h: reads the fields that several of plimsoll.v1's requests have: the model's name and a prompt. The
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

/* These fail the call if they return false. */
bool pl_native_check_model(pl_rpc *rpc, ProtobufCBinaryData name);
/* `prompt` borrows from `given` and from the call's scratch. `choices` names the fields, for an error. */
bool pl_native_read_prompt(pl_rpc *rpc, const Plimsoll__V1__Prompt *given, const char *choices,
                           pl_prompt *prompt);
