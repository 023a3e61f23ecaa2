#include "coordinator/api/port.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

/* A peer acknowledges at once only every second segment. Loopback's are larger than the whole send buffer, so
 * each would wait 40 ms for its acknowledgement. */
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
