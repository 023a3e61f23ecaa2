/* routes.h: the handlers of the Responses API, for the table of routes. Their state is a pl_responses. */
#pragma once

#include "coordinator/api/responses/responses.h"

/* Why there is nothing to fetch, cancel or go on from. */
#define PL_NO_STORED_RESPONSES                                                                               \
    "the server keeps no responses or conversations; send each response's output back in the next "          \
    "request's input"

void pl_responses_create(pl_exchange *x);
void pl_responses_count_tokens(pl_exchange *x);
void pl_responses_release(pl_exchange *x);
