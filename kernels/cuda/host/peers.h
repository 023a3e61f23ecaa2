/* peers.h: maps the ranks' inboxes into one another, for the custom all-reduce in device/peers.cuh. */
#pragma once

#include "kernels/cuda/host/device.h"

/* Collective. If the GPUs cannot reach each other, the user is warned and every all-reduce uses NCCL. */
bool pl_cuda_peers_open(pl_device *d, int64_t patience_ns);
/* Collective. Compares some sums with NCCL's. Both buffers have as many rows as the mailboxes. */
bool pl_cuda_peers_test(pl_device *d, void *delta, float *residual);
void pl_cuda_peers_close(pl_cuda_mailboxes *m);
