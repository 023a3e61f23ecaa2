/* access.c: stands before AddressSanitizer's check of each load and store in a .cu file, by the linker's
 * --wrap. The sanitizer would let a kernel use any of the host's memory, and a card would not. */
#include <stdint.h>

#include "tests/emulator/core/memory.h"
#include "tests/emulator/device/block.h"

/* The program's code and constants. Device code has constants too, and cannot be told from the rest. */
extern const char __executable_start[], __data_start[];

static __attribute__((noinline)) void check_off_device(const char *address, size_t bytes) {
    if (pl_emu_in_kernel && (address < __executable_start || address >= __data_start))
        pl_emu_check_global("a kernel's access", address, bytes);
}

#define WRAP(name, access, bytes, parameters, arguments)                                                     \
    void __real_##name parameters;                                                                           \
    void __wrap_##name parameters;                                                                           \
    void __wrap_##name parameters {                                                                          \
        if (!pl_emu_range_holds(pl_emu_device_space, address)) check_off_device(address, bytes);             \
        if (pl_emu_watching) pl_emu_note_access(address, bytes, access);                                     \
        __real_##name arguments;                                                                             \
    }

#define WRAP_SIZE(bytes)                                                                                     \
    WRAP(__asan_load##bytes, PL_EMU_LOAD, bytes, (const char *address), (address))                           \
    WRAP(__asan_store##bytes, PL_EMU_STORE, bytes, (const char *address), (address))

WRAP_SIZE(1)
WRAP_SIZE(2)
WRAP_SIZE(4)
WRAP_SIZE(8)
WRAP_SIZE(16)
WRAP(__asan_loadN, PL_EMU_LOAD, bytes, (const char *address, size_t bytes), (address, bytes))
WRAP(__asan_storeN, PL_EMU_STORE, bytes, (const char *address, size_t bytes), (address, bytes))
