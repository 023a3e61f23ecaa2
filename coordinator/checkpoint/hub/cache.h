/* cache.h: one model's part of the Hugging Face cache, laid out and locked as huggingface_hub does, so
 * that each uses what the other fetched. It makes no request. Under models--OWNER--NAME:
 *   - blobs/ETAG holds a file's bytes, and ETAG.incomplete while they arrive
 *   - snapshots/COMMIT/FILE is a relative link to its blob
 *   - refs/REVISION holds the commit of a branch or tag
 *   - .no_exist/COMMIT/FILE marks a file that the commit lacks
 * Beside that folder, .locks/models--OWNER--NAME/ETAG.lock guards a blob.
 * Callers check that commits, revisions, ETags and names are fit to be parts of a path. */
#pragma once

#include <jansson.h>
#include <limits.h>
#include <stddef.h>

#include "coordinator/checkpoint/checkpoint.h"

typedef struct {
    char folder[PATH_MAX];
    char locks[PATH_MAX];
} pl_hub_cache;

/* Finds the model's folders under pl_hub_cache_root, without creating them. `download_dir` may be NULL. */
bool pl_hub_cache_locate(const char *model, const char *download_dir, pl_hub_cache *cache, pl_status *st);

bool pl_hub_is_commit(const char *text); /* whether it is a full commit id */

/* Returns false if the revision has no valid ref here. */
bool pl_hub_cache_read_ref(const pl_hub_cache *cache, const char *revision,
                           char commit[PL_COMMIT_DIGITS + 1]);
bool pl_hub_cache_write_ref(const pl_hub_cache *cache, const char *revision, const char *commit,
                            pl_status *st);

typedef enum { PL_CACHED_UNKNOWN, PL_CACHED_PRESENT, PL_CACHED_ABSENT } pl_cached;

pl_cached pl_hub_cache_look_up(const pl_hub_cache *cache, const char *commit, const char *name);
void pl_hub_cache_mark_absent(const pl_hub_cache *cache, const char *commit, const char *name);

/* Returns a new array of the commit's cached files, as paths within the repository. */
json_t *pl_hub_cache_list(const pl_hub_cache *cache, const char *commit, pl_status *st);

/* Returns how many of a blob's `bytes` are on the disk already, and so need no download. */
size_t pl_hub_cache_held_bytes(const pl_hub_cache *cache, const char *etag, size_t bytes);
bool pl_hub_cache_check_room(const pl_hub_cache *cache, size_t bytes, pl_status *st);

/* A blob that is locked against other processes from pl_blob_begin to pl_blob_end:
 *     bool ok = pl_blob_begin(cache, etag, bytes, &blob, st)
 *               && (blob.fd < 0 || fill(blob.fd, blob.done_bytes))
 *               && pl_blob_publish(cache, &blob, commit, name, st);
 *     pl_blob_end(&blob);     // whatever the result; what has arrived stays, for the next run */
typedef struct {
    const char *etag;
    char path[PATH_MAX], partial_path[PATH_MAX];
    int lock_fd;
    int fd; /* of the partial file; -1 if the blob is whole already */
    size_t done_bytes;
} pl_blob;

bool pl_blob_begin(const pl_hub_cache *cache, const char *etag, size_t bytes, pl_blob *blob, pl_status *st);
/* Checks a download against its ETag, and links it into the commit's snapshot as `name`. */
bool pl_blob_publish(const pl_hub_cache *cache, const pl_blob *blob, const char *commit, const char *name,
                     pl_status *st);
void pl_blob_end(pl_blob *blob);
