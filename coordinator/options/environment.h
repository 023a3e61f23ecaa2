/* environment.h: takes options from variables such as PLIMSOLL_MAX_MODEL_LEN. */
#pragma once

#include "coordinator/options/options.h"

/* One environment may serve several commands, so the options of other commands are passed over. A variable
 * that only resembles a flag gets a warning. */
bool pl_options_apply_environment(pl_options *o, pl_status *st);
