/* slice.h: takes a rank's part out of a chunk of the checkpoint. */
#pragma once

#include "common/wire/chunk.h"
#include "worker/state.h"

/* Asks the device to place that part. With NULL for `host_data`, the chunk's data is in the layout's
 * `landing`. */
void pl_slice_place(pl_worker *w, const pl_chunk *chunk, const void *host_data);
