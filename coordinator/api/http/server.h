/* server.h: serves a table of routes over HTTP, on threads of its own. The main port has every route. The
 * metrics port has only those marked `probe`, and never has TLS. Like the gRPC server, it may listen before
 * the engine has started.
 *     pl_http_server *server = pl_http_start(&frontend, &routes, (int32_t[]){8000, 8002}, st);
 *     pl_frontend_drain(&frontend, grace_ns);
 *     pl_http_stop(server); */
#pragma once

#include "coordinator/api/frontend.h"
#include "coordinator/api/http/route.h"

typedef struct pl_http_server pl_http_server;

enum { PL_HTTP_PORT_COUNT = 2 }; /* arrays of this size are indexed by PL_MAIN_PORT and PL_METRICS_PORT */

/* A port of 0 takes any that is free, and a negative one is not opened. The errors are those of
 * pl_address_listen. */
pl_http_server *pl_http_start(pl_frontend *frontend, const pl_route_table *routes,
                              const int32_t ports[PL_HTTP_PORT_COUNT], pl_status *st);
uint16_t pl_http_port(const pl_http_server *server, pl_port_kind kind);
void pl_http_stop(pl_http_server *server); /* closes every connection, and frees the server; NULL is fine */

/* For the plan: the most host memory that each connection holds outside the kernel, and that a port holds
 * apart from its connections. */
size_t pl_http_connection_bytes(const pl_frontend_config *config, pl_port_kind kind);
size_t pl_http_host_bytes(const pl_frontend_config *config, pl_port_kind kind);
