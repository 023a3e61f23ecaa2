/* proxy.h: a TCP proxy between the gRPC port and gRPC's library, on a thread of its own. By itself the
 * library takes any number of connections and handshakes, and gathers a whole message before it tells its
 * size, so no plan could bound its memory. The proxy accepts connections, terminates TLS, and relays each
 * connection's bytes to the library through a socket pair, as fast as the limits allow.
 *
 *     pl_proxy *proxy = pl_proxy_start(&accounting, &port, handover, st);
 *     pl_proxy_close(proxy);   // then shut the library's server down
 *     pl_proxy_stop(proxy);
 *
 * Its parts are:
 *     connection_limits.h   which connections are kept, and for how long
 *     tunnel.h              one connection's bytes, in both directions
 *     downstream.h          the client's socket, with or without TLS
 *     frames.h              the HTTP/2 frames among those bytes
 *     accounting.h          the state that the proxy shares with the server's event loop */
#pragma once

#include "coordinator/api/grpc/tunnel.h"

#define PL_NO_DESCRIPTOR_FORMAT "cannot start the gRPC server: %s; raise the limit on open files"

/* After the last call, how long clients get to read its end and hang up. An idle client may never do so. */
#define PL_LINGER_NS (500 * PL_MILLISECOND_NS)

typedef struct pl_proxy pl_proxy;

/* A port of 0 becomes the one that was taken. It fails as pl_address_listen does. */
pl_proxy *pl_proxy_start(pl_accounting *accounting, uint16_t *port, pl_handover handover, pl_status *st);
/* Both accept NULL. The first stops listening. The second gives the library's last bytes a moment to reach
 * their clients, and frees the proxy. */
void pl_proxy_close(pl_proxy *proxy);
void pl_proxy_stop(pl_proxy *proxy);

size_t pl_proxy_connection_bytes(const pl_frontend_config *config); /* for the plan, outside the library */
