#include "coordinator/node/serving.h"

#include "common/base/utf8.h"
#include "coordinator/api/routes/routes.h"
#include "coordinator/net/address.h"
#include "coordinator/util/small_file.h"

#define TOKENIZER_BYTES_PER_BYTE 8 /* the ids and working copies of a request to tokenize */

enum { HTTP = PL_MAIN_PORT, METRICS = PL_METRICS_PORT, GRPC = PL_GRPC_PORT, PORT_COUNT };
static const char *const port_flags[PORT_COUNT] = {
    [HTTP] = "--http-port", [METRICS] = "--metrics-port", [GRPC] = "--grpc-port"};
static const int32_t usual_ports[PORT_COUNT] = {[HTTP] = 8000, [GRPC] = 8001, [METRICS] = 8002};

typedef struct {
    int32_t of[PORT_COUNT];
    bool asked[PORT_COUNT];
} ports;

static bool clashes(const ports *p, int kind) {
    for (int other = 0; other < PORT_COUNT; other++)
        if (other != kind && p->of[kind] > 0 && p->of[other] == p->of[kind]) return true;
    return false;
}

/* A default gives way to a port that was asked for, and takes the next that the server does not use. */
static ports ports_of(const pl_options *o) {
    const pl_optional_int given[PORT_COUNT] = {
        [HTTP] = o->http_port, [METRICS] = o->metrics_port, [GRPC] = o->grpc_port};
    ports p;
    for (int kind = 0; kind < PORT_COUNT; kind++) {
        p.asked[kind] = given[kind].given;
        p.of[kind] = given[kind].given ? (int32_t)given[kind].value : usual_ports[kind];
    }
    for (int kind = 0; kind < PORT_COUNT; kind++)
        while (!p.asked[kind] && clashes(&p, kind)) p.of[kind]++;
    return p;
}

static pl_frontend_config config_of(const pl_options *o, const pl_bounds *bounds) {
    bool named = o->served_names.count > 0;
    return (pl_frontend_config){.host = o->host,
                                .model_names = named ? o->served_names.values : &o->model,
                                .model_name_count = named ? o->served_names.count : 1,
                                .origins = o->origins.values,
                                .origin_count = o->origins.count,
                                .idle_seconds = o->idle_seconds,
                                .tls = o->certificate_file != NULL,
                                .max_request_bytes = bounds->max_request_bytes,
                                .max_open_calls = bounds->max_open_calls,
                                .max_connections = {[HTTP] = bounds->max_connections[HTTP],
                                                    [METRICS] = bounds->max_connections[METRICS],
                                                    [GRPC] = bounds->max_connections[GRPC]}};
}

pl_serving_bytes pl_serving_host_bytes(const pl_options *o, const pl_bounds *bounds) {
    pl_frontend_config config = config_of(o, bounds);
    pl_serving_bytes bytes = {.messages = pl_mul(bounds->max_request_bytes, TOKENIZER_BYTES_PER_BYTE)};
    for (pl_port_kind kind = 0; kind < PL_PORT_COUNT; kind++) {
        uint32_t count = bounds->max_connections[kind];
        if (count == 0) continue;
        bool is_grpc = kind == PL_GRPC_PORT;
        bytes.messages +=
            is_grpc ? pl_grpc_host_bytes(&config, &pl_grpc_services) : pl_http_host_bytes(&config, kind);
        bytes.connections +=
            count * (is_grpc ? pl_grpc_connection_bytes(&config) : pl_http_connection_bytes(&config, kind));
        bytes.sockets += count * PL_SOCKET_BYTES + pl_port_backlog(count) * PL_WAITING_SOCKET_BYTES;
    }
    return bytes;
}

size_t pl_serving_total_bytes(const pl_options *o, const pl_bounds *bounds) {
    pl_serving_bytes bytes = pl_serving_host_bytes(o, bounds);
    return bytes.messages + bytes.connections + bytes.sockets;
}

static bool check_ports(const pl_options *o, const ports *p, pl_status *st) {
    if (p->of[HTTP] < 0 && p->of[GRPC] < 0)
        return pl_fail(st, PL_INVALID,
                       "with --http-port and --grpc-port both off nothing could call; turn one on");
    if (o->demo && (p->of[GRPC] < 0 || o->certificate_file || (o->api_key_file && !o->api_keys.count)))
        return pl_fail(
            st, PL_INVALID,
            "--demo calls the server over gRPC, without TLS and with the first --api-key; add --no-demo");
    for (int kind = 0; kind < PORT_COUNT; kind++) {
        if (clashes(p, kind))
            return pl_fail(st, PL_INVALID, "%s %d is asked for twice; give each port a number of its own",
                           port_flags[kind], p->of[kind]);
        if (!p->asked[kind] && p->of[kind] != usual_ports[kind])
            pl_log(PL_INFO, "%s is %d, since %d was asked for", port_flags[kind], p->of[kind],
                   usual_ports[kind]);
    }
    return true;
}

static bool check_names(const pl_frontend_config *config, pl_status *st) {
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

static bool load_access(pl_frontend *frontend, const pl_options *o, pl_status *st) {
    pl_access_options options = {o->api_keys.values,  o->api_keys.count,   o->api_key_file,
                                 o->certificate_file, o->private_key_file, o->authorities_file};
    return pl_access_load(&frontend->access, &options, st);
}

/* The ports open before the model is known, so until then clients may have whatever the host can hold. */
static pl_bounds first_bounds(const pl_options *o, size_t descriptor_limit) {
    size_t available = pl_host_memory_read("").available_bytes;
    pl_bounds bounds = pl_bounds_of(o, PL_WHOLE_SHARE, descriptor_limit);
    while (bounds.share > PL_LEAST_SHARE && pl_serving_total_bytes(o, &bounds) > available)
        bounds = pl_bounds_of(o, bounds.share - 1, descriptor_limit);
    return bounds;
}

static bool configure(pl_frontend *frontend, const pl_options *o, const ports *p, pl_status *st) {
    size_t descriptor_limit = o->gpus ? SIZE_MAX : pl_claim_descriptors();
    if (descriptor_limit < pl_least_descriptors(o))
        return pl_fail(st, PL_INVALID,
                       "a server needs to open %zu files, and the limit is %zu; raise ulimit -n",
                       pl_least_descriptors(o), descriptor_limit);
    pl_bounds bounds = first_bounds(o, descriptor_limit);
    frontend->config = config_of(o, &bounds);
    return check_ports(o, p, st) && check_names(&frontend->config, st);
}

/* A plan for another machine may name secrets that only that machine has. */
static bool secrets_are_elsewhere(const pl_options *o) {
    const char *const files[] = {o->api_key_file, o->certificate_file, o->private_key_file,
                                 o->authorities_file};
    for (size_t i = 0; i < PL_COUNT(files) && o->gpus; i++)
        if (files[i] && !pl_file_exists(files[i])) return true;
    return false;
}

bool pl_serving_check(const pl_options *o, pl_status *st) {
    pl_frontend frontend = {0};
    ports p = ports_of(o);
    bool ok = configure(&frontend, o, &p, st) && (secrets_are_elsewhere(o) || load_access(&frontend, o, st));
    pl_access_free(&frontend.access);
    return ok;
}

bool pl_serving_start(pl_serving *s, const pl_options *o, pl_engine *engine, pl_status *st) {
    s->frontend.engine = engine;
    ports p = ports_of(o);
    if (!configure(&s->frontend, o, &p, st) || !load_access(&s->frontend, o, st)) return false;
    if (p.of[GRPC] >= 0) s->grpc = pl_grpc_start(&s->frontend, &pl_grpc_services, (uint16_t)p.of[GRPC], st);
    if (st->code == PL_OK && (p.of[HTTP] >= 0 || p.of[METRICS] >= 0))
        s->http = pl_http_start(&s->frontend, &pl_http_routes, p.of, st);
    if (st->code != PL_OK) return false;
    if (!pl_address_is_loopback(o->host) && s->frontend.access.key_count == 0 && !o->authorities_file &&
        !o->allows_keyless)
        pl_log(PL_WARNING,
               "anyone who can reach %s may use this server; set --api-key-file, or --host 127.0.0.1",
               o->host);
    return true;
}

/* The servers sized some things when they started, so their limits are never raised. */
static void lower_bounds(pl_frontend *frontend, const pl_bounds *bounds) {
    pl_frontend_config *config = &frontend->config;
    pl_engine_set_queue(frontend->engine, bounds->max_queued_requests, bounds->max_queued_bytes);
    if (bounds->max_request_bytes < config->max_request_bytes)
        config->max_request_bytes = bounds->max_request_bytes;
    if (bounds->max_open_calls < config->max_open_calls) config->max_open_calls = bounds->max_open_calls;
    for (pl_port_kind kind = 0; kind < PL_PORT_COUNT; kind++)
        if (bounds->max_connections[kind] < config->max_connections[kind])
            config->max_connections[kind] = bounds->max_connections[kind];
}

static void remark_on_bounds(const pl_setup *setup) {
    const pl_bounds *b = &setup->bounds;
    if (b->share < PL_WHOLE_SHARE)
        pl_log(PL_WARNING,
               "to fit in memory, the queue holds %u requests in %s, and a request may have %s; "
               "--max-queued-requests, --max-queued-bytes and --max-request-bytes insist on a size",
               b->max_queued_requests, pl_size_text(b->max_queued_bytes).text,
               pl_size_text(b->max_request_bytes).text);
    if (b->short_of_descriptors)
        pl_log(PL_WARNING,
               "HTTP takes %u connections and gRPC %u, since the limit on open files is %zu; raise ulimit -n "
               "to %u",
               b->max_connections[HTTP], b->max_connections[GRPC], setup->descriptor_limit,
               b->wanted_descriptors);
}

bool pl_serving_announce(pl_serving *s, const pl_setup *setup, const pl_plan *plan, pl_status *st) {
    json_t *description = pl_plan_describe(setup, plan);
    if (!description) return pl_fail_memory(st);
    if (!s->frontend.plan) {
        lower_bounds(&s->frontend, &setup->bounds);
        remark_on_bounds(setup);
    }
    PL_ASSERT(!s->first_description);
    s->first_description = s->frontend.plan_description;
    s->frontend.plan_description = description;
    s->frontend.plan = plan;
    return true;
}

void pl_serving_log_addresses(const pl_serving *s, const char *state) {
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

void pl_serving_stop(pl_serving *s, int64_t grace_ns) {
    pl_frontend_drain(&s->frontend, grace_ns);
    pl_http_stop(s->http);
    pl_grpc_stop(s->grpc);
    pl_access_free(&s->frontend.access);
    json_decref(s->frontend.plan_description);
    json_decref(s->first_description);
}
