#include "tests/emulator/core/report.h"

#include <errno.h>
#include <fcntl.h>
#include <sanitizer/common_interface_defs.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/emulator/core/call.h"
#include "tests/emulator/core/settings.h"
#include "tests/emulator/device/block.h"

static _Thread_local const char *blamed;
static uint64_t counts[PL_EMU_EVENTS];

const char *pl_emu_blame(const char *name) {
    const char *previous = blamed;
    blamed = name;
    return previous;
}

void pl_emu_violation(const char *format, ...) {
    char text[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);

    char place[96] = "";
    if (pl_emu_in_kernel)
        snprintf(place, sizeof place, ", block (%u, %u, %u), thread (%u, %u, %u)", blockIdx.x, blockIdx.y,
                 blockIdx.z, threadIdx.x, threadIdx.y, threadIdx.z);
    fprintf(stderr, "emulated GPU: %s%s: %s\n", blamed ? blamed : "host", place, text);
    __sanitizer_print_stack_trace();
    _exit(PL_EMU_VIOLATION_STATUS);
}

/* One write for each line, so that the lines of several processes do not mix. */
static void append_line(const char *path, const char *event, size_t bytes, const char *what) {
    static int fd = -1;
    if (fd < 0) fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
    char line[512];
    int length = snprintf(line, sizeof line, "%d\t%d\t%s\t%zu\t%.400s\n", (int)getpid(), pl_emu_current_gpu(),
                          event, bytes, what);
    pl_emu_require(fd >= 0 && write(fd, line, (size_t)length) == length,
                   "cannot write EMULATED_GPU_LOG=%s: %s", path, strerror(errno));
}

void pl_emu_record(pl_emu_event event, size_t bytes, const char *what) {
    static const char *const names[PL_EMU_EVENTS] = {"call",   "allocate", "free",    "pin",
                                                     "unpin",  "kernel",   "product", "collective",
                                                     "thread", "fault",    "mma"};
    __atomic_fetch_add(&counts[event], 1, __ATOMIC_RELAXED);
    const char *path = pl_emu_settings()->log_path;
    if (path) append_line(path, names[event], bytes, what);
}

uint64_t pl_emu_count(pl_emu_event event) {
    return __atomic_load_n(&counts[event], __ATOMIC_RELAXED);
}

void *pl_emu_resized(void *memory, size_t bytes) {
    void *resized = realloc(memory, PL_MAX(bytes, 1));
    pl_emu_require(resized, "the host has no memory for %zu bytes", bytes);
    return resized;
}

void *pl_emu_zeroed(size_t bytes) {
    return memset(pl_emu_resized(NULL, bytes), 0, bytes);
}
