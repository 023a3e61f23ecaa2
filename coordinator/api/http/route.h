/* route.h: what an HTTP route is, and what its handler may do with an exchange, which is one request and its
 * response. The transport sees to reading, writing, keys, limits and clients that hang up. To add a route,
 * write a handler and give it a row in coordinator/api/routes/http_routes.c.
 *     static void greet(pl_exchange *x) {
 *         pl_exchange_respond_json(x, json_pack("{ss}", "greeting", "hello"));
 *     }
 *     {.method = "GET", .path = "/greeting", .receive = greet},
 * An exchange's hooks run one at a time. `produce` runs only once everything written before has been sent, so
 * a client that stops reading stops only its own exchange. The hooks run on the port's event loop and must
 * not block. The exception is `receive`, which runs on a background thread if the route is `slow` or the
 * request is large. */
#pragma once

#include "coordinator/api/frontend.h"
#include "coordinator/api/scratch.h"

#define PL_JSON_TYPE "application/json"
#define PL_EVENTS_TYPE "text/event-stream; charset=utf-8"

typedef struct pl_exchange pl_exchange;

typedef enum { PL_MORE_NOW, PL_MORE_LATER, PL_NO_MORE } pl_produce_state;

typedef struct {
    const char *method; /* GET also takes HEAD */
    const char *path;   /* one * stands for any text, slashes included */
    size_t state_bytes; /* for pl_exchange_state */
    bool keyless;       /* needs no key or certificate */
    bool asks_for_key;  /* runs without a key too, so that it can ask for one; see pl_exchange_admitted */
    bool probe;         /* is answered on both ports, during a drain, and at the limit of open calls */
    bool slow;          /* `receive` always runs on the background thread */

    /* Runs once the whole request has arrived. */
    void (*receive)(pl_exchange *x);
    /* Optional; writes the next piece. After PL_MORE_LATER it runs again once pl_exchange_wake is called. */
    pl_produce_state (*produce)(pl_exchange *x);
    /* Optional; ends a stream of events that has begun, in place of one event that holds an error's body. It
     * returns false if it is in the midst of an event, and then the connection is closed. */
    bool (*fail_events)(pl_exchange *x, unsigned status, const char *message);
    /* Optional; runs once, however the exchange ends, even if `receive` never ran. */
    void (*release)(pl_exchange *x);
} pl_route;

/* Appends the JSON body of an error, in the shape that one protocol's clients expect. */
typedef void pl_error_writer(pl_buffer *out, unsigned status, const char *message);

/* The format goes by the path and not by the route, since a request that matches no route needs one too. */
typedef struct {
    const char *path_prefix;
    pl_error_writer *write;
    const char *why_absent; /* optional: the reason and the remedy for a path here that has no route */
} pl_error_format;

/* All that one server serves. It must outlive the server. In both lists the first row that matches wins. */
typedef struct {
    const pl_route *routes;
    size_t route_count;
    const pl_error_format *error_formats; /* the last one takes every path that is left */
    size_t error_format_count;
    const char *main_paths; /* suggested to a client that asks for an unknown path */
} pl_route_table;

typedef struct {
    const pl_route *route;      /* NULL unless both the path and the method match */
    const char *allowed_method; /* NULL unless the path matches */
    pl_slice wildcard;          /* the part of the path that * matched */
    pl_error_writer *write_error;
    const char *why_absent;
} pl_route_match;

/* A slash at the end of `path` is ignored if no route matches with it. */
pl_route_match pl_route_find(const pl_route_table *table, const char *method, const char *path);

pl_frontend *pl_exchange_frontend(const pl_exchange *x);
void *pl_exchange_state(pl_exchange *x); /* zeroed at first */
bool pl_exchange_admitted(const pl_exchange *x);
pl_tenant pl_exchange_tenant(const pl_exchange *x);
const char *pl_exchange_header(const pl_exchange *x, const char *name); /* NULL if there is none */
pl_slice pl_exchange_wildcard(const pl_exchange *x);

/* These three last until `receive` returns. */
pl_slice pl_exchange_body(const pl_exchange *x);
json_t *pl_exchange_parse(pl_exchange *x,
                          pl_slice text); /* an object; NULL once it has refused the request */
pl_scratch *pl_exchange_scratch(pl_exchange *x);

/* Returns the buffer to append to. Nothing is sent before its first byte, so until then a refusal can still
 * have its own status. `type` is not copied. */
pl_buffer *pl_exchange_respond(pl_exchange *x, unsigned status, const char *type);
void pl_exchange_respond_json(pl_exchange *x, json_t *tree); /* takes the reference */
/* An exchange has one such header at most. The value is copied. */
void pl_exchange_add_header(pl_exchange *x, const char *name, const char *value);
/* Lets each piece of the response exceed a small message by `bytes` without drawing on the pool for large
 * replies. The caller must have charged the engine's queue for that much. */
void pl_exchange_set_allowance(pl_exchange *x, size_t bytes);

/* These end the exchange with an error in its path's format, and return false. The first cause survives. */
bool pl_exchange_refuse(pl_exchange *x, unsigned status, const char *format, ...) PL_PRINTF(3, 4);
bool pl_exchange_fail(pl_exchange *x, const pl_status *cause);
/* The served name that equals `name`, or NULL once it has refused the request as not found. */
const char *pl_exchange_find_model(pl_exchange *x, pl_slice name);

/* A pl_wake. Any thread may call it, until `release` returns. */
void pl_exchange_wake(void *exchange);
