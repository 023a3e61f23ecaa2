/* response.h: sends what a handler writes. A response that is complete goes out with a Content-Length. Any
 * other is chunked, and each chunk is produced only when the one before has been sent. */
#pragma once

#include "coordinator/api/http/exchange.h"

/* Runs the route's `produce` until a chunk is full or the route must wait, and reserves memory for the
 * result. If there is none, the exchange is refused. */
void pl_response_fill(pl_exchange *x);
/* Queues the status and the headers. From then on libmicrohttpd pulls the rest. */
enum MHD_Result pl_response_begin(pl_exchange *x);
