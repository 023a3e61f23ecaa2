/* server.c: listens, keeps the number of connections within bounds, and runs the one loop. */
#include "coordinator/api/http/server.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "coordinator/api/http/exchange.h"
#include "coordinator/net/address.h"

#define TICK_MS 100
/* For idle ones while the server has its fill; and again for those being closed. */
#define SPARE_CONNECTIONS 64
#define CONNECTION_BYTES (32 * PL_KIB) /* libmicrohttpd's buffers, which must hold a request's head */
#define TLS_SESSION_BYTES (64 * PL_KIB)
#define EXCHANGE_BYTES (8 * PL_KIB) /* the library's state, ours, and a route's */

/* One that serves no request is `spare`: it may be closed to make room for a new one. */
typedef struct client {
    TAILQ_ENTRY(client) link;
    int socket;
    bool spare, evicted;
} client;

typedef struct {
    pl_http_server *server;
    pl_port_kind kind;
    struct MHD_Daemon *daemon;
    uint16_t port;
    uint32_t client_count, client_limit;
    TAILQ_HEAD(, client) spare_clients; /* the longest silent first */
} listener;

struct pl_http_server {
    pl_exchange_set exchanges;
    listener listeners[PL_HTTP_PORT_COUNT];
    pthread_t thread;
    bool running;
    atomic_bool closing;
};

static uint32_t client_limit(const pl_site_config *config, pl_port_kind kind) {
    return (kind == PL_MAIN_PORT ? config->max_open_calls : 0) + PL_SPARE_PROBE_CALLS + SPARE_CONNECTIONS;
}

size_t pl_http_host_bytes(const pl_site_config *config, const int32_t ports[PL_HTTP_PORT_COUNT]) {
    size_t bytes = ports[PL_MAIN_PORT] >= 0 ? pl_exchanges_host_bytes(config) : 0;
    for (pl_port_kind kind = 0; kind <= PL_METRICS_PORT; kind++) {
        size_t each = CONNECTION_BYTES + EXCHANGE_BYTES + PL_SMALL_MESSAGE_BYTES +
                      (config->tls && kind == PL_MAIN_PORT ? TLS_SESSION_BYTES : 0);
        if (ports[kind] >= 0)
            bytes = pl_add(bytes, pl_mul(client_limit(config, kind) + SPARE_CONNECTIONS, each));
    }
    return bytes;
}

/* Connections */

static void set_spare(listener *l, client *c, bool spare) {
    if (!c) return;
    if (c->spare) TAILQ_REMOVE(&l->spare_clients, c, link);
    c->spare = spare && !c->evicted;
    if (c->spare) TAILQ_INSERT_TAIL(&l->spare_clients, c, link);
}

static client *client_of(struct MHD_Connection *connection) {
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

/* At its own limit the library stops accepting, which would leave callers and probes hanging behind idle
 * ones. */
static void make_room(listener *l) {
    client *oldest = TAILQ_FIRST(&l->spare_clients);
    if (l->client_count <= l->client_limit || !oldest) return;
    oldest->evicted = true;
    set_spare(l, oldest, false);
    l->client_count--;
    shutdown(oldest->socket, SHUT_RDWR);
}

static void on_connection(void *context, struct MHD_Connection *connection, void **state,
                          enum MHD_ConnectionNotificationCode event) {
    listener *l = context;
    client *c = *state;
    if (event == MHD_CONNECTION_NOTIFY_STARTED) {
        c = *state = calloc(1, sizeof *c);
        if (!c) return;
        c->socket = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
        l->client_count++;
        make_room(l);
        set_spare(l, c, true);
    } else if (c) {
        set_spare(l, c, false);
        l->client_count -= !c->evicted;
        free(c);
        *state = NULL;
    }
}

/* Called for a request's head, for each piece of its body, and then until it has a response. */
static enum MHD_Result on_request(void *context, struct MHD_Connection *connection, const char *path,
                                  const char *method, const char *version, const char *piece,
                                  size_t *piece_size, void **state) {
    (void)version;
    listener *l = context;
    pl_exchange *x = *state;
    bool go_on = true;
    if (!x) {
        x = *state =
            pl_exchange_open(&l->server->exchanges, connection, method, path, l->kind == PL_METRICS_PORT);
        if (!x) return MHD_NO;
        if (pl_exchange_answers_at_once(x)) go_on = pl_exchange_advance(x) == MHD_YES;
    } else if (*piece_size > 0) {
        go_on = pl_exchange_upload(x, piece, *piece_size);
        *piece_size = 0;
    } else {
        go_on = pl_exchange_advance(x) == MHD_YES;
    }
    set_spare(l, client_of(connection), !x->serving || x->route->probe);
    return go_on ? MHD_YES : MHD_NO;
}

static void on_request_end(void *context, struct MHD_Connection *connection, void **state,
                           enum MHD_RequestTerminationCode reason) {
    (void)reason;
    if (*state) pl_exchange_close(*state);
    *state = NULL;
    set_spare(context, client_of(connection), true);
}

/* The loop */

static void take_turn(pl_http_server *server) {
    struct pollfd sources[1 + PL_HTTP_PORT_COUNT] = {{.fd = server->exchanges.hangups, .events = POLLIN}};
    nfds_t count = 1;
    MHD_UNSIGNED_LONG_LONG wait_ms = INT32_MAX;
    for (listener *l = server->listeners; l < server->listeners + PL_HTTP_PORT_COUNT; l++) {
        if (!l->daemon) continue;
        MHD_run(l->daemon);
        MHD_UNSIGNED_LONG_LONG due_ms = 0;
        if (MHD_get_timeout(l->daemon, &due_ms) == MHD_YES) wait_ms = PL_MIN(wait_ms, due_ms);
        if (server->exchanges.serving_count > 0) wait_ms = PL_MIN(wait_ms, TICK_MS);
        sources[count++] = (struct pollfd){
            .fd = MHD_get_daemon_info(l->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd, .events = POLLIN};
    }
    poll(sources, count, (int)wait_ms);
    pl_exchanges_tend(&server->exchanges);
}

static void *run_loop(void *context) {
    pl_http_server *server = context;
    pthread_setname_np(pthread_self(), "http-loop");
    while (!server->closing) take_turn(server);
    return NULL;
}

/* Starting and stopping */

static bool start_listener(pl_http_server *server, pl_port_kind kind, uint16_t port, pl_status *st) {
    const pl_site *site = server->exchanges.site;
    listener *l = &server->listeners[kind];
    *l = (listener){
        .server = server, .kind = kind, .port = port, .client_limit = client_limit(&site->config, kind)};
    TAILQ_INIT(&l->spare_clients);
    int socket = pl_address_listen(site->config.host, &l->port,
                                   kind == PL_MAIN_PORT ? "--http-port" : "--metrics-port", st);
    if (socket < 0) return false;

    const pl_access *access = &site->access;
    bool tls = kind == PL_MAIN_PORT && access->certificate.size > 0;
    struct MHD_OptionItem tls_options[] = {
        {tls ? MHD_OPTION_HTTPS_MEM_CERT : MHD_OPTION_END, 0, access->certificate.data},
        {MHD_OPTION_HTTPS_MEM_KEY, 0, access->private_key.data},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, (void *)"NORMAL:-VERS-TLS1.0:-VERS-TLS1.1"},
        {access->authorities.size > 0 ? MHD_OPTION_HTTPS_MEM_TRUST : MHD_OPTION_END, 0,
         access->authorities.data},
        {MHD_OPTION_END, 0, NULL}};
    /* clang-format off */
    l->daemon = MHD_start_daemon(MHD_USE_EPOLL | MHD_ALLOW_SUSPEND_RESUME | (tls ? MHD_USE_TLS : 0), 0, NULL, NULL,
                                 on_request, l,
                                 MHD_OPTION_LISTEN_SOCKET, socket,
                                 MHD_OPTION_NOTIFY_CONNECTION, on_connection, l,
                                 MHD_OPTION_NOTIFY_COMPLETED, on_request_end, l,
                                 MHD_OPTION_CONNECTION_LIMIT, l->client_limit + SPARE_CONNECTIONS,
                                 MHD_OPTION_CONNECTION_MEMORY_LIMIT, CONNECTION_BYTES,
                                 MHD_OPTION_CONNECTION_TIMEOUT, site->config.idle_seconds,
                                 MHD_OPTION_ARRAY, tls_options,
                                 MHD_OPTION_END);
    /* clang-format on */
    return l->daemon ||
           pl_fail(st, PL_IO, "cannot start the HTTP server on port %u; check the limit on open files%s",
                   l->port, tls ? ", and the certificate" : "");
}

pl_http_server *pl_http_start(pl_site *site, const int32_t ports[PL_HTTP_PORT_COUNT], pl_status *st) {
    pl_http_server *server = calloc(1, sizeof *server);
    if (!server) {
        pl_fail_memory(st);
        return NULL;
    }
    bool ok = pl_exchanges_open(&server->exchanges, site, st);
    for (pl_port_kind kind = 0; ok && kind <= PL_METRICS_PORT; kind++)
        ok = ports[kind] < 0 || start_listener(server, kind, (uint16_t)ports[kind], st);
    int error = ok ? pthread_create(&server->thread, NULL, run_loop, server) : 0;
    server->running =
        ok && (error == 0 || pl_fail(st, PL_IO, "cannot start a thread: %s; raise the limit on processes",
                                     strerror(error)));
    if (server->running) return server;
    pl_http_stop(server);
    return NULL;
}

uint16_t pl_http_port(const pl_http_server *server, pl_port_kind kind) {
    return server->listeners[kind].port;
}

void pl_http_stop(pl_http_server *server) {
    if (!server) return;
    if (server->running) {
        server->closing = true;
        eventfd_write(server->exchanges.doorbell, 1);
        pthread_join(server->thread, NULL);
    }
    pl_exchanges_abandon(&server->exchanges);
    for (listener *l = server->listeners; l < server->listeners + PL_HTTP_PORT_COUNT; l++)
        if (l->daemon) MHD_stop_daemon(l->daemon);
    pl_exchanges_close(&server->exchanges);
    free(server);
}
