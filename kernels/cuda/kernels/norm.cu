/* norm.cu: residual += scale * delta + bias;
 *         out = (residual - mean) * gain / sqrt(variance + epsilon) + shift. An RMS norm has no mean.
 * Shapes: delta, out [R, H] in the model's type; residual [R, H] and the vectors [H] in fp32.
 * Layout: a block for each row, which stays in registers. With peers, that block first sums the ranks'
 *         deltas, and one more for each peer sends this rank's.
 * Bytes:  reads 6RH and writes 6RH.
 * Bound:  memory bandwidth at large R, latency at small R.
 * Order:  fixed by H, and by whether R is small. */
#include "kernels/cuda/device/peers.cuh"

namespace {

constexpr uint32_t HELD = 3; /* octets for each thread */
constexpr uint32_t FEW_ROWS = 64;
constexpr uint32_t MAX_THREADS = PL_CUDA_MAX_HIDDEN / (8 * HELD);

__device__ __forceinline__ uint32_t column_of(uint32_t octet) {
    return 8 * (octet * blockDim.x + threadIdx.x);
}

/* Block-wide: the mean of term(element) over the row. */
template <typename Term>
__device__ __forceinline__ float mean_of(const pl_octet (&x)[HELD], uint32_t hidden, Term term) {
    float sum = 0;
#pragma unroll
    for (uint32_t n = 0; n < HELD; n++) {
        if (column_of(n) >= hidden) continue;
#pragma unroll
        for (float element : x[n].v) sum += term(element);
    }
    return pl_block_reduce(sum, pl_plus{}, PL_SHARED(float)) / (float)hidden;
}

__device__ __forceinline__ void add_normalised(const pl_reduce_norm_args &a, uint32_t hidden,
                                               pl_octet (&x)[HELD]) {
    float scale = rsqrtf(mean_of(x, hidden, [](float v) { return v * v; }) + a.epsilon);
#pragma unroll
    for (uint32_t n = 0; n < HELD; n++) {
        uint32_t column = column_of(n);
        if (column >= hidden) continue;
        pl_octet gain = pl_load_octet(a.post_gain + column);
#pragma unroll
        for (int i = 0; i < 8; i++) x[n].v[i] *= scale * gain.v[i];
        if (!a.first) x[n] += pl_load_octet(a.residual + (size_t)blockIdx.x * hidden + column);
    }
}

template <typename T>
__global__ void __launch_bounds__(MAX_THREADS, 1)
    norm_kernel(pl_reduce_norm_args a, uint32_t hidden, pl_cuda_mailboxes peers) {
    pl_release_next();
    pl_await_inputs();
    size_t row_start = (size_t)blockIdx.x * hidden;
    const T *delta = static_cast<const T *>(a.delta) + row_start;
    if (peers.ranks > 0) {
        T *sum = reinterpret_cast<T *>(PL_SHARED(float) + PL_WARP);
        if (!pl_sum_over_peers(peers, delta, hidden, sum)) return;
        delta = sum;
    }

    /* Loads come before any store, and the gain before it is needed, so that their latencies overlap. */
    pl_octet x[HELD] = {}, gain[HELD] = {};
#pragma unroll
    for (uint32_t n = 0; n < HELD; n++) {
        uint32_t column = column_of(n);
        if (column >= hidden) continue;
        if (a.norm.gain) gain[n] = pl_load_octet(a.norm.gain + column);
        x[n] = pl_load_octet(delta + column);
#pragma unroll
        for (float &element : x[n].v) element *= a.scale;
        if (a.bias) x[n] += pl_load_octet(a.bias + column);
        if (!a.first && !a.post_gain) x[n] += pl_load_octet(a.residual + row_start + column);
    }
    if (a.post_gain) add_normalised(a, hidden, x);

    float mean = a.kind == PL_LAYER_NORM ? mean_of(x, hidden, [](float v) { return v; }) : 0.0F;
    float variance = mean_of(x, hidden, [mean](float v) { return (v - mean) * (v - mean); });
    float scale = rsqrtf(variance + a.epsilon);

#pragma unroll
    for (uint32_t n = 0; n < HELD; n++) {
        uint32_t column = column_of(n);
        if (column >= hidden) continue;
        pl_store_octet(a.residual + row_start + column, x[n]);
        if (!a.norm.gain) continue;
#pragma unroll
        for (int i = 0; i < 8; i++) x[n].v[i] = (x[n].v[i] - mean) * scale * gain[n].v[i];
        if (a.norm.bias) x[n] += pl_load_octet(a.norm.bias + column);
        pl_store_octet(static_cast<T *>(a.out) + row_start + column, x[n]);
    }
}

} // namespace

void pl_cuda_norm(const pl_cuda_queue *q, uint32_t rows, const pl_reduce_norm_args *a,
                  const pl_cuda_mailboxes *peers) {
    auto kernel = PL_FOR_DTYPE(q->shape.dtype, norm_kernel);
    uint32_t hidden = q->shape.hidden;
    /* Few rows cannot fill the card, so each takes all the threads that it can use. */
    uint32_t threads = pl_threads_for(pl_cover(hidden, rows <= FEW_ROWS ? 8 : 8 * HELD), MAX_THREADS);
    pl_launch_early(q->early, kernel, dim3(rows, peers ? peers->ranks : 1), threads,
                    PL_WARP * sizeof(float) + (peers ? 2 * hidden : 0), q->stream, *a, hidden,
                    peers ? *peers : pl_cuda_mailboxes{});
}
