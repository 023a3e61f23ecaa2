#include "coordinator/api/grpc/connection_limits.h"

/* For a client to read its GOAWAY and hang up, and then for gRPC to close its end of the pair. */
#define CLOSE_TIMEOUT_NS (2 * PL_SECOND_NS)

/* The port's limit, less a few for connections whose client is gone but which gRPC has yet to close. */
static uint32_t open_limit(const pl_frontend_config *config) {
    uint32_t all = config->max_connections[PL_GRPC_PORT];
    return all - PL_MIN(all / 8, PL_SPARE_PROBE_CALLS / 2U);
}

uint32_t pl_reserved_connections(const pl_frontend_config *config) {
    return PL_MIN(open_limit(config) / 4, (uint32_t)PL_SPARE_PROBE_CALLS);
}

uint32_t pl_max_busy_connections(const pl_frontend_config *config) {
    return open_limit(config) - pl_reserved_connections(config);
}

static const pl_frontend_config *config_of(const pl_tunnel_set *set) {
    return &set->accounting->frontend->config;
}

static void count_refusal(pl_tunnel_set *set, pl_refusal reason) {
    set->accounting->frontend->ports[PL_GRPC_PORT].refusals[reason]++;
}

/* Eviction */

static int64_t used_ns(const pl_tunnel *t) {
    return t->peer ? t->peer->used_ns : t->opened_ns;
}

static pl_tunnel *staler(pl_tunnel *a, pl_tunnel *b) {
    return a && used_ns(a) < used_ns(b) ? a : b;
}

/* Among anonymous connections, the address that has the most loses one, so that a flood displaces only
 * itself. */
static pl_tunnel *choose_victim(pl_tunnel_set *set) {
    struct {
        uint32_t count;
        pl_tunnel *stalest;
    } sources[PL_SOURCE_COUNT] = {0}, *largest = sources;
    uint32_t anonymous = 0;
    pl_tunnel *t, *idle = NULL;
    LIST_FOREACH(t, &set->open, in_set) {
        if (t->stage == PL_TUNNEL_LINGERING) return t;
        if (t->peer && t->peer->call_counts[PL_WORK_RPC] > 0) continue;
        if (t->peer && t->peer->authenticated) {
            idle = staler(idle, t);
            continue;
        }
        anonymous++;
        sources[t->source].stalest = staler(sources[t->source].stalest, t);
        if (++sources[t->source].count >= largest->count) largest = &sources[t->source];
    }
    return idle && anonymous <= pl_reserved_connections(config_of(set)) ? idle : largest->stalest;
}

bool pl_tunnels_evict(pl_tunnel_set *set) {
    pl_tunnel *t = choose_victim(set);
    /* The GOAWAY fails if the loop has just admitted a call on that connection. */
    while (t && !pl_tunnel_send_goaway(t)) t = choose_victim(set);
    if (!t) return false;
    count_refusal(set, PL_REFUSED_CONNECTION);
    pl_tunnel_close(t);
    return true;
}

static void shrink_to_limit(pl_tunnel_set *set) {
    while (set->open_count > open_limit(config_of(set)) && pl_tunnels_evict(set)) continue;
}

bool pl_tunnels_can_accept(const pl_tunnel_set *set) {
    return set->open_count + set->closing_count < config_of(set)->max_connections[PL_GRPC_PORT];
}

void pl_tunnels_admit(pl_tunnel_set *set, int socket, const struct sockaddr *address) {
    pl_tunnel_open(set, socket, pl_source_of(address));
    shrink_to_limit(set);
}

/* Handshakes */

/* Lower is sooner. The address with the fewest ready handshakes goes first, and then one that is under
 * way. */
static int32_t handshake_order(const pl_tunnel *t) {
    return 2 * t->set->ready_by_source[t->source] + !t->downstream.has_written;
}

/* Among equals the newest and the oldest alternate, so that neither a backlog nor a stream of arrivals shuts
 * a client out. */
void pl_tunnels_run_handshake(pl_tunnel_set *set) {
    if (set->ready_count == 0) return;
    pl_tunnel *t, *next = NULL;
    LIST_FOREACH(t, &set->open, in_set) { /* the newest first */
        if (t->handshake_ready && (!next || handshake_order(t) + set->newest_next <= handshake_order(next)))
            next = t;
    }
    PL_ASSERT(next);
    if (!next->downstream.has_written) set->newest_next = !set->newest_next;
    pl_tunnel_handshake(next);
}

/* Deadlines */

static bool is_late(const pl_tunnel *t, int64_t now_ns) {
    const pl_frontend_config *config = config_of(t->set);
    if (!t->inbound.has_preface) return now_ns - t->opened_ns > pl_handshake_timeout_ns(config);
    /* Either the client reads nothing, or gRPC has dropped one of its calls without a word, which leaves the
     * connection unable to send more. */
    int64_t stalled_since_ns = t->peer->blocked ? t->moved_ns : PL_MAX(t->moved_ns, used_ns(t));
    return (t->peer->blocked || pl_peer_awaits_admission(t->peer)) &&
           now_ns - stalled_since_ns > pl_idle_timeout_ns(config);
}

/* An authenticated client may keep an idle connection until it is evicted, but an anonymous one may not. */
static bool is_idle_and_anonymous(const pl_tunnel *t, int64_t now_ns) {
    return t->peer && !t->peer->authenticated && t->peer->call_counts[PL_PROBE_RPC] == 0 &&
           now_ns - used_ns(t) > pl_idle_timeout_ns(config_of(t->set));
}

static void check_deadlines(pl_tunnel *t, int64_t now_ns) {
    bool close_is_overdue = now_ns - t->stage_ns > CLOSE_TIMEOUT_NS;
    if (t->stage == PL_TUNNEL_LINGERING) {
        if (close_is_overdue) pl_tunnel_close(t);
    } else if (pl_tunnel_is_closed(t)) {
        if (close_is_overdue) pl_tunnel_abandon(t);
    } else if (is_late(t, now_ns)) {
        count_refusal(t->set, PL_REFUSED_TOO_SLOW);
        pl_tunnel_close(t);
    } else if (is_idle_and_anonymous(t, now_ns)) {
        pl_tunnel_send_goaway(t);
    }
}

void pl_tunnels_check_deadlines(pl_tunnel_set *set, int64_t now_ns) {
    pl_tunnel *const lists[] = {LIST_FIRST(&set->closing), LIST_FIRST(&set->open)};
    for (size_t i = 0; i < PL_COUNT(lists); i++) {
        for (pl_tunnel *t = lists[i], *next; t; t = next) {
            next = LIST_NEXT(t, in_set);
            check_deadlines(t, now_ns);
        }
    }
    shrink_to_limit(set); /* the limit may have been lowered */
}
