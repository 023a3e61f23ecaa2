/* uncached_file.c: aligned reads, with direct I/O or else with posix_fadvise. */
#include "coordinator/loader/uncached_file.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "common/base/size.h"
#include "coordinator/checkpoint/formats/file.h"
#include "coordinator/util/small_file.h"

static bool set_direct(pl_uncached_file *file, bool direct) {
    if (fcntl(file->fd, F_SETFL, direct ? O_DIRECT : 0) != 0) return false;
    file->direct = direct;
    return true;
}

bool pl_uncached_file_open(pl_uncached_file *file, const char *path, bool try_direct, pl_status *st) {
    *file = (pl_uncached_file){.fd = open(path, O_RDONLY | O_CLOEXEC)};
    if (file->fd < 0) return pl_file_fail_to_open(path, st);
    file->path = path;
    if (try_direct) set_direct(file, true);
    posix_fadvise(file->fd, 0, 0, POSIX_FADV_RANDOM); /* no read-ahead: other threads read those bytes */
    return true;
}

bool pl_uncached_file_read(pl_uncached_file *file, uint64_t offset, size_t bytes, void *buffer,
                           pl_status *st) {
    uint64_t start = offset - offset % PL_READ_ALIGN;
    size_t needed = offset - start + bytes, aligned = pl_round_up(needed, PL_READ_ALIGN);
    for (size_t done = 0; done < needed;) {
        ssize_t got = pread(file->fd, (char *)buffer + done, aligned - done, (off_t)(start + done));
        if (got > 0) {
            done += (size_t)got;
        } else if (got == 0) {
            return pl_fail(st, PL_INVALID,
                           "%s has shrunk to under %" PRIu64
                           " bytes since its header was read; let whatever is "
                           "writing it finish, and start again",
                           file->path, offset + bytes);
        } else if (errno != EINTR) {
            int cause = errno;
            /* Some file systems accept the flag and then refuse the reads. */
            if (file->direct && (cause == EINVAL || cause == EFAULT) && set_direct(file, false)) continue;
            return pl_fail(st, PL_IO, "cannot read %s at byte %" PRIu64 ": %s; check the disk or the mount",
                           file->path, start + done, strerror(cause));
        }
    }
    if (!file->direct) posix_fadvise(file->fd, (off_t)start, (off_t)aligned, POSIX_FADV_DONTNEED);
    return true;
}

bool pl_uncached_file_stamp(const pl_uncached_file *file, uint64_t *stamp, pl_status *st) {
    struct stat info;
    if (fstat(file->fd, &info) != 0)
        return pl_fail(st, PL_IO, "cannot read %s: %s; check the disk or the mount", file->path,
                       strerror(errno));
    *stamp = pl_file_stamp(&info);
    return true;
}

void pl_uncached_file_drop_before(const pl_uncached_file *file, uint64_t offset) {
    if (!file->direct && offset > 0) posix_fadvise(file->fd, 0, (off_t)offset, POSIX_FADV_DONTNEED);
}

void pl_uncached_file_close(pl_uncached_file *file) {
    if (!file->path) return;
    if (!file->direct) posix_fadvise(file->fd, 0, 0, POSIX_FADV_DONTNEED);
    close(file->fd);
    file->path = NULL;
}
