/* hungry.cu: a kernel of many registers, and the rules that rest on what ptxas made of it. */
#include <cstdio>
#include <cstdlib>

#include "kernels/cuda/device/primitives.cuh"
#include "tests/emulator/self/scenario.h"

constexpr int HELD = 100;

/* Any store may change any later load, so all must be loaded first. */
static __global__ void hungry(volatile float *values) {
    float held[HELD];
#pragma unroll
    for (int i = 0; i < HELD; i++) held[i] = values[i];
#pragma unroll
    for (int i = 0; i < HELD; i++) values[i] = held[HELD - 1 - i];
}

static cudaError_t describe(cudaFuncAttributes *attributes) {
    return cudaFuncGetAttributes(attributes, reinterpret_cast<const void *>(hungry));
}

static void launch(int threads) {
    PL_LAUNCH(hungry, 1, threads, 0, nullptr, static_cast<float *>(device_memory(HELD * sizeof(float))));
}

#ifdef PTXAS_REPORT
HOLDS(registers_are_those_that_ptxas_reports, "EMULATED_GPU_CAPABILITY=8.0") {
    char report[4096] = "", wanted[32];
    FILE *file = fopen(PTXAS_REPORT, "r");
    expect(file && fread(report, 1, sizeof report - 1, file) > 0);
    fclose(file);
    cudaFuncAttributes attributes = {};
    expect_ok(describe(&attributes));
    snprintf(wanted, sizeof wanted, "Used %d registers", attributes.numRegs);
    expect(attributes.numRegs > HELD && strstr(report, wanted));
}
#endif

HOLDS(as_many_threads_as_fit_may_run, "") {
    cudaFuncAttributes attributes = {};
    expect_ok(describe(&attributes));
    expect(attributes.maxThreadsPerBlock == 512); /* for 97 to 128 registers */
    launch(512);
    expect_ok(cudaDeviceSynchronize());
    expect(pl_emu_count(PL_EMU_KERNEL) == 1);
}

REFUSED(too_many_registers, "", "registers, but only 512 fit") {
    launch(544);
}

static int architecture() {
    cudaFuncAttributes attributes = {};
    expect_ok(describe(&attributes));
    return attributes.ptxVersion;
}

HOLDS(a_card_runs_the_code_of_its_generation, "EMULATED_GPU_CAPABILITY=8.9") {
    expect(architecture() == 80);
}

HOLDS(a_newer_card_compiles_the_ptx, "EMULATED_GPU_CAPABILITY=12.0") {
    expect(architecture() == 90);
}

HOLDS(an_older_card_has_no_code, "EMULATED_GPU_CAPABILITY=7.0") {
    launch(32);
    expect(cudaGetLastError() == cudaErrorNoKernelImageForDevice);
    expect_ok(cudaGetLastError());
}
