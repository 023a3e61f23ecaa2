/* service_health.c: grpc.health.v1.Health. The whole server, named "", and each of its services are SERVING
 * while the engine is ready and the server is not stopping. The name "liveness" is SERVING unless only a
 * restart would help, because Kubernetes takes any other answer to a liveness probe for a failure. Neither
 * method needs a key, since a client library's own health checking calls Watch without the client's
 * credentials. */
#include "coordinator/api/ops/services.h"
#include "proto/health.pb-c.h"

typedef Grpc__Health__V1__HealthCheckResponse__ServingStatus serving_status;
#define STATUS(name) GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__SERVING_STATUS__##name

#define LIVENESS "liveness"

typedef struct {
    bool known, of_liveness;
    serving_status sent; /* at first UNKNOWN, which is never sent */
} watch_state;

static bool is_served(const pl_rpc *rpc, ProtobufCBinaryData name) {
    const pl_service_table *table = pl_rpc_services(rpc);
    for (size_t i = 0; i < table->service_count; i++)
        if (pl_field_equals(name, table->services[i]->name)) return true;
    return name.len == 0 || pl_field_equals(name, LIVENESS);
}

static serving_status current_status(pl_rpc *rpc, bool of_liveness) {
    pl_frontend *frontend = pl_rpc_frontend(rpc);
    pl_status cause = {0};
    bool healthy = of_liveness ? pl_frontend_alive(frontend, &cause) : pl_frontend_ready(frontend, &cause);
    return healthy ? STATUS(SERVING) : STATUS(NOT_SERVING);
}

static void reply_status(pl_rpc *rpc, serving_status status) {
    Grpc__Health__V1__HealthCheckResponse reply = GRPC__HEALTH__V1__HEALTH_CHECK_RESPONSE__INIT;
    reply.status = status;
    pl_rpc_reply(rpc, &reply.base);
}

static void check(pl_rpc *rpc, const void *message) {
    const Grpc__Health__V1__HealthCheckRequest *request = message;
    if (is_served(rpc, request->service)) {
        reply_status(rpc, current_status(rpc, pl_field_equals(request->service, LIVENESS)));
    } else {
        pl_rpc_refuse(rpc, GRPC_STATUS_NOT_FOUND,
                      "there is no service \"%.*s\"; ask for \"\", the whole server",
                      PL_QUOTE_FIELD(request->service));
    }
}

static void start_watch(pl_rpc *rpc, const void *message) {
    const Grpc__Health__V1__HealthCheckRequest *request = message;
    watch_state *watch = pl_rpc_state(rpc);
    watch->known = is_served(rpc, request->service);
    watch->of_liveness = pl_field_equals(request->service, LIVENESS);
}

static bool report_change(pl_rpc *rpc) {
    watch_state *watch = pl_rpc_state(rpc);
    bool stopping = pl_rpc_frontend(rpc)->stopping; /* read first, so that NOT_SERVING precedes the end */
    serving_status status = watch->known ? current_status(rpc, watch->of_liveness) : STATUS(SERVICE_UNKNOWN);
    if (status != watch->sent) reply_status(rpc, status);
    watch->sent = status;
    return !stopping || pl_rpc_refuse(rpc, GRPC_STATUS_UNAVAILABLE, PL_STOPPING_TEXT);
}

static const pl_method methods[] = {
    {.name = "Check",
     .request = &grpc__health__v1__health_check_request__descriptor,
     .probe = true,
     .ignores_drain = true,
     .keyless = true,
     .receive = check},
    {.name = "Watch",
     .request = &grpc__health__v1__health_check_request__descriptor,
     .state_bytes = sizeof(watch_state),
     .polled = true,
     .probe = true,
     .ignores_drain = true,
     .keyless = true,
     .receive = start_watch,
     .produce = report_change},
};

const pl_service pl_health_service = {
    .name = "grpc.health.v1.Health", .methods = methods, .method_count = PL_COUNT(methods)};
