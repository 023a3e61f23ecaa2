/* server.c: runs each port's event loop, which joins its connections (clients.h) to its requests (dispatch.h)
 * through libmicrohttpd. Each port has a loop of its own, so that work on the main port never delays a probe
 * on the metrics port. */
#include "coordinator/api/http/server.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>

#include "coordinator/api/http/admission.h"
#include "coordinator/api/http/clients.h"
#include "coordinator/api/http/dispatch.h"
#include "coordinator/api/http/handshakes.h"
#include "coordinator/api/http/request_body.h"
#include "coordinator/util/thread.h"

#define TICK_MS 100
#define HANDSHAKES_PER_ITERATION 4
#define LIBRARY_BYTES (32 * PL_KIB) /* libmicrohttpd's buffers, which must hold a request's headers */
#define EXCHANGE_BYTES (8 * PL_KIB) /* the library's state, ours, and a route's */
/* Finite-field Diffie-Hellman is off, since any client could choose parameters that cost the loop a tenth of
 * a second. */
#define TLS_PRIORITIES "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1:-GROUP-DH-ALL:-DHE-RSA"

typedef struct {
    pl_client_set clients;
    pl_handshake_set handshakes;
    pl_exchange_set exchanges;
    struct MHD_Daemon *daemon;
    uint16_t port;
    int64_t next_tick_ns;
    pthread_t thread;
    bool tls, opened, running;
    atomic_bool closing;
} port_loop;

struct pl_http_server {
    port_loop loops[PL_HTTP_PORT_COUNT];
};

static bool has_tls(const pl_frontend_config *config, pl_port_kind kind) {
    return config->tls && kind == PL_MAIN_PORT;
}

size_t pl_http_connection_bytes(const pl_frontend_config *config, pl_port_kind kind) {
    return LIBRARY_BYTES + EXCHANGE_BYTES + PL_SMALL_MESSAGE_BYTES +
           (has_tls(config, kind) ? PL_TLS_SESSION_BYTES : 0);
}

size_t pl_http_host_bytes(const pl_frontend_config *config, pl_port_kind kind) {
    return pl_exchanges_host_bytes(config, kind);
}

/* The library's callbacks */

static void on_connection(void *context, struct MHD_Connection *connection, void **client,
                          enum MHD_ConnectionNotificationCode event) {
    port_loop *loop = context;
    if (event == MHD_CONNECTION_NOTIFY_CLOSED) {
        pl_handshake_free(*client);
        pl_client_release(*client);
        *client = NULL;
        return;
    }
    int socket = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    const struct sockaddr *peer =
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CLIENT_ADDRESS)->client_addr;
    *client = pl_client_open(&loop->clients, socket, peer);
    if (loop->tls) pl_handshake_begin(&loop->handshakes, connection, *client);
}

static int64_t idle_ns(const port_loop *loop) {
    return pl_idle_timeout_ns(&loop->clients.frontend->config);
}

/* The library calls this for a request's headers, for each piece of its body, and then until it has a
 * response. */
static enum MHD_Result on_request(void *context, struct MHD_Connection *connection, const char *path,
                                  const char *method, const char *version, const char *piece,
                                  size_t *piece_size, void **state) {
    (void)version;
    port_loop *loop = context;
    pl_exchange *x = *state;
    bool go_on = true;
    if (!x) {
        pl_handshake_finish(pl_client_of(connection));
        x = *state = pl_exchange_open(&loop->exchanges, connection, method, path);
        if (!x) return MHD_NO;
        if (pl_body_is_skipped(x)) go_on = pl_exchange_advance(x) == MHD_YES;
    } else if (*piece_size > 0) {
        go_on = pl_body_append(x, piece, piece_size);
    } else {
        go_on = pl_exchange_advance(x) == MHD_YES;
    }
    /* The library times out a client that is silent or reads nothing, but not one that trickles. So a body
     * that is too slow is refused after one timeout, and the client has a second timeout in which to finish
     * sending and read the refusal. */
    if (x->is_call) {
        pl_client_update(pl_client_of(connection), PL_CLIENT_IN_CALL, true, PL_FOREVER);
    } else {
        pl_client_update(pl_client_of(connection), PL_CLIENT_PENDING, x->admitted,
                         x->opened_ns + 2 * idle_ns(loop));
    }
    return go_on ? MHD_YES : MHD_NO;
}

static void on_request_end(void *context, struct MHD_Connection *connection, void **state,
                           enum MHD_RequestTerminationCode reason) {
    if (*state) pl_exchange_close(*state);
    *state = NULL;
    if (reason == MHD_REQUEST_TERMINATED_TIMEOUT_REACHED) {
        pl_client_abort(pl_client_of(connection), PL_REFUSED_TOO_SLOW);
    } else {
        pl_client_update(pl_client_of(connection), PL_CLIENT_IDLE, false, pl_now_ns() + idle_ns(context));
    }
}

/* The loop */

static void adopt(void *daemon, int socket, const struct sockaddr *peer, socklen_t peer_size) {
    MHD_add_connection(daemon, socket, peer, peer_size); /* it closes the socket if it fails */
}

static int wait_ms(port_loop *loop) {
    MHD_UNSIGNED_LONG_LONG due_ms = TICK_MS;
    if (pl_handshakes_are_ready(&loop->handshakes)) return 0;
    if (loop->clients.count == 0 && pl_clients_may_accept(&loop->clients)) return -1;
    return MHD_get_timeout(loop->daemon, &due_ms) == MHD_YES ? (int)PL_MIN(due_ms, TICK_MS) : TICK_MS;
}

static void iterate(port_loop *loop) {
    pl_client_set *clients = &loop->clients;
    MHD_run(loop->daemon);
    pl_handshakes_suspend(&loop->handshakes);
    /* Deadlines are checked only after the library has read whatever has arrived. */
    bool ticks = pl_now_ns() >= loop->next_tick_ns;
    if (ticks) {
        pl_clients_check_deadlines(clients);
        loop->next_tick_ns = pl_now_ns() + TICK_MS * PL_MILLISECOND_NS;
    }
    struct pollfd sources[] = {
        {.fd = pl_clients_may_accept(clients) ? clients->listener : -1, .events = POLLIN},
        {.fd = loop->exchanges.events, .events = POLLIN},
        {.fd = loop->handshakes.events, .events = POLLIN},
        {.fd = MHD_get_daemon_info(loop->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd, .events = POLLIN}};
    poll(sources, PL_COUNT(sources), wait_ms(loop));
    pl_exchanges_poll(&loop->exchanges);
    if (sources[0].revents || (ticks && clients->failing_since_ns))
        pl_clients_accept(clients, adopt, loop->daemon);
    if (!loop->tls) return;
    pl_handshakes_suspend(&loop->handshakes);
    /* Clients in the backlog cannot be told from a flood until they are accepted, so while there are any,
     * accepting takes priority over handshakes. */
    pl_handshakes_resume(&loop->handshakes, sources[0].revents ? 1 : HANDSHAKES_PER_ITERATION);
}

static void *run_loop(void *context) {
    port_loop *loop = context;
    pthread_setname_np(pthread_self(), loop->clients.kind == PL_MAIN_PORT ? "http-loop" : "metrics-loop");
    while (!loop->closing) iterate(loop);
    return NULL;
}

/* Starting and stopping */

static bool start_daemon(port_loop *loop, pl_status *st) {
    const pl_frontend *frontend = loop->clients.frontend;
    const pl_access *access = &frontend->access;
    bool tls = loop->tls;
    /* MHD_OPTION_END ends the list early where the rest does not apply. */
    struct MHD_OptionItem tls_options[] = {
        {tls ? MHD_OPTION_HTTPS_MEM_CERT : MHD_OPTION_END, 0, access->certificate.data},
        {MHD_OPTION_HTTPS_MEM_KEY, 0, access->private_key.data},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, (void *)TLS_PRIORITIES},
        {access->authorities.size > 0 ? MHD_OPTION_HTTPS_MEM_TRUST : MHD_OPTION_END, 0,
         access->authorities.data},
        {MHD_OPTION_END, 0, NULL}};
    unsigned flags =
        MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET | MHD_ALLOW_SUSPEND_RESUME | (tls ? MHD_USE_TLS : 0);
    uint32_t connections = frontend->config.max_connections[loop->clients.kind];
    /* clang-format off */
    loop->daemon = MHD_start_daemon(flags, 0, NULL, NULL, on_request, loop,
                                    MHD_OPTION_NOTIFY_CONNECTION, on_connection, loop,
                                    MHD_OPTION_NOTIFY_COMPLETED, on_request_end, loop,
                                    MHD_OPTION_CONNECTION_LIMIT, connections,
                                    MHD_OPTION_CONNECTION_MEMORY_LIMIT, LIBRARY_BYTES,
                                    MHD_OPTION_CONNECTION_TIMEOUT, frontend->config.idle_seconds,
                                    MHD_OPTION_ARRAY, tls_options,
                                    MHD_OPTION_END);
    /* clang-format on */
    return loop->daemon ||
           pl_fail(st, PL_IO, "cannot start the HTTP server on port %u; check the limit on open files%s",
                   loop->port, tls ? ", and the certificate" : "");
}

static bool start_loop(port_loop *loop, pl_frontend *frontend, const pl_route_table *routes,
                       pl_port_kind kind, uint16_t port, pl_status *st) {
    loop->port = port;
    loop->opened = true;
    loop->tls = has_tls(&frontend->config, kind);
    loop->clients.listener = loop->handshakes.events = -1;
    if (!pl_exchanges_open(&loop->exchanges, frontend, routes, kind, st) ||
        (loop->tls && !pl_handshakes_open(&loop->handshakes, st)) ||
        !pl_clients_listen(&loop->clients, frontend, kind, &loop->port, st) || !start_daemon(loop, st))
        return false;
    loop->running = pl_thread_start(&loop->thread, run_loop, loop, st);
    return loop->running;
}

static void stop_loop(port_loop *loop) {
    if (!loop->opened) return;
    if (loop->running) {
        loop->closing = true;
        eventfd_write(loop->exchanges.doorbell, 1);
        pthread_join(loop->thread, NULL);
    }
    pl_exchanges_abandon(&loop->exchanges);
    pl_handshakes_abandon(&loop->handshakes);
    if (loop->daemon) MHD_stop_daemon(loop->daemon);
    pl_handshakes_close(&loop->handshakes);
    pl_exchanges_close(&loop->exchanges);
    pl_clients_close(&loop->clients);
}

pl_http_server *pl_http_start(pl_frontend *frontend, const pl_route_table *routes,
                              const int32_t ports[PL_HTTP_PORT_COUNT], pl_status *st) {
    pl_http_server *server = calloc(1, sizeof *server);
    bool ok = server || pl_fail_memory(st);
    for (pl_port_kind kind = 0; server && ok && kind < PL_COUNT(server->loops); kind++)
        ok = ports[kind] < 0 ||
             start_loop(&server->loops[kind], frontend, routes, kind, (uint16_t)ports[kind], st);
    if (ok) return server;
    pl_http_stop(server);
    return NULL;
}

uint16_t pl_http_port(const pl_http_server *server, pl_port_kind kind) {
    return server->loops[kind].port;
}

void pl_http_stop(pl_http_server *server) {
    for (size_t i = 0; server && i < PL_COUNT(server->loops); i++) stop_loop(&server->loops[i]);
    free(server);
}
