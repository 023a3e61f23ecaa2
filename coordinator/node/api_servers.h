/* api_servers.h: opens a node's HTTP and gRPC servers, and holds them to the plan.
 *     pl_api_servers s = {0};
 *     if (pl_api_servers_start(&s, &config, engine, st) && make_plan(&planner, &plan, st) &&
 *         pl_api_servers_publish_plan(&s, &planner, &plan, commit, st))
 *         load_and_serve();
 *     pl_api_servers_stop(&s, grace_ns);   // after a failure too */
#pragma once

#include "coordinator/api/grpc/server.h"
#include "coordinator/api/http/server.h"
#include "coordinator/plan/planner.h"

/* It borrows its strings and lists. */
typedef struct {
    const char *host;
    int32_t ports[PL_PORT_COUNT];      /* 0 takes any that is free, and -1 is off */
    bool port_is_given[PL_PORT_COUNT]; /* A default port gives way to one that is given. */
    const char *const *model_names;
    size_t model_name_count;
    const char *const *origins;
    size_t origin_count;
    pl_clients_config clients;

    pl_access_options access;
    bool allows_keyless;
    /* The server calls itself for --demo. That needs gRPC without TLS, and a key that is in access.keys. */
    bool calls_itself;
    bool hypothetical; /* The settings are for another machine, and are only checked. */
} pl_api_config;

typedef struct {
    const pl_api_config *config;
    pl_frontend frontend;
    pl_grpc_server *grpc; /* either may be NULL */
    pl_http_server *http;
    json_t *replaced_description; /* of the plan; a call may still be reading it */
} pl_api_servers;

/* Checks the settings and the files that they name as pl_api_servers_start does, but opens no port. */
bool pl_api_servers_check(const pl_api_config *config, pl_status *st);
/* Borrows `config`. */
bool pl_api_servers_start(pl_api_servers *s, const pl_api_config *config, pl_engine *engine, pl_status *st);
/* Makes the plan known to clients, and holds them to its limits. It borrows the plan. One more call may
 * correct the plan's description. */
bool pl_api_servers_publish_plan(pl_api_servers *s, const pl_planner *planner, const pl_plan *plan,
                                 const char *commit, pl_status *st);
/* Logs a line such as "ready: gRPC on 127.0.0.1:8001". */
void pl_api_servers_log_addresses(const pl_api_servers *s, const char *state);
/* Gives open calls `grace_ns` to end, and closes the ports. */
void pl_api_servers_stop(pl_api_servers *s, int64_t grace_ns);
