/* context.h: the runtime's state: whether there is a driver, a device and a context, and the last error.
 *     cudaError_t cudaSomething(...) {
 *         PL_EMU_RUNTIME_CALL(PL_EMU_CONTEXT);   // returns the error if the call cannot go on */
#pragma once

#include <cuda_runtime_api.h>

#include "tests/emulator/core/call.h"

typedef enum { PL_EMU_DRIVER, PL_EMU_CONTEXT } pl_emu_need;

/* Creates the current device's context if it is needed and missing. */
cudaError_t pl_emu_ready(pl_emu_need need);
/* As pl_emu_ready, but gives `failure` if the call is to fail on demand, and keeps any error as the last. */
cudaError_t pl_emu_admit(pl_emu_need need, cudaError_t failure);
/* Keeps an error for cudaGetLastError, and returns it. */
cudaError_t pl_emu_error(cudaError_t error);
cudaError_t pl_emu_last_error(bool reset);
/* As after a kernel's fault on a card: every later call on the current device fails. */
void pl_emu_break_context(void);

#define PL_EMU_RUNTIME_CALL_AS(name, poll, need, failure)                                                    \
    PL_EMU_ENTER_AS(name, poll);                                                                             \
    cudaError_t admission = pl_emu_admit(need, failure);                                                     \
    if (admission != cudaSuccess) return admission
#define PL_EMU_RUNTIME_CALL(need) PL_EMU_RUNTIME_CALL_AS(__func__, false, need, cudaErrorUnknown)
#define PL_EMU_RUNTIME_POLL() PL_EMU_RUNTIME_CALL_AS(__func__, true, PL_EMU_CONTEXT, cudaErrorUnknown)
