/* The shared file is an array of rows, one for each process. A process holds a lock on its row, and the
 * kernel drops the lock however the process ends, so a row without one counts for nothing. */
#include "tests/emulator/core/ledger.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "tests/emulator/core/report.h"
#include "tests/emulator/core/settings.h"

#define FULL_SIZE_BYTES (32 * PL_GIB) /* a GPU of this size or more pays a card's costs */
#define GUARD_ROW 0                   /* locked while a process reads and changes the file */

typedef struct {
    size_t used_bytes[PL_EMU_MAX_GPUS];
} row;

static row mine;
static off_t my_row;
static int file = -1;

static void check(bool ok) {
    pl_emu_require(ok, "cannot use EMULATED_GPU_LEDGER=%s: %s", pl_emu_settings()->ledger_path,
                   strerror(errno));
}

static struct flock lock_on(off_t index, short type) {
    return (struct flock){.l_type = type, .l_whence = SEEK_SET, .l_start = index, .l_len = 1};
}

static void guard(short type) {
    struct flock lock = lock_on(GUARD_ROW, type);
    while (fcntl(file, F_SETLKW, &lock) != 0) check(errno == EINTR);
}

static void claim_row(void) {
    for (my_row = GUARD_ROW + 1;; my_row++) {
        struct flock lock = lock_on(my_row, F_WRLCK);
        if (fcntl(file, F_SETLK, &lock) == 0) return;
        check(errno == EAGAIN || errno == EACCES);
    }
}

static void begin(void) {
    const char *path = pl_emu_settings()->ledger_path;
    if (!path) return;
    if (file < 0) file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    check(file >= 0);
    guard(F_WRLCK);
    if (!my_row) claim_row();
}

static void end(void) {
    if (file < 0) return;
    check(pwrite(file, &mine, sizeof mine, my_row * (off_t)sizeof mine) == (ssize_t)sizeof mine);
    guard(F_UNLCK);
}

static size_t free_bytes(int gpu) {
    size_t used = mine.used_bytes[gpu];
    row other;
    for (off_t i = GUARD_ROW + 1; file >= 0 && pread(file, &other, sizeof other, i * (off_t)sizeof other) > 0;
         i++) {
        struct flock lock = lock_on(i, F_WRLCK); /* a process's own lock is reported as none */
        check(fcntl(file, F_GETLK, &lock) == 0);
        if (lock.l_type != F_UNLCK) used += other.used_bytes[gpu];
    }
    return pl_sub(pl_emu_settings()->total_bytes[gpu], used);
}

size_t pl_emu_cost(int gpu, size_t card_bytes) {
    const pl_emu_machine *machine = pl_emu_settings();
    double share = (double)PL_MIN(machine->total_bytes[gpu], FULL_SIZE_BYTES) / (double)FULL_SIZE_BYTES;
    return (size_t)((double)card_bytes * (machine->overhead < 0 ? share : machine->overhead));
}

bool pl_emu_charge(int gpu, size_t bytes, const char *what) {
    begin();
    bool fits = bytes <= free_bytes(gpu);
    if (fits) mine.used_bytes[gpu] += bytes;
    end();
    if (fits) pl_emu_record(PL_EMU_ALLOCATE, bytes, what);
    return fits;
}

void pl_emu_refund(int gpu, size_t bytes, const char *what) {
    begin();
    mine.used_bytes[gpu] -= bytes;
    end();
    pl_emu_record(PL_EMU_FREE, bytes, what);
}

size_t pl_emu_free_bytes(int gpu) {
    begin();
    size_t bytes = free_bytes(gpu);
    end();
    return bytes;
}
