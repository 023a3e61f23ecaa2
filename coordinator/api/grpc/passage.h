/* passage.h: the connections that the gate holds, which only its thread touches. Each has the client's socket
 * on one side, and on the other a pair of sockets whose far end is gRPC's. passage.c moves one's bytes, and
 * roster.c decides which ones the gate keeps.
 *     pl_roster_admit(&set, socket, &address);   // for each socket that is accepted
 *     pl_passage_serve(side, events);            // for each of epoll's events
 *     pl_passages_reap(&set);                    // once no event can name one that has gone */
#pragma once

#include <sys/socket.h>

#include "coordinator/api/grpc/frames.h"
#include "coordinator/api/grpc/gate.h"
#include "coordinator/api/grpc/wire.h"

typedef struct pl_passage pl_passage;
typedef struct pl_passage_set pl_passage_set;
typedef struct pl_passage_bytes pl_passage_bytes;

/* What epoll's events carry. */
typedef struct {
    pl_passage *passage;
    uint32_t watched;
} pl_side;

typedef enum {
    PL_GREETING, /* until its first bytes, or the end of its handshake; gRPC knows nothing of it yet */
    PL_RELAYING,
    PL_PARTING, /* the client has been told all, and has a moment to read it and hang up */
    PL_CLOSING, /* the client is gone, and gRPC has yet to let go of its end */
    PL_GONE,
} pl_passage_stage;

struct pl_passage {
    pl_passage_set *set;
    LIST_ENTRY(pl_passage) in_set;
    pl_passage_stage stage;
    int64_t stage_ns;            /* when the stage began */
    int64_t opened_ns, moved_ns; /* the second is when it last had nothing that the client was to read */
    uint8_t source;              /* a hash of the client's address */
    bool awaits_turn;            /* for the next step of its handshake */

    pl_wire wire;
    int inner; /* our end of the pair, or -1 */
    pl_side outer_side, inner_side;
    pl_peer *peer; /* NULL while it greets */
    pl_passage_bytes *bytes;
    pl_inbound_frames inbound;
    pl_outbound_frames outbound;
};

struct pl_passage_set {
    pl_ledger *ledger;
    pl_gate_handover handover;
    int epoll;
    pl_tls tls;

    LIST_HEAD(, pl_passage) open, closing, gone; /* the newest first */
    uint32_t open_count, closing_count;
    int32_t awaiting_count, awaiting_from[PL_SOURCE_COUNT]; /* of handshakes that await their turn */
    bool newest_next;                                       /* of those */
};

/* passage.c */

void pl_passage_open(pl_passage_set *set, int socket, uint8_t source); /* takes the socket */
void pl_passage_serve(pl_side *side, uint32_t events);
void pl_passage_resume(pl_passage *p);      /* after news from the ledger */
void pl_passage_shake_hands(pl_passage *p); /* one step, which may take milliseconds */
/* Tells the client to go away, unless it has work open. The passage stays until it has, or is closed. */
bool pl_passage_dismiss(pl_passage *p);
void pl_passage_close(pl_passage *p);   /* the client's socket at once, and the rest once gRPC has let go */
void pl_passage_abandon(pl_passage *p); /* without that wait */
void pl_passages_reap(pl_passage_set *set);
size_t pl_passage_host_bytes(bool tls);

/* roster.c */

bool pl_roster_has_room(const pl_passage_set *set); /* for one more socket, until another has made way */
void pl_roster_admit(pl_passage_set *set, int socket, const struct sockaddr_storage *address);
bool pl_roster_evict(pl_passage_set *set); /* closes the one that is least missed, if any can go */
void pl_roster_tend(pl_passage_set *set, int64_t now_ns); /* keeps their deadlines */
/* Gives one handshake its turn, if any awaits it, so that a flood of them holds up no call. */
void pl_roster_shake_hands(pl_passage_set *set);
