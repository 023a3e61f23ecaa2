/* service.h: what a gRPC method is, and what its handler may do with a call. A handler deals in messages. The
 * transport sees to reading, writing, cancellation and limits. To add a method, write a handler and give it a
 * row in its service's `methods`. A new service also takes a row in coordinator/api/routes/grpc_services.c.
 *     static void echo(pl_rpc *rpc, const void *request) { pl_rpc_reply(rpc, request); }
 *     static const pl_method methods[] = {{.name = "Echo", .request = &note__descriptor, .receive = echo}};
 * A call's hooks run one at a time, and only when no reply is being sent, so a client that stops reading
 * stops only its own call. They run on the server's event loop and must not block. The exception is the
 * `receive` of a method that is `slow`. */
#pragma once

#include <grpc/status.h>

#include "common/base/size.h"
#include "coordinator/api/frontend.h"
#include "coordinator/api/grpc/protobuf.h"

#define PL_NO_MEMORY_TEXT "the server is out of memory"

typedef struct pl_rpc pl_rpc;

typedef struct {
    const char *name;
    const ProtobufCMessageDescriptor *request;
    size_t state_bytes;  /* for pl_rpc_state */
    bool client_streams; /* the client may send any number of requests */
    bool slow;           /* `receive` runs on the background thread */
    bool polled;         /* `produce` also runs several times a second */
    bool probe;          /* has slots apart from other calls, and takes only a short request */
    bool keyless;        /* needs no API key */
    bool ignores_drain;  /* is answered during a drain, and the drain does not wait for it */

    /* Takes a request, which is valid until it returns. It may reply once. */
    void (*receive)(pl_rpc *rpc, const void *request);
    /* Optional; runs after a request has been received, a reply has been sent, or pl_rpc_wake was called. It
     * may reply once, and returns whether more replies may follow. The call succeeds once none will and the
     * client has sent its last request. */
    bool (*produce)(pl_rpc *rpc);
    /* Optional; runs once, as soon as the call ends for any reason, even if `receive` never ran. */
    void (*release)(pl_rpc *rpc);
} pl_method;

typedef struct {
    const char *name; /* with its package */
    const pl_method *methods;
    size_t method_count;
    bool strict;             /* unknown fields are refused */
    const char *flag_header; /* optional: metadata that a client may set to "true"; see pl_rpc_has_flag */
} pl_service;

/* All that one server serves. It must outlive the server. */
typedef struct {
    const pl_service *const *services;
    size_t service_count;
    /* For the plan: the most that the methods allocate for a moment, beyond their scratch. */
    size_t work_bytes;
} pl_service_table;

/* Finds "/package.Service/Method", or returns NULL. */
const pl_method *pl_method_find(const pl_service_table *table, pl_slice path, const pl_service **service);

pl_engine *pl_rpc_engine(const pl_rpc *rpc);
pl_frontend *pl_rpc_frontend(const pl_rpc *rpc);
const pl_service_table *pl_rpc_services(const pl_rpc *rpc);
pl_tenant pl_rpc_tenant(const pl_rpc *rpc); /* who is calling, by their key and certificate */
bool pl_rpc_has_flag(const pl_rpc *rpc);    /* whether the client set its service's `flag_header` */
void *pl_rpc_state(pl_rpc *rpc);            /* zeroed at first, and kept for the whole call */

/* Zeroed memory that lasts until the hook returns. If there is none, it fails the call and returns NULL. */
void *pl_rpc_take(pl_rpc *rpc, size_t count, size_t item_bytes);
/* The same for the value of a repeated field: an array of pointers to `count` empty messages. */
void *pl_rpc_take_messages(pl_rpc *rpc, const ProtobufCMessageDescriptor *type, size_t count);
pl_scratch *pl_rpc_scratch(pl_rpc *rpc); /* where that memory comes from */

void pl_rpc_reply(pl_rpc *rpc, const ProtobufCMessage *reply); /* copies it */
/* These end the call, after any reply already given, and return false. The first cause survives. */
bool pl_rpc_refuse(pl_rpc *rpc, grpc_status_code code, const char *format, ...) PL_PRINTF(3, 4);
bool pl_rpc_fail(pl_rpc *rpc, const pl_status *cause);
/* If the client may still send requests, ends the call with the status that the server is stopping. */
void pl_rpc_end_idle(pl_rpc *rpc);

/* A pl_wake that has `produce` run soon. Any thread may call it, until `release` returns. */
void pl_rpc_wake(void *rpc);
