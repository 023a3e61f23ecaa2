/* roster.c: which connections the gate keeps. A newcomer is always let in, since it may be a probe or have a
 * key, and at the limit another makes way for it. That is never one with work in hand. It is a stranger, who
 * has shown no key, unless strangers have no more than the spare room. */
#include <netinet/in.h>
#include <string.h>

#include "common/base/random.h"
#include "coordinator/api/grpc/passage.h"

#define LEAVING_NS (2 * PL_SECOND_NS) /* for a client to read that it should go, and for gRPC to let go */

/* The port's connections, less a few for those that gRPC has yet to let go of. */
static uint32_t open_limit(const pl_frontend_config *config) {
    uint32_t all = config->max_connections[PL_GRPC_PORT];
    return all - PL_MIN(all / 8, PL_SPARE_PROBE_CALLS / 2U);
}

uint32_t pl_gate_spare_limit(const pl_frontend_config *config) {
    return PL_MIN(open_limit(config) / 4, (uint32_t)PL_SPARE_PROBE_CALLS);
}

uint32_t pl_gate_busy_limit(const pl_frontend_config *config) {
    return open_limit(config) - pl_gate_spare_limit(config);
}

static const pl_frontend_config *config_of(const pl_passage_set *set) {
    return &set->ledger->frontend->config;
}

static void count_refusal(pl_passage_set *set, pl_refusal reason) {
    set->ledger->frontend->ports[PL_GRPC_PORT].refusals[reason]++;
}

/* Making way */

/* A host has all of an IPv6 network's 64 low bits to choose from, so those do not count. */
static uint8_t source_of(const struct sockaddr_storage *address) {
    uint64_t bits = 0;
    const struct in6_addr *wide = &((const struct sockaddr_in6 *)address)->sin6_addr;
    if (address->ss_family == AF_INET) {
        bits = ((const struct sockaddr_in *)address)->sin_addr.s_addr;
    } else {
        memcpy(&bits, wide->s6_addr + (IN6_IS_ADDR_V4MAPPED(wide) ? sizeof bits : 0), sizeof bits);
    }
    return (uint8_t)(pl_random_next(&(pl_random){.key = bits}) % PL_SOURCE_COUNT);
}

static int64_t used_ns(const pl_passage *p) {
    return p->peer ? p->peer->used_ns : p->opened_ns;
}

static pl_passage *staler(pl_passage *a, pl_passage *b) {
    return a && used_ns(a) < used_ns(b) ? a : b;
}

/* Among strangers, the address that has the most loses one, so that a flood displaces only itself. */
static pl_passage *least_missed(pl_passage_set *set) {
    struct {
        uint32_t count;
        pl_passage *stalest;
    } sources[PL_SOURCE_COUNT] = {0}, *largest = sources;
    uint32_t strangers = 0;
    pl_passage *p, *idle = NULL;
    LIST_FOREACH(p, &set->open, in_set) {
        if (p->stage == PL_PARTING) return p;
        if (p->peer && p->peer->call_counts[PL_WORK_ROOM] > 0) continue;
        if (p->peer && p->peer->known) {
            idle = staler(idle, p);
            continue;
        }
        strangers++;
        sources[p->source].stalest = staler(sources[p->source].stalest, p);
        if (++sources[p->source].count >= largest->count) largest = &sources[p->source];
    }
    return idle && strangers <= pl_gate_spare_limit(config_of(set)) ? idle : largest->stalest;
}

bool pl_roster_evict(pl_passage_set *set) {
    pl_passage *p = least_missed(set);
    while (p && !pl_passage_dismiss(p)) p = least_missed(set); /* it has just been given work */
    if (!p) return false;
    count_refusal(set, PL_REFUSED_CONNECTION);
    pl_passage_close(p);
    return true;
}

static void shrink_to_limit(pl_passage_set *set) {
    while (set->open_count > open_limit(config_of(set)) && pl_roster_evict(set)) continue;
}

bool pl_roster_has_room(const pl_passage_set *set) {
    return set->open_count + set->closing_count < config_of(set)->max_connections[PL_GRPC_PORT];
}

void pl_roster_admit(pl_passage_set *set, int socket, const struct sockaddr_storage *address) {
    pl_passage_open(set, socket, source_of(address));
    shrink_to_limit(set);
}

/* Handshakes */

/* Lower is sooner: the address with the fewest that wait, and then a handshake that is under way. */
static int32_t turn_order(const pl_passage *p) {
    return 2 * p->set->awaiting_from[p->source] + !p->wire.has_written;
}

/* Among equals the newest and the oldest alternate, so that neither a backlog nor a stream of arrivals shuts
 * a client out. */
void pl_roster_shake_hands(pl_passage_set *set) {
    if (set->awaiting_count == 0) return;
    pl_passage *p, *next = NULL;
    LIST_FOREACH(p, &set->open, in_set) { /* the newest first */
        if (p->awaits_turn && (!next || turn_order(p) + set->newest_next <= turn_order(next))) next = p;
    }
    PL_ASSERT(next);
    if (!next->wire.has_written) set->newest_next = !set->newest_next;
    pl_passage_shake_hands(next);
}

/* Deadlines */

static bool is_late(const pl_passage *p, int64_t now_ns) {
    const pl_frontend_config *config = config_of(p->set);
    if (!p->inbound.greeted) return now_ns - p->opened_ns > pl_handshake_timeout_ns(config);
    /* It reads nothing, or gRPC has passed over one of its calls in silence and it can send no more. */
    int64_t stalled_since_ns = p->peer->blocked ? p->moved_ns : PL_MAX(p->moved_ns, used_ns(p));
    return (p->peer->blocked || pl_peer_awaits_word(p->peer)) &&
           now_ns - stalled_since_ns > pl_idle_timeout_ns(config);
}

/* A known client may keep an idle connection for as long as nobody needs the room. */
static bool is_idle_stranger(const pl_passage *p, int64_t now_ns) {
    return p->peer && !p->peer->known && p->peer->call_counts[PL_PROBE_ROOM] == 0 &&
           now_ns - used_ns(p) > pl_idle_timeout_ns(config_of(p->set));
}

static void keep_deadlines(pl_passage *p, int64_t now_ns) {
    if (p->stage >= PL_PARTING) {
        if (now_ns - p->stage_ns > LEAVING_NS)
            p->stage == PL_PARTING ? pl_passage_close(p) : pl_passage_abandon(p);
    } else if (is_late(p, now_ns)) {
        count_refusal(p->set, PL_REFUSED_TOO_SLOW);
        pl_passage_close(p);
    } else if (is_idle_stranger(p, now_ns)) {
        pl_passage_dismiss(p);
    }
}

void pl_roster_tend(pl_passage_set *set, int64_t now_ns) {
    pl_passage *const lists[] = {LIST_FIRST(&set->closing), LIST_FIRST(&set->open)};
    for (size_t i = 0; i < PL_COUNT(lists); i++) {
        for (pl_passage *p = lists[i], *next; p; p = next) {
            next = LIST_NEXT(p, in_set);
            keep_deadlines(p, now_ns);
        }
    }
    shrink_to_limit(set); /* which may have been lowered */
}
