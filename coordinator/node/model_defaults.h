/* model_defaults.h: turns a model's generation settings into the defaults of a server's requests. */
#pragma once

#include "coordinator/checkpoint/checkpoint.h"
#include "coordinator/engine/engine.h"

/* Refuses settings that cannot be honoured. */
bool pl_model_defaults_check(const pl_source *source, const pl_config *config, bool lacks_tokenizer,
                             pl_status *st);

/* Changes `defaults` where the model has a setting, and logs which. They borrow `stops` and `config`. */
void pl_model_defaults_apply(const pl_config *config, pl_request *defaults,
                             pl_slice stops[PL_MAX_DEFAULT_STOPS]);
