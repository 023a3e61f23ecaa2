/* atoms.cuh: wgmma's operands in CuTe's terms. CuTe derives every descriptor from these types, and a test
 * on the host holds the emulator's twin of wgmma to the same ones. warpgroup.cuh describes a tile. */
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <cute/tensor.hpp>

/* sums[64, N] = a[64, K] * b[N, K]', in elements of E. */
template <typename E, int N, int K>
struct pl_wgmma_atoms {
    using element = std::conditional_t<
        std::is_same_v<E, __half>, cute::half_t,
        std::conditional_t<std::is_same_v<E, __nv_bfloat16>, cute::bfloat16_t, cute::float_e4m3_t>>;
    static_assert(sizeof(element) == sizeof(E));
    using shape = cute::Shape<cute::_64, cute::Int<N>, cute::Int<K>>;

    template <int ROWS>
    static __host__ __device__ constexpr auto tile() {
        return cute::tile_to_shape(cute::GMMA::Layout_K_SW128_Atom<element>{},
                                   cute::Shape<cute::Int<ROWS>, cute::Int<K>>{});
    }

    /* A tile of K rows, seen as b. */
    static __host__ __device__ constexpr auto transposed_tile() {
        return cute::tile_to_shape(cute::GMMA::Layout_MN_SW128_Atom<element>{},
                                   cute::Shape<cute::Int<N>, cute::Int<K>>{},
                                   cute::Step<cute::_2, cute::_1>{});
    }

    static __host__ __device__ constexpr auto of_tiles() {
        return cute::make_tiled_mma(cute::GMMA::ss_op_selector<element, element, float, shape>());
    }

    static __host__ __device__ constexpr auto of_registers_and_transposed_tile() {
        using major = cute::GMMA::Major;
        return cute::make_tiled_mma(
            cute::GMMA::rs_op_selector<element, element, float, shape, major::K, major::MN>());
    }
};
