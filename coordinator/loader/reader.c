#include "coordinator/loader/reader.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "common/base/size.h"
#include "coordinator/checkpoint/formats/file.h"
#include "coordinator/util/small_file.h"

static bool set_direct(pl_reader *r, bool direct) {
    if (fcntl(r->fd, F_SETFL, direct ? O_DIRECT : 0) != 0) return false;
    r->direct = direct;
    return true;
}

bool pl_reader_open(pl_reader *r, const char *path, bool try_direct, pl_status *st) {
    *r = (pl_reader){.fd = open(path, O_RDONLY | O_CLOEXEC)};
    if (r->fd < 0) return pl_file_fail_to_open(path, st);
    r->path = path;
    if (try_direct) set_direct(r, true);
    posix_fadvise(r->fd, 0, 0, POSIX_FADV_RANDOM); /* other threads read what lies ahead */
    return true;
}

bool pl_reader_read(pl_reader *r, uint64_t offset, size_t bytes, void *buffer, pl_status *st) {
    uint64_t start = offset - offset % PL_READ_ALIGN;
    size_t needed = offset - start + bytes, aligned = pl_round_up(needed, PL_READ_ALIGN);
    for (size_t done = 0; done < needed;) {
        ssize_t got = pread(r->fd, (char *)buffer + done, aligned - done, (off_t)(start + done));
        if (got > 0) {
            done += (size_t)got;
        } else if (got == 0) {
            return pl_fail(st, PL_INVALID,
                           "%s has shrunk to under %" PRIu64
                           " bytes since its header was read; let whatever is "
                           "writing it finish, and start again",
                           r->path, offset + bytes);
        } else if (errno != EINTR) {
            int cause = errno;
            /* Some file systems accept the flag and then refuse the reads. */
            if (r->direct && (cause == EINVAL || cause == EFAULT) && set_direct(r, false)) continue;
            return pl_fail(st, PL_IO, "cannot read %s at byte %" PRIu64 ": %s; check the disk or the mount",
                           r->path, start + done, strerror(cause));
        }
    }
    if (!r->direct) posix_fadvise(r->fd, (off_t)start, (off_t)aligned, POSIX_FADV_DONTNEED);
    return true;
}

bool pl_reader_stamp(const pl_reader *r, uint64_t *stamp, pl_status *st) {
    struct stat info;
    if (fstat(r->fd, &info) != 0)
        return pl_fail(st, PL_IO, "cannot read %s: %s; check the disk or the mount", r->path,
                       strerror(errno));
    *stamp = pl_file_stamp(&info);
    return true;
}

void pl_reader_drop_before(const pl_reader *r, uint64_t offset) {
    if (!r->direct && offset > 0) posix_fadvise(r->fd, 0, (off_t)offset, POSIX_FADV_DONTNEED);
}

void pl_reader_close(pl_reader *r) {
    if (!r->path) return;
    if (!r->direct) posix_fadvise(r->fd, 0, 0, POSIX_FADV_DONTNEED);
    close(r->fd);
    r->path = NULL;
}
