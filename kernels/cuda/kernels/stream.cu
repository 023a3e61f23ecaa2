/* stream.cu: out = epilogue(in * W' + bias) for up to 16 rows and a dense W, which goes straight to
 * registers.
 * Shapes: as in ring.cu, whose rival this is.
 * Layout: a block makes 16 or 32 outputs, and its warps share K. A lane's eight adjacent columns serve as
 *         its part of two fragments. That permutes the depth, which does no harm, since the inputs are
 *         permuted alike. A warp asks for all of a trip's weights together, because ptxas counts them on
 *         one scoreboard, and for its first before the kernel before it has ended.
 * Bytes:  W once, from memory. `in` comes from the caches.
 * Bound:  memory bandwidth. Each warp has 4 or 8 KiB of W in flight.
 * Order:  fixed by the shape, and by whether R is over 8. */
#include "kernels/cuda/device/epilogue.cuh"

namespace {

/* With more rows, twice the outputs share each load of `in`. */
template <int ROW_TILES_>
struct tiling {
    static constexpr int ROW_TILES = ROW_TILES_, PAIRS = ROW_TILES; /* of 8 rows, and of a lane's outputs */
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 750
    static constexpr int STEPS = 2; /* the V100's pl_mma needs registers of its own */
#else
    static constexpr int STEPS = 4; /* of 32 columns, in a trip */
#endif
    static constexpr uint32_t WARPS = ROW_TILES == 1 ? 8 : 12; /* the most in a block */
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 900
    static constexpr uint32_t BLOCKS = ROW_TILES == 1 ? 2 : 1; /* older cards need a few more registers */
#else
    static constexpr uint32_t BLOCKS = ROW_TILES == 1 ? 3 : 1; /* the most on a multiprocessor */
#endif
    static constexpr uint32_t ROWS = 8 * ROW_TILES, OUTPUTS = 16 * PAIRS;
    static constexpr uint32_t PITCH = OUTPUTS + 4; /* of the warps' sums; spreads them over the banks */
    /* [o][r][i] is for row 8r + 2t + i % 2 and output 2 * PAIRS * g + 2o + i / 2. */
    using sums = float[PAIRS][ROW_TILES][4];
};

/* This warp's share of K. Rows and outputs past the end repeat the last, and are dropped later. */
template <typename T, typename Tile>
__device__ __forceinline__ void multiply(const pl_cuda_product &p, typename Tile::sums &sums) {
    constexpr uint32_t OWN = 2 * Tile::PAIRS, TRIP = 32 * Tile::STEPS;
    const T *weights =
        static_cast<const T *>(p.weights.data) +
        (size_t)min(blockIdx.x * Tile::OUTPUTS + pl_lane() / 4 * OWN, p.outputs - OWN) * p.depth;
    uint4 w[Tile::STEPS][OWN], x[Tile::STEPS][Tile::ROW_TILES];
    auto load_weights = [&](uint32_t first) {
#pragma unroll
        for (uint32_t n = 0; n < Tile::STEPS * OWN; n++) {
            uint32_t column = first + n / OWN * 32 + pl_lane() % 4 * 8;
            w[n / OWN][n % OWN] = {};
            if (column < p.depth)
                w[n / OWN][n % OWN] = pl_load_streaming(weights + (n % OWN * p.depth + column));
        }
    };
    auto load_inputs = [&](uint32_t first) {
#pragma unroll
        for (uint32_t n = 0; n < Tile::STEPS * Tile::ROW_TILES; n++) {
            uint32_t step = n / Tile::ROW_TILES, r = n % Tile::ROW_TILES;
            uint32_t column = first + step * 32 + pl_lane() % 4 * 8,
                     row = min(8 * r + pl_lane() / 4, p.rows - 1);
            x[step][r] = {};
            if (column < p.depth)
                x[step][r] =
                    *reinterpret_cast<const uint4 *>(static_cast<const T *>(p.in) + (row * p.depth + column));
        }
    };
    uint32_t first = pl_warp() * TRIP;
    load_weights(first);
    pl_await_inputs();
#pragma unroll 1
    while (first < p.depth) {
        load_inputs(first);
#pragma unroll
        for (int n = 0; n < Tile::STEPS * Tile::ROW_TILES * Tile::PAIRS; n++) {
            int o = n % Tile::PAIRS, r = n / Tile::PAIRS % Tile::ROW_TILES,
                step = n / Tile::PAIRS / Tile::ROW_TILES;
            const uint4 &top = w[step][2 * o], &bottom = w[step][2 * o + 1], &in = x[step][r];
            pl_mma<T>(sums[o][r], {top.x, bottom.x, top.y, bottom.y}, in.x, in.y);
            pl_mma<T>(sums[o][r], {top.z, bottom.z, top.w, bottom.w}, in.z, in.w);
        }
        first += blockDim.x / PL_WARP * TRIP;
        load_weights(first);
    }
}

template <typename T, typename Tile>
__global__ void __launch_bounds__(Tile::WARPS *PL_WARP, Tile::BLOCKS) stream_kernel(pl_cuda_product p) {
    pl_release_next();
    typename Tile::sums sums = {};
    multiply<T, Tile>(p, sums);

    float *shared = PL_SHARED(float); /* [warps, ROWS, PITCH] */
    float *mine = shared + ((pl_warp() * Tile::ROWS + pl_lane() % 4 * 2) * Tile::PITCH +
                            pl_lane() / 4 * 2 * Tile::PAIRS);
#pragma unroll
    for (int o = 0; o < Tile::PAIRS; o++)
#pragma unroll
        for (int r = 0; r < Tile::ROW_TILES; r++)
#pragma unroll
            for (int i = 0; i < 4; i++) mine[(8 * r + i % 2) * Tile::PITCH + 2 * o + i / 2] = sums[o][r][i];
    __syncthreads();

#pragma unroll 1
    for (uint32_t i = 8 * threadIdx.x; i < p.rows * Tile::OUTPUTS; i += 8 * blockDim.x) {
        uint32_t r = i / Tile::OUTPUTS, o = i % Tile::OUTPUTS, output = blockIdx.x * Tile::OUTPUTS + o;
        if (output >= p.outputs) continue;
        pl_octet total = {};
        for (uint32_t warp = 0; warp < blockDim.x / PL_WARP; warp++)
            total += pl_load_octet(shared + ((warp * Tile::ROWS + r) * Tile::PITCH + o));
        pl_apply_epilogue<T>(p, r, output, total);
    }
}

template <typename T, typename Tile>
void launch(const pl_cuda_queue *q, const pl_cuda_product *p) {
    uint32_t blocks = pl_cover(p->outputs, Tile::OUTPUTS);
    uint32_t wanted = PL_MIN(q->tuning.stream_warps, Tile::WARPS * Tile::BLOCKS / 2);
    if (blocks <= q->multiprocessors) wanted = PL_MIN(2 * wanted, Tile::WARPS);
    uint32_t warps = PL_MIN(pl_cover(p->depth, 32 * Tile::STEPS), wanted);
    pl_launch_early(q->early, stream_kernel<T, Tile>, blocks, warps * PL_WARP,
                    sizeof(float) * warps * Tile::ROWS * Tile::PITCH, q->stream, *p);
}

template <typename T>
void choose_and_launch(const pl_cuda_queue *q, const pl_cuda_product *p) {
    (p->rows <= 8 ? launch<T, tiling<1>> : launch<T, tiling<2>>)(q, p);
}

} // namespace

void pl_cuda_stream_product(const pl_cuda_queue *q, const pl_cuda_product *p) {
    PL_FOR_DTYPE(q->shape.dtype, choose_and_launch)(q, p);
}
