/* config_file.h: takes options from the file of --config, which is YAML as vLLM reads it: each key is a
 * flag's name, and each value is a scalar or a list of them. */
#pragma once

#include "coordinator/options/options.h"

/* One file may serve several commands, so the options of other commands are checked and then dropped. The
 * values are copied into o->config_strings, which has room for one file. */
bool pl_options_apply_file(pl_options *o, const char *path, pl_status *st);
