/* port.h: what every listening port has in common, whichever server is behind it: small socket buffers that
 * the plan can count, and counters for the probes and the metrics. Any thread may update the counters.
 *     pl_port_bound_buffers(listener);   // accepted sockets inherit the sizes
 *     frontend->ports[PL_GRPC_PORT].refusals[PL_REFUSED_TOO_SLOW]++; */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>

#include "common/base/size.h"

/* Linux doubles both sizes for its own bookkeeping, and lets a write exceed the send buffer by one
 * segment. */
#define PL_SOCKET_SEND_BYTES (16 * PL_KIB)
#define PL_SOCKET_RECEIVE_BYTES (32 * PL_KIB)
/* The most that the kernel holds for one connection: those buffers, that segment, and the socket itself. */
#define PL_SOCKET_BYTES (2 * (PL_SOCKET_SEND_BYTES + PL_SOCKET_RECEIVE_BYTES) + 36 * PL_KIB)
/* The same for a connection in the backlog, to which nothing has been written. */
#define PL_WAITING_SOCKET_BYTES (2 * PL_SOCKET_RECEIVE_BYTES + 4 * PL_KIB)

/* How many connections may wait to be accepted. Past it, a client waits a second before it tries again. */
static inline uint32_t pl_port_backlog(uint32_t max_connections) {
    return PL_MIN(PL_MAX(max_connections, 128U), 1024U);
}

/* The time that a new connection has for its handshake and the headers of its first request. */
#define PL_GREETING_SECONDS 10U

typedef enum { PL_MAIN_PORT, PL_METRICS_PORT, PL_GRPC_PORT, PL_PORT_COUNT } pl_port_kind;
const char *pl_port_name(pl_port_kind kind); /* "http", "metrics" or "grpc" */

/* Why a server turned a client away before the engine saw its request. */
typedef enum {
    PL_REFUSED_CONNECTION, /* closed, since the port had its limit of connections */
    PL_REFUSED_BUSY,       /* the limit of open calls, or the memory for messages, was in use */
    PL_REFUSED_TOO_LARGE,
    PL_REFUSED_TOO_SLOW, /* a handshake, a request or a reply passed its deadline */
    PL_REFUSED_ACCESS,   /* by its key, certificate, Host or Origin */
    PL_REFUSAL_COUNT
} pl_refusal;
const char *pl_refusal_name(pl_refusal reason);

typedef struct {
    atomic_bool dead; /* its server sets this while it cannot take connections, which fails the probes */
    _Atomic uint32_t connections; /* open now */
    _Atomic uint64_t refusals[PL_REFUSAL_COUNT];
} pl_port_state;

/* Turns off the kernel's automatic tuning, which would let each socket's buffers grow to megabytes. It sets
 * errno if it fails. */
bool pl_port_bound_buffers(int listener);

/* Gives a listener the backlog for `max_connections`, which may be lowered after the start. `backlog` keeps
 * the value that was last set. It sets errno if it fails. */
bool pl_port_fit_backlog(int listener, uint32_t max_connections, uint32_t *backlog);

/* Clients are sorted into buckets by a hash of their address, so that a flood from one address displaces only
 * its own connections. */
#define PL_SOURCE_BITS 8
#define PL_SOURCE_COUNT (1 << PL_SOURCE_BITS)
uint32_t pl_source_of(const struct sockaddr *client); /* less than PL_SOURCE_COUNT */
