#include "coordinator/checkpoint/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/size.h"
#include "common/base/small_file.h"

bool pl_file_open(pl_file *f, const char *path, pl_status *st) {
    *f = (pl_file){.path = path, .fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)}; /* a FIFO would wait */
    if (f->fd < 0) return pl_file_fail_to_open(path, st);
    struct stat info;
    if (fstat(f->fd, &info) != 0) return pl_fail(st, PL_IO, "cannot read %s: %s", path, strerror(errno));
    if (!S_ISREG(info.st_mode))
        return pl_fail(st, PL_INVALID, "%s is not a regular file; put the weights there", path);
    f->bytes = (uint64_t)info.st_size;
    posix_fadvise(f->fd, 0, 0, POSIX_FADV_RANDOM);
    return true;
}

bool pl_file_holds(const pl_file *f, uint64_t offset, uint64_t bytes, pl_status *st) {
    return pl_add(offset, bytes) <= f->bytes ||
           pl_fail(st, PL_INVALID,
                   "%s is truncated: it has %" PRIu64 " bytes, and needs %zu; " PL_FETCH_AGAIN, f->path,
                   f->bytes, pl_add(offset, bytes));
}

bool pl_file_read(const pl_file *f, uint64_t offset, void *out, size_t bytes, pl_status *st) {
    if (!pl_file_holds(f, offset, bytes, st)) return false;
    for (size_t done = 0; done < bytes;) {
        ssize_t count = pread(f->fd, (char *)out + done, bytes - done, (off_t)(offset + done));
        if (count == 0) return pl_file_holds(&(pl_file){f->path, f->fd, offset + done}, offset, bytes, st);
        if (count < 0 && errno != EINTR)
            return pl_fail(st, PL_IO, "cannot read %s: %s", f->path, strerror(errno));
        if (count > 0) done += (size_t)count;
    }
    return true;
}

void pl_file_close(pl_file *f) {
    if (f->fd >= 0) close(f->fd);
    f->fd = -1;
}

bool pl_file_damaged(const pl_file *f, pl_status *st, const char *format, ...) {
    char cause[400];
    va_list args;
    va_start(args, format);
    vsnprintf(cause, sizeof cause, format, args);
    va_end(args);
    return pl_fail(st, PL_INVALID, "%s is damaged: %s; " PL_FETCH_AGAIN, f->path, cause);
}
