/* server.c: runs gRPC's server behind the proxy, and the event loop that every call's events pass through. */
#include "coordinator/api/grpc/server.h"

#include <errno.h>
#include <grpc/compression.h>
#include <grpc/grpc_posix.h>
#include <pthread.h>
#include <stdlib.h>

#include "common/base/wait.h"
#include "coordinator/api/grpc/call_limits.h"
#include "coordinator/api/grpc/dispatch.h"
#include "coordinator/api/grpc/frames.h"
#include "coordinator/api/grpc/proxy.h"
#include "coordinator/net/grpc_core.h"
#include "coordinator/util/thread.h"

#define ACCEPTORS 32 /* arrivals taken in one pass over a busy queue */
#define TICK_NS (100 * PL_MILLISECOND_NS)
#define KEEPALIVE_MS 60000 /* between pings of a silent client, and then for its answer */
/* gRPC's default limit on metadata, plus the header that the proxy adds. HPACK counts 32 more for each
 * header. */
#define METADATA_BYTES (8 * PL_KIB + PL_RPC_ID_FRAME_BYTES + 32)

/* What gRPC holds, as measured in 1.51 and 1.73. */
#define LIBRARY_BYTES (16 * PL_MIB)    /* its code and threads, at rest */
#define TRANSPORT_BYTES (112 * PL_KIB) /* a connection, with its read buffer and full HPACK tables */
#define CALL_BYTES (36 * PL_KIB)       /* a call with the most metadata */
#define HEADER_BLOCK_BYTES (PL_MAX_HEADER_BLOCK_BYTES / 4 * 7) /* the headers of a call that is arriving */

typedef struct {
    pl_grpc_tag tag;
    pl_grpc_server *server;
    grpc_call *call;
    grpc_call_details details;
    grpc_metadata_array metadata;
} acceptor;

struct pl_grpc_server {
    pl_accounting accounting;
    pl_proxy *proxy;
    pl_rpc_set calls;
    grpc_server *grpc;
    grpc_completion_queue *queue;
    grpc_resource_quota *quota;
    size_t quota_bytes; /* the limits behind it may be lowered after the start */
    uint16_t port;
    pthread_t thread;
    acceptor acceptors[ACCEPTORS];
    uint32_t accepting;

    /* gRPC never completes a request for a call that overlaps its shutdown. This lock keeps such requests,
     * and new connections, apart from the shutdown. */
    pthread_mutex_t accept_lock;
    pl_grpc_tag on_shutdown;
    atomic_bool closing; /* the drain is over */
    bool shut_down;
};

/* The plan */

/* A call may hold one request and one reply outside the pools. */
static size_t call_bytes(pl_rpc_kind kind) {
    return CALL_BYTES + sizeof(pl_rpc) + 2 * pl_inbound_stream_own_bytes(kind);
}

/* Each connection adds a slot for a probe, and may have one call that the loop has yet to admit or refuse. */
static size_t library_connection_bytes(void) {
    return TRANSPORT_BYTES + call_bytes(PL_PROBE_RPC) + HEADER_BLOCK_BYTES;
}

static size_t calls_bytes(const pl_frontend_config *config) {
    size_t calls = pl_add(pl_mul(config->max_open_calls, call_bytes(PL_WORK_RPC)),
                          PL_SPARE_PROBE_CALLS * call_bytes(PL_PROBE_RPC));
    return pl_add(calls, pl_accounting_host_bytes(config));
}

size_t pl_grpc_connection_bytes(const pl_frontend_config *config) {
    return pl_proxy_connection_bytes(config) + library_connection_bytes();
}

size_t pl_grpc_host_bytes(const pl_frontend_config *config, const pl_service_table *services) {
    /* The loop and the background thread may each be running a hook, with its request and its scratch. */
    size_t hook = pl_add(config->max_request_bytes, pl_rpc_scratch_bytes(config));
    size_t fixed = LIBRARY_BYTES + services->work_bytes + PL_REPLY_POOL_BYTES;
    return pl_add(pl_add(fixed, calls_bytes(config)), pl_mul(hook, 2));
}

/* The resource quota is the last line of defence for what clients can make gRPC hold. Near it, gRPC fails
 * calls of its own choosing, so the proxy and the admission of calls keep well below it. */
static void fit_quota(pl_grpc_server *server) {
    const pl_frontend_config *config = &server->calls.frontend->config;
    size_t bytes = pl_add(calls_bytes(config),
                          pl_mul(config->max_connections[PL_GRPC_PORT], library_connection_bytes()));
    if (bytes != server->quota_bytes) grpc_resource_quota_resize(server->quota, bytes);
    server->quota_bytes = bytes;
}

/* The loop */

static void accept_next(acceptor *a) {
    pl_grpc_server *server = a->server;
    grpc_call_details_init(&a->details);
    grpc_metadata_array_init(&a->metadata);
    pthread_mutex_lock(&server->accept_lock);
    grpc_call_error refusal = grpc_server_request_call(server->grpc, &a->call, &a->details, &a->metadata,
                                                       server->queue, server->queue, &a->tag);
    pthread_mutex_unlock(&server->accept_lock);
    PL_ASSERT(refusal == GRPC_CALL_OK);
    server->accepting++;
}

static void on_arrival(void *owner, bool success) {
    acceptor *a = owner;
    a->server->accepting--;
    if (success) {
        pl_slice path = {(const char *)GRPC_SLICE_START_PTR(a->details.method),
                         GRPC_SLICE_LENGTH(a->details.method)};
        pl_rpc_open(&a->server->calls, a->call, path, &a->metadata);
    }
    grpc_call_details_destroy(&a->details);
    grpc_metadata_array_destroy(&a->metadata);
    if (!a->server->closing) accept_next(a);
}

static void on_shutdown(void *owner, bool success) {
    (void)success;
    pl_grpc_server *server = owner;
    server->shut_down = true;
}

static void serve_until_closing(pl_grpc_server *server) {
    for (size_t i = 0; i < ACCEPTORS; i++) {
        acceptor *a = &server->acceptors[i];
        *a = (acceptor){.tag = {on_arrival, a}, .server = server};
        accept_next(a);
    }
    for (int64_t tick_ns = 0; !server->closing;) {
        pl_grpc_handle_event(server->queue, tick_ns);
        int64_t now_ns = pl_now_ns();
        if (now_ns < tick_ns) continue;
        tick_ns = now_ns + TICK_NS;
        fit_quota(server);
        pl_rpcs_check_deadlines(&server->calls);
        pl_rpcs_poll(&server->calls);
        if (server->calls.frontend->drain_expired) pl_rpcs_cancel(&server->calls);
    }
}

static void close_calls(pl_grpc_server *server) {
    while (server->accepting > 0)
        pl_grpc_handle_event(server->queue, pl_now_ns() + TICK_NS); /* until no call can arrive */
    pl_rpcs_poll(&server->calls); /* so that health watchers hear that the server is stopping */
    pl_rpcs_cancel(&server->calls);

    int64_t deadline_ns = pl_now_ns() + PL_LINGER_NS;
    while (!server->shut_down && pl_now_ns() < deadline_ns) pl_grpc_handle_event(server->queue, deadline_ns);
    grpc_server_cancel_all_calls(server->grpc); /* closes the connections */
    while (!TAILQ_EMPTY(&server->calls.all) || !server->shut_down)
        pl_grpc_handle_event(server->queue, pl_now_ns() + TICK_NS);
}

static void *run_loop(void *context) {
    pthread_setname_np(pthread_self(), "grpc-loop");
    serve_until_closing(context);
    close_calls(context);
    return NULL;
}

/* Starting and stopping */

static grpc_server *create_grpc_server(grpc_resource_quota *quota) {
    grpc_arg args[] = {
        {.type = GRPC_ARG_POINTER,
         .key = (char *)GRPC_ARG_RESOURCE_QUOTA,
         .value.pointer = {quota, grpc_resource_quota_arg_vtable()}},
        pl_grpc_integer_arg(GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, -1), /* the proxy checks it */
        pl_grpc_integer_arg(GRPC_ARG_MAX_METADATA_SIZE, METADATA_BYTES),
#ifdef GRPC_ARG_ABSOLUTE_MAX_METADATA_SIZE
        pl_grpc_integer_arg(GRPC_ARG_ABSOLUTE_MAX_METADATA_SIZE, METADATA_BYTES),
#endif
        /* BDP probing would widen the flow-control windows to megabytes, and a call could fill one that
         * nobody reads. */
        pl_grpc_integer_arg(GRPC_ARG_HTTP2_BDP_PROBE, 0),
        /* The quota does not cover what decompression makes. */
        pl_grpc_integer_arg(GRPC_COMPRESSION_CHANNEL_ENABLED_ALGORITHMS_BITSET, 1 << GRPC_COMPRESS_NONE),
        /* A client's keepalive pings must not cost it the connection while it waits in the queue. */
        pl_grpc_integer_arg(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0),
        /* Without keepalive, the calls of a client whose host has vanished would keep their slots for two
         * hours. */
        pl_grpc_integer_arg(GRPC_ARG_KEEPALIVE_TIME_MS, KEEPALIVE_MS),
        pl_grpc_integer_arg(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, KEEPALIVE_MS),
        pl_grpc_integer_arg(GRPC_ARG_ENABLE_CHANNELZ, 0),
    };
    return grpc_server_create(&(grpc_channel_args){PL_COUNT(args), args}, NULL);
}

/* The credentials are insecure because the proxy has already terminated TLS. */
static bool take_connection(void *context, int socket) {
    pl_grpc_server *server = context;
    grpc_server_credentials *credentials = grpc_insecure_server_credentials_create();
    pthread_mutex_lock(&server->accept_lock);
    bool taken = !server->closing;
    if (taken) grpc_server_add_channel_from_fd(server->grpc, socket, credentials);
    pthread_mutex_unlock(&server->accept_lock);
    grpc_server_credentials_release(credentials);
    return taken;
}

static bool start_proxy(pl_grpc_server *server, pl_status *st) {
    pl_handover handover = {.take = take_connection, .context = server};
    server->proxy = pl_proxy_start(&server->accounting, &server->port, handover, st);
    return server->proxy != NULL;
}

static void stop_listening(pl_grpc_server *server) {
    pl_proxy_close(server->proxy);
    server->closing = true;
    pthread_mutex_lock(&server->accept_lock);
    grpc_server_shutdown_and_notify(server->grpc, server->queue, &server->on_shutdown); /* wakes the loop */
    pthread_mutex_unlock(&server->accept_lock);
}

static void destroy(pl_grpc_server *server) {
    pl_proxy_stop(server->proxy);
    pl_background_stop(server->calls.background);
    pl_accounting_close(&server->accounting);
    grpc_server_destroy(server->grpc);
    grpc_resource_quota_unref(server->quota);
    grpc_completion_queue_shutdown(server->queue);
    grpc_completion_queue_destroy(server->queue);
    pthread_mutex_destroy(&server->accept_lock);
    free(server);
    pl_grpc_library_close();
}

pl_grpc_server *pl_grpc_start(pl_frontend *frontend, const pl_service_table *services, uint16_t port,
                              pl_status *st) {
    pl_grpc_server *server = malloc(sizeof *server);
    if (!server) {
        pl_fail_memory(st);
        return NULL;
    }
    *server = (pl_grpc_server){
        .calls = {.frontend = frontend, .services = services, .accounting = &server->accounting},
        .port = port,
        .accept_lock = PTHREAD_MUTEX_INITIALIZER,
        .on_shutdown = {on_shutdown, server}};
    TAILQ_INIT(&server->calls.all);
    pl_grpc_library_open();
    server->queue = grpc_completion_queue_create_for_next(NULL);
    server->quota = grpc_resource_quota_create("plimsoll");
    fit_quota(server);
    server->grpc = create_grpc_server(server->quota);
    grpc_server_register_completion_queue(server->grpc, server->queue, NULL);
    grpc_server_start(server->grpc);
    if (pl_accounting_open(&server->accounting, frontend) ||
        pl_fail(st, PL_IO, PL_NO_DESCRIPTOR_FORMAT, strerror(errno)))
        server->calls.background = pl_background_start(st);
    if (server->calls.background && start_proxy(server, st) &&
        pl_thread_start(&server->thread, run_loop, server, st))
        return server;

    stop_listening(server);
    close_calls(server);
    destroy(server);
    return NULL;
}

uint16_t pl_grpc_port(const pl_grpc_server *server) {
    return server->port;
}

void pl_grpc_stop(pl_grpc_server *server) {
    if (!server) return;
    stop_listening(server);
    pthread_join(server->thread, NULL);
    destroy(server);
}
