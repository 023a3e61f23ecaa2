#include "tests/emulator/device/widen.h"

const float *pl_emu_widening_table(pl_dtype dtype) {
    static float tables[2][UINT16_MAX + 1];
    float *table = tables[dtype == PL_BF16];
    if (table[1] != 0) return table;
    for (uint32_t bits = 0; bits <= UINT16_MAX; bits++)
        table[bits] = pl_dtype_load(&(uint16_t){(uint16_t)bits}, dtype, 0);
    return table;
}
