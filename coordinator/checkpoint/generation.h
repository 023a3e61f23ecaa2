/* generation.h: the tokens that end a model's answers, and the sampling defaults that its publisher chose.
 * The config's family and vocabulary must have been read. */
#pragma once

#include "coordinator/checkpoint/checkpoint.h"
#include "coordinator/checkpoint/gguf/keys.h"

/* From generation_config.json, or from `root`, the tree of config.json, if the folder has no such file. */
bool pl_generation_read_folder(const pl_source *source, const json_t *root, pl_config *c, pl_status *st);

/* The sampling defaults among a GGUF file's `general` keys, which have been checked. */
bool pl_generation_read_gguf(const pl_gguf_section *general, pl_config *c, pl_status *st);

/* Refuses, by name, a setting that cannot be followed. Call it only if the defaults are going to be used. */
bool pl_generation_check(const pl_source *source, const pl_config *c, pl_status *st);

/* An id that is listed already, or that is outside the vocabulary and so is never sampled, is left out. */
bool pl_add_end_token(pl_config *c, int64_t id, pl_status *st);
