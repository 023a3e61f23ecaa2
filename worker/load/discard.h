/* discard.h: the null back end of `plimsoll verify`. It has no block, and checks that each piece of a weight
 * would lie inside its matrix instead of placing it. Everything else is the real back end's. */
#pragma once

#include "kernels/ops.h"

const pl_ops *pl_discarding_ops(const pl_ops *backend);
