/* tls.h: what the HTTP server, the gRPC server and the links between hosts share in using GnuTLS. */
#pragma once

#include <gnutls/gnutls.h>
#include <sys/types.h>

#include "common/base/slice.h"

/* These two borrow their argument. */
gnutls_datum_t pl_tls_datum(const pl_buffer *bytes);
gnutls_datum_t pl_tls_text_datum(const char *text);

/* Has a session on a non-blocking socket read through `pull`, which is given `context`. Writes are unchanged.
 * GnuTLS gathers a whole handshake message, which may have 16 MiB, before it checks the size. So the only way
 * to bound a session's memory is to limit what it may read. */
void pl_tls_set_reader(gnutls_session_t session, gnutls_pull_func pull, void *context);

/* Whether an operation that returned `result` is to be tried again once the socket is ready. */
bool pl_tls_would_block(ssize_t result);
/* Whether the operation that last blocked waits to write. Otherwise it waits to read. */
bool pl_tls_waits_to_write(gnutls_session_t session);

/* The other end's own certificate in DER, or an empty slice. It lasts as long as the session. This does not
 * verify it. */
pl_slice pl_tls_peer_certificate(gnutls_session_t session);
