/* pickle.h: reads the pickle of a PyTorch state dict as data. Nothing is imported or called: the few globals
 * that such a pickle names are known by name, and any other is refused.
 *     pl_buffer tensors = {0};   // of pl_pickled_tensor, which point into `bytes`
 *     if (pl_pickle_read(file, bytes, size, &tensors, st)) use(&tensors); */
#pragma once

#include "common/base/slice.h"
#include "coordinator/checkpoint/formats/file.h"

typedef struct {
    pl_slice name, storage_key;
    const char *dtype; /* as safetensors spells it */
    size_t element_bytes;
    uint64_t first_element, elements; /* in its storage; `elements` saturates */
    uint32_t rank;
    uint64_t shape[4];
    bool strided;
} pl_pickled_tensor;

/* `file` is for messages. */
bool pl_pickle_read(const pl_file *file, const char *bytes, size_t size, pl_buffer *tensors, pl_status *st);
