/* serving.h: a node's servers, from its options.
 *     pl_serving s = {0};
 *     if (pl_serving_start(&s, options, engine, st)) ... load, pl_serving_announce, serve ...
 *     pl_serving_stop(&s, grace_ns);   // after a failure too */
#pragma once

#include "coordinator/api/grpc/server.h"
#include "coordinator/api/http/server.h"
#include "coordinator/plan/planner.h"

typedef struct {
    pl_frontend frontend;
    pl_grpc_server *grpc; /* either may be NULL */
    pl_http_server *http;
    json_t *first_description; /* of a plan that was corrected; a call may still be reading it */
} pl_serving;

/* Refuses whatever options, and files that they name, pl_serving_start would. It opens no port. */
bool pl_serving_check(const pl_options *o, pl_status *st);
bool pl_serving_start(pl_serving *s, const pl_options *o, pl_engine *engine, pl_status *st);
/* Borrows the plan, and holds clients to its bounds. One more call may correct the plan's description. */
bool pl_serving_announce(pl_serving *s, const pl_setup *setup, const pl_plan *plan, pl_status *st);
void pl_serving_log_addresses(const pl_serving *s, const char *state);
void pl_serving_stop(pl_serving *s, int64_t grace_ns);

/* The most host memory that the servers hold. */
typedef struct {
    size_t messages;    /* requests that arrive or are being read, and large replies */
    size_t connections; /* their own state, with their handshakes and small messages */
    size_t sockets;     /* the kernel's buffers, for which a cgroup is charged */
} pl_serving_bytes;
pl_serving_bytes pl_serving_host_bytes(const pl_options *o, const pl_bounds *bounds);
size_t pl_serving_total_bytes(const pl_options *o, const pl_bounds *bounds);
