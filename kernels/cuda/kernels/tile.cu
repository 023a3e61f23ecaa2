/* tile.cu: out = epilogue(in * W' + bias) for many rows: quantised matrices, experts, and dense ones where
 * the fused epilogue is worth more than cuBLASLt's lead.
 * Shapes: as in stream.cu.
 * Layout: a block makes 128 outputs of 32, 64 or 128 rows. Each warp reads the weights of 32 outputs into its
 *         registers, two runs ahead, and all share `in`, which is copied to shared memory in stages. Where
 *         blocks are few, several share K, and the last of them to end adds up their sums.
 * Bytes:  W once for each tile of rows, mostly from L2 after the first; `in` once for every 128 outputs.
 * Bound:  memory bandwidth up to about 64 rows, then the tensor cores.
 * Order:  depends on the number of splits, and so on the batch. */
#include "kernels/cuda/device/epilogue.cuh"
#include "kernels/cuda/device/readers.cuh"

namespace {

constexpr uint32_t THREADS = 128, OUTPUTS = 128, CHUNKS = PL_RUN / 8;
constexpr uint32_t PART_ROWS = 32, PITCH = OUTPUTS + 4; /* of the sums on their way to the epilogue */

template <typename Reader_, uint32_t ROWS_>
struct tiling {
    using Reader = Reader_;
    static constexpr uint32_t ROWS = ROWS_, STAGES = ROWS > 64 ? 3 : 4, RESIDENT = ROWS > 32 ? 2 : 3;
    static constexpr int ROW_TILES = ROWS / 8, COPIES = ROWS * CHUNKS / THREADS;
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
    static constexpr int RUNS = 1; /* without cp.async, the copies of `in` need the registers */
#else
    static constexpr int RUNS = 2;
#endif
    static constexpr uint32_t SHARED_BYTES = PL_MAX(STAGES * ROWS * CHUNKS * 16, PART_ROWS *PITCH * 4);
    using sums = float[2][ROW_TILES][4];
};

/* Two rows are read at once, by either reader's columns, and must fall in different banks. */
__device__ __forceinline__ uint32_t place_of(uint32_t row, uint32_t chunk) {
    return row * CHUNKS + (chunk ^ row % 2 * 5);
}

template <typename T, typename Tile>
__device__ __forceinline__ void multiply(const pl_cuda_product &p, const pl_cuda_tile &tile,
                                         typename Tile::sums &sums) {
    using Reader = typename Tile::Reader;
    uint32_t share = pl_cover(pl_cover(p.depth, PL_RUN), gridDim.z) * PL_RUN;
    uint32_t begin = blockIdx.z * share, end = min(begin + share, p.depth);
    const Reader reader(p, tile.expert, blockIdx.y * OUTPUTS + pl_warp() * 32);
    typename Reader::run weights[Tile::RUNS];
#pragma unroll
    for (int n = 0; n < Tile::RUNS; n++) weights[n] = reader.load(begin + n * PL_RUN, end);
    pl_await_inputs();

    uint32_t rows[Tile::COPIES];
#pragma unroll
    for (int n = 0; n < Tile::COPIES; n++)
        rows[n] =
            pl_input_row(p, tile.first_slot + min((n * THREADS + threadIdx.x) / CHUNKS, tile.slots - 1));
    auto stage_of = [&](uint32_t first) {
        return PL_SHARED(uint4) + first / PL_RUN % Tile::STAGES * Tile::ROWS * CHUNKS;
    };
    auto copy_inputs = [&](uint32_t first) {
        uint32_t chunk = threadIdx.x % CHUNKS, column = first + 8 * chunk;
        const T *from = static_cast<const T *>(p.in) + min(column, p.depth - 8);
        uint4 *to = stage_of(first) + place_of(threadIdx.x / CHUNKS, chunk);
#pragma unroll
        for (int n = 0; n < Tile::COPIES; n++)
            if (first < end) pl_copy_async(to + n * THREADS, from + (size_t)rows[n] * p.depth, column < end);
        pl_copy_commit();
    };
#pragma unroll 1
    for (uint32_t stage = 0; stage + 1 < Tile::STAGES; stage++) copy_inputs(begin + stage * PL_RUN);

#pragma unroll 1
    for (uint32_t first = begin; first < end;) {
#pragma unroll
        for (int n = 0; n < Tile::RUNS; n++, first += PL_RUN) {
            if (first >= end) continue;
            pl_copy_wait<Tile::STAGES - 2>();
            __syncthreads();
            copy_inputs(first + (Tile::STAGES - 1) * PL_RUN);
            const uint4 *x = stage_of(first);
            auto inputs = [&](int step, int r) {
                return x[8 * r * CHUNKS + place_of(pl_lane() / 4, Reader::column(step) / 8)];
            };
            reader.multiply(weights[n], first, inputs, sums);
            weights[n] = reader.load(first + Tile::RUNS * PL_RUN, end);
        }
    }
}

/* Block-wide. True in the one block that then has the sums over all of K, added in the splits' order. */
template <typename Tile>
__device__ __forceinline__ bool gather_splits(float4 *parts, uint32_t *arrivals, typename Tile::sums &sums) {
    constexpr int QUADS = 2 * Tile::ROW_TILES;
    uint32_t block = blockIdx.y * gridDim.x + blockIdx.x;
    parts += block * gridDim.z * QUADS * THREADS + threadIdx.x;
#pragma unroll
    for (int i = 0; i < QUADS; i++) {
        float(&s)[4] = sums[i % 2][i / 2];
        parts[(blockIdx.z * QUADS + i) * THREADS] = {s[0], s[1], s[2], s[3]};
        s[0] = s[1] = s[2] = s[3] = 0;
    }
    if (!pl_arrives_last(arrivals + block, gridDim.z)) return false;
#pragma unroll 1
    for (uint32_t split = 0; split < gridDim.z; split++) {
#pragma unroll
        for (int i = 0; i < QUADS; i++) {
            float4 part = __ldcg(parts + (split * QUADS + i) * THREADS);
            float(&s)[4] = sums[i % 2][i / 2];
            s[0] += part.x, s[1] += part.y, s[2] += part.z, s[3] += part.w;
        }
    }
    return true;
}

/* Block-wide. The sums pass through shared memory, so that a thread has eight adjacent outputs. */
template <typename T, typename Tile>
__device__ __forceinline__ void conclude(const pl_cuda_product &p, const typename Tile::sums &sums) {
    pl_cuda_tile tile = pl_tile_of(p, blockIdx.x, Tile::ROWS);
    float *shared = PL_SHARED(float);
    float *mine = shared + (pl_lane() % 4 * 2 * PITCH + pl_warp() * 32 + pl_lane() / 4 * 4);
#pragma unroll 1
    for (uint32_t first = 0; first < tile.slots; first += PART_ROWS) {
        __syncthreads();
#pragma unroll
        for (uint32_t i = 0; i < 2 * Tile::ROW_TILES; i++) {
            uint32_t r = i / 2, odd = i % 2;
            if (8 * r / PART_ROWS * PART_ROWS == first)
                *reinterpret_cast<float4 *>(mine + (8 * r % PART_ROWS + odd) * PITCH) = {
                    sums[0][r][odd], sums[0][r][2 + odd], sums[1][r][odd], sums[1][r][2 + odd]};
        }
        __syncthreads();
        uint32_t o = 8 * threadIdx.x % OUTPUTS, output = blockIdx.y * OUTPUTS + o;
        uint32_t rows = output < p.outputs ? min(tile.slots - first, PART_ROWS) : 0;
#pragma unroll 1
        for (uint32_t r = 8 * threadIdx.x / OUTPUTS; r < rows; r += 8 * THREADS / OUTPUTS)
            pl_apply_epilogue<T>(p, tile.first_slot + first + r, output,
                                 pl_load_octet(static_cast<const float *>(shared) + (r * PITCH + o)));
    }
}

/* Blocks are [tile of rows, tile of outputs, split], so that those which run together share weights. */
template <typename T, typename Tile>
__global__ void __launch_bounds__(THREADS, Tile::RESIDENT)
    tile_kernel(pl_cuda_product p, float4 *parts, uint32_t *arrivals) {
    pl_release_next();
    if (p.tiles) pl_await_inputs();
    pl_cuda_tile tile = pl_tile_of(p, blockIdx.x, Tile::ROWS);
    if (tile.slots == 0) return;
    typename Tile::sums sums = {};
    multiply<T, Tile>(p, tile, sums);
    if (gridDim.z == 1 || gather_splits<Tile>(parts, arrivals, sums)) conclude<T, Tile>(p, sums);
}

template <typename Tile>
uint32_t choose_splits(const pl_cuda_queue *q, uint32_t blocks, uint32_t depth) {
    constexpr uint32_t FEWEST_RUNS = 2;
    uint32_t runs = pl_cover(depth, PL_RUN);
    size_t room = q->scratch.blas_bytes / (sizeof(float) * Tile::ROWS * OUTPUTS);
    uint32_t splits = (uint32_t)PL_MIN(room, Tile::RESIDENT * q->multiprocessors) / blocks;
    splits = PL_MIN(splits, PL_MIN(runs / FEWEST_RUNS, q->tuning.tile_splits));
    return splits < 2 || blocks > q->scratch.arrival_count ? 1 : pl_cover(runs, pl_cover(runs, splits));
}

template <typename T, typename Tile>
void launch(const pl_cuda_queue *q, const pl_cuda_product *p) {
    dim3 grid(p->tiles ? p->tile_count : pl_cover(p->rows, Tile::ROWS), pl_cover(p->outputs, OUTPUTS));
    grid.z = choose_splits<Tile>(q, grid.x * grid.y, p->depth);
    pl_launch_early(q->early, tile_kernel<T, Tile>, grid, THREADS, Tile::SHARED_BYTES, q->stream, *p,
                    static_cast<float4 *>(q->scratch.blas), q->scratch.arrivals);
}

template <typename T>
void choose_and_launch(const pl_cuda_queue *q, const pl_cuda_product *p) {
    using Dense = pl_dense_reader<T, 4>;
    using Coded = pl_coded_reader<T>;
    bool coded = p->weights.coding.bits != 0;
    switch (pl_cuda_tile_rows(q, p->rows, coded)) {
    case 128: return launch<T, tiling<Dense, 128>>(q, p);
    case 64: return (coded ? launch<T, tiling<Coded, 64>> : launch<T, tiling<Dense, 64>>)(q, p);
    default: return (coded ? launch<T, tiling<Coded, 32>> : launch<T, tiling<Dense, 32>>)(q, p);
    }
}

} // namespace

void pl_cuda_tile_product(const pl_cuda_queue *q, const pl_cuda_product *p) {
    PL_FOR_DTYPE(q->shape.dtype, choose_and_launch)(q, p);
}
