/* chat.h: reads conversations that have more than roles and contents, or that come with ChatOptions. They are
 * put into the form of OpenAI's API, so that one reader decides what they mean in every API. */
#pragma once

#include "coordinator/api/grpc/protobuf.h"
#include "proto/plimsoll.pb-c.h"

bool pl_native_is_plain_chat(const Plimsoll__V1__Prompt *given); /* Its messages fit pl_message. */

/* Returns the fields that the conversations of a request share, or NULL. `options` may be NULL. */
json_t *pl_native_read_chat_options(const Plimsoll__V1__ChatOptions *options, pl_scratch *scratch,
                                    pl_status *st);

/* Fills in `prompt`, and the request's use of tools and its thinking budget. They borrow from `fields` and
 * from the scratch. */
bool pl_native_read_chat(pl_engine *engine, json_t *fields, const Plimsoll__V1__Prompt *given,
                         pl_prompt *prompt, pl_request *request, pl_scratch *scratch, pl_status *st);
