#include "coordinator/api/address.h"

#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define HOST_REMEDY "give --host an address of this machine, such as 127.0.0.1, or 0.0.0.0 for all"

pl_address_string pl_address_text(const char *host, uint16_t port) {
    pl_address_string address;
    bool bare_ipv6 = strchr(host, ':') && host[0] != '[';
    snprintf(address.text, sizeof address.text, bare_ipv6 ? "[%.255s]:%u" : "%.255s:%u", host, port);
    return address;
}

static pl_address_string without_brackets(const char *host) {
    size_t length = strlen(host);
    bool bracketed = length > 2 && host[0] == '[' && host[length - 1] == ']';
    pl_address_string bare;
    snprintf(bare.text, sizeof bare.text, "%.*s", (int)(bracketed ? length - 2 : length), host + bracketed);
    return bare;
}

/* Returns 0, or why the address cannot be bound. */
static int try_bind(const struct addrinfo *address) {
    int fd = socket(address->ai_family, address->ai_socktype | SOCK_CLOEXEC, address->ai_protocol);
    if (fd < 0) return errno;
    int on = 1; /* as the servers do, so that the last run's closed connections do not hold the port */
    bool bound = setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) == 0 &&
                 bind(fd, address->ai_addr, address->ai_addrlen) == 0;
    int error = bound ? 0 : errno;
    close(fd);
    return error;
}

static bool is_foreign(int error) {
    return error == EADDRNOTAVAIL || error == EAFNOSUPPORT || error == EINVAL;
}

/* A name may have addresses that this machine lacks, as localhost has ::1 where IPv6 is off. */
static int try_bind_all(const struct addrinfo *addresses) {
    int outcome = EADDRNOTAVAIL;
    for (const struct addrinfo *address = addresses; address; address = address->ai_next) {
        int error = try_bind(address);
        if (error != 0 && !is_foreign(error)) return error;
        if (error == 0) outcome = 0;
    }
    return outcome;
}

bool pl_address_check(const char *host, uint16_t port, const char *port_flag, pl_status *st) {
    char service[8];
    snprintf(service, sizeof service, "%u", port);
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *addresses = NULL;
    int unknown = getaddrinfo(without_brackets(host).text, service, &hints, &addresses);
    if (unknown)
        return pl_fail(st, PL_INVALID, "cannot listen on \"%s\": %s; " HOST_REMEDY, host,
                       gai_strerror(unknown));
    int error = try_bind_all(addresses);
    freeaddrinfo(addresses);

    if (error == 0) return true;
    if (is_foreign(error))
        return pl_fail(st, PL_INVALID, "cannot listen on %s, which is not this machine; " HOST_REMEDY, host);
    if (error == EADDRINUSE)
        return pl_fail(st, PL_IO, "port %u on %s is in use; stop what holds it, or choose another with %s",
                       port, host, port_flag);
    return pl_fail(st, PL_IO, "cannot listen on %s: %s; choose another port with %s",
                   pl_address_text(host, port).text, strerror(error), port_flag);
}
