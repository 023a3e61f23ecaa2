/* service_plimsoll.h: what the two files of plimsoll.v1.Inference share. */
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
bool pl_rpc_check_model(pl_rpc *rpc, ProtobufCBinaryData name);
/* `prompt` borrows from `given` and from the call's scratch. `choices` names the fields, for an error. */
bool pl_rpc_read_prompt(pl_rpc *rpc, const Plimsoll__V1__Prompt *given, const char *choices,
                        pl_prompt *prompt);

/* Generate's state and hooks. */
typedef struct {
    pl_call *call;
} pl_generation;
void pl_generate_receive(pl_rpc *rpc, const void *message);
bool pl_generate_produce(pl_rpc *rpc);
void pl_generate_release(pl_rpc *rpc);

extern const pl_service pl_plimsoll_service;
