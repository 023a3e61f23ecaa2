#include "coordinator/checkpoint/formats/file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "common/base/size.h"
#include "coordinator/checkpoint/digest.h"
#include "coordinator/util/small_file.h"

static _Thread_local pl_file_open_observer *current_observer;

void pl_file_observe_opens(pl_file_open_observer *observer) {
    current_observer = observer;
}

/* A writer can set mtime back, as `cp -p` and rsync do, but not ctime, which also tells a new file from the
 * one that it replaces. The inode's number is left out, because SMB and FUSE mounts of object stores may give
 * a file a new one once the kernel has forgotten it. */
uint64_t pl_file_stamp(const struct stat *info) {
    const int64_t facts[] = {info->st_size, info->st_mtim.tv_sec, info->st_mtim.tv_nsec, info->st_ctim.tv_sec,
                             info->st_ctim.tv_nsec};
    return pl_digest(0, facts, sizeof facts);
}

bool pl_file_open(pl_file *f, const char *path, pl_status *st) {
    /* Without O_NONBLOCK, opening a FIFO would wait for a writer. */
    *f = (pl_file){.path = path, .fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    if (f->fd < 0) return pl_file_fail_to_open(path, st);
    struct stat info;
    if (fstat(f->fd, &info) != 0) return pl_fail(st, PL_IO, "cannot read %s: %s", path, strerror(errno));
    if (!S_ISREG(info.st_mode))
        return pl_fail(st, PL_INVALID, "%s is not a regular file; put the weights there", path);
    f->bytes = (uint64_t)info.st_size;
    f->stamp = pl_file_stamp(&info);
    posix_fadvise(f->fd, 0, 0, POSIX_FADV_RANDOM);
    return !current_observer || current_observer(f, st);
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
        if (count == 0) /* it has shrunk since it was opened */
            return pl_file_holds(&(pl_file){.path = f->path, .bytes = offset + done}, offset, bytes, st);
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
