/* serving.h: a node's servers, from its options.
 *     pl_serving s = {0};
 *     if (pl_serving_start(&s, options, engine, st)) ... load, pl_serving_announce, serve ...
 *     pl_serving_stop(&s, grace_ns);   // after a failure too */
#pragma once

#include "coordinator/api/grpc/server.h"
#include "coordinator/api/http/server.h"
#include "coordinator/cli/options.h"

typedef struct {
    pl_site site;
    pl_grpc_server *grpc; /* either may be NULL */
    pl_http_server *http;
    json_t *first_description; /* of a plan that was corrected; a call may still be reading it */
} pl_serving;

/* Refuses whatever options, and files that they name, pl_serving_start would. It opens no port. */
bool pl_serving_check(const pl_options *o, pl_status *st);
bool pl_serving_start(pl_serving *s, const pl_options *o, pl_engine *engine, pl_status *st);
/* Borrows the plan, and takes the description's reference. One more call may correct the description. */
bool pl_serving_announce(pl_serving *s, const pl_plan *plan, json_t *description, pl_status *st);
void pl_serving_log_addresses(const pl_serving *s, const char *state);
void pl_serving_stop(pl_serving *s, int64_t grace_ns);

size_t pl_serving_host_bytes(const pl_options *o);
