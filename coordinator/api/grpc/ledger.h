/* ledger.h: what the gate and the server's loop both know of each connection, a peer, and of each call's
 * bytes on their way in, a flow. gRPC tells neither which connection a call is on nor how much of a message
 * it has gathered, so the gate adds a ticket to each call's headers, and counts its bytes before gRPC has
 * them.
 *     gate:  pl_peer_announce(peer, stream, &ticket);   // and passes nothing more until pl_peer_may_send
 *     loop:  peer = pl_ledger_claim(ledger, ticket, &stream);  pl_flow_open(&flow, peer, stream);
 *     gate:  if (pl_peer_count_data(peer, stream, ...)) pass_it_on();   // or else the flow has a verdict
 *     loop:  pl_flow_credit(&flow, message_bytes);  ...  pl_flow_close(&flow);  pl_peer_release(peer);
 * One lock guards all that is not atomic or said to be one thread's. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "coordinator/api/frontend.h"

#define PL_TICKET_HEADER "plimsoll-ticket"
#define PL_PREFIX_BYTES 5 /* before each message: a flag for compression, and its size */
#define PL_PROBE_MESSAGE_BYTES PL_KIB
#define PL_MAKE_WAY_AFTER_NS (2 * PL_SECOND_NS) /* of waiting for a request, when others need the room */

/* Probes are counted apart from other calls, so that neither kind can take the other's places. */
typedef enum { PL_WORK_ROOM, PL_PROBE_ROOM, PL_ROOM_COUNT } pl_room;

/* Random, so that no client can forge another's, and good for one call. */
typedef struct {
    char text[32];
} pl_ticket;

typedef struct pl_ledger pl_ledger;
typedef struct pl_peer pl_peer;

typedef enum { PL_NO_VERDICT, PL_TOO_LARGE, PL_TOO_MANY, PL_NO_ROOM } pl_verdict;

/* The loop owns it, and fills the first five fields before it opens it. */
typedef struct pl_flow {
    pl_room room;
    bool takes_one; /* nothing would read a second message, so it would stay in memory */
    bool is_prompt; /* its first message is freed as soon as it is whole */
    pl_wake *wake;  /* called for a verdict, upon which the loop must end the call and close the flow */
    void *call;

    _Atomic int64_t arriving_since_ns; /* of the message that has arrived in part, or 0 */
    _Atomic pl_verdict verdict;
    size_t refused_bytes; /* the size of the message, with PL_TOO_LARGE */

    pl_peer *peer; /* NULL unless it is open */
    uint32_t stream;
    LIST_ENTRY(pl_flow) in_peer, in_pool;
    uint8_t prefix[PL_PREFIX_BYTES];
    size_t prefix_bytes, message_bytes, missing_bytes; /* of the message that is arriving */
    size_t held_bytes, pinned_bytes;                   /* its own in gRPC, and others' that they keep there */
    bool has_begun;                                    /* a message */
    size_t pooled_bytes;
    int64_t pooled_since_ns; /* or since one of its messages was last freed */
    uint64_t last_position;  /* in the connection's bytes */
} pl_flow;

struct pl_peer {
    pl_ledger *ledger;
    pl_buffer certificate; /* the client's, in DER; constant */
    void *passage;         /* the gate's own */

    atomic_bool known;           /* it has made a call that needs a key, and had one if the server has any */
    atomic_bool dropped;         /* the loop wants it closed */
    atomic_bool blocked;         /* the client is not taking what it is sent */
    _Atomic uint32_t unanswered; /* answers that have joined gRPC's queue since it last took any */
    _Atomic int64_t used_ns;     /* when one of its calls last began or ended */
    _Atomic uint32_t overlong_stream; /* the last call whose headers took a second frame */
    _Atomic uint32_t call_counts[PL_ROOM_COUNT];

    uint32_t references;
    bool retired, claimable, has_news;
    uint32_t announced_stream; /* the call that awaits the loop's word, or 0 */
    uint32_t admitted_stream;  /* the last that got it */
    uint32_t verdict_count;
    pl_ticket ticket;
    LIST_HEAD(, pl_flow) flows; /* only the loop changes it */
    TAILQ_ENTRY(pl_peer) in_claimable, in_news;
};

struct pl_ledger {
    pl_frontend *frontend;
    pthread_mutex_t lock;
    int doorbell; /* an eventfd, rung for the gate when a peer has news */
    TAILQ_HEAD(, pl_peer) claimable, news;
    LIST_HEAD(, pl_flow) pools[PL_ROOM_COUNT];
    size_t pooled_bytes[PL_ROOM_COUNT];
};

bool pl_ledger_open(pl_ledger *l, pl_frontend *frontend); /* sets errno if it fails; close it even then */
void pl_ledger_close(pl_ledger *l);

/* What a flow has to itself, and what all may take beyond that. Small messages have a little more. */
size_t pl_flow_own_bytes(pl_room room);
size_t pl_ledger_pool_bytes(const pl_frontend_config *config);
#define PL_POOL_RESERVE_BYTES PL_MIB
size_t pl_ledger_host_bytes(const pl_frontend_config *config); /* the most that the pools cost in gRPC */

/* For the gate */

pl_peer *pl_peer_create(pl_ledger *l, pl_slice certificate, void *passage); /* NULL if memory runs out */
/* Admits no more of its calls, and gives the last that was. With `if_idle` it fails if there is work open. */
bool pl_peer_retire(pl_peer *peer, bool if_idle, uint32_t *last_stream);
/* The passage of a peer that may send again or was dropped, or NULL. */
void *pl_ledger_next_news(pl_ledger *l);

bool pl_peer_may_send(pl_peer *peer);
bool pl_peer_awaits_word(pl_peer *peer); /* the call that it announced is neither admitted nor ended */
bool pl_peer_announce(pl_peer *peer, uint32_t stream, pl_ticket *ticket); /* false without randomness */
void pl_peer_end_stream(pl_peer *peer, uint32_t stream);                  /* gRPC has written its end */
/* `position` is how many bytes of the connection came before. If this is false, offer the same bytes again
 * once the peer may send: the call is then gone, and gRPC discards them. */
bool pl_peer_count_data(pl_peer *peer, uint32_t stream, const uint8_t *bytes, size_t count,
                        uint64_t position);

/* For the loop */

pl_peer *pl_ledger_claim(pl_ledger *l, pl_slice ticket, uint32_t *stream); /* a reference, or NULL */
void pl_peer_drop(pl_peer *peer);
void pl_peer_release(pl_peer *peer); /* for the gate too; NULL is fine */

/* Adds one to the peer's `call_counts`, which the loop takes off again. False if the call is gone already. */
bool pl_flow_open(pl_flow *flow, pl_peer *peer, uint32_t stream);
void pl_flow_credit(pl_flow *flow, size_t message_bytes); /* that message has been freed */
void pl_flow_close(pl_flow *flow);                        /* if it is open */
