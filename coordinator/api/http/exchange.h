/* exchange.h: the state of one HTTP request and its response, and of all those on one port. It is private to
 * this folder: handlers see an exchange only through route.h. An exchange passes through these files:
 *     admission.c      checks the request's headers
 *     request_body.c   buffers its body
 *     dispatch.c       runs the route's handler
 *     response.c       sends what the handler writes, with memory from reply_pool.c
 * An exchange that has to wait is suspended, which costs the event loop nothing. libmicrohttpd then stops
 * watching its socket, so the set watches it instead, in order to cancel the work if the client hangs up. */
#pragma once

#include <microhttpd.h>
#include <pthread.h>
#include <sys/queue.h>

#include "coordinator/api/background.h"
#include "coordinator/api/http/clients.h"
#include "coordinator/api/http/route.h"

/* A large body or reply must move at this rate to keep its memory while others need it. */
#define PL_MIN_BYTES_PER_SECOND (64 * PL_KIB)

typedef LIST_HEAD(, pl_exchange) pl_exchange_list;
typedef TAILQ_HEAD(, pl_exchange) pl_exchange_queue;

typedef struct {
    pl_exchange_list holders;
    size_t used_bytes, limit_bytes;
} pl_reply_pool;

typedef struct {
    pl_exchange_queue holders, waiters;
    size_t used_bytes;
} pl_body_pool;

typedef struct {
    pl_frontend *frontend;
    const pl_route_table *routes;
    pl_port_kind kind;
    bool checks_host;          /* the port trusts all local callers, so it must guard against DNS rebinding */
    pl_background *background; /* NULL on the metrics port, which takes no bodies */
    int events;                /* an epoll of suspended exchanges' hang-ups, and of `doorbell` */
    int doorbell;              /* an eventfd that wakes the loop */

    pthread_mutex_t lock; /* guards `woken` alone */
    pl_exchange_queue woken;

    /* A call is a request that has arrived in full, was authenticated, and is not a probe. */
    pl_exchange_list calls;
    uint32_t call_count;
    int64_t drain_expired_ns; /* when the loop first saw that the drain had expired, or 0 */

    pl_body_pool bodies;
    /* Replies to calls have a pool of their own, so that nobody without a key can fill it. */
    pl_reply_pool call_replies, probe_replies;
} pl_exchange_set;

struct pl_exchange {
    pl_exchange_set *set;
    struct MHD_Connection *connection;
    int socket;

    /* From the request's headers */
    const pl_route *route; /* NULL if the headers were refused */
    pl_slice wildcard;
    pl_error_writer *write_error;
    bool admitted; /* it has the key and the certificate that the server asks for */
    pl_tenant tenant;
    const char *origin; /* of a web page that may read the response */

    /* The request's body */
    pl_buffer body;
    size_t pooled_body_bytes, discarded_bytes;
    int64_t opened_ns;
    int64_t waiting_since_ns; /* when the body began to wait for its pool, or 0 */
    int64_t rate_deadline_ns; /* when a pooled body or reply counts as too slow, unless more of it moves */
    json_t *parsed;
    pl_scratch scratch;
    pl_background_job job;

    /* Its progress */
    TAILQ_ENTRY(pl_exchange) in_woken, in_body_pool;
    LIST_ENTRY(pl_exchange) in_calls, in_reply_pool;
    atomic_bool in_background; /* the background thread has it, so the loop must not touch it */
    atomic_bool aborted;       /* the client has hung up, or the connection is to be closed */
    bool received;             /* the whole request has arrived */
    bool is_call;              /* it is in the set's `calls` */
    bool woken, suspended;
    bool watched;  /* its socket is in the set's `events` */
    bool released; /* the route's `release` has run */

    /* The response */
    unsigned status;
    const char *type, *header_name;
    char header_value[192];
    pl_buffer out;
    size_t sent_bytes, allowance_bytes;
    size_t pooled_reply_bytes;
    size_t tenant_reply_bytes; /* all that its tenant holds in that pool; valid while it holds some itself */
    bool headers_sent;
    bool ended;   /* nothing will be added to `out` */
    bool refused; /* it has ended with an error */

    _Alignas(max_align_t) char state[];
};

/* For the plan: the most that parsing one request takes. */
size_t pl_exchange_parse_bytes(const pl_frontend_config *config);

pl_client *pl_client_of(struct MHD_Connection *connection);
bool pl_exchanges_share_tenant(const pl_exchange *a, const pl_exchange *b);

void pl_exchange_suspend(pl_exchange *x);
void pl_exchange_resume(pl_exchange *x); /* does nothing unless it is suspended and the loop has it */

/* These keep `rate_deadline_ns`, which each byte that moves postpones. */
void pl_exchange_start_rate_check(pl_exchange *x);
void pl_exchange_count_transfer(pl_exchange *x, size_t moved_bytes);

void pl_exchange_release_route(pl_exchange *x); /* runs the route's `release`, unless it has run */
