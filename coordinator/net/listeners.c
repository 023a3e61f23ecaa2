#include "coordinator/net/listeners.h"

#include <limits.h>
#include <netdb.h>
#include <netinet/in.h>
#include <string.h>
#include <strings.h>
#include <sys/socket.h>
#include <unistd.h>

#include "common/base/log.h"
#include "coordinator/net/address.h"

#define PORT_FLAG "--master-port"

static bool add(pl_listeners *l, const char *address, uint16_t *port, pl_status *st) {
    int fd = pl_address_listen(address, port, PORT_FLAG, st);
    if (fd < 0) return false;
    /* Accepted connections inherit these sizes. */
    setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){PL_LISTENERS_SEND_BYTES}, sizeof(int));
    setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &(int){PL_LISTENERS_RECEIVE_BYTES}, sizeof(int));
    listen(fd, PL_LISTENERS_BACKLOG);
    l->fds[l->count++] = fd;
    pl_log(PL_INFO, "hosts may join at %s", pl_address_text(address, *port).text);
    return true;
}

static bool is_local(const char *address) {
    return pl_address_check(address, 0, PORT_FLAG, &(pl_status){0});
}

/* Debian, for one, lists the machine's own name under 127.0.1.1, while other hosts know that name by a real
 * address. */
static bool is_own_name_on_loopback(const char *host) {
    char own[HOST_NAME_MAX + 1] = "";
    gethostname(own, sizeof own - 1);
    size_t length = strcspn(own, ".");
    own[length] = '\0';
    return strcasecmp(own, "localhost") != 0 && strcspn(host, ".") == length &&
           strncasecmp(host, own, length) == 0 && pl_address_is_loopback(host);
}

static bool is_repeated(const struct addrinfo *first, const struct addrinfo *a) {
    while (first->ai_addrlen != a->ai_addrlen || memcmp(first->ai_addr, a->ai_addr, a->ai_addrlen) != 0)
        first = first->ai_next;
    return first != a;
}

static bool add_each_address_of(pl_listeners *l, const char *host, uint16_t *port, pl_status *st) {
    struct addrinfo *addresses = NULL;
    if (getaddrinfo(host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &addresses) != 0) return true;
    bool ok = true;
    for (const struct addrinfo *a = addresses; ok && a && l->count < PL_MAX_LISTENERS; a = a->ai_next) {
        char address[INET6_ADDRSTRLEN + IF_NAMESIZE];
        if (getnameinfo(a->ai_addr, a->ai_addrlen, address, sizeof address, NULL, 0, NI_NUMERICHOST) == 0 &&
            !is_repeated(addresses, a) && is_local(address))
            ok = add(l, address, port, st);
    }
    freeaddrinfo(addresses);
    return ok;
}

bool pl_listeners_open(pl_listeners *l, const char *host, uint16_t *port, pl_status *st) {
    bool is_named = host && *host;
    if (is_named && !is_own_name_on_loopback(host) && !add_each_address_of(l, host, port, st)) return false;
    if (l->count > 0) return true;
    if (is_named)
        pl_log(
            PL_INFO,
            "%s stands for no address here that other hosts could reach, so every address is open to them; "
            "give this host one of its own as --master-addr to open only that",
            host);
    return add(l, is_local("::") ? "::" : "0.0.0.0", port, st);
}

void pl_listeners_close(pl_listeners *l) {
    while (l->count > 0) close(l->fds[--l->count]);
}
