/* server.h: serves a frontend over gRPC, on threads of its own. It may listen before the engine has started,
 * so that a taken port shows before a long load, and probes are answered during one. pl_grpc_server *server =
 * pl_grpc_start(&frontend, 8001, st); pl_frontend_drain(&frontend, grace_ns); pl_grpc_stop(server); */
#pragma once

#include "coordinator/api/frontend.h"

typedef struct pl_grpc_server pl_grpc_server;

/* A port of 0 takes any that is free. Errors are pl_address_listen's. */
pl_grpc_server *pl_grpc_start(pl_frontend *frontend, uint16_t port, pl_status *st);
uint16_t pl_grpc_port(const pl_grpc_server *server);
void pl_grpc_stop(pl_grpc_server *server); /* cancels what is still open, and frees the server, if any */

/* For the plan: the most host memory that each connection holds, outside the kernel, and all the rest. */
size_t pl_grpc_connection_bytes(const pl_frontend_config *config);
size_t pl_grpc_host_bytes(const pl_frontend_config *config);
