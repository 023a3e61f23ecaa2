/* quantization_config.h: what config.json says of how the weights were quantised. */
#pragma once

#include "coordinator/checkpoint/checkpoint.h"

/* Reads "quantization_config" into the config's scheme. It also estimates the config's codings, by taking
 * every matrix of the layers to be quantised in that way. The tensors' headers correct that once they are
 * read. */
bool pl_scheme_read(const json_t *root, pl_config *config, pl_status *st);
