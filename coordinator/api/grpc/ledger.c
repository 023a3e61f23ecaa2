#include "coordinator/api/grpc/ledger.h"

#include <arpa/inet.h>
#include <gnutls/crypto.h>
#include <gnutls/gnutls.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

bool pl_ledger_open(pl_ledger *l, pl_site *site) {
    *l = (pl_ledger){.site = site, .lock = PTHREAD_MUTEX_INITIALIZER};
    TAILQ_INIT(&l->claimable);
    TAILQ_INIT(&l->news);
    l->doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return l->doorbell >= 0;
}

void pl_ledger_close(pl_ledger *l) {
    PL_ASSERT(l->pooled_bytes == 0);
    if (l->doorbell >= 0) close(l->doorbell);
    pthread_mutex_destroy(&l->lock);
}

size_t pl_flow_own_bytes(pl_room room) {
    return PL_PREFIX_BYTES + (room == PL_PROBE_ROOM ? PL_PROBE_MESSAGE_BYTES : PL_SMALL_MESSAGE_BYTES);
}

size_t pl_ledger_pool_bytes(const pl_site_config *config) {
    return pl_add(pl_mul(config->max_request_bytes, 8), PL_MIB);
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
    if (flow->pooled_bytes == 0 && bytes > 0) LIST_INSERT_HEAD(&l->pool, flow, in_pool);
    if (flow->pooled_bytes > 0 && bytes == 0) LIST_REMOVE(flow, in_pool);
    l->pooled_bytes = l->pooled_bytes - flow->pooled_bytes + bytes;
    flow->pooled_bytes = bytes;
}

static void update_pool(pl_flow *flow) {
    set_pooled(flow, pl_sub(flow->held_bytes + flow->pinned_bytes, pl_flow_own_bytes(flow->room)));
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

/* The upload in the pool that began first, if that was a while ago and before the needy one. */
static pl_flow *upload_to_displace(pl_ledger *l, const pl_flow *needy) {
    int64_t before_ns = pl_now_ns() - PL_MAKE_WAY_AFTER_NS;
    if (needy->arriving_since_ns > 0) before_ns = PL_MIN(before_ns, needy->arriving_since_ns);
    pl_flow *flow, *found = NULL;
    LIST_FOREACH(flow, &l->pool, in_pool) {
        if (flow->arriving_since_ns == 0 || flow->arriving_since_ns >= before_ns) continue;
        found = flow;
        before_ns = flow->arriving_since_ns;
    }
    return found;
}

static bool find_room(pl_ledger *l, pl_flow *flow) {
    update_pool(flow);
    if (flow->pooled_bytes == 0) return true;
    if (flow->room == PL_PROBE_ROOM) return condemn(flow, PL_TOO_LARGE);
    size_t limit = pl_ledger_pool_bytes(&l->site->config) +
                   (flow->message_bytes <= PL_SMALL_MESSAGE_BYTES ? PL_POOL_RESERVE_BYTES : 0);
    while (l->pooled_bytes > limit) {
        pl_flow *slow = upload_to_displace(l, flow);
        if (!slow) return condemn(flow, PL_NO_ROOM);
        condemn(slow, PL_NO_ROOM);
    }
    return true;
}

/* Finds each message's prefix, and judges the size in it. */
static bool follow_messages(pl_flow *flow, const uint8_t *bytes, size_t count, size_t limit) {
    for (const uint8_t *end = bytes + count; bytes < end;) {
        if (flow->prefix_bytes == 0) flow->arriving_since_ns = pl_now_ns();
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

/* A short piece between others' bytes keeps a chunk to itself. A long one wastes less than it holds, and a
 * call's first is planned with the call. */
static bool count_data(pl_flow *flow, const uint8_t *bytes, size_t count, uint64_t position) {
    pl_ledger *l = flow->peer->ledger;
    size_t limit = flow->room == PL_PROBE_ROOM ? PL_PROBE_MESSAGE_BYTES : l->site->config.max_request_bytes;
    if (flow->verdict != PL_NO_VERDICT || !follow_messages(flow, bytes, count, limit)) return false;
    if (flow->held_bytes > 0 && count < PL_READ_CHUNK_BYTES)
        flow->pinned_bytes += PL_MIN(position - flow->last_position, PL_READ_CHUNK_BYTES);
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
    flow->pinned_bytes = left > 0 ? pl_mul(flow->pinned_bytes, left) / flow->held_bytes : 0;
    flow->held_bytes = left;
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
