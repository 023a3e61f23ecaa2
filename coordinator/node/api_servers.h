/* api_servers.h: opens a node's HTTP and gRPC servers, and holds them to the plan.
 *     pl_api_servers s = {0};
 *     if (pl_api_servers_start(&s, &config, engine, st)) ... plan, pl_api_servers_announce, load, serve ...
 *     pl_api_servers_stop(&s, grace_ns);   // after a failure too */
#pragma once

#include "coordinator/api/grpc/server.h"
#include "coordinator/api/http/server.h"
#include "coordinator/plan/planner.h"

/* It borrows its strings and lists. */
typedef struct {
    const char *host;
    int32_t ports[PL_PORT_COUNT];      /* 0 takes any that is free, and -1 is off */
    bool port_is_given[PL_PORT_COUNT]; /* otherwise it is a default, and gives way to one that is */
    const char *const *model_names;
    size_t model_name_count;
    const char *const *origins;
    size_t origin_count;
    pl_clients_config clients;

    pl_access_options access;
    bool allows_keyless;
    bool calls_itself; /* for --demo, which needs gRPC without TLS, and one of access.keys if there are any
                          keys */
    bool hypothetical; /* it is only checked, for another machine */
} pl_api_config;

typedef struct {
    const pl_api_config *config;
    pl_frontend frontend;
    pl_grpc_server *grpc; /* either may be NULL */
    pl_http_server *http;
    json_t *replaced_description; /* of the plan; a call may still be reading it */
} pl_api_servers;

/* Refuses whatever settings, and files that they name, pl_api_servers_start would. It opens no port. */
bool pl_api_servers_check(const pl_api_config *config, pl_status *st);
/* Borrows `config`. */
bool pl_api_servers_start(pl_api_servers *s, const pl_api_config *config, pl_engine *engine, pl_status *st);
/* Makes the plan known to clients, and holds them to its limits. It borrows the plan. One more call may
 * correct the plan's description. */
bool pl_api_servers_announce(pl_api_servers *s, const pl_planner *planner, const pl_plan *plan,
                             const char *commit, pl_status *st);
void pl_api_servers_log_addresses(const pl_api_servers *s, const char *state);
void pl_api_servers_stop(pl_api_servers *s, int64_t grace_ns);
