/* server.c: listens, runs the one loop that every call's events pass through, and stops. */
#include "coordinator/api/grpc/server.h"

#include <grpc/compression.h>
#include <pthread.h>
#include <stdlib.h>

#include "common/base/wait.h"
#include "coordinator/api/grpc/rpc.h"
#include "coordinator/api/inference/inference.h"
#include "coordinator/net/address.h"
#include "coordinator/net/library.h"

#define ACCEPTORS 32 /* arrivals taken in one pass over a busy queue */
#define TICK_NS (100 * PL_MILLISECOND_NS)
/* After the last call, how long clients get to read its end and hang up. An idle client may never do so. */
#define LINGER_NS (500 * PL_MILLISECOND_NS)
#define KEEPALIVE_MS 60000 /* between pings of a silent client, and then for its answer */

#define LIBRARY_BYTES (16 * PL_MIB)    /* gRPC's code and threads, at rest */
#define CALL_QUOTA_BYTES (16 * PL_KIB) /* gRPC's own state for an open call */

typedef struct {
    pl_tag tag;
    pl_grpc_server *server;
    grpc_call *call;
    grpc_call_details details;
    grpc_metadata_array metadata;
} acceptor;

struct pl_grpc_server {
    pl_rpc_set calls;
    grpc_server *grpc;
    grpc_completion_queue *queue;
    uint16_t port;
    pthread_t thread;
    acceptor acceptors[ACCEPTORS];
    uint32_t accepting;

    /* gRPC never completes a request for a call that overlaps the shutdown, so this keeps the two apart. */
    pthread_mutex_t accept_lock;
    pl_tag on_shutdown;
    atomic_bool closing; /* the drain is over */
    bool shut_down;
};

/* The last bound on what clients can make gRPC hold. Past it gRPC fails calls that were accepted, so there is
 * room for as much again as pl_rpc_check_uploads allows. */
static size_t quota_bytes(const pl_site_config *config) {
    size_t uploads = pl_mul(pl_rpc_upload_allowance_bytes(config), 2);
    return pl_add(uploads, pl_mul(config->max_open_calls, CALL_QUOTA_BYTES));
}

size_t pl_grpc_host_bytes(const pl_site_config *config) {
    size_t grpc = pl_add(LIBRARY_BYTES, quota_bytes(config));
    return pl_add(pl_add(grpc, PL_INFERENCE_WORK_BYTES), pl_rpc_host_bytes(config));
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
        pl_text path = {(const char *)GRPC_SLICE_START_PTR(a->details.method),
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

static void handle_event(pl_grpc_server *server, int64_t deadline_ns) {
    pl_grpc_handle_event(server->queue, deadline_ns, NULL);
}

static void serve_until_closing(pl_grpc_server *server) {
    for (size_t i = 0; i < ACCEPTORS; i++) {
        acceptor *a = &server->acceptors[i];
        *a = (acceptor){.tag = {on_arrival, a}, .server = server};
        accept_next(a);
    }
    int64_t poll_ns = 0;
    int64_t check_ns = 0;
    while (!server->closing) {
        handle_event(server, server->calls.uploading > 0 ? PL_MIN(poll_ns, check_ns) : poll_ns);
        int64_t now_ns = pl_now_ns();
        if (now_ns >= check_ns && server->calls.uploading > 0) {
            pl_rpc_check_uploads(&server->calls);
            check_ns = now_ns + PL_UPLOAD_CHECK_NS;
        }
        if (now_ns >= poll_ns) {
            pl_rpc_poll_all(&server->calls);
            if (server->calls.site->overdue) pl_rpc_cancel_all(&server->calls);
            poll_ns = now_ns + TICK_NS;
        }
    }
}

static void close_calls(pl_grpc_server *server) {
    while (server->accepting > 0) handle_event(server, pl_now_ns() + TICK_NS); /* until no call can arrive */
    pl_rpc_poll_all(&server->calls); /* so that watchers hear of it */
    pl_rpc_cancel_all(&server->calls);

    int64_t deadline_ns = pl_now_ns() + LINGER_NS;
    while (!server->shut_down && pl_now_ns() < deadline_ns) handle_event(server, deadline_ns);
    grpc_server_cancel_all_calls(server->grpc); /* closes the connections */
    while (server->calls.count > 0 || !server->shut_down) handle_event(server, pl_now_ns() + TICK_NS);
}

static void *run_loop(void *context) {
    pthread_setname_np(pthread_self(), "grpc-loop");
    serve_until_closing(context);
    close_calls(context);
    return NULL;
}

/* Starting and stopping */

static grpc_server *create_grpc_server(const pl_site_config *config) {
    grpc_resource_quota *quota = grpc_resource_quota_create("plimsoll");
    grpc_resource_quota_resize(quota, quota_bytes(config));
    grpc_arg args[] = {
        {.type = GRPC_ARG_POINTER,
         .key = (char *)GRPC_ARG_RESOURCE_QUOTA,
         .value.pointer = {quota, grpc_resource_quota_arg_vtable()}},
        pl_grpc_integer_arg(GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, -1), /* rpc.c checks it */
        /* Or a second server would silently share the port. */
        pl_grpc_integer_arg(GRPC_ARG_ALLOW_REUSEPORT, 0),
        /* The quota does not cover what decompression makes. */
        pl_grpc_integer_arg(GRPC_COMPRESSION_CHANNEL_ENABLED_ALGORITHMS_BITSET, 1 << GRPC_COMPRESS_NONE),
        /* A client's keepalive pings must not cost it the connection while it waits in the queue. */
        pl_grpc_integer_arg(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0),
        /* Or the calls of a client whose host has vanished would keep their places for two hours. */
        pl_grpc_integer_arg(GRPC_ARG_KEEPALIVE_TIME_MS, KEEPALIVE_MS),
        pl_grpc_integer_arg(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, KEEPALIVE_MS),
        pl_grpc_integer_arg(GRPC_ARG_ENABLE_CHANNELZ, 0),
    };
    grpc_server *grpc = grpc_server_create(&(grpc_channel_args){PL_COUNT(args), args}, NULL);
    grpc_resource_quota_unref(quota);
    return grpc;
}

static grpc_server_credentials *make_credentials(const pl_access *access) {
    if (access->certificate.size == 0) return grpc_insecure_server_credentials_create();
    grpc_ssl_pem_key_cert_pair pair = {access->private_key.data, access->certificate.data};
    return grpc_ssl_server_credentials_create_ex(
        access->authorities.data, &pair, 1,
        access->authorities.size > 0 ? GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY
                                     : GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE,
        NULL);
}

static bool add_port(pl_grpc_server *server, uint16_t port, pl_status *st) {
    const pl_site *site = server->calls.site;
    pl_address_string address = pl_address_text(site->config.host, port);
    grpc_server_credentials *credentials = make_credentials(&site->access);
    server->port = (uint16_t)grpc_server_add_http2_port(server->grpc, address.text, credentials);
    grpc_server_credentials_release(credentials);
    return server->port != 0 ||
           pl_fail(st, PL_IO, "cannot listen on %s; choose another port with --grpc-port%s", address.text,
                   site->config.tls ? ", or see with --log-level debug whether gRPC refused the certificate"
                                    : "");
}

static bool start_loop(pl_grpc_server *server, pl_status *st) {
    grpc_server_start(server->grpc);
    int error = pthread_create(&server->thread, NULL, run_loop, server);
    return error == 0 ||
           pl_fail(st, PL_IO, "cannot start a thread: %s; raise the limit on processes", strerror(error));
}

static void stop_listening(pl_grpc_server *server) {
    server->closing = true;
    pthread_mutex_lock(&server->accept_lock);
    grpc_server_shutdown_and_notify(server->grpc, server->queue, &server->on_shutdown); /* wakes the loop */
    pthread_mutex_unlock(&server->accept_lock);
}

static void destroy(pl_grpc_server *server) {
    pl_background_stop(server->calls.background);
    grpc_server_destroy(server->grpc);
    grpc_completion_queue_shutdown(server->queue);
    grpc_completion_queue_destroy(server->queue);
    pthread_mutex_destroy(&server->accept_lock);
    free(server);
    pl_grpc_library_close();
}

pl_grpc_server *pl_grpc_start(pl_site *site, uint16_t port, pl_status *st) {
    if (!pl_address_check(site->config.host, port, "--grpc-port", st)) return NULL;
    pl_grpc_server *server = malloc(sizeof *server);
    if (!server) {
        pl_fail_memory(st);
        return NULL;
    }
    *server = (pl_grpc_server){.calls = {.site = site}, .accept_lock = PTHREAD_MUTEX_INITIALIZER};
    pl_grpc_library_open();
    server->calls.background = pl_background_start(st);
    server->on_shutdown = (pl_tag){on_shutdown, server};
    server->queue = grpc_completion_queue_create_for_next(NULL);
    server->grpc = create_grpc_server(&site->config);
    grpc_server_register_completion_queue(server->grpc, server->queue, NULL);
    if (server->calls.background && add_port(server, port, st) && start_loop(server, st)) return server;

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
