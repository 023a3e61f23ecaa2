/* server.h: serves a frontend over HTTP, on threads of its own: every route on one port, and those for
 * operators on a second, which never has TLS. Like the gRPC server, it may listen before the engine has
 * started. pl_http_server *server = pl_http_start(&frontend, (int32_t[]){8000, 8002}, st);
 *     pl_frontend_drain(&frontend, grace_ns);
 *     pl_http_stop(server); */
#pragma once

#include "coordinator/api/frontend.h"

typedef struct pl_http_server pl_http_server;

enum { PL_HTTP_PORT_COUNT = PL_METRICS_PORT + 1 };

/* A port of 0 takes any that is free, and a negative one is not opened. Errors are pl_address_listen's. */
pl_http_server *pl_http_start(pl_frontend *frontend, const int32_t ports[PL_HTTP_PORT_COUNT], pl_status *st);
uint16_t pl_http_port(const pl_http_server *server, pl_port_kind kind);
void pl_http_stop(pl_http_server *server); /* closes every connection, and frees the server, if any */

/* For the plan: the most that one connection holds outside the kernel, and that a port holds besides. */
size_t pl_http_connection_bytes(const pl_frontend_config *config, pl_port_kind kind);
size_t pl_http_host_bytes(const pl_frontend_config *config, pl_port_kind kind);
