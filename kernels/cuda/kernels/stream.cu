/* stream.cu: out = epilogue(in * W' + bias) for up to 16 rows, at the speed at which W can be read.
 * Shapes: in [R, K]; W [N, K]; N and K are multiples of 16. Summed in fp32.
 * Layout: a block makes 16 or 32 outputs, and its warps share K. Each asks for a run again as soon as it has
 *         used it, and for its first runs before the kernel before it has ended.
 *         For experts, a block's rows are a tile of one expert's slots, which it looks up on the device.
 * Bytes:  W once, from memory. `in` comes from the caches.
 * Bound:  memory bandwidth. Each warp has 1 to 8 KiB of W in flight.
 * Order:  fixed by the shape, and by whether R is over 8. */
#include "kernels/cuda/device/epilogue.cuh"
#include "kernels/cuda/device/readers.cuh"

namespace {

template <typename Reader_, int ROW_TILES_, int RUNS_, int WARPS_, int BLOCKS_>
struct tiling {
    using Reader = Reader_;
    static constexpr int ROW_TILES = ROW_TILES_; /* of 8 rows */
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 750
    static constexpr int RUNS = 1; /* the V100's pl_mma needs registers of its own */
#else
    static constexpr int RUNS = RUNS_; /* in flight */
#endif
    static constexpr uint32_t WARPS = WARPS_;   /* the most in a block */
    static constexpr uint32_t BLOCKS = BLOCKS_; /* the most on a multiprocessor */
    static constexpr uint32_t ROWS = 8 * ROW_TILES, OUTPUTS = 8 * Reader::OUTPUTS;
    static constexpr uint32_t PITCH = OUTPUTS + 4; /* of the warps' sums; spreads them over the banks */
    using sums = float[Reader::OUTPUTS / 2][ROW_TILES][4];
};

/* This warp's share of K. Rows past the end repeat the last, and are dropped later. */
template <typename T, typename Tile>
__device__ __forceinline__ void multiply(const pl_cuda_product &p, const pl_cuda_tile &tile,
                                         typename Tile::sums &sums) {
    using Reader = typename Tile::Reader;
    const Reader reader(p, tile.expert, blockIdx.x * Tile::OUTPUTS);
    uint32_t first = pl_warp() * Tile::RUNS * PL_RUN, stride = blockDim.x / PL_WARP * Tile::RUNS * PL_RUN;
    typename Reader::run weights[Tile::RUNS];
#pragma unroll
    for (int n = 0; n < Tile::RUNS; n++) weights[n] = reader.load(first + n * PL_RUN, p.depth);
    pl_await_inputs();

    const T *in[Tile::ROW_TILES];
#pragma unroll
    for (int r = 0; r < Tile::ROW_TILES; r++)
        in[r] =
            static_cast<const T *>(p.in) +
            (size_t)pl_input_row(p, tile.first_slot + min(8 * r + pl_lane() / 4, tile.slots - 1)) * p.depth;
    uint4 x[Tile::RUNS][2][Tile::ROW_TILES];
    auto load_inputs = [&](int n, uint32_t start) {
#pragma unroll
        for (int i = 0; i < 2 * Tile::ROW_TILES; i++) {
            uint32_t column = start + Reader::column(i % 2);
            x[n][i % 2][i / 2] = {};
            if (column < p.depth) x[n][i % 2][i / 2] = *reinterpret_cast<const uint4 *>(in[i / 2] + column);
        }
    };
#pragma unroll
    for (int n = 0; n < Tile::RUNS; n++) load_inputs(n, first + n * PL_RUN);

#pragma unroll 1
    for (; first < p.depth; first += stride) {
#pragma unroll
        for (int n = 0; n < Tile::RUNS; n++) {
            uint32_t start = first + n * PL_RUN;
            reader.multiply(weights[n], start, [&](int step, int r) { return x[n][step][r]; }, sums);
            weights[n] = reader.load(start + stride, p.depth);
            load_inputs(n, start + stride);
        }
    }
}

template <typename T, typename Tile>
__global__ void __launch_bounds__(Tile::WARPS *PL_WARP, Tile::BLOCKS) stream_kernel(pl_cuda_product p) {
    pl_release_next();
    if (p.tiles) pl_await_inputs();
    pl_cuda_tile tile = pl_tile_of(p, blockIdx.y, Tile::ROWS);
    if (tile.slots == 0) return;
    typename Tile::sums sums = {};
    multiply<T, Tile>(p, tile, sums);

    float *shared = PL_SHARED(float); /* [warps, ROWS, PITCH] */
    float *mine = shared + ((pl_warp() * Tile::ROWS + pl_lane() % 4 * 2) * Tile::PITCH +
                            pl_lane() / 4 * Tile::Reader::OUTPUTS);
#pragma unroll
    for (int o = 0; o < Tile::Reader::OUTPUTS / 2; o++)
#pragma unroll
        for (int r = 0; r < Tile::ROW_TILES; r++)
#pragma unroll
            for (int i = 0; i < 4; i++) mine[(8 * r + i % 2) * Tile::PITCH + 2 * o + i / 2] = sums[o][r][i];
    __syncthreads();

    tile = pl_tile_of(p, blockIdx.y, Tile::ROWS); /* again, which spares the loop its registers */
#pragma unroll 1
    for (uint32_t i = 8 * threadIdx.x; i < tile.slots * Tile::OUTPUTS; i += 8 * blockDim.x) {
        uint32_t r = i / Tile::OUTPUTS, o = i % Tile::OUTPUTS, output = blockIdx.x * Tile::OUTPUTS + o;
        if (output >= p.outputs) continue;
        pl_octet total = {};
        for (uint32_t warp = 0; warp < blockDim.x / PL_WARP; warp++)
            total += pl_load_octet(shared + ((warp * Tile::ROWS + r) * Tile::PITCH + o));
        pl_apply_epilogue<T>(p, tile.first_slot + r, output, total);
    }
}

template <typename T, typename Tile>
void launch(const pl_cuda_queue *q, const pl_cuda_product *p) {
    dim3 grid(pl_cover(p->outputs, Tile::OUTPUTS), p->tiles ? p->tile_count : 1);
    uint32_t wanted = PL_MIN(q->tuning.stream_warps, Tile::WARPS * Tile::BLOCKS / 2);
    if (grid.x * grid.y <= q->multiprocessors) wanted = PL_MIN(2 * wanted, Tile::WARPS);
    uint32_t warps = PL_MIN(pl_cover(p->depth, Tile::RUNS * PL_RUN), wanted);
    pl_launch_early(q->early, stream_kernel<T, Tile>, grid, warps * PL_WARP,
                    sizeof(float) * warps * Tile::ROWS * Tile::PITCH, q->stream, *p);
}

template <typename T>
void choose_and_launch(const pl_cuda_queue *q, const pl_cuda_product *p) {
    bool few = p->rows <= 8;
    if (!p->weights.coding.bits) /* with more rows, twice the outputs share each load of `in` */
        return (few ? launch<T, tiling<pl_dense_reader<T, 2>, 1, 2, 8, 3>>
                    : launch<T, tiling<pl_dense_reader<T, 4>, 2, 2, 12, 1>>)(q, p);
    if (pl_nibble_reader<T>::suits(p->weights))
        return (few ? launch<T, tiling<pl_nibble_reader<T>, 1, 2, 16, 1>>
                    : launch<T, tiling<pl_nibble_reader<T>, 2, 2, 12, 1>>)(q, p);
    launch<T, tiling<pl_coded_reader<T>, 2, 1, 12, 1>>(q, p);
}

} // namespace

void pl_cuda_stream_product(const pl_cuda_queue *q, const pl_cuda_product *p) {
    PL_FOR_DTYPE(q->shape.dtype, choose_and_launch)(q, p);
}
