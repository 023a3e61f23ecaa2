#include "coordinator/api/grpc/wire.h"

#include <errno.h>
#include <gnutls/x509.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

/* HTTP/2 forbids CBC and RSA's key exchange. Finite-field groups would let a stranger choose a handshake that
 * keeps the loop for a good part of a second. */
#define PRIORITIES "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1:-AES-128-CBC:-AES-256-CBC:-RSA:-DHE-RSA:-GROUP-DH-ALL"
/* GnuTLS gathers a message of the handshake before it judges its size. This has room for a full record, and
 * for a client's hello with a chain of several certificates. */
#define MOST_OVERHEAD_BYTES (20 * PL_KIB)

static gnutls_datum_t datum_of(const pl_buffer *pem) {
    return (gnutls_datum_t){.data = (unsigned char *)pem->data, .size = (unsigned)pem->size};
}

bool pl_tls_load(pl_tls *tls, const pl_access *access, pl_status *st) {
    if (access->certificate.size == 0) return true;
    const gnutls_datum_t certificate = datum_of(&access->certificate), key = datum_of(&access->private_key),
                         authorities = datum_of(&access->authorities);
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

void pl_tls_free(pl_tls *tls) {
    if (tls->priorities) gnutls_priority_deinit(tls->priorities);
    if (tls->credentials) gnutls_certificate_free_credentials(tls->credentials);
}

static ssize_t pull(void *wire, void *bytes, size_t room) {
    pl_wire *w = wire;
    if (w->overhead_bytes >= MOST_OVERHEAD_BYTES) {
        errno = ENOBUFS;
        return -1;
    }
    ssize_t count = recv(w->socket, bytes, PL_MIN(room, MOST_OVERHEAD_BYTES - w->overhead_bytes), 0);
    if (count > 0) w->overhead_bytes += (size_t)count;
    return count;
}

static ssize_t push(void *wire, const giovec_t *pieces, int count) {
    pl_wire *w = wire;
    w->has_written = true;
    const struct msghdr message = {.msg_iov = (struct iovec *)pieces, .msg_iovlen = (size_t)count};
    return sendmsg(w->socket, &message, MSG_NOSIGNAL);
}

static void require_certificate(gnutls_session_t session) {
    static gnutls_typed_vdata_st purpose = {.type = GNUTLS_DT_KEY_PURPOSE_OID,
                                            .data = (unsigned char *)GNUTLS_KP_TLS_WWW_CLIENT};
    gnutls_certificate_server_set_request(session, GNUTLS_CERT_REQUIRE);
    gnutls_session_set_verify_cert2(session, &purpose, 1, 0);
    /* Without the authorities' names, a handshake's size does not depend on how many there are. */
    gnutls_certificate_send_x509_rdn_sequence(session, 1);
}

bool pl_wire_open(pl_wire *w, int socket, const pl_tls *tls) {
    *w = (pl_wire){.socket = socket};
    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (!tls->credentials) return true;
    gnutls_session_t session;
    if (gnutls_init(&session, GNUTLS_SERVER | GNUTLS_NONBLOCK) < 0) return false;
    w->session = session;
    gnutls_transport_set_ptr(session, w);
    gnutls_transport_set_pull_function(session, pull);
    gnutls_transport_set_vec_push_function(session, push);
    gnutls_handshake_set_timeout(session, 0); /* the server keeps the deadline */
    if (tls->checks_clients) require_certificate(session);
    const gnutls_datum_t http2 = {.data = (unsigned char *)"h2", .size = 2};
    return gnutls_priority_set(session, tls->priorities) >= 0 &&
           gnutls_credentials_set(session, GNUTLS_CRD_CERTIFICATE, tls->credentials) >= 0 &&
           gnutls_alpn_set_protocols(session, &http2, 1, GNUTLS_ALPN_MANDATORY) >= 0;
}

void pl_wire_close(pl_wire *w) {
    if (w->session) gnutls_deinit(w->session);
    close(w->socket);
}

int pl_wire_shake_hands(pl_wire *w) {
    if (!w->session) return 0;
    int result = gnutls_handshake(w->session);
    if (result == 0) {
        w->overhead_bytes = 0;
        return 0;
    }
    if (!gnutls_error_is_fatal(result)) return PL_WIRE_BLOCKED;
    gnutls_alert_send_appropriate(w->session, result);
    bool untrusted = result == GNUTLS_E_CERTIFICATE_VERIFICATION_ERROR ||
                     result == GNUTLS_E_CERTIFICATE_REQUIRED || result == GNUTLS_E_NO_CERTIFICATE_FOUND;
    return untrusted ? PL_WIRE_UNTRUSTED : PL_WIRE_BROKEN;
}

bool pl_wire_waits_to_write(const pl_wire *w) {
    return w->session && gnutls_record_get_direction(w->session) == 1;
}

pl_slice pl_wire_certificate(const pl_wire *w) {
    unsigned count = 0;
    const gnutls_datum_t *chain = w->session ? gnutls_certificate_get_peers(w->session, &count) : NULL;
    return chain && count > 0 ? (pl_slice){(const char *)chain->data, chain->size} : pl_slice_of("");
}

/* A request to renegotiate counts as a failure, as HTTP/2 requires. */
static ssize_t outcome(const pl_wire *w, ssize_t result) {
    if (result > 0) return result;
    bool blocked = w->session ? result == GNUTLS_E_AGAIN || result == GNUTLS_E_INTERRUPTED
                              : result < 0 && (errno == EAGAIN || errno == EINTR);
    return blocked ? PL_WIRE_BLOCKED : PL_WIRE_BROKEN;
}

ssize_t pl_wire_read(pl_wire *w, uint8_t bytes[PL_WIRE_READ_BYTES]) {
    ssize_t result = w->session ? gnutls_record_recv(w->session, bytes, PL_WIRE_READ_BYTES)
                                : recv(w->socket, bytes, PL_WIRE_READ_BYTES, 0);
    if (result > 0) w->overhead_bytes = 0;
    return outcome(w, result);
}

ssize_t pl_wire_write(pl_wire *w, const uint8_t *bytes, size_t count) {
    return outcome(w, w->session ? gnutls_record_send(w->session, bytes, count)
                                 : send(w->socket, bytes, count, MSG_NOSIGNAL));
}

void pl_wire_end_writing(pl_wire *w) {
    if (w->session) gnutls_bye(w->session, GNUTLS_SHUT_WR);
    shutdown(w->socket, SHUT_WR);
}

void pl_wire_forget_unsent(pl_wire *w) {
    int unsent = 0;
    if (ioctl(w->socket, SIOCOUTQNSD, &unsent) == 0 && unsent > 0)
        setsockopt(w->socket, SOL_SOCKET, SO_LINGER, &(struct linger){.l_onoff = 1}, sizeof(struct linger));
}
