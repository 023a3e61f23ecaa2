/* ring_kernel.cuh: the kernel that ring.cu describes and launches, for any format of ring_stage.cuh's. Each
 * format makes four kernels, so three files share the work of compiling them. */
#pragma once

#include "kernels/cuda/device/epilogue.cuh"
#include "kernels/cuda/device/ring_stage.cuh"

namespace pl_ring {

struct arguments {
    pl_ring_geometry geometry;
    uint32_t skew;        /* columns by which the stages start early, so that runs start where groups do */
    uint32_t stages;      /* of a split */
    uint32_t tiles, band; /* of rows: all of them, and those in a band */
    float4 *parts;        /* [blocks, splits]: sums, as they lie in shared memory */
    uint32_t *arrivals;
};

/* Blocks are [tile of a band and some outputs, band, split]. Those that run together then share both their
 * weights and their inputs in L2, however many rows there are. */
constexpr uint32_t BAND_TILES = 16;

__device__ __forceinline__ uint32_t tile_index(const arguments &a) {
    return blockIdx.y * a.band + blockIdx.x % a.band;
}

__device__ __forceinline__ uint32_t output_block(const arguments &a) {
    return blockIdx.x / a.band;
}

/* Where a thread is in its block. The shuffles tell the compiler what is the same in all of a warp. */
struct member {
    uint32_t team, thread, warp; /* the last two within the team */

    __device__ __forceinline__ explicit member(const pl_ring_geometry &g)
        : team(__shfl_sync(PL_ALL_LANES, pl_warp(), 0) / g.team_warps),
          thread(threadIdx.x - team * g.team_warps * PL_WARP),
          warp(__shfl_sync(PL_ALL_LANES, thread / PL_WARP, 0)) {}
};

/* A thread's share of copying a stage's inputs: the same piece of several rows. */
template <typename Format, uint32_t ROWS>
struct input_copier {
    static constexpr bool FP8 = Format::INPUT_BYTES == 1;
    static constexpr uint32_t PIECE_COLUMNS = PL_PIECE_BYTES / Format::INPUT_BYTES;
    static constexpr uint32_t PIECES = Format::COLUMNS / PIECE_COLUMNS;
    static constexpr uint32_t COPIES =
        ROWS == PL_RING_FEW_ROWS ? PL_RING_FEW_COPIES : ROWS * PIECES / (PL_RING_MANY_WARPS * PL_WARP);
    const pl_cuda_product &p;
    uint32_t from[COPIES], to[COPIES]; /* a row's start, in pieces; and the place */
    uint32_t own_column, copies = 0, scale_row = 0, scale_place = 0; /* which is 0 if it copies no scale */

    __device__ __forceinline__ input_copier(const pl_cuda_product &product, const pl_ring_geometry &g,
                                            const pl_cuda_tile &tile, uint32_t thread)
        : p(product), own_column(pl_held(thread % PIECES * PIECE_COLUMNS)) {
#pragma unroll
        for (uint32_t n = 0; n < COPIES; n++) {
            uint32_t row = (n * g.team_warps * PL_WARP + thread) / PIECES;
            from[n] = pl_held(pl_input_row(p, tile.first_slot + min(row, tile.slots - 1)) *
                              (p.depth / PIECE_COLUMNS));
            to[n] = pl_held(Format::place_of_input(row, thread % PIECES));
            copies += row < tile.slots;
        }
        copies = pl_held(copies);
        if (!FP8 || thread >= tile.slots) return;
        scale_row = pl_input_row(p, tile.first_slot + thread);
        scale_place = pl_held(scales_place(g) + thread * (uint32_t)sizeof(float));
    }

    static __device__ __forceinline__ uint32_t scales_place(const pl_ring_geometry &g) {
        return g.input_rows * PIECES * PL_PIECE_BYTES;
    }

    __device__ __forceinline__ void copy(char *slot, pl_ring_columns columns) const {
        int32_t column = columns.first + own_column;
        const char *in = static_cast<const char *>(FP8 ? p.fp8_in.codes : p.in);
        const uint4 *start =
            pl_held(reinterpret_cast<const uint4 *>(in + (ptrdiff_t)column * Format::INPUT_BYTES));
#pragma unroll
        for (uint32_t n = 0; n < COPIES; n++)
            if (n < copies) pl_copy_async(slot + to[n], start + from[n], columns.has(column));
        if (!FP8 || scale_place == 0) return;
        size_t group = (uint32_t)columns.first >> p.fp8_in.group_shift;
        pl_copy_some_async<sizeof(float)>(
            slot + scale_place, p.fp8_in.scales + (group * p.fp8_in.scale_stride + scale_row), true);
    }
};

/* This team's share of the depth. */
template <typename Format, uint32_t ROWS>
__device__ __forceinline__ void multiply(const pl_cuda_product &p, const arguments &a,
                                         const pl_cuda_tile &tile, pl_ring_sums<ROWS / 8> &sums) {
    const pl_ring_geometry &g = a.geometry;
    const member me(g);
    const Format format(p, {tile.expert, (output_block(a) * g.team_warps + me.warp) * PL_RING_OUTPUTS,
                            min(g.input_rows, 8U) - 1});
    const int32_t begin = blockIdx.z * a.stages * Format::COLUMNS - a.skew;
    const int32_t end = min(begin + a.stages * Format::COLUMNS, p.depth);
    const int32_t own = me.team * Format::COLUMNS, stride = g.teams * Format::COLUMNS;
    const uint32_t ring_bytes = g.slots * g.slot_bytes,
                   weights = g.input_bytes + me.warp * Format::WEIGHT_BYTES;
    auto at = [ring = pl_held_shared(PL_SHARED(char) + me.team * ring_bytes)](uint32_t offset) {
        return ring + offset;
    };

    int32_t ahead = begin + own;
#pragma unroll 1
    for (uint32_t slot = 0; slot + g.slot_bytes < ring_bytes && ahead < end;
         slot += g.slot_bytes, ahead += stride)
        format.copy(at(slot + weights), {ahead, (uint32_t)end});
    pl_await_inputs();

    const input_copier<Format, ROWS> inputs(p, g, tile, me.thread);
    uint32_t full = 0, empty = 0; /* the slots to read and to fill next */
#pragma unroll 1
    for (ahead = begin + own; empty + g.slot_bytes < ring_bytes; empty += g.slot_bytes, ahead += stride) {
        if (ahead < end) inputs.copy(at(empty), {ahead, (uint32_t)end});
        pl_copy_commit();
    }

#pragma unroll 1
    for (int32_t first = begin; first < end; first += stride, ahead += stride) {
        /* After this the full slot has landed, and the whole team is done with the empty one. */
        pl_copy_wait<PL_RING_SLOTS(ROWS) - 2>();
        if (ROWS == PL_RING_FEW_ROWS && g.team_warps == 1) {
            __syncwarp();
        } else {
            __syncthreads();
        }
        if (ahead < end) {
            format.copy(at(empty + weights), {ahead, (uint32_t)end});
            inputs.copy(at(empty), {ahead, (uint32_t)end});
        }
        pl_copy_commit();
        const pl_ring_stage stage = {at(full + weights), at(full),
                                     reinterpret_cast<const float *>(at(full + inputs.scales_place(g))),
                                     tile.slots};
        if (first + own < end) format.template multiply<ROWS / 8>(stage, sums);
        empty = full;
        full = full + g.slot_bytes == ring_bytes ? 0 : full + g.slot_bytes;
    }
    format.template finish<ROWS / 8>(sums);
}

__device__ __forceinline__ uint32_t pitch_of(const pl_ring_geometry &g) {
    return g.team_warps * PL_RING_OUTPUTS + PL_RING_PADDING;
}

/* Block-wide. The sums take the rings' place, as [teams, sum_rows, pitch]. */
template <uint32_t ROWS>
__device__ __forceinline__ void share_sums(const pl_ring_geometry &g, uint32_t rows,
                                           const pl_ring_sums<ROWS / 8> &sums) {
    const member me(g);
    float *mine = PL_SHARED(float) + ((me.team * g.sum_rows + pl_lane() % 4 * 2) * pitch_of(g) +
                                      me.warp * PL_RING_OUTPUTS + pl_lane() / 4 * 4);
    __syncthreads();
#pragma unroll
    for (uint32_t i = 0; i < ROWS / 4; i++) {
        uint32_t r = i / 2, odd = i % 2;
        if (8 * r < rows)
            *reinterpret_cast<float4 *>(mine + (8 * r + odd) * pitch_of(g)) = {
                sums[0][r][odd], sums[0][r][2 + odd], sums[1][r][odd], sums[1][r][2 + odd]};
    }
    __syncthreads();
}

/* Block-wide. Adds up the teams' sums and then the splits', each in order. It is true in the one block that
 * then has the total, in the first team's place. All of a thread's loads from a split are in flight at once.
 */
template <uint32_t ROWS>
__device__ __forceinline__ bool add_up(const arguments &a, uint32_t rows) {
    constexpr uint32_t HELD = ROWS / 4 + 1;
    const pl_ring_geometry &g = a.geometry;
    const uint32_t size = g.sum_rows * pitch_of(g) / 4, used = rows * pitch_of(g) / 4;
    float4 *shared = PL_SHARED(float4), totals[HELD] = {};
    auto for_own = [used](auto body) {
#pragma unroll
        for (uint32_t n = 0; n < HELD; n++)
            if (n * blockDim.x + threadIdx.x < used) body(n, n * blockDim.x + threadIdx.x);
    };
    auto add = [&totals](uint32_t n, float4 part) {
        totals[n] = {totals[n].x + part.x, totals[n].y + part.y, totals[n].z + part.z, totals[n].w + part.w};
    };
#pragma unroll 1
    for (uint32_t team = 0; team < g.teams; team++)
        for_own([&](uint32_t n, uint32_t i) { add(n, shared[team * size + i]); });

    if (g.splits > 1) {
        uint32_t block = output_block(a) * a.tiles + tile_index(a);
        float4 *parts = a.parts + block * g.splits * size;
        for_own([&](uint32_t n, uint32_t i) {
            parts[blockIdx.z * size + i] = totals[n];
            totals[n] = {};
        });
        if (!pl_arrives_last(a.arrivals + block, g.splits)) return false;
        __syncthreads(); /* which frees the word of shared memory that it took */
#pragma unroll 1
        for (uint32_t split = 0; split < g.splits; split++) {
            float4 loaded[HELD] = {};
            for_own([&](uint32_t n, uint32_t i) { loaded[n] = __ldcg(parts + (split * size + i)); });
#pragma unroll
            for (uint32_t n = 0; n < HELD; n++) add(n, loaded[n]);
        }
    }
    for_own([&](uint32_t n, uint32_t i) { shared[i] = totals[n]; });
    __syncthreads();
    return true;
}

template <typename T, typename Format, uint32_t ROWS>
__global__ void __launch_bounds__(PL_RING_WARPS *PL_WARP, ROWS == PL_RING_FEW_ROWS ? 2 : 1)
    ring_kernel(pl_cuda_product p, arguments a) {
    pl_release_next();
    bool is_spare = tile_index(a) >= a.tiles;
    if (p.tiles || !Format::IS_ASYNC || is_spare) pl_await_inputs();
    if (is_spare) return;
    const pl_cuda_tile tile = pl_tile_of(p, tile_index(a), ROWS);
    if (tile.slots == 0) return;
    pl_ring_sums<ROWS / 8> sums = {};
    multiply<Format, ROWS>(p, a, tile, sums);

    const pl_ring_geometry &g = a.geometry;
    share_sums<ROWS>(g, tile.slots, sums);
    if (g.teams * g.splits > 1 && !add_up<ROWS>(a, tile.slots)) return;
    uint32_t octets = g.team_warps * PL_RING_OUTPUTS / 8; /* of a row */
    uint32_t o = threadIdx.x % octets * 8, output = output_block(a) * 8 * octets + o;
#pragma unroll 1
    for (uint32_t r = threadIdx.x / octets; r < tile.slots && output < p.outputs; r += blockDim.x / octets)
        pl_apply_epilogue<T>(
            p, tile.first_slot + r, output,
            pl_load_octet(static_cast<const float *>(PL_SHARED(float)) + (r * pitch_of(g) + o)),
            p.tiles ? p.tiles + tile_index(a) : nullptr);
}

/* The kernels for a format, and what the host needs to know of it. */
struct variant {
    void (*few)(pl_cuda_product, arguments), (*many)(pl_cuda_product, arguments);
    uint32_t columns, run, least_group, input_bytes, weight_bytes;
};

template <typename T, typename Format>
constexpr variant variant_of = {ring_kernel<T, Format, PL_RING_FEW_ROWS>,
                                ring_kernel<T, Format, PL_RING_MANY_ROWS>,
                                Format::COLUMNS,
                                Format::RUN,
                                Format::LEAST_GROUP,
                                Format::INPUT_BYTES,
                                Format::WEIGHT_BYTES};

/* These are NULL unless their file has a format for the coding. */
const variant *variant_for_integers(pl_dtype dtype, pl_coding coding); /* ring_integers.cu */
const variant *variant_for_tables(pl_dtype dtype, pl_coding coding);   /* ring_tables.cu */

} // namespace pl_ring
