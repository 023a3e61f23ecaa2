/* check.h: holds the linked back end's kernels to their references, on the device at hand, so that hardware
 * which nobody has tried gives an error and not wrong text. It opens and closes a device of its own. */
#pragma once

#include "kernels/ops.h"

typedef struct {
    pl_shape shape; /* its types and features; the sizes that are checked are small */
    uint32_t ordinal;
    const pl_coding *codings; /* of its quantised matrices, ended by a dense one */
    bool everything; /* every kernel that the device can run, and not only those that the shape uses */
} pl_check_request;

bool pl_check_kernels(const pl_check_request *request, uint32_t *passed, pl_status *st);
