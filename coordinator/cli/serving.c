#include "coordinator/cli/serving.h"

#include <sys/resource.h>

#include "common/base/small_file.h"
#include "coordinator/net/address.h"
#include "coordinator/text/utf8.h"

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
    const pl_whole given[PORT_COUNT] = {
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

static pl_site_config config_of(const pl_options *o) {
    bool named = o->served_names.count > 0;
    return (pl_site_config){
        .host = o->host,
        .model_names = named ? o->served_names.values : &o->model,
        .model_name_count = named ? o->served_names.count : 1,
        .origins = o->origins.values,
        .origin_count = o->origins.count,
        .max_request_bytes = o->max_request_bytes,
        /* Beyond a full queue, there is room for refusals. */
        .max_open_calls = o->max_queued_requests + 256,
        .max_connections =
            {[HTTP] = o->max_queued_requests + 384, [METRICS] = 64, [GRPC] = o->max_queued_requests + 384},
        .idle_seconds = o->idle_seconds,
        .tls = o->certificate_file != NULL};
}

size_t pl_serving_host_bytes(const pl_options *o) {
    pl_site_config config = config_of(o);
    ports p = ports_of(o);
    size_t servers =
        pl_add(pl_http_host_bytes(&config, p.of), p.of[GRPC] < 0 ? 0 : pl_grpc_host_bytes(&config));
    return pl_add(servers, pl_mul(config.max_request_bytes, TOKENIZER_BYTES_PER_BYTE));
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

static bool check_names(const pl_site_config *config, pl_status *st) {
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

static bool load_access(pl_site *site, const pl_options *o, pl_status *st) {
    pl_access_options options = {o->api_keys.values,  o->api_keys.count,   o->api_key_file,
                                 o->certificate_file, o->private_key_file, o->authorities_file};
    return pl_access_load(&site->access, &options, st);
}

static bool configure(pl_site *site, const pl_options *o, const ports *p, pl_status *st) {
    site->config = config_of(o);
    return check_ports(o, p, st) && check_names(&site->config, st);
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
    pl_site site = {0};
    ports p = ports_of(o);
    bool ok = configure(&site, o, &p, st) && (secrets_are_elsewhere(o) || load_access(&site, o, st));
    pl_access_free(&site.access);
    return ok;
}

/* Each connection takes a descriptor, and gRPC stops listening for good the first time that it finds none. */
static void raise_descriptor_limit(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
    limit.rlim_cur = limit.rlim_max;
    setrlimit(RLIMIT_NOFILE, &limit);
}

bool pl_serving_start(pl_serving *s, const pl_options *o, pl_engine *engine, pl_status *st) {
    s->site.engine = engine;
    ports p = ports_of(o);
    if (!configure(&s->site, o, &p, st) || !load_access(&s->site, o, st)) return false;
    raise_descriptor_limit();
    if (p.of[GRPC] >= 0) s->grpc = pl_grpc_start(&s->site, (uint16_t)p.of[GRPC], st);
    if (st->code == PL_OK && (p.of[HTTP] >= 0 || p.of[METRICS] >= 0))
        s->http = pl_http_start(&s->site, p.of, st);
    if (st->code != PL_OK) return false;
    if (!pl_address_is_loopback(o->host) && s->site.access.key_count == 0 && !o->authorities_file)
        pl_log(PL_WARNING,
               "anyone who can reach %s may use this server; set --api-key-file, or --host 127.0.0.1",
               o->host);
    return true;
}

bool pl_serving_announce(pl_serving *s, const pl_plan *plan, json_t *description, pl_status *st) {
    if (!description) return pl_fail_memory(st);
    PL_ASSERT(!s->first_description);
    s->first_description = s->site.plan_description;
    s->site.plan_description = description;
    s->site.plan = plan;
    return true;
}

void pl_serving_log_addresses(const pl_serving *s, const char *state) {
    const struct {
        const char *name;
        uint16_t port;
    } open[] = {{"gRPC", s->grpc ? pl_grpc_port(s->grpc) : 0},
                {s->site.config.tls ? "HTTPS" : "HTTP", s->http ? pl_http_port(s->http, PL_MAIN_PORT) : 0},
                {"metrics", s->http ? pl_http_port(s->http, PL_METRICS_PORT) : 0}};
    char list[PL_COUNT(open) * (sizeof(pl_address_string) + 16)] = "";
    for (size_t i = 0, used = 0; i < PL_COUNT(open); i++)
        if (open[i].port)
            used += (size_t)snprintf(list + used, sizeof list - used, "%s%s on %s", used ? ", " : "",
                                     open[i].name, pl_address_text(s->site.config.host, open[i].port).text);
    pl_log(PL_INFO, "%s: %s", state, list);
}

void pl_serving_stop(pl_serving *s, int64_t grace_ns) {
    pl_site_drain(&s->site, grace_ns);
    pl_http_stop(s->http);
    pl_grpc_stop(s->grpc);
    pl_access_free(&s->site.access);
    json_decref(s->site.plan_description);
    json_decref(s->first_description);
}
