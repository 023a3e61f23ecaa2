/* peers.h: maps the ranks' inboxes into one another, and tests the custom all-reduce that goes through them.
 * Whatever one rank finds amiss withdraws it on all, with a line in the log, and is no failure of the device.
 */
#pragma once

#include "kernels/cuda/host/device.h"

/* Collective, once d->peers.own has memory. True if every rank has mapped every other's. */
bool pl_cuda_peers_open(pl_device *d, int64_t patience_ns);
void pl_cuda_peers_close(pl_cuda_mailboxes *m);

/* Whether the custom all-reduce is on offer. All ranks have the same answer. */
static inline bool pl_cuda_peers_ready(const pl_device *d) {
    return d->peers.rows > 0;
}

/* Collective. Runs rounds of all sizes back to back, with one rank or another late, and checks each on the
 * device: 10,000, or as many as take about half a second. A part that does not come is given up within 10 s.
 * It spoils scratch.work and the shared rows, and is false only if the device has failed. */
bool pl_cuda_peers_stress(pl_device *d);

/* Collective, while the ranks start. Replaces this rank's trouble, or lack of it, with that of the first rank
 * that has any. False if the device has failed. */
bool pl_cuda_peers_compare(pl_device *d, pl_status *trouble);
