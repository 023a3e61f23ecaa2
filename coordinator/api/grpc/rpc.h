/* rpc.h: the state of one gRPC call, and of all those on one server. It is private to this folder: methods
 * see a call only through service.h. Only the server's event loop uses it. A call passes through these files:
 *     admission.c     checks its metadata, and finds it a slot
 *     dispatch.c      reads its requests, runs its method, and writes its replies
 *     call_limits.c   holds it to the limits on messages, on replies' memory and on time
 * Before any of them, its bytes have passed through the proxy (proxy.h). */
#pragma once

#include <grpc/grpc.h>
#include <stdalign.h>

#include "coordinator/api/background.h"
#include "coordinator/api/grpc/accounting.h"
#include "coordinator/api/grpc/service.h"
#include "coordinator/net/grpc_core.h"

typedef struct {
    pl_frontend *frontend;
    const pl_service_table *services;
    pl_accounting *accounting;
    pl_background *background;
    TAILQ_HEAD(, pl_rpc) all;      /* the oldest first */
    uint32_t counts[PL_RPC_KINDS]; /* of the slots in use */
    uint32_t busy_peers;           /* connections with a call that is not a probe */
    size_t reply_bytes;            /* of large replies that wait for their clients */
    bool overloaded;         /* since the last tick, a call has been refused because the server was full */
    uint64_t queue_refusals; /* the engine's count at that tick */
} pl_rpc_set;

struct pl_rpc {
    pl_rpc_set *set;
    TAILQ_ENTRY(pl_rpc) in_set;
    grpc_call *call;
    const pl_service *service;
    const pl_method *method; /* NULL if the call was refused on arrival */
    pl_peer *peer;           /* NULL if its connection had closed by then */
    pl_inbound_stream stream;
    pl_tenant tenant;
    bool has_flag;
    bool has_slot; /* it is in its set's `counts` */

    pl_grpc_tag on_close, on_read, on_write, on_wake, on_background_done;
    bool reading, writing;
    atomic_bool waking, closed;
    atomic_bool in_background; /* the background thread has the call, so the loop must not touch it */
    bool producing;            /* the method has said that more replies may follow */
    bool aborted;
    bool received_any, received_all, sent_headers, sent_status;
    bool released; /* the method's `release` has run */
    int cancelled; /* gRPC writes it, and nothing reads it: a closed call is treated alike either way */

    int64_t awaited_since_ns; /* when the wait for a request began, or the last reply left */
    int64_t read_since_ns, write_since_ns;
    int64_t read_by_ns; /* when a slow client would have read all that has been written */

    grpc_byte_buffer *request, *reply;
    size_t pooled_bytes; /* of the reply */
    pl_background_job job;
    pl_scratch scratch;

    bool ended; /* the status is decided */
    grpc_status_code code;
    char text[sizeof(((pl_status *)0)->text)];

    alignas(max_align_t) char state[];
};

size_t pl_rpc_scratch_bytes(const pl_frontend_config *config); /* the most that one hook takes */

void pl_rpcs_count_refusal(pl_rpc_set *set, pl_refusal reason);
void pl_rpc_release_method(pl_rpc *rpc); /* runs the method's `release`, unless it has run */
/* Ends a call at once, even in the middle of a message. The call must not be `in_background`, and the text
 * must be ASCII. */
void pl_rpc_abort(pl_rpc *rpc, grpc_status_code code, const char *format, ...) PL_PRINTF(3, 4);
