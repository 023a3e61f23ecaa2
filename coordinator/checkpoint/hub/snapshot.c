#include "coordinator/checkpoint/hub/snapshot.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common/base/size.h"
#include "coordinator/checkpoint/hub/environment.h"
#include "coordinator/util/json.h"
#include "coordinator/util/path.h"

#define QUIET_BYTES PL_MIB /* a smaller download shows no progress */

typedef struct {
    const char *name;
    pl_hub_reply reply;
    size_t held_bytes; /* on the disk already */
} download;

bool pl_snapshot_is_gguf(const pl_snapshot *s) {
    return s->name.tag || *s->name.gguf;
}

bool pl_snapshot_has(const pl_snapshot *s, const char *name) {
    return pl_hub_cache_look_up(s->cache, s->commit, name) == PL_CACHED_PRESENT;
}

bool pl_snapshot_fail_without(const pl_snapshot *s, const char *name, pl_status *st) {
    if (!s->client)
        return pl_fail(
            st, PL_INVALID,
            "%s is not a folder here, and the cache (%s) lacks its %s at revision %s; check the name, or "
            "unset %s to download it",
            s->name.repository, s->cache->folder, name, s->revision, pl_hub_offline_variable());
    return pl_fail(st, PL_INVALID, "%s on %s has no %s; %s", s->name.repository,
                   pl_hub_client_host(s->client), name,
                   pl_snapshot_is_gguf(s)
                       ? "check the file's name"
                       : "if it holds GGUF files, name one, as in OWNER/NAME:Q4_K_M or OWNER/NAME/FILE.gguf");
}

static bool has_error_code(const pl_hub_reply *reply, const char *code) {
    return strcmp(reply->error_code, code) == 0;
}

/* The hub gives the same answer for a model that is private and one that does not exist. */
static bool fail_refused(const pl_snapshot *s, const char *name, const pl_hub_reply *reply, pl_status *st) {
    const char *host = pl_hub_client_host(s->client);
    const char *token = s->has_token
                            ? "check that your token (HF_TOKEN, or from `hf auth login`) is valid for it"
                            : "set HF_TOKEN to your access token";
    if (pl_hub_token_is_disabled()) token = "unset HF_HUB_DISABLE_IMPLICIT_TOKEN, so that your token is sent";
    if (has_error_code(reply, "EntryNotFound")) return pl_snapshot_fail_without(s, name, st);
    if (has_error_code(reply, "GatedRepo"))
        return pl_fail(st, PL_INVALID, "%s is gated; accept its terms at %s/%s, and %s", s->name.repository,
                       host, s->name.repository, token);
    if (has_error_code(reply, "RevisionNotFound"))
        return pl_fail(st, PL_INVALID,
                       "%s has no revision \"%s\"; give --revision a branch, a tag or a commit",
                       s->name.repository, s->revision);
    if (reply->status == 401 || reply->status == 403 || reply->status == 404)
        return pl_fail(
            st, PL_INVALID,
            "%s is neither a folder here nor a model that %s offers at revision %s (HTTP status %ld for "
            "%s); check the spelling, and if it is private, %s",
            s->name.repository, host, s->revision, reply->status, name, token);
    return pl_fail(st, PL_IO, "%s answered with HTTP status %ld for %s; check HF_ENDPOINT and any proxy",
                   host, reply->status, name);
}

static bool check_reply(const pl_snapshot *s, const char *name, const pl_hub_reply *reply, pl_status *st) {
    if (reply->status != 200) return fail_refused(s, name, reply, st);
    return (pl_hub_is_commit(reply->commit) && pl_path_is_word(reply->etag, strlen(reply->etag)) &&
            reply->bytes != SIZE_MAX) ||
           pl_fail(
               st, PL_IO,
               "%s gave no valid commit, ETag or size for %s, as a Hugging Face hub would; check HF_ENDPOINT "
               "and any proxy",
               pl_hub_client_host(s->client), name);
}

/* Returns a new array of the revision's files. The hub's answer also names the commit, so this sets it. */
static json_t *list_on_hub(pl_snapshot *s, pl_status *st) {
    static const char what[] = "its list of files";
    pl_hub_reply reply;
    pl_buffer text = {0};
    json_t *model = NULL, *files = NULL;
    if (pl_hub_client_list(s->client, s->name.repository, s->revision, &text, &reply, st) &&
        (reply.status == 200 || fail_refused(s, what, &reply, st)))
        model = pl_json_parse_object(text.data, text.size, what, &(pl_status){0});
    const char *commit = json_string_value(json_object_get(model, "sha"));
    if (commit && pl_hub_is_commit(commit)) {
        memcpy(s->commit, commit, sizeof s->commit);
        const json_t *entries = json_object_get(model, "siblings");
        files = json_array();
        for (size_t i = 0; i < json_array_size(entries); i++) {
            json_t *path = json_object_get(json_array_get(entries, i), "rfilename");
            if (path) pl_json_append(&files, json_incref(path));
        }
        if (!files) pl_fail_memory(st);
    } else if (st->code == PL_OK) {
        pl_fail(
            st, PL_IO,
            "%s did not list the files of %s, as a Hugging Face hub would; name the file, as in %s/FILE.gguf",
            pl_hub_client_host(s->client), s->name.repository, s->name.repository);
    }
    json_decref(model);
    pl_buffer_free(&text);
    return files;
}

static bool choose_gguf(pl_snapshot *s, pl_status *st) {
    json_t *files = s->client ? list_on_hub(s, st) : pl_hub_cache_list(s->cache, s->commit, st);
    /* The cache has only some of a repository's files, so what it lacks says nothing of what the hub has. */
    bool ok = files && (pl_hub_name_choose_gguf(&s->name, files, s->client ? st : &(pl_status){0}) ||
                        (!s->client && pl_snapshot_fail_without(s, s->name.tag, st)));
    json_decref(files);
    return ok;
}

bool pl_snapshot_resolve(pl_snapshot *s, pl_status *st) {
    const char *first_file = s->name.tag ? s->name.tag : *s->name.gguf ? s->name.gguf : PL_HUB_CONFIG_FILE;
    if (pl_hub_is_commit(s->revision)) {
        memcpy(s->commit, s->revision, sizeof s->commit);
    } else if (!s->client) {
        if (!pl_hub_cache_read_ref(s->cache, s->revision, s->commit))
            return pl_snapshot_fail_without(s, first_file, st);
    } else if (!s->name.tag) {
        pl_hub_reply reply;
        pl_hub_file file = {.model = s->name.repository, .revision = s->revision, .name = first_file};
        if (!pl_hub_client_head(s->client, &file, &reply, st) || !check_reply(s, first_file, &reply, st))
            return false;
        memcpy(s->commit, reply.commit, sizeof s->commit);
    }
    return !s->name.tag || choose_gguf(s, st);
}

/* Adds a file to `list`, unless the cache has it or it is optional and does not exist. */
static bool queue_download(const pl_snapshot *s, const char *name, bool required, download *list,
                           size_t *count, pl_status *st) {
    pl_cached state = pl_hub_cache_look_up(s->cache, s->commit, name);
    if (state == PL_CACHED_PRESENT) return true;
    if (state == PL_CACHED_ABSENT || !s->client) return !required || pl_snapshot_fail_without(s, name, st);

    download *d = &list[*count];
    pl_hub_file file = {.model = s->name.repository, .revision = s->commit, .name = name};
    if (!pl_hub_client_head(s->client, &file, &d->reply, st)) return false;
    /* A mirror's plain 404 may be temporary, so only the hub's own error code marks a file as absent. */
    if (has_error_code(&d->reply, "EntryNotFound")) pl_hub_cache_mark_absent(s->cache, s->commit, name);
    if (d->reply.status == 404 && !required) return true;
    if (!check_reply(s, name, &d->reply, st)) return false;
    d->name = name;
    d->held_bytes = pl_hub_cache_held_bytes(s->cache, d->reply.etag, d->reply.bytes);
    ++*count;
    return true;
}

static bool download_one(const pl_snapshot *s, const download *d, pl_progress *progress, pl_status *st) {
    pl_blob blob;
    bool ok = pl_blob_begin(s->cache, d->reply.etag, d->reply.bytes, &blob, st);
    if (ok) {
        if (progress) pl_progress_update(progress, progress->done_bytes + blob.done_bytes - d->held_bytes);
        pl_hub_file file = {.model = s->name.repository, .revision = s->commit, .name = d->name};
        pl_hub_target target = {.fd = blob.fd,
                                .path = blob.partial_path,
                                .done_bytes = blob.done_bytes,
                                .total_bytes = d->reply.bytes,
                                .progress = progress};
        ok = pl_hub_client_get(s->client, &file, &target, st) &&
             pl_blob_publish(s->cache, &blob, s->commit, d->name, st);
    }
    pl_blob_end(&blob);
    return ok;
}

static bool download_all(const pl_snapshot *s, const download *list, size_t count, pl_status *st) {
    size_t total_bytes = 0;
    size_t held_bytes = 0;
    for (size_t i = 0; i < count; i++) {
        total_bytes = pl_add(total_bytes, list[i].reply.bytes);
        held_bytes = pl_add(held_bytes, list[i].held_bytes);
    }
    if (!pl_hub_cache_check_room(s->cache, total_bytes - held_bytes, st)) return false;

    char label[sizeof((pl_progress){0}.label)];
    snprintf(label, sizeof label, "downloading %.50s", s->name.repository);
    pl_progress progress = pl_progress_start(PL_DOWNLOAD_TRANSFER, label, held_bytes, total_bytes);
    bool shown = total_bytes - held_bytes >= QUIET_BYTES;
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++) ok = download_one(s, &list[i], shown ? &progress : NULL, st);
    if (shown) pl_progress_end(&progress);
    return ok;
}

bool pl_snapshot_fetch(const pl_snapshot *s, const char *const *names, size_t count, pl_file_demand demand,
                       pl_status *st) {
    download *list = calloc(count, sizeof *list);
    if (!list) return pl_fail_memory(st);
    size_t queued = 0;
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++)
        ok = queue_download(s, names[i], demand == PL_REQUIRED_FILES, list, &queued, st);
    ok = ok && (queued == 0 || download_all(s, list, queued, st));
    free(list);
    return ok;
}

bool pl_snapshot_fetch_array(const pl_snapshot *s, const json_t *names, pl_file_demand demand,
                             pl_status *st) {
    size_t count = json_array_size(names);
    const char **texts = calloc(count + 1, sizeof *texts);
    if (!texts) return pl_fail_memory(st);
    for (size_t i = 0; i < count; i++) texts[i] = json_string_value(json_array_get(names, i));
    bool ok = count == 0 || pl_snapshot_fetch(s, texts, count, demand, st);
    free(texts);
    return ok;
}
