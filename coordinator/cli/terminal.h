/* terminal.h: writes results to standard output, and flushes them at once. */
#pragma once

#include "common/base/slice.h"
#include "common/base/status.h"
#include "coordinator/util/json.h"

/* Prints a piece of a model's output. On a terminal its control characters are spelled out, so that a model
 * cannot send the terminal commands. Elsewhere it is unchanged. */
bool pl_print_piece(pl_slice piece, pl_status *st);

/* Prints the value and drops the reference to it. NULL stands for an allocation that failed. */
bool pl_print_json(json_t *value, pl_status *st);
