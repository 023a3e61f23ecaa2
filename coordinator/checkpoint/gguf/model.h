/* model.h: reads a GGUF file's model, to the same effect as llama.cpp does. docs/gguf.md lists the few
 * differences. The family gives only its features. Every size and constant comes from the file, or is
 * llama.cpp's default if the file does not give it. */
#pragma once

#include "coordinator/checkpoint/checkpoint.h"

/* `c` must be zeroed. `path` is the file, or the first part of a split. */
bool pl_gguf_read_config(const char *path, pl_config *c, pl_status *st);
