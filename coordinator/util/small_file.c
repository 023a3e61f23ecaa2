#include "coordinator/util/small_file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/base/size.h"

static bool starts_with(const char *text, size_t size, const char *prefix) {
    return size >= strlen(prefix) && memcmp(text, prefix, strlen(prefix)) == 0;
}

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

static void append_utf8(pl_buffer *out, uint32_t code) {
    static const uint8_t leads[] = {0x00, 0xC0, 0xE0, 0xF0};
    size_t tail = (size_t)(code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    uint8_t bytes[4];
    for (size_t i = tail; i > 0; i--, code >>= 6) bytes[i] = (uint8_t)(0x80 | (code & 0x3F));
    bytes[0] = (uint8_t)(leads[tail] | code);
    pl_buffer_append(out, bytes, tail + 1);
}

static uint32_t utf16_unit(const pl_buffer *text, size_t at, bool big_endian) {
    const uint8_t *bytes = (const uint8_t *)text->data + at;
    return (uint32_t)bytes[big_endian ? 0 : 1] << 8 | bytes[big_endian ? 1 : 0];
}

/* Windows PowerShell writes UTF-16 when its output is redirected. */
static bool convert_utf16(pl_buffer *text, bool big_endian, const char *path, pl_status *st) {
    pl_buffer out = {0};
    bool valid = text->size % 2 == 0;
    for (size_t at = 2; valid && at < text->size; at += 2) {
        uint32_t code = utf16_unit(text, at, big_endian);
        if (code >= 0xD800 && code < 0xE000) {
            at += 2;
            uint32_t low = at < text->size ? utf16_unit(text, at, big_endian) : 0;
            valid = code < 0xDC00 && low >= 0xDC00 && low < 0xE000;
            code = 0x10000 + ((code & 0x3FF) << 10) + (low & 0x3FF);
        }
        append_utf8(&out, code);
    }
    pl_buffer_free(text);
    *text = out;
    if (out.failed) return pl_fail_memory(st);
    return valid || pl_fail(st, PL_INVALID, "%s is damaged UTF-16; save it again as UTF-8", path);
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

bool pl_file_read_text(const char *path, size_t max_bytes, pl_buffer *text, pl_status *st) {
    if (!pl_file_read_bytes(path, max_bytes, text, st)) return false;
    if (starts_with(text->data, text->size, "version https://git-lfs"))
        return pl_fail(st, PL_INVALID, "%s is a Git LFS pointer, not the file itself; run `git lfs pull`",
                       path);
    if (starts_with(text->data, text->size, "\xFF\xFE")) return convert_utf16(text, false, path, st);
    if (starts_with(text->data, text->size, "\xFE\xFF")) return convert_utf16(text, true, path, st);
    if (starts_with(text->data, text->size, "\xEF\xBB\xBF")) pl_buffer_drop_front(text, 3);
    return true;
}

bool pl_file_read_secret(const char *path, const char *flag, size_t max_bytes, pl_buffer *text,
                         pl_status *st) {
    if (lstat(path, &(struct stat){0}) != 0 && errno != EACCES)
        return pl_fail(st, PL_INVALID, "the file of %s is missing; give its path, and not what it holds",
                       flag);
    return pl_file_read_text(path, max_bytes, text, st) || pl_while(st, "reading %s", flag);
}
