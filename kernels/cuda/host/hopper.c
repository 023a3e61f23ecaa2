/* hopper.c: loads the kernels that only compute capability 9.0 can run, where the build has them. */
#include "kernels/cuda/hopper/hopper.h"

#include "kernels/cuda/host/choices.h"
#include "kernels/cuda/host/operations.h"

static void note_loading(pl_device *d, cudaError_t error) {
    pl_cuda_check(error, "loading kernels", &d->failure);
    pl_cuda_tried(d);
}

bool pl_cuda_load_hopper(pl_device *d) {
    const pl_shape *s = &d->queue.shape;
    d->hopper = pl_hopper_is_built() && d->queue.capability == PL_HOPPER_CAPABILITY;
    if (!d->hopper) return true;
    if (s->experts_shapes > 0 && pl_cuda_try(d, PL_CUDA_BIT(PL_CUDA_CUTLASS_EXPERTS)))
        note_loading(d, pl_hopper_prepare_products(s->dtype));
    for (uint32_t i = 0; i < s->attention_shapes; i++) {
        const pl_attention_shape *shape = &s->attention[i];
        if (pl_hopper_takes_attention(shape) && pl_cuda_try(d, PL_CUDA_BIT(PL_CUDA_CUTLASS_ATTENTION)))
            note_loading(d, pl_hopper_prepare_attention(s->dtype, shape->head_stride));
    }
    return pl_cuda_healthy(d);
}
