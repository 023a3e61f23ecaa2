/* tunnel.h: one connection through the proxy. Its downstream end is the client's socket. Its upstream end is
 * one half of a socket pair, whose other half gRPC's library takes for the client. Each direction has one
 * buffer, and reads no more until that has been passed on, so a slow end holds up only its own connection.
 * Only the proxy's thread touches a tunnel.
 *     pl_tunnel_open(&set, socket, source);   // for each socket that is accepted
 *     pl_tunnel_serve(end, events);           // for each of epoll's events
 *     pl_tunnels_reap(&set);                  // once no pending event can point to one that has closed */
#pragma once

#include "coordinator/api/grpc/downstream.h"
#include "coordinator/api/grpc/frames.h"

typedef struct pl_tunnel pl_tunnel;
typedef struct pl_tunnel_set pl_tunnel_set;
typedef struct pl_tunnel_buffers pl_tunnel_buffers;

/* `take` gives a connected socket to gRPC's library, on the proxy's thread, or returns false to refuse it. */
typedef struct {
    bool (*take)(void *context, int socket);
    void *context;
} pl_handover;

/* What an event of epoll points to. */
typedef struct {
    pl_tunnel *tunnel;
    uint32_t watched; /* the events that are registered */
} pl_tunnel_end;

typedef enum {
    /* It waits for its first bytes, or for the end of TLS's handshake. gRPC does not know of it yet. */
    PL_TUNNEL_HANDSHAKING,
    PL_TUNNEL_RELAYING,
    PL_TUNNEL_LINGERING, /* everything has been sent, and the client has a moment to read it and hang up */
    PL_TUNNEL_CLOSING,   /* the client's socket is closed, and gRPC has yet to close its half of the pair */
    PL_TUNNEL_CLOSED,
} pl_tunnel_stage;

struct pl_tunnel {
    pl_tunnel_set *set;
    LIST_ENTRY(pl_tunnel) in_set;
    pl_tunnel_stage stage;
    int64_t stage_ns; /* when the stage began */
    int64_t opened_ns;
    int64_t moved_ns;     /* when the buffer towards the client was last empty */
    uint32_t source;      /* by pl_source_of */
    bool handshake_ready; /* its handshake can take its next step */

    pl_downstream downstream;
    int upstream; /* our half of the pair, or -1 */
    pl_tunnel_end downstream_end, upstream_end;
    pl_peer *peer; /* NULL unless it is relaying */
    pl_tunnel_buffers *buffers;
    pl_inbound_frames inbound;
    pl_outbound_frames outbound;
};

struct pl_tunnel_set {
    pl_accounting *accounting;
    pl_handover handover;
    int epoll;
    pl_downstream_tls tls;

    LIST_HEAD(, pl_tunnel) open, closing, closed; /* the newest first */
    uint32_t open_count, closing_count;
    int32_t ready_count, ready_by_source[PL_SOURCE_COUNT]; /* of handshakes that can take a step */
    bool newest_next; /* whether the newest of those goes next, or the oldest */
};

static inline bool pl_tunnel_is_closed(const pl_tunnel *t) {
    return t->stage == PL_TUNNEL_CLOSING || t->stage == PL_TUNNEL_CLOSED;
}

size_t pl_tunnel_host_bytes(bool tls);

void pl_tunnel_open(pl_tunnel_set *set, int socket, uint32_t source); /* takes the socket */
void pl_tunnel_serve(pl_tunnel_end *end, uint32_t events);
void pl_tunnel_resume(pl_tunnel *t);    /* for one that pl_accounting_next_update has returned */
void pl_tunnel_handshake(pl_tunnel *t); /* runs one step, which may take milliseconds */

/* Sends a GOAWAY and lingers, or closes the tunnel if no frame can be sent now. It is false, and does
 * nothing, if the connection has open work. */
bool pl_tunnel_send_goaway(pl_tunnel *t);
void pl_tunnel_close(pl_tunnel *t);       /* closes the client's socket at once, and the pair once gRPC has */
void pl_tunnel_abandon(pl_tunnel *t);     /* closes both at once */
void pl_tunnels_reap(pl_tunnel_set *set); /* frees those that are PL_TUNNEL_CLOSED */
