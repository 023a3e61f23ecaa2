/* rpc.h: the life of a server's calls, from arrival to the last completed operation. Only the server's loop
 * uses it; methods see a call through service.h. rpc.c runs a call, and rooms.c decides which calls the
 * server keeps.
 *     pl_rpc_open(&calls, call, path, &headers);   // for each call that arrives
 *     tag->complete(tag->owner, event.success);    // for each event on the queue
 * A call frees itself once it has closed and gRPC has given back all of its operations. */
#pragma once

#include <grpc/grpc.h>
#include <stdalign.h>

#include "coordinator/api/background.h"
#include "coordinator/api/grpc/ledger.h"
#include "coordinator/api/grpc/service.h"
#include "coordinator/net/grpc_core.h"

#define PL_CLOSING_TEXT "the connection is closing; call again"

/* One server's calls, and what they share. */
typedef struct {
    pl_frontend *frontend;
    const pl_service_table *services;
    pl_ledger *ledger;
    pl_background *background;
    TAILQ_HEAD(, pl_rpc) all; /* the oldest first */
    uint32_t counts[PL_ROOM_COUNT];
    uint32_t busy_peers;     /* those with a call in the work room */
    size_t reply_bytes;      /* of large replies that wait for their clients */
    bool crowded;            /* someone has been refused for want of room since the last tick */
    uint64_t queue_refusals; /* the engine's count at that tick */
} pl_rpc_set;

struct pl_rpc {
    pl_rpc_set *set;
    TAILQ_ENTRY(pl_rpc) in_set;
    grpc_call *call;
    const pl_service *service;
    const pl_method *method; /* NULL if the call was refused on arrival */
    pl_peer *peer;           /* NULL if it was gone by then */
    pl_flow flow;
    pl_tenant tenant;
    bool has_place; /* it counts in its flow's room */

    pl_grpc_tag on_close, on_read, on_write, on_wake, on_worked;
    bool reading, writing;
    atomic_bool waking, closed;
    atomic_bool working; /* the background thread has the call, and the loop keeps its hands off */
    bool producing;      /* the method has said that more replies may follow */
    bool aborted;
    bool received_any, received_all, sent_headers, sent_status, released, has_flag;
    int cancelled; /* for gRPC to write; a closed call is treated alike either way */

    int64_t awaited_since_ns; /* when the wait for a request began, or the last reply left */
    int64_t read_since_ns;    /* when the read began */
    int64_t offered_ns;       /* when the write began */
    int64_t read_by_ns;       /* when a slow reader would have read all that has been written */

    grpc_byte_buffer *request, *reply;
    size_t pooled_bytes; /* of the reply */
    pl_background_job job;
    pl_scratch scratch;

    bool ended; /* the status is decided */
    grpc_status_code code;
    char text[sizeof(((pl_status *)0)->text)];

    alignas(max_align_t) char state[];
};

/* rpc.c */

void pl_rpc_open(pl_rpc_set *set, grpc_call *call, pl_text path,
                 const grpc_metadata_array *headers); /* takes `call` */
void pl_rpc_poll_all(pl_rpc_set *set);                /* runs the methods that are `polled` */
void pl_rpc_cancel_all(pl_rpc_set *set);              /* as UNAVAILABLE */
/* Ends a call that is not `working` at once, even in the middle of a message. The text must be ASCII. */
void pl_rpc_abort(pl_rpc *rpc, grpc_status_code code, const char *format, ...) PL_PRINTF(3, 4);
size_t pl_rpc_scratch_bytes(const pl_frontend_config *config); /* the most that a hook takes */

/* rooms.c */

/* Gives the call a place and opens its flow, or refuses it. */
bool pl_rooms_admit(pl_rpc *rpc, const pl_method *method, uint32_t stream);
void pl_rooms_leave(pl_rpc *rpc);         /* if it has a place */
void pl_rooms_obey_verdict(pl_rpc *rpc);  /* aborts it, if its flow has one */
bool pl_rooms_hold_reply(pl_rpc *rpc);    /* as its write begins; false if it cannot wait in memory */
void pl_rooms_release_reply(pl_rpc *rpc); /* as its write ends */
void pl_rooms_tend(pl_rpc_set *set);      /* keeps the calls' deadlines */
void pl_rooms_count_refusal(pl_rpc_set *set, pl_refusal reason);

#define PL_REPLY_POOL_BYTES (2 * PL_MAX_REPLY_BYTES + PL_POOL_RESERVE_BYTES)
