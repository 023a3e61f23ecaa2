/* gguf.h: the GGUF container, in versions 2 and 3. A file has key-value pairs, then the descriptions of its
 * tensors, and then their data. What the keys mean is not decided here.
 *     json_t *metadata = pl_gguf_metadata(path, PL_GGUF_SHORT_LISTS, st); */
#pragma once

#include "common/tensor/storage.h"
#include "coordinator/checkpoint/formats/contents.h"

#define PL_GGUF_MAGIC "GGUF"

bool pl_is_gguf(const char *path); /* by its first bytes; false if it cannot be read */

/* Appends to an array the path itself or, if it names a part of a split, the paths of all the parts. */
bool pl_gguf_paths(const char *path, json_t *paths, pl_status *st);

bool pl_gguf_read_contents(const pl_file *f, pl_contents *c, pl_status *st);

typedef enum {
    PL_GGUF_SHORT_LISTS, /* a long list, such as the vocabulary, is replaced by its length */
    PL_GGUF_ALL_LISTS,
    PL_GGUF_VALID_TOKENIZER, /* all lists, and the tokenizer's text must be UTF-8 */
} pl_gguf_extent;

/* Returns the key-value pairs as a new object, or NULL with a failure. Text that is not UTF-8 becomes null,
 * and so does a number that is not finite. */
json_t *pl_gguf_metadata(const char *path, pl_gguf_extent extent, pl_status *st);

/* One of GGUF's quantised types, and the coding that it is loaded as. */
typedef struct {
    const char *name;
    pl_block_kind kind;
    uint32_t weights, bytes; /* of one block */
    pl_coding coding;
} pl_block_format;

const pl_block_format *pl_block_format_named(const char *name); /* NULL if it is not supported */
