/* ring_tables.cu: ring.cu's product for weights whose codes are 4 bits that stand for a table's levels: MXFP4
 * and NVFP4 in one format, and IQ4_NL and IQ4_XS in another. */
#include "kernels/cuda/device/ring_coded.cuh"
#include "kernels/cuda/device/ring_kernel.cuh"

namespace pl_ring {

template <typename T>
static const variant *choose(uint32_t table) {
    return table == PL_E2M1_TABLE ? &variant_of<T, pl_fp4_format<T>> : &variant_of<T, pl_iq4_format<T>>;
}

const variant *variant_for_tables(pl_dtype dtype, pl_coding coding) {
    return PL_FOR_DTYPE(dtype, choose)(coding.table);
}

} // namespace pl_ring
