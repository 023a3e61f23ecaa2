/* call.h: what every double does on its way in and out: take the emulator's one lock, log the call, and
 * meet the fault that the settings hold for it.
 *     ncclResult_t ncclSomething(...) {
 *         PL_EMU_ENTER();
 *         if (pl_emu_take_fault(PL_EMU_FAIL)) return ncclSystemError;
 * Everything else under tests/emulator expects the lock to be held. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "tests/emulator/core/settings.h"

typedef struct {
    const char *outer_name;
} pl_emu_call;

/* A poll is repeated as often as timing has it, so it is neither logged nor counted by a "*" fault. */
pl_emu_call pl_emu_enter(const char *name, bool poll);
/* Applies the faults that the call did not take itself: a stall blocks here for ever, and a break fails the
 * context. */
void pl_emu_leave(const pl_emu_call *call);

#define PL_EMU_ENTER_AS(name, poll)                                                                          \
    __attribute__((cleanup(pl_emu_leave), unused)) pl_emu_call this_call = pl_emu_enter(name, poll)
#define PL_EMU_ENTER() PL_EMU_ENTER_AS(__func__, false)

/* Whether the current call has met this fault. It is true once. */
bool pl_emu_take_fault(pl_emu_fault fault);
const char *pl_emu_call_name(void);
/* Gives the current call's work a further name, such as its kernel's. Faults and durations may name any part
 * of it. */
void pl_emu_name_work(const char *name);
int64_t pl_emu_work_duration_ns(void); /* on the emulated clock */

void pl_emu_lock(void);
void pl_emu_unlock(void);
void pl_emu_doze(int64_t duration_ns); /* lets other threads in meanwhile */
int64_t pl_emu_last_call_ns(void);

int pl_emu_current_ordinal(void);
int pl_emu_current_gpu(void); /* -1 if none is visible */
void pl_emu_select_ordinal(int ordinal);
void pl_emu_set_rank(int rank); /* for faults that name one */
