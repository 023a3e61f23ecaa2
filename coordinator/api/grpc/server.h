/* server.h: serves a table of services over gRPC, on threads of its own. It may listen before the engine has
 * started, so that a taken port shows before a long load, and probes are answered during one.
 *     pl_grpc_server *server = pl_grpc_start(&frontend, &services, 8001, st);
 *     pl_frontend_drain(&frontend, grace_ns);
 *     pl_grpc_stop(server); */
#pragma once

#include "coordinator/api/frontend.h"
#include "coordinator/api/grpc/service.h"

typedef struct pl_grpc_server pl_grpc_server;

/* A port of 0 takes any that is free. It fails as pl_address_listen does. */
pl_grpc_server *pl_grpc_start(pl_frontend *frontend, const pl_service_table *services, uint16_t port,
                              pl_status *st);
uint16_t pl_grpc_port(const pl_grpc_server *server);
/* Cancels the calls that are still open, and frees the server. NULL is fine. */
void pl_grpc_stop(pl_grpc_server *server);

/* For the plan: the most host memory that each connection holds outside the kernel, and that the server holds
 * apart from its connections. */
size_t pl_grpc_connection_bytes(const pl_frontend_config *config);
size_t pl_grpc_host_bytes(const pl_frontend_config *config, const pl_service_table *services);
