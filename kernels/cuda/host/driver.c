#include "kernels/cuda/host/driver.h"

#include <stdio.h>

#define TOOLKIT_MAJOR (CUDART_VERSION / 1000)
#define TOOLKIT_MINOR (CUDART_VERSION % 1000 / 10)

static int driver_version(void) { /* 0 without a driver */
    int version = 0;
    return cudaDriverGetVersion(&version) == cudaSuccess ? version : 0;
}

static bool refuse_old_driver(pl_status *st) {
    int version = driver_version();
    const char *release = TOOLKIT_MAJOR == 12   ? " (525 or later)"
                          : TOOLKIT_MAJOR == 13 ? " (580 or later)"
                                                : "";
    return pl_fail(
        st, PL_DEVICE,
        "the NVIDIA driver supports CUDA %d.%d, but this build uses CUDA %d.%d; install a driver for "
        "CUDA %d%s, build with an older toolkit (12.0 or later), or use --device cpu",
        version / 1000, version % 1000 / 10, TOOLKIT_MAJOR, TOOLKIT_MINOR, TOOLKIT_MAJOR, release);
}

static const char *remedy_for(cudaError_t error) {
    switch (error) {
    case cudaErrorMemoryAllocation: return "free some of its memory (nvidia-smi lists its users)";
    case cudaErrorStubLibrary:
        return "take the toolkit's stubs folder out of LD_LIBRARY_PATH, or use --device cpu";
    case cudaErrorSystemDriverMismatch:
    case cudaErrorCompatNotSupportedOnDevice:
        return "the driver's library and kernel module differ, so restart the machine, or use --device cpu";
    case cudaErrorSystemNotReady: return "start nvidia-fabricmanager, or use --device cpu";
    case cudaErrorDevicesUnavailable:
        return "another process may hold it in exclusive mode, so choose a free GPU, or use --device cpu";
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorInvalidDeviceFunction:
    case cudaErrorUnsupportedPtxVersion:
    case cudaErrorJitCompilerNotFound:
    case cudaErrorJitCompilationDisabled:
        return "build for this card with -DCMAKE_CUDA_ARCHITECTURES=native, or use --device cpu";
    default: return "check the card with nvidia-smi and dmesg, or use --device cpu";
    }
}

bool pl_cuda_check(cudaError_t error, const char *doing, pl_status *st) {
    if (error == cudaSuccess) return true;
    (void)cudaGetLastError();
    if (error == cudaErrorInsufficientDriver) return refuse_old_driver(st);
    return pl_fail(st, error == cudaErrorMemoryAllocation ? PL_NO_FIT : PL_DEVICE,
                   "the GPU failed while %s: %s (%s); %s", doing, cudaGetErrorString(error),
                   cudaGetErrorName(error), remedy_for(error));
}

bool pl_cuda_check_launches(pl_status *st) {
    cudaError_t error = cudaGetLastError();
    return error == cudaErrorNotReady /* left by a poll */ || pl_cuda_check(error, "starting a kernel", st);
}

static bool count_devices(uint32_t *count, pl_status *st) {
    int visible = 0;
    cudaError_t error = cudaGetDeviceCount(&visible);
    *count = error == cudaSuccess ? (uint32_t)visible : 0;
    /* The runtime gives the same error for no driver as for an old one. */
    if (error == cudaErrorNoDevice || (error == cudaErrorInsufficientDriver && driver_version() == 0))
        return true;
    return pl_cuda_check(error, "starting the driver", st);
}

bool pl_cuda_describe(uint32_t ordinal, pl_device_info *info, pl_status *st) {
    uint32_t count = 0;
    if (!count_devices(&count, st)) return false;
    if (ordinal >= count)
        return pl_fail(st, PL_INVALID,
                       "there is no GPU %u among the %u visible; check --device-ids and CUDA_VISIBLE_DEVICES",
                       ordinal, count);
    struct cudaDeviceProp card;
    if (!pl_cuda_check(cudaGetDeviceProperties(&card, (int)ordinal), "describing itself", st)) return false;
    *info = (pl_device_info){.total_bytes = card.totalGlobalMem,
                             .capability = (uint32_t)(10 * card.major + card.minor),
                             .multiprocessors = (uint32_t)card.multiProcessorCount};
    snprintf(info->name, sizeof info->name, "%.*s", (int)sizeof info->name - 1, card.name);
    snprintf(info->bus_id, sizeof info->bus_id, "%04x:%02x:%02x.0", (unsigned)card.pciDomainID,
             card.pciBusID & 0xFFU, card.pciDeviceID & 0xFFU);
    return true;
}

/* This only ranks the choices, so a driver that will not say is no failure. */
static uint64_t linked_by(enum cudaDeviceP2PAttr attribute, uint32_t from, uint32_t count) {
    uint64_t bits = 0;
    for (uint32_t to = 0; to < count; to++) {
        int value = 0;
        if (to != from && cudaDeviceGetP2PAttribute(&value, attribute, (int)from, (int)to) == cudaSuccess)
            bits |= (uint64_t)(value != 0) << to;
    }
    (void)cudaGetLastError();
    return bits;
}

bool pl_cuda_list(pl_device_info *infos, uint32_t capacity, uint32_t *count, pl_status *st) {
    if (!count_devices(count, st)) return false;
    *count = PL_MIN(*count, capacity);
    for (uint32_t i = 0; i < *count; i++) {
        if (!pl_cuda_describe(i, &infos[i], st)) return false;
        infos[i].peers = linked_by(cudaDevP2PAttrAccessSupported, i, *count);
        infos[i].nvlinks = linked_by(cudaDevP2PAttrNativeAtomicSupported, i, *count); /* PCIe has none */
    }
    return true;
}
