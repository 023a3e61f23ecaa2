/* sampling_flags.h: makes flags of the sampling options that are marked `on_command_line`. */
#pragma once

#include "coordinator/options/flag.h"
#include "coordinator/sampling/table.h"

/* Returns how many rows it filled. Their texts lie in static memory, which a second call would overwrite. */
size_t pl_sampling_flags_derive(pl_flag flags[PL_MAX_SAMPLING_OPTIONS]);
