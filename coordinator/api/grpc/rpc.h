/* rpc.h: the life of a server's calls, from arrival to the last completed operation. Only the server's loop
 * uses it; methods see a call through service.h.
 *     pl_rpc_open(&calls, call, path, &headers);                  // for each call that arrives
 *     tag->complete(tag->owner, event.success);         // for each event on the queue
 * A call frees itself once it has closed and gRPC has given back all of its operations. */
#pragma once

#include <grpc/grpc.h>
#include <stdatomic.h>

#include "coordinator/api/background.h"
#include "coordinator/api/grpc/service.h"
#include "coordinator/net/library.h"

/* One server's calls, and what they share. */
typedef struct {
    pl_site *site;
    pl_background *background;
    pl_rpc *first;
    uint32_t count;
    uint32_t uploading;  /* calls whose first request has not arrived in full */
    size_t pooled_bytes; /* of large messages that wait for the background thread or for their client */
} pl_rpc_set;

void pl_rpc_open(pl_rpc_set *set, grpc_call *call, pl_text path,
                 const grpc_metadata_array *headers); /* takes `call` */
void pl_rpc_poll_all(pl_rpc_set *set);                /* runs the methods that are `polled` */
void pl_rpc_cancel_all(pl_rpc_set *set);              /* as UNAVAILABLE */

/* gRPC buffers a whole request before it tells its size, and when its quota runs out it fails calls of its
 * own choosing, the oldest connection's first. So, while any call is uploading, run this at each interval: it
 * refuses uploads during which the heap has grown by more than the allowance, before the quota is reached. */
#define PL_UPLOAD_CHECK_NS (4 * PL_MILLISECOND_NS)
void pl_rpc_check_uploads(pl_rpc_set *set);
size_t pl_rpc_upload_allowance_bytes(const pl_site_config *config);

/* The most that a set's calls hold outside gRPC. */
size_t pl_rpc_host_bytes(const pl_site_config *config);
