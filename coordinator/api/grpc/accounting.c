#include "coordinator/api/grpc/accounting.h"

#include <arpa/inet.h>
#include <gnutls/crypto.h>
#include <gnutls/gnutls.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* gRPC reads in chunks of this size, and keeps a whole chunk for as long as it needs any byte of it. When
 * several calls interleave frames of 16 KiB, each byte can keep four, so that is what one pooled byte is
 * taken to cost. */
#define CHUNK_BYTES (64 * PL_KIB)
#define KEPT_FOR_EACH_POOLED_BYTE 4

bool pl_accounting_open(pl_accounting *a, pl_frontend *frontend) {
    *a = (pl_accounting){.frontend = frontend, .lock = PTHREAD_MUTEX_INITIALIZER};
    TAILQ_INIT(&a->claimable);
    TAILQ_INIT(&a->updated);
    a->doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return a->doorbell >= 0;
}

void pl_accounting_close(pl_accounting *a) {
    PL_ASSERT(a->pooled_bytes[PL_WORK_RPC] == 0 && a->pooled_bytes[PL_PROBE_RPC] == 0);
    if (a->doorbell >= 0) close(a->doorbell);
    pthread_mutex_destroy(&a->lock);
}

size_t pl_inbound_stream_own_bytes(pl_rpc_kind kind) {
    return PL_MESSAGE_PREFIX_BYTES + (kind == PL_PROBE_RPC ? PL_PROBE_MESSAGE_BYTES : PL_SMALL_MESSAGE_BYTES);
}

size_t pl_accounting_pool_bytes(const pl_frontend_config *config) {
    return pl_add(pl_mul(config->max_request_bytes, 8), PL_MIB);
}

size_t pl_accounting_host_bytes(const pl_frontend_config *config) {
    size_t pools = pl_add(pl_accounting_pool_bytes(config), PL_RPC_KINDS * PL_POOL_RESERVE_BYTES);
    return pl_mul(pools, KEPT_FOR_EACH_POOLED_BYTE);
}

/* Peers. Static functions are called with the lock held. */

pl_peer *pl_peer_create(pl_accounting *a, pl_slice certificate, void *tunnel) {
    pl_peer *peer = malloc(sizeof *peer);
    if (!peer) return NULL;
    *peer = (pl_peer){.accounting = a, .tunnel = tunnel, .references = 1};
    if (certificate.size > 0) pl_buffer_append(&peer->certificate, certificate.data, certificate.size);
    if (!peer->certificate.failed) return peer;
    pl_peer_release(peer);
    return NULL;
}

void pl_peer_release(pl_peer *peer) {
    if (!peer) return;
    pthread_mutex_lock(&peer->accounting->lock);
    bool last = --peer->references == 0;
    pthread_mutex_unlock(&peer->accounting->lock);
    if (!last) return;
    pl_buffer_free(&peer->certificate);
    free(peer);
}

static void notify_proxy(pl_peer *peer) {
    pl_accounting *a = peer->accounting;
    if (peer->has_update || peer->retired) return;
    if (TAILQ_EMPTY(&a->updated)) eventfd_write(a->doorbell, 1);
    TAILQ_INSERT_TAIL(&a->updated, peer, in_updated);
    peer->has_update = true;
}

static void clear_update(pl_peer *peer) {
    if (peer->has_update) TAILQ_REMOVE(&peer->accounting->updated, peer, in_updated);
    peer->has_update = false;
}

static void revoke_rpc_id(pl_peer *peer) {
    if (peer->claimable) TAILQ_REMOVE(&peer->accounting->claimable, peer, in_claimable);
    peer->claimable = false;
}

void *pl_accounting_next_update(pl_accounting *a) {
    pthread_mutex_lock(&a->lock);
    pl_peer *peer = TAILQ_FIRST(&a->updated);
    if (peer) clear_update(peer);
    pthread_mutex_unlock(&a->lock);
    return peer ? peer->tunnel : NULL;
}

bool pl_peer_retire(pl_peer *peer, bool if_idle, uint32_t *last_stream) {
    pthread_mutex_lock(&peer->accounting->lock);
    bool retires = !if_idle || peer->call_counts[PL_WORK_RPC] == 0;
    if (retires) {
        peer->retired = true;
        peer->announced_stream = 0;
        revoke_rpc_id(peer);
        clear_update(peer);
    }
    *last_stream = peer->admitted_stream;
    pthread_mutex_unlock(&peer->accounting->lock);
    return retires;
}

void pl_peer_drop(pl_peer *peer) {
    pthread_mutex_lock(&peer->accounting->lock);
    peer->dropped = true;
    notify_proxy(peer);
    pthread_mutex_unlock(&peer->accounting->lock);
}

bool pl_peer_may_send(pl_peer *peer) {
    pthread_mutex_lock(&peer->accounting->lock);
    bool may = peer->announced_stream == 0 && peer->rejection_count == 0;
    pthread_mutex_unlock(&peer->accounting->lock);
    return may;
}

bool pl_peer_awaits_admission(pl_peer *peer) {
    pthread_mutex_lock(&peer->accounting->lock);
    bool awaits = peer->announced_stream != 0;
    pthread_mutex_unlock(&peer->accounting->lock);
    return awaits;
}

/* A call's arrival */

bool pl_peer_announce(pl_peer *peer, uint32_t stream_id, pl_rpc_id *rpc_id) {
    if (gnutls_rnd(GNUTLS_RND_NONCE, rpc_id->text, sizeof rpc_id->text) != 0) return false;
    for (size_t i = 0; i < sizeof rpc_id->text; i++) rpc_id->text[i] = (char)('a' + (rpc_id->text[i] & 15));
    peer->used_ns = pl_now_ns();
    pthread_mutex_lock(&peer->accounting->lock);
    PL_ASSERT(!peer->claimable && !peer->retired);
    peer->announced_stream = stream_id;
    peer->rpc_id = *rpc_id;
    peer->claimable = true;
    TAILQ_INSERT_TAIL(&peer->accounting->claimable, peer, in_claimable);
    pthread_mutex_unlock(&peer->accounting->lock);
    return true;
}

pl_peer *pl_accounting_claim(pl_accounting *a, pl_slice rpc_id, uint32_t *stream_id) {
    if (rpc_id.size != sizeof(pl_rpc_id)) return NULL;
    pthread_mutex_lock(&a->lock);
    pl_peer *peer = TAILQ_FIRST(&a->claimable);
    while (peer && gnutls_memcmp(peer->rpc_id.text, rpc_id.data, rpc_id.size) != 0)
        peer = TAILQ_NEXT(peer, in_claimable);
    if (peer) {
        revoke_rpc_id(peer);
        peer->references++;
        *stream_id = peer->announced_stream;
    }
    pthread_mutex_unlock(&a->lock);
    return peer;
}

void pl_peer_end_stream(pl_peer *peer, uint32_t stream_id) {
    pthread_mutex_lock(&peer->accounting->lock);
    if (peer->announced_stream == stream_id) {
        peer->announced_stream = 0;
        revoke_rpc_id(peer);
    }
    pthread_mutex_unlock(&peer->accounting->lock);
}

bool pl_inbound_stream_open(pl_inbound_stream *stream, pl_peer *peer, uint32_t stream_id) {
    pthread_mutex_lock(&peer->accounting->lock);
    bool awaited = peer->announced_stream == stream_id;
    if (awaited) {
        stream->peer = peer;
        stream->id = peer->admitted_stream = stream_id;
        LIST_INSERT_HEAD(&peer->streams, stream, in_peer);
        peer->call_counts[stream->kind]++;
        peer->announced_stream = 0;
        notify_proxy(peer);
    }
    pthread_mutex_unlock(&peer->accounting->lock);
    return awaited;
}

/* The pool */

static void set_pooled(pl_inbound_stream *stream, size_t bytes) {
    pl_accounting *a = stream->peer->accounting;
    if (stream->pooled_bytes == 0 && bytes > 0) {
        LIST_INSERT_HEAD(&a->pools[stream->kind], stream, in_pool);
        stream->pooled_since_ns = pl_now_ns();
    }
    if (stream->pooled_bytes > 0 && bytes == 0) LIST_REMOVE(stream, in_pool);
    a->pooled_bytes[stream->kind] = a->pooled_bytes[stream->kind] - stream->pooled_bytes + bytes;
    stream->pooled_bytes = bytes;
}

static void update_pool(pl_inbound_stream *stream) {
    size_t own = pl_inbound_stream_own_bytes(stream->kind), kept = stream->held_bytes + stream->pinned_bytes;
    set_pooled(stream,
               PL_MAX(pl_sub(stream->held_bytes, own), pl_sub(kept, own) / KEPT_FOR_EACH_POOLED_BYTE));
}

/* The peer sends nothing more until the loop has ended the call, so the stream's share of the pool can be
 * given to others at once. It returns false, for the caller to pass on. */
static bool reject(pl_inbound_stream *stream, pl_rejection rejection) {
    stream->refused_bytes = stream->message_bytes;
    stream->rejection = rejection;
    stream->peer->rejection_count++;
    set_pooled(stream, 0);
    stream->wake(stream->call);
    return false;
}

/* The stream that has been in the pool longest, provided that it entered before `before_ns` and before
 * `needy` did. A unary call whose request is complete is exempt. A client's stream with complete requests is
 * not, since those stay in memory for as long as the client leaves a reply unread. */
static pl_inbound_stream *stream_to_evict(pl_accounting *a, const pl_inbound_stream *needy,
                                          int64_t before_ns) {
    if (needy->arriving_since_ns > 0) before_ns = PL_MIN(before_ns, needy->pooled_since_ns);
    pl_inbound_stream *stream, *found = NULL;
    LIST_FOREACH(stream, &a->pools[needy->kind], in_pool) {
        bool is_complete = stream->single_message && stream->arriving_since_ns == 0;
        if (stream == needy || is_complete || stream->pooled_since_ns >= before_ns) continue;
        found = stream;
        before_ns = stream->pooled_since_ns;
    }
    return found;
}

/* A large message evicts only a stream that has been in the pool for a while. A small message may use the
 * reserve, which is all that probes have, and beyond that it evicts any stream. */
static bool fit_in_pool(pl_accounting *a, pl_inbound_stream *stream) {
    update_pool(stream);
    bool small = stream->message_bytes <= PL_SMALL_MESSAGE_BYTES;
    size_t limit = (stream->kind == PL_WORK_RPC ? pl_accounting_pool_bytes(&a->frontend->config) : 0) +
                   (small ? PL_POOL_RESERVE_BYTES : 0);
    while (stream->pooled_bytes > 0 && a->pooled_bytes[stream->kind] > limit) {
        pl_inbound_stream *slow =
            stream_to_evict(a, stream, pl_now_ns() - (small ? 0 : PL_EVICTABLE_AFTER_NS));
        if (!slow) return reject(stream, PL_POOL_FULL);
        reject(slow, PL_POOL_FULL);
    }
    return true;
}

/* Finds each message's prefix, and checks the size in it. */
static bool follow_messages(pl_inbound_stream *stream, const uint8_t *bytes, size_t count, size_t limit) {
    for (const uint8_t *end = bytes + count; bytes < end;) {
        if (stream->prefix_bytes == 0) {
            if (stream->single_message && stream->has_begun) return reject(stream, PL_TOO_MANY_MESSAGES);
            stream->has_begun = true;
            stream->arriving_since_ns = pl_now_ns();
        }
        if (stream->prefix_bytes < PL_MESSAGE_PREFIX_BYTES) {
            stream->prefix[stream->prefix_bytes++] = *bytes++;
            if (stream->prefix_bytes < PL_MESSAGE_PREFIX_BYTES) continue;
            uint32_t size;
            memcpy(&size, stream->prefix + 1, sizeof size);
            stream->missing_bytes = stream->message_bytes = ntohl(size);
            if (stream->message_bytes > limit) return reject(stream, PL_MESSAGE_TOO_LARGE);
        }
        size_t taken = PL_MIN(stream->missing_bytes, (size_t)(end - bytes));
        bytes += taken;
        stream->missing_bytes -= taken;
        if (stream->missing_bytes > 0) break;
        stream->prefix_bytes = 0;
        stream->arriving_since_ns = 0;
    }
    return true;
}

/* A piece of data pins the bytes between it and the stream's previous piece, and at most the rest of its
 * chunk. A first message that arrives in one piece and is freed at once pins nothing. */
static bool count_data(pl_inbound_stream *stream, const uint8_t *bytes, size_t count, uint64_t position) {
    pl_accounting *a = stream->peer->accounting;
    size_t limit =
        stream->kind == PL_PROBE_RPC ? PL_PROBE_MESSAGE_BYTES : a->frontend->config.max_request_bytes;
    if (stream->rejection != PL_NOT_REJECTED || !follow_messages(stream, bytes, count, limit)) return false;
    bool passes_through = stream->frees_at_once && stream->last_position == 0 && stream->prefix_bytes == 0 &&
                          count == PL_MESSAGE_PREFIX_BYTES + stream->message_bytes;
    uint64_t gap = stream->held_bytes > 0 ? position - stream->last_position : CHUNK_BYTES;
    if (!passes_through) stream->pinned_bytes += PL_MIN(gap, pl_sub(CHUNK_BYTES, count));
    stream->held_bytes += count;
    stream->last_position = position + count;
    return fit_in_pool(a, stream);
}

bool pl_peer_count_data(pl_peer *peer, uint32_t stream_id, const uint8_t *bytes, size_t count,
                        uint64_t position) {
    pthread_mutex_lock(&peer->accounting->lock);
    pl_inbound_stream *stream = LIST_FIRST(&peer->streams);
    while (stream && stream->id > stream_id) stream = LIST_NEXT(stream, in_peer); /* the newest is first */
    bool passes = !stream || stream->id != stream_id || count_data(stream, bytes, count, position);
    pthread_mutex_unlock(&peer->accounting->lock);
    return passes;
}

void pl_inbound_stream_free_message(pl_inbound_stream *stream, size_t message_bytes) {
    if (!stream->peer) return;
    pthread_mutex_lock(&stream->peer->accounting->lock);
    size_t left = pl_sub(stream->held_bytes, PL_MESSAGE_PREFIX_BYTES + message_bytes);
    stream->pinned_bytes =
        left > 0 ? PL_MAX(pl_mul(stream->pinned_bytes, left) / stream->held_bytes, CHUNK_BYTES) : 0;
    stream->held_bytes = left;
    stream->pooled_since_ns = pl_now_ns();
    if (stream->rejection == PL_NOT_REJECTED) update_pool(stream);
    pthread_mutex_unlock(&stream->peer->accounting->lock);
}

void pl_inbound_stream_close(pl_inbound_stream *stream) {
    pl_peer *peer = stream->peer;
    if (!peer) return;
    pthread_mutex_lock(&peer->accounting->lock);
    set_pooled(stream, 0);
    LIST_REMOVE(stream, in_peer);
    stream->peer = NULL;
    if (stream->rejection != PL_NOT_REJECTED && --peer->rejection_count == 0) notify_proxy(peer);
    pthread_mutex_unlock(&peer->accounting->lock);
}
