/* accounting.h: the state that the proxy's thread shares with the server's event loop. It has a *peer* for
 * each connection, and an *inbound stream* for each call, which counts the bytes of its requests that gRPC
 * holds.
 *
 * gRPC tells neither which connection a call came on, nor how much of a message it has gathered. So the proxy
 * adds a random RPC ID to each call's headers, by which the loop finds the call's peer, and it counts each
 * call's bytes before gRPC gets them.
 *     proxy:  pl_peer_announce(peer, stream_id, &rpc_id);   // and passes nothing more until pl_peer_may_send
 *     loop:   peer = pl_accounting_claim(accounting, rpc_id, &stream_id);
 *             pl_inbound_stream_open(&stream, peer, stream_id);
 *     proxy:  if (pl_peer_count_data(peer, stream_id, ...)) pass_it_on();   // or else the stream is rejected
 *     loop:   pl_inbound_stream_free_message(&stream, message_bytes);
 *             pl_inbound_stream_close(&stream);
 *             pl_peer_release(peer);
 * One lock guards every field that is not atomic, or said to belong to one thread. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "coordinator/api/frontend.h"

#define PL_RPC_ID_HEADER "plimsoll-rpc-id"
#define PL_MESSAGE_PREFIX_BYTES 5 /* gRPC puts a flag for compression and a size before each message */
#define PL_PROBE_MESSAGE_BYTES PL_KIB
#define PL_POOL_RESERVE_BYTES PL_MIB /* the part of a pool that only small messages may use */
/* How long a call may wait for its request before it can be evicted for another. */
#define PL_EVICTABLE_AFTER_NS (2 * PL_SECOND_NS)

/* Probes and other calls have separate slots and pools, so that neither kind can starve the other. */
typedef enum { PL_WORK_RPC, PL_PROBE_RPC, PL_RPC_KINDS } pl_rpc_kind;

/* It is random, so that no client can forge another's, and can be claimed only once. */
typedef struct {
    char text[32];
} pl_rpc_id;

typedef struct pl_accounting pl_accounting;
typedef struct pl_peer pl_peer;

/* Why the proxy has stopped passing on a stream's bytes. */
typedef enum { PL_NOT_REJECTED, PL_MESSAGE_TOO_LARGE, PL_TOO_MANY_MESSAGES, PL_POOL_FULL } pl_rejection;

typedef struct pl_inbound_stream {
    /* The loop owns the stream, and sets these before it opens it. */
    pl_rpc_kind kind;
    bool single_message; /* nothing would read a second message, so it would stay in memory */
    bool frees_at_once;  /* the first message is freed as soon as it is whole */
    pl_wake *wake;       /* called upon a rejection; the loop must then end the call and close the stream */
    void *call;

    _Atomic int64_t arriving_since_ns; /* of a message that has arrived only in part, or 0 */
    _Atomic pl_rejection rejection;
    size_t refused_bytes; /* the size of the message, with PL_MESSAGE_TOO_LARGE */

    pl_peer *peer; /* NULL unless it is open */
    uint32_t id;   /* HTTP/2's */
    LIST_ENTRY(pl_inbound_stream) in_peer, in_pool;
    bool has_begun; /* its first message has begun to arrive */
    uint8_t prefix[PL_MESSAGE_PREFIX_BYTES];
    size_t prefix_bytes, message_bytes, missing_bytes; /* of the message that is arriving */
    size_t held_bytes;                                 /* its own bytes that gRPC holds */
    size_t pinned_bytes;     /* other bytes that gRPC keeps because they share a read buffer with those */
    size_t pooled_bytes;     /* what the pool is charged for the two */
    int64_t pooled_since_ns; /* when it entered the pool, or one of its messages was last freed */
    uint64_t last_position;  /* where its latest bytes end, among all those of the connection */
} pl_inbound_stream;

struct pl_peer {
    pl_accounting *accounting;
    pl_buffer certificate; /* the client's, in DER; constant */
    void *tunnel;          /* belongs to the proxy's thread */

    atomic_bool authenticated;   /* it has made a call that needs a key, and passed that check */
    atomic_bool dropped;         /* the loop wants the connection closed */
    atomic_bool blocked;         /* the client is not reading what it is sent */
    _Atomic uint32_t unanswered; /* answers that gRPC has queued since the client last read everything */
    _Atomic int64_t used_ns;     /* when one of its calls last began or ended */
    _Atomic uint32_t continued_stream; /* the last stream whose headers took a CONTINUATION frame */
    _Atomic uint32_t call_counts[PL_RPC_KINDS];

    uint32_t references;
    bool retired;                           /* no more of its calls are admitted */
    bool claimable, has_update;             /* it is in the accounting's `claimable`, or in its `updated` */
    uint32_t announced_stream;              /* the stream that the loop has yet to admit or refuse, or 0 */
    uint32_t admitted_stream;               /* the last that it admitted */
    uint32_t rejection_count;               /* streams that are rejected and not yet closed */
    pl_rpc_id rpc_id;                       /* of the announced stream */
    LIST_HEAD(, pl_inbound_stream) streams; /* only the loop changes it */
    TAILQ_ENTRY(pl_peer) in_claimable, in_updated;
};

struct pl_accounting {
    pl_frontend *frontend;
    pthread_mutex_t lock;
    int doorbell;                    /* an eventfd that wakes the proxy when `updated` gains a peer */
    TAILQ_HEAD(, pl_peer) claimable; /* peers whose RPC ID the loop has yet to see */
    TAILQ_HEAD(, pl_peer) updated;   /* peers that may send again, or were dropped */
    LIST_HEAD(, pl_inbound_stream) pools[PL_RPC_KINDS];
    size_t pooled_bytes[PL_RPC_KINDS];
};

/* It sets errno if it fails. Close it even then. */
bool pl_accounting_open(pl_accounting *a, pl_frontend *frontend);
void pl_accounting_close(pl_accounting *a);

/* Each stream may hold this much by itself. Beyond that, streams share a pool. */
size_t pl_inbound_stream_own_bytes(pl_rpc_kind kind);
size_t pl_accounting_pool_bytes(const pl_frontend_config *config); /* for PL_WORK_RPC, without its reserve */
size_t pl_accounting_host_bytes(const pl_frontend_config *config); /* the most that full pools cost in gRPC */

/* For the proxy */

pl_peer *pl_peer_create(pl_accounting *a, pl_slice certificate, void *tunnel); /* NULL if memory runs out */
/* Admits no more of its calls, and gives the last stream that was admitted. With `if_idle`, it does nothing
 * and returns false if the peer has open work. */
bool pl_peer_retire(pl_peer *peer, bool if_idle, uint32_t *last_stream);
/* Takes a peer from `updated` and returns its tunnel, or NULL if there is none. */
void *pl_accounting_next_update(pl_accounting *a);

/* Gives a new stream its RPC ID. False if the system has no randomness to give. */
bool pl_peer_announce(pl_peer *peer, uint32_t stream_id, pl_rpc_id *rpc_id);
bool pl_peer_awaits_admission(pl_peer *peer); /* its announced stream is neither admitted nor ended */
bool pl_peer_may_send(pl_peer *peer);         /* it awaits no admission, and has no rejected stream open */
void pl_peer_end_stream(pl_peer *peer, uint32_t stream_id); /* gRPC has written that stream's end */
/* Counts part of a DATA frame. `position` is how many bytes of the connection came before it. If this is
 * false, offer the same bytes again once the peer may send: the call is then gone, and gRPC discards them. */
bool pl_peer_count_data(pl_peer *peer, uint32_t stream_id, const uint8_t *bytes, size_t count,
                        uint64_t position);

/* For the loop */

/* Returns a reference to the peer that announced `rpc_id`, or NULL. */
pl_peer *pl_accounting_claim(pl_accounting *a, pl_slice rpc_id, uint32_t *stream_id);
void pl_peer_drop(pl_peer *peer);    /* has the proxy close its connection */
void pl_peer_release(pl_peer *peer); /* the proxy calls it too; NULL is fine */

/* Adds one to the peer's `call_counts`, which the caller later takes off. False if the stream has ended
 * already. */
bool pl_inbound_stream_open(pl_inbound_stream *stream, pl_peer *peer, uint32_t stream_id);
/* Call it once gRPC's copy of the message is gone. */
void pl_inbound_stream_free_message(pl_inbound_stream *stream, size_t message_bytes);
void pl_inbound_stream_close(pl_inbound_stream *stream); /* if it is open */
