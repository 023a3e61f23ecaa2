#include "tests/emulator/device/traffic.h"

#include <stdint.h>
#include <sys/mman.h>

#include "tests/emulator/core/memory.h"
#include "tests/emulator/core/report.h"
#include "tests/emulator/core/settings.h"

enum { SECTOR_BYTES = 32, RECENT_KERNELS = 8 };

typedef struct {
    uint32_t reader;       /* the last block */
    uint32_t cached_until; /* a kernel */
} sector;

static sector *sectors; /* of all the device's addresses; sparse */
static uint32_t block, kernel;
static size_t read_bytes, mmas;

void pl_emu_traffic_begin_block(void) {
    block++;
}

void pl_emu_traffic_note(const void *device, size_t bytes, bool written) {
    if (!sectors)
        sectors = mmap(NULL, pl_emu_device_space.bytes / SECTOR_BYTES * sizeof *sectors,
                       PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    pl_emu_require(sectors != MAP_FAILED, "the host has no addresses for counting traffic");
    size_t offset = (uintptr_t)device - pl_emu_device_space.start;
    for (sector *s = sectors + offset / SECTOR_BYTES; s <= sectors + (offset + bytes - 1) / SECTOR_BYTES;
         s++) {
        if (written) s->cached_until = kernel + 1 + RECENT_KERNELS;
        if (s->reader != block && s->cached_until <= kernel) read_bytes += SECTOR_BYTES;
        s->reader = block;
    }
}

void pl_emu_traffic_note_mma(void) {
    mmas++;
}

void pl_emu_traffic_end_kernel(const char *name) {
    pl_emu_record(PL_EMU_KERNEL, read_bytes, name);
    if (mmas > 0 && pl_emu_settings()->counts_traffic) pl_emu_record(PL_EMU_MMA, mmas, name);
    read_bytes = mmas = 0;
    kernel++;
}
