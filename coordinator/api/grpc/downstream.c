#include "coordinator/api/grpc/downstream.h"

#include <errno.h>
#include <gnutls/x509.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "coordinator/net/tls.h"

/* HTTP/2 forbids CBC and RSA's key exchange. Finite-field Diffie-Hellman would let any client choose a
 * handshake that blocks the loop for a good part of a second. */
#define PRIORITIES "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1:-AES-128-CBC:-AES-256-CBC:-RSA:-DHE-RSA:-GROUP-DH-ALL"
/* GnuTLS gathers a whole handshake message before it checks the size, so its reads are limited. The limit
 * allows a full record, or a client's hello with a chain of several certificates. */
#define MAX_OVERHEAD_BYTES (20 * PL_KIB)

bool pl_downstream_tls_load(pl_downstream_tls *tls, const pl_access *access, pl_status *st) {
    if (access->certificate.size == 0) return true;
    const gnutls_datum_t certificate = pl_tls_datum(&access->certificate),
                         key = pl_tls_datum(&access->private_key),
                         authorities = pl_tls_datum(&access->authorities);
    tls->checks_clients = authorities.size > 0;
    int result = gnutls_certificate_allocate_credentials(&tls->credentials);
    if (result >= 0)
        result =
            gnutls_certificate_set_x509_key_mem(tls->credentials, &certificate, &key, GNUTLS_X509_FMT_PEM);
    if (result >= 0 && tls->checks_clients)
        result = gnutls_certificate_set_x509_trust_mem(tls->credentials, &authorities, GNUTLS_X509_FMT_PEM);
    if (result >= 0) result = gnutls_priority_init(&tls->priorities, PRIORITIES, NULL);
    return result >= 0 || pl_fail(st, PL_INVALID, "cannot set up TLS for gRPC: %s; check --ssl-certfile",
                                  gnutls_strerror(result));
}

void pl_downstream_tls_free(pl_downstream_tls *tls) {
    if (tls->priorities) gnutls_priority_deinit(tls->priorities);
    if (tls->credentials) gnutls_certificate_free_credentials(tls->credentials);
}

static ssize_t pull(void *downstream, void *bytes, size_t capacity) {
    pl_downstream *d = downstream;
    if (d->overhead_bytes >= MAX_OVERHEAD_BYTES) {
        errno = ENOBUFS;
        return -1;
    }
    ssize_t count = recv(d->socket, bytes, PL_MIN(capacity, MAX_OVERHEAD_BYTES - d->overhead_bytes), 0);
    if (count > 0) d->overhead_bytes += (size_t)count;
    return count;
}

static ssize_t push(void *downstream, const giovec_t *pieces, int count) {
    pl_downstream *d = downstream;
    d->has_written = true;
    const struct msghdr message = {.msg_iov = (struct iovec *)pieces, .msg_iovlen = (size_t)count};
    return sendmsg(d->socket, &message, MSG_NOSIGNAL);
}

static void require_certificate(gnutls_session_t session) {
    static gnutls_typed_vdata_st purpose = {.type = GNUTLS_DT_KEY_PURPOSE_OID,
                                            .data = (unsigned char *)GNUTLS_KP_TLS_WWW_CLIENT};
    gnutls_certificate_server_set_request(session, GNUTLS_CERT_REQUIRE);
    gnutls_session_set_verify_cert2(session, &purpose, 1, 0);
    /* Without the authorities' names, a handshake's size does not depend on how many there are. */
    gnutls_certificate_send_x509_rdn_sequence(session, 1);
}

bool pl_downstream_open(pl_downstream *d, int socket, const pl_downstream_tls *tls) {
    *d = (pl_downstream){.socket = socket};
    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (!tls->credentials) return true;
    gnutls_session_t session;
    if (gnutls_init(&session, GNUTLS_SERVER | GNUTLS_NONBLOCK) < 0) return false;
    d->session = session;
    gnutls_transport_set_ptr(session, d);
    gnutls_transport_set_pull_function(session, pull);
    gnutls_transport_set_vec_push_function(session, push);
    gnutls_handshake_set_timeout(session, 0); /* the proxy keeps the deadline */
    if (tls->checks_clients) require_certificate(session);
    const gnutls_datum_t http2 = pl_tls_text_datum("h2");
    return gnutls_priority_set(session, tls->priorities) >= 0 &&
           gnutls_credentials_set(session, GNUTLS_CRD_CERTIFICATE, tls->credentials) >= 0 &&
           gnutls_alpn_set_protocols(session, &http2, 1, GNUTLS_ALPN_MANDATORY) >= 0;
}

void pl_downstream_close(pl_downstream *d) {
    if (d->session) gnutls_deinit(d->session);
    close(d->socket);
}

int pl_downstream_handshake(pl_downstream *d) {
    if (!d->session) return 0;
    int result = gnutls_handshake(d->session);
    if (result == 0) {
        d->overhead_bytes = 0;
        return 0;
    }
    if (!gnutls_error_is_fatal(result)) return PL_DOWNSTREAM_BLOCKED;
    gnutls_alert_send_appropriate(d->session, result);
    bool untrusted = result == GNUTLS_E_CERTIFICATE_VERIFICATION_ERROR ||
                     result == GNUTLS_E_CERTIFICATE_REQUIRED || result == GNUTLS_E_NO_CERTIFICATE_FOUND;
    return untrusted ? PL_DOWNSTREAM_UNTRUSTED : PL_DOWNSTREAM_BROKEN;
}

bool pl_downstream_waits_to_write(const pl_downstream *d) {
    return d->session && pl_tls_waits_to_write(d->session);
}

pl_slice pl_downstream_certificate(const pl_downstream *d) {
    return d->session ? pl_tls_peer_certificate(d->session) : pl_slice_of("");
}

/* A request to renegotiate counts as a failure, as HTTP/2 requires. */
static ssize_t outcome(const pl_downstream *d, ssize_t result) {
    if (result > 0) return result;
    bool blocked =
        d->session ? pl_tls_would_block(result) : result < 0 && (errno == EAGAIN || errno == EINTR);
    return blocked ? PL_DOWNSTREAM_BLOCKED : PL_DOWNSTREAM_BROKEN;
}

ssize_t pl_downstream_read(pl_downstream *d, uint8_t bytes[PL_DOWNSTREAM_READ_BYTES]) {
    ssize_t result = d->session ? gnutls_record_recv(d->session, bytes, PL_DOWNSTREAM_READ_BYTES)
                                : recv(d->socket, bytes, PL_DOWNSTREAM_READ_BYTES, 0);
    if (result > 0) d->overhead_bytes = 0;
    return outcome(d, result);
}

ssize_t pl_downstream_write(pl_downstream *d, const uint8_t *bytes, size_t count) {
    return outcome(d, d->session ? gnutls_record_send(d->session, bytes, count)
                                 : send(d->socket, bytes, count, MSG_NOSIGNAL));
}

void pl_downstream_end_writing(pl_downstream *d) {
    if (d->session) gnutls_bye(d->session, GNUTLS_SHUT_WR);
    shutdown(d->socket, SHUT_WR);
}

void pl_downstream_discard_unsent(pl_downstream *d) {
    int unsent = 0;
    if (ioctl(d->socket, SIOCOUTQNSD, &unsent) == 0 && unsent > 0)
        setsockopt(d->socket, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1}, sizeof(struct linger));
}
