#include "coordinator/api/port.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>

/* TCP acknowledges at once only every second segment. On loopback one segment would be larger than the whole
 * send buffer, so each would wait 40 ms for a delayed acknowledgement. */
#define SEGMENT_BYTES (PL_SOCKET_SEND_BYTES / 2)

const char *pl_port_name(pl_port_kind kind) {
    static const char *const names[PL_PORT_COUNT] = {
        [PL_MAIN_PORT] = "http", [PL_METRICS_PORT] = "metrics", [PL_GRPC_PORT] = "grpc"};
    return names[kind];
}

const char *pl_refusal_name(pl_refusal reason) {
    static const char *const names[PL_REFUSAL_COUNT] = {[PL_REFUSED_CONNECTION] = "connections",
                                                        [PL_REFUSED_BUSY] = "busy",
                                                        [PL_REFUSED_TOO_LARGE] = "too_large",
                                                        [PL_REFUSED_TOO_SLOW] = "too_slow",
                                                        [PL_REFUSED_ACCESS] = "access"};
    return names[reason];
}

bool pl_port_bound_buffers(int listener) {
    return setsockopt(listener, IPPROTO_TCP, TCP_MAXSEG, &(int){SEGMENT_BYTES}, sizeof(int)) == 0 &&
           setsockopt(listener, SOL_SOCKET, SO_SNDBUF, &(int){PL_SOCKET_SEND_BYTES}, sizeof(int)) == 0 &&
           setsockopt(listener, SOL_SOCKET, SO_RCVBUF, &(int){PL_SOCKET_RECEIVE_BYTES}, sizeof(int)) == 0;
}

bool pl_port_fit_backlog(int listener, uint32_t max_connections, uint32_t *backlog) {
    uint32_t wanted = pl_port_backlog(max_connections);
    if (wanted != *backlog && listen(listener, (int)wanted) != 0) return false;
    *backlog = wanted;
    return true;
}

/* One machine may have a whole /64 network of IPv6, so the low 64 bits of such an address do not count. */
uint32_t pl_source_of(const struct sockaddr *client) {
    uint64_t address = 0;
    if (client->sa_family == AF_INET) {
        address = ((const struct sockaddr_in *)client)->sin_addr.s_addr;
    } else {
        const struct in6_addr *ipv6 = &((const struct sockaddr_in6 *)client)->sin6_addr;
        memcpy(&address, ipv6, sizeof address);
        if (IN6_IS_ADDR_V4MAPPED(ipv6)) address = ipv6->s6_addr32[3];
    }
    return (uint32_t)(address * 0x9E3779B97F4A7C15U >> (64 - PL_SOURCE_BITS)); /* Fibonacci hashing */
}
