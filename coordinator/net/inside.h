/* inside.h: what the files behind net.h share. One lock guards a net and all of its links.
 *
 * A link is TLS 1.3 over TCP. That hides its frames, and ends it if one is altered, repeated, reordered or
 * sent back. The hosts need no certificates to trust it, because each end then proves that it holds the
 * secret, as SCRAM does with channel binding:
 *     key     = PBKDF2-HMAC-SHA256(secret, "plimsoll hosts", 600,000 rounds)
 *     binding = the session's tls-exporter value (RFC 9266)
 *     joiner:   HMAC-SHA256(key, "J" + binding), and its version
 *     listener: HMAC-SHA256(key, "L" + binding), only if that was right
 * A proof is worthless in another session, and so to anyone in the middle, or in the other direction.
 * Neither an eavesdropper nor a caller sees anything against which to try guesses at the secret, as both
 * would with a TLS pre-shared key. One who poses as the listener does, and pays the rounds for each guess. */
#pragma once

#include <gnutls/gnutls.h>
#include <netdb.h>
#include <pthread.h>
#include <sys/queue.h>

#include "coordinator/net/net.h"

#define PL_TICKS_A_SECOND 4
#define PL_PROOF_BYTES 32
#define PL_MOST_LISTENERS 8
#define PL_MOST_STRANGERS 64    /* connections that have yet to prove themselves */
#define PL_LISTENERS_BACKLOG 64 /* those that wait to be accepted, whose bytes the kernel holds meanwhile */
#define PL_SPARE_LINKS 8   /* beyond one for each host: replacements, and hosts that will be turned away */
#define PL_QUEUE_FRAMES 16 /* far more than a host that keeps to the protocol lets build up */
#define PL_JOINERS_FRAME_BYTES (32 * PL_KIB)
/* The kernel doubles both. Steps go from the listener, and joiners send little. */
#define PL_LISTENERS_SEND_BYTES (128 * PL_KIB)
#define PL_LISTENERS_RECEIVE_BYTES (16 * PL_KIB)

/* credentials.c */
typedef enum { PL_JOINER = 'J', PL_LISTENER = 'L' } pl_side;

typedef struct {
    uint8_t key[32];
    gnutls_certificate_credentials_t certificates;
    gnutls_priority_t priorities;
    bool checks_certificate;
} pl_credentials;

bool pl_credentials_load(pl_credentials *c, const pl_net_config *config, pl_status *st);
void pl_credentials_free(pl_credentials *c); /* after a failure too */
bool pl_credentials_prove(const pl_credentials *c, gnutls_session_t session, pl_side side,
                          uint8_t proof[PL_PROOF_BYTES]);

/* connection.c: a socket and its TLS session. Nothing here blocks. The session points to its
 * connection, which so must not move. */
typedef struct {
    int fd; /* -1: there is none */
    gnutls_session_t session;
    char peer[64];          /* its numeric address */
    bool writes_next;       /* in its handshake */
    size_t allowance_bytes; /* what the other end may still send, or SIZE_MAX once it has proved itself */
} pl_connection;

typedef enum { PL_DONE, PL_WOULD_BLOCK, PL_BROKEN } pl_transit;

/* Both leave `c` closed if they fail. The second is false, with no status, when nobody waits to come in. */
bool pl_connection_dial(pl_connection *c, const pl_credentials *credentials, const char *host,
                        const struct addrinfo *address, pl_status *st);
bool pl_connection_accept(pl_connection *c, const pl_credentials *credentials, int listener, pl_status *st);
void pl_connection_close(pl_connection *c);
/* A failure is PL_INVALID if the other end speaks another protocol, which no further try would change. */
pl_transit pl_connection_secure(pl_connection *c, pl_status *why);
/* These two go on from `*done` until it reaches `bytes`. */
pl_transit pl_connection_send(pl_connection *c, const void *data, size_t bytes, size_t *done);
pl_transit pl_connection_receive(pl_connection *c, void *data, size_t bytes, size_t *done, pl_status *why);

/* listeners.c */
typedef struct {
    int fds[PL_MOST_LISTENERS];
    uint32_t count;
} pl_listeners;

bool pl_listeners_open(pl_listeners *l, const char *host, uint16_t *port, pl_status *st);
void pl_listeners_close(pl_listeners *l); /* after a failure too */

/* A frame crosses as it lies from `kind` on. Between the opening and a farewell, it is a parcel or, with kind
 * 0, a sign of life. */
typedef struct pl_frame {
    STAILQ_ENTRY(pl_frame) in_queue;
    uint32_t kind, bytes; /* little-endian, as every host is */
    char body[];
} pl_frame;

#define PL_FAREWELL_KIND                                                                                     \
    UINT32_MAX /* the listener's last frame, which says what the joiner should do next                       \
                */

typedef struct {
    STAILQ_HEAD(, pl_frame) frames;
    uint32_t count;
} pl_frame_queue;

struct pl_link {
    TAILQ_ENTRY(pl_link) in_net;
    pl_net *net;
    pl_connection connection; /* only the net's thread closes it */
    char host[256];           /* these three are a joiner's */
    struct addrinfo *addresses, *untried;

    pl_link_state state;
    pl_status why;
    bool secured; /* TLS is up */
    bool proved;  /* the other end holds the secret */
    bool claimed; /* it has an owner */
    uint32_t quiet_ticks;

    pl_frame_queue outbox, inbox;
    size_t sent_bytes, received_bytes; /* of the frames that are under way */
    uint32_t header[2];                /* the kind and the size of the next to arrive */
    pl_frame *arriving;                /* NULL until its header is whole */
};

struct pl_net {
    pl_net_config config;
    pl_credentials credentials;
    pthread_t thread;
    int doorbell, alarm; /* for the net's owner, and for its thread */

    pthread_mutex_t lock;
    TAILQ_HEAD(, pl_link) links; /* oldest first */
    pl_listeners listeners;
    pl_status last_refusal;
    bool closing;
};

/* link.c. These need the lock. */
pl_link *pl_link_create(pl_net *net); /* with no connection yet */
void pl_link_destroy(pl_link *link);
void pl_link_queue(pl_link *link, uint32_t kind, const void *data, size_t bytes);
void pl_link_end(pl_link *link, pl_link_state state, const pl_status *why);
void pl_link_lose(pl_link *link, const char *cause);
void pl_link_dial_next(pl_link *link, const pl_status *obstacle); /* or ends it with the last obstacle */
short pl_link_awaited_events(const pl_link *link);
bool pl_link_has_work(const pl_link *link);        /* that poll cannot see, such as text that TLS holds */
void pl_link_advance(pl_link *link, short events); /* lets go of the lock during a handshake */
void pl_link_tick(pl_link *link);

/* opening.c. These need the lock too. */
#define PL_OPENING_FRAME_BYTES 128
void pl_opening_begin(pl_link *link);
void pl_opening_hear(pl_link *link, const pl_frame *frame);

static inline bool pl_link_has_ended(const pl_link *link) {
    return link->state > PL_LINK_OPEN;
}
