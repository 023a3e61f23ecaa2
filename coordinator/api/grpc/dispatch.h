/* dispatch.h: runs a server's calls, from their arrival to their last completed operation. Only the server's
 * event loop calls it.
 *     pl_rpc_open(&calls, call, path, &headers);   // for each call that arrives
 *     tag->complete(tag->owner, event.success);    // for each event on the completion queue
 * A call frees itself once it has closed and gRPC has given back all of its operations. */
#pragma once

#include "coordinator/api/grpc/rpc.h"

/* Takes the reference to `call`. */
void pl_rpc_open(pl_rpc_set *set, grpc_call *call, pl_slice path, const grpc_metadata_array *headers);
void pl_rpcs_poll(pl_rpc_set *set);   /* runs the methods that are `polled` */
void pl_rpcs_cancel(pl_rpc_set *set); /* ends every call as UNAVAILABLE */
