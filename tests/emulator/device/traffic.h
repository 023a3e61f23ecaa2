/* traffic.h: with EMULATED_GPU_TRAFFIC=1, counts the bytes that kernels read from device memory.
 * A block pays once for each sector of 32 bytes that it reads, so what two blocks read counts twice. What
 * one of the last few kernels wrote is taken to be in L2, and is free. It counts their
 * `mma` instructions too, one for each warp. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

void pl_emu_traffic_begin_block(void);
void pl_emu_traffic_note(const void *device, size_t bytes, bool written);
void pl_emu_traffic_note_mma(void);
void pl_emu_traffic_end_kernel(const char *name); /* logs what it did */
