/* devices.c: the runtime's calls about the driver, devices and errors. */
#include <stdio.h>

#include "tests/emulator/core/context.h"
#include "tests/emulator/core/ledger.h"
#include "tests/emulator/core/report.h"
#include "tests/emulator/core/stream.h"
#include "tests/emulator/device/block.h"

#define OLD_DRIVER_VERSION 11040

cudaError_t cudaDriverGetVersion(int *driverVersion) {
    PL_EMU_ENTER();
    if (pl_emu_take_fault(PL_EMU_FAIL)) return pl_emu_error(cudaErrorUnknown);
    const pl_emu_machine *machine = pl_emu_settings();
    *driverVersion = machine->no_driver ? 0 : machine->old_driver ? OLD_DRIVER_VERSION : CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaRuntimeGetVersion(int *runtimeVersion) {
    *runtimeVersion = CUDART_VERSION;
    return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int *count) {
    PL_EMU_RUNTIME_CALL(PL_EMU_DRIVER);
    *count = pl_emu_settings()->visible;
    return cudaSuccess;
}

static cudaError_t check_ordinal(int ordinal) {
    return ordinal >= 0 && ordinal < pl_emu_settings()->visible ? cudaSuccess
                                                                : pl_emu_error(cudaErrorInvalidDevice);
}

/* Since CUDA 12 this creates the context. */
cudaError_t cudaSetDevice(int device) {
    PL_EMU_RUNTIME_CALL(PL_EMU_DRIVER);
    cudaError_t error = check_ordinal(device);
    if (error != cudaSuccess) return error;
    pl_emu_select_ordinal(device);
    return pl_emu_error(pl_emu_ready(PL_EMU_CONTEXT));
}

cudaError_t cudaGetDevice(int *device) {
    PL_EMU_RUNTIME_CALL(PL_EMU_DRIVER);
    *device = pl_emu_current_ordinal();
    return cudaSuccess;
}

static cudaError_t describe(int ordinal, struct cudaDeviceProp *p) {
    cudaError_t error = check_ordinal(ordinal);
    if (error != cudaSuccess) return error;
    const pl_emu_machine *machine = pl_emu_settings();
    int gpu = machine->gpu_of_ordinal[ordinal];
    *p = (struct cudaDeviceProp){
        .name = "Emulated GPU",
        .uuid = {{0, 0, 0, (char)gpu}},
        .totalGlobalMem = machine->total_bytes[gpu],
        .major = machine->capability / 10,
        .minor = machine->capability % 10,
        .multiProcessorCount = machine->multiprocessors[gpu],
        .sharedMemPerBlock = 48 * PL_KIB,
        .sharedMemPerBlockOptin = machine->block_shared_bytes,
        .regsPerBlock = 65536,
        .warpSize = PL_EMU_WARP,
        .maxThreadsPerBlock = PL_EMU_MAX_THREADS,
        .maxThreadsDim = {1024, 1024, 64},
        .maxGridSize = {INT32_MAX, 65535, 65535},
        .memPitch = INT32_MAX,
        .l2CacheSize = (int)(machine->total_bytes[gpu] / 2048),
        .unifiedAddressing = 1,
        .hostRegisterSupported = 1,
        .pciDomainID = 0xE000, /* one that no host has, so that a real device is never mistaken for it */
        .pciBusID = gpu + 1,
    };
    if (machine->sliced[gpu]) snprintf(p->name, sizeof p->name, "Emulated GPU MIG 1g");
    return cudaSuccess;
}

cudaError_t cudaDeviceGetP2PAttribute(int *value, enum cudaDeviceP2PAttr attr, int srcDevice, int dstDevice) {
    PL_EMU_RUNTIME_CALL(PL_EMU_DRIVER);
    if (check_ordinal(srcDevice) || check_ordinal(dstDevice) || srcDevice == dstDevice)
        return pl_emu_error(cudaErrorInvalidDevice);
    pl_emu_require(attr == cudaDevP2PAttrAccessSupported || attr == cudaDevP2PAttrNativeAtomicSupported,
                   "peer attribute %d is not emulated", (int)attr);
    const pl_emu_machine *machine = pl_emu_settings();
    bool nvlink = machine->nvlinks[machine->gpu_of_ordinal[srcDevice]][machine->gpu_of_ordinal[dstDevice]];
    *value = !machine->no_peer_access && (attr == cudaDevP2PAttrAccessSupported || nvlink);
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device) {
    PL_EMU_RUNTIME_CALL_AS("cudaGetDeviceProperties", false, PL_EMU_DRIVER, cudaErrorUnknown);
    return describe(device, prop);
}

cudaError_t cudaDeviceGetPCIBusId(char *pciBusId, int len, int device) {
    PL_EMU_RUNTIME_CALL(PL_EMU_DRIVER);
    struct cudaDeviceProp p;
    cudaError_t error = describe(device, &p);
    if (error == cudaSuccess) snprintf(pciBusId, (size_t)len, "%04X:%02X:00.0", p.pciDomainID, p.pciBusID);
    return error;
}

static int attribute_of(const struct cudaDeviceProp *p, enum cudaDeviceAttr attribute) {
    switch (attribute) {
    case cudaDevAttrComputeCapabilityMajor: return p->major;
    case cudaDevAttrComputeCapabilityMinor: return p->minor;
    case cudaDevAttrMultiProcessorCount: return p->multiProcessorCount;
    case cudaDevAttrMaxSharedMemoryPerBlockOptin: return (int)p->sharedMemPerBlockOptin;
    case cudaDevAttrL2CacheSize: return p->l2CacheSize;
    case cudaDevAttrHostRegisterSupported: return p->hostRegisterSupported;
    case cudaDevAttrComputeMode: return cudaComputeModeDefault;
    default: pl_emu_violation("attribute %d is not emulated", (int)attribute);
    }
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attr, int device) {
    PL_EMU_RUNTIME_CALL(PL_EMU_DRIVER);
    struct cudaDeviceProp p;
    cudaError_t error = describe(device, &p);
    if (error == cudaSuccess) *value = attribute_of(&p, attr);
    return error;
}

cudaError_t cudaDeviceSynchronize(void) {
    PL_EMU_RUNTIME_CALL(PL_EMU_CONTEXT);
    pl_emu_forbid_capture();
    pl_emu_finish_device();
    return cudaSuccess;
}

cudaError_t cudaGetLastError(void) {
    return pl_emu_last_error(true);
}

cudaError_t cudaPeekAtLastError(void) {
    return pl_emu_last_error(false);
}

typedef struct {
    cudaError_t error;
    const char *name, *text;
} error_words;

static const error_words *words_for(cudaError_t error) {
#define ERROR(code, text) {code, #code, text}
    static const error_words known[] = {
        ERROR(cudaSuccess, "no error"),
        ERROR(cudaErrorInvalidValue, "invalid argument"),
        ERROR(cudaErrorMemoryAllocation, "out of memory"),
        ERROR(cudaErrorInsufficientDriver, "CUDA driver version is insufficient for CUDA runtime version"),
        ERROR(cudaErrorNoDevice, "no CUDA-capable device is detected"),
        ERROR(cudaErrorInvalidDevice, "invalid device ordinal"),
        ERROR(cudaErrorNoKernelImageForDevice, "no kernel image is available for execution on the device"),
        ERROR(cudaErrorPeerAccessUnsupported, "peer access is not supported between these two devices"),
        ERROR(cudaErrorNotReady, "device not ready"),
        ERROR(cudaErrorLaunchOutOfResources, "too many resources requested for launch"),
        ERROR(cudaErrorLaunchFailure, "unspecified launch failure"),
        ERROR(cudaErrorUnknown, "unknown error"),
    };
    size_t i = 0;
    while (i + 1 < PL_COUNT(known) && known[i].error != error) i++;
    return &known[i];
}

const char *cudaGetErrorName(cudaError_t error) {
    return words_for(error)->name;
}

const char *cudaGetErrorString(cudaError_t error) {
    return words_for(error)->text;
}
