/* link.h: the state of a net and of its links, and how a link sends frames and ends. It is private to this
 * folder. authentication.c and link_io.c build on it, and net.c runs the thread.
 *
 * One lock guards a net and all of its links, and every function here needs it held. A link is freed once its
 * owner has closed it and its connection has closed. */
#pragma once

#include <pthread.h>
#include <sys/queue.h>

#include "coordinator/net/connection.h"
#include "coordinator/net/listeners.h"
#include "coordinator/net/net.h"

#define PL_SPARE_LINKS 8   /* beyond one for each host: replacements, and hosts that will be refused */
#define PL_QUEUE_FRAMES 16 /* far more than a host that keeps to the protocol lets build up */
#define PL_JOINERS_FRAME_BYTES (32 * PL_KIB) /* the largest frame that a listener takes */

/* A frame is sent as it lies in memory, from `kind` on. Every kind but the two below is a pl_link_message. */
typedef struct pl_link_frame {
    STAILQ_ENTRY(pl_link_frame) in_queue;
    uint32_t kind, bytes; /* little-endian, as every host is */
    char body[];
} pl_link_frame;

#define PL_LINK_HEADER_BYTES (2 * sizeof(uint32_t))
#define PL_CONTROL_FRAME 0        /* a proof of the secret, and after that a heartbeat */
#define PL_CLOSE_FRAME UINT32_MAX /* the listener's last frame; its body is a pl_link_close_body */

typedef struct {
    uint32_t recalls; /* whether the joiner's state becomes PL_LINK_RECALLED, or PL_LINK_DISMISSED */
    pl_status why;
} pl_link_close_body;

typedef struct {
    STAILQ_HEAD(, pl_link_frame) frames;
    uint32_t count;
} pl_link_queue;

struct pl_link {
    TAILQ_ENTRY(pl_link) in_net;
    pl_net *net;
    pl_connection connection; /* only the net's thread closes it */

    /* For a joiner: the listener's name, its addresses, and the first of them that has not been tried. */
    char host[256];
    struct addrinfo *addresses, *untried;

    pl_link_state state;
    pl_status why;
    bool secured;       /* the TLS handshake is done */
    bool authenticated; /* the other end has proved that it holds the secret */
    bool claimed;       /* it has an owner */
    uint32_t quiet_ticks;

    pl_link_queue outbox, inbox;
    size_t sent_bytes, received_bytes; /* of the frames that are under way */
    struct {
        uint32_t kind, bytes;
    } header;                /* of the next frame to arrive */
    pl_link_frame *arriving; /* NULL until its header is whole */
};

struct pl_net {
    pl_net_config config;
    pl_credentials credentials;
    pthread_t thread;
    int doorbell, thread_doorbell; /* eventfds that wake the net's owner, and its thread */

    pthread_mutex_t lock;
    TAILQ_HEAD(, pl_link) links; /* the oldest first */
    pl_listeners listeners;
    pl_status last_refusal;
    bool closing;
};

pl_link_frame *pl_link_frame_create(uint32_t kind, size_t bytes); /* free it with free; NULL if that fails */
void pl_link_queue_push(pl_link_queue *q, pl_link_frame *frame);  /* takes the frame */

pl_link *pl_link_create(pl_net *net); /* with no connection yet */
void pl_link_destroy(pl_link *link);

/* Copies a frame into the outbox, and sends what it can at once. If the outbox is full, the link is lost. */
void pl_link_send_frame(pl_link *link, uint32_t kind, const void *data, size_t bytes);
void pl_link_flush(pl_link *link); /* sends as much of the outbox as the socket takes */

/* Only a link's first end counts. On the listening side, a recall or a dismissal sends the close frame. */
void pl_link_end(pl_link *link, pl_link_state state, const pl_status *why);
void pl_link_lose(pl_link *link, const char *cause); /* ends it as PL_LINK_LOST */
/* Whether it has queued a close frame, and waits for the joiner to hang up. */
bool pl_link_is_lingering(const pl_link *link);

static inline bool pl_link_has_ended(const pl_link *link) {
    return pl_link_state_is_final(link->state);
}
