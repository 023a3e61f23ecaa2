#include "coordinator/net/connection.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "coordinator/net/tls.h"

/* The protocol's name in ALPN, by which a joiner tells this port from a server's other ports. */
#define PROTOCOL "plimsoll-hosts"
/* All that an end may send before its proof has been accepted. A listener's includes its certificates. */
#define JOINERS_HANDSHAKE_BYTES (16 * PL_KIB)
#define LISTENERS_HANDSHAKE_BYTES (256 * PL_KIB)
#define SOCKET_FLAGS (SOCK_CLOEXEC | SOCK_NONBLOCK)

static void note_peer(pl_connection *c, const struct sockaddr *address, socklen_t size) {
    static const char mapped[] = "::ffff:"; /* how IPv4 looks on a socket that takes both kinds */
    char text[sizeof c->peer] = "";
    getnameinfo(address, size, text, sizeof text, NULL, 0, NI_NUMERICHOST);
    bool is_mapped = strncmp(text, mapped, strlen(mapped)) == 0 && strchr(text, '.');
    snprintf(c->peer, sizeof c->peer, "%s", text + (is_mapped ? strlen(mapped) : 0));
}

/* Reads are limited until the other end is authenticated; tls.h says why. */
static ssize_t pull(gnutls_transport_ptr_t connection, void *to, size_t capacity) {
    pl_connection *c = connection;
    if (c->allowance_bytes == 0) {
        errno = EMSGSIZE;
        return -1;
    }
    ssize_t count = recv(c->fd, to, PL_MIN(capacity, c->allowance_bytes), 0);
    if (count > 0 && c->allowance_bytes != SIZE_MAX) c->allowance_bytes -= (size_t)count;
    return count;
}

static bool start_session(pl_connection *c, const pl_credentials *credentials, unsigned role, pl_status *st) {
    setsockopt(c->fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    const gnutls_datum_t protocol = pl_tls_text_datum(PROTOCOL);
    if (gnutls_init(&c->session, role | GNUTLS_NONBLOCK | GNUTLS_NO_SIGNAL | GNUTLS_NO_TICKETS) != 0)
        c->session = NULL;
    if (!c->session || gnutls_priority_set(c->session, credentials->priorities) != 0 ||
        gnutls_credentials_set(c->session, GNUTLS_CRD_CERTIFICATE, credentials->certificates) != 0 ||
        gnutls_alpn_set_protocols(c->session, &protocol, 1, 0) != 0) {
        pl_connection_close(c);
        return pl_fail_memory(st);
    }
    c->allowance_bytes = role == GNUTLS_SERVER ? JOINERS_HANDSHAKE_BYTES : LISTENERS_HANDSHAKE_BYTES;
    gnutls_transport_set_int(c->session, c->fd);
    pl_tls_set_reader(c->session, pull, c);
    gnutls_handshake_set_timeout(c->session, 0); /* the link keeps the deadline */
    return true;
}

bool pl_connection_dial(pl_connection *c, const pl_credentials *credentials, const char *host,
                        const struct addrinfo *address, pl_status *st) {
    note_peer(c, address->ai_addr, address->ai_addrlen);
    c->fd = socket(address->ai_family, SOCK_STREAM | SOCKET_FLAGS, 0);
    if (c->fd < 0 || (connect(c->fd, address->ai_addr, address->ai_addrlen) != 0 && errno != EINPROGRESS)) {
        pl_fail(st, PL_UNAVAILABLE, "%s", strerror(errno));
        pl_connection_close(c);
        return false;
    }
    if (!start_session(c, credentials, GNUTLS_CLIENT, st)) return false;
    c->writes_next = true; /* the socket becomes writable once it has connected */
    if (credentials->checks_certificate) gnutls_session_set_verify_cert(c->session, host, 0);
    return true;
}

bool pl_connection_accept(pl_connection *c, const pl_credentials *credentials, int listener, pl_status *st) {
    struct sockaddr_storage address;
    socklen_t size = sizeof address;
    c->fd = accept4(listener, (struct sockaddr *)&address, &size, SOCKET_FLAGS);
    if (c->fd < 0)
        return errno != EAGAIN && errno != ECONNABORTED &&
               pl_fail(st, PL_IO, "cannot take a host's connection: %s", strerror(errno));
    note_peer(c, (struct sockaddr *)&address, size);
    return start_session(c, credentials, GNUTLS_SERVER, st);
}

void pl_connection_close(pl_connection *c) {
    if (c->session) gnutls_deinit(c->session);
    if (c->fd >= 0) close(c->fd);
    c->session = NULL;
    c->fd = -1;
}

static pl_io_result fail_with(ssize_t result, int system_error, pl_status *why) {
    bool closed = result == 0 || result == GNUTLS_E_PREMATURE_TERMINATION;
    if (result == GNUTLS_E_PULL_ERROR || result == GNUTLS_E_PUSH_ERROR) {
        closed = system_error == ECONNRESET || system_error == EPIPE;
        if (!closed) pl_fail(why, PL_UNAVAILABLE, "%s", strerror(system_error));
    } else if (result == GNUTLS_E_DECRYPTION_FAILED) {
        pl_fail(why, PL_UNAVAILABLE, "what it sent was changed on the way");
    } else if (!closed) {
        pl_fail(why, PL_UNAVAILABLE, "TLS failed: %s", gnutls_strerror((int)result));
    }
    if (closed) pl_fail(why, PL_UNAVAILABLE, "its connection closed");
    return PL_BROKEN;
}

static bool is_another_protocol(pl_connection *c, int result) {
    if (result == GNUTLS_E_FATAL_ALERT_RECEIVED)
        return gnutls_alert_get(c->session) == GNUTLS_A_NO_APPLICATION_PROTOCOL;
    if (result == 0) return gnutls_alpn_get_selected_protocol(c->session, &(gnutls_datum_t){0}) != 0;
    return result == GNUTLS_E_UNEXPECTED_PACKET || result == GNUTLS_E_UNSUPPORTED_VERSION_PACKET ||
           result == GNUTLS_E_UNEXPECTED_PACKET_LENGTH || result == GNUTLS_E_RECORD_OVERFLOW;
}

pl_io_result pl_connection_secure(pl_connection *c, pl_status *why) {
    int result = gnutls_handshake(c->session), system_error = errno;
    c->writes_next = pl_tls_waits_to_write(c->session);
    if (pl_tls_would_block(result)) return PL_WOULD_BLOCK;
    if (is_another_protocol(c, result)) {
        pl_fail(why, PL_INVALID,
                "that port is not for hosts of this version; give the node's --master-port, and install one "
                "build on every host");
    } else if (result == GNUTLS_E_CERTIFICATE_VERIFICATION_ERROR) {
        pl_fail(why, PL_UNAVAILABLE,
                "its certificate has expired, is for another name, or is not signed by --join-ca-certs");
    } else {
        return result == 0 ? PL_DONE : fail_with(result, system_error, why);
    }
    return PL_BROKEN;
}

pl_io_result pl_connection_send(pl_connection *c, const void *data, size_t bytes, size_t *done) {
    while (*done < bytes) {
        ssize_t count = gnutls_record_send(c->session, (const char *)data + *done, bytes - *done);
        if (count < 0) return pl_tls_would_block(count) ? PL_WOULD_BLOCK : PL_BROKEN;
        *done += (size_t)count;
    }
    return PL_DONE;
}

pl_io_result pl_connection_receive(pl_connection *c, void *data, size_t bytes, size_t *done, pl_status *why) {
    while (*done < bytes) {
        ssize_t count = gnutls_record_recv(c->session, (char *)data + *done, bytes - *done);
        if (count <= 0) return pl_tls_would_block(count) ? PL_WOULD_BLOCK : fail_with(count, errno, why);
        *done += (size_t)count;
    }
    return PL_DONE;
}
