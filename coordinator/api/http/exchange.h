/* exchange.h: the life of an HTTP port's requests, between libmicrohttpd's callbacks and the routes.
 * Private to this folder; routes see an exchange through route.h. An exchange that waits is suspended, which
 * costs the loop nothing. libmicrohttpd then stops watching its socket, so the set watches it instead, to
 * cancel the work if the client hangs up. */
#pragma once

#include <microhttpd.h>
#include <pthread.h>
#include <sys/queue.h>

#include "coordinator/api/background.h"
#include "coordinator/api/http/clients.h"
#include "coordinator/api/http/route.h"

/* The pace that keeps a large body or reply its room while others need it. */
#define PL_LEAST_BYTES_PER_SECOND (64 * PL_KIB)

typedef struct {
    LIST_HEAD(, pl_exchange) holders;
    size_t used_bytes, limit_bytes;
} pl_reply_pool;

typedef struct {
    pl_frontend *frontend;
    const pl_route_table *routes;
    pl_port_kind kind;
    bool checks_host;          /* the port trusts whoever is on this machine, so it must know its own name */
    pl_background *background; /* NULL on the metrics port, which takes no bodies */
    int hangups;               /* an epoll, readable when pl_exchanges_tend has work */
    int doorbell;              /* an eventfd in it */

    pthread_mutex_t lock; /* guards `woken` alone */
    TAILQ_HEAD(, pl_exchange) woken;

    LIST_HEAD(, pl_exchange)
    serving; /* the calls: requests that have arrived with a key, and are no probes */
    uint32_t serving_count;
    int64_t overdue_ns; /* when the drain was first seen to be over */

    TAILQ_HEAD(, pl_exchange)
    holding, waiting; /* large bodies that have room in their pool, or wait for it */
    size_t upload_bytes;
    /* Large replies. Those to calls have a pool of their own, which nobody without a key can fill. */
    pl_reply_pool call_replies, probe_replies;
} pl_exchange_set;

struct pl_exchange {
    pl_exchange_set *set;
    struct MHD_Connection *connection;
    int socket;
    const pl_route *route; /* NULL if it was refused on arrival */
    pl_text wildcard;
    pl_error_writer *write_error;
    bool admitted;
    pl_tenant tenant;
    const char *origin; /* of a web page that may read the response */

    pl_buffer body;
    size_t upload_bytes, discarded_bytes;
    int64_t opened_ns;
    int64_t waiting_ns; /* since when the body has waited for room, or 0 */
    int64_t due_ns;     /* when a body or reply that has room falls behind, unless more of it moves */
    json_t *parsed;
    pl_scratch scratch;
    pl_job job;

    TAILQ_ENTRY(pl_exchange) in_woken;
    TAILQ_ENTRY(pl_exchange) in_uploads;
    LIST_ENTRY(pl_exchange) in_serving;
    LIST_ENTRY(pl_exchange) in_replies;
    atomic_bool working; /* the background thread has it, and the loop keeps its hands off */
    atomic_bool gone;    /* the client is, or the connection is to be cut */
    bool woken, received, serving, suspended, watched, released;

    unsigned status;
    const char *type, *header_name;
    char header_value[192];
    pl_buffer out;
    size_t sent_bytes, allowance_bytes;
    size_t reply_bytes;        /* that it holds in its pool */
    size_t tenant_reply_bytes; /* that its tenant holds there; kept only while it holds some itself */
    bool begun;                /* the status has been sent */
    bool ended;                /* nothing will be added to `out` */
    bool refused; /* `out` ends with an error; or, if it cannot hold one, the connection is cut */

    _Alignas(max_align_t) char state[];
};

/* Close the set after a failure too. */
bool pl_exchanges_open(pl_exchange_set *set, pl_frontend *frontend, const pl_route_table *routes,
                       pl_port_kind kind, pl_status *st);
void pl_exchanges_tend(pl_exchange_set *set);    /* run it on each turn of the loop */
void pl_exchanges_abandon(pl_exchange_set *set); /* leaves none suspended, so that the daemons can stop */
void pl_exchanges_close(pl_exchange_set *set);
/* Beyond what each connection holds. */
size_t pl_exchanges_host_bytes(const pl_frontend_config *config, pl_port_kind kind);

/* admission.c: makes an exchange from a request's head, and refuses what the head alone rules out. */
pl_exchange *pl_exchange_open(pl_exchange_set *set, struct MHD_Connection *connection, const char *method,
                              const char *path);

/* upload.c */
bool pl_upload_check_declared_size(pl_exchange *x);
bool pl_exchange_answers_at_once(const pl_exchange *x); /* without reading the body */
/* Takes a piece of the body and sets `size` to 0, or leaves it until there is room. False if the connection
 * is to be closed. */
bool pl_upload_take(pl_exchange *x, const char *piece, size_t *size);
void pl_upload_drop(pl_exchange *x);
void pl_uploads_tend(pl_exchange_set *set);
size_t pl_upload_pool_bytes(const pl_frontend_config *config);

/* replies.c */
pl_reply_pool *pl_reply_pool_of(const pl_exchange *x);
bool pl_reply_take_room(pl_exchange *x, size_t bytes); /* for one that has none; it may cut others */
void pl_reply_leave_room(pl_exchange *x);

/* Runs once the request has arrived, and again after each wait, until it has queued a response. */
enum MHD_Result pl_exchange_advance(pl_exchange *x);
void pl_exchange_close(pl_exchange *x);
void pl_exchange_suspend(pl_exchange *x);
void pl_exchange_resume(pl_exchange *x);
pl_client *pl_client_of(struct MHD_Connection *connection);
void pl_exchange_cut(pl_exchange *x); /* closes its connection, and frees its reply at once */
void pl_exchange_begin_pace(pl_exchange *x);
void pl_exchange_keep_pace(pl_exchange *x, size_t moved_bytes);
bool pl_exchanges_share_tenant(const pl_exchange *a, const pl_exchange *b);

/* response.c */
size_t pl_parse_limit_bytes(const pl_frontend_config *config);
void pl_exchange_add_headers(const pl_exchange *x, struct MHD_Response *response);
