/* packings.h: the layouts in which quantising tools save a matrix as several arrays. */
#pragma once

#include "coordinator/checkpoint/resolver.h"

/* Works out the layout from the arrays' names, types and shapes, and fills in the storages and the coding. */
bool pl_resolve_packing(pl_resolver *r);
