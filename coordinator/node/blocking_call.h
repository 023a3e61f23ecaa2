/* blocking_call.h: runs one request to its end on the calling thread, for a node that has no server. */
#pragma once

#include "coordinator/engine/engine.h"

/* It is called for each reply, in order. To cancel the request, it sets the status and returns false. */
typedef bool pl_reply_handler(void *context, const pl_reply *reply, pl_status *st);

bool pl_blocking_call(pl_engine *engine, const pl_request *request, pl_reply_handler *on_reply, void *context,
                      pl_status *st);
