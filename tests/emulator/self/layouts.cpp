/* layouts.cpp: the twins of mma and ldmatrix, held to the layouts that NVIDIA's CuTe gives for those
 * instructions. A layout maps (lane, value) to a place in a column-major tile. */
#include <cute/atom/copy_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm75.hpp>
#include <cute/atom/mma_traits_sm80.hpp>
#include <cute/atom/mma_traits_sm89.hpp>

#include "common/base/random.h"
#include "tests/emulator/primitives.h"
#include "tests/emulator/self/one_block.h"
#include "tests/emulator/self/scenario.h"

namespace {

/* Small whole numbers, so that every sum is exact. */
float element(uint64_t matrix, int place) {
    return (float)(pl_random_at(matrix, (uint64_t)place) % 31) - 15;
}

template <typename T, typename Traits, typename ALayout = typename Traits::ALayout>
int wrong_sums() {
    constexpr int DEPTH = 32 / sizeof(T);
    int wrong = 0;
    on_one_block(PL_EMU_WARP, 0, [&wrong](int lane) {
        T left[DEPTH / 2], right[DEPTH / 4];
        float c[4];
        for (int i = 0; i < DEPTH / 2; i++) left[i] = T(element('a', ALayout{}(lane, i)));
        for (int i = 0; i < DEPTH / 4; i++) right[i] = T(element('b', typename Traits::BLayout{}(lane, i)));
        for (int i = 0; i < 4; i++) c[i] = element('c', typename Traits::CLayout{}(lane, i));
        uint32_t a[4], b[2];
        memcpy(a, left, sizeof a);
        memcpy(b, right, sizeof b);
        if constexpr (sizeof(T) == 1) {
            pl_mma_fp8(c, a, b[0], b[1]);
        } else {
            pl_mma<T>(c, a, b[0], b[1]);
        }
        for (int i = 0; i < 4; i++) {
            int place = typename Traits::CLayout{}(lane, i), m = place % 16, n = place / 16;
            float sum = element('c', place);
            for (int k = 0; k < DEPTH; k++) sum += element('a', m + 16 * k) * element('b', n + 8 * k);
            wrong += c[i] != sum;
        }
    });
    return wrong;
}

/* These layouts count in bits. */
template <typename Instruction>
int wrong_loads(bool transposed) {
    using traits = cute::Copy_Traits<Instruction>;
    int wrong = 0;
    on_one_block(PL_EMU_WARP, 512, [&wrong, transposed](int lane) {
        uint16_t *row = PL_SHARED(uint16_t) + (size_t)(lane * 5 % 32) * 8, loaded[8];
        for (int i = 0; i < 8; i++) row[i] = (uint16_t)typename traits::SrcLayout{}(lane, 16 * i);
        __syncwarp();
        uint32_t m[4];
        transposed ? pl_load_matrices_transposed(m, row) : pl_load_matrices(m, row);
        memcpy(loaded, m, sizeof m);
        for (int i = 0; i < 8; i++) wrong += loaded[i] != typename traits::DstLayout{}(lane, 16 * i);
    });
    return wrong;
}

using half_mma = cute::MMA_Traits<cute::SM80_16x8x16_F32F16F16F32_TN>;
using bfloat_mma = cute::MMA_Traits<cute::SM80_16x8x16_F32BF16BF16F32_TN>;
using fp8_mma = cute::MMA_Traits<cute::SM89_16x8x32_F32E4M3E4M3F32_TN>;

} // namespace

HOLDS(mma_has_cutes_layouts, "") {
    expect((wrong_sums<__half, half_mma>()) == 0);
    expect((wrong_sums<__nv_bfloat16, bfloat_mma>()) == 0);
    expect((wrong_sums<__nv_fp8_e4m3, fp8_mma>()) == 0);
}

HOLDS(ldmatrix_has_cutes_layouts, "") {
    expect(wrong_loads<cute::SM75_U32x4_LDSM_N>(false) == 0);
    expect(wrong_loads<cute::SM75_U16x8_LDSM_T>(true) == 0);
}

HOLDS(a_wrong_layout_would_show, "") {
    using cute::_1, cute::_16, cute::_2, cute::_32, cute::_4, cute::_8, cute::_128, cute::Shape, cute::Stride;
    using registers_swapped =
        cute::Layout<Shape<Shape<_4, _8>, Shape<_2, _2, _2>>, Stride<Stride<_32, _1>, Stride<_16, _128, _8>>>;
    expect((wrong_sums<__half, half_mma, registers_swapped>()) > 100);
    expect(wrong_loads<cute::SM75_U32x4_LDSM_N>(true) > 100);
}

/* For sm_75, pl_mma gives the first half of its registers to one m16n8k8 and the second half to another. */
HOLDS(two_of_turings_mma_make_one, "") {
    using turing = cute::MMA_Traits<cute::SM75_16x8x8_F32F16F16F32_TN>;
    for (int lane = 0; lane < PL_EMU_WARP; lane++) {
        for (int i = 0; i < 8; i++)
            expect(half_mma::ALayout{}(lane, i) == turing::ALayout{}(lane, i % 4) + i / 4 * 16 * 8);
        for (int i = 0; i < 4; i++)
            expect(half_mma::BLayout{}(lane, i) == turing::BLayout{}(lane, i % 2) + i / 2 * 8 * 8);
        for (int i = 0; i < 4; i++) expect(half_mma::CLayout{}(lane, i) == turing::CLayout{}(lane, i));
    }
}
