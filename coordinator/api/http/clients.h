/* clients.h: the connections of one HTTP port: how many there may be, for how long, and which gives way to a
 * new one. Only the port's loop calls it.
 *
 * A port that is full keeps accepting, or probes and callers would hang behind idle connections. It closes
 * one that serves no call instead. Strangers, who have shown no key, go first, starting with the address that
 * has the most of them, so a flood displaces only itself. Calls never take all the room, so a probe or a new
 * caller always gets in. */
#pragma once

#include <sys/queue.h>
#include <sys/socket.h>

#include "coordinator/api/frontend.h"

#define PL_SOURCE_BITS 8
/* More than a handshake with its certificates and a request's head take together. */
#define PL_MOST_UNUSED_BYTES (48 * PL_KIB)

typedef struct pl_client pl_client;
typedef struct pl_handshake pl_handshake;

/* Connections that may be closed to make room, the longest silent first. */
typedef struct {
    TAILQ_HEAD(, pl_client) members;
    uint32_t count;
} pl_client_line;

typedef struct {
    pl_frontend *frontend;
    pl_port_kind kind;
    int listener;
    uint32_t backlog;
    int64_t failing_ns; /* since when accepting has failed; 0 while it works */

    LIST_HEAD(, pl_client) all;
    uint32_t count, cut_count; /* a socket that was cut stays open until the next turn */
    pl_client_line known;
    pl_client_line strangers[1 << PL_SOURCE_BITS]; /* by a hash of their address */
    uint32_t stranger_count;
} pl_client_set;

typedef enum {
    PL_CLIENT_RESTS, /* between requests, so that its deadline refuses nothing */
    PL_CLIENT_OWES,  /* the rest of a request, or the reading of a short answer */
    PL_CLIENT_CALLS, /* its call is being served, and it keeps its place */
} pl_client_state;

/* A `port` of 0 becomes the one that was taken. Close the set after a failure too. */
bool pl_clients_listen(pl_client_set *set, pl_frontend *frontend, pl_port_kind kind, uint16_t *port,
                       pl_status *st);
void pl_clients_close(pl_client_set *set); /* once each client has been released */

/* How many of a port's connections may be serving calls. */
uint32_t pl_clients_call_room(uint32_t max_connections);

/* Whether the loop should wait on the listener. One that is failing is tried on each tick instead. */
bool pl_clients_may_accept(const pl_client_set *set);
/* Hands each new socket to `adopt`, which owns it, and calls pl_client_open before the next turn's accept. */
typedef void pl_adopt(void *context, int socket, const struct sockaddr *peer, socklen_t peer_size);
void pl_clients_accept(pl_client_set *set, pl_adopt *adopt, void *context);
void pl_clients_tick(pl_client_set *set); /* enforces the deadlines */

/* NULL if memory runs out, and the socket is then shut. The others accept NULL. */
pl_client *pl_client_open(pl_client_set *set, int socket, const struct sockaddr *peer);
void pl_client_update(pl_client *c, pl_client_state state, bool showed_key, int64_t deadline_ns);
/* As recv, but it cuts a client that has sent PL_MOST_UNUSED_BYTES since its last update. Not for NULL. */
ssize_t pl_client_receive(pl_client *c, void *to, size_t room);
uint32_t pl_client_crowd(const pl_client *c);     /* how many strangers have its address; likewise */
void pl_client_renew(pl_client *c);               /* makes it the last of them to give way; likewise */
pl_handshake **pl_client_handshake(pl_client *c); /* where handshakes.c keeps its own; likewise */
void pl_client_cut(pl_client *c, pl_refusal reason);
void pl_client_release(pl_client *c); /* just before its owner closes the socket */
