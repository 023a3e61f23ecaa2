/* api_servers.c: checks the servers' settings, chooses their ports, and starts and stops them. */
#include "coordinator/node/api_servers.h"

#include <stdio.h>
#include <string.h>

#include "common/base/log.h"
#include "common/base/utf8.h"
#include "coordinator/api/routes/routes.h"
#include "coordinator/net/address.h"
#include "coordinator/plan/plan_json.h"
#include "coordinator/plan/plan_log.h"
#include "coordinator/util/json.h"
#include "coordinator/util/small_file.h"

static const char *const port_flags[PL_PORT_COUNT] = {
    [PL_MAIN_PORT] = "--http-port", [PL_METRICS_PORT] = "--metrics-port", [PL_GRPC_PORT] = "--grpc-port"};

static bool clashes(const int32_t ports[PL_PORT_COUNT], pl_port_kind kind) {
    for (pl_port_kind other = 0; other < PL_PORT_COUNT; other++)
        if (other != kind && ports[kind] > 0 && ports[other] == ports[kind]) return true;
    return false;
}

/* A default gives way to a port that was asked for, and takes the next that the server does not use. */
static void choose_ports(const pl_api_config *config, int32_t ports[PL_PORT_COUNT]) {
    memcpy(ports, config->ports, sizeof config->ports);
    for (pl_port_kind kind = 0; kind < PL_PORT_COUNT; kind++)
        while (!config->port_is_given[kind] && clashes(ports, kind)) ports[kind]++;
}

static bool check_ports(const pl_api_config *config, const int32_t ports[PL_PORT_COUNT], pl_status *st) {
    if (ports[PL_MAIN_PORT] < 0 && ports[PL_GRPC_PORT] < 0)
        return pl_fail(st, PL_INVALID,
                       "with --http-port and --grpc-port both off nothing could call; turn one on");
    bool keys_only_in_file = config->access.key_file && config->access.key_count == 0;
    if (config->calls_itself && (ports[PL_GRPC_PORT] < 0 || config->clients.tls || keys_only_in_file))
        return pl_fail(
            st, PL_INVALID,
            "--demo calls the server over gRPC, without TLS and with the first --api-key; add --no-demo");
    for (pl_port_kind kind = 0; kind < PL_PORT_COUNT; kind++) {
        if (clashes(ports, kind))
            return pl_fail(st, PL_INVALID, "%s %d is asked for twice; give each port a number of its own",
                           port_flags[kind], ports[kind]);
        if (ports[kind] != config->ports[kind])
            pl_log(PL_INFO, "%s is %d, since %d was asked for", port_flags[kind], ports[kind],
                   config->ports[kind]);
    }
    return true;
}

static bool check_names(const pl_api_config *config, pl_status *st) {
    for (size_t i = 0; i < config->model_name_count; i++)
        if (pl_utf8_valid_size(pl_slice_of(config->model_names[i])) < strlen(config->model_names[i]))
            return pl_fail(st, PL_INVALID, "the name '%s' is not UTF-8; give --served-model-name one that is",
                           config->model_names[i]);
    for (size_t i = 0; i < config->origin_count; i++) {
        const char *origin = config->origins[i], *authority = strstr(origin, "://");
        if (strcmp(origin, "*") != 0 && (!authority || strpbrk(authority + 3, "/\"', ")))
            return pl_fail(st, PL_INVALID,
                           "--allowed-origins takes words such as https://app.example.com or '*', not '%s'",
                           origin);
    }
    return true;
}

static bool check_settings(const pl_api_config *config, const int32_t ports[PL_PORT_COUNT],
                           size_t descriptor_limit, pl_status *st) {
    size_t least = pl_least_descriptors(&config->clients);
    if (descriptor_limit < least)
        return pl_fail(st, PL_INVALID,
                       "a server needs to open %zu files, and the limit is %zu; raise ulimit -n", least,
                       descriptor_limit);
    return check_ports(config, ports, st) && check_names(config, st);
}

/* A plan for another machine may name secrets that only that machine has. */
static bool secrets_are_elsewhere(const pl_api_config *config) {
    const pl_access_options *a = &config->access;
    const char *const files[] = {a->key_file, a->certificate_file, a->private_key_file, a->authorities_file};
    for (size_t i = 0; i < PL_COUNT(files) && config->hypothetical; i++)
        if (files[i] && !pl_file_exists(files[i])) return true;
    return false;
}

bool pl_api_servers_check(const pl_api_config *config, pl_status *st) {
    int32_t ports[PL_PORT_COUNT];
    choose_ports(config, ports);
    pl_access access = {0};
    bool ok =
        check_settings(config, ports, config->hypothetical ? SIZE_MAX : pl_raise_descriptor_limit(), st) &&
        (secrets_are_elsewhere(config) || pl_access_load(&access, &config->access, st));
    pl_access_free(&access);
    return ok;
}

/* The ports open before the model is known, so until then clients may have whatever the host can hold. */
static pl_frontend_config first_frontend_config(const pl_api_config *config, size_t descriptor_limit) {
    size_t available = pl_memory_limit_read("").available_bytes;
    pl_client_limits limits = pl_client_limits_of(&config->clients, PL_FULL_SCALE, descriptor_limit);
    while (limits.scale > PL_LEAST_SCALE && pl_client_bytes_of(&config->clients, &limits).total > available)
        limits = pl_client_limits_of(&config->clients, limits.scale - 1, descriptor_limit);
    pl_frontend_config frontend = pl_client_frontend_config(&config->clients, &limits);
    frontend.host = config->host;
    frontend.model_names = config->model_names;
    frontend.model_name_count = config->model_name_count;
    frontend.origins = config->origins;
    frontend.origin_count = config->origin_count;
    return frontend;
}

bool pl_api_servers_start(pl_api_servers *s, const pl_api_config *config, pl_engine *engine, pl_status *st) {
    s->config = config;
    s->frontend.engine = engine;
    int32_t ports[PL_PORT_COUNT];
    choose_ports(config, ports);
    size_t descriptor_limit = pl_raise_descriptor_limit();
    if (!check_settings(config, ports, descriptor_limit, st)) return false;
    s->frontend.config = first_frontend_config(config, descriptor_limit);
    if (!pl_access_load(&s->frontend.access, &config->access, st)) return false;
    if (ports[PL_GRPC_PORT] >= 0)
        s->grpc = pl_grpc_start(&s->frontend, &pl_grpc_services, (uint16_t)ports[PL_GRPC_PORT], st);
    if (st->code == PL_OK && (ports[PL_MAIN_PORT] >= 0 || ports[PL_METRICS_PORT] >= 0))
        s->http = pl_http_start(&s->frontend, &pl_http_routes, ports, st);
    if (st->code != PL_OK) return false;
    bool guarded = s->frontend.access.key_count > 0 || config->access.authorities_file;
    if (!pl_address_is_loopback(config->host) && !guarded && !config->allows_keyless)
        pl_log(PL_WARNING,
               "anyone who can reach %s may use this server; set --api-key-file, or --host 127.0.0.1",
               config->host);
    return true;
}

/* The servers sized some things when they started, so their limits are never raised. */
static void lower_limits(pl_frontend *frontend, const pl_client_limits *limits) {
    pl_frontend_config *config = &frontend->config;
    pl_engine_set_queue(frontend->engine, limits->max_queued_requests, limits->max_queued_bytes);
    if (limits->max_request_bytes < config->max_request_bytes)
        config->max_request_bytes = limits->max_request_bytes;
    if (limits->max_open_calls < config->max_open_calls) config->max_open_calls = limits->max_open_calls;
    for (pl_port_kind kind = 0; kind < PL_PORT_COUNT; kind++)
        if (limits->max_connections[kind] < config->max_connections[kind])
            config->max_connections[kind] = limits->max_connections[kind];
}

/* The servers take a tree, since they look up its members and add their statistics to it. */
static json_t *describe_plan(const pl_planner *planner, const pl_plan *plan, const char *commit) {
    pl_buffer json = {0};
    pl_plan_write_json(planner, plan, commit, &json);
    json_t *description =
        json.failed ? NULL : pl_json_parse_object(json.data, json.size, "the plan", &(pl_status){0});
    pl_buffer_free(&json);
    return description;
}

bool pl_api_servers_publish_plan(pl_api_servers *s, const pl_planner *planner, const pl_plan *plan,
                                 const char *commit, pl_status *st) {
    json_t *description = describe_plan(planner, plan, commit);
    if (!description) return pl_fail_memory(st);
    if (!s->frontend.plan) {
        lower_limits(&s->frontend, &planner->limits);
        pl_plan_warn_of_client_limits(planner);
    }
    PL_ASSERT(!s->replaced_description);
    s->replaced_description = s->frontend.plan_description;
    s->frontend.plan_description = description;
    s->frontend.plan = plan;
    return true;
}

void pl_api_servers_log_addresses(const pl_api_servers *s, const char *state) {
    const struct {
        const char *name;
        uint16_t port;
    } open[] = {
        {"gRPC", s->grpc ? pl_grpc_port(s->grpc) : 0},
        {s->frontend.config.tls ? "HTTPS" : "HTTP", s->http ? pl_http_port(s->http, PL_MAIN_PORT) : 0},
        {"metrics", s->http ? pl_http_port(s->http, PL_METRICS_PORT) : 0}};
    char list[PL_COUNT(open) * (sizeof(pl_address_string) + 16)] = "";
    for (size_t i = 0, used = 0; i < PL_COUNT(open); i++)
        if (open[i].port)
            used +=
                (size_t)snprintf(list + used, sizeof list - used, "%s%s on %s", used ? ", " : "",
                                 open[i].name, pl_address_text(s->frontend.config.host, open[i].port).text);
    pl_log(PL_INFO, "%s: %s", state, list);
}

void pl_api_servers_stop(pl_api_servers *s, int64_t grace_ns) {
    pl_frontend_drain(&s->frontend, grace_ns);
    pl_http_stop(s->http);
    pl_grpc_stop(s->grpc);
    pl_access_free(&s->frontend.access);
    json_decref(s->frontend.plan_description);
    json_decref(s->replaced_description);
}
