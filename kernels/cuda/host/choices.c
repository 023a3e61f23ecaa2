#include "kernels/cuda/host/choices.h"

#include <stdlib.h>
#include <string.h>

static const char *const names[PL_CUDA_CANDIDATES] = {
    [PL_CUDA_BASELINE] = "baseline",
    [PL_CUDA_STREAMED] = "streamed",
    [PL_CUDA_CUBLASLT] = "cublaslt",
    [PL_CUDA_CUBLASLT_FP8] = "cublaslt-fp8",
    [PL_CUDA_DECODED_SLAB] = "decoded-slab",
    [PL_CUDA_CUTLASS_EXPERTS] = "cutlass-experts",
    [PL_CUDA_CUTLASS_ATTENTION] = "cutlass-attention",
    [PL_CUDA_CUSTOM_ALL_REDUCE] = "custom-all-reduce",
    [PL_CUDA_SYMMETRIC_WINDOWS] = "symmetric-windows",
    [PL_CUDA_SCATTERED_NORM] = "scattered-norm",
    [PL_CUDA_DEPENDENT_LAUNCH] = "dependent-launch",
};

static bool lists(const char *list, const char *name) {
    for (; *list; list += strspn(list, ",")) {
        size_t length = strcspn(list, ",");
        if (length == strlen(name) && strncmp(list, name, length) == 0) return true;
        list += length;
    }
    return false;
}

/* With PLIMSOLL_GPU_KERNELS=NAME,... those candidates run wherever they are offered, and no others do. */
pl_cuda_candidate pl_cuda_choose(pl_device *d, const pl_cuda_site *site) {
    (void)d;
    const char *forced = getenv("PLIMSOLL_GPU_KERNELS");
    if (!forced) return site->likeliest;
    for (pl_cuda_candidate c = PL_CUDA_BASELINE; c < PL_CUDA_CANDIDATES; c++)
        if (site->offered >> c & 1 && lists(forced, names[c])) return c;
    return PL_CUDA_BASELINE;
}
