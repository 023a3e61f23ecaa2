/* ledger.h: how much of each GPU's memory is taken: by this process and, where EMULATED_GPU_LEDGER names
 * a file, by every living process that names the same one.
 *     size_t bytes = pl_emu_cost(gpu, PL_EMU_KERNEL_BYTES);
 *     if (!pl_emu_charge(gpu, bytes, "kernel code")) return cudaErrorMemoryAllocation; */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "common/base/size.h"

/* What a large card takes behind the caller's back. These give the order of magnitude, not measurements. */
#define PL_EMU_CONTEXT_BYTES (400 * PL_MIB)
#define PL_EMU_GRANULE_BYTES (2 * PL_MIB) /* allocations are rounded up to this */
#define PL_EMU_KERNEL_BYTES (512 * PL_KIB)
#define PL_EMU_CUBLASLT_BYTES (16 * PL_MIB)
#define PL_EMU_COMMUNICATOR_BYTES (128 * PL_MIB)
#define PL_EMU_CONNECTION_BYTES (32 * PL_MIB)
#define PL_EMU_WINDOWS_BYTES (48 * PL_MIB)
#define PL_EMU_GRAPH_BYTES (2 * PL_MIB)
#define PL_EMU_GRAPH_NODE_BYTES (8 * PL_KIB)

/* One of those costs, scaled down for a small GPU. */
size_t pl_emu_cost(int gpu, size_t card_bytes);

bool pl_emu_charge(int gpu, size_t bytes, const char *what); /* false: that much is not free */
void pl_emu_refund(int gpu, size_t bytes, const char *what);
size_t pl_emu_free_bytes(int gpu);
