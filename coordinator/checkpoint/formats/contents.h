/* contents.h: what one weight file holds: safetensors, PyTorch's zip or GGUF, whatever it is called. Reading
 * it proves that every array lies inside the file.
 *     pl_contents c;
 *     if (pl_contents_read(path, &c, st)) use(c.entries, c.count);
 *     pl_contents_free(&c);   // whatever the result; the entries point into it */
#pragma once

#include <jansson.h>

#include "coordinator/checkpoint/formats/file.h"

#define PL_MAX_ENTRIES 250000

typedef struct {
    const char *name;
    char dtype[16];    /* as safetensors or GGUF spells it: "BF16", "Q4_K" */
    uint32_t rank;     /* may pass those that `shape` has */
    uint64_t shape[3]; /* outermost first */
    bool strided;      /* its elements are not dense and in order, as PyTorch allows */
    uint64_t offset;   /* from the start of the file */
    uint64_t bytes;    /* 0 where the dtype is unknown */
} pl_entry;

typedef struct {
    pl_entry *entries;
    size_t count;
    json_t *names; /* whatever they point into */
} pl_contents;

bool pl_contents_read(const char *path, pl_contents *c, pl_status *st);
void pl_contents_free(pl_contents *c);

bool pl_is_gguf(const char *path);

/* For the formats' readers. */
bool pl_safetensors_read(const pl_file *f, pl_contents *c, pl_status *st);
bool pl_pytorch_read(const pl_file *f, pl_contents *c, pl_status *st);
bool pl_gguf_read_contents(const pl_file *f, pl_contents *c, pl_status *st);

bool pl_contents_reserve(const pl_file *f, pl_contents *c, uint64_t count, pl_status *st);
pl_entry *pl_contents_add(pl_contents *c, const char *name, size_t length); /* copies it; NULL: no memory */
void pl_contents_sort(pl_contents *c);                                      /* by offset */
