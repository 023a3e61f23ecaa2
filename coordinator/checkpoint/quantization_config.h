/* quantization_config.h: what a checkpoint's settings say of how its weights were quantised. */
#pragma once

#include "coordinator/checkpoint/checkpoint.h"

#define PL_MODELOPT_FILE "hf_quant_config.json"

/* Reads the "quantization_config" in `root`, or ModelOpt's own file, into the config's scheme. It also
 * estimates the config's codings, which the tensors' headers correct once they are read. */
bool pl_scheme_read(const pl_source *source, const json_t *root, pl_config *config, pl_status *st);
