/* mix.cu: out += the sum over a row's routes of weight * the result in that route's slot. If the router gates
 * a shared expert, whose result is in `out`, that is first multiplied by its own weight.
 * Shapes: results [slots, H]; out [R, H]. Summed in fp32.
 * Layout: a thread for eight columns of a row. It asks for eight routes' results before it uses any.
 * Bytes:  2 read for each element of a slot, and 2 written for each of `out`. A padding row reads none.
 * Bound:  memory bandwidth in prefill, two trips to L2 in decode.
 * Order:  a row sums its routes in their order, wherever their slots are. */
#include "kernels/cuda/device/numbers.cuh"
#include "kernels/cuda/routing.h"

namespace {

constexpr uint32_t THREADS = 128, IN_FLIGHT = 8;

struct mixture {
    const pl_routed_expert *routes;
    const uint32_t *route_slots;
    const float *shared_weights; /* or NULL */
    const void *results;
    void *out;
    uint32_t hidden, used;
    bool first;
};

/* Blocks are [row, part of its columns]. */
template <typename T>
__global__ void __launch_bounds__(THREADS, 6) mix_kernel(mixture m) {
    pl_release_next();
    pl_await_inputs();
    uint32_t col = 8 * (blockIdx.y * blockDim.x + threadIdx.x);
    if (col >= m.hidden) return;
    const pl_routed_expert *routes = m.routes + (size_t)blockIdx.x * m.used;
    const uint32_t *route_slots = m.route_slots + (size_t)blockIdx.x * m.used;
    const T *results = static_cast<const T *>(m.results) + col;
    T *out = static_cast<T *>(m.out) + ((size_t)blockIdx.x * m.hidden + col);
    const uint4 before = m.first ? uint4{} : *reinterpret_cast<const uint4 *>(out);
    const float shared_weight = m.shared_weights ? m.shared_weights[blockIdx.x] : 1.0F;
    pl_octet sum = {};
#pragma unroll 1
    for (uint32_t first = 0; first < m.used; first += IN_FLIGHT) {
        uint32_t slots[IN_FLIGHT];
        float weights[IN_FLIGHT];
        uint4 packed[IN_FLIGHT] = {};
#pragma unroll
        for (uint32_t n = 0; n < IN_FLIGHT; n++)
            slots[n] = first + n < m.used ? route_slots[first + n] : PL_CUDA_NO_SLOT;
#pragma unroll
        for (uint32_t n = 0; n < IN_FLIGHT; n++) {
            bool present = slots[n] != PL_CUDA_NO_SLOT;
            weights[n] = present ? routes[first + n].weight : 0.0F;
            if (present) packed[n] = *reinterpret_cast<const uint4 *>(results + (size_t)slots[n] * m.hidden);
        }
#pragma unroll
        for (uint32_t n = 0; n < IN_FLIGHT; n++) {
            pl_octet result = pl_unpack_octet<T>(packed[n]);
#pragma unroll
            for (uint32_t i = 0; i < 8; i++) sum.v[i] += weights[n] * result.v[i];
        }
    }
    const pl_octet shared = pl_unpack_octet<T>(before);
#pragma unroll
    for (uint32_t i = 0; i < 8; i++) sum.v[i] += shared_weight * shared.v[i];
    pl_store_octet(out, sum);
}

} // namespace

cudaError_t pl_cuda_load_mix(pl_dtype dtype) {
    cudaFuncAttributes attributes;
    return cudaFuncGetAttributes(&attributes, (const void *)PL_FOR_DTYPE(dtype, mix_kernel));
}

void pl_cuda_mix(const pl_cuda_queue *q, uint32_t rows, const pl_experts_args *a) {
    mixture m = {};
    m.routes = a->routes;
    m.route_slots = q->scratch.routing.route_slots;
    m.results = q->scratch.work;
    m.out = a->out;
    m.hidden = pl_expert_size(&a->shape, q->shape.hidden);
    m.used = a->shape.width > 0 ? a->shape.used : 0;
    if (a->router && a->router->gates_shared && !a->first)
        m.shared_weights = q->scratch.routing.shared_weights;
    m.first = a->first;
    uint32_t threads = pl_threads_for(m.hidden / 8, THREADS);
    pl_launch_early(q->early, PL_FOR_DTYPE(q->shape.dtype, mix_kernel),
                    dim3(rows, pl_cover(m.hidden / 8, threads)), threads, 0, q->stream, m);
}
