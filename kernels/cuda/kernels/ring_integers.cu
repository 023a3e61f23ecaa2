/* ring_integers.cu: ring.cu's product for weights whose codes are integers, of 2 to 8 bits.
 * Bound: as there, except that with few rows, decoding 2 or 3 bits takes longer than reading them. */
#include "kernels/cuda/device/ring_coded.cuh"
#include "kernels/cuda/device/ring_kernel.cuh"

namespace pl_ring {

template <typename T>
static const variant *choose(uint32_t bits, uint32_t form) {
    bool plain = form == PL_CENTRED || form == PL_ZEROED || (form == PL_SHIFTED && bits < 8);
    if (plain && bits == 4) return &variant_of<T, pl_integer_format<T, 4>>;
    if (plain && bits == 5) return &variant_of<T, pl_integer_format<T, 5>>;
    if (plain && bits == 8) return &variant_of<T, pl_integer_format<T, 8>>;
    if (form == PL_NESTED_SHIFTED && bits == 4) return &variant_of<T, pl_nested_format<T, 4, true>>;
    if (form == PL_NESTED_SHIFTED && bits == 5) return &variant_of<T, pl_nested_format<T, 5, true>>;
    if (form == PL_NESTED && bits == 6) return &variant_of<T, pl_nested_format<T, 6, false>>;
    if ((form == PL_NESTED && bits == 3) || (form == PL_NESTED_NIBBLES && bits == 2))
        return &variant_of<T, pl_narrow_format<T>>;
    return nullptr;
}

const variant *variant_for_integers(pl_dtype dtype, pl_coding coding) {
    return PL_FOR_DTYPE(dtype, choose)(coding.bits, coding.form);
}

} // namespace pl_ring
