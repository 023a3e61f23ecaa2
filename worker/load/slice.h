/* slice.h: takes this rank's part of a chunk of the checkpoint to its final place. */
#pragma once

#include "common/wire/chunk.h"
#include "worker/worker.h"

/* `host_data` is the chunk's lines, or NULL if they are in the layout's landing already. */
void pl_slice_place(pl_worker *w, const pl_chunk *chunk, const void *host_data);
