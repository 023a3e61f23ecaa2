/* routes.h: everything that a node serves, as one table for each transport. The tables stand above both the
 * transports and the protocols, so that neither has to know the other's list.
 *     pl_http_server *http = pl_http_start(&frontend, &pl_http_routes, ports, st);
 *     pl_grpc_server *grpc = pl_grpc_start(&frontend, &pl_grpc_services, port, st); */
#pragma once

#include "coordinator/api/grpc/service.h"
#include "coordinator/api/http/route.h"

extern const pl_route_table pl_http_routes;
extern const pl_service_table pl_grpc_services;
