/* absent.c: hopper.h in a build without those kernels. */
#include "common/base/status.h"
#include "kernels/cuda/hopper/hopper.h"

bool pl_hopper_is_built(void) {
    return false;
}

cudaError_t pl_hopper_prepare_products(pl_dtype dtype) {
    (void)dtype;
    return cudaErrorNoKernelImageForDevice;
}

cudaError_t pl_hopper_prepare_attention(pl_dtype dtype, uint32_t head_stride) {
    (void)dtype, (void)head_stride;
    return cudaErrorNoKernelImageForDevice;
}

void pl_hopper_product(const pl_cuda_queue *q, const pl_cuda_product *p) {
    (void)q, (void)p;
    PL_ASSERT(false);
}

void pl_hopper_attend(const pl_cuda_queue *q, const pl_batch *b, const pl_attend_args *a) {
    (void)q, (void)b, (void)a;
    PL_ASSERT(false);
}
