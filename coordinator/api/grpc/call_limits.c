#include "coordinator/api/grpc/call_limits.h"

#include "coordinator/api/grpc/admission.h"

/* A client's library takes a whole flow-control window of replies, often of megabytes, and asks for no more
 * until its program has read most of them. So a client does not count as late while a reader this slow would
 * still be busy with what it has been sent. */
#define SLOWEST_READER_NS_PER_BYTE (PL_SECOND_NS / 2000)
#define MAX_CREDITED_BYTES (8 * PL_MIB)

/* Messages */

void pl_rpc_enforce_rejection(pl_rpc *rpc) {
    pl_rejection rejection = rpc->stream.rejection;
    if (rejection == PL_NOT_REJECTED || rpc->aborted) return;
    const pl_frontend_config *config = &rpc->set->frontend->config;
    if (rpc->stream.kind == PL_PROBE_RPC && rejection == PL_POOL_FULL) {
        pl_rpc_evict(rpc);
        return;
    }
    pl_rpcs_count_refusal(rpc->set, rejection == PL_POOL_FULL ? PL_REFUSED_BUSY : PL_REFUSED_TOO_LARGE);
    if (rejection == PL_POOL_FULL) {
        pl_rpc_abort(rpc, GRPC_STATUS_RESOURCE_EXHAUSTED,
                     "the server's %s for requests that are arriving is in use; retry later",
                     pl_size_text(pl_accounting_pool_bytes(config)).text);
    } else if (rejection == PL_TOO_MANY_MESSAGES) {
        pl_rpc_abort(rpc, GRPC_STATUS_INVALID_ARGUMENT, "%s takes one request; make a call for each",
                     rpc->method->name);
    } else if (rpc->stream.kind == PL_PROBE_RPC) {
        pl_rpc_abort(rpc, GRPC_STATUS_RESOURCE_EXHAUSTED, "a probe may send %s; give a shorter name",
                     pl_size_text(PL_PROBE_MESSAGE_BYTES).text);
    } else {
        pl_rpc_abort(rpc, GRPC_STATUS_RESOURCE_EXHAUSTED,
                     "the request has %zu bytes, but the limit is %zu; send it in parts",
                     rpc->stream.refused_bytes, config->max_request_bytes);
    }
}

/* The pool's reserve is kept for small replies that exceed what their call has to itself, as a probe's
 * may. */
bool pl_rpc_reserve_reply(pl_rpc *rpc) {
    size_t bytes = grpc_byte_buffer_length(rpc->reply);
    size_t pooled = bytes > pl_inbound_stream_own_bytes(rpc->stream.kind) ? bytes : 0;
    size_t limit = PL_REPLY_POOL_BYTES - (bytes > PL_SMALL_MESSAGE_BYTES ? PL_POOL_RESERVE_BYTES : 0);
    if (pooled > 0 && rpc->set->reply_bytes + pooled > limit) {
        pl_rpcs_count_refusal(rpc->set, PL_REFUSED_BUSY);
        return false;
    }
    rpc->set->reply_bytes += rpc->pooled_bytes = pooled;
    int64_t now_ns = pl_now_ns();
    rpc->read_by_ns = PL_MIN(PL_MAX(rpc->read_by_ns, now_ns) + (int64_t)bytes * SLOWEST_READER_NS_PER_BYTE,
                             now_ns + (int64_t)MAX_CREDITED_BYTES * SLOWEST_READER_NS_PER_BYTE);
    return true;
}

void pl_rpc_unreserve_reply(pl_rpc *rpc) {
    rpc->set->reply_bytes -= rpc->pooled_bytes;
    rpc->pooled_bytes = 0;
}

/* Deadlines */

/* A stream of requests may be silent between two of them for as long as nobody needs its slot. */
static bool is_late_with_request(const pl_rpc *rpc, int64_t now_ns, int64_t timeout_ns) {
    int64_t arriving_ns = rpc->stream.arriving_since_ns;
    if (!rpc->reading) return false;
    if (!rpc->method->client_streams) return now_ns - rpc->awaited_since_ns > timeout_ns;
    return arriving_ns > 0 && now_ns - PL_MAX(arriving_ns, rpc->read_since_ns) > timeout_ns;
}

/* While the server is overloaded, a client gets no extra time for the replies that it was sent earlier. */
static bool is_late_with_reading(const pl_rpc *rpc, int64_t now_ns, int64_t timeout_ns) {
    int64_t due_ns =
        rpc->set->overloaded ? rpc->write_since_ns : PL_MAX(rpc->write_since_ns, rpc->read_by_ns);
    return rpc->writing && now_ns - due_ns > timeout_ns;
}

static void check_deadlines(pl_rpc *rpc, int64_t now_ns) {
    const pl_frontend_config *config = &rpc->set->frontend->config;
    int64_t timeout_ns =
        rpc->stream.kind == PL_PROBE_RPC ? pl_handshake_timeout_ns(config) : pl_idle_timeout_ns(config);
    unsigned seconds = (unsigned)(timeout_ns / PL_SECOND_NS);
    if (rpc->aborted || rpc->closed) {
        /* The call is over, but gRPC keeps it until the connection has taken the bytes that are on their
         * way. */
        if (rpc->peer->blocked && is_late_with_reading(rpc, now_ns, 2 * timeout_ns)) pl_peer_drop(rpc->peer);
    } else if (is_late_with_request(rpc, now_ns, timeout_ns)) {
        pl_rpcs_count_refusal(rpc->set, PL_REFUSED_TOO_SLOW);
        pl_rpc_abort(rpc, GRPC_STATUS_DEADLINE_EXCEEDED,
                     "the request took over %u s to arrive; send it sooner", seconds);
    } else if (is_late_with_reading(rpc, now_ns, timeout_ns)) {
        pl_rpcs_count_refusal(rpc->set, PL_REFUSED_TOO_SLOW);
        pl_rpc_abort(rpc, GRPC_STATUS_DEADLINE_EXCEEDED,
                     "a reply was left unread for over %u s; read replies as they come", seconds);
    }
}

void pl_rpcs_check_deadlines(pl_rpc_set *set) {
    uint64_t queue_refusals = pl_engine_statistics(set->frontend->engine).queue_refusals;
    set->overloaded |= queue_refusals != set->queue_refusals;
    set->queue_refusals = queue_refusals;
    int64_t now_ns = pl_now_ns();
    pl_rpc *rpc;
    TAILQ_FOREACH(rpc, &set->all, in_set) {
        if (rpc->has_slot && !rpc->in_background) check_deadlines(rpc, now_ns);
    }
    set->overloaded = false;
}
