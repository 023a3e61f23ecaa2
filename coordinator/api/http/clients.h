/* clients.h: the connections of one HTTP port: how many there may be, how long each may stay, and which is
 * evicted for a new one. Only the port's event loop calls it.
 *
 * A port that is full keeps accepting, since otherwise probes and callers would hang behind idle connections.
 * It evicts a connection that is serving no call instead. Anonymous clients, which have not yet shown a key,
 * are evicted first, starting with the address that has the most of them, so a flood displaces only itself.
 * Calls may never take all of the connections, so a probe or a new caller always gets in. */
#pragma once

#include <sys/queue.h>
#include <sys/socket.h>

#include "coordinator/api/frontend.h"

/* The most that a TLS client may send without advancing its request. It is more than a handshake with its
 * certificates and a request's headers take together. */
#define PL_MAX_UNCONSUMED_BYTES (48 * PL_KIB)

typedef struct pl_client pl_client;
typedef struct pl_handshake pl_handshake;

/* Connections that may be evicted, the least recently active first. */
typedef struct {
    TAILQ_HEAD(, pl_client) members;
    uint32_t count;
} pl_eviction_queue;

typedef struct {
    pl_frontend *frontend;
    pl_port_kind kind;
    int listener;
    uint32_t backlog;
    int64_t failing_since_ns; /* when accept began to fail, or 0 while it works */

    LIST_HEAD(, pl_client) all;
    uint32_t count;
    uint32_t aborted_count; /* of those; an aborted socket stays open until the loop's next iteration */
    pl_eviction_queue authenticated;
    pl_eviction_queue anonymous[PL_SOURCE_COUNT]; /* by pl_source_of */
    uint32_t anonymous_count;
} pl_client_set;

typedef enum {
    PL_CLIENT_IDLE,    /* It is between requests, so reaching its deadline is not counted as a refusal. */
    PL_CLIENT_PENDING, /* It has yet to send the rest of a request, or to read a short response. */
    PL_CLIENT_IN_CALL, /* Its call is being served, so it cannot be evicted. */
} pl_client_state;

/* A `port` of 0 becomes the one that was taken. Close the set after a failure too. */
bool pl_clients_listen(pl_client_set *set, pl_frontend *frontend, pl_port_kind kind, uint16_t *port,
                       pl_status *st);
void pl_clients_close(pl_client_set *set); /* once each client has been released */

/* How many of a port's connections may be serving calls at once. */
uint32_t pl_clients_call_limit(uint32_t max_connections);

/* Whether the loop should wait on the listener. A listener that is failing is tried on each tick instead. */
bool pl_clients_may_accept(const pl_client_set *set);
/* Hands each new socket to `adopt`, which then owns it. The owner must call pl_client_open for the socket
 * before pl_clients_accept is called again. */
typedef void pl_adopt(void *context, int socket, const struct sockaddr *peer, socklen_t peer_size);
void pl_clients_accept(pl_client_set *set, pl_adopt *adopt, void *context);
void pl_clients_check_deadlines(pl_client_set *set);

/* If memory runs out, it shuts the socket down and returns NULL. The next three accept that NULL. */
pl_client *pl_client_open(pl_client_set *set, int socket, const struct sockaddr *peer);
void pl_client_update(pl_client *c, pl_client_state state, bool showed_key, int64_t deadline_ns);
void pl_client_abort(pl_client *c, pl_refusal reason); /* shuts its socket down, and counts the refusal */
void pl_client_release(pl_client *c);                  /* just before its owner closes the socket */

/* For handshakes.c */

/* As recv, but it aborts a client that has sent PL_MAX_UNCONSUMED_BYTES since its last update. */
ssize_t pl_client_receive(pl_client *c, void *to, size_t capacity);
uint32_t pl_client_source_load(const pl_client *c); /* how many anonymous clients share its address */
void pl_client_touch(pl_client *c);                 /* moves it to the back of its eviction queue */
pl_handshake **pl_client_handshake(pl_client *c);   /* the place that keeps its handshake's state */
