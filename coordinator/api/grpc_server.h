/* grpc_server.h: serves plimsoll.v1.Inference, health and reflection over an engine, on threads of its own.
 * It may listen before the engine has started, so that a taken port shows before a long load, and probes are
 * answered during one. The engine must outlive it.
 *     pl_grpc_server *server = pl_grpc_start(&config, engine, st);
 *     pl_grpc_stop(server, 5 * PL_SECOND_NS); */
#pragma once

#include "coordinator/engine/engine.h"

#define PL_GRPC_OPEN_CALLS 2048

typedef struct pl_grpc_server pl_grpc_server;

typedef struct {
    const char *host;               /* an IPv4 or IPv6 address, or a name */
    uint16_t port;                  /* 0: any free port */
    const char *const *model_names; /* a request's `model` is empty or one of these; borrowed */
    size_t model_name_count;
    size_t max_request_bytes;
    uint32_t max_open_calls; /* past it, RESOURCE_EXHAUSTED at once; 0: PL_GRPC_OPEN_CALLS */
} pl_grpc_config;

/* A port that is taken is PL_IO; an address that is not this machine's is PL_INVALID. */
pl_grpc_server *pl_grpc_start(const pl_grpc_config *config, pl_engine *engine, pl_status *st);
uint16_t pl_grpc_port(const pl_grpc_server *server);
/* Refuses new work and reports NOT_SERVING, gives open calls `grace_ns` to finish, fails the rest as
 * UNAVAILABLE, and frees the server, if any. */
void pl_grpc_stop(pl_grpc_server *server, int64_t grace_ns);

/* The most host memory that the server holds, for the plan. */
size_t pl_grpc_host_bytes(const pl_grpc_config *config);
