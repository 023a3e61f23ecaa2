/* graphs.h: what the other doubles need to know of graphs. */
#pragma once

#include "tests/emulator/core/stream.h"

/* Whether a living graph has work of this kind whose arguments start with the pointer `owner`. */
bool pl_emu_graphs_hold(pl_emu_run run, const void *owner);
