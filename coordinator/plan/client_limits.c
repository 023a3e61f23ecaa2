/* client_limits.c: scales the limits, and divides the descriptors among the ports. */
#include "coordinator/plan/client_limits.h"

#include <sys/resource.h>

#include "coordinator/api/grpc/server.h"
#include "coordinator/api/http/server.h"
#include "coordinator/api/routes/routes.h"
#include "coordinator/options/defaults.h"

/* The defaults, and the least that they shrink to. */
#define QUEUED_BYTES (PL_DEFAULT_MAX_QUEUED_MIB * PL_MIB)
#define LEAST_QUEUED_BYTES (4 * PL_MIB)
#define REQUEST_BYTES (PL_DEFAULT_MAX_REQUEST_MIB * PL_MIB)
#define LEAST_REQUEST_BYTES (256 * PL_KIB)
#define SPARE_CALLS 256 /* beyond a full queue, for refusals and for calls that need no model */
#define LEAST_SPARE_CALLS 16U
#define SPARE_CONNECTIONS 128 /* beyond the calls, for probes and for clients that are new or idle */
#define LEAST_SPARE_CONNECTIONS 32U
#define METRICS_CONNECTIONS 64U
#define LEAST_METRICS_CONNECTIONS 16U

/* Clients can never take these, which are for the ranks, other hosts, the checkpoint's readers and the
 * libraries. */
#define KEPT_DESCRIPTORS 256U
#define LEAST_KEPT_DESCRIPTORS 128U
#define LEAST_CLIENT_DESCRIPTORS 128U
#define DESCRIPTORS_OF_A_GRPC_CONNECTION 3 /* the client's, and a pair that relays it to the library */

#define TOKENIZER_BYTES_PER_BYTE 8 /* the ids and working copies of a request to tokenize */

size_t pl_raise_descriptor_limit(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return SIZE_MAX;
    struct rlimit raised = {.rlim_cur = limit.rlim_max, .rlim_max = limit.rlim_max};
    return setrlimit(RLIMIT_NOFILE, &raised) == 0 ? limit.rlim_max : limit.rlim_cur;
}

/* A node of several hosts keeps more, because the port that they join needs room for callers that have yet
 * to prove who they are. */
size_t pl_least_descriptors(const pl_clients_config *config) {
    return LEAST_CLIENT_DESCRIPTORS + (config->has_other_hosts ? KEPT_DESCRIPTORS : LEAST_KEPT_DESCRIPTORS);
}

static size_t scaled(size_t full, uint32_t scale, size_t least) {
    return PL_MAX(full * scale / PL_FULL_SCALE, least);
}

/* Clients notice this limit, so it is rounded up to a power of two and changes seldom. */
static size_t request_bytes(uint32_t scale) {
    size_t bytes = LEAST_REQUEST_BYTES;
    while (bytes < scaled(REQUEST_BYTES, scale, 0)) bytes *= 2;
    return bytes;
}

/* The metrics port takes its few first. HTTP has at least half of the rest, if it wants that much, because
 * each of its calls needs a connection, while gRPC's calls can scale one. */
static void divide_descriptors(const pl_clients_config *config, size_t descriptor_limit,
                               pl_client_limits *limits) {
    size_t each = limits->max_open_calls + scaled(SPARE_CONNECTIONS, limits->scale, LEAST_SPARE_CONNECTIONS);
    size_t http = config->port_is_on[PL_MAIN_PORT] ? each : 0;
    size_t grpc = config->port_is_on[PL_GRPC_PORT] ? each * DESCRIPTORS_OF_A_GRPC_CONNECTION : 0;
    size_t metrics = config->port_is_on[PL_METRICS_PORT] ? METRICS_CONNECTIONS : 0;
    limits->wanted_descriptors = (uint32_t)(KEPT_DESCRIPTORS + http + grpc + metrics);

    size_t kept = config->has_other_hosts ? KEPT_DESCRIPTORS : PL_MIN(descriptor_limit / 2, KEPT_DESCRIPTORS);
    size_t room = pl_sub(descriptor_limit, kept);
    limits->short_of_descriptors = room < http + grpc + metrics;
    if (limits->short_of_descriptors) {
        metrics = PL_MIN(metrics, PL_MAX(room / 8, LEAST_METRICS_CONNECTIONS));
        room = pl_sub(room, metrics);
        http = PL_MIN(http, grpc > 0 ? room / 2 : room);
        grpc = PL_MIN(grpc, room - http);
    }
    limits->max_connections[PL_MAIN_PORT] = (uint32_t)http;
    limits->max_connections[PL_GRPC_PORT] = (uint32_t)(grpc / DESCRIPTORS_OF_A_GRPC_CONNECTION);
    limits->max_connections[PL_METRICS_PORT] = (uint32_t)metrics;
}

pl_client_limits pl_client_limits_of(const pl_clients_config *config, uint32_t scale,
                                     size_t descriptor_limit) {
    pl_client_limits limits = {.scale = scale,
                               .max_queued_requests = config->max_queued_requests,
                               .max_queued_bytes = config->max_queued_bytes,
                               .max_request_bytes = config->max_request_bytes};
    if (!limits.max_queued_requests)
        limits.max_queued_requests = (uint32_t)scaled(PL_DEFAULT_MAX_QUEUED_REQUESTS, scale, 0);
    if (!limits.max_request_bytes) limits.max_request_bytes = request_bytes(scale);
    /* A queue that shrinks still holds a few of the largest requests. */
    size_t least_queue =
        PL_MIN(PL_MAX(pl_mul(limits.max_request_bytes, 8), LEAST_QUEUED_BYTES), QUEUED_BYTES);
    if (!limits.max_queued_bytes) limits.max_queued_bytes = scaled(QUEUED_BYTES, scale, least_queue);
    limits.max_open_calls =
        limits.max_queued_requests + (uint32_t)scaled(SPARE_CALLS, scale, LEAST_SPARE_CALLS);
    divide_descriptors(config, descriptor_limit, &limits);
    return limits;
}

pl_frontend_config pl_client_frontend_config(const pl_clients_config *config,
                                             const pl_client_limits *limits) {
    pl_frontend_config frontend = {.idle_seconds = config->idle_seconds,
                                   .tls = config->tls,
                                   .max_request_bytes = limits->max_request_bytes,
                                   .max_open_calls = limits->max_open_calls};
    for (pl_port_kind kind = 0; kind < PL_PORT_COUNT; kind++)
        frontend.max_connections[kind] = limits->max_connections[kind];
    return frontend;
}

pl_client_bytes pl_client_bytes_of(const pl_clients_config *config, const pl_client_limits *limits) {
    pl_frontend_config frontend = pl_client_frontend_config(config, limits);
    pl_client_bytes bytes = {.messages = pl_mul(limits->max_request_bytes, TOKENIZER_BYTES_PER_BYTE)};
    for (pl_port_kind kind = 0; kind < PL_PORT_COUNT; kind++) {
        uint32_t count = limits->max_connections[kind];
        if (count == 0) continue;
        if (kind == PL_GRPC_PORT) {
            bytes.messages += pl_grpc_host_bytes(&frontend, &pl_grpc_services);
            bytes.connections += count * pl_grpc_connection_bytes(&frontend);
        } else {
            bytes.messages += pl_http_host_bytes(&frontend, kind);
            bytes.connections += count * pl_http_connection_bytes(&frontend, kind);
        }
        bytes.sockets += count * PL_SOCKET_BYTES + pl_port_backlog(count) * PL_WAITING_SOCKET_BYTES;
    }
    bytes.total = bytes.messages + bytes.connections + bytes.sockets;
    return bytes;
}
