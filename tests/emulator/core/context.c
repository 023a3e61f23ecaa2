#include "tests/emulator/core/context.h"

#include "tests/emulator/core/ledger.h"

static struct {
    bool created, broken;
} contexts[PL_EMU_MAX_GPUS];

static _Thread_local cudaError_t last_error;

cudaError_t pl_emu_ready(pl_emu_need need) {
    const pl_emu_machine *machine = pl_emu_settings();
    if (machine->no_driver || machine->old_driver) return cudaErrorInsufficientDriver;
    if (machine->visible == 0) return cudaErrorNoDevice;
    if (need == PL_EMU_DRIVER) return cudaSuccess;

    int gpu = pl_emu_current_gpu();
    if (!contexts[gpu].created && !pl_emu_charge(gpu, pl_emu_cost(gpu, PL_EMU_CONTEXT_BYTES), "context"))
        return cudaErrorMemoryAllocation;
    contexts[gpu].created = true;
    return contexts[gpu].broken ? cudaErrorLaunchFailure : cudaSuccess;
}

cudaError_t pl_emu_admit(pl_emu_need need, cudaError_t failure) {
    return pl_emu_error(pl_emu_take_fault(PL_EMU_FAIL) ? failure : pl_emu_ready(need));
}

cudaError_t pl_emu_error(cudaError_t error) {
    if (error != cudaSuccess) last_error = error;
    return error;
}

cudaError_t pl_emu_last_error(bool reset) {
    cudaError_t error = last_error;
    if (reset) last_error = cudaSuccess;
    return error;
}

void pl_emu_break_context(void) {
    int gpu = pl_emu_current_gpu();
    if (gpu >= 0) contexts[gpu].broken = true;
}
