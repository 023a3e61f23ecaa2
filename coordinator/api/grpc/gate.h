/* gate.h: stands between the gRPC port and gRPC's library, on a thread of its own. By itself the library
 * takes any number of connections and handshakes, and gathers a whole message before it tells its size, so no
 * plan could hold it to a figure. The gate accepts, speaks TLS and keeps the caps and deadlines of
 * connections, and relays each one's bytes to the library as the ledger allows.
 *     pl_gate *gate = pl_gate_start(&ledger, &port, handover, st);
 *     pl_gate_close(gate);   // then shut the library's server down
 *     pl_gate_stop(gate); */
#pragma once

#include "coordinator/api/grpc/ledger.h"

#define PL_NO_DESCRIPTOR_FORMAT "cannot start the gRPC server: %s; raise the limit on open files"

typedef struct pl_gate pl_gate;

/* `take` gives a connected socket to the library, on the gate's thread, unless it returns false. */
typedef struct {
    bool (*take)(void *context, int socket);
    void *context;
} pl_gate_handover;

/* A port of 0 becomes the one that was taken. Errors are pl_address_listen's. */
pl_gate *pl_gate_start(pl_ledger *ledger, uint16_t *port, pl_gate_handover handover, pl_status *st);
/* Both accept NULL. The first ends the listening. The second gives the library's last bytes a moment to reach
 * their clients, and frees the gate. */
void pl_gate_close(pl_gate *gate);
void pl_gate_stop(pl_gate *gate);

/* After the last call, how long clients get to read its end and hang up. An idle client may never do so. */
#define PL_LINGER_NS (500 * PL_MILLISECOND_NS)

/* How many of the port's connections are kept for newcomers and probes, and how many may have other calls. */
uint32_t pl_gate_spare_limit(const pl_frontend_config *config);
uint32_t pl_gate_busy_limit(const pl_frontend_config *config);

size_t pl_gate_connection_bytes(const pl_frontend_config *config); /* for the plan, outside the library */
