#include "coordinator/plan/bounds.h"

#include <sys/resource.h>

/* The defaults, and the least that they shrink to. */
#define QUEUED_REQUESTS 1024
#define QUEUED_BYTES (64 * PL_MIB)
#define LEAST_QUEUED_BYTES (4 * PL_MIB)
#define REQUEST_BYTES (4 * PL_MIB)
#define LEAST_REQUEST_BYTES (256 * PL_KIB)
#define SPARE_CALLS 256 /* beyond a full queue, for refusals and for calls that need no model */
#define LEAST_SPARE_CALLS 16U
#define SPARE_CONNECTIONS 128 /* beyond the calls, for probes and for clients that are new or idle */
#define LEAST_SPARE_CONNECTIONS 32U
#define METRICS_CONNECTIONS 64U
#define LEAST_METRICS_CONNECTIONS 16U

/* What clients can never take: for the ranks, other hosts, the checkpoint's readers and the libraries. */
#define KEPT_DESCRIPTORS 256U
#define LEAST_CLIENT_DESCRIPTORS 128U
#define DESCRIPTORS_OF_A_GRPC_CONNECTION 3 /* the client's, and a pair that relays it to the library */

size_t pl_claim_descriptors(void) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return SIZE_MAX;
    struct rlimit raised = {.rlim_cur = limit.rlim_max, .rlim_max = limit.rlim_max};
    return setrlimit(RLIMIT_NOFILE, &raised) == 0 ? limit.rlim_max : limit.rlim_cur;
}

/* One host can do with less, but the link to others keeps room for strangers of its own. */
size_t pl_least_descriptors(const pl_options *o) {
    return LEAST_CLIENT_DESCRIPTORS + (o->hosts > 1 ? KEPT_DESCRIPTORS : LEAST_CLIENT_DESCRIPTORS);
}

static size_t part_of(size_t whole, uint32_t share, size_t least) {
    return PL_MAX(whole * share / PL_WHOLE_SHARE, least);
}

/* Clients run into this one, so it moves only by halves, and late. */
static size_t request_bytes(uint32_t share) {
    size_t bytes = LEAST_REQUEST_BYTES;
    while (bytes < part_of(REQUEST_BYTES, share, 0)) bytes *= 2;
    return bytes;
}

static bool is_on(pl_optional_int port) {
    return !port.given || port.value >= 0;
}

/* The metrics port takes its few first. Of the rest HTTP has at least half, if it wants that much: each of
 * its calls needs a connection, where gRPC's can share one. */
static void divide_descriptors(const pl_options *o, size_t limit, pl_bounds *b) {
    size_t each = b->max_open_calls + part_of(SPARE_CONNECTIONS, b->share, LEAST_SPARE_CONNECTIONS);
    size_t http = is_on(o->http_port) ? each : 0;
    size_t grpc = is_on(o->grpc_port) ? each * DESCRIPTORS_OF_A_GRPC_CONNECTION : 0;
    size_t metrics = is_on(o->metrics_port) ? METRICS_CONNECTIONS : 0;
    b->wanted_descriptors = (uint32_t)(KEPT_DESCRIPTORS + http + grpc + metrics);

    size_t room = pl_sub(limit, o->hosts > 1 ? KEPT_DESCRIPTORS : PL_MIN(limit / 2, KEPT_DESCRIPTORS));
    b->short_of_descriptors = room < http + grpc + metrics;
    if (b->short_of_descriptors) {
        metrics = PL_MIN(metrics, PL_MAX(room / 8, LEAST_METRICS_CONNECTIONS));
        room = pl_sub(room, metrics);
        http = PL_MIN(http, grpc > 0 ? room / 2 : room);
        grpc = PL_MIN(grpc, room - http);
    }
    b->max_connections[PL_MAIN_PORT] = (uint32_t)http;
    b->max_connections[PL_GRPC_PORT] = (uint32_t)(grpc / DESCRIPTORS_OF_A_GRPC_CONNECTION);
    b->max_connections[PL_METRICS_PORT] = (uint32_t)metrics;
}

pl_bounds pl_bounds_of(const pl_options *o, uint32_t share, size_t descriptor_limit) {
    pl_bounds b = {.share = share,
                   .max_queued_requests = o->max_queued_requests,
                   .max_queued_bytes = o->max_queued_bytes,
                   .max_request_bytes = o->max_request_bytes};
    if (!b.max_queued_requests) b.max_queued_requests = (uint32_t)part_of(QUEUED_REQUESTS, share, 0);
    if (!b.max_request_bytes) b.max_request_bytes = request_bytes(share);
    /* A queue that shrinks still holds a few of the largest requests. */
    size_t least_queue = PL_MIN(PL_MAX(pl_mul(b.max_request_bytes, 8), LEAST_QUEUED_BYTES), QUEUED_BYTES);
    if (!b.max_queued_bytes) b.max_queued_bytes = part_of(QUEUED_BYTES, share, least_queue);
    b.max_open_calls = b.max_queued_requests + (uint32_t)part_of(SPARE_CALLS, share, LEAST_SPARE_CALLS);
    divide_descriptors(o, descriptor_limit, &b);
    return b;
}
