/* fp8.cu: rounds a product's inputs to E4M3, with a scale for each row or for each 128 columns of it. They
 * are either given, or the activations of another product's sums.
 * Layout: a block for each row, which stays in registers.
 * Bytes:  1 written for each element, and 2 read, or 4 if it is gated.
 * Bound:  memory bandwidth in prefill, launch latency in decode.
 * Order:  a row's codes and scales depend on that row alone. */
#include "kernels/cuda/device/epilogue.cuh"
#include "kernels/cuda/device/narrow.cuh"
#include "kernels/cuda/device/sums.cuh"

namespace {

constexpr uint32_t KEPT = 4; /* octets for each thread */
constexpr uint32_t MAX_THREADS = PL_CUDA_MAX_NARROWED_ACTIVATION / (8 * KEPT);

template <typename T>
__global__ void __launch_bounds__(MAX_THREADS, 1)
    narrow_kernel(const void *in, uint32_t width, pl_cuda_fp8_rows to) {
    pl_release_next();
    pl_await_inputs();
    const uint4 *row = static_cast<const uint4 *>(in) + (size_t)blockIdx.x * width / 8;
    pl_narrow_row<T, KEPT>(to, blockIdx.x, width, [row](uint32_t col) { return row[col / 8]; });
}

/* Eight activations, from the one or two octets of sums that start at `output`. */
template <typename T, uint32_t PARTS>
__device__ __forceinline__ uint4 activate(const pl_cuda_product &p, const uint4 (&sums)[PARTS],
                                          float input_scale, uint32_t output) {
    pl_octet result;
#pragma unroll
    for (uint32_t part = 0; part < PARTS; part++) {
        pl_octet o = pl_unpack_sums<T>(p, sums[part], input_scale, output + 8 * part);
        if (p.bias) o += pl_load_octet(p.bias + output + 8 * part);
        auto apply = [&](pl_activation activation) {
#pragma unroll
            for (uint32_t i = 0; i < 8; i += PARTS)
                result.v[(8 * part + i) / PARTS] = PARTS == 2
                                                       ? pl_gate(activation, p.limit, o.v[i], o.v[i | 1])
                                                       : pl_activate(activation, o.v[i]);
        };
        /* Nearly every model has SiLU, which is spared a branch for each element. */
        if (p.activation == PL_SILU) {
            apply(PL_SILU);
        } else {
            apply(p.activation);
        }
    }
    return pl_pack_octet<T>(result);
}

/* All of a row's loads are in flight before the first is used. */
template <typename T, uint32_t PARTS>
__global__ void __launch_bounds__(MAX_THREADS, 1)
    activate_kernel(pl_cuda_product p, const void *sums, pl_cuda_narrowing next) {
    pl_release_next();
    pl_await_inputs();
    const uint32_t row = blockIdx.x, width = p.outputs / PARTS;
    const uint4 *from = static_cast<const uint4 *>(sums) + (size_t)row * p.outputs / 8;
    uint4 loaded[KEPT][PARTS], packed[KEPT] = {};
#pragma unroll
    for (uint32_t n = 0, octet = threadIdx.x; n < KEPT; n++, octet += blockDim.x) {
#pragma unroll
        for (uint32_t part = 0; part < PARTS; part++)
            loaded[n][part] = 8 * octet < width ? from[PARTS * octet + part] : uint4{0, 0, 0, 0};
    }
    const float input_scale = pl_missing_input_scale(p, row);
    if (p.unscaled_sums) __syncthreads(); /* the new scale takes its place */

#pragma unroll
    for (uint32_t n = 0, octet = threadIdx.x; n < KEPT; n++, octet += blockDim.x) {
        if (8 * octet >= width) continue;
        packed[n] = activate<T>(p, loaded[n], input_scale, 8 * PARTS * octet);
        if (!next.instead) static_cast<uint4 *>(p.out)[(size_t)row * width / 8 + octet] = packed[n];
    }
    pl_narrow_held<T>(next.to, row, width, packed);
}

template <typename T>
auto activate_kernel_for(pl_cuda_epilogue epilogue) {
    return epilogue == PL_CUDA_GATE ? activate_kernel<T, 2> : activate_kernel<T, 1>;
}

/* Few rows cannot fill the card, so each takes all the threads that it can use. */
template <typename... Parameters, typename... Arguments>
void launch_rows(const pl_cuda_queue *q, void (*kernel)(Parameters...), uint32_t rows, uint32_t width,
                 Arguments... arguments) {
    uint32_t threads =
        pl_threads_for(pl_cover(width, rows <= q->multiprocessors ? 8 : 8 * KEPT), MAX_THREADS);
    pl_launch_early(q->early, kernel, rows, threads, PL_WARP * sizeof(uint32_t), q->stream, arguments...);
}

} // namespace

void pl_cuda_narrow(const pl_cuda_queue *q, const void *in, uint32_t rows, uint32_t width,
                    const pl_cuda_fp8_rows *to) {
    launch_rows(q, PL_FOR_DTYPE(q->shape.dtype, narrow_kernel), rows, width, in, width, *to);
}

void pl_cuda_activate_narrow(const pl_cuda_queue *q, const pl_cuda_product *p, const void *sums,
                             const pl_cuda_narrowing *n) {
    auto kernel = PL_FOR_DTYPE(q->shape.dtype, activate_kernel_for)(p->epilogue);
    launch_rows(q, kernel, p->rows, p->out_stride, *p, sums, *n);
}
