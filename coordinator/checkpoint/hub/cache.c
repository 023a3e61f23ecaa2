#include "coordinator/checkpoint/hub/cache.h"

#include <errno.h>
#include <fcntl.h>
#include <fts.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "common/base/log.h"
#include "common/base/size.h"
#include "coordinator/checkpoint/hub/checksum.h"
#include "coordinator/checkpoint/hub/environment.h"
#include "coordinator/util/json.h"
#include "coordinator/util/path.h"
#include "coordinator/util/small_file.h"

#define ELSEWHERE "choose another place with --download-dir or HF_HOME"

bool pl_hub_cache_locate(const char *model, const char *download_dir, pl_hub_cache *cache, pl_status *st) {
    char root[PATH_MAX];
    char name[PATH_MAX];
    size_t owner = strcspn(model, "/");
    return pl_hub_cache_root(download_dir, root, st) &&
           pl_path_format(name, st, model[owner] ? "models--%.*s--%s" : "models--%.*s", (int)owner, model,
                          model + owner + 1) &&
           pl_path_format(cache->folder, st, "%s/%s", root, name) &&
           pl_path_format(cache->locks, st, "%s/.locks/%s", root, name);
}

static bool fail_to_write(const char *path, pl_status *st) {
    return pl_fail(st, PL_IO, "cannot write %s: %s; " ELSEWHERE, path, strerror(errno));
}

static bool make_parents(const char *path, pl_status *st) {
    char parent[PATH_MAX];
    if (!pl_path_format(parent, st, "%s", path)) return false;
    for (char *slash = strchr(parent + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (access(parent, F_OK) != 0 && mkdir(parent, 0777) != 0 && errno != EEXIST)
            return fail_to_write(parent, st);
        *slash = '/';
    }
    return true;
}

static int create(const char *path, pl_status *st) {
    if (!make_parents(path, st)) return -1;
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (fd < 0) fail_to_write(path, st);
    return fd;
}

/* Returns SIZE_MAX if there is no such file. */
static size_t file_bytes(const char *path) {
    struct stat info;
    return stat(path, &info) == 0 && S_ISREG(info.st_mode) ? (size_t)info.st_size : SIZE_MAX;
}

bool pl_hub_is_commit(const char *text) {
    return strspn(text, "0123456789abcdef") == PL_COMMIT_DIGITS && text[PL_COMMIT_DIGITS] == '\0';
}

bool pl_hub_cache_read_ref(const pl_hub_cache *cache, const char *revision,
                           char commit[PL_COMMIT_DIGITS + 1]) {
    char path[PATH_MAX];
    pl_buffer text = {0};
    pl_status ignored = {0};
    bool ok = pl_path_format(path, &ignored, "%s/refs/%s", cache->folder, revision) &&
              pl_file_read_text(path, PL_KIB, &text, &ignored);
    pl_hub_trim(&text);
    ok = ok && pl_hub_is_commit(pl_buffer_text(&text));
    if (ok) memcpy(commit, pl_buffer_text(&text), PL_COMMIT_DIGITS + 1);
    pl_buffer_free(&text);
    return ok;
}

/* The ref is renamed into place, so that a reader never sees half of it. The temporary file has a random
 * name, because process ids repeat between containers. */
bool pl_hub_cache_write_ref(const pl_hub_cache *cache, const char *revision, const char *commit,
                            pl_status *st) {
    unsigned unique = 0;
    if (getrandom(&unique, sizeof unique, 0) < 0) unique = (unsigned)getpid();
    char path[PATH_MAX];
    char temporary[PATH_MAX];
    if (!pl_path_format(path, st, "%s/refs/%s", cache->folder, revision) || !make_parents(path, st) ||
        !pl_path_format(temporary, st, "%s/ref.%08x.incomplete", cache->folder, unique))
        return false;
    int fd = create(temporary, st);
    if (fd < 0) return false;
    bool ok = write(fd, commit, PL_COMMIT_DIGITS) == PL_COMMIT_DIGITS;
    ok = (close(fd) == 0 && ok && rename(temporary, path) == 0) || fail_to_write(path, st);
    if (!ok) unlink(temporary);
    return ok;
}

static bool path_in_commit(char path[PATH_MAX], const pl_hub_cache *cache, const char *area,
                           const char *commit, const char *name, pl_status *st) {
    return pl_path_format(path, st, "%s/%s/%s/%s", cache->folder, area, commit, name);
}

pl_cached pl_hub_cache_look_up(const pl_hub_cache *cache, const char *commit, const char *name) {
    char path[PATH_MAX];
    pl_status ignored = {0};
    if (!path_in_commit(path, cache, "snapshots", commit, name, &ignored)) return PL_CACHED_UNKNOWN;
    if (file_bytes(path) != SIZE_MAX) return PL_CACHED_PRESENT;
    bool marked =
        path_in_commit(path, cache, ".no_exist", commit, name, &ignored) && file_bytes(path) != SIZE_MAX;
    return marked ? PL_CACHED_ABSENT : PL_CACHED_UNKNOWN;
}

json_t *pl_hub_cache_list(const pl_hub_cache *cache, const char *commit, pl_status *st) {
    char folder[PATH_MAX];
    if (!pl_path_format(folder, st, "%s/snapshots/%s", cache->folder, commit)) return NULL;
    FTS *walk = fts_open((char *[]){folder, NULL}, FTS_LOGICAL | FTS_NOCHDIR, NULL);
    json_t *paths = walk ? json_array() : NULL;
    for (const FTSENT *entry; paths && (entry = fts_read(walk));)
        if (entry->fts_info == FTS_F && entry->fts_level > 0)
            pl_json_append(&paths, json_string_nocheck(entry->fts_path + strlen(folder) + 1));
    if (walk) fts_close(walk);
    if (!paths) pl_fail_memory(st);
    return paths;
}

/* The mark only saves a request, so a failure to write it, as in a read-only cache, is ignored. */
void pl_hub_cache_mark_absent(const pl_hub_cache *cache, const char *commit, const char *name) {
    char path[PATH_MAX];
    pl_status ignored = {0};
    int fd = path_in_commit(path, cache, ".no_exist", commit, name, &ignored) ? create(path, &ignored) : -1;
    if (fd >= 0) close(fd);
}

static bool locate_blob(const pl_hub_cache *cache, const char *etag, pl_blob *blob, pl_status *st) {
    *blob = (pl_blob){.etag = etag, .lock_fd = -1, .fd = -1};
    return pl_path_format(blob->path, st, "%s/blobs/%s", cache->folder, etag) &&
           pl_path_format(blob->partial_path, st, "%s.incomplete", blob->path);
}

static size_t resumable_bytes(const pl_blob *blob, size_t bytes) {
    size_t partial_bytes = file_bytes(blob->partial_path);
    return partial_bytes <= bytes ? partial_bytes : 0;
}

size_t pl_hub_cache_held_bytes(const pl_hub_cache *cache, const char *etag, size_t bytes) {
    pl_blob blob;
    if (!locate_blob(cache, etag, &blob, &(pl_status){0})) return 0;
    return file_bytes(blob.path) == bytes ? bytes : resumable_bytes(&blob, bytes);
}

bool pl_hub_cache_check_room(const pl_hub_cache *cache, size_t bytes, pl_status *st) {
    char blobs[PATH_MAX];
    if (!pl_path_format(blobs, st, "%s/blobs/", cache->folder) || !make_parents(blobs, st)) return false;
    struct statvfs disk;
    if (statvfs(blobs, &disk) != 0 || disk.f_blocks == 0) return true; /* some file systems cannot say */
    size_t free_bytes = pl_mul(disk.f_bavail, disk.f_frsize);
    return bytes <= free_bytes ||
           pl_fail(st, PL_IO,
                   "the download needs %s, but the disk of %s has %s free; make room, or " ELSEWHERE,
                   pl_size_text(bytes).text, cache->folder, pl_size_text(free_bytes).text);
}

/* On a file system without locks this succeeds all the same. That is safe, because all writers put the same
 * bytes at the same offsets. */
static bool lock(const char *path, pl_blob *blob, pl_status *st) {
    for (;; close(blob->lock_fd)) {
        blob->lock_fd = create(path, st);
        if (blob->lock_fd < 0) return false;
        if (flock(blob->lock_fd, LOCK_EX | LOCK_NB) != 0) {
            if (errno != EWOULDBLOCK) return true;
            pl_log(PL_INFO, "waiting for another download, which holds %s", path);
            if (flock(blob->lock_fd, LOCK_EX) != 0)
                return pl_fail(st, PL_IO, "cannot lock %s: %s; run again", path, strerror(errno));
        }
        /* Python's locks may remove the file on release. If another process has made a new one since, that is
         * the one to lock. */
        struct stat info;
        if (fstat(blob->lock_fd, &info) != 0 || info.st_nlink > 0 || access(path, F_OK) != 0) return true;
    }
}

bool pl_blob_begin(const pl_hub_cache *cache, const char *etag, size_t bytes, pl_blob *blob, pl_status *st) {
    char lock_path[PATH_MAX];
    if (!locate_blob(cache, etag, blob, st) ||
        !pl_path_format(lock_path, st, "%s/%s.lock", cache->locks, etag) || !lock(lock_path, blob, st))
        return false;
    blob->done_bytes = bytes;
    if (file_bytes(blob->path) == bytes) return true;
    blob->fd = create(blob->partial_path, st);
    if (blob->fd < 0) return false;
    blob->done_bytes = resumable_bytes(blob, bytes);
    return blob->done_bytes > 0 || ftruncate(blob->fd, 0) == 0 || fail_to_write(blob->partial_path, st);
}

static bool verify_and_rename(const pl_blob *blob, const char *name, pl_status *st) {
    if (blob->fd < 0) return true;
    if (fdatasync(blob->fd) != 0 && errno != EINVAL) return fail_to_write(blob->partial_path, st);
    bool intact = false;
    if (!pl_checksum_compare(blob->partial_path, blob->etag, &intact, st)) return false;
    posix_fadvise(blob->fd, 0, 0, POSIX_FADV_DONTNEED);
    if (!intact) {
        unlink(blob->partial_path);
        return pl_fail(st, PL_IO,
                       "the download of %s does not match its checksum, and was deleted; try again, and "
                       "check any proxy or mirror",
                       name);
    }
    return rename(blob->partial_path, blob->path) == 0 ||
           (errno == ENOENT && access(blob->path, F_OK) == 0) || fail_to_write(blob->path, st);
}

bool pl_blob_publish(const pl_hub_cache *cache, const pl_blob *blob, const char *commit, const char *name,
                     pl_status *st) {
    char link[PATH_MAX];
    if (!verify_and_rename(blob, name, st) || !path_in_commit(link, cache, "snapshots", commit, name, st) ||
        !make_parents(link, st))
        return false;
    if (file_bytes(link) != SIZE_MAX) return true;
    unlink(link); /* it may be a link whose blob was deleted */

    pl_buffer target = {0};
    for (const char *c = name; *c; c++)
        if (*c == '/') pl_buffer_append_text(&target, "../");
    pl_buffer_printf(&target, "../../blobs/%s", blob->etag);
    bool ok = target.failed ? pl_fail_memory(st) : symlink(target.data, link) == 0 || errno == EEXIST;
    /* Where there are no symbolic links, as on SMB and exFAT, the snapshot holds the file itself. */
    if (!ok && !target.failed) ok = rename(blob->path, link) == 0 || fail_to_write(link, st);
    pl_buffer_free(&target);
    return ok;
}

void pl_blob_end(pl_blob *blob) {
    if (blob->fd >= 0) close(blob->fd);
    if (blob->lock_fd >= 0) close(blob->lock_fd);
    blob->fd = blob->lock_fd = -1;
}
