/* offload.h: moves offloaded layers between the host and their two buffers on the GPU. While one such layer
 * runs, the second queue writes the last one's new KV back to the host, and fetches the next one. Without
 * offload, every call here does nothing. A failure is left in the worker's status. */
#pragma once

#include "worker/state.h"

void pl_offload_start(pl_worker *w); /* once the blocks are carved */

/* During the load, this brings a layer's matrices to the device, and writes those that were there back to the
 * host. With NULL it only writes them back. */
void pl_offload_receive_into(pl_worker *w, const pl_placed_layer *layer);

void pl_offload_begin_step(pl_worker *w);
void pl_offload_before_layer(pl_worker *w, const pl_placed_layer *layer);
void pl_offload_after_layer(pl_worker *w, const pl_placed_layer *layer); /* once its operations are queued */
void pl_offload_end_step(pl_worker *w);
