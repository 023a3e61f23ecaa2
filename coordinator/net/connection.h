/* connection.h: a TCP connection between two hosts, and the TLS session over it. Nothing here blocks. The
 * session points to its pl_connection, which therefore must not move. */
#pragma once

#include <netdb.h>

#include "coordinator/net/credentials.h"

typedef struct {
    int fd; /* -1 if it is closed */
    gnutls_session_t session;
    char peer[64];          /* the other end's numeric address */
    bool writes_next;       /* the handshake waits to write, and not to read */
    size_t allowance_bytes; /* what the other end may still send, or SIZE_MAX once it is authenticated */
} pl_connection;

typedef enum { PL_DONE, PL_WOULD_BLOCK, PL_BROKEN } pl_io_result;

/* Both leave `c` closed if they fail. The second is false, with no status, if no connection is waiting. */
bool pl_connection_dial(pl_connection *c, const pl_credentials *credentials, const char *host,
                        const struct addrinfo *address, pl_status *st);
bool pl_connection_accept(pl_connection *c, const pl_credentials *credentials, int listener, pl_status *st);
void pl_connection_close(pl_connection *c);

/* Advances the TLS handshake. A failure is PL_INVALID if the other end speaks another protocol, which a retry
 * would not change. */
pl_io_result pl_connection_secure(pl_connection *c, pl_status *why);

/* These two continue from `*done` until it reaches `bytes`. */
pl_io_result pl_connection_send(pl_connection *c, const void *data, size_t bytes, size_t *done);
pl_io_result pl_connection_receive(pl_connection *c, void *data, size_t bytes, size_t *done, pl_status *why);
