/* offload.h: moves offloaded layers between their homes on the host and their two places on the GPU.
 * While one such layer runs, the second queue writes the last one's new KV home and fetches the next one.
 * Without offload, every call here does nothing. A failure is left in the worker's status. */
#pragma once

#include "worker/worker.h"

void pl_offload_start(pl_worker *w); /* once the blocks are carved */

/* During the load: makes `layer` the one whose matrices are on the device, or with NULL sends the last
 * home. */
void pl_offload_receive_into(pl_worker *w, const pl_layer *layer);

void pl_offload_begin_step(pl_worker *w, const pl_batch *host_batch);
void pl_offload_before_layer(pl_worker *w, const pl_layer *layer);
void pl_offload_after_layer(pl_worker *w, const pl_layer *layer); /* once its operations are queued */
void pl_offload_end_step(pl_worker *w);
