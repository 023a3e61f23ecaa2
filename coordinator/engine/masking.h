/* masking.h: writes the masks that a running step waits for, on the step thread. A mask can take
 * milliseconds, so the engine's lock is released meanwhile, and the calls concerned are pinned. */
#pragma once

#include "coordinator/engine/state.h"

/* The caller holds the lock. */
void pl_write_masks(pl_engine *e);
