/* admission.h: decides which calls a server takes. A call needs a key, a known method, and one of a limited
 * number of slots. Probes have slots of their own. When the slots are full, a call that is only waiting for
 * its client is evicted for the new one. A call that is being served is never evicted. */
#pragma once

#include "coordinator/api/grpc/rpc.h"

/* Sets the call's `method` and opens its inbound stream, or refuses the call. `method` is NULL for an unknown
 * `path`. */
void pl_rpc_admit(pl_rpc *rpc, const pl_method *method, pl_slice path, const grpc_metadata_array *headers);
void pl_rpc_release_slot(pl_rpc *rpc); /* if it has one */
void pl_rpc_evict(pl_rpc *rpc);        /* aborts it as idle, and releases its slot at once */
