/* gguf.h: a GGUF file's description of its model, put in the terms of Hugging Face's files, so that the rest
 * of the program reads one format. Each function returns a new reference, or NULL with a failure. */
#pragma once

#include "common/base/storage.h"
#include "common/model/family.h"
#include "coordinator/checkpoint/contents.h"

/* gguf.c: the key-value pairs. Without `vocabulary`, a long list is replaced by its length. */
json_t *pl_gguf_metadata(const char *path, bool vocabulary, pl_status *st);

typedef struct {
    const char *name;
    pl_block_kind kind;
    uint32_t weights, bytes; /* of a block */
    pl_coding coding;
} pl_block_format;
const pl_block_format *pl_block_format_named(const char *name); /* NULL if it is none that is supported */

/* gguf_model.c */
bool pl_gguf_paths(const char *path, json_t *paths,
                   pl_status *st);                       /* appends it, or all the parts of its split */
json_t *pl_gguf_config(const char *path, pl_status *st); /* as config.json, with any rope_freqs */
/* Experts share a tensor. One's part of it is called, for example, blk.0.ffn_up_exps[3].weight. */
void pl_gguf_tensor_name(const pl_tensor *t, char *name, size_t size);

/* gguf_tokenizer.c: {"tokenizer": as tokenizer.json, or a vocabulary of pieces, or null, "config": as
 * tokenizer_config.json}. */
json_t *pl_gguf_text_files(const char *path, pl_status *st);
