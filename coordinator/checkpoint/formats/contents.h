/* contents.h: lists the arrays in one weight file. The format, which is safetensors, PyTorch's zip or GGUF,
 * is known by the file's first bytes and not by its name. Every array that is listed lies inside the file.
 *     pl_contents c;
 *     if (pl_contents_read(path, &c, st)) use(c.entries, c.count);
 *     pl_contents_free(&c);   // whatever the result; the entries point into it */
#pragma once

#include <jansson.h>

#include "coordinator/checkpoint/formats/file.h"

typedef struct {
    const char *name;
    char dtype[16];    /* as safetensors or GGUF spells it: "BF16", "Q4_K" */
    uint32_t rank;     /* the number of dimensions, which may be more than `shape` has room for */
    uint64_t shape[4]; /* outermost first */
    bool strided;      /* its elements are not contiguous and in order, which PyTorch allows */
    uint64_t offset;   /* from the start of the file */
    uint64_t bytes;    /* 0 for a strided array, or for a GGUF type that is not supported */
} pl_entry;

typedef struct {
    pl_entry *entries;
    size_t count;
    json_t *names; /* owns the entries' names */
} pl_contents;

bool pl_contents_read(const char *path, pl_contents *c, pl_status *st);
void pl_contents_free(pl_contents *c);
