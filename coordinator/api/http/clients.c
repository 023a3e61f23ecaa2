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

#define ACCEPTS_IN_A_TURN 32U /* so that a flood does not hold up the streams */
#define DEAD_AFTER_NS PL_SECOND_NS

struct pl_client {
    pl_client_set *set;
    LIST_ENTRY(pl_client) in_all;
    TAILQ_ENTRY(pl_client) in_line;
    pl_client_line *line; /* NULL while it may not be evicted */
    pl_handshake *handshake;
    int socket;
    uint32_t source;
    pl_client_state state;
    bool known, cut;
    bool lingers; /* it was released with bytes still to deliver, and the socket is ours */
    int64_t updated_ns, deadline_ns;
    size_t unused_bytes;
};

/* The division of a port's connections */

static uint32_t limit_of(const pl_client_set *set) {
    return set->frontend->config.max_connections[set->kind];
}

/* What calls leave for probes, for new clients, and for `turnover`. */
static uint32_t spare_room(uint32_t limit) {
    return PL_MIN(PL_MAX(limit / 4, 8U), 128U);
}

/* For the sockets that are accepted while the ones that they displace have yet to close. */
static uint32_t turnover(uint32_t limit) {
    return PL_MAX(spare_room(limit) / 8, 2U);
}

uint32_t pl_clients_call_room(uint32_t max_connections) {
    return (uint32_t)pl_sub(max_connections, spare_room(max_connections));
}

/* One descriptor is kept back for `linger`. */
static uint32_t free_descriptors(const pl_client_set *set) {
    return (uint32_t)pl_sub(limit_of(set), set->count + 1);
}

/* Eviction */

/* One machine may have a whole IPv6 network of 64 bits, so that counts as one address. */
static uint32_t source_of(const struct sockaddr *peer) {
    uint64_t address = 0;
    if (peer->sa_family == AF_INET) {
        address = ((const struct sockaddr_in *)peer)->sin_addr.s_addr;
    } else {
        const struct in6_addr *wide = &((const struct sockaddr_in6 *)peer)->sin6_addr;
        memcpy(&address, wide, sizeof address);
        if (IN6_IS_ADDR_V4MAPPED(wide)) address = wide->s6_addr32[3];
    }
    return (uint32_t)(address * 0x9E3779B97F4A7C15U >> (64 - PL_SOURCE_BITS)); /* Fibonacci hashing */
}

static void leave_line(pl_client *c) {
    if (!c->line) return;
    TAILQ_REMOVE(&c->line->members, c, in_line);
    c->line->count--;
    c->set->stranger_count -= c->line != &c->set->known;
    c->line = NULL;
}

static void join_line(pl_client *c) {
    c->line = c->known ? &c->set->known : &c->set->strangers[c->source];
    TAILQ_INSERT_TAIL(&c->line->members, c, in_line);
    c->line->count++;
    c->set->stranger_count += !c->known;
}

static pl_client *oldest_of_commonest_source(pl_client_set *set) {
    pl_client *chosen = NULL;
    for (pl_client_line *line = set->strangers; line < set->strangers + PL_COUNT(set->strangers); line++) {
        pl_client *oldest = TAILQ_FIRST(&line->members);
        if (oldest && (!chosen || line->count > chosen->line->count ||
                       (line->count == chosen->line->count && oldest->updated_ns < chosen->updated_ns)))
            chosen = oldest;
    }
    return chosen;
}

/* Everyone is a stranger at first, so idle connections with a key must leave the strangers their room. */
static void make_room(pl_client_set *set, uint32_t newcomers) {
    uint32_t limit = limit_of(set);
    while (set->count - set->cut_count + newcomers + turnover(limit) > limit) {
        bool few_strangers = set->stranger_count < spare_room(limit) - turnover(limit);
        pl_client *evicted = few_strangers && set->known.count > 0 ? TAILQ_FIRST(&set->known.members)
                                                                   : oldest_of_commonest_source(set);
        if (!evicted) return;
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot see that a client leaves its line first */
        pl_client_cut(evicted, PL_REFUSED_CONNECTION);
    }
}

/* A connection's life */

pl_client *pl_client_open(pl_client_set *set, int socket, const struct sockaddr *peer) {
    pl_client *c = malloc(sizeof *c);
    if (!c) {
        shutdown(socket, SHUT_RDWR);
        return NULL;
    }
    make_room(set, 1);
    *c = (pl_client){.set = set, .socket = socket, .source = source_of(peer)};
    LIST_INSERT_HEAD(&set->all, c, in_all);
    set->frontend->ports[set->kind].connections = ++set->count;
    uint32_t seconds = PL_MIN(PL_GREETING_SECONDS, set->frontend->config.idle_seconds);
    pl_client_update(c, PL_CLIENT_OWES, false, pl_now_ns() + seconds * PL_SECOND_NS);
    return c;
}

void pl_client_update(pl_client *c, pl_client_state state, bool showed_key, int64_t deadline_ns) {
    if (!c || c->cut) return;
    leave_line(c);
    c->state = state;
    c->known |= showed_key;
    c->updated_ns = pl_now_ns();
    c->deadline_ns = deadline_ns;
    c->unused_bytes = 0;
    if (state != PL_CLIENT_CALLS) join_line(c);
}

uint32_t pl_client_crowd(const pl_client *c) {
    return c->set->strangers[c->source].count;
}

void pl_client_renew(pl_client *c) {
    if (!c->line) return;
    leave_line(c);
    c->updated_ns = pl_now_ns();
    join_line(c);
}

pl_handshake **pl_client_handshake(pl_client *c) {
    return &c->handshake;
}

ssize_t pl_client_receive(pl_client *c, void *to, size_t room) {
    if (c->unused_bytes >= PL_MOST_UNUSED_BYTES) {
        pl_client_cut(c, PL_REFUSED_TOO_LARGE);
        errno = ECONNABORTED;
        return -1;
    }
    ssize_t count = recv(c->socket, to, PL_MIN(room, PL_MOST_UNUSED_BYTES - c->unused_bytes), 0);
    if (count > 0) c->unused_bytes += (size_t)count;
    return count;
}

/* The end of the stream counts as a byte, and a connection that was reset keeps its last count. */
static bool has_undelivered_bytes(const pl_client *c) {
    int bytes = 0;
    struct tcp_info info;
    return ioctl(c->socket, SIOCOUTQ, &bytes) == 0 && bytes > 1 &&
           getsockopt(c->socket, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}) == 0 &&
           info.tcpi_state != TCP_CLOSE;
}

static void forget(pl_client *c) {
    pl_client_set *set = c->set;
    if (c->lingers) close(c->socket);
    leave_line(c);
    LIST_REMOVE(c, in_all);
    set->cut_count -= c->cut;
    set->frontend->ports[set->kind].connections = --set->count;
    free(c);
}

static void reset_on_close(const pl_client *c) {
    setsockopt(c->socket, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1}, sizeof(struct linger));
}

void pl_client_cut(pl_client *c, pl_refusal reason) {
    if (!c || c->cut) return;
    if (c->state != PL_CLIENT_RESTS || reason != PL_REFUSED_TOO_SLOW)
        c->set->frontend->ports[c->set->kind].refusals[reason]++;
    leave_line(c);
    c->cut = true;
    c->set->cut_count++;
    shutdown(c->socket, SHUT_RDWR); /* which its owner takes for a hang-up */
    if (!c->lingers) return;
    if (has_undelivered_bytes(c)) reset_on_close(c);
    forget(c);
}

/* The kernel would keep a closed socket's bytes for minutes, where no cap counts them. So such a connection
 * keeps its place until they are delivered. */
static bool linger(pl_client *c) {
    int copy = fcntl(c->socket, F_DUPFD_CLOEXEC, 0);
    if (copy < 0) return false;
    c->socket = copy;
    c->lingers = true;
    shutdown(copy, SHUT_WR);
    pl_client_update(c, PL_CLIENT_OWES, false,
                     pl_now_ns() + c->set->frontend->config.idle_seconds * PL_SECOND_NS);
    return true;
}

void pl_client_release(pl_client *c) {
    if (!c) return;
    if (has_undelivered_bytes(c)) {
        if (!c->cut && linger(c)) return;
        reset_on_close(c);
    }
    forget(c);
}

void pl_clients_tick(pl_client_set *set) {
    int64_t now_ns = pl_now_ns();
    for (pl_client *c = LIST_FIRST(&set->all), *next; c; c = next) {
        next = LIST_NEXT(c, in_all);
        if (c->lingers && !has_undelivered_bytes(c)) {
            forget(c);
        } else if (now_ns > c->deadline_ns) {
            pl_client_cut(c, PL_REFUSED_TOO_SLOW);
        }
    }
    make_room(set, 0); /* the limit may have been lowered */
}

/* The listener */

static bool follow_limit(pl_client_set *set) {
    uint32_t backlog = pl_port_backlog(limit_of(set));
    if (backlog != set->backlog && listen(set->listener, (int)backlog) != 0) return false;
    set->backlog = backlog;
    return true;
}

bool pl_clients_listen(pl_client_set *set, pl_frontend *frontend, pl_port_kind kind, uint16_t *port,
                       pl_status *st) {
    *set = (pl_client_set){.frontend = frontend, .kind = kind};
    TAILQ_INIT(&set->known.members);
    for (size_t i = 0; i < PL_COUNT(set->strangers); i++) TAILQ_INIT(&set->strangers[i].members);
    set->listener = pl_address_listen(frontend->config.host, port,
                                      kind == PL_MAIN_PORT ? "--http-port" : "--metrics-port", st);
    return set->listener >= 0 &&
           ((pl_port_bound_buffers(set->listener) && follow_limit(set)) ||
            pl_fail(st, PL_IO, "cannot bound the buffers of port %u: %s", *port, strerror(errno)));
}

bool pl_clients_may_accept(const pl_client_set *set) {
    return set->failing_ns == 0 && free_descriptors(set) > 0;
}

/* `error` is 0 if the listener works. A fault that passes at once is no reason to restart the server. */
static void report_health(pl_client_set *set, int error) {
    if (error == 0 || set->failing_ns == 0) set->failing_ns = error ? pl_now_ns() : 0;
    bool dead = error != 0 && pl_now_ns() - set->failing_ns > DEAD_AFTER_NS;
    if (atomic_exchange(&set->frontend->ports[set->kind].dead, dead) == dead) return;
    if (dead) {
        pl_log(PL_WARNING, "the %s port cannot take connections: %s; the probes fail until it can",
               pl_port_name(set->kind), strerror(error));
    } else {
        pl_log(PL_INFO, "the %s port takes connections again", pl_port_name(set->kind));
    }
}

void pl_clients_accept(pl_client_set *set, pl_adopt *adopt, void *context) {
    follow_limit(set);
    for (uint32_t left = PL_MIN(free_descriptors(set), ACCEPTS_IN_A_TURN); left > 0; left--) {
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
        forget(c);
    }
    if (set->listener >= 0) close(set->listener);
}
