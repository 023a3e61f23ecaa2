/* poison.h: a table of operations for the emulated GPU and the sanitizers' builds. It fills the new block,
 * and each page that starts a new life, with NaN. So a read of memory that nothing has written, or of a
 * page's last owner's KV, shows in the results. */
#pragma once

#include "worker/state.h"

/* Wraps the worker's table. A process has one worker. */
void pl_poison_install(pl_worker *w);
