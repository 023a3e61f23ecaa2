/* call_limits.h: holds an admitted call to its limits: the size and number of its requests, the memory of
 * replies that wait for their client, and the time that the client may take to send or to read. */
#pragma once

#include "coordinator/api/grpc/rpc.h"

#define PL_REPLY_POOL_BYTES (2 * PL_MAX_REPLY_BYTES + PL_POOL_RESERVE_BYTES)

void pl_rpc_enforce_rejection(pl_rpc *rpc); /* aborts the call if the proxy has rejected its inbound stream */

/* Call these as a reply's write begins and as it ends. The first is false if the pool has no space for it. */
bool pl_rpc_reserve_reply(pl_rpc *rpc);
void pl_rpc_unreserve_reply(pl_rpc *rpc);

void pl_rpcs_check_deadlines(pl_rpc_set *set); /* on each tick */
