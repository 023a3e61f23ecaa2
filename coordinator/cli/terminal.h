/* terminal.h: writes results to standard output. */
#pragma once

#include <jansson.h>

#include "common/base/buffer.h"
#include "common/base/size.h"
#include "coordinator/engine/engine.h"
#include "coordinator/util/json.h"

/* Prints a piece of a model's output at once: printable on a terminal, and unchanged elsewhere. */
bool pl_print_piece(pl_text piece, pl_status *st);

bool pl_print_json(json_t *value,
                   pl_status *st); /* takes the reference; NULL stands for a failed allocation */
