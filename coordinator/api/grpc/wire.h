/* wire.h: the bytes of one accepted socket, through TLS if the server has a certificate. Nothing blocks.
 *     if (!pl_wire_open(&wire, socket, &tls)) ...;            // close it after a failure too
 *     while (pl_wire_shake_hands(&wire) == PL_WIRE_BLOCKED) wait_for_the_socket();
 *     ssize_t count = pl_wire_read(&wire, bytes); */
#pragma once

#include <gnutls/gnutls.h>
#include <sys/types.h>

#include "common/base/size.h"
#include "coordinator/api/access.h"

/* A read takes a whole record of TLS, so that nothing waits where the socket's events would not show it. */
#define PL_WIRE_READ_BYTES (16 * PL_KIB)

/* What a server's connections share. Zeroed, it leaves them in the clear. */
typedef struct {
    gnutls_certificate_credentials_t credentials;
    gnutls_priority_t priorities;
    bool checks_clients;
} pl_tls;

bool pl_tls_load(pl_tls *tls, const pl_access *access, pl_status *st); /* free it after a failure too */
void pl_tls_free(pl_tls *tls);

/* The most that GnuTLS holds for a connection, during its handshake or after. */
#define PL_TLS_CONNECTION_BYTES (64 * PL_KIB)

typedef struct {
    int socket;
    gnutls_session_t session; /* NULL in the clear */
    bool has_written;         /* through TLS, so that a handshake is past its dearest step */
    size_t overhead_bytes;    /* that TLS has read since it last had something to show for them */
} pl_wire;

/* What an operation gives in place of a count. A client that has hung up counts as broken. */
enum { PL_WIRE_BLOCKED = -1, PL_WIRE_BROKEN = -2, PL_WIRE_UNTRUSTED = -3 };

bool pl_wire_open(pl_wire *w, int socket, const pl_tls *tls); /* takes the socket, and must not move */
void pl_wire_close(pl_wire *w);

int pl_wire_shake_hands(pl_wire *w);            /* 0 once done */
bool pl_wire_waits_to_write(const pl_wire *w);  /* why a handshake is blocked */
pl_slice pl_wire_certificate(const pl_wire *w); /* the client's, verified and in DER, or empty */

ssize_t pl_wire_read(pl_wire *w, uint8_t bytes[PL_WIRE_READ_BYTES]);
/* After PL_WIRE_BLOCKED, the next write must offer the same bytes. */
ssize_t pl_wire_write(pl_wire *w, const uint8_t *bytes, size_t count);
void pl_wire_end_writing(pl_wire *w);
/* Has the close drop whatever the client has left no room for, which the kernel would keep for minutes. */
void pl_wire_forget_unsent(pl_wire *w);
