#include "coordinator/api/port.h"

#include <sys/socket.h>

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

bool pl_port_bound_buffers(int socket) {
    return setsockopt(socket, SOL_SOCKET, SO_SNDBUF, &(int){PL_SOCKET_SEND_BYTES}, sizeof(int)) == 0 &&
           setsockopt(socket, SOL_SOCKET, SO_RCVBUF, &(int){PL_SOCKET_RECEIVE_BYTES}, sizeof(int)) == 0;
}
