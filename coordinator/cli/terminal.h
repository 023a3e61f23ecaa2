/* terminal.h: writes results to standard output, and flushes them at once. */
#pragma once

#include "common/base/slice.h"
#include "common/base/status.h"
#include "coordinator/util/json.h"
#include "coordinator/util/json_writer.h"

/* Prints a piece of a model's output. On a terminal its control characters are spelled out, so that a model
 * cannot send the terminal commands. Elsewhere it is unchanged. */
bool pl_print_piece(pl_slice piece, pl_status *st);
/* The same, but dim on a terminal, unless NO_COLOR is set. */
bool pl_print_aside(pl_slice piece, pl_status *st);

/* Prints a JSON object with indentation, and with nine digits of each real. It frees the buffer. */
bool pl_print_json(pl_buffer *json, pl_status *st);

/* Writes a real for pl_print_json. It keeps its point even if it happens to be whole. */
void pl_put_measurement(pl_json_writer *w, const char *key, double value);
