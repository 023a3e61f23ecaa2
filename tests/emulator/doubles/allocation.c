/* allocation.c: the runtime's calls that take, pin and give back memory. */
#include <stdlib.h>
#include <string.h>

#include "tests/emulator/core/context.h"
#include "tests/emulator/core/ledger.h"
#include "tests/emulator/core/memory.h"
#include "tests/emulator/core/report.h"
#include "tests/emulator/core/stream.h"

#define ALLOCATING_CALL() PL_EMU_RUNTIME_CALL_AS(__func__, false, PL_EMU_CONTEXT, cudaErrorMemoryAllocation)

cudaError_t cudaMemGetInfo(size_t *free, size_t *total) {
    PL_EMU_RUNTIME_CALL(PL_EMU_CONTEXT);
    *free = pl_emu_free_bytes(pl_emu_current_gpu());
    *total = pl_emu_settings()->total_bytes[pl_emu_current_gpu()];
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **devPtr, size_t size) {
    ALLOCATING_CALL();
    pl_emu_forbid_capture();
    *devPtr = size ? pl_emu_allocate(pl_emu_current_gpu(), size) : NULL;
    return *devPtr || !size ? cudaSuccess : pl_emu_error(cudaErrorMemoryAllocation);
}

/* Giving memory back waits for the device, and so hangs with it. */
static void before_release(void) {
    pl_emu_forbid_capture();
    pl_emu_finish_device();
}

cudaError_t cudaFree(void *devPtr) {
    PL_EMU_RUNTIME_CALL(PL_EMU_CONTEXT);
    if (!devPtr) return cudaSuccess;
    before_release();
    pl_emu_deallocate(devPtr);
    return cudaSuccess;
}

static bool may_pin(size_t bytes) {
    pl_emu_forbid_capture();
    pl_emu_require(bytes > 0, "there are no bytes to pin");
    return pl_add(pl_emu_pinned_bytes(), bytes) <= pl_emu_settings()->pin_limit_bytes;
}

static cudaError_t allocate_pinned(void **host, size_t bytes) {
    if (!may_pin(bytes) || posix_memalign(host, 256, bytes) != 0)
        return pl_emu_error(cudaErrorMemoryAllocation);
    pl_emu_require(pl_emu_pin(*host, bytes, true), "host memory was freed while it was still pinned");
    memset(*host, PL_EMU_NAN_BYTE, bytes);
    return cudaSuccess;
}

cudaError_t cudaHostAlloc(void **pHost, size_t size, unsigned int flags) {
    ALLOCATING_CALL();
    (void)flags;
    return allocate_pinned(pHost, size);
}

cudaError_t cudaMallocHost(void **ptr, size_t size) {
    ALLOCATING_CALL();
    return allocate_pinned(ptr, size);
}

cudaError_t cudaFreeHost(void *ptr) {
    PL_EMU_RUNTIME_CALL(PL_EMU_CONTEXT);
    if (!ptr) return cudaSuccess;
    before_release();
    pl_emu_require(pl_emu_unpin(ptr, true), "%p is not from cudaHostAlloc, or was freed already", ptr);
    free(ptr);
    return cudaSuccess;
}

cudaError_t cudaHostRegister(void *ptr, size_t size, unsigned int flags) {
    ALLOCATING_CALL();
    (void)flags;
    if (!may_pin(size)) return pl_emu_error(cudaErrorMemoryAllocation);
    pl_emu_check_host("the range", ptr, 0); /* it may hold poisoned gaps */
    pl_emu_require(pl_emu_pin(ptr, size, false), "part of the %zu bytes at %p is pinned already", size, ptr);
    return cudaSuccess;
}

/* As on most cards, the two addresses are the same. A program must still ask. */
cudaError_t cudaHostGetDevicePointer(void **pDevice, void *pHost, unsigned int flags) {
    PL_EMU_RUNTIME_CALL(PL_EMU_CONTEXT);
    pl_emu_require(flags == 0, "the flags must be 0");
    if (!pl_emu_map_pinned(pHost)) return pl_emu_error(cudaErrorInvalidValue);
    *pDevice = pHost;
    return cudaSuccess;
}

cudaError_t cudaHostUnregister(void *ptr) {
    PL_EMU_RUNTIME_CALL(PL_EMU_CONTEXT);
    before_release();
    pl_emu_require(pl_emu_unpin(ptr, false), "%p is not the start of a registered range", ptr);
    return cudaSuccess;
}
