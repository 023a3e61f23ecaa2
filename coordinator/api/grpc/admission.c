#include "coordinator/api/grpc/admission.h"

#include "coordinator/api/grpc/connection_limits.h"

#define CLOSING_TEXT "the connection is closing; call again"

void pl_rpc_release_slot(pl_rpc *rpc) {
    if (!rpc->has_slot) return;
    rpc->has_slot = false;
    pl_rpc_kind kind = rpc->stream.kind;
    rpc->set->counts[kind]--;
    rpc->peer->used_ns = pl_now_ns();
    if (--rpc->peer->call_counts[kind] == 0 && kind == PL_WORK_RPC) rpc->set->busy_peers--;
}

/* Eviction */

/* Whether the call is only waiting for a request, so that ending it loses no work. */
static bool is_idle(const pl_rpc *rpc) {
    return rpc->reading && !rpc->producing && !rpc->writing && !rpc->in_background;
}

static bool is_stale(const pl_rpc *rpc, int64_t now_ns) {
    return is_idle(rpc) && now_ns - rpc->awaited_since_ns > PL_EVICTABLE_AFTER_NS;
}

static uint32_t calls_on_connection(const pl_rpc *rpc) {
    return rpc->peer->call_counts[rpc->stream.kind];
}

static bool is_evicted_before(const pl_rpc *a, const pl_rpc *b) {
    return calls_on_connection(a) != calls_on_connection(b)
               ? calls_on_connection(a) > calls_on_connection(b)
               : b->peer->authenticated && !a->peer->authenticated;
}

/* Chooses the oldest evictable call of the connection that has the most calls. Any probe is evictable.
 * Another call must be idle, and must either have been so for a while or belong to a connection that would
 * still have more calls than the new call's. */
static pl_rpc *call_to_evict(pl_rpc_set *set, pl_rpc_kind kind, const pl_peer *new_peer) {
    int64_t now_ns = pl_now_ns();
    pl_rpc *rpc, *found = NULL;
    TAILQ_FOREACH(rpc, &set->all, in_set) {
        if (!rpc->has_slot || rpc->stream.kind != kind || (found && !is_evicted_before(rpc, found))) continue;
        bool greedy = calls_on_connection(rpc) > new_peer->call_counts[kind] + 1;
        if (kind == PL_PROBE_RPC || (greedy && is_idle(rpc)) || is_stale(rpc, now_ns)) found = rpc;
    }
    return found;
}

/* gRPC may keep a call that is being written until its client reads, so evicting one also closes its
 * connection. */
void pl_rpc_evict(pl_rpc *rpc) {
    pl_rpcs_count_refusal(rpc->set, PL_REFUSED_TOO_SLOW);
    if (rpc->writing) pl_peer_drop(rpc->peer);
    pl_rpc_abort(rpc, GRPC_STATUS_UNAVAILABLE, "the server is full, and this call was idle; call again");
    pl_rpc_release_slot(rpc);
}

/* Probes have more slots than there are connections, so a probe that is alone on its connection is never
 * evicted. */
static bool free_a_slot(pl_rpc_set *set, pl_rpc_kind kind, const pl_peer *peer) {
    const pl_frontend_config *config = &set->frontend->config;
    size_t limit = kind == PL_WORK_RPC ? config->max_open_calls
                                       : (size_t)config->max_connections[PL_GRPC_PORT] + PL_SPARE_PROBE_CALLS;
    while (set->counts[kind] >= limit) {
        pl_rpc *idle = call_to_evict(set, kind, peer);
        if (!idle) return false;
        pl_rpc_evict(idle);
    }
    return true;
}

static bool has_only_stale_work(const pl_peer *peer, int64_t now_ns) {
    uint32_t stale = 0;
    const pl_inbound_stream *stream;
    LIST_FOREACH(stream, &peer->streams, in_peer) {
        stale += stream->kind == PL_WORK_RPC && is_stale(stream->call, now_ns);
    }
    return stale > 0 && stale == peer->call_counts[PL_WORK_RPC];
}

/* A connection with open work cannot be evicted for a new client, so only some of the connections may have
 * any. At that limit, a connection whose work is all stale loses it. */
static bool free_a_busy_connection(pl_rpc_set *set, const pl_peer *peer) {
    if (peer->call_counts[PL_WORK_RPC] > 0 ||
        set->busy_peers < pl_max_busy_connections(&set->frontend->config))
        return true;
    int64_t now_ns = pl_now_ns();
    pl_rpc *rpc;
    TAILQ_FOREACH(rpc, &set->all, in_set) { /* each peer is looked at once, by its newest call */
        if (rpc->peer && LIST_FIRST(&rpc->peer->streams) == &rpc->stream &&
            has_only_stale_work(rpc->peer, now_ns))
            break;
    }
    if (!rpc) return false;
    for (pl_inbound_stream *stream = &rpc->stream, *next; stream; stream = next) {
        next = LIST_NEXT(stream, in_peer);
        if (stream->kind == PL_WORK_RPC) pl_rpc_evict(stream->call);
    }
    return true;
}

static bool check_capacity(pl_rpc *rpc, pl_rpc_kind kind) {
    pl_rpc_set *set = rpc->set;
    const pl_frontend_config *config = &set->frontend->config;
    if (!free_a_slot(set, kind, rpc->peer))
        return pl_rpc_refuse(rpc, GRPC_STATUS_RESOURCE_EXHAUSTED,
                             "the server has its limit of %u open calls; retry later",
                             config->max_open_calls);
    return kind == PL_PROBE_RPC || free_a_busy_connection(set, rpc->peer) ||
           pl_rpc_refuse(rpc, GRPC_STATUS_RESOURCE_EXHAUSTED,
                         "the server has its limit of %u connections with calls; retry later, share a "
                         "channel, or raise the server's limit on open files",
                         pl_max_busy_connections(config));
}

static bool take_slot(pl_rpc *rpc, const pl_method *method, uint32_t stream_id) {
    pl_rpc_set *set = rpc->set;
    pl_rpc_kind kind = method->probe ? PL_PROBE_RPC : PL_WORK_RPC;
    if (!method->keyless) rpc->peer->authenticated = true;
    if (!check_capacity(rpc, kind)) {
        pl_rpcs_count_refusal(set, PL_REFUSED_BUSY);
        return false;
    }
    rpc->stream = (pl_inbound_stream){.kind = kind,
                                      .single_message = !method->client_streams,
                                      .frees_at_once = !method->slow,
                                      .wake = pl_rpc_wake,
                                      .call = rpc};
    if (!pl_inbound_stream_open(&rpc->stream, rpc->peer, stream_id))
        return pl_rpc_refuse(rpc, GRPC_STATUS_UNAVAILABLE, CLOSING_TEXT);
    rpc->has_slot = true;
    set->counts[kind]++;
    set->busy_peers += kind == PL_WORK_RPC && calls_on_connection(rpc) == 1;
    return true;
}

/* The headers */

/* Takes the last header of that name, so that the RPC ID which the proxy adds prevails over a client's
 * forgery. */
static pl_slice header_value(const grpc_metadata_array *headers, const char *name) {
    for (size_t i = headers->count; i-- > 0;) {
        const grpc_metadata *h = &headers->metadata[i];
        if (grpc_slice_str_cmp(h->key, name) == 0)
            return (pl_slice){(const char *)GRPC_SLICE_START_PTR(h->value), GRPC_SLICE_LENGTH(h->value)};
    }
    return pl_slice_of("");
}

void pl_rpc_admit(pl_rpc *rpc, const pl_method *method, pl_slice path, const grpc_metadata_array *headers) {
    pl_frontend *frontend = rpc->set->frontend;
    const char *flag_header = rpc->service ? rpc->service->flag_header : NULL;
    rpc->has_flag = flag_header && pl_slice_is(header_value(headers, flag_header), "true");
    pl_slice key = pl_access_key(&frontend->access, header_value(headers, "authorization"),
                                 header_value(headers, "x-api-key"));
    uint32_t stream_id = 0;
    rpc->peer =
        pl_accounting_claim(rpc->set->accounting, header_value(headers, PL_RPC_ID_HEADER), &stream_id);
    if (!rpc->peer) {
        pl_rpc_refuse(rpc, GRPC_STATUS_UNAVAILABLE, CLOSING_TEXT);
    } else if (rpc->peer->continued_stream == stream_id) {
        pl_rpcs_count_refusal(rpc->set, PL_REFUSED_TOO_LARGE);
        pl_rpc_refuse(rpc, GRPC_STATUS_RESOURCE_EXHAUSTED,
                      "the call's metadata takes more than one frame; send less");
    } else if (!(method && method->keyless) && !pl_access_admits(&frontend->access, key)) {
        pl_rpcs_count_refusal(rpc->set, PL_REFUSED_ACCESS);
        pl_rpc_refuse(rpc, GRPC_STATUS_UNAUTHENTICATED, PL_NO_KEY_TEXT);
    } else if (!method) {
        pl_rpc_refuse(rpc, GRPC_STATUS_UNIMPLEMENTED,
                      "there is no method %.*s; reflection lists those served", PL_QUOTE(path));
    } else if (frontend->stopping && !method->ignores_drain) {
        pl_rpc_refuse(rpc, GRPC_STATUS_UNAVAILABLE, PL_STOPPING_TEXT);
    } else if (take_slot(rpc, method, stream_id)) {
        rpc->method = method;
        rpc->tenant = pl_access_tenant(&frontend->access, key, pl_slice_of_buffer(&rpc->peer->certificate));
        if (!method->ignores_drain) pl_counter_advance(&frontend->calls_begun);
    }
}
