/* safetensors.h: the header of one safetensors file: a 64-bit length, then that much JSON, then the data.
 * Reading it proves that the tensors fill the rest of the file exactly, each in a place of its own.
 *     pl_safetensors file;
 *     if (pl_safetensors_read(path, &file, st)) use(file.entries, file.count);
 *     pl_safetensors_free(&file);     // whatever the result; the entries point into it */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "common/base/status.h"

typedef struct {
    const char *name;
    const char *dtype;   /* as the file spells it: "BF16" */
    const json_t *shape; /* an array of integers, none negative */
    uint64_t offset;     /* from the start of the file */
    uint64_t bytes;
} pl_safetensors_entry;

typedef struct {
    json_t *header;
    pl_safetensors_entry *entries; /* in order of offset */
    size_t count;
} pl_safetensors;

bool pl_safetensors_read(const char *path, pl_safetensors *file, pl_status *st);
void pl_safetensors_free(pl_safetensors *file);
