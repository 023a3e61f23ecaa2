/* report.h: how the emulator speaks: a violation ends the process, and events go to a log and a tally.
 *     pl_emu_require(bytes % 16 == 0, "%zu bytes are not a multiple of 16", bytes);
 *     pl_emu_record(PL_EMU_ALLOCATE, bytes, "cudaMalloc"); */
#pragma once

#include <stddef.h>

#include "common/base/portable.h"
#include "tests/emulator/emulator.h"

PL_BEGIN_C

/* Names the call or kernel that this thread is in, for messages. Returns the previous name. */
const char *pl_emu_blame(const char *name);

__attribute__((noreturn)) void pl_emu_violation(const char *format, ...) PL_PRINTF(1, 2);
#define pl_emu_require(condition, ...) ((condition) ? (void)0 : pl_emu_violation(__VA_ARGS__))

void pl_emu_record(pl_emu_event event, size_t bytes, const char *what);

/* As calloc and realloc, but the process ends if the host has no memory. */
void *pl_emu_zeroed(size_t bytes);
void *pl_emu_resized(void *memory, size_t bytes);

PL_END_C
