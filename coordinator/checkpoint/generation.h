/* generation.h: the tokens that end a model's answers, and the sampling defaults that its publisher chose.
 * The config's family and vocabulary must have been read. */
#pragma once

#include "coordinator/checkpoint/checkpoint.h"

/* From generation_config.json, or from `root`, the tree of config.json, if the folder has no such file. */
bool pl_generation_read_folder(const pl_source *source, const json_t *root, pl_config *c, pl_status *st);

/* From an object with the keys of generation_config.json, such as "eos_token_id" and "temperature". */
bool pl_generation_read(const json_t *settings, pl_config *c, pl_status *st);

/* Refuses, by name, a setting that cannot be followed. Only whoever is going to use the defaults asks. */
bool pl_generation_check(const pl_source *source, const pl_config *c, pl_status *st);

/* An id that is listed already, or that is outside the vocabulary and so is never sampled, is left out. */
bool pl_add_end_token(pl_config *c, int64_t id, pl_status *st);
