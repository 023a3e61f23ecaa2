/* router.cuh: logits = in * router', on the tensor cores and with all of the router's fp32 bits.
 *
 * A tensor core takes the model's type T, so a weight is split in registers into three parts of that type,
 * which together are exact. Products of two Ts are exact too, and are summed in fp32. A published router has
 * only the bits of T, and wherever a warp finds that so, it leaves out the other two parts.
 *
 * The router is the A operand, 16 experts to a warp, and 8 rows are the B operand. The order of the columns
 * in a sum is free, so each lane loads eight adjacent ones of both straight into its fragments. */
#pragma once

#include <type_traits>

#include "kernels/cuda/device/weights.cuh"

constexpr uint32_t PL_ROUTER_EXPERTS = 16; /* of a warp */
constexpr uint32_t PL_ROUTER_STEP = 32;    /* the columns that a warp loads at once */

/* Blocks are [tile of rows, tile of experts, split of the columns]. A block's warps are `across` side by
 * side, on experts of their own, and the rest of them share the columns. The last block may have warps past
 * the matrix's end, which repeat its last experts and store nothing. */
struct pl_router_product {
    const void *in;
    pl_matrix matrix;
    float *logits; /* [splits, rows, matrix.rows]; the splits are still to be added up */
    uint32_t rows, across;
};

template <typename T, uint32_t ROWS, uint32_t STEPS>
struct pl_router_tile {
    static constexpr uint32_t ROW_TILES = ROWS / 8;
    static constexpr uint32_t PITCH = PL_ROUTER_EXPERTS + 4; /* of a warp's sums; spreads them over banks */
    static constexpr uint32_t WARP_BYTES = ROWS * PITCH * sizeof(float); /* of shared memory */
    static constexpr uint32_t PARTS = 3;
    /* Each part is this many times what the one before left over, which keeps it in float16's range. */
    static constexpr float PART_SCALE = std::is_same<T, __half>::value ? 2048.0F : 256.0F;

    /* Eight columns of the experts g and g + 8. */
    struct weights {
        pl_octet of[2];
    };
    struct part {
        uint4 of[2];
    };

    float sums[ROW_TILES][4] = {};

    template <bool CODED>
    static __device__ __forceinline__ weights load(const pl_matrix &m, uint32_t expert, uint32_t col) {
        weights w = {};
        if (col >= m.cols) return w;
#pragma unroll
        for (uint32_t i = 0; i < 2; i++) {
            if (CODED) {
                w.of[i] = pl_load_weights<T>(m, expert + 8 * i, col);
                continue;
            }
            const float4 *from =
                static_cast<const float4 *>(m.data) + ((size_t)(expert + 8 * i) * m.cols + col) / 4;
            float4 a = pl_load_cached(from), b = pl_load_cached(from + 1);
            w.of[i] = {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
        }
        return w;
    }

    /* Rounds the weights to T, and leaves in `w` what that dropped. */
    static __device__ __forceinline__ part take_part(weights &w) {
        part taken;
#pragma unroll
        for (uint32_t i = 0; i < 2; i++) {
            taken.of[i] = pl_pack_octet<T>(w.of[i]);
            pl_octet rounded = pl_unpack_octet<T>(taken.of[i]);
#pragma unroll
            for (uint32_t j = 0; j < 8; j++) w.of[i].v[j] -= rounded.v[j];
        }
        return taken;
    }

    static __device__ __forceinline__ void add_products(float (&c)[4], const part &w, const uint4 &x) {
        const uint32_t first[4] = {w.of[0].x, w.of[1].x, w.of[0].y, w.of[1].y};
        const uint32_t second[4] = {w.of[0].z, w.of[1].z, w.of[0].w, w.of[1].w};
        pl_mma<T>(c, first, x.x, x.y);
        pl_mma<T>(c, second, x.z, x.w);
    }

    /* A quantised router is decoded to T, as every quantised matrix is, so it has one part. */
    template <bool CODED>
    __device__ __forceinline__ void multiply_step(weights w, const uint4 (&x)[ROW_TILES]) {
        const part high = take_part(w);
#pragma unroll
        for (uint32_t r = 0; r < ROW_TILES; r++) add_products(sums[r], high, x[r]);
        uint32_t dropped = 0;
#pragma unroll
        for (uint32_t i = 0; i < 16; i++) dropped |= __float_as_uint(w.of[i / 8].v[i % 8]);
        if (CODED || !__any_sync(PL_ALL_LANES, dropped != 0)) return;

        float unit = 1;
#pragma unroll 1
        for (uint32_t n = 1; n < PARTS; n++) {
#pragma unroll
            for (uint32_t i = 0; i < 16; i++) w.of[i / 8].v[i % 8] *= PART_SCALE;
            unit *= 1 / PART_SCALE;
            const part lower = take_part(w);
#pragma unroll
            for (uint32_t r = 0; r < ROW_TILES; r++) {
                float more[4] = {};
                add_products(more, lower, x[r]);
#pragma unroll
                for (uint32_t i = 0; i < 4; i++) sums[r][i] += more[i] * unit;
            }
        }
    }

    /* This warp's share of the columns. Rows and columns past the end repeat the last. Such rows are dropped
     * later, and such columns have weights of 0. */
    template <bool CODED>
    __device__ __forceinline__ void multiply(const pl_router_product &p) {
        const pl_matrix &m = p.matrix;
        uint32_t deep = blockDim.x / PL_WARP / p.across, g = pl_lane() / 4, own = pl_lane() % 4 * 8;
        uint32_t expert = g + min((blockIdx.y * p.across + pl_warp() % p.across) * PL_ROUTER_EXPERTS,
                                  m.rows - PL_ROUTER_EXPERTS);
        uint32_t first = (blockIdx.z * deep + pl_warp() / p.across) * STEPS * PL_ROUTER_STEP;
        weights w[STEPS];
        auto load_weights = [&] {
#pragma unroll
            for (uint32_t n = 0; n < STEPS; n++)
                w[n] = load<CODED>(m, expert, first + n * PL_ROUTER_STEP + own);
        };
        if (!CODED) load_weights();
        pl_await_inputs();

        const uint4 *in = static_cast<const uint4 *>(p.in) + (size_t)blockIdx.x * ROWS * (m.cols / 8);
        uint32_t row_starts[ROW_TILES];
#pragma unroll
        for (uint32_t r = 0; r < ROW_TILES; r++)
            row_starts[r] = min(8 * r + g, p.rows - 1 - blockIdx.x * ROWS) * (m.cols / 8);
#pragma unroll 1
        while (first < m.cols) {
            if (CODED) load_weights();
            uint4 x[STEPS][ROW_TILES];
#pragma unroll
            for (uint32_t n = 0; n < STEPS; n++) {
                uint32_t octet = min(first + n * PL_ROUTER_STEP + own, m.cols - 8) / 8;
#pragma unroll
                for (uint32_t r = 0; r < ROW_TILES; r++) x[n][r] = in[row_starts[r] + octet];
            }
#pragma unroll
            for (uint32_t n = 0; n < STEPS; n++) multiply_step<CODED>(w[n], x[n]);
            first += gridDim.z * deep * STEPS * PL_ROUTER_STEP;
            if (!CODED) load_weights();
        }
    }

    /* Block-wide. Adds up the warps that shared the columns, in their order. */
    __device__ __forceinline__ void store(const pl_router_product &p) const {
        float *shared = PL_SHARED(float); /* [warps, ROWS, PITCH] */
        float *mine = shared + ((pl_warp() * ROWS + pl_lane() % 4 * 2) * PITCH + pl_lane() / 4);
#pragma unroll
        for (uint32_t r = 0; r < ROW_TILES; r++)
#pragma unroll
            for (uint32_t i = 0; i < 4; i++) mine[(8 * r + i % 2) * PITCH + i / 2 * 8] = sums[r][i];
        __syncthreads();

#pragma unroll 1
        for (uint32_t i = threadIdx.x; i < 2 * ROWS * p.across; i += blockDim.x) {
            uint32_t octet = i % 2, r = i / 2 % ROWS, side = i / 2 / ROWS, row = blockIdx.x * ROWS + r;
            uint32_t expert = (blockIdx.y * p.across + side) * PL_ROUTER_EXPERTS + 8 * octet;
            if (row >= p.rows || expert >= p.matrix.rows) continue;
            pl_octet total = {};
            for (uint32_t warp = side; warp < blockDim.x / PL_WARP; warp += p.across)
                total += pl_load_octet(shared + ((warp * ROWS + r) * PITCH + 8 * octet));
            pl_store_octet(p.logits + (((size_t)blockIdx.z * p.rows + row) * p.matrix.rows + expert), total);
        }
    }

    /* Block-wide. It awaits the kernel before, having asked for a dense router's first weights. */
    static __device__ __forceinline__ void compute(const pl_router_product &p) {
        pl_router_tile tile;
        if (p.matrix.coding.bits)
            tile.multiply<true>(p);
        else
            tile.multiply<false>(p);
        tile.store(p);
    }
};
