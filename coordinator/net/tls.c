#include "coordinator/net/tls.h"

#include <string.h>

gnutls_datum_t pl_tls_datum(const pl_buffer *bytes) {
    return (gnutls_datum_t){.data = (unsigned char *)pl_buffer_text(bytes), .size = (unsigned)bytes->size};
}

gnutls_datum_t pl_tls_text_datum(const char *text) {
    return (gnutls_datum_t){.data = (unsigned char *)text, .size = (unsigned)strlen(text)};
}

/* The socket does not block, so there is never a reason to wait before a read. */
static int always_readable(gnutls_transport_ptr_t context, unsigned timeout_ms) {
    (void)context, (void)timeout_ms;
    return 1;
}

void pl_tls_set_reader(gnutls_session_t session, gnutls_pull_func pull, void *context) {
    gnutls_transport_set_ptr2(session, context, gnutls_transport_get_ptr(session));
    gnutls_transport_set_pull_function(session, pull);
    gnutls_transport_set_pull_timeout_function(session, always_readable);
}

bool pl_tls_would_block(ssize_t result) {
    return result == GNUTLS_E_AGAIN || result == GNUTLS_E_INTERRUPTED;
}

bool pl_tls_waits_to_write(gnutls_session_t session) {
    return gnutls_record_get_direction(session) == 1;
}

pl_slice pl_tls_peer_certificate(gnutls_session_t session) {
    unsigned count = 0;
    const gnutls_datum_t *chain = gnutls_certificate_get_peers(session, &count);
    return chain && count > 0 ? (pl_slice){(const char *)chain->data, chain->size} : pl_slice_of("");
}
