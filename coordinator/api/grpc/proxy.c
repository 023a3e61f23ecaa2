/* proxy.c: listens, and runs the event loop that every connection's bytes pass through. */
#include "coordinator/api/grpc/proxy.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "common/base/log.h"
#include "coordinator/api/grpc/connection_limits.h"
#include "coordinator/net/address.h"
#include "coordinator/util/thread.h"

#define EVENTS_PER_ITERATION 64
#define TICK_MS 100

struct pl_proxy {
    pl_frontend *frontend;
    /* An event of its epoll points to the accounting, to `listener`, or to one end of a tunnel. */
    pl_tunnel_set tunnels;
    int listener;
    uint32_t backlog;
    bool listening; /* epoll watches the listener */
    bool paused;    /* accepting has failed, and is tried again on the next tick */
    pthread_t thread;
    _Atomic int64_t closed_ns, stopped_ns; /* 0 until then */
    int64_t ending_ns;                     /* when the loop saw that the drain was over, or 0 */
};

size_t pl_proxy_connection_bytes(const pl_frontend_config *config) {
    return pl_tunnel_host_bytes(config->tls);
}

/* Accepting */

static bool watch(pl_proxy *proxy, int fd, void *source) {
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = source};
    return epoll_ctl(proxy->tunnels.epoll, EPOLL_CTL_ADD, fd, &event) == 0;
}

static bool fit_backlog(pl_proxy *proxy) {
    return pl_port_fit_backlog(proxy->listener, proxy->frontend->config.max_connections[PL_GRPC_PORT],
                               &proxy->backlog);
}

/* The client in the backlog would wake the loop again at once, so the listener is left alone until the next
 * tick. */
static void pause_listener(pl_proxy *proxy, int error) {
    if (!atomic_exchange(&proxy->frontend->ports[PL_GRPC_PORT].dead, true))
        pl_log(PL_ERROR, "the gRPC port takes no connections: %s", strerror(error));
    proxy->paused = true;
}

static void update_listening(pl_proxy *proxy) {
    bool wanted = !proxy->paused && !proxy->closed_ns && pl_tunnels_can_accept(&proxy->tunnels);
    if (wanted == proxy->listening) return;
    if (wanted && !watch(proxy, proxy->listener, &proxy->listener)) {
        pause_listener(proxy, errno);
        return;
    }
    if (!wanted) epoll_ctl(proxy->tunnels.epoll, EPOLL_CTL_DEL, proxy->listener, NULL);
    proxy->listening = wanted;
}

/* Any other error of accept concerns only the one connection. */
static bool is_listeners_error(int error) {
    return error == EMFILE || error == ENFILE || error == ENOBUFS || error == ENOMEM || error == EINVAL ||
           error == EBADF || error == ENOTSOCK;
}

/* It accepts no more at a time than there are reserved connections, so that each new client is read before a
 * later one can evict it. */
static void accept_clients(pl_proxy *proxy) {
    uint32_t most = pl_reserved_connections(&proxy->frontend->config);
    for (uint32_t taken = 0; taken < most && pl_tunnels_can_accept(&proxy->tunnels); taken++) {
        struct sockaddr_storage address = {0};
        int socket = accept4(proxy->listener, (struct sockaddr *)&address, &(socklen_t){sizeof address},
                             SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (socket < 0) {
            int error = errno;
            /* accept reports a lack of descriptors even if no client is waiting. Only on the first try is one
             * known to be. */
            if (taken > 0 || proxy->closed_ns || !is_listeners_error(error)) return;
            if (error != EMFILE || !pl_tunnels_evict(&proxy->tunnels)) pause_listener(proxy, error);
            return;
        }
        if (atomic_exchange(&proxy->frontend->ports[PL_GRPC_PORT].dead, false))
            pl_log(PL_INFO, "the gRPC port takes connections again");
        pl_tunnels_admit(&proxy->tunnels, socket, (struct sockaddr *)&address);
    }
}

/* The loop */

static void resume_updated(pl_accounting *accounting) {
    eventfd_read(accounting->doorbell, &(eventfd_t){0});
    for (uint32_t count = 0; count < EVENTS_PER_ITERATION; count++) {
        pl_tunnel *t = pl_accounting_next_update(accounting);
        if (!t) return;
        pl_tunnel_resume(t);
    }
    eventfd_write(accounting->doorbell, 1); /* the rest wait until the sockets have had their turn */
}

static void iterate(pl_proxy *proxy) {
    pl_tunnel_set *set = &proxy->tunnels;
    update_listening(proxy);
    bool has_deadlines = set->open_count + set->closing_count > 0 || proxy->paused;
    struct epoll_event events[EVENTS_PER_ITERATION];
    int wait_ms = set->ready_count > 0 ? 0 : has_deadlines ? TICK_MS : -1;
    int count = epoll_wait(set->epoll, events, PL_COUNT(events), wait_ms);
    for (int i = 0; i < count; i++) {
        void *source = events[i].data.ptr;
        if (source == set->accounting) {
            resume_updated(set->accounting);
        } else if (source == &proxy->listener) {
            accept_clients(proxy);
        } else {
            pl_tunnel_serve(source, events[i].events);
        }
    }
    pl_tunnels_run_handshake(set);
    pl_tunnels_reap(set);
}

/* A lingering client has had time to hang up since the port closed. A client that is still relayed needs that
 * time from the stop, to take what the library wrote last. */
static bool is_done(const pl_proxy *proxy, int64_t now_ns) {
    if (!proxy->stopped_ns) return false;
    const pl_tunnel *t;
    LIST_FOREACH(t, &proxy->tunnels.open, in_set) {
        if (t->stage == PL_TUNNEL_RELAYING && now_ns < proxy->stopped_ns + PL_LINGER_NS) return false;
        if (t->stage == PL_TUNNEL_LINGERING && now_ns < proxy->closed_ns + PL_LINGER_NS) return false;
    }
    return true;
}

/* The library ends neither a call nor a connection in the middle of a write. Unless such connections were
 * closed, a server that is stopping would wait for ever for a client that does not read. */
static void close_blocked(pl_proxy *proxy, int64_t now_ns) {
    if (!proxy->closed_ns && !proxy->frontend->drain_expired) return;
    if (!proxy->ending_ns) proxy->ending_ns = now_ns;
    if (now_ns - proxy->ending_ns < 2 * PL_LINGER_NS) return;
    for (pl_tunnel *t = LIST_FIRST(&proxy->tunnels.open), *next; t; t = next) {
        next = LIST_NEXT(t, in_set);
        if (t->peer && t->peer->blocked) pl_tunnel_close(t);
    }
}

static void *run_loop(void *context) {
    pthread_setname_np(pthread_self(), "grpc-proxy");
    pl_proxy *proxy = context;
    for (int64_t now_ns = 0, tick_ns = 0; !is_done(proxy, now_ns);) {
        iterate(proxy);
        now_ns = pl_now_ns();
        if (now_ns < tick_ns) continue;
        tick_ns = now_ns + TICK_MS * PL_MILLISECOND_NS;
        proxy->paused = false;
        if (!proxy->closed_ns) fit_backlog(proxy);
        close_blocked(proxy, now_ns);
        pl_tunnels_check_deadlines(&proxy->tunnels, now_ns);
    }
    return NULL;
}

/* Starting and stopping */

static bool start_listening(pl_proxy *proxy, uint16_t *port, pl_status *st) {
    pl_tunnel_set *set = &proxy->tunnels;
    proxy->listener = pl_address_listen(proxy->frontend->config.host, port, "--grpc-port", st);
    if (proxy->listener < 0) return false;
    set->epoll = epoll_create1(EPOLL_CLOEXEC);
    proxy->listening = set->epoll >= 0 && pl_port_bound_buffers(proxy->listener) && fit_backlog(proxy) &&
                       watch(proxy, set->accounting->doorbell, set->accounting) &&
                       watch(proxy, proxy->listener, &proxy->listener);
    return proxy->listening || pl_fail(st, PL_IO, PL_NO_DESCRIPTOR_FORMAT, strerror(errno));
}

static void destroy(pl_proxy *proxy) {
    pl_tunnel_set *set = &proxy->tunnels;
    while (!LIST_EMPTY(&set->open)) pl_tunnel_abandon(LIST_FIRST(&set->open));
    while (!LIST_EMPTY(&set->closing)) pl_tunnel_abandon(LIST_FIRST(&set->closing));
    pl_tunnels_reap(set);
    pl_downstream_tls_free(&set->tls);
    if (proxy->listener >= 0) close(proxy->listener);
    if (set->epoll >= 0) close(set->epoll);
    free(proxy);
}

pl_proxy *pl_proxy_start(pl_accounting *accounting, uint16_t *port, pl_handover handover, pl_status *st) {
    PL_ASSERT(pl_reserved_connections(&accounting->frontend->config) > 0);
    pl_proxy *proxy = malloc(sizeof *proxy);
    if (!proxy) {
        pl_fail_memory(st);
        return NULL;
    }
    *proxy = (pl_proxy){.frontend = accounting->frontend,
                        .tunnels = {.accounting = accounting, .handover = handover, .epoll = -1},
                        .listener = -1};
    if (pl_downstream_tls_load(&proxy->tunnels.tls, &proxy->frontend->access, st) &&
        start_listening(proxy, port, st) && pl_thread_start(&proxy->thread, run_loop, proxy, st))
        return proxy;
    destroy(proxy);
    return NULL;
}

void pl_proxy_close(pl_proxy *proxy) {
    if (!proxy) return;
    proxy->closed_ns = pl_now_ns();
    shutdown(proxy->listener, SHUT_RDWR); /* refuses the clients in the backlog, and any more */
}

void pl_proxy_stop(pl_proxy *proxy) {
    if (!proxy) return;
    proxy->stopped_ns = pl_now_ns();
    eventfd_write(proxy->tunnels.accounting->doorbell, 1);
    pthread_join(proxy->thread, NULL);
    destroy(proxy);
}
