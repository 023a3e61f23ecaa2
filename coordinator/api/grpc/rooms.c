/* rooms.c: which calls a server keeps, and for how long. Calls that are being served stay. One that waits for
 * its client has a deadline, and makes way sooner when others need its place. */
#include "coordinator/api/grpc/gate.h"
#include "coordinator/api/grpc/rpc.h"

/* A client's library takes a whole window of replies, often of megabytes, and asks for no more until its
 * program has read most of them. So a reader is not overdue while one of this pace would still be busy. */
#define SLOWEST_READER_NS_PER_BYTE (PL_SECOND_NS / 2000)
#define MOST_CREDITED_BYTES (8 * PL_MIB)

void pl_rooms_count_refusal(pl_rpc_set *set, pl_refusal reason) {
    set->frontend->ports[PL_GRPC_PORT].refusals[reason]++;
    set->crowded |= reason == PL_REFUSED_BUSY;
}

void pl_rooms_leave(pl_rpc *rpc) {
    if (!rpc->has_place) return;
    rpc->has_place = false;
    pl_room room = rpc->flow.room;
    rpc->set->counts[room]--;
    rpc->peer->used_ns = pl_now_ns();
    if (--rpc->peer->call_counts[room] == 0 && room == PL_WORK_ROOM) rpc->set->busy_peers--;
}

/* Making way */

/* Whether all that it does is wait for a request, so that ending it loses no work. */
static bool is_silent(const pl_rpc *rpc) {
    return rpc->reading && !rpc->producing && !rpc->writing && !rpc->working;
}

static bool is_stale(const pl_rpc *rpc, int64_t now_ns) {
    return is_silent(rpc) && now_ns - rpc->awaited_since_ns > PL_MAKE_WAY_AFTER_NS;
}

static uint32_t company_of(const pl_rpc *rpc) {
    return rpc->peer->call_counts[rpc->flow.room];
}

static bool goes_before(const pl_rpc *a, const pl_rpc *b) {
    return company_of(a) != company_of(b) ? company_of(a) > company_of(b) : b->peer->known && !a->peer->known;
}

/* Of the connection that has the most calls, the oldest that may go. Any probe may. Another call must be
 * silent, and either have been so for a while or belong to a connection with more than the newcomer's. */
static pl_rpc *call_to_displace(pl_rpc_set *set, pl_room room, const pl_peer *newcomer) {
    int64_t now_ns = pl_now_ns();
    pl_rpc *rpc, *found = NULL;
    TAILQ_FOREACH(rpc, &set->all, in_set) {
        if (!rpc->has_place || rpc->flow.room != room || (found && !goes_before(rpc, found))) continue;
        bool greedy = company_of(rpc) > newcomer->call_counts[room] + 1;
        if (room == PL_PROBE_ROOM || (greedy && is_silent(rpc)) || is_stale(rpc, now_ns)) found = rpc;
    }
    return found;
}

/* gRPC may keep a call that is being written until its client reads, so such a probe costs its connection. */
static void displace(pl_rpc *rpc) {
    pl_rooms_count_refusal(rpc->set, PL_REFUSED_TOO_SLOW);
    if (rpc->writing) pl_peer_drop(rpc->peer);
    pl_rpc_abort(rpc, GRPC_STATUS_UNAVAILABLE, "the server is full, and this call was idle; call again");
    pl_rooms_leave(rpc);
}

/* Probes have more places than there are connections, so one that is alone on its own is never displaced. */
static bool find_place(pl_rpc_set *set, pl_room room, const pl_peer *peer) {
    const pl_frontend_config *config = &set->frontend->config;
    size_t limit = room == PL_WORK_ROOM
                       ? config->max_open_calls
                       : (size_t)config->max_connections[PL_GRPC_PORT] + PL_SPARE_PROBE_CALLS;
    while (set->counts[room] >= limit) {
        pl_rpc *idle = call_to_displace(set, room, peer);
        if (!idle) return false;
        displace(idle);
    }
    return true;
}

static bool has_only_stale_work(const pl_peer *peer, int64_t now_ns) {
    uint32_t stale = 0;
    const pl_flow *flow;
    LIST_FOREACH(flow, &peer->flows, in_peer)
    stale += flow->room == PL_WORK_ROOM && is_stale(flow->call, now_ns);
    return stale > 0 && stale == peer->call_counts[PL_WORK_ROOM];
}

/* A connection with work cannot be closed for a newcomer, so not all of them may have some. */
static bool find_busy_place(pl_rpc_set *set, const pl_peer *peer) {
    if (peer->call_counts[PL_WORK_ROOM] > 0 || set->busy_peers < pl_gate_busy_limit(&set->frontend->config))
        return true;
    int64_t now_ns = pl_now_ns();
    pl_rpc *rpc;
    TAILQ_FOREACH(rpc, &set->all, in_set) { /* each peer is looked at once, by its newest call */
        if (rpc->peer && LIST_FIRST(&rpc->peer->flows) == &rpc->flow &&
            has_only_stale_work(rpc->peer, now_ns))
            break;
    }
    if (!rpc) return false;
    for (pl_flow *flow = &rpc->flow, *next; flow; flow = next) {
        next = LIST_NEXT(flow, in_peer);
        if (flow->room == PL_WORK_ROOM) displace(flow->call);
    }
    return true;
}

static bool find_room(pl_rpc *rpc, pl_room room) {
    pl_rpc_set *set = rpc->set;
    const pl_frontend_config *config = &set->frontend->config;
    if (!find_place(set, room, rpc->peer))
        return pl_rpc_refuse(rpc, GRPC_STATUS_RESOURCE_EXHAUSTED,
                             "the server has its limit of %u open calls; retry later",
                             config->max_open_calls);
    return room == PL_PROBE_ROOM || find_busy_place(set, rpc->peer) ||
           pl_rpc_refuse(rpc, GRPC_STATUS_RESOURCE_EXHAUSTED,
                         "the server has its limit of %u connections with calls; retry later, share a "
                         "channel, or raise the server's limit on open files",
                         pl_gate_busy_limit(config));
}

bool pl_rooms_admit(pl_rpc *rpc, const pl_method *method, uint32_t stream) {
    pl_rpc_set *set = rpc->set;
    pl_room room = method->probe ? PL_PROBE_ROOM : PL_WORK_ROOM;
    if (!method->keyless) rpc->peer->known = true;
    if (!find_room(rpc, room)) {
        pl_rooms_count_refusal(set, PL_REFUSED_BUSY);
        return false;
    }
    rpc->flow = (pl_flow){.room = room,
                          .takes_one = !method->client_streams,
                          .is_prompt = !method->slow,
                          .wake = pl_rpc_wake,
                          .call = rpc};
    if (!pl_flow_open(&rpc->flow, rpc->peer, stream))
        return pl_rpc_refuse(rpc, GRPC_STATUS_UNAVAILABLE, PL_CLOSING_TEXT);
    rpc->has_place = true;
    set->counts[room]++;
    set->busy_peers += room == PL_WORK_ROOM && company_of(rpc) == 1;
    return true;
}

/* Messages */

void pl_rooms_obey_verdict(pl_rpc *rpc) {
    pl_verdict verdict = rpc->flow.verdict;
    if (verdict == PL_NO_VERDICT || rpc->aborted) return;
    const pl_frontend_config *config = &rpc->set->frontend->config;
    if (rpc->flow.room == PL_PROBE_ROOM && verdict == PL_NO_ROOM) {
        displace(rpc);
        return;
    }
    pl_rooms_count_refusal(rpc->set, verdict == PL_NO_ROOM ? PL_REFUSED_BUSY : PL_REFUSED_TOO_LARGE);
    if (verdict == PL_NO_ROOM) {
        pl_rpc_abort(rpc, GRPC_STATUS_RESOURCE_EXHAUSTED,
                     "the server's %s for requests that are arriving is in use; retry later",
                     pl_size_text(pl_ledger_pool_bytes(config)).text);
    } else if (verdict == PL_TOO_MANY) {
        pl_rpc_abort(rpc, GRPC_STATUS_INVALID_ARGUMENT, "%s takes one request; make a call for each",
                     rpc->method->name);
    } else if (rpc->flow.room == PL_PROBE_ROOM) {
        pl_rpc_abort(rpc, GRPC_STATUS_RESOURCE_EXHAUSTED, "a probe may send %s; give a shorter name",
                     pl_size_text(PL_PROBE_MESSAGE_BYTES).text);
    } else {
        pl_rpc_abort(rpc, GRPC_STATUS_RESOURCE_EXHAUSTED,
                     "the request has %zu bytes, but the limit is %zu; send it in parts",
                     rpc->flow.refused_bytes, config->max_request_bytes);
    }
}

/* A probe's reply that is over its own share may take the pool's reserve. */
bool pl_rooms_hold_reply(pl_rpc *rpc) {
    size_t bytes = grpc_byte_buffer_length(rpc->reply);
    size_t pooled = bytes > pl_flow_own_bytes(rpc->flow.room) ? bytes : 0;
    size_t limit = PL_REPLY_POOL_BYTES - (bytes > PL_SMALL_MESSAGE_BYTES ? PL_POOL_RESERVE_BYTES : 0);
    if (pooled > 0 && rpc->set->reply_bytes + pooled > limit) {
        pl_rooms_count_refusal(rpc->set, PL_REFUSED_BUSY);
        return false;
    }
    rpc->set->reply_bytes += rpc->pooled_bytes = pooled;
    int64_t now_ns = pl_now_ns();
    rpc->read_by_ns = PL_MIN(PL_MAX(rpc->read_by_ns, now_ns) + (int64_t)bytes * SLOWEST_READER_NS_PER_BYTE,
                             now_ns + (int64_t)MOST_CREDITED_BYTES * SLOWEST_READER_NS_PER_BYTE);
    return true;
}

void pl_rooms_release_reply(pl_rpc *rpc) {
    rpc->set->reply_bytes -= rpc->pooled_bytes;
    rpc->pooled_bytes = 0;
}

/* Deadlines */

/* A stream of requests may be silent between two of them for as long as nobody needs its place. */
static bool is_late_with_request(const pl_rpc *rpc, int64_t now_ns, int64_t patience_ns) {
    int64_t arriving_ns = rpc->flow.arriving_since_ns;
    if (!rpc->reading) return false;
    if (!rpc->method->client_streams) return now_ns - rpc->awaited_since_ns > patience_ns;
    return arriving_ns > 0 && now_ns - PL_MAX(arriving_ns, rpc->read_since_ns) > patience_ns;
}

/* While others are refused, a reply that has waited so long gets no credit for those that went before it. */
static bool is_late_with_reading(const pl_rpc *rpc, int64_t now_ns, int64_t patience_ns) {
    int64_t due_ns = rpc->set->crowded ? rpc->offered_ns : PL_MAX(rpc->offered_ns, rpc->read_by_ns);
    return rpc->writing && now_ns - due_ns > patience_ns;
}

static void keep_deadlines(pl_rpc *rpc, int64_t now_ns) {
    const pl_frontend_config *config = &rpc->set->frontend->config;
    int64_t patience_ns =
        rpc->flow.room == PL_PROBE_ROOM ? pl_handshake_timeout_ns(config) : pl_idle_timeout_ns(config);
    unsigned seconds = (unsigned)(patience_ns / PL_SECOND_NS);
    if (rpc->aborted || rpc->closed) {
        /* It is over, but gRPC keeps it until the connection has taken the bytes that are on their way. */
        if (rpc->peer->blocked && is_late_with_reading(rpc, now_ns, 2 * patience_ns)) pl_peer_drop(rpc->peer);
    } else if (is_late_with_request(rpc, now_ns, patience_ns)) {
        pl_rooms_count_refusal(rpc->set, PL_REFUSED_TOO_SLOW);
        pl_rpc_abort(rpc, GRPC_STATUS_DEADLINE_EXCEEDED,
                     "the request took over %u s to arrive; send it sooner", seconds);
    } else if (is_late_with_reading(rpc, now_ns, patience_ns)) {
        pl_rooms_count_refusal(rpc->set, PL_REFUSED_TOO_SLOW);
        pl_rpc_abort(rpc, GRPC_STATUS_DEADLINE_EXCEEDED,
                     "a reply was left unread for over %u s; read replies as they come", seconds);
    }
}

void pl_rooms_tend(pl_rpc_set *set) {
    uint64_t queue_refusals = pl_engine_statistics(set->frontend->engine).queue_refusals;
    set->crowded |= queue_refusals != set->queue_refusals;
    set->queue_refusals = queue_refusals;
    int64_t now_ns = pl_now_ns();
    pl_rpc *rpc;
    TAILQ_FOREACH(rpc, &set->all, in_set) {
        if (rpc->has_place && !rpc->working) keep_deadlines(rpc, now_ns);
    }
    set->crowded = false;
}
