/* exchange.h: the life of the memory that kernels/cuda/exchange.h describes, and NCCL's window on it.
 *     pl_cuda_exchange_open(d, patience_ns);   // once the communicator is joined
 *     pl_cuda_exchange_leave(d, healthy);      // before it is left
 *     pl_cuda_exchange_close(d);               // after */
#pragma once

#include "kernels/cuda/host/device.h"

/* Collective. Takes the memory, and then maps the peers' inboxes and registers the window where that is
 * wanted and can be done. `patience_ns` is for a kernel that waits for a peer. */
bool pl_cuda_exchange_open(pl_device *d, int64_t patience_ns);
void pl_cuda_exchange_leave(pl_device *d, bool healthy);
void pl_cuda_exchange_close(pl_device *d);

void pl_cuda_op_lend(pl_device *d, void **delta, void **normed);
