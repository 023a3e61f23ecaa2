#include "common/wire/shared.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/arena.h"
#include "common/base/size.h"

#define HUGE_PAGE_BYTES (2 * PL_MIB)
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25 /* since Linux 6.1 */
#endif

/* A direct read into scattered small pages is cut into many requests, which can halve a disk's rate. Shared
 * memory rarely has huge pages by default, but one page in each stretch can be collapsed into one. */
static void ask_for_huge_pages(int fd, size_t bytes) {
    size_t whole = bytes / HUGE_PAGE_BYTES * HUGE_PAGE_BYTES;
    if (whole == 0 || ftruncate(fd, (off_t)bytes) != 0) return;
    char *room = mmap(NULL, whole + HUGE_PAGE_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room == MAP_FAILED) return;
    char *start = room + -(uintptr_t)room % HUGE_PAGE_BYTES;
    if (mmap(start, whole, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0) != MAP_FAILED)
        for (size_t at = 0; at < whole && pwrite(fd, "", 1, (off_t)at) == 1; at += HUGE_PAGE_BYTES)
            if (madvise(start + at, HUGE_PAGE_BYTES, MADV_COLLAPSE) != 0 && errno != EAGAIN) break;
    munmap(room, whole + HUGE_PAGE_BYTES);
}

bool pl_shared_create(pl_shared *s, const char *name, size_t bytes, pl_status *st) {
    int fd = memfd_create(name, MFD_CLOEXEC);
    int error = fd < 0 ? errno : EINTR;
    if (fd >= 0) ask_for_huge_pages(fd, bytes);
    while (error == EINTR) error = posix_fallocate(fd, 0, (off_t)PL_MAX(bytes, (size_t)1));
    if (fd >= 0 && error == 0) return pl_shared_attach(s, fd, st);
    if (fd >= 0) close(fd);
    return pl_fail(st, PL_IO, "cannot make %s of shared memory for %s: %s; check free memory and `ulimit -a`",
                   pl_size_text(bytes).text, name, strerror(error));
}

bool pl_shared_attach(pl_shared *s, int fd, pl_status *st) {
    struct stat file;
    void *base = MAP_FAILED;
    if (fstat(fd, &file) == 0)
        base = mmap(NULL, (size_t)file.st_size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, fd, 0);
    if (base == MAP_FAILED) {
        pl_fail(st, PL_IO, "cannot map shared memory: %s; check `ulimit -v`", strerror(errno));
        close(fd);
        return false;
    }
    *s = (pl_shared){.base = base, .bytes = (size_t)file.st_size, .fd = fd};
    return true;
}

void pl_shared_free(pl_shared *s) {
    if (!s->base) return;
    pl_arena_forget(s->base, s->bytes);
    munmap(s->base, s->bytes);
    close(s->fd);
    *s = (pl_shared){0};
}
