#include "coordinator/api/http/clients.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "common/base/log.h"
#include "coordinator/net/address.h"

#define ACCEPTS_PER_ITERATION 32U /* so that a flood of connections does not hold up the streams */
#define DEAD_AFTER_NS PL_SECOND_NS

struct pl_client {
    pl_client_set *set;
    LIST_ENTRY(pl_client) in_all;
    TAILQ_ENTRY(pl_client) in_queue;
    pl_eviction_queue *queue; /* NULL while it may not be evicted */
    pl_handshake *handshake;
    int socket;
    uint32_t source;
    pl_client_state state;
    bool authenticated, aborted;
    /* Its owner released it with bytes still to deliver, and `socket` is now our own duplicate. */
    bool lingering;
    int64_t updated_ns, deadline_ns;
    size_t unconsumed_bytes;
};

/* The division of a port's connections */

static uint32_t limit_of(const pl_client_set *set) {
    return set->frontend->config.max_connections[set->kind];
}

/* The connections that calls must leave free: for probes, for new clients, and for `closing_allowance`. */
static uint32_t reserved_connections(uint32_t limit) {
    return PL_MIN(PL_MAX(limit / 4, 8U), 128U);
}

/* An evicted socket closes only in the loop's next iteration, while the one that replaces it is open already.
 * This many connections are kept free for that overlap. */
static uint32_t closing_allowance(uint32_t limit) {
    return PL_MAX(reserved_connections(limit) / 8, 2U);
}

uint32_t pl_clients_call_limit(uint32_t max_connections) {
    return (uint32_t)pl_sub(max_connections, reserved_connections(max_connections));
}

/* One descriptor is kept back for `linger`. */
static uint32_t free_descriptors(const pl_client_set *set) {
    return (uint32_t)pl_sub(limit_of(set), set->count + 1);
}

/* Eviction */

static void dequeue(pl_client *c) {
    if (!c->queue) return;
    TAILQ_REMOVE(&c->queue->members, c, in_queue);
    c->queue->count--;
    c->set->anonymous_count -= c->queue != &c->set->authenticated;
    c->queue = NULL;
}

static void enqueue(pl_client *c) {
    c->queue = c->authenticated ? &c->set->authenticated : &c->set->anonymous[c->source];
    TAILQ_INSERT_TAIL(&c->queue->members, c, in_queue);
    c->queue->count++;
    c->set->anonymous_count += !c->authenticated;
}

static pl_client *oldest_of_busiest_source(pl_client_set *set) {
    pl_client *chosen = NULL;
    for (pl_eviction_queue *queue = set->anonymous; queue < set->anonymous + PL_COUNT(set->anonymous);
         queue++) {
        pl_client *oldest = TAILQ_FIRST(&queue->members);
        if (oldest && (!chosen || queue->count > chosen->queue->count ||
                       (queue->count == chosen->queue->count && oldest->updated_ns < chosen->updated_ns)))
            chosen = oldest;
    }
    return chosen;
}

/* Every client is anonymous at first. So while there are few anonymous ones, an idle authenticated connection
 * is evicted instead, or idle connections with a key would shut new clients out. */
static void evict_to_fit(pl_client_set *set, uint32_t new_count) {
    uint32_t limit = limit_of(set);
    while (set->count - set->aborted_count + new_count + closing_allowance(limit) > limit) {
        bool few_anonymous = set->anonymous_count < reserved_connections(limit) - closing_allowance(limit);
        pl_client *evicted = few_anonymous && set->authenticated.count > 0
                                 ? TAILQ_FIRST(&set->authenticated.members)
                                 : oldest_of_busiest_source(set);
        if (!evicted) return;
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot see that a client leaves its queue first */
        pl_client_abort(evicted, PL_REFUSED_CONNECTION);
    }
}

/* A connection's life */

pl_client *pl_client_open(pl_client_set *set, int socket, const struct sockaddr *peer) {
    pl_client *c = malloc(sizeof *c);
    if (!c) {
        shutdown(socket, SHUT_RDWR);
        return NULL;
    }
    evict_to_fit(set, 1);
    *c = (pl_client){.set = set, .socket = socket, .source = pl_source_of(peer)};
    LIST_INSERT_HEAD(&set->all, c, in_all);
    set->frontend->ports[set->kind].connections = ++set->count;
    pl_client_update(c, PL_CLIENT_PENDING, false,
                     pl_now_ns() + pl_handshake_timeout_ns(&set->frontend->config));
    return c;
}

void pl_client_update(pl_client *c, pl_client_state state, bool showed_key, int64_t deadline_ns) {
    if (!c || c->aborted) return;
    dequeue(c);
    c->state = state;
    c->authenticated |= showed_key;
    c->updated_ns = pl_now_ns();
    c->deadline_ns = deadline_ns;
    c->unconsumed_bytes = 0;
    if (state != PL_CLIENT_IN_CALL) enqueue(c);
}

uint32_t pl_client_source_load(const pl_client *c) {
    return c->set->anonymous[c->source].count;
}

void pl_client_touch(pl_client *c) {
    if (!c->queue) return;
    dequeue(c);
    c->updated_ns = pl_now_ns();
    enqueue(c);
}

pl_handshake **pl_client_handshake(pl_client *c) {
    return &c->handshake;
}

ssize_t pl_client_receive(pl_client *c, void *to, size_t capacity) {
    if (c->unconsumed_bytes >= PL_MAX_UNCONSUMED_BYTES) {
        pl_client_abort(c, PL_REFUSED_TOO_LARGE);
        errno = ECONNABORTED;
        return -1;
    }
    ssize_t count = recv(c->socket, to, PL_MIN(capacity, PL_MAX_UNCONSUMED_BYTES - c->unconsumed_bytes), 0);
    if (count > 0) c->unconsumed_bytes += (size_t)count;
    return count;
}

/* The FIN counts as one byte. A connection that was reset keeps its last count, so its state is checked
 * too. */
static bool has_undelivered_bytes(const pl_client *c) {
    int bytes = 0;
    struct tcp_info info;
    return ioctl(c->socket, SIOCOUTQ, &bytes) == 0 && bytes > 1 &&
           getsockopt(c->socket, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}) == 0 &&
           info.tcpi_state != TCP_CLOSE;
}

static void destroy(pl_client *c) {
    pl_client_set *set = c->set;
    if (c->lingering) close(c->socket);
    dequeue(c);
    LIST_REMOVE(c, in_all);
    set->aborted_count -= c->aborted;
    set->frontend->ports[set->kind].connections = --set->count;
    free(c);
}

static void reset_on_close(const pl_client *c) {
    setsockopt(c->socket, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1}, sizeof(struct linger));
}

void pl_client_abort(pl_client *c, pl_refusal reason) {
    if (!c || c->aborted) return;
    if (c->state != PL_CLIENT_IDLE || reason != PL_REFUSED_TOO_SLOW)
        c->set->frontend->ports[c->set->kind].refusals[reason]++;
    dequeue(c);
    c->aborted = true;
    c->set->aborted_count++;
    shutdown(c->socket, SHUT_RDWR); /* its owner sees this as a hang-up */
    if (!c->lingering) return;
    if (has_undelivered_bytes(c)) reset_on_close(c);
    destroy(c);
}

/* The kernel would keep a closed socket's unsent bytes for minutes, where no limit counts them. So such a
 * connection stays open, and is counted, until they are delivered. */
static bool linger(pl_client *c) {
    int copy = fcntl(c->socket, F_DUPFD_CLOEXEC, 0);
    if (copy < 0) return false;
    c->socket = copy;
    c->lingering = true;
    shutdown(copy, SHUT_WR);
    pl_client_update(c, PL_CLIENT_PENDING, false,
                     pl_now_ns() + pl_idle_timeout_ns(&c->set->frontend->config));
    return true;
}

void pl_client_release(pl_client *c) {
    if (!c) return;
    if (has_undelivered_bytes(c)) {
        if (!c->aborted && linger(c)) return;
        reset_on_close(c);
    }
    destroy(c);
}

void pl_clients_check_deadlines(pl_client_set *set) {
    int64_t now_ns = pl_now_ns();
    for (pl_client *c = LIST_FIRST(&set->all), *next; c; c = next) {
        next = LIST_NEXT(c, in_all);
        if (c->lingering && !has_undelivered_bytes(c)) {
            destroy(c);
        } else if (now_ns > c->deadline_ns) {
            pl_client_abort(c, PL_REFUSED_TOO_SLOW);
        }
    }
    evict_to_fit(set, 0); /* the limit may have been lowered */
}

/* The listener */

static bool fit_backlog(pl_client_set *set) {
    return pl_port_fit_backlog(set->listener, limit_of(set), &set->backlog);
}

bool pl_clients_listen(pl_client_set *set, pl_frontend *frontend, pl_port_kind kind, uint16_t *port,
                       pl_status *st) {
    *set = (pl_client_set){.frontend = frontend, .kind = kind};
    TAILQ_INIT(&set->authenticated.members);
    for (size_t i = 0; i < PL_COUNT(set->anonymous); i++) TAILQ_INIT(&set->anonymous[i].members);
    set->listener = pl_address_listen(frontend->config.host, port,
                                      kind == PL_MAIN_PORT ? "--http-port" : "--metrics-port", st);
    return set->listener >= 0 &&
           ((pl_port_bound_buffers(set->listener) && fit_backlog(set)) ||
            pl_fail(st, PL_IO, "cannot bound the buffers of port %u: %s", *port, strerror(errno)));
}

bool pl_clients_may_accept(const pl_client_set *set) {
    return set->failing_since_ns == 0 && free_descriptors(set) > 0;
}

/* `error` is 0 if the listener works. A fault that passes at once is no reason to restart the server. */
static void report_health(pl_client_set *set, int error) {
    if (error == 0 || set->failing_since_ns == 0) set->failing_since_ns = error ? pl_now_ns() : 0;
    bool dead = error != 0 && pl_now_ns() - set->failing_since_ns > DEAD_AFTER_NS;
    if (atomic_exchange(&set->frontend->ports[set->kind].dead, dead) == dead) return;
    if (dead) {
        pl_log(PL_WARNING, "the %s port cannot take connections: %s; the probes fail until it can",
               pl_port_name(set->kind), strerror(error));
    } else {
        pl_log(PL_INFO, "the %s port takes connections again", pl_port_name(set->kind));
    }
}

void pl_clients_accept(pl_client_set *set, pl_adopt *adopt, void *context) {
    fit_backlog(set);
    for (uint32_t left = PL_MIN(free_descriptors(set), ACCEPTS_PER_ITERATION); left > 0; left--) {
        struct sockaddr_storage peer;
        socklen_t size = sizeof peer;
        int socket = accept4(set->listener, (struct sockaddr *)&peer, &size, SOCK_CLOEXEC | SOCK_NONBLOCK);
        if (socket < 0 && (errno == ECONNABORTED || errno == EINTR)) continue;
        report_health(set, socket >= 0 || errno == EAGAIN ? 0 : errno);
        if (socket < 0) return;
        adopt(context, socket, (struct sockaddr *)&peer, size);
    }
}

void pl_clients_close(pl_client_set *set) {
    for (pl_client *c = LIST_FIRST(&set->all), *next; c; c = next) {
        next = LIST_NEXT(c, in_all);
        destroy(c);
    }
    if (set->listener >= 0) close(set->listener);
}
