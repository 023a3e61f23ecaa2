/* warpgroup.cpp: the twins of wgmma and of mbarriers. The first is held to the very CuTe types from which the
 * card's descriptors are made, and so is the order in which the kernels fill a tile. */
#define PL_EMULATED
#include "kernels/cuda/hopper/atoms.cuh"

#include "common/base/random.h"
#include "kernels/cuda/hopper/pipeline.cuh"
#include "tests/emulator/self/one_block.h"
#include "tests/emulator/self/scenario.h"

namespace {

constexpr size_t SHARED_BYTES = 66 * PL_KIB;

/* Small whole numbers, which E4M3 holds, so that every sum is exact. */
int element(uint64_t matrix, int row, int k) {
    return (int)(pl_random_at(matrix, 256 * (uint64_t)row + (uint64_t)k) % 15) - 7;
}

/* Writes a matrix as CuTe lays it out, and counts the elements that pl_tile_place would put elsewhere. */
template <typename E, int ROWS, typename Layout>
int fill_tile(uint4 *tile, uint64_t matrix, Layout layout, bool transposed) {
    constexpr uint32_t PER_CHUNK = 16 / sizeof(E);
    auto tensor = cute::make_tensor(cute::make_smem_ptr(reinterpret_cast<E *>(tile)), layout);
    int misplaced = 0;
    for (int n = 0; n < cute::size<0>(layout); n++) {
        for (int k = 0; k < cute::size<1>(layout); k++) {
            E *place = &tensor(n, k);
            *place = E((float)element(matrix, n, k));
            uint32_t row = (uint32_t)(transposed ? k : n), column = (uint32_t)(transposed ? n : k);
            misplaced += place != reinterpret_cast<E *>(tile + pl_tile_place<ROWS>(row, column / PER_CHUNK)) +
                                      column % PER_CHUNK;
        }
    }
    return misplaced;
}

template <int N, int K, typename Mma>
int count_wrong(Mma mma, int thread, const float (&sums)[N / 2]) {
    auto places =
        mma.get_slice(thread).partition_C(cute::make_identity_tensor(cute::Shape<cute::_64, cute::Int<N>>{}));
    int wrong = 0;
    for (int i = 0; i < N / 2; i++) {
        int m = cute::get<0>(places(i)), n = cute::get<1>(places(i)), sum = 0;
        for (int k = 0; k < K; k++) sum += element('a', m, k) * element('b', n, k);
        wrong += sums[i] != (float)sum;
    }
    return wrong;
}

template <typename E, int N, int K>
int wrong_of_tiles() {
    using atoms = pl_wgmma_atoms<E, N, K>;
    int wrong = 0;
    on_one_block(PL_WARPGROUP, SHARED_BYTES, [&wrong](int thread) {
        uint4 *a = pl_tile_memory<uint4>(), *b = a + 4 * K * sizeof(E);
        if (thread == 0)
            wrong += fill_tile<E, 64>(a, 'a', atoms::template tile<64>(), false) +
                     fill_tile<E, N>(b, 'b', atoms::template tile<N>(), false);
        __syncthreads();
        float sums[N / 2];
        pl_wgmma<E, N, K>(sums, a, b, false);
        pl_wgmma_wait<0>();
        wrong += count_wrong<N, K>(atoms::of_tiles(), thread, sums);
    });
    return wrong;
}

template <typename E, int N, int K>
int wrong_from_registers() {
    using atoms = pl_wgmma_atoms<E, N, K>;
    int wrong = 0;
    on_one_block(PL_WARPGROUP, SHARED_BYTES, [&wrong](int thread) {
        auto mma = atoms::of_registers_and_transposed_tile();
        uint4 *b = pl_tile_memory<uint4>();
        if (thread == 0) wrong += fill_tile<E, K>(b, 'b', atoms::transposed_tile(), true);
        __syncthreads();
        auto places = mma.get_slice(thread).partition_A(
            cute::make_identity_tensor(cute::Shape<cute::_64, cute::Int<K>>{}));
        auto own = [&](int i) {
            return (float)element('a', cute::get<0>(places(i)), cute::get<1>(places(i)));
        };
        uint32_t a[K / 4];
        for (int i = 0; i < K / 4; i++) a[i] = pl_pack<E>(own(2 * i), own(2 * i + 1));
        float sums[N / 2] = {};
        pl_wgmma_from_registers<E, N, K>(sums, a, b);
        pl_wgmma_wait<0>();
        wrong += count_wrong<N, K>(mma, thread, sums);
    });
    return wrong;
}

/* A warpgroup multiplies a tile of zeros by itself, and does `meanwhile` before it waits. */
template <typename Meanwhile>
void multiply_zeros(Meanwhile meanwhile, uint32_t first_chunk = 0) {
    on_one_block(PL_WARPGROUP, SHARED_BYTES, [=](int thread) {
        uint4 *tile = pl_tile_memory<uint4>() + first_chunk;
        for (int i = thread; i < 64 * 8; i += PL_WARPGROUP) tile[i] = {};
        __syncthreads();
        float sums[32];
        pl_wgmma<__half, 64, 64>(sums, tile, tile, false);
        meanwhile(tile, sums);
        pl_wgmma_wait<0>();
        expect(sums[0] == 0);
    });
}

/* One warp copies numbers through a ring of two stages to another, which returns how many were wrong. */
int relay(uint32_t releases, bool awaits) {
    struct shared {
        uint4 stages[2][PL_WARP];
        pl_pipeline<2> pipeline;
    };
    constexpr uint32_t ROUNDS = 7;
    auto from = static_cast<uint4 *>(pinned_memory(ROUNDS * sizeof(uint4)));
    for (uint32_t i = 0; i < ROUNDS; i++) from[i] = {i, i, i, i};
    int wrong = 0;
    on_one_block(2 * PL_WARP, SHARED_BYTES, [=, &wrong](int thread) {
        shared &s = *pl_tile_memory<shared>();
        if (thread == 0) s.pipeline.init(PL_WARP, releases);
        __syncthreads();
        pl_pipeline<2>::cursor at;
        for (uint32_t i = 0; i < ROUNDS; i++, at.advance()) {
            if (pl_warp() == 0) {
                s.pipeline.await_empty(at);
                pl_copy_async(&s.stages[at.stage][pl_lane()], from + i, true);
                s.pipeline.fill_by_copies(at);
            } else {
                if (awaits) s.pipeline.await_full(at);
                wrong += s.stages[at.stage][PL_WARP - 1 - pl_lane()].x != i;
                if (!awaits) s.pipeline.await_full(at);
                s.pipeline.release(at);
            }
        }
    });
    return wrong;
}

} // namespace

/* These are the shapes that the kernels use. */
HOLDS(wgmma_of_tiles_has_cutes_layouts, "") {
    expect((wrong_of_tiles<__half, 128, 64>()) == 0);
    expect((wrong_of_tiles<__nv_bfloat16, 128, 128>()) == 0);
    expect((wrong_of_tiles<__nv_bfloat16, 64, 256>()) == 0);
    expect((wrong_of_tiles<__nv_fp8_e4m3, 128, 128>()) == 0);
}

HOLDS(wgmma_from_registers_has_cutes_layouts, "") {
    expect((wrong_from_registers<__half, 64, 128>()) == 0);
    expect((wrong_from_registers<__nv_bfloat16, 128, 128>()) == 0);
    expect((wrong_from_registers<__nv_bfloat16, 256, 64>()) == 0);
}

HOLDS(a_wrong_wgmma_would_show, "EMULATED_GPU_FAULTS=wrong-mma") {
    expect((wrong_of_tiles<__half, 128, 64>()) > 0);
}

HOLDS(sums_are_nan_until_the_wait, "") {
    multiply_zeros([](uint4 *, float *sums) { expect(std::isnan(sums[0])); });
}

REFUSED(writing_a_sum_in_flight, "", "written before the wait") {
    multiply_zeros([](uint4 *, float *sums) { sums[3] = 0; });
}

REFUSED(writing_a_tile_in_flight, "", "changed before the wait") {
    multiply_zeros([](uint4 *tile, float *) { tile[9].y = 1; });
}

REFUSED(a_tile_that_is_not_aligned, "", "a tile") {
    multiply_zeros([](uint4 *, float *) {}, 8);
}

REFUSED(wgmma_on_a_later_card, "EMULATED_GPU_CAPABILITY=10.0", "only on compute capability 9.0") {
    multiply_zeros([](uint4 *, float *) {});
}

REFUSED(wgmma_without_a_proxy_fence, "", "without a proxy fence") {
    on_one_block(PL_WARPGROUP, SHARED_BYTES, [](int thread) {
        uint4 *tile = pl_tile_memory<uint4>();
        auto barrier = reinterpret_cast<uint64_t *>(tile + 64 * 8);
        if (thread == 0) pl_mbarrier_init(barrier, PL_WARPGROUP);
        __syncthreads();
        pl_mbarrier_arrive_after_copies(barrier);
        pl_mbarrier_wait(barrier, 0);
        float sums[32];
        pl_wgmma<__half, 64, 64>(sums, tile, tile, false);
    });
}

HOLDS(copies_land_at_the_mbarriers_wait_and_no_sooner, "") {
    expect(relay(1, true) == 0);
    expect(relay(1, false) == 7 * PL_WARP);
}

REFUSED(an_arrival_that_never_comes, "", "wait for ever") {
    relay(3, true);
}

REFUSED(an_mbarrier_that_was_not_initialised, "", "never initialised") {
    on_one_block(PL_WARP, SHARED_BYTES, [](int) { pl_mbarrier_arrive(pl_tile_memory<uint64_t>()); });
}
