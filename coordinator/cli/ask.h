/* ask.h: runs one request to its end on the calling thread, for the commands that have no server. */
#pragma once

#include "coordinator/engine/engine.h"

/* Returning false, with the status set, cancels the request. */
typedef bool pl_reply_taker(void *context, const pl_reply *reply, pl_status *st);

bool pl_ask(pl_engine *engine, const pl_request *request, pl_reply_taker *take, void *context, pl_status *st);
