#include "coordinator/util/small_file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/size.h"
#include "common/base/utf8.h"

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"
#define GIT_LFS_POINTER "version https://git-lfs"

bool pl_file_exists(const char *path) {
    struct stat info;
    return lstat(path, &info) == 0 || (errno != ENOENT && errno != ENOTDIR);
}

bool pl_file_fail_to_open(const char *path, pl_status *st) {
    int cause = errno;
    if (cause == ENOENT && pl_file_exists(path))
        return pl_fail(st, PL_INVALID, "%s is a link to a file that is missing; copy or download it again",
                       path);
    if (cause == ENOENT || cause == ENOTDIR)
        return pl_fail(st, PL_INVALID, "%s is missing; check the path, or download the file", path);
    if (cause == EACCES)
        return pl_fail(st, PL_INVALID, "cannot read %s: %s; give this user read access", path,
                       strerror(cause));
    return pl_fail(st, PL_IO, "cannot open %s: %s", path, strerror(cause));
}

/* Reads to the end rather than by size, so that a pipe works too. */
static bool read_all(int fd, const char *path, size_t max_bytes, pl_buffer *text, pl_status *st) {
    char block[16 * PL_KIB];
    for (;;) {
        ssize_t count = read(fd, block, sizeof block);
        if (count == 0) return true;
        if (count < 0 && errno == EINTR) continue;
        if (count < 0 && errno == EISDIR)
            return pl_fail(st, PL_INVALID, "%s is a folder, where a file is needed; check the path", path);
        if (count < 0) return pl_fail(st, PL_IO, "cannot read %s: %s", path, strerror(errno));
        if ((size_t)count > max_bytes - text->size)
            return pl_fail(st, PL_INVALID, "%s is over the limit of %s; check that it is the right file",
                           path, pl_size_text(max_bytes).text);
        pl_buffer_append(text, block, (size_t)count);
        if (text->failed) return pl_fail_memory(st);
    }
}

static _Thread_local pl_file_observer *current_observer;

void pl_file_observe(pl_file_observer *observer) {
    current_observer = observer;
}

bool pl_file_read_bytes(const char *path, size_t max_bytes, pl_buffer *bytes, pl_status *st) {
    PL_ASSERT(bytes->size == 0);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return pl_file_fail_to_open(path, st);
    bool ok = read_all(fd, path, max_bytes, bytes, st);
    close(fd);
    return ok && (!current_observer || current_observer(path, bytes, st));
}

/* NUL is refused too, because ASCII that was saved as UTF-16 without a byte-order mark is valid UTF-8. The
 * message quotes nothing from the file, which may hold a secret. */
static bool check_utf8(const char *path, pl_slice text, pl_status *st) {
    size_t valid = pl_utf8_valid_size(pl_slice_between(text, 0, strnlen(text.data, text.size)));
    if (valid == text.size) return true;
    size_t line = 1;
    for (size_t at = 0; at < valid; at++) line += text.data[at] == '\n';
    return pl_fail(
        st, PL_INVALID,
        "%s is not UTF-8 text at line %zu; check that it is the right file and is whole, and save it "
        "as UTF-8 (`iconv -f UTF-16 -t UTF-8` converts what Windows PowerShell writes)",
        path, line);
}

bool pl_file_read_text(const char *path, size_t max_bytes, pl_buffer *text, pl_status *st) {
    if (!pl_file_read_bytes(path, max_bytes, text, st)) return false;
    if (pl_slice_starts_with(pl_slice_of_buffer(text), pl_slice_of(GIT_LFS_POINTER)))
        return pl_fail(st, PL_INVALID, "%s is a Git LFS pointer, not the file itself; run `git lfs pull`",
                       path);
    if (pl_slice_starts_with(pl_slice_of_buffer(text), pl_slice_of(BYTE_ORDER_MARK)))
        pl_buffer_drop_front(text, strlen(BYTE_ORDER_MARK));
    return check_utf8(path, pl_slice_of_buffer(text), st);
}

bool pl_file_read_secret(const char *path, const char *flag, size_t max_bytes, pl_buffer *text,
                         pl_status *st) {
    if (lstat(path, &(struct stat){0}) != 0 && errno != EACCES)
        return pl_fail(st, PL_INVALID, "the file of %s is missing; give its path, and not what it holds",
                       flag);
    return pl_file_read_text(path, max_bytes, text, st) || pl_while(st, "reading %s", flag);
}
