/* sharing.c: the runtime's calls that let one process map another's device memory. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tests/emulator/core/context.h"
#include "tests/emulator/core/memory.h"
#include "tests/emulator/core/report.h"
#include "tests/emulator/core/stream.h"

typedef struct {
    size_t bytes;
    int process, fd;
} shared_memory;

cudaError_t cudaIpcGetMemHandle(cudaIpcMemHandle_t *handle, void *devPtr) {
    PL_EMU_RUNTIME_CALL(PL_EMU_CONTEXT);
    shared_memory shared = {.process = getpid()};
    shared.fd = pl_emu_export(devPtr, &shared.bytes);
    memset(handle, 0, sizeof *handle);
    memcpy(handle, &shared, sizeof shared);
    return cudaSuccess;
}

cudaError_t cudaIpcOpenMemHandle(void **devPtr, cudaIpcMemHandle_t handle, unsigned int flags) {
    PL_EMU_RUNTIME_CALL(PL_EMU_CONTEXT);
    pl_emu_forbid_capture();
    shared_memory shared;
    memcpy(&shared, &handle, sizeof shared);
    pl_emu_require(flags == cudaIpcMemLazyEnablePeerAccess,
                   "the flags must be cudaIpcMemLazyEnablePeerAccess");
    pl_emu_require(shared.process != getpid(), "a handle cannot be opened by the process that exported it");
    if (pl_emu_settings()->no_peer_access) return pl_emu_error(cudaErrorPeerAccessUnsupported);
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", shared.process, shared.fd);
    int fd = open(path, O_RDWR | O_CLOEXEC);
    if (fd < 0) return pl_emu_error(cudaErrorInvalidValue);
    *devPtr = pl_emu_import(pl_emu_current_gpu(), fd, shared.bytes, !pl_emu_take_fault(PL_EMU_CORRUPT));
    close(fd);
    return cudaSuccess;
}

cudaError_t cudaIpcCloseMemHandle(void *devPtr) {
    PL_EMU_RUNTIME_CALL(PL_EMU_CONTEXT);
    pl_emu_finish_device();
    pl_emu_end_import(devPtr);
    return cudaSuccess;
}
