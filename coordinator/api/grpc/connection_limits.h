/* connection_limits.h: decides which connections the proxy keeps, and for how long. A new client is always
 * accepted, since it may be a probe or have a key, and at the limit another connection is evicted for it.
 * A connection with open work is never evicted. An anonymous one, which has not yet shown a key, goes first.
 * If those number no more than the reserved connections, the authenticated one that has been idle longest
 * goes instead. */
#pragma once

#include <sys/socket.h>

#include "coordinator/api/grpc/tunnel.h"

/* How many of the port's connections are kept for new clients and probes, and how many may have other calls.
 * Any thread may ask. */
uint32_t pl_reserved_connections(const pl_frontend_config *config);
uint32_t pl_max_busy_connections(const pl_frontend_config *config);

/* Whether the port has a descriptor for one more socket. */
bool pl_tunnels_can_accept(const pl_tunnel_set *set);
void pl_tunnels_admit(pl_tunnel_set *set, int socket, const struct sockaddr *address); /* takes the socket */
bool pl_tunnels_evict(pl_tunnel_set *set); /* closes the least needed connection; false if none can go */
void pl_tunnels_check_deadlines(pl_tunnel_set *set, int64_t now_ns);
/* Runs one step of one handshake, if any is ready. Only one, so that a flood of them holds up no call. */
void pl_tunnels_run_handshake(pl_tunnel_set *set);
