/* downstream.h: reads and writes the socket of one of the proxy's clients, through TLS if the server has a
 * certificate. Nothing blocks.
 *     if (!pl_downstream_open(&downstream, socket, &tls)) ...;   // close it after a failure too
 *     while (pl_downstream_handshake(&downstream) == PL_DOWNSTREAM_BLOCKED) wait_for_the_socket();
 *     ssize_t count = pl_downstream_read(&downstream, bytes); */
#pragma once

#include <gnutls/gnutls.h>
#include <sys/types.h>

#include "common/base/size.h"
#include "coordinator/api/access.h"

/* A read has space for a whole TLS record. Otherwise bytes could stay inside GnuTLS, where epoll cannot see
 * them. */
#define PL_DOWNSTREAM_READ_BYTES (16 * PL_KIB)

/* The TLS settings that a server's connections share. If it is zeroed, they use no TLS. */
typedef struct {
    gnutls_certificate_credentials_t credentials;
    gnutls_priority_t priorities;
    bool checks_clients;
} pl_downstream_tls;

/* Free it after a failure too. */
bool pl_downstream_tls_load(pl_downstream_tls *tls, const pl_access *access, pl_status *st);
void pl_downstream_tls_free(pl_downstream_tls *tls);

/* The most that GnuTLS holds for a connection, during its handshake or after. */
#define PL_TLS_CONNECTION_BYTES (64 * PL_KIB)

typedef struct {
    int socket;
    gnutls_session_t session; /* NULL without TLS */
    bool has_written;         /* TLS has sent something, so the handshake's expensive step is done */
    size_t overhead_bytes;    /* read since TLS last gave any plaintext, or finished its handshake */
} pl_downstream;

/* What an operation may return in place of a count. A client that has hung up counts as broken. */
enum { PL_DOWNSTREAM_BLOCKED = -1, PL_DOWNSTREAM_BROKEN = -2, PL_DOWNSTREAM_UNTRUSTED = -3 };

/* Takes the socket. From then on `d` must not move. */
bool pl_downstream_open(pl_downstream *d, int socket, const pl_downstream_tls *tls);
void pl_downstream_close(pl_downstream *d);

int pl_downstream_handshake(pl_downstream *d);              /* 0 once done */
bool pl_downstream_waits_to_write(const pl_downstream *d);  /* or else a blocked handshake waits to read */
pl_slice pl_downstream_certificate(const pl_downstream *d); /* the client's, verified and in DER, or empty */

ssize_t pl_downstream_read(pl_downstream *d, uint8_t bytes[PL_DOWNSTREAM_READ_BYTES]);
/* After PL_DOWNSTREAM_BLOCKED, the next write must offer the same bytes. */
ssize_t pl_downstream_write(pl_downstream *d, const uint8_t *bytes, size_t count);
void pl_downstream_end_writing(pl_downstream *d);
/* Makes the close discard any bytes that the client has not made space for. The kernel would otherwise keep
 * them for minutes. */
void pl_downstream_discard_unsent(pl_downstream *d);
