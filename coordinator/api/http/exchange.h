/* exchange.h: the life of an HTTP server's requests, between libmicrohttpd's callbacks and the routes.
 * Private to this folder; routes see an exchange through route.h. An exchange that waits is suspended, which
 * costs the loop nothing. libmicrohttpd then stops watching its socket, so the set watches it instead, to
 * cancel the work if the client hangs up. */
#pragma once

#include <microhttpd.h>
#include <pthread.h>
#include <sys/queue.h>

#include "coordinator/api/background.h"
#include "coordinator/api/http/route.h"

typedef struct {
    pl_site *site;
    pl_background *background;
    int hangups;  /* an epoll, readable when pl_exchanges_tend has work */
    int doorbell; /* an eventfd in it */

    pthread_mutex_t lock; /* guards `woken` alone */
    TAILQ_HEAD(, pl_exchange) woken;

    LIST_HEAD(, pl_exchange) serving; /* those whose request has arrived and was admitted */
    uint32_t serving_count;
    size_t upload_bytes, reply_bytes; /* in the two pools */
    int64_t overdue_ns;               /* when the drain was first seen to be over */
} pl_exchange_set;

struct pl_exchange {
    pl_exchange_set *set;
    struct MHD_Connection *connection;
    int socket;
    const pl_route *route; /* NULL if it was refused on arrival */
    pl_text wildcard;
    bool triton_errors, admitted;
    pl_tenant tenant;
    const char *origin; /* of a web page that may read the response */

    pl_buffer body;
    size_t upload_bytes, discarded_bytes;
    int64_t opened_ns;
    json_t *parsed;
    pl_scratch scratch;
    pl_job job;

    TAILQ_ENTRY(pl_exchange) in_woken;
    LIST_ENTRY(pl_exchange) in_serving;
    atomic_bool working; /* the background thread has it, and the loop keeps its hands off */
    atomic_bool gone;    /* the client is, or the connection is to be cut */
    bool woken, serving, suspended, watched, released;

    unsigned status;
    const char *type, *header_name;
    char header_value[192];
    pl_buffer out;
    size_t sent_bytes, allowance_bytes, reply_bytes;
    bool begun;   /* the status has been sent */
    bool ended;   /* nothing will be added to `out` */
    bool refused; /* `out` ends with an error; or, if it cannot hold one, the connection is cut */

    _Alignas(max_align_t) char state[];
};

bool pl_exchanges_open(pl_exchange_set *set, pl_site *site, pl_status *st); /* close it after a failure too */
void pl_exchanges_tend(pl_exchange_set *set);    /* run it on each turn of the loop */
void pl_exchanges_abandon(pl_exchange_set *set); /* leaves none suspended, so that the daemons can stop */
void pl_exchanges_close(pl_exchange_set *set);
size_t pl_exchanges_host_bytes(const pl_site_config *config); /* beyond what each connection holds */

/* admission.c: makes an exchange from a request's head, and refuses what the head alone rules out. */
pl_exchange *pl_exchange_open(pl_exchange_set *set, struct MHD_Connection *connection, const char *method,
                              const char *path, bool metrics_port);
bool pl_exchange_answers_at_once(const pl_exchange *x); /* without reading the body */
/* Takes a piece of the body. False if the connection is to be closed. */
bool pl_exchange_upload(pl_exchange *x, const char *piece, size_t size);
void pl_exchange_drop_body(pl_exchange *x);
size_t pl_upload_pool_bytes(const pl_site_config *config);

/* Runs once the request has arrived, and again after each wait, until it has queued a response. */
enum MHD_Result pl_exchange_advance(pl_exchange *x);
void pl_exchange_close(pl_exchange *x);

/* response.c */
size_t pl_parse_limit_bytes(const pl_site_config *config);
void pl_exchange_add_headers(const pl_exchange *x, struct MHD_Response *response);
