#include "coordinator/net/address.h"

#include <errno.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>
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

/* Returns the socket, or minus the reason why the address cannot be bound. */
static int bind_to(const struct addrinfo *address) {
    int fd =
        socket(address->ai_family, address->ai_socktype | SOCK_CLOEXEC | SOCK_NONBLOCK, address->ai_protocol);
    if (fd < 0) return -errno;
    /* Make "::" take IPv4 too, and do not let the previous run's connections in TIME_WAIT hold the port. */
    if (address->ai_family == AF_INET6) setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
        bind(fd, address->ai_addr, address->ai_addrlen) == 0)
        return fd;
    int error = errno;
    close(fd);
    return -error;
}

static bool is_foreign(int error) {
    return error == EADDRNOTAVAIL || error == EAFNOSUPPORT || error == EINVAL;
}

/* A name may have addresses that this machine lacks, as localhost has ::1 where IPv6 is off, and those are
 * skipped. The others must all be free. One of them is kept, of IPv4 if possible, since every client can
 * reach that. */
static int bind_one_of(const struct addrinfo *addresses) {
    int kept = -EADDRNOTAVAIL;
    for (const struct addrinfo *address = addresses; address; address = address->ai_next) {
        int fd = bind_to(address);
        if (fd < 0 && is_foreign(-fd)) continue;
        bool replaces = fd < 0 || kept < 0 || address->ai_family == AF_INET;
        if (!replaces || kept >= 0) close(replaces ? kept : fd);
        if (replaces) kept = fd;
        if (fd < 0) break;
    }
    return kept;
}

static struct addrinfo *look_up(const char *host, uint16_t port, pl_status *st) {
    char service[8];
    snprintf(service, sizeof service, "%u", port);
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    struct addrinfo *addresses = NULL;
    int unknown = getaddrinfo(without_brackets(host).text, service, &hints, &addresses);
    if (unknown)
        pl_fail(st, PL_INVALID, "cannot listen on \"%s\": %s; " HOST_REMEDY, host, gai_strerror(unknown));
    return unknown ? NULL : addresses;
}

static bool fail_to_listen(const char *host, uint16_t port, const char *port_flag, int error, pl_status *st) {
    if (is_foreign(error))
        return pl_fail(st, PL_INVALID, "cannot listen on %s, which is not this machine; " HOST_REMEDY, host);
    if (error == EADDRINUSE)
        return pl_fail(st, PL_IO, "port %u on %s is in use; stop what holds it, or choose another with %s",
                       port, host, port_flag);
    return pl_fail(st, PL_IO, "cannot listen on %s: %s; choose another port with %s",
                   pl_address_text(host, port).text, strerror(error), port_flag);
}

static int bind_host(const char *host, uint16_t port, const char *port_flag, pl_status *st) {
    struct addrinfo *addresses = look_up(host, port, st);
    if (!addresses) return -1;
    int fd = bind_one_of(addresses);
    freeaddrinfo(addresses);
    if (fd < 0) fail_to_listen(host, port, port_flag, -fd, st);
    return fd;
}

bool pl_address_check(const char *host, uint16_t port, const char *port_flag, pl_status *st) {
    int fd = bind_host(host, port, port_flag, st);
    if (fd >= 0) close(fd);
    return fd >= 0;
}

int pl_address_listen(const char *host, uint16_t *port, const char *port_flag, pl_status *st) {
    int fd = bind_host(host, *port, port_flag, st);
    if (fd < 0) return -1;
    struct sockaddr_in6 bound = {0}; /* an IPv4 address has its port in the same place */
    if (listen(fd, SOMAXCONN) == 0 &&
        getsockname(fd, (struct sockaddr *)&bound, &(socklen_t){sizeof bound}) == 0) {
        *port = ntohs(bound.sin6_port);
        return fd;
    }
    fail_to_listen(host, *port, port_flag, errno, st);
    close(fd);
    return -1;
}

bool pl_address_is_loopback(const char *host) {
    struct addrinfo *addresses = look_up(host, 0, &(pl_status){0});
    bool loopback = addresses != NULL;
    for (const struct addrinfo *a = addresses; a; a = a->ai_next)
        loopback &=
            a->ai_family == AF_INET
                ? ntohl(((const struct sockaddr_in *)a->ai_addr)->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET
                : IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)a->ai_addr)->sin6_addr);
    if (addresses) freeaddrinfo(addresses);
    return loopback;
}

static bool is_same_host(const struct sockaddr *a, const struct sockaddr_in6 *b) {
    if (!a || a->sa_family != b->sin6_family) return false;
    if (a->sa_family == AF_INET6)
        return IN6_ARE_ADDR_EQUAL(&((const struct sockaddr_in6 *)a)->sin6_addr, &b->sin6_addr);
    struct sockaddr_in ipv4;
    memcpy(&ipv4, b, sizeof ipv4);
    return ((const struct sockaddr_in *)a)->sin_addr.s_addr == ipv4.sin_addr.s_addr;
}

/* Connecting a UDP socket sends nothing, but gives the socket the local address of the route to `host`. */
bool pl_address_find_interface(const char *host, char name[IF_NAMESIZE]) {
    struct addrinfo *remote = look_up(host, 1, &(pl_status){0});
    if (!remote) return false;
    struct sockaddr_in6 local = {0};
    struct ifaddrs *interfaces = NULL;
    int fd = socket(remote->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    bool routed = fd >= 0 && connect(fd, remote->ai_addr, remote->ai_addrlen) == 0 &&
                  getsockname(fd, (struct sockaddr *)&local, &(socklen_t){sizeof local}) == 0 &&
                  getifaddrs(&interfaces) == 0;
    if (fd >= 0) close(fd);
    freeaddrinfo(remote);
    if (!routed) return false;
    const struct ifaddrs *found = interfaces;
    while (found && !is_same_host(found->ifa_addr, &local)) found = found->ifa_next;
    if (found) snprintf(name, IF_NAMESIZE, "%s", found->ifa_name);
    freeifaddrs(interfaces);
    return found != NULL;
}
