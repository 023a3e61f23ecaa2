#include "coordinator/api/grpc/ledger.h"

#include <arpa/inet.h>
#include <gnutls/crypto.h>
#include <gnutls/gnutls.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* gRPC reads in chunks of this size, and keeps a whole one for as long as it needs any of its bytes. A byte
 * of a pool stands for as many as a client's frames of 16 KiB can keep when several calls take turns. */
#define CHUNK_BYTES (64 * PL_KIB)
#define KEPT_FOR_EACH_POOLED_BYTE 4

bool pl_ledger_open(pl_ledger *l, pl_frontend *frontend) {
    *l = (pl_ledger){.frontend = frontend, .lock = PTHREAD_MUTEX_INITIALIZER};
    TAILQ_INIT(&l->claimable);
    TAILQ_INIT(&l->news);
    l->doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return l->doorbell >= 0;
}

void pl_ledger_close(pl_ledger *l) {
    PL_ASSERT(l->pooled_bytes[PL_WORK_ROOM] == 0 && l->pooled_bytes[PL_PROBE_ROOM] == 0);
    if (l->doorbell >= 0) close(l->doorbell);
    pthread_mutex_destroy(&l->lock);
}

size_t pl_flow_own_bytes(pl_room room) {
    return PL_PREFIX_BYTES + (room == PL_PROBE_ROOM ? PL_PROBE_MESSAGE_BYTES : PL_SMALL_MESSAGE_BYTES);
}

size_t pl_ledger_pool_bytes(const pl_frontend_config *config) {
    return pl_add(pl_mul(config->max_request_bytes, 8), PL_MIB);
}

size_t pl_ledger_host_bytes(const pl_frontend_config *config) {
    size_t pools = pl_add(pl_ledger_pool_bytes(config), PL_ROOM_COUNT * PL_POOL_RESERVE_BYTES);
    return pl_mul(pools, KEPT_FOR_EACH_POOLED_BYTE);
}

/* Peers. Static functions are called with the lock held. */

pl_peer *pl_peer_create(pl_ledger *l, pl_slice certificate, void *passage) {
    pl_peer *peer = malloc(sizeof *peer);
    if (!peer) return NULL;
    *peer = (pl_peer){.ledger = l, .passage = passage, .references = 1};
    if (certificate.size > 0) pl_buffer_append(&peer->certificate, certificate.data, certificate.size);
    if (!peer->certificate.failed) return peer;
    pl_peer_release(peer);
    return NULL;
}

void pl_peer_release(pl_peer *peer) {
    if (!peer) return;
    pthread_mutex_lock(&peer->ledger->lock);
    bool last = --peer->references == 0;
    pthread_mutex_unlock(&peer->ledger->lock);
    if (!last) return;
    pl_buffer_free(&peer->certificate);
    free(peer);
}

static void tell_gate(pl_peer *peer) {
    pl_ledger *l = peer->ledger;
    if (peer->has_news || peer->retired) return;
    if (TAILQ_EMPTY(&l->news)) eventfd_write(l->doorbell, 1);
    TAILQ_INSERT_TAIL(&l->news, peer, in_news);
    peer->has_news = true;
}

static void forget_news(pl_peer *peer) {
    if (peer->has_news) TAILQ_REMOVE(&peer->ledger->news, peer, in_news);
    peer->has_news = false;
}

static void void_ticket(pl_peer *peer) {
    if (peer->claimable) TAILQ_REMOVE(&peer->ledger->claimable, peer, in_claimable);
    peer->claimable = false;
}

void *pl_ledger_next_news(pl_ledger *l) {
    pthread_mutex_lock(&l->lock);
    pl_peer *peer = TAILQ_FIRST(&l->news);
    if (peer) forget_news(peer);
    pthread_mutex_unlock(&l->lock);
    return peer ? peer->passage : NULL;
}

bool pl_peer_retire(pl_peer *peer, bool if_idle, uint32_t *last_stream) {
    pthread_mutex_lock(&peer->ledger->lock);
    bool retires = !if_idle || peer->call_counts[PL_WORK_ROOM] == 0;
    if (retires) {
        peer->retired = true;
        peer->announced_stream = 0;
        void_ticket(peer);
        forget_news(peer);
    }
    *last_stream = peer->admitted_stream;
    pthread_mutex_unlock(&peer->ledger->lock);
    return retires;
}

void pl_peer_drop(pl_peer *peer) {
    pthread_mutex_lock(&peer->ledger->lock);
    peer->dropped = true;
    tell_gate(peer);
    pthread_mutex_unlock(&peer->ledger->lock);
}

bool pl_peer_may_send(pl_peer *peer) {
    pthread_mutex_lock(&peer->ledger->lock);
    bool may = peer->announced_stream == 0 && peer->verdict_count == 0;
    pthread_mutex_unlock(&peer->ledger->lock);
    return may;
}

bool pl_peer_awaits_word(pl_peer *peer) {
    pthread_mutex_lock(&peer->ledger->lock);
    bool awaits = peer->announced_stream != 0;
    pthread_mutex_unlock(&peer->ledger->lock);
    return awaits;
}

/* A call's arrival */

bool pl_peer_announce(pl_peer *peer, uint32_t stream, pl_ticket *ticket) {
    if (gnutls_rnd(GNUTLS_RND_NONCE, ticket->text, sizeof ticket->text) != 0) return false;
    for (size_t i = 0; i < sizeof ticket->text; i++) ticket->text[i] = (char)('a' + (ticket->text[i] & 15));
    peer->used_ns = pl_now_ns();
    pthread_mutex_lock(&peer->ledger->lock);
    PL_ASSERT(!peer->claimable && !peer->retired);
    peer->announced_stream = stream;
    peer->ticket = *ticket;
    peer->claimable = true;
    TAILQ_INSERT_TAIL(&peer->ledger->claimable, peer, in_claimable);
    pthread_mutex_unlock(&peer->ledger->lock);
    return true;
}

pl_peer *pl_ledger_claim(pl_ledger *l, pl_slice ticket, uint32_t *stream) {
    if (ticket.size != sizeof(pl_ticket)) return NULL;
    pthread_mutex_lock(&l->lock);
    pl_peer *peer = TAILQ_FIRST(&l->claimable);
    while (peer && gnutls_memcmp(peer->ticket.text, ticket.data, ticket.size) != 0)
        peer = TAILQ_NEXT(peer, in_claimable);
    if (peer) {
        void_ticket(peer);
        peer->references++;
        *stream = peer->announced_stream;
    }
    pthread_mutex_unlock(&l->lock);
    return peer;
}

void pl_peer_end_stream(pl_peer *peer, uint32_t stream) {
    pthread_mutex_lock(&peer->ledger->lock);
    if (peer->announced_stream == stream) {
        peer->announced_stream = 0;
        void_ticket(peer);
    }
    pthread_mutex_unlock(&peer->ledger->lock);
}

bool pl_flow_open(pl_flow *flow, pl_peer *peer, uint32_t stream) {
    pthread_mutex_lock(&peer->ledger->lock);
    bool awaited = peer->announced_stream == stream;
    if (awaited) {
        flow->peer = peer;
        flow->stream = peer->admitted_stream = stream;
        LIST_INSERT_HEAD(&peer->flows, flow, in_peer);
        peer->call_counts[flow->room]++;
        peer->announced_stream = 0;
        tell_gate(peer);
    }
    pthread_mutex_unlock(&peer->ledger->lock);
    return awaited;
}

/* The pool */

static void set_pooled(pl_flow *flow, size_t bytes) {
    pl_ledger *l = flow->peer->ledger;
    if (flow->pooled_bytes == 0 && bytes > 0) {
        LIST_INSERT_HEAD(&l->pools[flow->room], flow, in_pool);
        flow->pooled_since_ns = pl_now_ns();
    }
    if (flow->pooled_bytes > 0 && bytes == 0) LIST_REMOVE(flow, in_pool);
    l->pooled_bytes[flow->room] = l->pooled_bytes[flow->room] - flow->pooled_bytes + bytes;
    flow->pooled_bytes = bytes;
}

static void update_pool(pl_flow *flow) {
    size_t own = pl_flow_own_bytes(flow->room), kept = flow->held_bytes + flow->pinned_bytes;
    set_pooled(flow, PL_MAX(pl_sub(flow->held_bytes, own), pl_sub(kept, own) / KEPT_FOR_EACH_POOLED_BYTE));
}

/* Its peer sends nothing more until the loop has ended the call, so its share is free as good as at once. */
static bool condemn(pl_flow *flow, pl_verdict verdict) {
    flow->refused_bytes = flow->message_bytes;
    flow->verdict = verdict;
    flow->peer->verdict_count++;
    set_pooled(flow, 0);
    flow->wake(flow->call);
    return false;
}

/* The upload that has been in the pool longest, if it came before the needy one and before the given time.
 * A stream's whole requests count, since they stay for as long as its client leaves a reply unread. */
static pl_flow *upload_to_displace(pl_ledger *l, const pl_flow *needy, int64_t before_ns) {
    if (needy->arriving_since_ns > 0) before_ns = PL_MIN(before_ns, needy->pooled_since_ns);
    pl_flow *flow, *found = NULL;
    LIST_FOREACH(flow, &l->pools[needy->room], in_pool) {
        bool is_in_hand = flow->takes_one && flow->arriving_since_ns == 0;
        if (flow == needy || is_in_hand || flow->pooled_since_ns >= before_ns) continue;
        found = flow;
        before_ns = flow->pooled_since_ns;
    }
    return found;
}

/* A large message displaces only an upload that has had a while. A small one may use the reserve, which is
 * all that probes have, and then displaces any. */
static bool find_room(pl_ledger *l, pl_flow *flow) {
    update_pool(flow);
    bool small = flow->message_bytes <= PL_SMALL_MESSAGE_BYTES;
    size_t limit = (flow->room == PL_WORK_ROOM ? pl_ledger_pool_bytes(&l->frontend->config) : 0) +
                   (small ? PL_POOL_RESERVE_BYTES : 0);
    while (flow->pooled_bytes > 0 && l->pooled_bytes[flow->room] > limit) {
        pl_flow *slow = upload_to_displace(l, flow, pl_now_ns() - (small ? 0 : PL_MAKE_WAY_AFTER_NS));
        if (!slow) return condemn(flow, PL_NO_ROOM);
        condemn(slow, PL_NO_ROOM);
    }
    return true;
}

/* Finds each message's prefix, and judges the size in it. */
static bool follow_messages(pl_flow *flow, const uint8_t *bytes, size_t count, size_t limit) {
    for (const uint8_t *end = bytes + count; bytes < end;) {
        if (flow->prefix_bytes == 0) {
            if (flow->takes_one && flow->has_begun) return condemn(flow, PL_TOO_MANY);
            flow->has_begun = true;
            flow->arriving_since_ns = pl_now_ns();
        }
        if (flow->prefix_bytes < PL_PREFIX_BYTES) {
            flow->prefix[flow->prefix_bytes++] = *bytes++;
            if (flow->prefix_bytes < PL_PREFIX_BYTES) continue;
            uint32_t size;
            memcpy(&size, flow->prefix + 1, sizeof size);
            flow->missing_bytes = flow->message_bytes = ntohl(size);
            if (flow->message_bytes > limit) return condemn(flow, PL_TOO_LARGE);
        }
        size_t taken = PL_MIN(flow->missing_bytes, (size_t)(end - bytes));
        bytes += taken;
        flow->missing_bytes -= taken;
        if (flow->missing_bytes > 0) break;
        flow->prefix_bytes = 0;
        flow->arriving_since_ns = 0;
    }
    return true;
}

/* A piece keeps the bytes between it and the call's last one, or else the rest of its chunk. */
static bool count_data(pl_flow *flow, const uint8_t *bytes, size_t count, uint64_t position) {
    pl_ledger *l = flow->peer->ledger;
    size_t limit =
        flow->room == PL_PROBE_ROOM ? PL_PROBE_MESSAGE_BYTES : l->frontend->config.max_request_bytes;
    if (flow->verdict != PL_NO_VERDICT || !follow_messages(flow, bytes, count, limit)) return false;
    bool passes_through = flow->is_prompt && flow->last_position == 0 && flow->prefix_bytes == 0 &&
                          count == PL_PREFIX_BYTES + flow->message_bytes;
    uint64_t gap = flow->held_bytes > 0 ? position - flow->last_position : CHUNK_BYTES;
    if (!passes_through) flow->pinned_bytes += PL_MIN(gap, pl_sub(CHUNK_BYTES, count));
    flow->held_bytes += count;
    flow->last_position = position + count;
    return find_room(l, flow);
}

bool pl_peer_count_data(pl_peer *peer, uint32_t stream, const uint8_t *bytes, size_t count,
                        uint64_t position) {
    pthread_mutex_lock(&peer->ledger->lock);
    pl_flow *flow = LIST_FIRST(&peer->flows);
    while (flow && flow->stream > stream) flow = LIST_NEXT(flow, in_peer); /* the newest is first */
    bool passes = !flow || flow->stream != stream || count_data(flow, bytes, count, position);
    pthread_mutex_unlock(&peer->ledger->lock);
    return passes;
}

void pl_flow_credit(pl_flow *flow, size_t message_bytes) {
    if (!flow->peer) return;
    pthread_mutex_lock(&flow->peer->ledger->lock);
    size_t left = pl_sub(flow->held_bytes, PL_PREFIX_BYTES + message_bytes);
    flow->pinned_bytes =
        left > 0 ? PL_MAX(pl_mul(flow->pinned_bytes, left) / flow->held_bytes, CHUNK_BYTES) : 0;
    flow->held_bytes = left;
    flow->pooled_since_ns = pl_now_ns();
    if (flow->verdict == PL_NO_VERDICT) update_pool(flow);
    pthread_mutex_unlock(&flow->peer->ledger->lock);
}

void pl_flow_close(pl_flow *flow) {
    pl_peer *peer = flow->peer;
    if (!peer) return;
    pthread_mutex_lock(&peer->ledger->lock);
    set_pooled(flow, 0);
    LIST_REMOVE(flow, in_peer);
    flow->peer = NULL;
    if (flow->verdict != PL_NO_VERDICT && --peer->verdict_count == 0) tell_gate(peer);
    pthread_mutex_unlock(&peer->ledger->lock);
}
