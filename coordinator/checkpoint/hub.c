#include "coordinator/checkpoint/hub.h"

#include <stdlib.h>
#include <string.h>

#include "common/base/log.h"
#include "common/base/size.h"
#include "coordinator/checkpoint/gguf.h"
#include "coordinator/checkpoint/http.h"
#include "coordinator/checkpoint/hub_cache.h"
#include "coordinator/checkpoint/path.h"
#include "coordinator/checkpoint/weight_files.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-."
#define QUIET_BYTES PL_MIB /* a smaller download is not worth a line */

static const char *const config_files[] = {"config.json"};
static const char *const text_files[] = {
    "generation_config.json", "tokenizer.json",          "tokenizer.model",    "added_tokens.json",
    "tokenizer_config.json",  "special_tokens_map.json", "chat_template.jinja"};

/* One pass over a model's files: in the cache alone, or with the hub. */
typedef struct {
    const char *model, *revision;
    const char *gguf; /* the file that was named, or the first part of its split; or NULL */
    const pl_hub_cache *cache;
    pl_http *http; /* NULL: the cache alone */
    bool has_token;
    char commit[PL_COMMIT_DIGITS + 1];
} visit;

typedef struct {
    const char *name;
    pl_http_reply reply;
    size_t held_bytes;
} download;

static bool is_plain_word(const char *text, size_t length) {
    return length > 0 && length <= 128 && strspn(text, NAME_CHARACTERS) >= length && !strchr(".-", *text);
}

/* The length of OWNER/NAME, if the text goes on with /FILE.gguf, and otherwise of all of it. */
static size_t repository_length(const char *text) {
    const char *first = strchr(text, '/'), *second = first ? strchr(first + 1, '/') : NULL;
    return second && pl_path_ends_with(text, ".gguf") && pl_path_stays_inside(second + 1)
               ? (size_t)(second - text)
               : strlen(text);
}

bool pl_hub_is_name(const char *text) {
    size_t first = strcspn(text, "/");
    const char *second = text + first + 1;
    return is_plain_word(text, first) &&
           (!text[first] || is_plain_word(second, repository_length(text) - first - 1)) &&
           !strstr(text, "--") && !strstr(text, ".."); /* the cache spells a slash as two dashes */
}

static bool has(const visit *v, const char *name) {
    return pl_hub_cache_look_up(v->cache, v->commit, name) == PL_CACHED_PRESENT;
}

static const char *offline_variable(void) {
    return pl_http_variable("HF_HUB_OFFLINE") ? "HF_HUB_OFFLINE" : "TRANSFORMERS_OFFLINE";
}

static bool withholds_token(void) {
    return pl_http_is_on(pl_http_variable("HF_HUB_DISABLE_IMPLICIT_TOKEN"));
}

static bool fail_without(const visit *v, const char *name, pl_status *st) {
    if (!v->http)
        return pl_fail(
            st, PL_INVALID,
            "%s is not a folder here, and the cache (%s) lacks its %s at revision %s; check the name, or "
            "unset %s to download it",
            v->model, v->cache->folder, name, v->revision, offline_variable());
    return pl_fail(st, PL_INVALID, "%s on %s has no %s; %s", v->model, pl_http_host(v->http), name,
                   v->gguf ? "check the file's name"
                           : "if it holds GGUF files, name one, as in OWNER/NAME/FILE.gguf");
}

static bool is_code(const pl_http_reply *reply, const char *code) {
    return strcmp(reply->error_code, code) == 0;
}

/* The hub answers alike for a model that is private and one that does not exist. */
static bool fail_refused(const visit *v, const char *name, const pl_http_reply *reply, pl_status *st) {
    const char *host = pl_http_host(v->http);
    const char *token = v->has_token
                            ? "check that your token (HF_TOKEN, or from `hf auth login`) is valid for it"
                            : "set HF_TOKEN to your access token";
    if (withholds_token()) token = "unset HF_HUB_DISABLE_IMPLICIT_TOKEN, so that your token is sent";
    if (is_code(reply, "EntryNotFound")) return fail_without(v, name, st);
    if (is_code(reply, "GatedRepo"))
        return pl_fail(st, PL_INVALID, "%s is gated; accept its terms at %s/%s, and %s", v->model, host,
                       v->model, token);
    if (is_code(reply, "RevisionNotFound"))
        return pl_fail(st, PL_INVALID,
                       "%s has no revision \"%s\"; give --revision a branch, a tag or a commit", v->model,
                       v->revision);
    if (reply->status == 401 || reply->status == 403 || reply->status == 404)
        return pl_fail(
            st, PL_INVALID,
            "%s is neither a folder here nor a model that %s offers at revision %s (HTTP status %ld for "
            "%s); check the spelling, and if it is private, %s",
            v->model, host, v->revision, reply->status, name, token);
    return pl_fail(st, PL_IO, "%s answered with HTTP status %ld for %s; check HF_ENDPOINT and any proxy",
                   host, reply->status, name);
}

static bool check_reply(const visit *v, const char *name, const pl_http_reply *reply, pl_status *st) {
    if (reply->status != 200) return fail_refused(v, name, reply, st);
    return (pl_hub_is_commit(reply->commit) && is_plain_word(reply->etag, strlen(reply->etag)) &&
            reply->bytes != SIZE_MAX) ||
           pl_fail(
               st, PL_IO,
               "%s gave no valid commit, ETag or size for %s, as a Hugging Face hub would; check HF_ENDPOINT "
               "and any proxy",
               pl_http_host(v->http), name);
}

static bool resolve_revision(visit *v, pl_status *st) {
    pl_http_reply reply;
    const char *commit = v->revision;
    if (!pl_hub_is_commit(commit)) {
        const pl_http_file file = {v->model, v->revision, v->gguf ? v->gguf : config_files[0]};
        if (!v->http)
            return pl_hub_cache_read_ref(v->cache, v->revision, v->commit) || fail_without(v, file.name, st);
        if (!pl_http_head(v->http, &file, &reply, st) || !check_reply(v, file.name, &reply, st)) return false;
        commit = reply.commit;
    }
    memcpy(v->commit, commit, sizeof v->commit);
    return true;
}

/* Adds a file to `list`, unless the cache has it or it is optional and does not exist. */
static bool consider(const visit *v, const char *name, bool required, download *list, size_t *count,
                     pl_status *st) {
    pl_cached state = pl_hub_cache_look_up(v->cache, v->commit, name);
    if (state == PL_CACHED_PRESENT) return true;
    if (state == PL_CACHED_ABSENT || !v->http) return !required || fail_without(v, name, st);

    download *d = &list[*count];
    if (!pl_http_head(v->http, &(pl_http_file){v->model, v->commit, name}, &d->reply, st)) return false;
    /* A mirror's bare 404 may not last, so only the hub's own word is remembered. */
    if (is_code(&d->reply, "EntryNotFound")) pl_hub_cache_mark_absent(v->cache, v->commit, name);
    if (d->reply.status == 404 && !required) return true;
    if (!check_reply(v, name, &d->reply, st)) return false;
    d->name = name;
    d->held_bytes = pl_hub_cache_held_bytes(v->cache, d->reply.etag, d->reply.bytes);
    ++*count;
    return true;
}

static bool download_one(const visit *v, const download *d, pl_progress *progress, pl_status *st) {
    pl_blob blob;
    bool ok = pl_blob_begin(v->cache, d->reply.etag, d->reply.bytes, &blob, st);
    if (ok) {
        if (progress) pl_progress_update(progress, progress->done_bytes + blob.done_bytes - d->held_bytes);
        pl_http_sink sink = {blob.fd, blob.partial_path, blob.done_bytes, d->reply.bytes, progress};
        ok = pl_http_get(v->http, &(pl_http_file){v->model, v->commit, d->name}, &sink, st) &&
             pl_blob_publish(v->cache, &blob, v->commit, d->name, st);
    }
    pl_blob_end(&blob);
    return ok;
}

static bool download_all(const visit *v, const download *list, size_t count, pl_status *st) {
    size_t total_bytes = 0;
    size_t held_bytes = 0;
    for (size_t i = 0; i < count; i++) {
        total_bytes = pl_add(total_bytes, list[i].reply.bytes);
        held_bytes = pl_add(held_bytes, list[i].held_bytes);
    }
    if (!pl_hub_cache_check_room(v->cache, total_bytes - held_bytes, st)) return false;

    char label[sizeof((pl_progress){0}.label)];
    snprintf(label, sizeof label, "downloading %s", v->model);
    pl_progress progress = pl_progress_start(PL_DOWNLOAD_TRANSFER, label, held_bytes, total_bytes);
    bool shown = total_bytes - held_bytes >= QUIET_BYTES;
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++) ok = download_one(v, &list[i], shown ? &progress : NULL, st);
    if (shown) pl_progress_end(&progress);
    return ok;
}

/* Asks about every file before it downloads any, so that a missing shard or a full disk shows at once. */
static bool fetch(const visit *v, const char *const *names, size_t name_count, bool required, pl_status *st) {
    download *list = calloc(name_count, sizeof *list);
    if (!list) return pl_fail_memory(st);
    size_t count = 0;
    bool ok = true;
    for (size_t i = 0; ok && i < name_count; i++) ok = consider(v, names[i], required, list, &count, st);
    ok = ok && (count == 0 || download_all(v, list, count, st));
    free(list);
    return ok;
}

static bool has_weights(const visit *v) {
    for (size_t i = 0; i < PL_ENTRY_POINTS; i++)
        if (has(v, pl_entry_points[i])) return true;
    return v->gguf && has(v, v->gguf);
}

static bool fetch_gguf(const visit *v, pl_status *st) {
    json_t *parts = json_array();
    bool ok = pl_gguf_paths(v->gguf, parts, st);
    const char **names = calloc(json_array_size(parts) + 1, sizeof *names);
    for (size_t i = 0; names && i < json_array_size(parts); i++)
        names[i] = json_string_value(json_array_get(parts, i));
    ok = ok && (names ? fetch(v, names, json_array_size(parts), true, st) : pl_fail_memory(st));
    free(names);
    json_decref(parts);
    return ok;
}

static bool fetch_weights(const visit *v, const char *folder, pl_status *st) {
    for (size_t i = 0; i < PL_ENTRY_POINTS && !has_weights(v); i++)
        if (!fetch(v, &pl_entry_points[i], 1, false, st)) return false;
    if (!has_weights(v)) return fail_without(v, PL_ENTRY_POINTS_TEXT, st);
    pl_weight_files files;
    bool ok = pl_weight_files_list(folder, &files, st) && fetch(v, files.names, files.count, true, st);
    pl_weight_files_free(&files);
    return ok;
}

static bool gather(visit *v, pl_need need, pl_source *source, pl_status *st) {
    if (!resolve_revision(v, st) ||
        !pl_path_format(source->folder, st, "%s/snapshots/%s", v->cache->folder, v->commit))
        return false;
    source->gguf = v->gguf != NULL;
    if (v->gguf)
        return pl_path_format(source->config_path, st, "%s/%s", source->folder, v->gguf) && fetch_gguf(v, st);
    if (!pl_path_format(source->config_path, st, "%s/%s", source->folder, config_files[0]) ||
        !fetch(v, config_files, PL_COUNT(config_files), true, st))
        return false;
    if (need == PL_NEED_CONFIG) return true;
    if (!fetch(v, text_files, PL_COUNT(text_files), false, st)) return false;
    /* A model that will be refused is not worth its download. */
    return need == PL_NEED_TEXT ||
           (pl_config_read(source, &(pl_config){0}, st) && fetch_weights(v, source->folder, st));
}

/* The ref moves last, and never from a commit with weights to one without, so that a model which ran offline
 * still does after `plan`, or after a download that failed. */
static bool move_ref(const visit *from, const visit *to, pl_need need, pl_status *st) {
    if (strcmp(from->commit, to->commit) == 0) return true;
    if (need != PL_NEED_EVERYTHING && *from->commit && has_weights(from)) return true;
    return pl_hub_cache_write_ref(to->cache, to->revision, to->commit, st);
}

static bool visit_hub(const visit *cached, bool patient, pl_need need, pl_source *source, pl_status *st) {
    visit v = {
        .model = cached->model, .revision = cached->revision, .gguf = cached->gguf, .cache = cached->cache};
    pl_buffer token = {0};
    if (withholds_token() || pl_hub_token_read(&token, st))
        v.http = pl_http_open(pl_buffer_text(&token), patient, st);
    v.has_token = token.size > 0;
    pl_buffer_free(&token);
    bool ok = v.http && gather(&v, need, source, st) && move_ref(cached, &v, need, st);
    pl_http_close(v.http);
    return ok;
}

bool pl_hub_find(const char *model, pl_need need, const pl_source_options *options, pl_source *source,
                 pl_status *st) {
    pl_hub_cache cache;
    char repository[PATH_MAX], gguf[PATH_MAX];
    const char *file = model + repository_length(model);
    unsigned parts = 0;
    int stem = (int)pl_path_split_stem(file, &parts);
    snprintf(repository, sizeof repository, "%.*s", (int)(file - model), model);
    snprintf(gguf, sizeof gguf, parts ? PL_SPLIT_FORMAT : "%.*s", stem, file, 1U, parts);
    visit cached = {.model = repository,
                    .gguf = *file ? gguf + 1 : NULL,
                    .revision = options->revision ? options->revision : "main",
                    .cache = &cache};
    if (!pl_path_stays_inside(cached.revision))
        return pl_fail(st, PL_INVALID,
                       "\"%.200s\" is no revision; give --revision a branch, a tag or a commit",
                       cached.revision);
    if (!pl_hub_cache_locate(repository, options->download_dir, &cache, st)) return false;
    if (pl_http_is_on(pl_http_variable(offline_variable()))) return gather(&cached, need, source, st);

    pl_source fallback;
    bool is_cached = gather(&cached, need, &fallback, &(pl_status){0});
    if (cached.gguf && options->only_plans)
        return is_cached ? gather(&cached, need, source, st)
                         : pl_fail(st, PL_INVALID,
                                   "%s is not in the cache, and a GGUF file is planned from its own header; "
                                   "download it with "
                                   "`plimsoll verify`, or plan the original model with --quantize",
                                   model);
    if (!is_cached) return visit_hub(&cached, true, need, source, st);
    pl_status update = {0};
    if (visit_hub(&cached, false, need, source, &update)) return true;
    pl_log(PL_WARNING, "using the cached copy of %s (commit %.8s), which could not be brought up to date: %s",
           model, cached.commit, update.text);
    *source = fallback;
    return true;
}
