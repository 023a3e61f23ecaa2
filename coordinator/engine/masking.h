/* masking.h: writes the masks that a running step waits for, on the step thread. A mask can take
 * milliseconds, so the engine's lock is released meanwhile, and the calls concerned are pinned.
 *
 * Masks that outlast a step's layers delay every sequence in it. So each choice is timed, and tells the
 * scheduler what share of that time its masks need. Those that are slow then take turns. */
#pragma once

#include "coordinator/engine/state.h"

/* The caller holds the lock. */
void pl_write_masks(pl_engine *e);
