/* product.cu: out = epilogue(in * W' + bias) for a few rows, at the speed at which W can be read.
 * Shapes: in [R, K]; W [N, K], row-major; N and K are multiples of 16. Summed in fp32.
 * Layout: a block makes 16 or 32 outputs of up to 32 rows, and its warps share K. W is the tensor cores'
 *         large operand and goes from memory straight to registers: a lane's 16 bytes serve as its part of
 *         two fragments. That permutes K, which does no harm, since `in` is permuted alike.
 *         A quantised W is decoded on the way, from one or two words for the same eight columns.
 *         For experts, a block's rows are a tile of one expert's slots, which it looks up on the device.
 * Bytes:  2NK from memory, once for every 32 rows. `in` comes from the caches.
 * Bound:  memory bandwidth. Each warp has 4 to 8 KiB of W in flight.
 * Order:  fixed by K and by whether R is over 16. */
#include "kernels/cuda/epilogue.cuh"
#include "kernels/cuda/weights.cuh"

namespace {

constexpr uint32_t MAX_WARPS = 8;
constexpr uint32_t STEP = 32; /* the columns that four lanes load at once */

template <int ROW_TILES_, bool CODED_ = false>
struct tiling {
    static constexpr bool CODED = CODED_;
    static constexpr int ROW_TILES = ROW_TILES_; /* of 8 rows */
    /* Tiles of 16 outputs. With more rows, two share each load of `in`. */
    static constexpr int OUTPUT_TILES = ROW_TILES == 1 ? 1 : 2;
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 750
    static constexpr int STEPS = CODED            ? 1
                                 : ROW_TILES == 1 ? 4
                                                  : 2; /* the V100's pl_mma needs registers of its own */
#else
    static constexpr int STEPS = CODED            ? 2 / OUTPUT_TILES
                                 : ROW_TILES <= 2 ? 4
                                                  : 2; /* loaded before any is used */
#endif
    static constexpr uint32_t ROWS = 8 * ROW_TILES, OUTPUTS = 16 * OUTPUT_TILES;
    static constexpr uint32_t PITCH = OUTPUTS + 4; /* of the warps' sums; spreads them over the banks */
    static constexpr int BLOCKS = ROW_TILES == 1 ? 3 : 2; /* on a multiprocessor */
    using sums = float[OUTPUT_TILES][ROW_TILES][4];
};

/* The block's rows. A plain product is one expert's, with a slot for each row. */
__device__ __forceinline__ pl_cuda_tile tile_of(const pl_cuda_product &p, uint32_t index, uint32_t rows) {
    return p.tiles ? p.tiles[index] : pl_cuda_tile{0, index * rows, min(rows, p.rows - index * rows)};
}

__device__ __forceinline__ size_t input_row(const pl_cuda_product &p, uint32_t slot) {
    return p.slot_rows ? p.slot_rows[slot] : slot;
}

/* This warp's share of K. Rows and outputs past the end repeat the last, and are dropped later. */
template <typename T, typename Tile>
__device__ __forceinline__ void multiply(const pl_cuda_product &p, const pl_cuda_tile &tile,
                                         typename Tile::sums &sums) {
    uint32_t g = pl_lane() / 4, t = pl_lane() % 4;
    const T *weights[2 * Tile::OUTPUT_TILES], *in[Tile::ROW_TILES];
    uint32_t outputs[2 * Tile::OUTPUT_TILES];
#pragma unroll
    for (int i = 0; i < 2 * Tile::OUTPUT_TILES; i++) {
        outputs[i] = tile.expert * p.outputs + min(blockIdx.x * Tile::OUTPUTS + 8 * i + g, p.outputs - 1);
        weights[i] =
            static_cast<const T *>(p.weights.data) + (Tile::CODED ? 0 : (size_t)outputs[i] * p.depth);
    }
#pragma unroll
    for (int r = 0; r < Tile::ROW_TILES; r++)
        in[r] = static_cast<const T *>(p.in) +
                input_row(p, tile.first_slot + min(8 * r + g, tile.slots - 1)) * p.depth;
    uint32_t tables = Tile::CODED && p.weights.order ? tile.expert * p.depth : 0;

    constexpr uint32_t RUN = Tile::STEPS * STEP;
#pragma unroll 1
    for (uint32_t first = pl_warp() * RUN; first < p.depth; first += blockDim.x / PL_WARP * RUN) {
        uint4 w[Tile::STEPS][2 * Tile::OUTPUT_TILES] = {}, x[Tile::STEPS][Tile::ROW_TILES] = {};
#pragma unroll
        for (int s = 0; s < Tile::STEPS; s++) {
            uint32_t column = first + s * STEP + 8 * t;
            if (column >= p.depth) continue;
#pragma unroll
            for (int i = 0; i < 2 * Tile::OUTPUT_TILES; i++)
                w[s][i] = Tile::CODED ? pl_decode_octet<T>(p.weights, outputs[i], tables + column,
                                                           pl_load_codes(&p.weights, outputs[i], column))
                                      : pl_load_streaming(weights[i] + column);
#pragma unroll
            for (int r = 0; r < Tile::ROW_TILES; r++)
                x[s][r] = __ldg(reinterpret_cast<const uint4 *>(in[r] + column));
        }
#pragma unroll
        for (int s = 0; s < Tile::STEPS; s++) {
#pragma unroll
            for (int o = 0; o < Tile::OUTPUT_TILES; o++) {
                const uint4 &top = w[s][2 * o], &bottom = w[s][2 * o + 1];
                const uint32_t early[4] = {top.x, bottom.x, top.y, bottom.y};
                const uint32_t late[4] = {top.z, bottom.z, top.w, bottom.w};
#pragma unroll
                for (int r = 0; r < Tile::ROW_TILES; r++) {
                    pl_mma<T>(sums[o][r], early, x[s][r].x, x[s][r].y);
                    pl_mma<T>(sums[o][r], late, x[s][r].z, x[s][r].w);
                }
            }
        }
    }
}

template <typename T, typename Tile>
__global__ void __launch_bounds__(MAX_WARPS *PL_WARP, Tile::BLOCKS) product_kernel(pl_cuda_product p) {
    pl_cuda_tile tile = tile_of(p, blockIdx.y, Tile::ROWS);
    if (tile.slots == 0) return;
    typename Tile::sums sums = {};
    multiply<T, Tile>(p, tile, sums);

    float *shared = PL_SHARED(float); /* [warps, ROWS, PITCH] */
    float *mine = shared + ((pl_warp() * Tile::ROWS + pl_lane() % 4 * 2) * Tile::PITCH + pl_lane() / 4);
#pragma unroll
    for (int o = 0; o < Tile::OUTPUT_TILES; o++)
#pragma unroll
        for (int r = 0; r < Tile::ROW_TILES; r++)
#pragma unroll
            for (int i = 0; i < 4; i++)
                mine[(8 * r + i % 2) * Tile::PITCH + 16 * o + i / 2 * 8] = sums[o][r][i];
    __syncthreads();

    tile = tile_of(p, blockIdx.y, Tile::ROWS); /* again, which spares the loop its registers */
    for (uint32_t i = 8 * threadIdx.x; i < Tile::ROWS * Tile::OUTPUTS; i += 8 * blockDim.x) {
        uint32_t r = i / Tile::OUTPUTS, o = i % Tile::OUTPUTS;
        uint32_t row = tile.first_slot + r, output = blockIdx.x * Tile::OUTPUTS + o;
        if (r >= tile.slots || output >= p.outputs) continue;
        pl_octet total = {};
        for (uint32_t warp = 0; warp < blockDim.x / PL_WARP; warp++)
            total += pl_load_octet(shared + ((warp * Tile::ROWS + r) * Tile::PITCH + o));
        pl_apply_epilogue<T>(p, row, output, total);
    }
}

template <typename Tile>
void launch_product(const pl_cuda_queue *q, const pl_cuda_product *p) {
    auto kernel =
        q->shape.dtype == PL_BF16 ? product_kernel<__nv_bfloat16, Tile> : product_kernel<__half, Tile>;
    uint32_t warps = PL_MIN(pl_cover(p->depth, Tile::STEPS * STEP), MAX_WARPS);
    dim3 grid(pl_cover(p->outputs, Tile::OUTPUTS), p->tiles ? p->tile_count : pl_cover(p->rows, Tile::ROWS));
    PL_LAUNCH(kernel, grid, warps * PL_WARP, sizeof(float) * warps * Tile::ROWS * Tile::PITCH, q->stream, *p);
}

template <bool CODED>
void launch_for_rows(const pl_cuda_queue *q, const pl_cuda_product *p) {
    if (p->rows <= tiling<1>::ROWS) {
        launch_product<tiling<1, CODED>>(q, p);
    } else if (p->rows <= tiling<2>::ROWS) {
        launch_product<tiling<2, CODED>>(q, p);
    } else {
        launch_product<tiling<PL_CUDA_STREAMED_ROWS / 8, CODED>>(q, p);
    }
}

/* Blocks are [row of a tile, tile]. */
__global__ void reorder_kernel(pl_cuda_product p, uint16_t *out) {
    pl_cuda_tile tile = tile_of(p, blockIdx.y, gridDim.x);
    if (blockIdx.x >= tile.slots) return;
    uint32_t slot = tile.first_slot + blockIdx.x;
    const uint16_t *in = static_cast<const uint16_t *>(p.in) + input_row(p, slot) * p.depth;
    const uint32_t *order = p.weights.order + (size_t)tile.expert * p.depth;
    for (uint32_t col = threadIdx.x; col < p.depth; col += blockDim.x)
        out[(size_t)slot * p.depth + col] = in[order[col]];
}

/* Blocks are [row, part of the row], and a thread takes eight outputs. */
template <typename T>
__global__ void epilogue_kernel(pl_cuda_product p, const void *sums) {
    size_t row = blockIdx.x;
    uint32_t output = 8 * (blockIdx.y * blockDim.x + threadIdx.x);
    if (output >= p.outputs) return;
    pl_octet o = p.epilogue == PL_CUDA_STORE_LOGITS
                     ? pl_load_octet(static_cast<const float *>(sums) + row * p.out_stride + output)
                     : pl_load_octet(static_cast<const T *>(sums) + row * p.outputs + output);
    pl_apply_epilogue<T>(p, blockIdx.x, output, o);
}

/* Warp-wide, with a head across the lanes. */
__device__ __forceinline__ void normalise_head(const pl_cuda_cache_write &c, uint32_t head, pl_octet &o) {
    float squares = 0;
#pragma unroll
    for (float x : o.v) squares += x * x;
    float scale = rsqrtf(pl_warp_reduce(squares, pl_plus{}) / (float)c.norm.size + c.norm.epsilon);
    if (8 * pl_lane() >= c.head_stride) return;
    pl_octet gain = pl_load_octet(c.norm.gains + ((head < c.heads ? 0 : c.head_stride) + 8 * pl_lane()));
#pragma unroll
    for (int i = 0; i < 8; i++) o.v[i] *= scale * gain.v[i];
}

/* PL_CUDA_CACHE where a norm or a scale needs the whole head, so here a warp takes one. */
template <typename T>
__global__ void head_kernel(pl_cuda_product p, const void *sums, bool quantised) {
    uint32_t row = blockIdx.x, own_head = (blockIdx.y * blockDim.x + threadIdx.x) / PL_WARP;
    if (own_head * p.cache.head_stride >= p.outputs) return;
    uint32_t head = p.cache.first_head + own_head;
    uint32_t element = 8 * pl_lane(), output = own_head * p.cache.head_stride + element;
    bool live = element < p.cache.head_stride;
    pl_octet o = {};
    if (live) o = pl_load_octet(static_cast<const T *>(sums) + (size_t)row * p.outputs + output);
    if (live && p.bias) o += pl_load_octet(p.bias + output);
    if (p.cache.norm.gains && head < p.cache.heads + p.cache.kv_heads) normalise_head(p.cache, head, o);
    if (head < p.cache.heads || !quantised) {
        if (live) pl_finish_outputs<T>(p, row, output, o);
        return;
    }
    pl_rotate(p, row, head, element, o);

    uint32_t largest = 0; /* compared as bits, so that a NaN reaches the scale */
#pragma unroll
    for (float x : o.v) largest = max(largest, __float_as_uint(fabsf(x)));
    float scale = __uint_as_float(pl_warp_reduce(largest, pl_larger{})) / 127.0F;

    pl_row place = p.cache.rows[row];
    uint32_t slot = place.position % PL_PAGE_TOKENS;
    char *slab = pl_slab_of(p, place.page, head, PL_INT8);
    if (live)
        *reinterpret_cast<uint2 *>(slab + (slot * p.cache.head_stride + element)) = pl_quantise(o, scale);
    if (element == 0) *reinterpret_cast<float *>(slab + pl_scale_offset(p.cache.head_stride, slot)) = scale;
}

} // namespace

void pl_cuda_stream_product(const pl_cuda_queue *q, const pl_cuda_product *p) {
    (p->weights.coding.bits ? launch_for_rows<true> : launch_for_rows<false>)(q, p);
}

void pl_cuda_reorder(const pl_cuda_queue *q, const pl_cuda_product *p) {
    PL_LAUNCH(reorder_kernel, dim3(p->rows, p->tiles ? p->tile_count : 1), pl_threads_for(p->depth / 8, 512),
              0, q->stream, *p, static_cast<uint16_t *>(q->scratch.reordered));
}

void pl_cuda_finish_product(const pl_cuda_queue *q, const pl_cuda_product *p, const void *sums) {
    const pl_shape *s = &q->shape;
    bool by_heads = pl_cuda_needs_heads(s, p);
    uint32_t row_threads = by_heads ? p->outputs / s->head_stride * PL_WARP : p->outputs / 8;
    uint32_t threads = pl_threads_for(row_threads, 256);
    dim3 grid(p->rows, pl_cover(row_threads, threads));
    if (by_heads) {
        auto kernel = PL_FOR_DTYPE(s->dtype, head_kernel);
        PL_LAUNCH(kernel, grid, threads, 0, q->stream, *p, sums, s->kv_dtype == PL_INT8);
    } else {
        auto kernel = PL_FOR_DTYPE(s->dtype, epilogue_kernel);
        PL_LAUNCH(kernel, grid, threads, 0, q->stream, *p, sums);
    }
}
