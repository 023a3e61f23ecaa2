/* cache.c: a file is a checksum, and then a record as it lies in memory, without its unused choices. The key
 * covers the build, so no other layout is ever read. */
#include "common/choice/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "common/base/random.h"

uint64_t pl_choice_digest(uint64_t digest, const void *data, size_t bytes) {
    for (size_t i = 0; i < bytes; i++) digest = pl_random_at(digest, ((const uint8_t *)data)[i]);
    return digest;
}

/* As XDG's specification asks, a relative path counts as none. A leading ~ arrives unexpanded from systemd
 * units and containers' settings. */
bool pl_choice_cache_path(uint64_t key, char path[PATH_MAX]) {
    const char *folder = getenv("XDG_CACHE_HOME"), *home = "";
    if (!folder || (folder[0] != '/' && strncmp(folder, "~/", 2) != 0)) folder = "~/.cache";
    if (folder[0] == '~') {
        home = getenv("HOME");
        if (!home || home[0] != '/') return false;
        folder++;
    }
    int length = snprintf(path, PATH_MAX, "%s%s/plimsoll/kernels/%016" PRIx64, home, folder, key);
    return length > 0 && length < PATH_MAX;
}

static size_t record_bytes(const pl_choice_record *record) {
    return offsetof(pl_choice_record, choices) + record->count * sizeof *record->choices;
}

/* These are the fields that are used as indices. */
static bool is_in_range(const pl_choice_record *record) {
    for (uint32_t c = 0; c < PL_CUDA_CANDIDATES; c++)
        if (record->bars[c] >= PL_BAR_REASONS) return false;
    for (const pl_choice *c = record->choices; c < record->choices + record->count; c++)
        if ((uint32_t)c->winner >= PL_CUDA_CANDIDATES || (uint32_t)c->site.operation > PL_CUDA_STEP ||
            c->site.rows > 1U << 30)
            return false;
    return true;
}

bool pl_choice_cache_read(const char *path, pl_choice_record *record) {
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* which keeps a named pipe from blocking */
    if (fd < 0) return false;
    uint64_t checksum = 0;
    pl_choice_record *found = calloc(1, sizeof *found);
    const struct iovec parts[] = {{&checksum, sizeof checksum}, {found, sizeof *found}};
    ssize_t bytes = found ? readv(fd, parts, PL_COUNT(parts)) : -1;
    close(fd);
    bool is_whole = bytes > 0 && found->key == record->key && found->count <= PL_MAX_TRIALS &&
                    (size_t)bytes == sizeof checksum + record_bytes(found) &&
                    checksum == pl_choice_digest(0, found, record_bytes(found)) && is_in_range(found);
    if (is_whole) memcpy(record, found, record_bytes(found));
    free(found);
    return is_whole;
}

/* A failure shows when the file is created. */
static void make_folders_of(char *path) {
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
}

bool pl_choice_cache_write(const char *path, const pl_choice_record *record, pl_status *st) {
    char draft[PATH_MAX + 8];
    snprintf(draft, sizeof draft, "%s.XXXXXX", path);
    make_folders_of(draft);
    int fd = mkostemp(draft, O_CLOEXEC);
    if (fd < 0) return pl_fail(st, PL_IO, "cannot write %.800s: %s", path, strerror(errno));
    uint64_t checksum = pl_choice_digest(0, record, record_bytes(record));
    const struct iovec parts[] = {{&checksum, sizeof checksum}, {(void *)record, record_bytes(record)}};
    errno = ENOSPC; /* the cause of a write that is merely short */
    bool written = writev(fd, parts, PL_COUNT(parts)) == (ssize_t)(sizeof checksum + record_bytes(record));
    if (close(fd) == 0 && written && rename(draft, path) == 0) return true;
    pl_fail(st, PL_IO, "cannot write %.800s: %s", path, strerror(errno));
    unlink(draft);
    return false;
}
