/* grouped.cu: the experts' products by wgmma:
 *         out[slot] = epilogue(in[row of the slot] * weights[expert]' + bias[expert]).
 * Shapes: as pl_cuda_product has them for experts. Operands are 16-bit, or both E4M3 with fp32 scales.
 * Layout: each multiprocessor has one block, which takes its share of the items. An item is a tile of up to
 *         192 slots by 256 outputs, or by 128 in fp8. One warpgroup gathers its rows and copies its weights,
 *         128 bytes of each at a time, into a pipeline that runs on from item to item. Three more multiply 64
 *         slots each, and any that has no slots leaves the tensor cores to the others.
 * Bytes:  an expert's weights are read once for every 192 of its slots, so in most steps once. Inputs come
 *         from L2, and neither gathered rows nor ungated sums are ever written.
 * Bound:  memory bandwidth up to some 200 slots for each expert, and then L2 and the tensor cores.
 * Order:  by depth alone, so a slot's result does not depend on its place. The tensor cores sum fp8 in fewer
 *         bits than fp32, so each 128 columns are summed apart, scaled, and then added in fp32. */
#include "common/tensor/codes.h"
#include "kernels/cuda/device/epilogue.cuh"
#include "kernels/cuda/hopper/hopper.h"
#include "kernels/cuda/hopper/pipeline.cuh"

namespace {

constexpr uint32_t CONSUMERS = PL_HOPPER_TILE_ROWS / PL_WGMMA_ROWS, THREADS = (1 + CONSUMERS) * PL_WARPGROUP;

constexpr uint32_t CHUNKS = 8, STAGE_BYTES = 16 * CHUNKS; /* of one row in a stage */
constexpr uint32_t COPIED_ROWS = PL_WARPGROUP / CHUNKS;   /* by one copy from each producer */

/* Blocks that run at once take this many tiles by some outputs, so that they share both operands in L2. It
 * divides no card's number of multiprocessors, so a band's empty tiles fall evenly on the blocks. */
constexpr uint32_t BAND = 7;

template <typename E>
struct tiling {
    static constexpr bool FP8 = sizeof(E) == 1;
    static constexpr uint32_t OUTPUTS = FP8 ? 128 : 256; /* fp8 has two sums for each */
    static constexpr uint32_t STAGES = FP8 ? 5 : 4;
    static constexpr uint32_t DEPTH = STAGE_BYTES / sizeof(E);
    /* A block starts with 128 for each thread. An fp8 stage is over sooner, so its copies need more in
     * flight. */
    static constexpr uint32_t CONSUMER_REGISTERS = FP8 ? 152 : 160;
    static constexpr uint32_t PRODUCER_REGISTERS = 128 - CONSUMERS * (CONSUMER_REGISTERS - 128);
    using cursor = typename pl_pipeline<STAGES>::cursor;

    struct shared {
        uint4 inputs[STAGES][PL_HOPPER_TILE_ROWS * CHUNKS];
        uint4 weights[STAGES][OUTPUTS * CHUNKS];
        float input_scales[STAGES][FP8 ? PL_HOPPER_TILE_ROWS : 4];
        float weight_scales[STAGES][FP8 ? OUTPUTS : 4];
        pl_pipeline<STAGES> pipeline;
    };
};

struct arguments {
    const char *in, *weights;
    const float *input_scales, *weight_scales; /* [groups, their stride] */
    uint32_t input_scale_stride, weight_scale_stride, group_shift;
    const pl_cuda_tile *tiles;
    const uint32_t *slot_rows;
    uint32_t tile_count, row_bytes;
    uint32_t outputs, output_blocks, items;
    const float *bias;
    bool activates;
    pl_activation activation;
    float limit;
    void *out;
    uint32_t out_stride;
};

struct item {
    pl_cuda_tile tile; /* it may have no slots */
    uint32_t first_output;
};

template <typename Tile>
__device__ __forceinline__ item item_at(const arguments &a, uint32_t index) {
    uint32_t tile = index / BAND / a.output_blocks * BAND + index % BAND;
    return {tile < a.tile_count ? a.tiles[tile] : pl_cuda_tile{},
            index / BAND % a.output_blocks * Tile::OUTPUTS};
}

/* The output whose weights go in this row of a stage. wgmma gives a thread two columns in every eight, and
 * this order makes those eight adjacent outputs in every 32. */
__device__ __forceinline__ uint32_t output_in_row(uint32_t row) {
    return row / 32 * 32 + row % 8 / 2 * 8 + row / 8 % 4 * 2 + row % 2;
}

/* A producer's warp copies four slots in every sixteen. This is the place in the tile of its n'th. */
__device__ __forceinline__ uint32_t copied_slot(uint32_t n) {
    return n / 4 * COPIED_ROWS + pl_warp() * 4 + n % 4;
}

/* Whatever lies past the depth, the outputs or the slots becomes zeros. A consumer that has no slots gets
 * nothing. */
template <typename Tile>
__device__ __forceinline__ void copy_item(const arguments &a, const item &it, typename Tile::shared &s,
                                          typename Tile::cursor &at) {
    const uint32_t row = threadIdx.x / CHUNKS, chunk = threadIdx.x % CHUNKS;
    const uint32_t place = pl_tile_place<COPIED_ROWS>(row, chunk);
    const uint32_t outputs = a.outputs - it.first_output;
    const uint32_t first_weights = it.tile.expert * a.outputs + it.first_output;
    uint32_t sources[2]; /* the rows of `in` for the warp's 48 slots, spread over its lanes */
#pragma unroll
    for (uint32_t i = 0; i < 2; i++) {
        uint32_t slot = it.tile.first_slot + min(copied_slot(i * PL_WARP + pl_lane()), it.tile.slots - 1);
        sources[i] = a.slot_rows ? a.slot_rows[slot] : slot;
    }

#pragma unroll 1
    for (uint32_t start = 0; start < a.row_bytes; start += STAGE_BYTES, at.advance()) {
        const uint32_t column = start + 16 * chunk;
        /* From this thread's first row on. */
        const bool within = column < a.row_bytes;
        const uint32_t outputs_left = pl_afresh(within ? outputs - min(output_in_row(row), outputs) : 0);
        const uint32_t slots_left = pl_afresh(within ? it.tile.slots - min(row, it.tile.slots) : 0);
        const char *in = a.in + column;
        const char *weights = a.weights + (size_t)(first_weights + output_in_row(row)) * a.row_bytes + column;
        s.pipeline.await_empty(at);
#pragma unroll
        for (uint32_t first = 0; first < Tile::OUTPUTS; first += COPIED_ROWS)
            pl_copy_async(&s.weights[at.stage][first * CHUNKS + place],
                          weights + (size_t)output_in_row(first) * a.row_bytes,
                          output_in_row(first) < outputs_left);
#pragma unroll
        for (uint32_t part = 0; part < PL_HOPPER_TILE_ROWS; part += PL_WGMMA_ROWS) {
            if (part >= it.tile.slots) break;
            uint32_t rows[PL_WGMMA_ROWS / COPIED_ROWS];
#pragma unroll
            for (uint32_t i = 0; i < PL_COUNT(rows); i++) {
                const uint32_t n = part / 4 + 4 * i;
                rows[i] = __shfl_sync(PL_ALL_LANES, sources[n / PL_WARP], (int)(n % PL_WARP + row % 4));
            }
#pragma unroll
            for (uint32_t i = 0; i < PL_COUNT(rows); i++) {
                const uint32_t first = part + i * COPIED_ROWS;
                pl_copy_async(&s.inputs[at.stage][first * CHUNKS + place], in + (size_t)rows[i] * a.row_bytes,
                              first < slots_left);
            }
        }
        if constexpr (Tile::FP8) {
            const size_t group = start >> a.group_shift;
            pl_copy_some_async<4>(&s.weight_scales[at.stage][threadIdx.x],
                                  a.weight_scales + group * a.weight_scale_stride + first_weights +
                                      threadIdx.x,
                                  threadIdx.x < outputs);
#pragma unroll
            for (uint32_t i = 0; i < 2; i++)
                if (uint32_t slot = copied_slot(i * PL_WARP + pl_lane()); slot < it.tile.slots)
                    pl_copy_some_async<4>(&s.input_scales[at.stage][slot],
                                          a.input_scales + group * a.input_scale_stride + sources[i], true);
        }
        s.pipeline.fill_by_copies(at);
    }
}

/* Where the sum is for one of a thread's rows, and one of its eight outputs in the block'th 32. */
__device__ constexpr uint32_t sum_of(uint32_t half, uint32_t block, uint32_t output) {
    return 16 * block + output / 2 * 4 + 2 * half + output % 2;
}

/* The sums start as the bias, so that the epilogues need not know of it. */
template <typename Tile>
__device__ __forceinline__ void start_sums(const arguments &a, const item &it,
                                           float (&sums)[Tile::OUTPUTS / 2]) {
    const uint32_t first = it.first_output + pl_lane() % 4 * 8;
#pragma unroll
    for (uint32_t block = 0; block < Tile::OUTPUTS / 32; block++) {
        pl_octet bias = {};
        if (a.bias && first + 32 * block < a.outputs)
            bias = pl_load_octet(a.bias + (it.tile.expert * a.outputs + first) + 32 * block);
#pragma unroll
        for (uint32_t i = 0; i < 16; i++) sums[sum_of(i % 2, block, i / 2)] = bias.v[i / 2];
    }
}

template <typename Tile>
__device__ __forceinline__ void add_scaled(const typename Tile::shared &s, uint32_t stage,
                                           const float (&part)[Tile::OUTPUTS / 2],
                                           float (&sums)[Tile::OUTPUTS / 2]) {
    const float row_scales[2] = {s.input_scales[stage][pl_consumer_row()],
                                 s.input_scales[stage][pl_consumer_row() + 8]};
#pragma unroll
    for (uint32_t block = 0; block < Tile::OUTPUTS / 32; block++) {
        pl_octet scales = pl_load_octet(&s.weight_scales[stage][32 * block + pl_lane() % 4 * 8]);
#pragma unroll
        for (uint32_t i = 0; i < 16; i++) {
            uint32_t sum = sum_of(i % 2, block, i / 2);
            sums[sum] = fmaf(part[sum] * row_scales[i % 2], scales.v[i / 2], sums[sum]);
        }
    }
}

/* While one consumer waits for its product or scales it, the others keep the tensor cores busy. */
template <typename E, typename Tile>
__device__ __forceinline__ void multiply_item(const arguments &a, uint32_t consumer, typename Tile::shared &s,
                                              typename Tile::cursor &at, float (&sums)[Tile::OUTPUTS / 2]) {
#pragma unroll 1
    for (uint32_t start = 0; start < a.row_bytes; start += STAGE_BYTES, at.advance()) {
        const uint4 *inputs = &s.inputs[at.stage][consumer * PL_WGMMA_ROWS * CHUNKS];
        s.pipeline.await_full(at);
        pl_fence_tiles();
        if constexpr (Tile::FP8) {
            float part[Tile::OUTPUTS / 2];
            pl_wgmma<E, Tile::OUTPUTS, Tile::DEPTH>(part, inputs, s.weights[at.stage], false);
            pl_wgmma_wait<0>();
            pl_pin(part);
            add_scaled<Tile>(s, at.stage, part, sums);
        } else {
            pl_pin(sums);
            /* One instruction for all 256 would need more registers than a block of this size starts with. */
            auto &halves = reinterpret_cast<float(&)[2][Tile::OUTPUTS / 4]>(sums);
#pragma unroll
            for (uint32_t i = 0; i < 2; i++)
                pl_wgmma<E, Tile::OUTPUTS / 2, Tile::DEPTH>(
                    halves[i], inputs, &s.weights[at.stage][i * Tile::OUTPUTS / 2 * CHUNKS], true);
            pl_wgmma_wait<0>();
            pl_pin(sums);
        }
        s.pipeline.release(at);
    }
}

/* Calls store(row's start in `out`, output, sums of it and the next seven) for all of this thread's sums. */
template <typename T, typename Tile, typename Store>
__device__ __forceinline__ void for_each_octet(const arguments &a, const item &it,
                                               const float (&sums)[Tile::OUTPUTS / 2], Store store) {
#pragma unroll
    for (uint32_t half = 0; half < 2; half++) {
        uint32_t slot = pl_consumer_row() + 8 * half, first = it.first_output + pl_lane() % 4 * 8;
        if (slot >= it.tile.slots) continue;
        T *row = static_cast<T *>(a.out) + (size_t)(it.tile.first_slot + slot) * a.out_stride;
#pragma unroll
        for (uint32_t block = 0; block < Tile::OUTPUTS / 32; block++) {
            pl_octet o;
#pragma unroll
            for (uint32_t i = 0; i < 8; i++) o.v[i] = sums[sum_of(half, block, i)];
            if (first + 32 * block < a.outputs) store(row, first + 32 * block, o);
        }
    }
}

template <typename T, pl_activation ACTIVATION>
struct store_gated {
    float limit;

    __device__ __forceinline__ void operator()(T *row, uint32_t output, const pl_octet &o) const {
        float gated[4];
#pragma unroll
        for (int i = 0; i < 4; i++) gated[i] = pl_gate(ACTIVATION, limit, o.v[2 * i], o.v[2 * i + 1]);
        *reinterpret_cast<uint2 *>(row + output / 2) = {pl_pack<T>(gated[0], gated[1]),
                                                        pl_pack<T>(gated[2], gated[3])};
    }
};

template <typename T, typename Tile>
__device__ __forceinline__ void store_item(const arguments &a, const item &it,
                                           const float (&sums)[Tile::OUTPUTS / 2]) {
    if (!a.activates) {
        for_each_octet<T, Tile>(
            a, it, sums, [](T *row, uint32_t output, const pl_octet &o) { pl_store_octet(row + output, o); });
    } else if (a.activation == PL_SQUARED_RELU) {
        for_each_octet<T, Tile>(a, it, sums, [](T *row, uint32_t output, pl_octet o) {
#pragma unroll
            for (float &x : o.v) x = pl_activate(PL_SQUARED_RELU, x);
            pl_store_octet(row + output, o);
        });
    } else if (a.activation == PL_CLAMPED_SWIGLU) {
        for_each_octet<T, Tile>(a, it, sums, store_gated<T, PL_CLAMPED_SWIGLU>{a.limit});
    } else if (a.activation == PL_SILU) {
        for_each_octet<T, Tile>(a, it, sums, store_gated<T, PL_SILU>{});
    } else {
        for_each_octet<T, Tile>(a, it, sums, store_gated<T, PL_GELU_TANH>{});
    }
}

/* T is the type of the results, and E that of the operands. */
template <typename T, typename E>
__global__ void __launch_bounds__(THREADS, 1) wgmma_experts_kernel(arguments a) {
    using Tile = tiling<E>;
    typename Tile::shared &s = *pl_tile_memory<typename Tile::shared>();
    pl_release_next();
    if (threadIdx.x == 0) s.pipeline.init(PL_WARPGROUP, CONSUMERS * PL_WARPGROUP_WARPS);
    __syncthreads();
    pl_await_inputs();

    typename Tile::cursor at;
    const uint32_t group = pl_warpgroup();
    if (group == 0) {
        pl_lower_registers<Tile::PRODUCER_REGISTERS>();
        for (uint32_t index = blockIdx.x; index < a.items; index += gridDim.x)
            if (item it = item_at<Tile>(a, index); it.tile.slots > 0) copy_item<Tile>(a, it, s, at);
        pl_finish_copies();
        return;
    }

    pl_raise_registers<Tile::CONSUMER_REGISTERS>();
    for (uint32_t index = blockIdx.x; index < a.items; index += gridDim.x) {
        const item it = item_at<Tile>(a, index);
        const uint32_t slots = __shfl_sync(PL_ALL_LANES, it.tile.slots, 0);
        if (slots > (group - 1) * PL_WGMMA_ROWS) {
            float sums[Tile::OUTPUTS / 2];
            start_sums<Tile>(a, it, sums);
            multiply_item<E, Tile>(a, group - 1, s, at, sums);
            store_item<T, Tile>(a, item_at<Tile>(a, index), sums); /* again, to spare the loop's registers */
        } else if (slots > 0) {
            for (uint32_t start = 0; start < a.row_bytes; start += STAGE_BYTES, at.advance()) {
                s.pipeline.await_full(at);
                s.pipeline.release(at);
            }
        }
    }
}

template <typename T, typename E>
pl_hopper_kernel<arguments> instance() {
    return {wgmma_experts_kernel<T, E>, pl_tile_memory_bytes<typename tiling<E>::shared>()};
}

pl_hopper_kernel<arguments> kernel_for(pl_dtype dtype, bool fp8) {
    if (dtype == PL_BF16)
        return fp8 ? instance<__nv_bfloat16, __nv_fp8_e4m3>() : instance<__nv_bfloat16, __nv_bfloat16>();
    return fp8 ? instance<__half, __nv_fp8_e4m3>() : instance<__half, __half>();
}

} // namespace

bool pl_hopper_is_built(void) {
    return true;
}

cudaError_t pl_hopper_prepare_products(pl_dtype dtype) {
    cudaError_t error = kernel_for(dtype, false).load();
    return error ? error : kernel_for(dtype, true).load();
}

void pl_hopper_product(const pl_cuda_queue *q, const pl_cuda_product *p) {
    const bool fp8 = p->fp8_in.codes;
    arguments a = {};
    a.in = static_cast<const char *>(fp8 ? p->fp8_in.codes : p->in);
    a.weights = static_cast<const char *>(p->weights.data);
    if (fp8) {
        a.input_scales = p->fp8_in.scales;
        a.input_scale_stride = p->fp8_in.scale_stride;
        a.weight_scales = pl_row_major_scales(&p->weights);
        a.weight_scale_stride = p->weights.scale_stride;
        a.group_shift = p->fp8_in.group_shift;
    }
    a.tiles = p->tiles;
    a.slot_rows = p->slot_rows;
    a.tile_count = p->tile_count;
    a.row_bytes = fp8 ? p->depth : 2 * p->depth;
    a.outputs = p->outputs;
    a.output_blocks = pl_cover(p->outputs, fp8 ? tiling<__nv_fp8_e4m3>::OUTPUTS : tiling<__half>::OUTPUTS);
    a.items = pl_cover(p->tile_count, BAND) * BAND * a.output_blocks;
    a.bias = p->bias;
    a.activates = p->epilogue != PL_CUDA_STORE;
    a.activation = p->activation;
    a.limit = p->limit;
    a.out = p->out;
    a.out_stride = p->out_stride;
    const pl_hopper_kernel<arguments> kernel = kernel_for(q->shape.dtype, fp8);
    pl_launch_early(q->early, kernel.function, PL_MIN(a.items, q->multiprocessors), THREADS,
                    kernel.shared_bytes, q->stream, a);
}
